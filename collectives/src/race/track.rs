//! The memory that a race runs in, and the measuring of one case there.

use std::time::Instant;

use gpulab_runtime::{Gate, Timing};

use super::answers::Answers;
use super::clock::Clock;
use super::data::Slots;
use super::{Across, Case, Contender, Ours, Outcome, Pace, QUEUED_CALLS, Settings};
use crate::buffer::Operands;
use crate::device::Kernels;
use crate::group::Group;
use crate::{Buffer, Communicator, Error, Plan, Result};

/// The least size of a buffer. Calls in place each need a slot of their own.
const LEAST_BYTES: usize = 8 << 20;

/// The memory that a race runs in.
pub struct Track {
    pub(super) input: Buffer,
    pub(super) output: Buffer,
    /// Each rank's count of the elements that passed the check.
    pub(super) right: Buffer,
    pub(super) answers: Answers,
    gate: Option<Gate>,
    pub(super) settings: Settings,
}

impl Track {
    /// The size of each of the two buffers, for cases of up to `most_bytes`.
    pub fn buffer_bytes(most_bytes: usize, settings: &Settings) -> usize {
        most_bytes.max(LEAST_BYTES).saturating_add(settings.unalign.saturating_mul(8))
    }

    /// A track for our own plans, and cases of up to `most_bytes`.
    pub fn new(
        communicator: &mut Communicator,
        most_bytes: usize,
        settings: Settings,
    ) -> Result<Self> {
        let bytes = Self::buffer_bytes(most_bytes, &settings);
        let group = &communicator.group;
        let alloc =
            || if settings.registered { group.alloc(bytes) } else { group.alloc_private(bytes) };
        Self::on(group, [alloc()?, alloc()?], settings)
    }

    pub(super) fn on(
        group: &Group,
        [input, output]: [Buffer; 2],
        settings: Settings,
    ) -> Result<Self> {
        group.load(&[Kernels::Pattern, Kernels::Float])?;
        let gate = (settings.graph && !group.gpus.is_empty())
            .then(|| Gate::new(&group.gpus))
            .transpose()?;
        let right = group.alloc_private(8)?;
        Ok(Self { input, output, right, answers: Answers::default(), gate, settings })
    }

    /// One of our plans, on this track.
    pub fn contender<'a>(
        &'a self,
        communicator: &'a Communicator,
        plan: &'a Plan,
    ) -> impl Contender + Copy {
        Ours { track: self, communicator, plan }
    }

    /// How many of the elements that `rank` has checked did not pass.
    pub(super) fn wrong(&self, group: &Group, rank: usize, checked: u64) -> Result<u64> {
        Ok(checked.abs_diff(group.read::<u64>(rank, self.right.at(0), 1)?[0]))
    }

    /// Times and checks whatever `call` queues for a rank.
    pub(super) fn measure(
        &self,
        group: &Group,
        case: Case,
        call: &(dyn Fn(usize, Operands) -> Result<()> + Sync),
    ) -> Result<(Outcome, Vec<Pace>)> {
        let Settings { samples, warm_ups, check, across, .. } = self.settings;
        let slots = Slots::new(self, group, case);
        let by_rank = group.each(|rank| -> Result<_> {
            let calls = |count: usize, captured: bool| {
                (0..count).try_for_each(|number| {
                    if !captured && number > 0 && number.is_multiple_of(QUEUED_CALLS) {
                        group.synchronize(rank)?;
                    }
                    call(rank, slots.operands(number))
                })
            };
            let settle = || group.synchronize(rank).and_then(|()| group.barrier(rank));
            group.write(rank, self.right.at(0), &[0u64])?;
            slots.prepare(rank, 0)?;
            settle()?;
            // NCCL connects its ranks during the first call, which therefore cannot be captured.
            calls(warm_ups.max(1), false)?;
            settle()?;
            let gate = self.gate.as_ref();
            let clock = Clock::new(group, rank, gate, || calls(slots.calls, gate.is_some()))?;

            let (mut times, mut alone, mut checked) = (Vec::new(), Vec::new(), 0);
            for seed in 1..=samples as u32 {
                let start = Instant::now();
                slots.prepare(rank, seed)?;
                group.synchronize(rank)?;
                alone.push(start.elapsed().as_secs_f64() * 1e6);
                times.push(clock.sample()?.as_secs_f64() * 1e6 / slots.calls as f64);
                if check {
                    checked += slots.check(rank, seed)?;
                }
            }
            settle()?;
            Ok((times, alone, self.wrong(group, rank, checked)?))
        })?;
        let by_rank = group.everyone(by_rank)?;

        let sample = |number: usize| {
            let times = by_rank.iter().map(|(times, ..)| times[number]);
            match across {
                Across::RankZero => by_rank[0].0[number],
                Across::Mean => times.sum::<f64>() / by_rank.len() as f64,
                Across::Fastest => times.fold(f64::INFINITY, f64::min),
                Across::Slowest => times.fold(0.0, f64::max),
            }
        };
        let timing = |samples| {
            Timing::of(samples)
                .ok_or_else(|| Error::Invalid("a race needs at least one sample".into()))
        };
        let outcome = match by_rank.iter().map(|(.., wrong)| wrong).sum() {
            0 => Outcome::Timed(timing((0..samples).map(sample).collect())?),
            wrong => Outcome::Wrong(wrong),
        };
        let pace = |(times, alone, _)| {
            Ok(Pace { call_us: timing(times)?.median_us, alone_us: timing(alone)?.median_us })
        };
        Ok((outcome, by_rank.into_iter().map(pace).collect::<Result<_>>()?))
    }
}
