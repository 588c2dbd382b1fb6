//! One-shot: every rank sends its input straight to the ranks that need it.
//!
//! One hop is the lowest latency there is. For all-reduce it costs n-1 buffers sent by each rank,
//! so it is for small messages. Every rank reduces in rank order, so all get the same bits.

use itertools::Itertools;

use super::Wiring;
use crate::schedule::Place::{self, Input, Output};
use crate::schedule::Schedule;

pub(super) fn build(schedule: &mut Schedule, wiring: &Wiring) {
    let (n, collective, root) = (wiring.ranks(), schedule.collective, schedule.root);
    // The part of `sender`'s input that `receiver` needs, and where in its output that goes.
    let needs = |receiver: usize, sender: usize| {
        let output = sender % collective.output_parts(n);
        let (senders, input) = collective.expected(n, root, receiver, output)?;
        senders.contains(&sender).then_some((input, output))
    };
    for rank in 0..n {
        let mut steps = schedule.lane(rank, 0);
        // Each rank starts with the one after it, so that no rank is everyone's first.
        let others = (1..n).map(|hops| (rank + hops) % n);
        let sends = others.clone().filter_map(|to| Some((needs(to, rank)?.0, Place::peer(to))));
        let own = needs(rank, rank);
        let copy = own.filter(|_| !collective.reduces()).map(|(from, to)| (from, Output(to)));
        for (input, takers) in &sends.chain(copy).chunk_by(|&(input, _)| input) {
            steps.step([Input(input)], takers.map(|(_, place)| place));
        }

        if !collective.reduces() {
            for (from, output) in others.rev().filter_map(|r| Some((r, needs(rank, r)?.1))) {
                steps.step([Place::peer(from)], [Output(output)]);
            }
        } else if let Some((input, output)) = own {
            steps.step(in_rank_order(n, rank, Input(input)), [Output(output)]);
        }
    }
}

/// The contributions of all `n` ranks as `rank` sees them.
pub(super) fn in_rank_order(n: usize, rank: usize, own: Place) -> impl Iterator<Item = Place> {
    (0..n).map(move |from| if from == rank { own } else { Place::peer(from) })
}
