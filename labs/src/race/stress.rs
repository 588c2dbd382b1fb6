//! Back-to-back calls of mixed sizes and algorithms, with the ranks put out of step.
//!
//! A race repeats one call on ranks that run in lockstep. The flag protocol's hard cases are the
//! others: a rank that is calls ahead, and scratch memory that changes hands between schedules.

use std::ops::Range;

use fastrand::Rng;
use gpulab_collectives::{Collective, Communicator, Error, Operands, Plan, Result};

use super::data::Slots;
use super::filler::dawdle;
use super::{Case, Harness, QUEUED_CALLS, Settings};

/// How many calls of the largest size a stress test's buffers hold.
pub const STRESS_BUFFER_CALLS: usize = 16;

/// Makes `calls` all-reduces like `case`, each by one of `plans` and of a size up to the case's.
/// Returns how many elements came out wrong.
///
/// An all-reduce works element by element, so calls on consecutive ranges add up to one large one,
/// which is filled and checked as a whole. Nothing but the delays comes between them.
pub fn stress(
    communicator: &mut Communicator,
    plans: &[Plan],
    case: Case,
    calls: usize,
    seed: u64,
    registered: bool,
) -> Result<u64> {
    let require =
        |holds: bool, why: &str| holds.then_some(()).ok_or_else(|| Error::Invalid(why.into()));
    require(case.collective == Collective::AllReduce, "only all-reduce has a stress test")?;
    require(case.count > 0 && !plans.is_empty(), "a stress test needs data and an algorithm")?;
    let width = case.data_type.bytes();
    let settings = Settings { calls: Some(1), graph: false, registered, ..Settings::default() };
    let harness = Harness::new(communicator, STRESS_BUFFER_CALLS * case.count * width, settings)?;

    let wrong = communicator.each_rank(|rank| -> Result<u64> {
        // All ranks draw the same calls, and each its own delays.
        let (mut together, mut alone) =
            (Rng::with_seed(seed), Rng::with_seed(!seed ^ rank.index() as u64));
        let (mut left, mut checked) = (calls, 0);
        while left > 0 {
            let ranges = consecutive_ranges(&mut together, case.count, left);
            let count = ranges.last().map_or(0, |last| last.end);
            let (in_place, round) = (together.bool(), together.u32(..));
            let whole = Slots::new(&harness, Case { count, in_place, ..case });
            whole.prepare(rank, round)?;
            for range in &ranges {
                if alone.u8(..8) == 0 {
                    dawdle(harness.filler(rank), rank, alone.u64(..50_000))?;
                }
                let [input, output] =
                    [&harness.input, &harness.output].map(|b| b.at(range.start * width));
                let operands = if in_place {
                    Operands::InPlace(output)
                } else {
                    Operands::Apart { input, output }
                };
                let plan = &plans[together.usize(..plans.len())];
                rank.enqueue(plan, operands, range.len())?;
            }
            checked += whole.check(rank, round)?;
            rank.synchronize()?;
            left -= ranges.len();
        }
        harness.wrong(rank, checked)
    })?;
    Ok(wrong[0])
}

/// Up to `most` ranges that fit the buffers, with every order of magnitude equally likely.
fn consecutive_ranges(random: &mut Rng, longest: usize, most: usize) -> Vec<Range<usize>> {
    let (mut ranges, mut start) = (Vec::new(), 0);
    while ranges.len() < most.min(QUEUED_CALLS) && start + longest <= STRESS_BUFFER_CALLS * longest
    {
        let scale = random.u32(..=longest.ilog2());
        let end = start + random.usize(..=longest >> scale);
        // Most calls end on a pack's boundary, as real ones do.
        let end = if random.u8(..8) == 0 { end } else { (end / 16 * 16).max(start) };
        ranges.push(start..end);
        start = end;
    }
    ranges
}
