//! The words for each [`Error`], which name the limits and the tables of the other modules.

use std::fmt::{Display, Formatter, Result};

use itertools::Itertools;

use crate::described::FIELDS;
use crate::import::MAX_FILE_BYTES;
use crate::{Error, GPU_MODELS, MAX_GPUS, PRESETS};

impl std::error::Error for Error {}

impl Display for Error {
    fn fmt(&self, f: &mut Formatter) -> Result {
        match self {
            Self::Line { line, cause } => write!(f, "line {line}: {cause}"),
            Self::Invalid(cause) => cause.fmt(f),
            Self::Unrecognised => f.write_str(
                "expected the output of `nvidia-smi topo -m`, `nvidia-smi topo -p2p r`, \
                 `nvidia-smi nvlink -s` or `lspci -vv`, NCCL's topology XML, or gpulab's JSON",
            ),
            Self::SeveralHosts(count) => {
                write!(f, "it describes {count} different machines; keep only one")
            }
            Self::TooManyGpus => write!(f, "it has more than {MAX_GPUS} GPUs, which is the limit"),
            Self::TooLarge => {
                write!(f, "it is larger than {} MiB, which is the limit", MAX_FILE_BYTES >> 20)
            }
            Self::Io(error) => error.fmt(f),
            Self::NoSuchPreset => {
                write!(f, "the presets are {}", PRESETS.iter().map(|it| it.name).format(", "))
            }
            Self::NoSuchModel => write!(
                f,
                "the GPU models are {}; describe another by fields such as {FIELDS}",
                GPU_MODELS.iter().map(|model| model.key).format(", ")
            ),
            Self::WrongModel { model, cause } => write!(f, "these GPUs cannot be {model}: {cause}"),
        }
    }
}
