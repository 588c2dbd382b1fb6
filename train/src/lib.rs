//! A byte-level transformer, trained across ranks.
//!
//! A step is data: a list of stages on two lanes, one that computes and one that communicates.
//! The model and the strategies only build that list. The same list runs on a GPU's streams or on
//! CPU threads, is timed into a [`Timeline`], and is priced by [`Rehearsal::predict`].
//!
//! This is an internal crate of gpulab: its interface follows the needs of `gpulab train`.

mod contention;
mod decode;
mod engine;
mod layout;
mod model;
mod parcel;
mod program;
mod ranks;
mod settings;
mod strategy;
#[cfg(test)]
mod tests;
mod text;
mod timeline;
mod trainer;
mod weights;

pub use contention::{Contention, contend};
pub use decode::Decoded;
pub use layout::Footprint;
pub use program::{Exchange, Lane};
pub use ranks::Choose;
pub use settings::{AdamW, Precision, Settings, Shape, Strategy};
pub use text::{Batch, Text};
pub use timeline::{Rehearsal, Span, Split, Timeline};
pub use trainer::{Step, Trainer};
pub use weights::{Tensor, Weights};

/// Returns [`gpulab_collectives::Error::Invalid`] unless a condition holds.
macro_rules! require {
    ($condition:expr, $($message:tt)+) => {
        if !$condition {
            return Err(gpulab_collectives::Error::Invalid(format!($($message)+)));
        }
    };
}
use require;
