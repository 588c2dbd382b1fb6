//! The ways between two GPUs.

use serde::{Deserialize, Serialize};

/// How data travels between GPUs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[derive(strum::Display, strum::EnumString, strum::VariantNames)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
#[non_exhaustive]
pub enum Transport {
    /// By peer access where a pair has it, and otherwise through the host.
    #[default]
    Auto,
    /// By peer access, which every pair must have.
    Peer,
    /// Through pinned host memory. Between processes, that is left to NCCL.
    Host,
}
