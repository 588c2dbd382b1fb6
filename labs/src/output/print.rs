//! Text for people, on standard output.

use std::io::{ErrorKind, Write};
use std::sync::OnceLock;

use anyhow::{Result, bail};

/// Why text for people could not be printed, if some could not.
static UNPRINTED: OnceLock<String> = OnceLock::new();

/// Prints a line. A failure does not stop the run, whose files may still be wanted.
pub fn print(line: &str) {
    note_printed(writeln!(std::io::stdout(), "{line}"));
}

/// Keeps the outcome of a write to standard output for [`all_printed`].
pub fn note_printed(outcome: std::io::Result<()>) {
    if let Some(error) = outcome.err().filter(|error| error.kind() != ErrorKind::BrokenPipe) {
        _ = UNPRINTED.set(error.to_string());
    }
}

/// Fails if any of the command's output was lost, other than to a reader that had had enough.
pub fn all_printed() -> Result<()> {
    UNPRINTED.get().map_or(Ok(()), |why| bail!("cannot write to standard output: {why}"))
}
