//! The single collector: every rank sends its buffer to one rank, which sends the sum back.
//!
//! It is the obvious way, and the one to measure the others against: the collector's link carries
//! n-1 buffers each way, which is n times what a ring asks of any link.

use super::Wiring;
use super::rooted_tree::RootedTree;
use crate::schedule::Schedule;

pub(super) fn build(schedule: &mut Schedule, wiring: &Wiring) {
    let edges: Vec<_> = (1..wiring.ranks()).map(|position| (position, 0)).collect();
    RootedTree::new(&edges, &wiring.embed(&edges, None)).carry(schedule, 0, 0, 0);
}
