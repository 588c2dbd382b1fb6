//! The result format, as `docs/results.md` describes it: reading, saving and redacting it, and
//! putting its figures into words.
//!
//! This is an internal crate of gpulab: its interface follows the needs of the other crates.

#![expect(missing_docs, reason = "it is internal, and a name often says it all")]

pub mod bundle;
pub mod copies;
mod finding;
pub mod input;
mod key;
mod kind;
pub mod outcome;
pub mod output;
pub mod pasted;
mod pattern;
pub mod redact;
mod row;
pub mod spreadsheet;
mod stored;
pub mod table;
pub mod units;
pub mod view;

pub use finding::{Finding, Severity};
pub use key::{Fields, Key};
pub use row::{Row, Source, Status};
pub use stored::{FORMAT, Stored};

/// This machine's name.
pub fn host() -> Option<String> {
    Some(std::fs::read_to_string("/proc/sys/kernel/hostname").ok()?.trim().into())
}

/// The middle of some figures, if there are any.
pub fn median(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let mut sorted = Vec::from_iter(values);
    sorted.sort_by(f64::total_cmp);
    Some((sorted.get(sorted.len() / 2)? + sorted[(sorted.len() - 1) / 2]) / 2.0)
}
