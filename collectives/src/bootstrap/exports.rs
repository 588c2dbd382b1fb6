//! Opening memory to the other ranks of a node: by its address within a process, and by CUDA IPC
//! between processes.
//!
//! Either way it must outlive their use of it. A rank of this process takes a share in it. Other
//! processes cannot, so what was exported is freed only once they are known to have closed it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use gpulab_runtime::{IpcHandle, IpcMemory};
use itertools::Itertools;

use super::sockets::Closing;
use super::{Bootstrap, Channel, lock};
use crate::Result;
use crate::device::Memory;

/// How long a rank that leaves waits for the others to, so that it can free its memory at once.
const FAREWELL: Duration = Duration::from_millis(200);

/// What this process's ranks are offering now.
static OFFERED: Mutex<BTreeMap<u64, Arc<Memory>>> = Mutex::new(BTreeMap::new());
/// What ranks that have left could not free, because their peers had not left yet.
static LEFT_BEHIND: Mutex<Vec<(Closing, Exports)>> = Mutex::new(Vec::new());

/// A rank's pieces of buffers, which are numbered alike on all ranks.
#[derive(Debug, Default)]
pub(super) struct Exports {
    made: u64,
    live: BTreeSet<u64>,
    /// Those whose buffer has gone here, though a peer may still have them open.
    retired: BTreeMap<u64, Memory>,
}

/// A piece that other processes have opened.
#[derive(Debug)]
struct Exported {
    memory: Memory,
    number: u64,
    bootstrap: Arc<Bootstrap>,
}

impl Drop for Exported {
    fn drop(&mut self) {
        let mut exports = lock(&self.bootstrap.exports);
        exports.live.remove(&self.number);
        exports.retired.insert(self.number, std::mem::replace(&mut self.memory, Memory::Elsewhere));
    }
}

impl Bootstrap {
    /// Whether any of `ranks` is in another process.
    pub fn spans_processes(&self, ranks: &[usize]) -> bool {
        ranks.iter().any(|&rank| !self.is_local(rank))
    }

    /// Offers what `make` gives, of `bytes`, to `neighbours`, and opens what they offer. Gives each
    /// rank's, which is [`Memory::Elsewhere`] if it is out of reach, and the buffer's number.
    pub fn exchange(
        self: &Arc<Self>,
        bytes: usize,
        make: impl FnOnce(usize) -> Result<Memory>,
        neighbours: &[usize],
        timeout: Duration,
    ) -> Result<(Vec<Memory>, u64)> {
        static KEYS: AtomicU64 = AtomicU64::new(0);
        let number = self.free_retired(timeout)?;
        let gpu = self.gpu.as_ref().filter(|_| self.spans_processes(neighbours));
        let whole_blocks = bytes.max(1).checked_next_multiple_of(IpcHandle::BLOCK);
        // After this, all pieces are zeros.
        let mut own = self.all_ok(make(gpu.and(whole_blocks).unwrap_or(bytes)), timeout)?;
        let exports = gpu.filter(|_| own.address() != 0);
        let handle = exports.and_then(|gpu| IpcHandle::of(gpu, own.address(), bytes).ok());
        if gpu.is_some() {
            lock(&self.exports).live.insert(number);
            own = Memory::Borrowed {
                address: own.address(),
                _owner: Box::new(Exported { memory: own, number, bootstrap: self.clone() }),
            };
        }
        let key = KEYS.fetch_add(1, Relaxed);
        lock(&OFFERED).insert(key, own.into());

        let open = |(rank, (key, handle)): (usize, (u64, Option<IpcHandle>))| {
            if !neighbours.contains(&rank) {
                return None;
            }
            if self.is_local(rank) {
                return lock(&OFFERED).get(&key).cloned().map(Memory::Shared);
            }
            let opened = IpcMemory::open(gpu?, handle?);
            opened
                .inspect_err(|why| tracing::debug!("rank {rank} is out of reach: {why}"))
                .ok()
                .map(Memory::Imported)
        };
        let memories = self.share(&(key, handle), timeout).and_then(|offers| {
            let opened = offers.into_iter().enumerate().map(open);
            let memories = opened.map(|memory| memory.unwrap_or(Memory::Elsewhere)).collect_vec();
            // Nobody withdraws an offer until all have taken it.
            self.all_gather(&[], timeout).map(|_| memories)
        });
        let _withdrawn = lock(&OFFERED).remove(&key);
        Ok((memories?, number))
    }

    /// Frees the pieces of the buffers that every rank has dropped, and numbers the next.
    fn free_retired(&self, timeout: Duration) -> Result<u64> {
        let live = lock(&self.exports).live.clone();
        let live = self.share(&live, timeout)?;
        let mut exports = lock(&self.exports);
        exports.retired.retain(|number, _| live.iter().any(|theirs| theirs.contains(number)));
        exports.made += 1;
        Ok(exports.made)
    }
}

impl Drop for Bootstrap {
    fn drop(&mut self) {
        let exports = std::mem::take(&mut *lock(&self.exports));
        match &self.channel {
            _ if exports.retired.is_empty() => {}
            Channel::Sockets(sockets) => {
                sockets.leave();
                let closing = sockets.closing();
                closing.is_over(FAREWELL);
                let mut left = lock(&LEFT_BEHIND);
                left.push((closing, exports));
                left.retain(|(closing, _)| !closing.is_over(Duration::ZERO));
            }
            // Nothing tells when such peers have closed it.
            _ => std::mem::forget(exports),
        }
    }
}
