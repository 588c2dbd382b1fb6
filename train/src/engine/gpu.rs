//! A rank on a GPU. Collectives keep the rank's own stream, and the model gets a second.
//!
//! Ranks that share a GPU cannot deadlock, for four reasons. Only collectives wait on the device,
//! and each rank has one under way at most. All their blocks fit on the GPU together, so a rank
//! that is late always has SMs on which to catch up. Nothing is loaded or allocated while one
//! waits: our kernels and events are made first, and cuBLAS's in a rehearsal without collectives.
//! And a [`Backlog`] keeps every launch queue from filling.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use gpulab_collectives::{Error, Rank, Result};
use gpulab_kernels::train::{self, Operation, Processor, Product, THREADS, Tasks};
use gpulab_runtime::libraries::cublas::{self, Cublas};
use gpulab_runtime::{self as runtime, Argument, Event, Module, Shape, Stream};
use itertools::Itertools;

use super::backlog::{AHEAD, Backlog};
use super::{Call, Engine, barrier};
use crate::program::{Kernel, Lane, Program, Work};
use crate::{Precision, Settings};

pub(super) const CUBLAS: &str = "cuBLAS";
/// After this long, a wait for room in a queue becomes a wait for the whole queue.
const STALL: Duration = Duration::from_secs(1);

pub(super) struct Gpu {
    /// It queues its work on `compute`, and so is dropped first.
    cublas: Option<(Cublas, cublas::Precision)>,
    compute: Stream,
    kernels: HashMap<&'static str, runtime::Kernel>,
    /// The start and the end of a program, and then of each stage.
    events: Vec<[Event; 2]>,
}

/// Our kernels, on one stream.
#[derive(Clone, Copy)]
struct Launcher<'a>(&'a Gpu, &'a Stream);

impl Launcher<'_> {
    fn launch(self, name: &str, blocks: usize, argument: &dyn Argument) -> runtime::Result<()> {
        let (Self(gpu, stream), shape) = (self, Shape::line(blocks as u32, THREADS));
        // SAFETY: this is the kernel's one parameter, and the maker of its arrays vouches for them.
        unsafe { stream.launch(&gpu.kernels[name], shape, &[argument]) }
    }
}

impl Processor for Launcher<'_> {
    type Outcome = runtime::Result<()>;

    fn take<T: Tasks>(self, kernel: &str, tasks: &T) -> Self::Outcome {
        self.launch(kernel, tasks.count().div_ceil(THREADS as usize / 32), tasks)
    }
}

impl Gpu {
    pub fn new(gpu: &runtime::Gpu, settings: &Settings) -> Result<Self> {
        let (module, compute) = (Module::load(gpu, train::PTX)?, Stream::new(gpu)?);
        let names = Operation::KERNELS.iter().copied().chain(["product"]);
        let kernels = names.map(|name| module.kernel(name).map(|kernel| (name, kernel)));
        let precision = match settings.precision {
            Precision::Float => cublas::Precision::F32,
            Precision::Tf32 => cublas::Precision::Tf32,
        };
        let cublas = if settings.own_products { None } else { Cublas::new(&compute)? };
        let cublas = cublas.map(|cublas| (cublas, precision));
        Ok(Self { cublas, compute, kernels: kernels.try_collect()?, events: Vec::new() })
    }

    /// All ranks call this at once. An event may get its memory only when it is first recorded.
    fn make_events(&mut self, rank: &mut Rank, stages: usize) -> Result<()> {
        if self.events.len() > stages {
            return Ok(());
        }
        let own = own_stream(rank);
        let make = || Event::new(own.gpu()).and_then(|event| own.record(&event).map(|()| event));
        while self.events.len() <= stages {
            self.events.push([make()?, make()?]);
        }
        barrier(rank)
    }

    /// Waits for both streams. The rank's own wait has a deadline, and knows why a collective gave
    /// up.
    fn drain(&self, rank: &mut Rank) -> Result<()> {
        let [_, end] = &self.events[0];
        self.compute.record(end)?;
        own_stream(rank).wait_for(end)?;
        rank.synchronize()
    }

    /// Asks `ready` until it has an answer, as it must once all queued work has ended.
    fn poll<T>(&self, rank: &mut Rank, mut ready: impl FnMut() -> Result<Option<T>>) -> Result<T> {
        let start = Instant::now();
        loop {
            match ready()? {
                Some(answer) => return Ok(answer),
                None if start.elapsed() > STALL => self.drain(rank)?,
                None => std::thread::yield_now(),
            }
        }
    }

    fn multiply(&self, stream: &Stream, product: &Product) -> runtime::Result<()> {
        match self.cublas.as_ref().filter(|_| std::ptr::eq(stream, &self.compute)) {
            // SAFETY: its stream is alive, and the maker of the arrays vouches for them.
            Some((cublas, precision)) => unsafe { cublas.product(*precision, product) },
            None => Launcher(self, stream).launch("product", product.tiles(), product),
        }
    }

    /// Queues `work`, on `stream` if it computes.
    fn queue(&self, rank: &mut Rank, call: Call, stream: &Stream, work: &Work) -> Result<()> {
        match work {
            Work::Compute(kernels) => Ok(kernels.iter().try_for_each(|kernel| match kernel {
                Kernel::Operation(operation) => operation.give(Launcher(self, stream)),
                Kernel::Product(product) => self.multiply(stream, product),
            })?),
            Work::Exchange(exchange) => call(rank, exchange),
        }
    }
}

fn own_stream<'a>(rank: &Rank<'a>) -> &'a Stream {
    rank.queue().expect("this engine was started for a rank on a GPU")
}

fn microseconds(from: &Event, to: &Event) -> Result<f64> {
    Ok(to.since(from)?.as_secs_f64() * 1e6)
}

impl Engine for Gpu {
    fn run(&mut self, rank: &mut Rank, call: Call, program: &Program) -> Result<Vec<[f64; 2]>> {
        self.make_events(rank, program.stages.len())?;
        let (own, compute) = (own_stream(rank), &self.compute);
        let ([start, _], marks) = (&self.events[0], &self.events[1..=program.stages.len()]);
        own.record(start)?;
        compute.wait_for(start)?;
        let mut backlog = Backlog::new(program);
        for _ in marks {
            let has_ended = |stage: usize| Ok(marks[stage][1].has_passed()?);
            let number = self.poll(rank, || backlog.take(has_ended))?;
            let (stage, [began, ended]) = (&program.stages[number], &marks[number]);
            let stream = if stage.lane() == Lane::Compute { compute } else { own };
            if let Some(other) = stage.after {
                stream.wait_for(&marks[other][1])?;
            }
            stream.record(began)?;
            self.queue(rank, call, stream, &stage.work)?;
            stream.record(ended)?;
        }
        self.drain(rank)?;
        let times = |[began, ended]: &[Event; 2]| {
            Ok([microseconds(start, began)?, microseconds(start, ended)?])
        };
        marks.iter().map(times).collect()
    }

    fn repeat(
        &mut self,
        rank: &mut Rank,
        call: Call,
        program: &Program,
        turns: usize,
        samples: usize,
    ) -> Result<Vec<f64>> {
        self.make_events(rank, AHEAD)?;
        let (own, [start, end]) = (own_stream(rank), &self.events[0]);
        let graph = own.capture::<Error>(|| {
            program.stages.iter().try_for_each(|stage| self.queue(rank, call, own, &stage.work))
        })?;
        let sample = |_| {
            barrier(rank)?;
            own.record(start)?;
            for [_, ended] in self.events[1..=AHEAD].iter().cycle().take(turns) {
                self.poll(rank, || Ok(ended.has_passed()?.then_some(())))?;
                // SAFETY: the program's arrays outlive the wait below.
                unsafe { own.replay(&graph)? };
                own.record(ended)?;
            }
            own.record(end)?;
            rank.synchronize()?;
            microseconds(start, end)
        };
        let times = (0..samples).map(sample).try_collect()?;
        // Destroying a graph may wait for the whole GPU.
        barrier(rank).map(|()| times)
    }

    fn multiplier(&self) -> &'static str {
        if self.cublas.is_some() { CUBLAS } else { "our own kernel" }
    }
}
