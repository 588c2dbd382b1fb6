//! One run of a command: what it has found, where that goes, and the workers that do its GPU work.

use std::ffi::OsString;
use std::fmt::Display;
use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result};
use serde::de::DeserializeOwned;

use crate::exit::Exit;
use crate::machine::{Cuda, Probe};
use crate::output::{self, Output};
use crate::results::{self, Document, Finding, Row};
use crate::stored::Stored;
use crate::worker::{Job, Supervisor};
use crate::{redact, spreadsheet, table};

/// The options that every command takes.
#[derive(Debug, clap::Args)]
#[group(id = "common")]
#[command(next_help_heading = "For every command")]
pub struct Args {
    /// Also write the results as JSON; `-` writes only that to standard output
    #[arg(long, global = true, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Also write the rows for a spreadsheet; `-` writes only those to standard output
    #[arg(long, global = true, value_name = "FILE")]
    csv: Option<PathBuf>,
    /// Leave host names, addresses and UUIDs out of all that is printed and saved
    #[arg(long, global = true)]
    redact: bool,
    /// The NCCL library to use, or its folder [default: the system's, or a pip wheel's]
    #[arg(long, global = true, value_name = "PATH")]
    nccl: Option<PathBuf>,
    /// Log what happens to standard error; RUST_LOG gives finer control
    #[arg(short, long, global = true)]
    pub verbose: bool,
}

/// What every lab works through.
pub struct Session {
    /// The results so far.
    pub document: Document,
    /// The `--nccl` option.
    pub nccl: Option<PathBuf>,
    /// Whether another process prints and saves for this one.
    follows: bool,
    json: Option<Output>,
    csv: Option<Output>,
    probe: Option<Probe>,
    supervisor: Supervisor,
}

/// Prints for people, unless standard output is taken by JSON or CSV.
#[derive(Clone, Copy)]
pub struct Voice {
    muted: bool,
}

impl Voice {
    pub fn say(self, text: impl Display) {
        if !self.muted {
            output::print(&printable(text));
        }
    }
}

/// Text as it may be shown: redacted, and with nothing from a file that would steer a terminal.
pub fn printable(text: impl Display) -> String {
    let steers = |c: char| c.is_control() && !['\n', '\t'].contains(&c);
    redact::text(&text.to_string()).replace(steers, " ")
}

impl Session {
    pub fn new(args: &Args) -> Result<Self> {
        if args.redact {
            redact::enable();
        }
        let open = |path: &Option<PathBuf>| path.as_deref().map(Output::open).transpose();
        Ok(Self {
            document: Document::new(),
            nccl: args.nccl.clone(),
            json: open(&args.json)?,
            csv: open(&args.csv)?,
            follows: false,
            probe: None,
            supervisor: Supervisor::new(args.verbose)?,
        })
    }

    /// Makes this one of the processes of a job, for all of which rank 0 prints and saves.
    pub fn take_part_as(&mut self, rank: usize) {
        if rank > 0 {
            (self.follows, self.json, self.csv) = (true, None, None);
        }
    }

    /// Prints a line for people.
    pub fn say(&self, text: impl Display) {
        self.voice().say(text);
    }

    /// Prints a line that must be seen even when standard output is taken.
    pub fn remark(&self, text: impl Display) {
        if self.output_is_taken() {
            _ = writeln!(std::io::stderr(), "{}", printable(text));
        } else {
            self.say(text);
        }
    }

    /// A way to print while the session is busy with a worker.
    pub fn voice(&self) -> Voice {
        Voice { muted: self.output_is_taken() || self.follows }
    }

    fn output_is_taken(&self) -> bool {
        self.json.iter().chain(&self.csv).any(Output::is_standard_output)
    }

    /// Prints a finding as a paragraph, and records it.
    pub fn find(&mut self, finding: Finding) {
        let text = printable(format_args!("{}: {}", finding.severity, finding.message));
        self.say(table::paragraph(&text, "  "));
        self.document.findings.push(finding);
    }

    /// The GPUs, or why there are none. A broken driver is an error.
    pub fn probe(&mut self) -> Result<Probe> {
        if self.probe.is_none() {
            let probe: Probe = self.ask(&Job::Probe, &[])?;
            self.document.machine.cuda = probe.clone().ok();
            self.probe = Some(probe);
        }
        self.probe.clone().context("the probe gave no answer")
    }

    /// The GPUs, for a lab that cannot do without.
    pub fn require_gpus(&mut self) -> Result<Cuda> {
        self.probe()?.map_err(|why| Exit::Hardware.because(why))
    }

    /// Runs `job` in a fresh process with `environment` added, passing on each of its replies.
    /// Those that came before a failure or Ctrl-C have been passed on too.
    pub fn work<T: DeserializeOwned>(
        &mut self,
        job: &Job,
        environment: &[(String, OsString)],
        on_reply: impl FnMut(T),
    ) -> Result<()> {
        self.supervisor.run(job, environment, &mut self.document.machine.telemetry, on_reply)
    }

    /// Runs a job that has one reply.
    pub fn ask<T: DeserializeOwned>(
        &mut self,
        job: &Job,
        environment: &[(String, OsString)],
    ) -> Result<T> {
        let mut answer = None;
        self.work(job, environment, |reply| answer = Some(reply))?;
        answer.ok_or_else(|| Exit::Hardware.because("a worker ended without an answer"))
    }

    /// Gives `--json` and `--csv` the runs that a command has read, in place of results of its own.
    /// One run keeps its machine; the rows of several say which `file` has theirs. Call it last.
    pub fn pass_on(&mut self, runs: &[Stored]) -> Result<()> {
        let (json, csv) = (self.json.take(), self.csv.take());
        if json.is_none() && csv.is_none() {
            return Ok(());
        }
        let run = match runs {
            [run] => run,
            _ => &Stored::merge(runs),
        };
        let text = results::render(&run.machine, &run.topology, &run.results, &run.findings)?;
        save(json, csv, text, &run.results)
    }

    /// Saves the results, and gives the exit status. A failure with nothing to show saves nothing,
    /// so that it leaves an earlier file alone.
    pub fn finish(mut self, outcome: Result<()>) -> Result<Exit> {
        let document = &mut self.document;
        let wanted = self.json.is_some() || self.csv.is_some();
        if wanted && (outcome.is_ok() || !document.is_empty()) {
            save(self.json, self.csv, document.seal()?, &document.results)?;
        }
        outcome.and(output::all_printed()).map(|()| document.verdict())
    }
}

/// Writes each, even if the other fails.
fn save(json: Option<Output>, csv: Option<Output>, text: String, rows: &[Row]) -> Result<()> {
    let json = json.map_or(Ok(()), |json| json.write(text));
    json.and(csv.map_or(Ok(()), |csv| csv.write(spreadsheet::render(rows)?)))
}
