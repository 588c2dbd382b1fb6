//! What the tree-shaped algorithms share: sums flow up to the root, and results flow down.

use std::iter::once;

use crate::Collective;
use crate::schedule::Place::{self, Input, Output, Peer};
use crate::schedule::Schedule;

/// A tree over all ranks.
pub(super) struct RootedTree {
    pub parent: Vec<Option<usize>>,
    pub children: Vec<Vec<usize>>,
}

impl RootedTree {
    /// The tree that `edges` make, each from a child's position to its parent's, with `rank_at[s]` the
    /// rank in position `s`. Children keep the order of their edges.
    pub fn new(edges: &[(usize, usize)], rank_at: &[usize]) -> Self {
        let (mut parent, mut children) =
            (vec![None; rank_at.len()], vec![Vec::new(); rank_at.len()]);
        for &(below, above) in edges {
            parent[rank_at[below]] = Some(rank_at[above]);
            children[rank_at[above]].push(rank_at[below]);
        }
        Self { parent, children }
    }

    /// Carries out a reduce, a broadcast or an all-reduce of `chunk`, in one step each way.
    ///
    /// With a lane for each way, a rank sends the next slice up while the last is coming down.
    pub fn carry(&self, schedule: &mut Schedule, chunk: usize, up: usize, down: usize) {
        let rises = schedule.collective.reduces();
        let falls = schedule.collective != Collective::Reduce;
        for (rank, (parent, children)) in self.parent.iter().zip(&self.children).enumerate() {
            let with_children = |own: Place, lane: usize, wanted: bool| {
                let children = children.iter().filter(move |_| wanted);
                once(own).chain(children.map(move |&rank| Peer { rank, lane }))
            };
            let operands = with_children(Input(chunk), up, rises);
            let takers = with_children(Output(chunk), down, falls);
            let Some(parent) = *parent else {
                schedule.lane(rank, up).step(operands, takers);
                continue;
            };
            if rises {
                schedule.lane(rank, up).step(operands, [Peer { rank: parent, lane: up }]);
            }
            if falls {
                // The root turns the data round within one step, so all of its work is on one lane.
                let lane = if self.parent[parent].is_none() { up } else { down };
                schedule.lane(rank, down).step([Peer { rank: parent, lane }], takers);
            }
        }
    }
}
