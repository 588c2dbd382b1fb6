//! The third check: is every write to a chunk ordered with every other access to it?
//!
//! One step comes before another if it is earlier in the same lane, or if a chain of messages leads
//! from it to the other. Only a rank's own lanes touch its buffers, so each rank is checked apart,
//! with vector clocks over its lanes.

use super::FaultKind::Race;
use super::order::Event;
use super::verified::Layout;
use super::{At, Fault, MAX_LANES, Place, Schedule};

/// How many steps of each of one rank's lanes are known to have run.
type Clock = [usize; MAX_LANES];

/// A read or write of the chunk that is `offset` after the one that a step names.
#[derive(Clone, Copy)]
struct Access {
    at: At,
    offset: usize,
    writes: bool,
}

pub(super) fn check(schedule: &Schedule, events: &[Event], layout: Layout) -> Result<(), Fault> {
    (0..schedule.ranks.len()).try_for_each(|rank| check_rank(schedule, events, layout, rank))
}

fn check_rank(
    schedule: &Schedule,
    events: &[Event],
    layout: Layout,
    rank: usize,
) -> Result<(), Fault> {
    let mut history = vec![Vec::<Access>::new(); Layout::cells(schedule)];
    for (at, clock) in clocks(schedule, events, rank) {
        let step = schedule.step(at);
        let reads = step.from.iter().map(|&place| (place, false));
        for (place, writes) in reads.chain(step.to.iter().map(|&place| (place, true))) {
            let Some(first) = layout.cell(schedule, rank, place) else { continue };
            for (offset, earlier) in history[first..][..step.count].iter_mut().enumerate() {
                let access = Access { at, offset, writes };
                if let Some(&other) = earlier.iter().find(|other| races(other, &access, &clock)) {
                    return Err(tell(schedule, other, access, place));
                }
                earlier.push(access);
            }
        }
    }
    Ok(())
}

/// The steps of `rank` in the order that they ran, each with what is known to come before it.
fn clocks(schedule: &Schedule, events: &[Event], rank: usize) -> Vec<(At, Clock)> {
    let mut lanes: Vec<_> =
        schedule.ranks.iter().map(|lanes| vec![Clock::default(); lanes.len()]).collect();
    let mut clocks: Vec<(At, Clock)> = Vec::with_capacity(events.len());
    for Event { at, senders } in events {
        let clock = &mut lanes[at.rank][at.lane];
        for &sender in senders {
            for (ours, theirs) in clock.iter_mut().zip(&clocks[sender].1) {
                *ours = (*ours).max(*theirs);
            }
        }
        if at.rank == rank {
            clock[at.lane] = at.step + 1;
        }
        clocks.push((*at, *clock));
    }
    clocks.retain(|(at, _)| at.rank == rank);
    clocks
}

fn races(earlier: &Access, later: &Access, clock: &Clock) -> bool {
    // A step reads an element before it writes it, but takes its chunks in no particular order.
    let ordered = if earlier.at == later.at {
        earlier.offset == later.offset
    } else {
        clock[earlier.at.lane] > earlier.at.step
    };
    (earlier.writes || later.writes) && !ordered
}

fn tell(schedule: &Schedule, earlier: Access, later: Access, place: Place) -> Fault {
    let chunk = match place {
        Place::Input(first) => Place::Input(first + later.offset),
        Place::Output(first) => Place::Output(first + later.offset),
        Place::Peer { .. } => place,
    };
    if earlier.at == later.at {
        let why = format!("race: two ranges of one step overlap at {chunk}");
        return Race.because(why).quote(schedule, &[later.at]);
    }
    let verb = |access: Access| if access.writes { "writes" } else { "reads" };
    Race.because(format!(
        "race: on rank {}, lane {} {} {chunk} and lane {} {} it, and no message orders the two",
        later.at.rank,
        earlier.at.lane,
        verb(earlier),
        later.at.lane,
        verb(later),
    ))
    .quote(schedule, &[earlier.at, later.at])
}
