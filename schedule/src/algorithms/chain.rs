//! The chain: a tree in which each rank has one child. NCCL's tree is this within a node.
//!
//! It takes n-1 hops each way, but every link carries the buffer only once each way, and slices
//! follow each other along it.

use super::Wiring;
use super::rooted_tree::RootedTree;
use crate::schedule::Schedule;

pub(super) fn build(schedule: &mut Schedule, wiring: &Wiring) {
    let edges: Vec<_> = (1..wiring.ranks()).map(|position| (position, position - 1)).collect();
    let root = schedule.collective.has_root().then_some(schedule.root);
    // Broadcast and reduce go only one way, so they need only one lane.
    let down = usize::from(root.is_none());
    RootedTree::new(&edges, &wiring.embed(&edges, root)).carry(schedule, 0, 0, down);
}
