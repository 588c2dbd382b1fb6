//! NCCL as a contender. Its algorithm and block count come from the process's environment.

use gpulab_runtime::nccl;
use serde::{Deserialize, Serialize};

use super::{Case, Contender, Settings, Track};
use crate::buffer::Operands;
use crate::device::Memory;
use crate::group::Group;
use crate::{Config, Result, plan};

/// What NCCL is told of the buffers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Buffers {
    /// Nothing: they are ordinary device memory.
    Plain,
    /// They are registered, which lets it write to a peer's directly.
    Registered,
    /// They are symmetric windows, which have kernels of their own.
    Symmetric,
}

/// NCCL's ranks, on a track of their own.
pub struct Baseline {
    track: Track,
    group: Group,
    buffers: Buffers,
}

impl Baseline {
    /// Starts NCCL on the ranks of `config`, for cases of up to `most_bytes`.
    pub fn new(
        config: &Config,
        buffers: Buffers,
        most_bytes: usize,
        settings: Settings,
    ) -> Result<Self> {
        let group = Group::new(config)?;
        group.start_nccl()?;
        let bytes = Track::buffer_bytes(most_bytes, &settings);
        let gpu = |rank| &group.gpus[rank - group.local.start];
        let alloc = || match buffers {
            Buffers::Plain => group.alloc_private(bytes),
            _ => group.buffer(bytes, |rank| Ok(Memory::Nccl(nccl::Memory::new(gpu(rank), bytes)?))),
        };
        let both = [alloc()?, alloc()?];
        let taken = group.each(|rank| {
            let endpoint = group.endpoint(rank);
            plan::nccl::with(endpoint, endpoint.bootstrap.nccl(), None, |nccl, _| {
                let mut register = |memory: &Memory| match (memory, buffers) {
                    (Memory::Nccl(memory), Buffers::Symmetric) => nccl.register_window(memory),
                    (Memory::Nccl(memory), _) => nccl.register(memory),
                    _ => Ok(false),
                };
                Ok(register(&both[0].memories[rank])? & register(&both[1].memories[rank])?)
            })
        })?;
        let buffers = if taken.contains(&false) { Buffers::Plain } else { buffers };
        Ok(Self { track: Track::on(&group, both, settings)?, group, buffers })
    }

    /// What NCCL takes the buffers for, which may be less than it was told.
    pub fn buffers(&self) -> Buffers {
        self.buffers
    }
}

#[expect(private_interfaces, reason = "as for the trait")]
impl Contender for Baseline {
    fn group(&self) -> &Group {
        &self.group
    }

    fn track(&self) -> &Track {
        &self.track
    }

    fn call(&self, rank: usize, case: Case, operands: Operands) -> Result<()> {
        let Case { collective, data_type, count, .. } = case;
        let buffers = operands.addresses(collective, rank, count * data_type.bytes());
        // SAFETY: the track has checked that the case fits its buffers, which outlive the call.
        unsafe {
            plan::nccl::enqueue(self.group.endpoint(rank), None, &case.spec(), buffers, count)
        }
    }
}
