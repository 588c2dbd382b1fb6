//! The signals that stop a run: Ctrl-C, a scheduler's time limit, and a terminal that has gone.

use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::exit::Exit;

pub(super) struct Signals {
    pub interrupt: Signal,
    terminate: Signal,
    /// Left alone under `nohup`.
    hang_up: Option<Signal>,
}

impl Signals {
    pub fn catch() -> std::io::Result<Self> {
        // SAFETY: with no new action it only fills a structure, for which zeros are valid.
        let ignores_hang_up = unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            libc::sigaction(libc::SIGHUP, std::ptr::null(), &mut action);
            action.sa_sigaction == libc::SIG_IGN
        };
        Ok(Self {
            interrupt: signal(SignalKind::interrupt())?,
            terminate: signal(SignalKind::terminate())?,
            hang_up: (!ignores_hang_up).then(|| signal(SignalKind::hangup())).transpose()?,
        })
    }

    /// Waits for one, and gives the error that the run then ends with. In a job, SIGTERM is how
    /// the launcher says that another process has failed.
    pub async fn next(&mut self, in_job: bool) -> anyhow::Error {
        tokio::select! {
            _ = self.interrupt.recv() => Exit::Interrupted.because("interrupted"),
            _ = self.terminate.recv() => match in_job {
                true => Exit::Hardware.because("the launcher ended the job"),
                false => Exit::Interrupted.because("interrupted by SIGTERM"),
            },
            Some(()) = async { self.hang_up.as_mut()?.recv().await } => {
                Exit::Interrupted.because("interrupted by SIGHUP")
            }
        }
    }
}

/// For a worker. A scheduler signals every process, and it is for the supervisor to end this one.
pub(super) fn ignore() {
    for number in [libc::SIGINT, libc::SIGTERM, libc::SIGHUP] {
        // SAFETY: installs no code.
        unsafe { libc::signal(number, libc::SIG_IGN) };
    }
}
