//! One run of a command: what it has found, where that goes, and the workers that do its GPU work.

use std::ffi::OsString;
use std::fmt::Display;
use std::path::PathBuf;

use anyhow::{Context, Result};
use gpulab_diagnose::{Diagnosis, Part};
use gpulab_results::outcome::Ended;
use gpulab_results::output::{Kind, Output};
use gpulab_results::{Finding, Stored, spreadsheet, table};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::document::Document;
use crate::exit::Exit;
use crate::launcher::Launch;
use crate::machine::{Cuda, Probe};
use crate::print::{printable, warn};
use crate::worker::{self, Supervisor, Work};
use crate::{machine, progress};

/// The options that every command takes.
#[derive(Debug, clap::Args)]
#[group(id = "common")]
#[command(next_help_heading = "For every command")]
pub struct Args {
    /// Also write the results as JSON; `-` writes only that to standard output, and {host} and
    /// {rank} in the name stand for this process's
    #[arg(long, global = true, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Also write the rows for a spreadsheet; `-` writes only those to standard output
    #[arg(long, global = true, value_name = "FILE")]
    csv: Option<PathBuf>,
    /// Leave hosts, users, addresses and UUIDs out of all that is printed and saved
    #[arg(long, global = true)]
    pub redact: bool,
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
    /// Why one of those cannot be written.
    refusal: Option<anyhow::Error>,
    probe: Option<Probe>,
    supervisor: Supervisor,
}

/// Replies with a [`Probe`].
#[derive(Serialize, Deserialize)]
pub struct Probing;

impl Work for Probing {
    fn work(self) -> Result<()> {
        machine::probe().map(|probe| worker::reply(&probe))
    }
}

/// Prints for people, unless standard output is taken by JSON or CSV.
#[derive(Clone, Copy)]
pub struct Voice {
    muted: bool,
}

impl Voice {
    pub fn say(self, text: impl Display) {
        if !self.muted {
            crate::print::print(&printable(text));
        }
    }
}

impl Session {
    /// `results` is the kind of file that `--json` gets.
    pub fn new(args: &Args, results: Kind) -> Result<Self> {
        let mut refusal = None;
        let mut open = |path: &Option<PathBuf>, kind| {
            Output::open(path.as_deref()?, kind).map_err(|why| _ = refusal.get_or_insert(why)).ok()
        };
        let mut document = Document::new();
        document.machine.process = Launch::detect()?.map(Into::into);
        Ok(Self {
            document,
            nccl: args.nccl.clone(),
            json: open(&args.json, results),
            csv: open(&args.csv, Kind::Csv),
            refusal,
            follows: false,
            probe: None,
            supervisor: Supervisor::new(args.verbose)?,
        })
    }

    /// Fails if `--json` or `--csv` cannot be written. A lab that may form a job leaves this to its
    /// first worker, by when it knows whether this process is the one that saves.
    pub fn check_outputs(&mut self) -> Result<()> {
        let Some(refusal) = self.refusal.take() else { return Ok(()) };
        (self.json, self.csv) = (None, None);
        Err(refusal)
    }

    /// Makes this one of the processes of a job, for all of which rank 0 prints and saves.
    pub fn take_part_as(&mut self, rank: usize) {
        self.document.machine.process = None;
        if rank > 0 {
            (self.follows, self.json, self.csv, self.refusal) = (true, None, None, None);
        }
    }

    /// Prints a line for people.
    pub fn say(&self, text: impl Display) {
        self.voice().say(text);
    }

    /// Prints a line that must be seen even when standard output is taken.
    pub fn remark(&self, text: impl Display) {
        if self.output_is_taken() {
            warn(text);
        } else {
            self.say(text);
        }
    }

    /// A way to print while the session is busy with a worker.
    pub fn voice(&self) -> Voice {
        Voice { muted: self.output_is_taken() || self.follows }
    }

    /// Whether JSON or CSV goes to standard output.
    pub fn output_is_taken(&self) -> bool {
        self.json.iter().chain(&self.csv).any(Output::is_standard_output)
    }

    /// Prints a finding as a paragraph, and records it.
    pub fn find(&mut self, finding: Finding) {
        let text = printable(format_args!("{}: {}", finding.severity, finding.message));
        self.say(table::paragraph(&text, "  "));
        self.document.findings.push(finding);
    }

    /// Shows and records all that `work` finds while it is `doing` something, even if it fails.
    pub fn diagnose(
        &mut self,
        doing: &str,
        work: impl FnOnce(&mut Diagnosis) -> Result<()>,
    ) -> Result<()> {
        let (mut diagnosis, spinner) = (Diagnosis::default(), progress::spinner(doing));
        let outcome = work(&mut diagnosis);
        drop(spinner);
        for part in diagnosis.parts {
            match part {
                Part::Text(text) => self.say(text),
                Part::Finding(finding) => self.find(finding),
                Part::Unshown(finding) => self.document.findings.push(finding),
            }
        }
        self.document.results.extend(diagnosis.rows);
        if let Some(topology) = diagnosis.topology {
            self.document.topology = serde_json::to_value(topology)?;
        }
        outcome
    }

    /// The GPUs, or why there are none. A broken driver is an error.
    pub fn probe(&mut self) -> Result<Probe> {
        if self.probe.is_none() {
            let probe: Probe = self.ask(&Probing, &[])?;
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
        job: &impl Work,
        environment: &[(String, OsString)],
        on_reply: impl FnMut(T),
    ) -> Result<()> {
        self.check_outputs()?;
        self.supervisor.run(job, environment, &mut self.document.machine.telemetry, on_reply)
    }

    /// Runs a job that has one reply.
    pub fn ask<T: DeserializeOwned>(
        &mut self,
        job: &impl Work,
        environment: &[(String, OsString)],
    ) -> Result<T> {
        let mut answer = None;
        self.work(job, environment, |reply| answer = Some(reply))?;
        answer.ok_or_else(|| Exit::Hardware.because("a worker ended without an answer"))
    }

    /// Gives `--json` and `--csv` the runs that a command has read, in place of results of its own.
    /// One run keeps its machine; the rows of several say which `file` has theirs. Call it last.
    pub fn pass_on(&mut self, command: &str, runs: &[Stored]) -> Result<()> {
        if self.json.is_none() && self.csv.is_none() {
            return Ok(());
        }
        let run = match runs {
            [run] => run.clone(),
            _ => Stored::merge(runs),
        };
        self.save(&Stored { copied_by: Some(command.into()), ..run })
    }

    /// Saves the results with how the run ended, and gives the exit status.
    pub fn finish(mut self, outcome: Result<()>) -> Result<Exit> {
        let outcome = self.check_outputs().and(outcome);
        let error = outcome.as_ref().err();
        if error.is_some_and(|error| Exit::of(error) == Exit::Usage) && self.document.is_empty() {
            // A mistake on the command line needs a record only where an older one would mislead.
            for output in [&mut self.json, &mut self.csv] {
                output.take_if(|output| !output.has_older());
            }
        }
        let saved = match self.json.is_some() || self.csv.is_some() {
            true => self.save(&self.document.seal(error)?),
            false => Ok(()),
        };
        saved.and(outcome).and(crate::print::all_printed()).map(|()| self.document.verdict())
    }

    /// Writes each file, even if the other fails.
    fn save(&mut self, run: &Stored) -> Result<()> {
        let (json, csv) = (self.json.take(), self.csv.take());
        let has_failed = run.outcome.as_ref().is_some_and(|it| it.ended != Ended::Complete);
        let keeps_older = has_failed && run.results.is_empty() && run.findings.is_empty();
        let write = |output: Output, bytes: Vec<u8>| {
            let named = output.path().to_owned();
            let (output, _lock) = match &self.document.machine.process {
                Some(process) => output.claim(process.job, process.rank)?,
                None => (output, None),
            };
            if output.path() != named {
                let (named, used) = (named.display(), output.path().display());
                warn(format_args!("Another process has saved {named}, so this one saves {used}."));
            }
            if keeps_older && let Some(older) = output.set_older_aside()? {
                warn(format_args!("The earlier results are now in {}.", older.display()));
            }
            output.write(bytes)
        };
        let json = json.map_or(Ok(()), |json| write(json, run.render()?.into()));
        json.and(csv.map_or(Ok(()), |csv| write(csv, spreadsheet::render(&run.results)?)))
    }
}
