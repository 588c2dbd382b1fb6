//! The ranks, each with its memory and an engine, and the plans of the collectives between them.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};

use gpulab_collectives::{
    Buffer, Collective, Communicator, DataType, Error, Plan, Rank, Result, Span, Spec,
};
use gpulab_kernels::train::Array;

use crate::engine::{self, Engine};
use crate::layout::Arena;
use crate::program::{Exchange, Program};
use crate::{Settings, Timeline};

/// A program that takes longer than this is steady enough to be timed once.
const LONG_US: f64 = 1e6;

/// Says how a collective is to be run.
pub type Choose<'a> = &'a dyn Fn(Collective, DataType) -> Result<Spec>;

/// This process's ranks, each with a `T` whose arrays are in its memory.
pub(crate) struct Ranks<'a, T> {
    states: HashMap<usize, (T, Mutex<Box<dyn Engine>>)>,
    plans: HashMap<(Collective, DataType), Plan>,
    buffer: Buffer,
    communicator: &'a mut Communicator,
}

impl<'a, T: Send + Sync> Ranks<'a, T> {
    /// Lets `furnish` lay out each rank's memory. It must take the most for rank 0, and the same
    /// from a dry arena as from a real one.
    pub fn new(
        communicator: &'a mut Communicator,
        settings: &Settings,
        furnish: impl Fn(usize, &mut Arena) -> T + Sync,
    ) -> Result<Self> {
        let mut dry = Arena::DRY;
        furnish(0, &mut dry);
        let buffer = communicator.alloc(dry.bytes)?;
        let states = communicator.each_rank(|rank| {
            // SAFETY: the buffer is large enough, as is checked below, and lives as long as the
            // rank's state. A `Hand` is the only way to run a program, and each rank gets its own.
            let mut arena = unsafe { Arena::new(buffer.at(0).address(rank.index())) };
            let furnished = furnish(rank.index(), &mut arena);
            assert!(arena.bytes <= dry.bytes, "a rank needs more memory than rank 0");
            Ok::<_, Error>((rank.index(), (furnished, engine::start(rank, settings)?.into())))
        })?;
        Ok(Self {
            states: states.into_iter().collect(),
            plans: HashMap::new(),
            buffer,
            communicator,
        })
    }

    /// Gets ready for collectives of these kinds, in this order.
    pub fn plan(&mut self, kinds: Vec<(Collective, DataType)>, choose: Choose) -> Result<()> {
        for kind @ (collective, data_type) in kinds {
            if !self.plans.contains_key(&kind) {
                self.plans.insert(kind, self.communicator.plan(choose(collective, data_type)?)?);
            }
        }
        Ok(())
    }

    /// What this process's first rank has.
    pub fn first(&self) -> &T {
        &self.states[&self.communicator.local_ranks().start].0
    }

    /// Calls `work` for each rank at once, and gives what the first of this process's made of it.
    pub fn each<R: Send>(&mut self, work: impl Fn(&mut Hand, &T) -> Result<R> + Sync) -> Result<R> {
        let (plans, buffer, ranks) = (&self.plans, &self.buffer, self.communicator.ranks());
        let mut outcomes = self.communicator.each_rank(|rank| {
            let (own, engine) = &self.states[&rank.index()];
            let mut engine = engine.lock().unwrap_or_else(PoisonError::into_inner);
            let wires = Wires { plans, buffer, rank: rank.index(), ranks };
            work(&mut Hand { rank, engine: &mut **engine, wires }, own)
        })?;
        Ok(outcomes.swap_remove(0))
    }
}

/// One rank's way to the collectives.
#[derive(Clone, Copy)]
struct Wires<'a> {
    plans: &'a HashMap<(Collective, DataType), Plan>,
    buffer: &'a Buffer,
    rank: usize,
    ranks: usize,
}

impl<'a> Wires<'a> {
    fn span(self, array: Array) -> Span<'a> {
        self.buffer.at((array.address() - self.buffer.at(0).address(self.rank)) as usize)
    }

    fn call(self, rank: &mut Rank, exchange: &Exchange) -> Result<()> {
        let Exchange { collective, data_type, array } = *exchange;
        let count = exchange.bytes() / data_type.bytes() / collective.parts(self.ranks);
        rank.run_in_place(&self.plans[&(collective, data_type)], self.span(array), count)
    }
}

/// One rank at work. A copy may wait for any running kernel, so programs start and end with all
/// ranks meeting.
pub(crate) struct Hand<'a, 'r> {
    pub rank: &'a mut Rank<'r>,
    pub engine: &'a mut dyn Engine,
    wires: Wires<'a>,
}

impl Hand<'_, '_> {
    /// Copies `values` to the start of `array`.
    pub fn write(&mut self, array: Array, values: &[f32]) -> Result<()> {
        self.rank.write(self.wires.span(array.part(0..values.len())), values)
    }

    pub fn read(&mut self, array: Array) -> Result<Vec<f32>> {
        self.rank.read(self.wires.span(array), array.len())
    }

    /// Runs `program` in step with the other ranks, and gives the timelines of all.
    pub fn run(&mut self, program: &Program) -> Result<Vec<Timeline>> {
        let wires = self.wires;
        engine::barrier(self.rank)?;
        let marks = self.engine.run(self.rank, &|rank, call| wires.call(rank, call), program)?;
        Ok(self.rank.share(&marks)?.iter().map(|marks| Timeline::new(program, marks)).collect())
    }

    /// As [`Engine::repeat`], with the slowest rank's time for each sample.
    pub fn repeat(&mut self, program: &Program, turns: usize, samples: usize) -> Result<Vec<f64>> {
        let wires = self.wires;
        let call = |rank: &mut Rank, exchange: &Exchange| wires.call(rank, exchange);
        engine::barrier(self.rank)?;
        let times = self.engine.repeat(self.rank, &call, program, turns, samples)?;
        let all = self.rank.share(&times)?;
        Ok((0..samples).map(|n| all.iter().map(|times| times[n]).fold(0.0, f64::max)).collect())
    }

    /// Each stage's time on its slowest rank, as the median of a few runs after an untimed one.
    pub fn time(&mut self, program: &Program) -> Result<Vec<f64>> {
        let first_us = self.run(program)?.iter().map(Timeline::time_us).fold(0.0, f64::max);
        let count = if first_us < LONG_US { 3 } else { 1 };
        let runs = (0..count).map(|_| self.run(program)).collect::<Result<Vec<_>>>()?;
        let time = |stage: usize| {
            let slowest = |ranks: &Vec<Timeline>| {
                ranks.iter().map(|timeline| timeline.0[stage].time_us).fold(0.0, f64::max)
            };
            median(runs.iter().map(slowest))
        };
        Ok((0..program.stages.len()).map(time).collect())
    }
}

pub(crate) fn median(samples: impl Iterator<Item = f64>) -> f64 {
    gpulab_runtime::Timing::of(samples.collect()).map_or(0.0, |timing| timing.median_us)
}
