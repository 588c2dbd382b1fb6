//! Text for people.

use std::fmt::Display;
use std::io::{ErrorKind, Write};
use std::sync::OnceLock;

use anyhow::{Result, bail};
use gpulab_results::redact;

/// Why text for people could not be printed, if some could not.
static UNPRINTED: OnceLock<String> = OnceLock::new();

/// Text as it may be shown: redacted, and with nothing from a file that would steer a terminal.
pub fn printable(text: impl Display) -> String {
    let steers = |c: char| c.is_control() && !['\n', '\t'].contains(&c);
    redact::text(&text.to_string()).replace(steers, " ")
}

/// Prints a line on standard error.
pub fn warn(text: impl Display) {
    _ = writeln!(std::io::stderr(), "{}", printable(text));
}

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
