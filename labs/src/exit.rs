//! The one place that turns an outcome into an exit status.

use std::fmt::Display;
use std::io::Write;
use std::process::ExitCode;

use serde::{Deserialize, Serialize};

use crate::print::printable;

/// How a command ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Exit {
    AllRight = 0,
    /// A wrong result, a failed check or a regression.
    Wrong = 1,
    /// Bad usage or input.
    Usage = 2,
    /// Hardware or a library that was asked for is missing, failed or timed out.
    Hardware = 3,
    /// Ctrl-C, numbered as a shell would.
    Interrupted = 130,
}

/// An error that states its own exit status.
#[derive(Clone, Debug, thiserror::Error, Serialize, Deserialize)]
#[error("{message}")]
pub struct Failure {
    pub exit: Exit,
    pub message: String,
}

impl Exit {
    /// An error that ends the command with this status.
    pub fn because(self, message: impl Display) -> anyhow::Error {
        Failure { exit: self, message: message.to_string() }.into()
    }

    /// The status for an error. Unless it states one or comes from the driver, input is at fault.
    pub fn of(error: &anyhow::Error) -> Self {
        use gpulab_collectives::Error::{Abandoned, Aborted, Runtime, Timeout};
        let of_runtime = |error: &gpulab_runtime::Error| match error {
            gpulab_runtime::Error::OutOfMemory { .. } => Self::Usage,
            _ => Self::Hardware,
        };
        let known = error.chain().find_map(|cause| match cause.downcast_ref() {
            Some(Runtime(error)) => Some(of_runtime(error)),
            Some(Timeout(_) | Abandoned | Aborted) => Some(Self::Hardware),
            _ => (cause.downcast_ref().map(of_runtime))
                .or(cause.downcast_ref::<Failure>().map(|failure| failure.exit)),
        });
        known.unwrap_or(Self::Usage)
    }
}

/// Prints the error, if there is one, and gives the status.
pub fn report(outcome: anyhow::Result<Exit>) -> ExitCode {
    let exit = outcome.unwrap_or_else(|error| {
        // In one write, or the errors of a job's processes would run into each other.
        let line = printable(format_args!("gpulab: {error:#}\n"));
        _ = std::io::stderr().write_all(line.as_bytes());
        Exit::of(&error)
    });
    ExitCode::from(exit as u8)
}
