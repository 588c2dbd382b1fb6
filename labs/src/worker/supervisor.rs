//! Starting a worker and watching over it: its messages, its deadline, Ctrl-C and the GPU's health.

use std::cell::Cell;
use std::ffi::OsString;
use std::io::Write;
use std::pin::pin;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result};
use gpulab_results::redact;
use indicatif::ProgressBar;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStderr, ChildStdin, Command};
use tokio::time::{Instant, interval_at, sleep_until, timeout};

use super::signals::Signals;
use super::{MARK, Message, Work};
use crate::exit::Exit;
use crate::launcher::{ADDRESS_VARIABLE, Launch};
use crate::print::printable;
use crate::progress;
use crate::telemetry::Telemetry;

/// How long a worker may say nothing. Its own waits are shorter; this ends one stuck in a library.
const SILENCE: Duration = Duration::from_secs(120);
/// How long the driver may take to clean up after a killed worker before we leave it to that.
const REAPING: Duration = Duration::from_millis(1500);
/// How long an interrupted worker may take to save. Slurm kills a job 30 s after it has asked.
const SAVING: Duration = Duration::from_secs(25);
/// How long to wait for the rest of what a worker that has ended wrote to standard error.
const LAST_WORDS: Duration = Duration::from_millis(200);
const SAMPLE_EVERY: Duration = Duration::from_millis(250);

/// Runs workers, one at a time.
pub struct Supervisor {
    runtime: tokio::runtime::Runtime,
    /// Caught only from the first worker on, so that a command with none just dies of them.
    signals: Option<Signals>,
    verbose: bool,
}

impl Supervisor {
    pub fn new(verbose: bool) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        Ok(Self { runtime, signals: None, verbose })
    }

    pub fn run<T: DeserializeOwned>(
        &mut self,
        job: &impl Work,
        environment: &[(String, OsString)],
        telemetry: &mut Telemetry,
        on_reply: impl FnMut(T),
    ) -> Result<()> {
        self.runtime.block_on(async {
            let signals = match &mut self.signals {
                Some(signals) => signals,
                unset => unset.insert(Signals::catch()?),
            };
            let in_job = environment.iter().any(|(name, _)| name == ADDRESS_VARIABLE);
            let mut child = spawn(environment, self.verbose)?;
            tracing::debug!("started a worker, process {}", child.id().unwrap_or_default());
            let log = child.stderr.take().map(|log| tokio::spawn(relay(log)));
            let mut input = child.stdin.take().context("no pipes")?;
            // A worker that dies before reading is reported by its exit status.
            let line = super::request(job)?;
            _ = timeout(SILENCE, input.write_all(line.as_bytes())).await;

            let unsaved = Cell::new(false);
            let outcome = {
                let mut conversation = pin!(converse(&mut child, &unsaved, telemetry, on_reply));
                tokio::select! {
                    biased;
                    why = signals.next(in_job) => match unsaved.get() {
                        true => let_save(conversation, &mut input, signals).await.and(Err(why)),
                        false => Err(why),
                    },
                    outcome = &mut conversation => outcome,
                }
            };
            tracing::debug!(
                "the worker has {}",
                if outcome.is_ok() { "finished" } else { "failed" }
            );
            // When a job fails, its launcher leaves about a second for saving the rows.
            let hurried = outcome.is_err() && in_job;
            _ = timeout(if hurried { Duration::ZERO } else { REAPING }, child.kill()).await;
            if let Some(log) = log {
                _ = timeout(LAST_WORDS, log).await;
            }
            outcome
        })
    }
}

/// Asks a worker to save and end, and waits for that or for another Ctrl-C.
async fn let_save(
    conversation: impl Future<Output = Result<()>>,
    input: &mut ChildStdin,
    signals: &mut Signals,
) -> Result<()> {
    _ = input.write_all(b"\n").await;
    let asked = Instant::now();
    // `timeout` and launchers send one signal twice.
    let again = async {
        while signals.interrupt.recv().await.is_some() && asked.elapsed() < Duration::from_secs(1) {
        }
    };
    let unsaved = |why| Err(Exit::Interrupted.because(format!("interrupted, {why}")));
    tokio::select! {
        outcome = conversation => outcome,
        () = sleep_until(asked + SAVING) => unsaved(format!("and nothing was saved in {SAVING:?}")),
        () = again => unsaved("and again before anything was saved".into()),
    }
}

/// Passes on what libraries write to a worker's standard error, so that it is redacted too.
async fn relay(log: ChildStderr) {
    let mut lines = BufReader::new(log).split(b'\n');
    while let Ok(Some(line)) = lines.next_segment().await {
        _ = writeln!(std::io::stderr(), "{}", printable(String::from_utf8_lossy(&line)));
    }
}

fn spawn(environment: &[(String, OsString)], verbose: bool) -> Result<Child> {
    let mut command = Command::new(std::env::current_exe()?);
    command.env(MARK, "1").envs(gpulab_runtime::WORKER_ENVIRONMENT);
    command
        .envs(verbose.then_some(("RUST_LOG", crate::log::VERBOSE)))
        .envs(environment.iter().cloned());
    // In a group of its own it misses the terminal's Ctrl-C, which would look like a crash.
    command.process_group(0).stdin(Stdio::piped()).stdout(Stdio::piped());
    command.stderr(if redact::is_enabled() { Stdio::piped() } else { Stdio::inherit() });
    command
        .spawn()
        .map_err(|error| Exit::Hardware.because(format!("cannot start a worker: {error}")))
}

async fn converse<T: DeserializeOwned>(
    child: &mut Child,
    unsaved: &Cell<bool>,
    telemetry: &mut Telemetry,
    mut on_reply: impl FnMut(T),
) -> Result<()> {
    let output = child.stdout.take().context("no pipes")?;
    let follows = Launch::detect()?.is_some_and(|launch| launch.rank > 0);
    let spinner = if follows { ProgressBar::hidden() } else { progress::spinner("starting") };
    let mut lines = BufReader::new(output).split(b'\n');
    let mut samples = interval_at(Instant::now() + SAMPLE_EVERY, SAMPLE_EVERY);
    let (mut heard, mut doing) = (Instant::now(), String::from("starting"));
    let mut may_hang = true;
    loop {
        let line = tokio::select! {
            line = lines.next_segment() => line?,
            _ = samples.tick() => {
                telemetry.sample();
                continue;
            }
            () = sleep_until(heard + SILENCE), if may_hang => {
                let why = format!("a worker was stopped after {SILENCE:?} of silence ({doing})");
                return Err(Exit::Hardware.because(why));
            }
        };
        let Some(line) = line else { break };
        match serde_json::from_slice(&line) {
            Ok(Message::Reply(reply)) => spinner.suspend(|| on_reply(reply)),
            Ok(Message::Progress(now)) => {
                tracing::debug!("worker: {}", printable(&now));
                spinner.set_message(printable(&now));
                doing = now;
            }
            Ok(Message::Unhurried) => may_hang = false,
            Ok(Message::Unsaved(yes)) => unsaved.set(yes),
            Ok(Message::Failed(failure)) => return Err(failure.into()),
            Err(_) if line.is_empty() => continue,
            Err(error) if line.starts_with(b"{\"Reply\"") => return Err(error.into()),
            // Libraries log to standard output, which is not theirs to use.
            Err(_) => {
                let line = printable(String::from_utf8_lossy(&line));
                _ = spinner.suspend(|| writeln!(std::io::stderr(), "{line}"));
                continue;
            }
        }
        heard = Instant::now();
    }
    match timeout(SILENCE, child.wait()).await {
        Ok(Ok(status)) if status.success() => Ok(()),
        Ok(Ok(status)) => Err(Exit::Hardware.because(format!("a worker died ({doing}): {status}"))),
        _ => Err(Exit::Hardware.because(format!("a worker would not end ({doing})"))),
    }
}
