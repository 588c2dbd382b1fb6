//! Two-shot: rank r owns chunk r. Inputs go straight to the owners, and results straight back out.
//!
//! It moves the ring's bytes in two hops, but needs a link between every pair of ranks.

use super::Wiring;
use super::one_shot::in_rank_order;
use crate::schedule::Place::{self, Input, Output};
use crate::schedule::Schedule;

pub(super) fn build(schedule: &mut Schedule, wiring: &Wiring) {
    let (n, collective, root) = (wiring.ranks(), schedule.collective, schedule.root);
    let has_output = |&rank: &usize| collective.expected(n, root, rank, 0).is_some();
    schedule.chunks = n;
    for rank in 0..n {
        let mut steps = schedule.lane(rank, 0);
        // Each rank starts with the one after it, so that no rank is everyone's first.
        let others = (1..n).map(|hops| (rank + hops) % n);
        if collective.reduces() || rank == root {
            for owner in others.clone() {
                steps.step([Input(owner)], [Place::peer(owner)]);
            }
        }

        let contributions = in_rank_order(n, rank, Input(rank)).enumerate();
        let operands = contributions.filter(|&(from, _)| collective.reduces() || from == root);
        let own = has_output(&rank).then_some(Output(rank));
        let takers = others.clone().filter(has_output).map(Place::peer);
        steps.step(operands.map(|(_, place)| place), own.into_iter().chain(takers));

        if has_output(&rank) {
            for owner in others.rev() {
                steps.step([Place::peer(owner)], [Output(owner)]);
            }
        }
    }
}
