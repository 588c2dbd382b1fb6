//! One process of a job that has a process for each GPU.

use std::sync::Arc;
use std::time::Duration;

use gpulab_runtime::{Gpu, nccl};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::bootstrap::Bootstrap;
use crate::error::require;
use crate::{Result, UniqueId};

/// This process as one rank of a job, joined to all the others until it ends.
///
/// Give it to [`Config::process`](crate::Config::process). Every process must then make the same
/// calls on its communicator, in the same order.
///
/// ```no_run
/// # use gpulab_collectives::{Communicator, Config, Process};
/// # fn main() -> Result<(), gpulab_collectives::Error> {
/// # let (rank, size, local_rank) = (0, 2, 0);
/// // With NCCL_COMM_ID=HOST:PORT naming a free port on rank 0's host.
/// let process = Process::join(rank, size, local_rank, std::time::Duration::from_secs(60))?;
/// let communicator = Communicator::new(Config::process(process))?;
/// assert_eq!(communicator.local_ranks(), rank..rank + 1);
/// process.leave();
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Process(pub(crate) &'static Arc<Bootstrap>);

impl Process {
    /// Joins as `rank` of `size`, on the GPU that CUDA numbers `gpu`, and waits up to `timeout`
    /// for the others. They meet at the `HOST:PORT` in `NCCL_COMM_ID`, where rank 0 listens.
    ///
    /// Processes with the same host name, or the same `NCCL_HOSTID` if that is set, form a node.
    pub fn join(rank: usize, size: usize, gpu: usize, timeout: Duration) -> Result<Self> {
        let has_address = std::env::var_os("NCCL_COMM_ID").is_some();
        require!(has_address, "set NCCL_COMM_ID to the HOST:PORT where processes meet");
        require!(nccl::version().is_some(), "processes meet through NCCL, which was not found");
        Bootstrap::by_nccl([rank, size], Gpu::open(gpu)?, timeout).map(Self::for_good)
    }

    /// The same for a job on one node, which needs no NCCL. Its processes meet by `id`.
    pub fn join_node(
        id: UniqueId,
        rank: usize,
        size: usize,
        gpu: usize,
        timeout: Duration,
    ) -> Result<Self> {
        Bootstrap::on_node(id, [rank, size], Some(Gpu::open(gpu)?), timeout).map(Self::for_good)
    }

    /// NCCL's communicator is never destroyed, and peers may have our memory open until we end.
    fn for_good(bootstrap: Bootstrap) -> Self {
        Self(Box::leak(Box::new(Arc::new(bootstrap))))
    }

    /// Its number, from 0.
    pub fn rank(self) -> usize {
        self.0.rank
    }

    /// How many processes there are.
    pub fn size(self) -> usize {
        self.0.ranks()
    }

    /// The ranks of each node.
    pub fn nodes(self) -> &'static [Vec<usize>] {
        &self.0.nodes
    }

    /// Every process's `value`, by rank. All must call this at once.
    pub fn share<T: Serialize + DeserializeOwned>(self, value: &T) -> Result<Vec<T>> {
        self.0.share(value, self.0.timeout)
    }

    /// Says that this process is about to end, which should be its last call. Others that still
    /// wait for it then fail at once, and none loses the end of an earlier call.
    pub fn leave(self) {
        self.0.leave();
    }

    /// How long a call into NCCL has been under way, if one is. Such a call has no deadline, and
    /// waits for ever if its peer has died, so watch this from a thread that can end the process.
    pub fn stalled(self) -> Option<Duration> {
        self.0.nccl()?.stalled()
    }
}
