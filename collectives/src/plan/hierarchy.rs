//! All-reduce with our kernels within each node, and NCCL between nodes.
//!
//! A rank's stream holds a reduce-scatter among its island, NCCL's all-reduce of its shard along
//! its rail, and an all-gather among its island. They run one after another, so NCCL never runs
//! beside a kernel of ours that waits.

use gpulab_kernels::collective::PACK;
use gpulab_runtime::{Stream, nccl};

use super::nccl::{warm_up, with};
use super::prepared::Extent;
use super::{Part, Plan, Spec};
use crate::algorithms::Wiring;
use crate::endpoint::Endpoint;
use crate::group::Group;
use crate::{Collective, DataType, Operator, Result};

/// The ranks that an NCCL call is among.
#[derive(Clone, Copy)]
enum Among {
    All,
    /// The ranks that have the same local rank, one from each island.
    Rail,
}

#[derive(Debug)]
pub(super) struct Hierarchy {
    scatter: Plan,
    gather: Plan,
}

impl Hierarchy {
    /// Whether there are two levels, and the result can be put together from them. Each island
    /// divides its own share of an average, which would cut short an integer's.
    pub fn suits(spec: &Spec, wiring: &Wiring) -> bool {
        spec.collective == Collective::AllReduce
            && wiring.even_nodes().is_some_and(|nodes| nodes.len() > 1 && nodes[0].len() > 1)
            && (spec.operator != Operator::Avg || spec.data_type.element().is_float())
    }

    pub fn new(group: &Group, spec: &Spec) -> Result<Self> {
        let within = |collective| {
            let spec = Spec::new(collective, spec.data_type).operator(spec.operator);
            Plan::among(group, spec, &group.first().fabric.wiring)
        };
        let both = Self {
            scatter: within(Collective::ReduceScatter)?,
            gather: within(Collective::AllGather)?,
        };
        group.start_rails()?;
        let arithmetic = (spec.data_type, spec.operator);
        // SAFETY: `warm_up` gives two buffers of that many bytes.
        warm_up(group, |endpoint, buffers, bytes| unsafe {
            by_nccl(endpoint, None, Among::Rail, arithmetic, buffers, bytes as u64)
        })?;
        Ok(both)
    }

    /// Queues a call.
    ///
    /// # Safety
    /// The call's buffers are as its extent says, and outlive it.
    pub unsafe fn enqueue(&self, call: Part, arithmetic: (DataType, Operator)) -> Result<()> {
        let Part { endpoint, stream, extent, own: [input, output], .. } = call;
        let local_ranks = self.scatter.ranks as u64;
        let shard = extent.part_bytes / local_ranks / PACK * PACK;
        let own = output + endpoint.local_rank as u64 * shard;
        // A local rank's whole input, its whole output, and its own shard of that.
        let of = |local_rank: usize| {
            let [input, output] = (call.peers)(endpoint.fabric.island[local_rank]);
            (input, output, output + local_rank as u64 * shard)
        };
        let extent_within = Extent { part_bytes: shard, ..extent };
        let scatter = Part {
            extent: extent_within,
            own: [input, own],
            peers: &|local_rank| [of(local_rank).0, of(local_rank).2],
            ..call
        };
        let registered = extent.registered.map(|(_, offsets)| (true, offsets));
        let gather = Part {
            extent: Extent { registered, ..extent_within },
            reduction: super::copying(),
            in_place: true,
            own: [own, output],
            peers: &|local_rank| [of(local_rank).2, of(local_rank).1],
            ..call
        };
        // Less than a pack for each local rank is left over.
        let (done, left) = (local_ranks * shard, extent.part_bytes - local_ranks * shard);
        // SAFETY: the shards and the rest divide the buffers, for which the caller vouches.
        unsafe {
            self.scatter.start(scatter, arithmetic)?;
            by_nccl(endpoint, stream, Among::Rail, arithmetic, [own; 2], shard)?;
            self.gather.start(gather, arithmetic)?;
            by_nccl(endpoint, stream, Among::All, arithmetic, [input + done, output + done], left)
        }
    }
}

/// # Safety
/// Both buffers are `bytes` long, and outlive the call.
unsafe fn by_nccl(
    endpoint: &Endpoint,
    stream: Option<&Stream>,
    among: Among,
    (data_type, operator): (DataType, Operator),
    buffers: [u64; 2],
    bytes: u64,
) -> Result<()> {
    let (communicator, operator) = match (among, operator) {
        // The islands have divided already.
        (Among::Rail, Operator::Avg) => (endpoint.rail.get(), Operator::Sum),
        (Among::Rail, _) => (endpoint.rail.get(), operator),
        (Among::All, _) => (endpoint.bootstrap.nccl(), operator),
    };
    let (call, count) =
        (nccl::Collective::AllReduce(operator.on_device()), bytes as usize / data_type.bytes());
    if count == 0 {
        return Ok(());
    }
    // SAFETY: the caller vouches for the buffers.
    with(endpoint, communicator, stream, |nccl, stream| unsafe {
        nccl.enqueue(stream, call, buffers, count, data_type.element())
    })
}
