//! The front door: a communicator, and one rank's view of it.

use std::ops::Range;

use bytemuck::Pod;

use crate::buffer::Operands;
use crate::fabric::Fabric;
use crate::group::Group;
use crate::scratch::Scratch;
use crate::{Buffer, Config, Error, Plan, Result, Span, Spec};

/// Ranks that run collectives together: all in this process, or one in each
/// [`Process`](crate::Process) of a job.
///
/// Whatever could wait for a running kernel (allocating, loading, planning) happens here, between
/// uses of [`Communicator::each_rank`], so it cannot deadlock with a rank that waits for its peers.
pub struct Communicator {
    pub(crate) group: Group,
    pub(crate) fabric: Fabric,
    pub(crate) scratch: Scratch,
}

impl Communicator {
    /// Opens the devices, connects every pair of ranks, and allocates up to 64 MiB for each.
    pub fn new(config: Config) -> Result<Self> {
        let group = Group::new(&config)?;
        let fabric = Fabric::join(&group, &config)?;
        let scratch = Scratch::new(&group, &fabric)?;
        Ok(Self { group, fabric, scratch })
    }

    /// How many ranks there are.
    pub fn ranks(&self) -> usize {
        self.group.ranks()
    }

    /// The ranks that are in this process.
    pub fn local_ranks(&self) -> Range<usize> {
        self.group.local.clone()
    }

    /// The most thread blocks that a rank uses.
    pub fn blocks(&self) -> u32 {
        self.fabric.grid.blocks
    }

    /// Allocates `bytes` of zeros on every rank.
    pub fn alloc(&self, bytes: usize) -> Result<Buffer> {
        self.group.agree(|| format!("allocate {bytes} bytes"))?;
        self.group.alloc(bytes)
    }

    /// Prepares a collective for calls of any size: verifies its schedules and loads its kernels.
    pub fn plan(&mut self, spec: Spec) -> Result<Plan> {
        self.group.agree(|| format!("plan {}", spec.summary()))?;
        Plan::new(self, spec)
    }

    /// Calls `work` for every local rank at once, each on a thread of its own, and waits for all
    /// that they have queued. Every rank must run the same collectives, in the same order, on the
    /// same spans and counts.
    ///
    /// If one rank fails, the others are stopped and the communicator is spent.
    pub fn each_rank<T: Send, E: Send + From<Error>>(
        &mut self,
        work: impl Fn(&mut Rank) -> Result<T, E> + Sync,
    ) -> Result<Vec<T>, E> {
        let communicator = &*self;
        self.group.each(|index| work(&mut Rank { communicator, index }))
    }
}

/// One rank, with a stream of its own. Its work runs in the order given.
pub struct Rank<'a> {
    communicator: &'a Communicator,
    index: usize,
}

impl<'a> Rank<'a> {
    /// Its number, from 0.
    pub fn index(&self) -> usize {
        self.index
    }

    /// Its `CUstream`, in its GPU's primary context, for work of your own. `None` on the host.
    pub fn stream(&self) -> Option<*mut std::ffi::c_void> {
        self.queue().map(gpulab_runtime::Stream::raw)
    }

    /// That stream, for gpulab's other crates.
    #[doc(hidden)]
    pub fn queue(&self) -> Option<&'a gpulab_runtime::Stream> {
        self.communicator.group.device(self.index).stream()
    }

    /// Queues one call, on `count` elements for each part of the buffers. It does not wait for the
    /// host, and may be captured in a graph. Unless NCCL has a part in it, it is one launch.
    ///
    /// Where ranks share a GPU, [synchronize](Rank::synchronize) at least every 256 calls. A full
    /// launch queue blocks all their threads, and the calls then time out.
    pub fn run(&mut self, plan: &Plan, input: Span, output: Span, count: usize) -> Result<()> {
        plan.enqueue(self.communicator, self.index, Operands::Apart { input, output }, count)
    }

    /// As [`Rank::run`], with one buffer that is laid out as NCCL's in-place calls expect.
    pub fn run_in_place(&mut self, plan: &Plan, data: Span, count: usize) -> Result<()> {
        plan.enqueue(self.communicator, self.index, Operands::InPlace(data), count)
    }

    /// Waits for its queued work.
    pub fn synchronize(&mut self) -> Result<()> {
        self.communicator.group.synchronize(self.index)
    }

    /// Waits for its queued work, and then gives every rank's `values`, by rank. All ranks must
    /// call this at once, each with up to 16 MiB. With no values it is a barrier.
    pub fn share<T: Pod>(&mut self, values: &[T]) -> Result<Vec<Vec<T>>> {
        self.communicator.group.share(self.index, values)
    }

    /// Waits for its queued work, and then copies `values` to its piece of a buffer.
    pub fn write<T: Pod>(&mut self, to: Span, values: &[T]) -> Result<()> {
        self.communicator.group.write(self.index, to, values)
    }

    /// Waits for its queued work, and then copies `count` values from its piece of a buffer.
    pub fn read<T: Pod>(&mut self, from: Span, count: usize) -> Result<Vec<T>> {
        self.communicator.group.read(self.index, from, count)
    }
}
