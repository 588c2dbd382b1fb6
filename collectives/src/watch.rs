//! The host's side of the watch words: aborting kernels, and finding out why they gave up.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use gpulab_kernels::collective::watch::{ABORT, CAUSES, DISAGREED, GONE};
use itertools::Itertools;

use crate::device::{Device, Memory};
use crate::{Error, Result, lock};

/// One rank's, or one for all the threads of a [`Communicator`](crate::Communicator).
#[derive(Debug)]
pub(crate) struct Watch {
    memory: Memory,
    /// The ranks that the kernels know, in their order.
    island: Vec<usize>,
    timeout: Duration,
    /// What has become of the ranks that are gone.
    gone: Mutex<BTreeMap<usize, String>>,
    /// Whether it was this rank's own user who ended its waits.
    aborted: AtomicBool,
}

impl Watch {
    pub fn new(device: &dyn Device, island: Vec<usize>, timeout: Duration) -> Result<Self> {
        let memory = device.alloc_on_host(8 * (CAUSES + island.len()))?;
        Ok(Self { memory, island, timeout, gone: Mutex::default(), aborted: false.into() })
    }

    pub fn address(&self) -> u64 {
        self.memory.address()
    }

    /// Ends every wait, now and later.
    pub fn abort(&self, by_the_user: bool) {
        if by_the_user && self.health().is_ok() {
            self.aborted.store(true, SeqCst);
        }
        self.memory.words()[ABORT].store(1, SeqCst);
    }

    /// Ends the waits for `rank`. `why` follows its name in a message.
    pub fn note_gone(&self, rank: usize, why: &str) {
        lock(&self.gone).insert(rank, why.into());
        if let Ok(local_rank) = self.island.binary_search(&rank) {
            self.memory.words()[GONE].fetch_or(1 << local_rank, SeqCst);
        }
    }

    /// Fails once any wait has been given up, and says who was then waiting for whom.
    pub fn health(&self) -> Result<()> {
        let words = self.memory.words();
        if words[ABORT].load(SeqCst) == 0 {
            return Ok(());
        }
        if self.aborted.load(SeqCst) {
            return Err(Error::Aborted);
        }
        let causes = self.island.iter().zip(&words[CAUSES..]).filter_map(|(rank, cause)| {
            let cause = cause.load(SeqCst);
            let peer = self.island.get((cause as u32).checked_sub(1)? as usize)?;
            Some((rank, peer, cause & DISAGREED != 0))
        });
        let (causes, gone) = (causes.collect_vec(), lock(&self.gone));
        if let Some((rank, peer, _)) = causes.iter().find(|(.., disagreed)| *disagreed) {
            return Err(Error::Invalid(format!(
                "ranks {rank} and {peer} made different calls: they must agree on the size, type \
                 and operator, and on the offsets into registered buffers"
            )));
        }
        let waits = causes.iter().map(|(rank, peer, _)| {
            let fate = gone.get(peer).map(|why| format!(", which {why}")).unwrap_or_default();
            format!("rank {rank} waited for rank {peer}{fate}")
        });
        Err(match waits.format(", ").to_string() {
            waits if waits.is_empty() => Error::Abandoned,
            waits if causes.iter().any(|(_, peer, _)| gone.contains_key(peer)) => {
                Error::Timeout(waits)
            }
            waits => Error::Timeout(format!("timed out after {:?}: {waits}", self.timeout)),
        })
    }
}
