//! The race: one harness that times and checks our plans and NCCL alike.
//!
//! Both get the same buffers' layout, rotation, graph replay, gate and clock. This module serves
//! the `gpulab` program, and is not part of the library's stable interface.

mod answers;
mod clock;
mod data;
pub mod nccl;
mod numerics;
mod stress;
#[cfg(test)]
mod tests;
mod track;
mod tune;

use gpulab_runtime::Timing;
pub use numerics::{Numerics, numerics};
use serde::{Deserialize, Serialize};
pub use stress::{STRESS_BUFFER_CALLS, stress};
pub use track::Track;
pub use tune::Tuner;

use self::data::Slots;
use crate::buffer::Operands;
use crate::group::Group;
use crate::{Choice, Collective, Communicator, DataType, Operator, Plan, Result, Spec};

/// Calls out of place rotate through this much of each buffer. It is little enough that small
/// messages find their data in the L2 cache, as they would after the kernel that made it.
const ROTATION_BYTES: usize = 1 << 20;

/// The most calls that a rank queues before it waits for them. A thread that meets a full launch
/// queue waits inside the driver, and so holds up the very ranks that the queue is waiting for.
const QUEUED_CALLS: usize = 256;

/// The block count that a communicator with these settings has, for NCCL to be given the same.
pub fn blocks(config: &crate::Config, gpus: &[gpulab_runtime::GpuInfo]) -> Result<u32> {
    crate::endpoint::blocks(&config.gpus_among(gpus)?, config)
}

/// As [`blocks`], for a process on each of these GPUs.
pub fn blocks_across(gpus: &[gpulab_runtime::GpuInfo], wanted: Option<u32>) -> Result<u32> {
    let config = wanted.into_iter().fold(crate::Config::host(1), crate::Config::blocks);
    crate::endpoint::blocks(&gpus.iter().collect::<Vec<_>>(), &config)
}

/// Into how many sets our kernels join the ranks of `config`. NCCL joins the sets.
pub fn islands(config: &crate::Config) -> Result<usize> {
    Ok(Group::new(config)?.first().fabric.islands.len())
}

/// One row of a race.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Case {
    /// What to compute.
    pub collective: Collective,
    /// On what.
    pub data_type: DataType,
    /// By what, if it reduces.
    pub operator: Operator,
    /// Around whom, if it has a root.
    pub root: usize,
    /// Elements in each part of a buffer.
    pub count: usize,
    /// Whether input and output are one buffer.
    pub in_place: bool,
}

impl Case {
    /// The size of the larger buffer.
    pub fn bytes(&self, ranks: usize) -> usize {
        self.count * self.data_type.bytes() * self.collective.parts(ranks)
    }

    /// What it has in common with all the cases that one plan can run.
    pub fn kind(&self) -> Self {
        Self { count: 0, in_place: false, ..*self }
    }

    /// What a plan for it must compute.
    pub fn spec(&self) -> Spec {
        Spec::new(self.collective, self.data_type).operator(self.operator).root(self.root)
    }
}

/// How the ranks' times become one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "the names say it")]
pub enum Across {
    RankZero,
    Mean,
    Fastest,
    #[default]
    Slowest,
}

/// How every case is measured.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Settings {
    /// Calls in one sample. By default, enough to drown the cost of starting them.
    pub calls: Option<usize>,
    /// Timed samples.
    pub samples: usize,
    /// Untimed calls before them.
    pub warm_ups: usize,
    /// Whether a sample is one replay of a graph, or calls launched one by one.
    pub graph: bool,
    /// Whether to check what each sample wrote.
    pub check: bool,
    /// Elements by which both buffers are shifted.
    pub unalign: usize,
    /// Whether our buffers are registered, so that peers may touch them.
    pub registered: bool,
    /// How the ranks' times become one.
    pub across: Across,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            calls: None,
            samples: 5,
            warm_ups: 1,
            graph: true,
            check: true,
            unalign: 0,
            registered: false,
            across: Across::Slowest,
        }
    }
}

/// How a case went.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Outcome {
    /// Every element was right, and one call took this long.
    Timed(Timing),
    /// This many elements were wrong, over all ranks and samples.
    Wrong(u64),
}

/// One rank's median times in a case, in microseconds.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pace {
    /// One call. Ranks wait for each other in it, so a slow one makes all of them slow.
    pub call_us: f64,
    /// Checking one sample and filling the buffers for the next, which waits for no other rank.
    pub alone_us: f64,
}

/// Something that can run cases: one of our plans, or NCCL.
#[expect(private_interfaces, reason = "only this crate implements it, or calls the plumbing")]
pub trait Contender: Sync {
    /// Its ranks.
    fn group(&self) -> &Group;
    /// Its buffers.
    fn track(&self) -> &Track;
    /// Queues `rank`'s part in one call.
    fn call(&self, rank: usize, case: Case, operands: Operands) -> Result<()>;

    /// How it would run `case`, if it can tell. Fails if it cannot run it.
    fn choice(&self, _: Case) -> Result<Option<Choice>> {
        Ok(None)
    }

    /// Times and checks `case`.
    fn race(&self, case: Case) -> Result<Outcome> {
        Ok(self.paced(case)?.0)
    }

    /// As [`Contender::race`], with each rank's own times.
    fn paced(&self, case: Case) -> Result<(Outcome, Vec<Pace>)> {
        self.track().measure(self.group(), case, &|rank, operands| self.call(rank, case, operands))
    }
}

#[derive(Clone, Copy)]
struct Ours<'a> {
    track: &'a Track,
    communicator: &'a Communicator,
    plan: &'a Plan,
}

impl Contender for Ours<'_> {
    fn group(&self) -> &Group {
        &self.communicator.group
    }

    fn track(&self) -> &Track {
        self.track
    }

    fn call(&self, rank: usize, case: Case, operands: Operands) -> Result<()> {
        self.plan.run(self.group(), rank, operands, case.count)
    }

    fn choice(&self, case: Case) -> Result<Option<Choice>> {
        let operands = Slots::new(self.track, self.group(), case).operands(0);
        self.plan.choice(operands, case.count)
    }
}
