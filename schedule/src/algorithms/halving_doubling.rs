//! Recursive halving and doubling: the ring's bytes in the tree's number of steps.
//!
//! Ranks sit on the corners of a hypercube. Along each dimension in turn, partners split what they
//! have and each reduces one half, until a rank holds one finished chunk. Going back along the same
//! dimensions, they swap all they have. The second phase alone is an all-gather.
//!
//! Ranks beyond a power of two are guests: they hand their input to a host, and get its result.

use super::Wiring;
use crate::schedule::Place::{self, Input, Output};
use crate::schedule::Schedule;

pub(super) fn build(schedule: &mut Schedule, wiring: &Wiring) {
    let (n, reduces) = (wiring.ranks(), schedule.collective.reduces());
    let corners = 1 << n.ilog2();
    let distances = || (0..n.ilog2()).map(|dimension| 1 << dimension);
    // A guest sits just after its host, so that the parts a corner gathers are consecutive.
    let guests = n - corners;
    let position = |corner: usize| corner + corner.min(guests);
    let cube = (0..corners).flat_map(|c| distances().map(move |d| (position(c), position(c ^ d))));
    let edges: Vec<_> = cube.chain((0..guests).map(|c| (position(c), position(c) + 1))).collect();
    let rank_at = if reduces { wiring.embed(&edges, None) } else { (0..n).collect() };

    schedule.chunks = if reduces { corners } else { 1 };
    // The first output chunk that a corner is in charge of.
    let first = |corner| if reduces { corner } else { position(corner) };
    for corner in 0..corners {
        let rank = rank_at[position(corner)];
        let guest = (corner < guests).then(|| rank_at[position(corner) + 1]);
        let partner = |distance| Place::peer(rank_at[position(corner ^ distance)]);
        // The first of this corner's group of `size`, and of its partner's.
        let groups = |size: usize| (corner / size * size, (corner / size * size) ^ size);
        if let Some(guest) = guest {
            let (host, given) = (Place::peer(rank), schedule.chunks);
            let mut steps = schedule.lane(guest, 0);
            steps.wide_step(given, [Input(0)], [host]);
            steps.wide_step(first(corners), [host], [Output(0)]);
        }
        let (mut steps, guest) = (schedule.lane(rank, 0), guest.map(Place::peer));

        if reduces {
            let mut held: fn(usize) -> Place = Input;
            if let Some(guest) = guest {
                steps.wide_step(corners, [Input(0), guest], [Output(0)]);
                held = Output;
            }
            for half in distances().rev() {
                let (ours, theirs) = groups(half);
                steps.wide_step(half, [held(theirs)], [partner(half)]);
                steps.wide_step(half, [held(ours), partner(half)], [Output(ours)]);
                held = Output;
            }
        } else {
            steps.step([Input(0)], [Output(rank)]);
            if let Some(guest) = guest {
                steps.step([guest], [Output(rank + 1)]);
            }
        }

        for size in distances() {
            let (ours, theirs) = groups(size);
            let count = |group| first(group + size) - first(group);
            steps.wide_step(count(ours), [Output(first(ours))], [partner(size)]);
            steps.wide_step(count(theirs), [partner(size)], [Output(first(theirs))]);
        }
        if let Some(guest) = guest {
            steps.wide_step(first(corners), [Output(0)], [guest]);
        }
    }
}
