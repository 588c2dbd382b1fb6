//! What can go wrong with a collective.

/// The result of anything that a communicator does.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a communicator could not be made, or a call not carried out.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The request makes no sense, or is past a limit.
    #[error("{0}")]
    Invalid(String),
    /// This algorithm or method cannot serve the request here, though another may.
    #[error("{0}")]
    Unsuited(String),
    /// A rank waited in vain. The message says who waited for whom. The communicator is spent.
    #[error("{0}")]
    Timeout(String),
    /// This rank stopped because another failed.
    #[error("another rank failed")]
    Abandoned,
    /// This rank's communicator was aborted.
    #[error("the communicator was aborted")]
    Aborted,
    /// The driver, a GPU or NCCL failed.
    #[error(transparent)]
    Runtime(#[from] gpulab_runtime::Error),
}

/// Returns [`Error::Invalid`] unless a condition holds.
macro_rules! require {
    ($condition:expr, $($message:tt)+) => {
        if !$condition {
            return Err($crate::Error::Invalid(format!($($message)+)));
        }
    };
}
pub(crate) use require;
