//! The first check: is the schedule within the limits, and does each step make sense on its own?

use itertools::Itertools;

use super::FaultKind::{Malformed, TooLarge};
use super::{At, Fault, Place, Schedule, Step, peers};

/// The most ranks in a schedule that is verified.
pub const MAX_RANKS: usize = 64;

/// The most lanes on one rank.
pub const MAX_LANES: usize = 16;

/// The most operands on one rank: the sum, over its steps, of `count` × (`from` + `to`).
pub const MAX_OPERANDS: usize = 1000;

pub(super) fn check(schedule: &Schedule) -> Result<(), Fault> {
    check_limits(schedule)?;
    let (ranks, root) = (schedule.ranks.len(), schedule.root);
    if ranks == 0 || schedule.chunks == 0 {
        return Err(Malformed.because("a schedule needs at least one rank and one chunk"));
    }
    if root >= ranks {
        return Err(Malformed.because(format!("the root is {root}, but there are {ranks} ranks")));
    }
    schedule.steps().try_for_each(|(at, step)| {
        check_step(schedule, at, step)
            .map_err(|why| Malformed.because(format!("{at} {why}")).quote(schedule, &[at]))
    })
}

fn check_limits(schedule: &Schedule) -> Result<(), Fault> {
    let within = |who: &str, found: usize, what: &str, limit: usize| {
        let past = || TooLarge.because(format!("{who} has {found} {what}; the limit is {limit}"));
        (found <= limit).then_some(()).ok_or_else(past)
    };
    let ranks = schedule.ranks.len();
    within("the schedule", ranks, "ranks", MAX_RANKS)?;
    let chunks = schedule.chunks.saturating_mul(schedule.collective.parts(ranks));
    within("a buffer", chunks, "chunks", MAX_OPERANDS)?;
    for (rank, lanes) in schedule.ranks.iter().enumerate() {
        let who = format!("rank {rank}");
        within(&who, lanes.len(), "lanes", MAX_LANES)?;
        let operands = |step: &Step| step.count.saturating_mul(step.from.len() + step.to.len());
        let operands = lanes.iter().flatten().map(operands).fold(0, usize::saturating_add);
        within(&who, operands, "operands (each step's count x (from + to))", MAX_OPERANDS)?;
    }
    Ok(())
}

fn check_step(schedule: &Schedule, at: At, step: &Step) -> Result<(), String> {
    let collective = schedule.collective;
    if step.count == 0 || step.from.is_empty() || step.to.is_empty() {
        return Err("needs a `from`, a `to` and a `count` of at least 1".into());
    }
    if step.from.len() > 1 && !collective.reduces() {
        return Err(format!("reduces, but {collective} only copies"));
    }
    if step.to.iter().any(|place| matches!(place, Place::Input(_))) {
        return Err("writes to the input, which belongs to the caller".into());
    }
    for places in [&step.from, &step.to] {
        if let Some((rank, lane)) = peers(places).duplicates().next() {
            return Err(format!("names {} twice in one list", Place::Peer { rank, lane }));
        }
    }
    let check = |&place| check_place(schedule, at.rank, place, step.count);
    step.from.iter().chain(&step.to).try_for_each(check)
}

fn check_place(schedule: &Schedule, own: usize, place: Place, count: usize) -> Result<(), String> {
    let collective = schedule.collective;
    let [has_input, has_output] = collective.uses(schedule.root, own);
    let (first, buffer, chunks, present) = match place {
        Place::Peer { rank, .. } if rank == own => return Err("names its own rank".into()),
        Place::Peer { rank, lane } => {
            let exists = schedule.ranks.get(rank).is_some_and(|lanes| lane < lanes.len());
            let missing = || format!("names rank {rank} lane {lane}, which does not exist");
            return exists.then_some(()).ok_or_else(missing);
        }
        Place::Input(first) => (first, "input", schedule.input_chunks(), has_input),
        Place::Output(first) => (first, "output", schedule.output_chunks(), has_output),
    };
    if !present {
        Err(format!("uses {place}, but in {collective} only the root has an {buffer}"))
    } else if first.saturating_add(count) > chunks {
        Err(format!("reaches past the {buffer}, whose last chunk is {}", chunks - 1))
    } else {
        Ok(())
    }
}
