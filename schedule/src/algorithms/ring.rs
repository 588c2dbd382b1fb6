//! The ring: every rank receives from the one before it and sends to the one after.
//!
//! A chunk makes one lap to gather every rank's contribution (reduce-scatter) and another to reach
//! every rank (all-gather). All-reduce is both, and each rank sends 2(n-1)/n of the buffer, which
//! is the least possible. Where the wiring has several rings, each takes a lane and a share.

use super::Wiring;
use crate::Collective;
use crate::schedule::Place::{Input, Output, Peer};
use crate::schedule::Schedule;

pub(super) fn build(schedule: &mut Schedule, wiring: &Wiring) {
    let (n, collective, rings) = (wiring.ranks(), schedule.collective, wiring.rings());
    schedule.chunks = rings.len() * if collective == Collective::AllReduce { n } else { 1 };
    for (lane, ring) in rings.iter().enumerate() {
        for (position, &rank) in ring.iter().enumerate() {
            let behind = |hops: usize| ring[(position + n - hops) % n];
            // The chunk that belongs to the rank `hops` behind this one.
            let chunk = |hops| behind(hops) * rings.len() + lane;
            let previous = Peer { rank: behind(1), lane };
            let next = Peer { rank: behind(n - 1), lane };
            let mut steps = schedule.lane(rank, lane);

            if collective.reduces() {
                steps.step([Input(chunk(1))], [next]);
                for hops in 2..n {
                    steps.step([Input(chunk(hops)), previous], [next]);
                }
            }
            match collective {
                Collective::ReduceScatter => {
                    steps.step([Input(chunk(0)), previous], [Output(lane)])
                }
                Collective::AllGather => steps.step([Input(lane)], [Output(chunk(0)), next]),
                _ => steps.step([Input(chunk(0)), previous], [Output(chunk(0)), next]),
            };
            if collective != Collective::ReduceScatter {
                for hops in 1..n - 1 {
                    steps.step([previous], [Output(chunk(hops)), next]);
                }
                steps.step([previous], [Output(chunk(n - 1))]);
            }
        }
    }
}
