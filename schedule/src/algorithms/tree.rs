//! The double binary tree: all-reduce in about 2 log2(n) hops, at nearly the ring's bandwidth.
//!
//! In one binary tree half of the ranks are leaves, whose links idle while the others' carry two
//! children's data. So there are two trees with half of the buffer each, and the leaves of one are
//! the inner ranks of the other.

use super::Wiring;
use super::rooted_tree::RootedTree;
use crate::schedule::Schedule;

pub(super) fn build(schedule: &mut Schedule, wiring: &Wiring) {
    let n = wiring.ranks();
    let first: Vec<_> = (1..n).map(|position| (position, parent(position, n))).collect();
    // The odd positions are the leaves. Both of these moves take them to even positions.
    let moved = |position| if n.is_multiple_of(2) { n - 1 - position } else { (position + 1) % n };
    let second: Vec<_> = first.iter().map(|&(below, above)| (moved(below), moved(above))).collect();

    let together = wiring.embed(&[&first[..], &second].concat(), None);
    schedule.chunks = 2;
    for (chunk, edges) in [first, second].iter().enumerate() {
        // Direct links matter more than that the trees complement each other.
        let direct = edges.iter().all(|&(a, b)| wiring.joins(together[a], together[b]));
        let rank_at = if direct { together.clone() } else { wiring.embed(edges, None) };
        RootedTree::new(edges, &rank_at).carry(schedule, chunk, 2 * chunk, 2 * chunk + 1);
    }
}

/// Positions are numbered from left to right, so a position's height is its number of trailing zeros. Position
/// 0 stands above them all.
fn parent(position: usize, positions: usize) -> usize {
    let reach = 1 << position.trailing_zeros();
    let is_left_child = position & (2 * reach) == 0;
    if is_left_child && position + reach < positions { position + reach } else { position - reach }
}
