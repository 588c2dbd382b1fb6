//! Worker processes, which do all the work that could hang or crash.
//!
//! A worker is this same program. It reads one [`Job`] from its standard input, writes lines of
//! JSON to its standard output, and ends as soon as that input closes, so it cannot outlive us.

mod signals;
mod supervisor;

use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use anyhow::Result;
use serde::{Deserialize, Serialize};
pub use supervisor::Supervisor;

use crate::exit::{Exit, Failure};
use crate::{lab, launcher, machine};

/// Set in a worker's environment.
const MARK: &str = "GPULAB_WORKER";

/// Whether this worker has been asked to save what it has, and end.
static STOPPING: AtomicBool = AtomicBool::new(false);

/// What a worker can be asked to do.
#[derive(Debug, Serialize, Deserialize)]
pub enum Job {
    Probe,
    /// Replies with the version of the NCCL on the library path, if it loads.
    NcclVersion,
    Meeting(Box<launcher::meeting::Job>),
    Topology(lab::topology::Job),
    Dma(lab::dma::Job),
    P2p(lab::p2p::Job),
    System(lab::system::Job),
    Doctor(lab::doctor::Job),
    Collective(Box<lab::collective::Job>),
    Kernel(lab::kernel::Job),
    Train(Box<lab::train::Job>),
}

impl Job {
    fn work(self) -> Result<()> {
        match self {
            Self::Probe => machine::probe().map(|probe| reply(&probe)),
            Self::NcclVersion => {
                reply(&gpulab_runtime::nccl::version());
                Ok(())
            }
            Self::Meeting(job) => launcher::meeting::work(*job),
            Self::Topology(job) => lab::topology::work(job),
            Self::Dma(job) => lab::dma::work(job),
            Self::P2p(job) => lab::p2p::work(job),
            Self::System(job) => lab::system::work(job),
            Self::Doctor(job) => lab::doctor::work(job),
            Self::Collective(job) => lab::collective::work(*job),
            Self::Kernel(job) => lab::kernel::work(job),
            Self::Train(job) => lab::train::work(*job),
        }
    }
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
pub fn serve() -> ! {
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
        serde_json::from_str::<Job>(&line)?.work()
    };
    match work() {
        Ok(()) => {
            launcher::leave();
            leave(Exit::AllRight)
        }
        Err(error) => fail(&error),
    }
}

/// Reports `error` and ends this worker at once, for when destructors could wait on a stuck GPU.
pub fn fail(error: &anyhow::Error) -> ! {
    launcher::leave();
    let exit = Exit::of(error);
    send(&Message::<()>::Failed(Failure { exit, message: format!("{error:#}") }));
    leave(exit)
}

/// Ends the process without the libraries' exit handlers, which wait for running kernels.
fn leave(exit: Exit) -> ! {
    // SAFETY: takes no pointers and never returns; every message has been flushed with its line.
    unsafe { libc::_exit(exit as i32) }
}
