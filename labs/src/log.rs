//! The log, on standard error.

use std::io::{IsTerminal, Write};

use gpulab_results::redact;
use tracing_subscriber::EnvFilter;

pub fn start(verbose: bool) {
    let filter = if verbose { EnvFilter::new(VERBOSE) } else { EnvFilter::from_default_env() };
    let colour = std::io::stderr().is_terminal()
        && !redact::is_enabled()
        && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    let log = tracing_subscriber::fmt().with_env_filter(filter).with_writer(|| Redacted);
    // A closed pipe is no error to report.
    log.with_ansi(colour).log_internal_errors(false).init();
}

/// The log filter that `--verbose` stands for.
pub const VERBOSE: &str = "debug";

struct Redacted;

impl Write for Redacted {
    fn write(&mut self, line: &[u8]) -> std::io::Result<usize> {
        let clean = redact::text(&String::from_utf8_lossy(line)).into_owned();
        std::io::stderr().write_all(clean.as_bytes()).map(|()| line.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}
