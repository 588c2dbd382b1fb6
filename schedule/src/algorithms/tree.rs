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
    let first: Vec<_> = (1..n).map(|seat| (seat, parent(seat, n))).collect();
    // The odd seats are the leaves. Both of these moves take them to even seats.
    let moved = |seat| if n.is_multiple_of(2) { n - 1 - seat } else { (seat + 1) % n };
    let second: Vec<_> = first.iter().map(|&(below, above)| (moved(below), moved(above))).collect();

    let together = wiring.seat(&[&first[..], &second].concat(), None);
    schedule.chunks = 2;
    for (chunk, edges) in [first, second].iter().enumerate() {
        // Direct links matter more than that the trees complement each other.
        let direct = edges.iter().all(|&(a, b)| wiring.joins(together[a], together[b]));
        let seated = if direct { together.clone() } else { wiring.seat(edges, None) };
        RootedTree::new(edges, &seated).carry(schedule, chunk, 2 * chunk, 2 * chunk + 1);
    }
}

/// Seats are numbered from left to right, so a seat's height is its number of trailing zeros. Seat
/// 0 stands above them all.
fn parent(seat: usize, seats: usize) -> usize {
    let reach = 1 << seat.trailing_zeros();
    let is_left_child = seat & (2 * reach) == 0;
    if is_left_child && seat + reach < seats { seat + reach } else { seat - reach }
}
