//! A worker's side: joining the other processes' workers, and leaving them.

use std::sync::OnceLock;
use std::time::Duration;

use anyhow::{Result, bail};
use gpulab_collectives::{Error, Process, UniqueId};
use serde::{Deserialize, Serialize};

use crate::exit::Exit;
use crate::launcher::{Address, Launch};
use crate::worker;

static JOINED: OnceLock<Process> = OnceLock::new();

/// How a worker joins its job.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Rendezvous {
    pub launch: Launch,
    pub address: Address,
    /// Without NCCL the processes are on one host, and meet at a socket that the address names.
    pub has_nccl: bool,
    /// CUDA's number for its GPU.
    pub(super) gpu: usize,
    pub(super) joining: Duration,
    pub(super) timeout: Duration,
}

impl Rendezvous {
    /// Joins the other processes' workers, unless this one has.
    pub fn join(&self) -> Result<Process> {
        if let Some(&process) = JOINED.get() {
            return Ok(process);
        }
        let Launch { rank, size, .. } = self.launch;
        worker::progress(format!("waiting for {size} processes at {}", self.address));
        let joined = if self.has_nccl {
            Process::join(rank, size, self.gpu, self.joining)
        } else {
            // SAFETY: it only reads the process's credentials.
            let name = (unsafe { libc::geteuid() }, self.address.to_string(), &self.launch.id);
            Process::join_node(UniqueId([0; 16]).child(name), rank, size, self.gpu, self.joining)
        };
        let process = joined.map_err(|error| {
            let exit =
                if matches!(error, Error::Invalid(_)) { Exit::Usage } else { Exit::Hardware };
            let (address, advice) = (&self.address, self.advice(&error));
            exit.because(format!(
                "the {size} processes could not meet at {address}: {error}{advice}"
            ))
        })?;
        // Longer than the waits that have deadlines of their own, whose errors say more.
        let limit = 2 * self.timeout + Duration::from_secs(15);
        std::thread::spawn(move || {
            while process.stalled().is_none_or(|stalled| stalled < limit) {
                std::thread::sleep(Duration::from_millis(250));
            }
            let why =
                format!("NCCL waited {limit:?} for another process, which has ended or is stuck");
            worker::fail(&Exit::Hardware.because(why))
        });
        worker::before_ending(leave);
        let process = *JOINED.get_or_init(|| process);
        // NCCL takes whoever connects, and so this is the first that can be asked of them.
        let ids = process.share(&self.launch.id)?;
        if let Some(stranger) = ids.iter().position(|id| *id != ids[0]) {
            bail!(
                "rank {stranger} is of another job than rank 0, and both meet at {}; give each \
                 job a port of its own with --address HOST:PORT",
                self.address
            );
        }
        Ok(process)
    }

    /// The next step after a failure to join, if its cause suggests one.
    fn advice(&self, error: &Error) -> &'static str {
        let cause = error.to_string();
        match error {
            Error::Timeout(_) if self.address.is_loopback() => {
                "; see that every process started on this host, or give rank 0's host with \
                 --address if there are several, or raise --join-timeout"
            }
            Error::Timeout(_) => {
                "; see that every process started and can reach that address, or raise --join-timeout"
            }
            _ if cause.contains("in use") => "; choose another --address HOST:PORT",
            _ if cause.contains("listening interface") => {
                "; NCCL needs an --address on a subnet that every host is on"
            }
            _ => "",
        }
    }
}

/// Takes leave of the other workers, if this one has joined any and is not stuck in NCCL.
fn leave() {
    if let Some(process) = JOINED.get().filter(|process| process.stalled().is_none()) {
        process.leave();
    }
}
