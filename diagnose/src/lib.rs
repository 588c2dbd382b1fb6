//! Verdicts: values in, findings out. Nothing here prints, or touches a GPU.
//!
//! | Module | Question |
//! |---|---|
//! | [`explain`] | Are the figures in this log normal? |
//! | [`doctor`] | Is anything wrong with this machine? |
//! | [`compare`] | Has anything become slower, or does any node stand out? |
//! | [`assume`] | Which machine should the model be given? |
//!
//! This is an internal crate of gpulab: its interface follows the needs of the other crates.

#![expect(missing_docs, reason = "it is internal, and a name often says it all")]

pub mod assume;
pub mod compare;
mod diagnosis;
pub mod doctor;
pub mod explain;

pub use diagnosis::{Diagnosis, Part};
