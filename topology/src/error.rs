//! Why a topology could not be read or made.

use itertools::Itertools;

use crate::described::FIELDS;
use crate::import::MAX_FILE_BYTES;
use crate::{GPU_MODELS, MAX_GPUS, PRESETS};

/// The result of reading or making a topology.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Input that does not describe a node.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each message documents its variant")]
pub enum Error {
    #[error("line {line}: {cause}")]
    Line { line: usize, cause: String },
    #[error("{0}")]
    Invalid(String),
    #[error(
        "expected the output of `nvidia-smi topo -m`, `nvidia-smi topo -p2p r`, \
         `nvidia-smi nvlink -s` or `lspci -vv`, NCCL's topology XML, or gpulab's JSON"
    )]
    Unrecognised,
    #[error("it describes {0} different machines; keep only one")]
    SeveralHosts(usize),
    #[error("it has more than {MAX_GPUS} GPUs, which is the limit")]
    TooManyGpus,
    #[error("it is larger than {} MiB, which is the limit", MAX_FILE_BYTES >> 20)]
    TooLarge,
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error("the presets are {}", PRESETS.iter().map(|preset| preset.name).join(", "))]
    NoSuchPreset,
    #[error(
        "the GPU models are {}; describe another by fields such as {FIELDS}",
        GPU_MODELS.iter().map(|model| model.key).join(", ")
    )]
    NoSuchModel,
    #[error("these GPUs cannot be {model}: {cause}")]
    WrongModel { model: &'static str, cause: String },
}

impl Error {
    pub(crate) fn at(line: usize, cause: impl ToString) -> Self {
        Self::Line { line, cause: cause.to_string() }
    }
}
