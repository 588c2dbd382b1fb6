//! The nine collectives: the shapes of their buffers, and how their bandwidth is counted.

use serde::{Deserialize, Serialize};

/// An operation that all ranks call together.
///
/// Buffers are made of equal *parts*. A buffer has one part, or one for each rank.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[derive(strum::Display, strum::EnumString, strum::VariantArray, strum::VariantNames)]
#[derive(strum::IntoStaticStr)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
#[non_exhaustive]
pub enum Collective {
    /// Every rank gets the reduction of all inputs.
    AllReduce,
    /// Rank r gets the reduction of all inputs' part r.
    ReduceScatter,
    /// Every rank gets rank r's input as part r.
    AllGather,
    /// Every rank gets the root's input.
    Broadcast,
    /// The root gets the reduction of all inputs.
    Reduce,
    /// Rank r's part p becomes rank p's part r.
    AllToAll,
    /// The root gets rank r's input as part r.
    Gather,
    /// Rank r gets part r of the root's input.
    Scatter,
    /// Every rank gets the input of the rank before it.
    SendRecv,
}

impl Collective {
    /// Whether it combines values, and so takes an operator.
    pub fn reduces(self) -> bool {
        matches!(self, Self::AllReduce | Self::ReduceScatter | Self::Reduce)
    }

    /// Whether one rank, the root, has a role of its own.
    pub fn has_root(self) -> bool {
        matches!(self, Self::Broadcast | Self::Reduce | Self::Gather | Self::Scatter)
    }

    /// Whether `rank` has an input, and whether it has an output.
    pub fn uses(self, root: usize, rank: usize) -> [bool; 2] {
        let only_the_root = [[Self::Broadcast, Self::Scatter], [Self::Reduce, Self::Gather]];
        only_the_root.map(|those| rank == root || !those.contains(&self))
    }

    /// Parts in an input buffer.
    pub fn input_parts(self, ranks: usize) -> usize {
        if matches!(self, Self::ReduceScatter | Self::AllToAll | Self::Scatter) { ranks } else { 1 }
    }

    /// Parts in an output buffer.
    pub fn output_parts(self, ranks: usize) -> usize {
        if matches!(self, Self::AllGather | Self::AllToAll | Self::Gather) { ranks } else { 1 }
    }

    /// Parts in the larger buffer, whose size is the one that nccl-tests reports.
    pub fn parts(self, ranks: usize) -> usize {
        self.input_parts(ranks).max(self.output_parts(ranks))
    }

    /// Where `rank`'s input and output start in a call that is in place, in parts from the start of
    /// the one buffer. `None` for the collectives that NCCL too defines only out of place.
    pub fn in_place_parts(self, rank: usize) -> Option<(usize, usize)> {
        match self {
            Self::AllReduce | Self::Broadcast | Self::Reduce => Some((0, 0)),
            Self::AllGather | Self::Gather => Some((rank, 0)),
            Self::ReduceScatter | Self::Scatter => Some((0, rank)),
            Self::AllToAll | Self::SendRecv => None,
        }
    }

    /// What belongs in part `part` of `rank`'s output: the reduction, over a range of ranks, of one
    /// part of their inputs. `None` where that rank has no output.
    pub fn expected(
        self,
        ranks: usize,
        root: usize,
        rank: usize,
        part: usize,
    ) -> Option<(std::ops::Range<usize>, usize)> {
        let only = |rank| rank..rank + 1;
        match self {
            Self::Reduce | Self::Gather if rank != root => None,
            Self::AllReduce | Self::Reduce => Some((0..ranks, 0)),
            Self::ReduceScatter => Some((0..ranks, rank)),
            Self::AllGather | Self::Gather => Some((only(part), 0)),
            Self::Broadcast => Some((only(root), 0)),
            Self::AllToAll => Some((only(part), rank)),
            Self::Scatter => Some((only(root), rank)),
            Self::SendRecv => Some((only((rank + ranks - 1) % ranks), 0)),
        }
    }

    /// Bus bandwidth over algorithm bandwidth, as nccl-tests defines it: the bytes that must cross
    /// the busiest rank's link for each byte of the larger buffer.
    pub fn bus_factor(self, ranks: usize) -> f64 {
        let others = (ranks as f64 - 1.0) / ranks as f64;
        match self {
            Self::AllReduce => 2.0 * others,
            Self::Broadcast | Self::Reduce | Self::SendRecv => 1.0,
            _ => others,
        }
    }
}
