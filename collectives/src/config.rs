//! Where a communicator's ranks run, and how they reach each other.

use std::time::Duration;

use gpulab_kernels::collective::MAX_GPU_RANKS;
use gpulab_runtime::{Gpu, GpuInfo};
use gpulab_topology::Topology;
use itertools::Itertools;

use crate::error::require;
use crate::schedule::MAX_RANKS;
use crate::{Process, Result, Transport, UniqueId};

/// The most ranks on one GPU: as many as it has hardware queues by default.
const MAX_SHARING: usize = 8;

/// The settings of a [`Comm`](crate::Comm) or a [`Communicator`](crate::Communicator).
#[derive(Clone, Debug)]
pub struct Config {
    /// The GPU of each of this process's ranks. `None` on the host.
    pub(crate) gpus: Option<Vec<usize>>,
    pub(crate) others: Others,
    pub(crate) ranks: usize,
    pub(crate) blocks: Option<u32>,
    /// What `blocks` is by default, if that many fit.
    pub(crate) usual_blocks: u32,
    pub(crate) transport: Transport,
    pub(crate) timeout: Duration,
    pub(crate) topology: Option<Topology>,
    pub(crate) graph_mixing: bool,
}

/// Where the ranks are that a configuration does not place itself.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Others {
    None,
    /// In the other processes of a job.
    Job(Process),
    /// Anywhere on this node.
    Node {
        id: UniqueId,
        rank: usize,
    },
}

/// How long ranks wait to meet: longer than any wait for a kernel, whose error says more.
pub(crate) fn meeting(timeout: Duration) -> Duration {
    timeout.saturating_mul(2).saturating_add(Duration::from_secs(10))
}

impl Config {
    /// One rank on each GPU listed, by CUDA's numbers: up to 16 ranks, and up to 8 on one GPU.
    ///
    /// Ranks that share a GPU need a hardware queue each, so start such a process with
    /// `CUDA_DEVICE_MAX_CONNECTIONS=32`.
    pub fn gpus(ordinals: impl IntoIterator<Item = usize>) -> Self {
        let gpus: Vec<_> = ordinals.into_iter().collect();
        let ranks = gpus.len();
        Self { gpus: Some(gpus), ..Self::host(ranks) }
    }

    /// One rank in each process of a job.
    ///
    /// Our kernels join the ranks of a node, through CUDA IPC, if all of them have peer access to
    /// each other. Wherever they do not join all ranks, plans use [`Method::Nccl`](crate::Method).
    pub fn process(process: Process) -> Self {
        let own = Self::gpus(process.0.gpu.iter().map(Gpu::ordinal));
        Self { others: Others::Job(process), ranks: process.size(), ..own }
    }

    /// Rank `rank` of `ranks`, on the GPU that CUDA numbers `gpu`. The others are any threads or
    /// processes of this node and user that give the same `id`. It needs no NCCL.
    ///
    /// Such a rank is a guest in a job whose ranks may rightly be minutes apart, so it waits an
    /// hour for another. One that dies is noticed at once. It probes the topology by itself.
    pub fn rank(id: UniqueId, rank: usize, ranks: usize, gpu: usize) -> Self {
        let timeout = Duration::from_secs(3600);
        Self { others: Others::Node { id, rank }, ranks, timeout, ..Self::gpus([gpu]) }
    }

    /// Up to 64 ranks on CPU threads, which run the same kernels.
    pub fn host(ranks: usize) -> Self {
        let timeout = Duration::from_secs(10);
        Self {
            gpus: None,
            others: Others::None,
            ranks,
            blocks: None,
            usual_blocks: 32,
            transport: Transport::Auto,
            timeout,
            topology: None,
            graph_mixing: true,
        }
    }

    /// The most thread blocks that a rank may use. The default is 32, or as many as fit.
    pub fn blocks(self, blocks: u32) -> Self {
        Self { blocks: Some(blocks), ..self }
    }

    /// Lowers the default number of blocks, as NCCL's `maxCTAs` does.
    pub fn at_most_blocks(self, blocks: u32) -> Self {
        Self { usual_blocks: blocks.clamp(1, self.usual_blocks), ..self }
    }

    /// How data travels between GPUs.
    pub fn transport(self, transport: Transport) -> Self {
        Self { transport, ..self }
    }

    /// How long a rank waits for another before the call fails. The default is 10 seconds.
    pub fn patience(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// How the GPUs are wired. Without it they are treated as if on PCIe, which is always safe.
    pub fn topology(self, topology: Topology) -> Self {
        Self { topology: Some(topology), ..self }
    }

    /// Whether calls in a graph are ordered with those outside it and in other graphs, as NCCL's
    /// are by default. Without that a graph has no event nodes, and its user must order it.
    pub fn graph_mixing(self, graph_mixing: bool) -> Self {
        Self { graph_mixing, ..self }
    }

    pub(crate) fn meeting(&self) -> Duration {
        meeting(self.timeout)
    }

    pub(crate) fn probes(&self) -> bool {
        matches!(self.others, Others::Node { .. })
    }

    pub(crate) fn check_ranks(&self) -> Result<()> {
        let (ranks, (most, place)) = match self.gpus {
            Some(_) if !matches!(self.others, Others::None) => return Ok(()),
            Some(_) => (self.ranks, (MAX_GPU_RANKS, "GPUs")),
            None => (self.ranks, (MAX_RANKS, "the host")),
        };
        for (gpu, sharing) in self.gpus.iter().flatten().counts() {
            require!(
                sharing <= MAX_SHARING,
                "at most {MAX_SHARING} ranks can share GPU {gpu}, not {sharing}"
            );
        }
        require!(
            (1..=most).contains(&ranks),
            "there can be 1 to {most} ranks on {place}, not {ranks}"
        );
        Ok(())
    }

    /// One block count for all ranks. Their kernels wait for each other, so all blocks must be resident
    /// at once, and each takes the registers of a whole SM.
    #[doc(hidden)]
    pub fn blocks_on(&self, gpus: &[&GpuInfo]) -> Result<u32> {
        let sharing =
            |gpu: &GpuInfo| gpus.iter().filter(|other| other.uuid == gpu.uuid).count() as u32;
        let Some(fullest) = gpus.iter().min_by_key(|gpu| gpu.sms / sharing(gpu)) else {
            return Ok(1);
        };
        let (ordinal, sms, ranks) = (fullest.ordinal, fullest.sms, sharing(fullest));
        let blocks = self.blocks.unwrap_or((sms / ranks).clamp(1, self.usual_blocks));
        require!(blocks > 0, "a rank needs at least one block");
        require!(
            blocks <= sms / ranks,
            "{ranks} ranks x {blocks} blocks do not fit at once on the {sms} SMs of GPU {ordinal}; \
         use at most {} blocks, or fewer ranks",
            sms / ranks
        );
        Ok(blocks)
    }

    /// Each rank's GPU, out of all that there are.
    #[doc(hidden)]
    pub fn gpus_among<'a>(&self, all: &'a [GpuInfo]) -> Result<Vec<&'a GpuInfo>> {
        self.check_ranks()?;
        let missing = |ordinal| gpulab_runtime::Error::NoSuchGpu { ordinal, count: all.len() };
        Ok(self
            .gpus
            .iter()
            .flatten()
            .map(|&ordinal| all.get(ordinal).ok_or(missing(ordinal)))
            .try_collect()?)
    }
}
