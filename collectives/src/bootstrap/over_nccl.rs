//! Small values between processes, through NCCL, with a deadline.
//!
//! Each rank fills its own row of a table of zeros, and an all-reduce adds the tables up. Unlike an
//! all-gather, that works under every `NCCL_ALGO` that a race may set.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use gpulab_kernels::collective::reduce::{Element, Operator};
use gpulab_runtime::{DeviceMemory, Gpu, PinnedMemory, Stream, nccl};
use itertools::Itertools;

use super::{Bootstrap, Channel, Nccl, lock};
use crate::{Error, Result};

/// The first row holds a value's length, and the whole of most values.
const FIRST_ROW: usize = 256;
const LENGTH: usize = size_of::<u64>();
/// In the place of a length, it says that its rank has left.
const GONE: u64 = u64::MAX;
const LONGEST_ROW: usize = 64 << 10;
/// Long enough for NCCL's threads to send what they still hold.
const FAREWELL: Duration = Duration::from_secs(2);
/// How often a wait asks NCCL whether it has failed.
const LOOK_EVERY: Duration = Duration::from_millis(100);

#[derive(Debug)]
pub(super) struct OverNccl {
    rank: usize,
    size: usize,
    nccl: Arc<Nccl>,
    stream: Stream,
    table: DeviceMemory,
    mirror: Mutex<PinnedMemory>,
}

impl Bootstrap {
    /// Where ranks met through NCCL, holds `stream` until every rank's has come as far, and gives
    /// true. The host does not wait.
    pub fn line_up(&self, stream: &Stream) -> Result<bool> {
        let Channel::OverNccl(nccl) = &self.channel else { return Ok(false) };
        // At a barrier's size, for which NCCL has made its connections.
        nccl.add_up(stream, nccl.size * FIRST_ROW).map(|()| true)
    }
}

impl OverNccl {
    pub fn new(gpu: &Gpu, nccl: Arc<Nccl>, rank: usize, size: usize) -> Result<Self> {
        Ok(Self {
            rank,
            size,
            nccl,
            stream: Stream::new(gpu)?,
            table: DeviceMemory::new(gpu, size * LONGEST_ROW)?,
            mirror: PinnedMemory::new(gpu, size * LONGEST_ROW)?.into(),
        })
    }

    /// Every rank's bytes.
    pub fn all_gather(&self, own: &[u8], timeout: Duration) -> Result<Vec<Vec<u8>>> {
        let own = [&(own.len() as u64).to_le_bytes(), own].concat();
        let mut all = vec![Vec::new(); self.size];
        self.extend(&mut all, &own, FIRST_ROW, timeout)?;
        let length = |row: &Vec<u8>| bytemuck::pod_read_unaligned::<u64>(&row[..LENGTH]);
        if let Some(gone) = all.iter().position(|row| length(row) == GONE) {
            self.nccl.abort();
            return Err(Error::Timeout(format!("rank {gone} has left the job")));
        }
        let ends = all.iter().map(|row| LENGTH + length(row) as usize).collect_vec();
        let longest = ends.iter().copied().max().unwrap_or(0);
        while all[0].len() < longest {
            let row = (longest - all[0].len()).next_multiple_of(FIRST_ROW).min(LONGEST_ROW);
            self.extend(&mut all, &own, row, timeout)?;
        }
        Ok(all.iter().zip(ends).map(|(bytes, end)| bytes[LENGTH..end].to_vec()).collect())
    }

    /// The last exchange, after which there are none. A call can finish here while NCCL's threads
    /// still hold data that a peer needs to finish it, so only this one may be cut off.
    pub fn leave(&self) {
        _ = self.extend(&mut vec![Vec::new(); self.size], &GONE.to_le_bytes(), FIRST_ROW, FAREWELL);
    }

    /// Adds the next `row` bytes from every rank to `all`, with zeros past a rank's end.
    fn extend(&self, all: &mut [Vec<u8>], own: &[u8], row: usize, timeout: Duration) -> Result<()> {
        self.nccl.with(nccl::Communicator::health)?;
        let (mut mirror, bytes) = (lock(&self.mirror), self.size * row);
        let (rest, table) = (own.get(all[0].len()..).unwrap_or_default(), mirror.as_mut_slice());
        let piece = &rest[..rest.len().min(row)];
        table[..bytes].fill(0);
        table[self.rank * row..][..piece.len()].copy_from_slice(piece);
        // SAFETY: both tables are that long and outlive the wait, and the lock keeps others off them.
        unsafe {
            self.stream.copy(self.table.address(), mirror.address(), bytes)?;
            self.add_up(&self.stream, bytes)?;
            self.stream.copy(mirror.address(), self.table.address(), bytes)?;
        }
        self.wait(timeout).inspect_err(|_| self.nccl.abort())?;
        for (theirs, row) in all.iter_mut().zip(mirror.as_mut_slice().chunks(row)) {
            theirs.extend(row);
        }
        Ok(())
    }

    fn add_up(&self, stream: &Stream, bytes: usize) -> Result<()> {
        let (sum, both) = (nccl::Collective::AllReduce(Operator::Sum), [self.table.address(); 2]);
        // SAFETY: no caller asks for more than the table, whose release waits for the call.
        self.nccl.with(|nccl| unsafe { nccl.enqueue(stream, sum, both, bytes / 4, Element::U32) })
    }

    fn wait(&self, timeout: Duration) -> Result<()> {
        let start = Instant::now();
        while start.elapsed() < timeout {
            match self.stream.synchronize(LOOK_EVERY) {
                Err(gpulab_runtime::Error::Timeout { .. }) => {
                    self.nccl.with(nccl::Communicator::health)?
                }
                outcome => return Ok(outcome?),
            }
        }
        Err(Error::Timeout(format!(
            "rank {} waited {timeout:?} for the other processes, one of which has ended or is stuck",
            self.rank
        )))
    }
}
