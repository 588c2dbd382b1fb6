//! Worker processes, which do all the work that could hang or crash.
//!
//! A worker is this same program. It reads one job from its standard input, writes lines of
//! JSON to its standard output, and ends as soon as that input closes, so it cannot outlive us.

mod signals;
mod supervisor;

use std::any::type_name;
use std::io::Write;
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use anyhow::{Context, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
pub use supervisor::Supervisor;

use crate::exit::{Exit, Failure};

/// Set in a worker's environment.
const MARK: &str = "GPULAB_WORKER";

/// Whether this worker has been asked to save what it has, and end.
static STOPPING: AtomicBool = AtomicBool::new(false);

/// What it does before it ends, however it ends.
static FAREWELL: OnceLock<fn()> = OnceLock::new();

/// A job that a worker can do. Its `ENTRY` must be among those that [`serve`] is given.
pub trait Work: Serialize + DeserializeOwned {
    const ENTRY: Entry = (type_name::<Self>, |job| serde_json::from_str::<Self>(job)?.work());

    fn work(self) -> Result<()>;
}

/// The name of a kind of job, and how to do one that is given in JSON.
pub type Entry = (fn() -> &'static str, fn(&str) -> Result<()>);

/// A job as a line of a worker's input.
fn request<J: Work>(job: &J) -> Result<String> {
    Ok(format!("{} {}\n", type_name::<J>(), serde_json::to_string(job)?))
}

/// Has this worker call `farewell` before it ends.
pub fn before_ending(farewell: fn()) {
    _ = FAREWELL.set(farewell);
}

/// A line from a worker.
#[derive(Debug, Serialize, Deserialize)]
enum Message<T> {
    Reply(T),
    Progress(String),
    Unhurried,
    /// Whether it has work that it would save if it were asked to stop.
    Unsaved(bool),
    Failed(Failure),
}

/// Sends a result to the lab that started this worker.
pub fn reply(value: &impl Serialize) {
    send(&Message::Reply(value));
}

/// Says what this worker is doing. It also shows that the worker is alive.
pub fn progress(doing: impl ToString) {
    send(&Message::<()>::Progress(doing.to_string()));
}

/// Says that this worker calls no library that could hang, so that its silence means only work.
pub fn unhurried() {
    send(&Message::<()>::Unhurried);
}

/// Runs `work`, which an interruption does not cut off: it gets [`is_stopping`], and a while to save.
pub fn saving<T>(work: impl FnOnce() -> T) -> T {
    send(&Message::<()>::Unsaved(true));
    let outcome = work();
    send(&Message::<()>::Unsaved(false));
    outcome
}

/// Whether the run was interrupted during [`saving`].
pub fn is_stopping() -> bool {
    STOPPING.load(SeqCst)
}

fn send(message: &Message<impl Serialize>) {
    if let Ok(line) = serde_json::to_string(message) {
        // The line starts afresh, in case a library has left one of its own unfinished.
        _ = writeln!(std::io::stdout().lock(), "\n{line}");
    }
}

/// Whether this process is a worker.
pub fn is_worker() -> bool {
    std::env::var_os(MARK).is_some()
}

/// Does the job on standard input, and ends the process.
pub fn serve(jobs: &[Entry]) -> ! {
    signals::ignore();
    let work = || {
        let mut line = String::new();
        std::io::stdin().read_line(&mut line)?;
        std::thread::spawn(|| {
            // Any line after the job asks it to stop.
            std::io::stdin()
                .lines()
                .map_while(Result::ok)
                .for_each(|_| STOPPING.store(true, SeqCst));
            leave(Exit::Interrupted)
        });
        let (kind, job) = line.split_once(' ').context("a worker was given no job")?;
        let entry = jobs.iter().find(|(name, _)| name() == kind);
        entry.with_context(|| format!("no worker does {kind}"))?.1(job)
    };
    match work() {
        Ok(()) => {
            FAREWELL.get().inspect(|farewell| farewell());
            leave(Exit::AllRight)
        }
        Err(error) => fail(&error),
    }
}

/// Reports `error` and ends this worker at once, for when destructors could wait on a stuck GPU.
pub fn fail(error: &anyhow::Error) -> ! {
    FAREWELL.get().inspect(|farewell| farewell());
    let exit = Exit::of(error);
    send(&Message::<()>::Failed(Failure { exit, message: format!("{error:#}") }));
    leave(exit)
}

/// Ends the process without the libraries' exit handlers, which wait for running kernels.
fn leave(exit: Exit) -> ! {
    // SAFETY: takes no pointers and never returns; every message has been flushed with its line.
    unsafe { libc::_exit(exit as i32) }
}
