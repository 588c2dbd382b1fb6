//! Timing work on the GPU, between events.

use anyhow::{Context, Result};
use gpulab_runtime::{Event, Shape, Stream, Timing};

use super::plan::Code;
use super::{Arg, Bench, Launch};

/// More than the host takes to queue one launch.
const LAUNCH_US: u32 = 20;

impl Bench {
    /// The microseconds of each of `count` runs of what `queue` queues, which is `launches` things.
    ///
    /// A kernel of fixed length keeps the stream busy while they are queued, so the host's speed
    /// does not count. A gate would wait for ever under a profiler, which runs launches one by one.
    pub fn samples(
        &self,
        count: usize,
        launches: usize,
        queue: impl Fn() -> Result<()>,
    ) -> Result<Vec<f64>> {
        let marks: Vec<_> = (0..=count).map(|_| Event::new(&self.gpu)).collect::<Result<_, _>>()?;
        let cycles =
            LAUNCH_US * (10 + count * (launches + 1)) as u32 * self.gpu.info().sm_clock_mhz;
        // SAFETY: it takes a count, and touches no memory.
        unsafe { self.launch("idle", Shape::line(1, 1), &[&cycles]) }?;
        self.stream.record(&marks[0])?;
        for mark in &marks[1..] {
            queue()?;
            self.stream.record(mark)?;
        }
        self.wait(Stream::TIMEOUT)?;
        marks.windows(2).map(|pair| Ok(pair[1].since(&pair[0])?.as_secs_f64() * 1e6)).collect()
    }

    /// The median of 15 runs, or of as many as fit in a tenth of a second. `queue` has run before,
    /// so nothing is left to load. A stream holds only so many launches.
    pub fn time(&self, launches: usize, queue: impl Fn() -> Result<()>) -> Result<Timing> {
        let mut samples = self.samples(1, launches, &queue)?;
        let count = ((1e5 / samples[0]) as usize).min(15).min(500 / launches.max(1));
        if count > 1 {
            samples = self.samples(count, launches, &queue)?;
        }
        Timing::of(samples).context("there are no samples")
    }

    /// Runs one kernel to warm it up, then times it.
    ///
    /// # Safety
    /// As for [`Self::launch`].
    pub unsafe fn time_launch(
        &self,
        code: impl Into<Code>,
        shape: Shape,
        args: &[&dyn Arg],
    ) -> Result<Timing> {
        let launch = Launch::new(code, shape, args);
        // SAFETY: the conditions are the same.
        let queue = || unsafe { self.launch_on(&self.stream, &launch) };
        queue()?;
        self.time(1, queue)
    }
}
