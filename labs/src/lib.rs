//! The gpulab programs: one module for each lab, and all tables and files.

mod bundle;
mod cli;
mod exit;
mod field;
mod input;
mod lab;
mod launcher;
mod library;
mod machine;
mod options;
mod outcome;
mod output;
mod pasted;
mod pattern;
mod progress;
mod race;
mod redact;
mod results;
mod session;
mod spreadsheet;
mod stored;
mod table;
mod telemetry;
mod units;
mod worker;

use std::io::IsTerminal;
use std::process::ExitCode;

use tracing_subscriber::EnvFilter;

/// Runs the command line. With `lab`, the arguments are those of that one command.
pub fn main(lab: Option<&str>) -> ExitCode {
    if worker::is_worker() {
        start_tracing(false);
        worker::serve();
    }
    let mut arguments: Vec<_> = std::env::args_os().collect();
    arguments.splice(1..1, lab.map(Into::into));
    exit::report(cli::run(arguments))
}

fn start_tracing(verbose: bool) {
    let filter = if verbose { EnvFilter::new(VERBOSE) } else { EnvFilter::from_default_env() };
    let colour = std::io::stderr().is_terminal()
        && !redact::is_enabled()
        && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    let log = tracing_subscriber::fmt().with_env_filter(filter).with_writer(|| redact::Log);
    // A closed pipe is no error to report.
    log.with_ansi(colour).log_internal_errors(false).init();
}

/// The log filter that `--verbose` stands for.
const VERBOSE: &str = "debug";
