//! Writing a schedule in Rust.

use super::{Place, Schedule, Step, format};
use crate::Collective;

impl Schedule {
    /// A schedule with no steps yet, whose root is rank 0.
    pub fn new(name: impl ToString, collective: Collective, ranks: usize, chunks: usize) -> Self {
        let (name, ranks) = (name.to_string(), vec![Vec::new(); ranks]);
        Self { format: format::Version, name, collective, root: 0, chunks, ranks }
    }

    /// A lane to add steps to. It and the lanes before it are made if they are not there yet.
    ///
    /// # Panics
    /// If the schedule has no such rank.
    pub fn lane(&mut self, rank: usize, lane: usize) -> Lane<'_> {
        let lanes = &mut self.ranks[rank];
        if lanes.len() <= lane {
            lanes.resize(lane + 1, Vec::new());
        }
        Lane(&mut lanes[lane])
    }
}

/// The end of a lane, where steps are added.
#[derive(Debug)]
pub struct Lane<'a>(&'a mut Vec<Step>);

impl Lane<'_> {
    /// Adds a step that reduces one chunk of each `from`, and puts the result in each `to`.
    pub fn step(
        &mut self,
        from: impl IntoIterator<Item = Place>,
        to: impl IntoIterator<Item = Place>,
    ) -> &mut Self {
        self.wide_step(1, from, to)
    }

    /// Adds a step over `count` consecutive chunks.
    pub fn wide_step(
        &mut self,
        count: usize,
        from: impl IntoIterator<Item = Place>,
        to: impl IntoIterator<Item = Place>,
    ) -> &mut Self {
        self.0.push(Step { from: from.into_iter().collect(), to: to.into_iter().collect(), count });
        self
    }
}

impl Place {
    /// The channel from, or to, the first lane of `rank`.
    pub fn peer(rank: usize) -> Self {
        Self::Peer { rank, lane: 0 }
    }
}
