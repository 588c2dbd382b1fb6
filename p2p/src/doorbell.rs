//! The host's side of a work ring, and the two usual ways to give a GPU work for comparison.
//!
//! Times here are the host's, since the question is how long the host waits.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::{Duration, Instant};

use gpulab_kernels::transfer::work_ring::{GET, PUT, SLOTS, SUM};
use gpulab_runtime::{PinnedMemory, Shape, Stream, Timing};

use crate::affinity::on_cpus;
use crate::rank::Rank;
use crate::{Fault, Node, Result};

const TIMEOUT: Duration = Duration::from_secs(2);
const SAMPLES: usize = 3;
const ROUND_TRIPS: u64 = 500;

/// A way to hand the GPU one piece of work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Way {
    /// Write it to a ring that a resident kernel polls.
    Doorbell,
    /// Launch a kernel.
    Launch,
    /// Replay a graph of one kernel.
    Graph,
}

/// A host that alternates between work of its own and bursts of entries for the GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Workload {
    /// How many bursts there are.
    pub bursts: u64,
    /// Entries in a burst.
    pub burst: u64,
    /// The host's work before each burst.
    pub host: Duration,
    /// The GPU's work on each entry.
    pub gpu: Duration,
}

impl Workload {
    /// Host and GPU have equal work, so that a deep enough ring hides one behind the other.
    pub const BALANCED: Self = Self {
        bursts: 200,
        burst: 32,
        host: Duration::from_micros(64),
        gpu: Duration::from_micros(2),
    };

    fn bare(entries: u64) -> Self {
        Self { bursts: 1, burst: entries, host: Duration::ZERO, gpu: Duration::ZERO }
    }

    /// Its time over a link without latency: the host waits for the entries that do not fit.
    pub fn ideal(&self, depth: u64) -> Duration {
        let waiting = self.gpu * self.burst.saturating_sub(depth) as u32;
        (self.host + waiting).max(self.gpu * self.burst as u32) * self.bursts as u32
    }
}

impl Node {
    /// The time from handing rank 0 an empty piece of work until its answer is in host memory.
    pub fn hand_over(&self, way: Way) -> Result<Timing> {
        let once = |rank: &Rank| match way {
            Way::Doorbell => rank.run_ring(Workload::bare(ROUND_TRIPS), 1),
            Way::Launch | Way::Graph => rank.launch_each(way),
        };
        self.sample_on_host(|rank| Ok(once(rank)? / ROUND_TRIPS as u32))
    }

    /// The time of `workload` on a ring of `depth` slots, a power of two.
    pub fn ring_time(&self, workload: Workload, depth: u64) -> Result<Timing> {
        self.sample_on_host(|rank| rank.run_ring(workload, depth))
    }

    /// Makes the classic mistake, and rings before each of `entries` is written. Gives how many of
    /// them the GPU then read too soon.
    pub fn ring_early(&self, entries: u64) -> Result<u64> {
        let ring = Ring::start(&self.ranks[0], Workload::bare(entries), 1)?;
        for entry in 1..=entries {
            ring.word(PUT).store(entry, Release);
            spin(Duration::from_micros(10));
            ring.word(SLOTS).store(entry, Relaxed);
            await_entry(&ring.memory, entry)?;
        }
        // A slot that is read too soon holds the entry before, which is one less.
        Ok(sum_to(entries).abs_diff(ring.finish()?))
    }

    fn sample_on_host(&self, run: impl Fn(&Rank) -> Result<Duration> + Sync) -> Result<Timing> {
        let rank = &self.ranks[0];
        let sample = |_| run(rank).map(|time| time.as_secs_f64() * 1e6);
        let samples: Result<_> =
            on_cpus(&rank.affinity.near_and_far().0, || (0..SAMPLES).map(sample).collect());
        Ok(Timing::of(samples?).expect("there are samples"))
    }
}

impl Rank {
    fn run_ring(&self, workload: Workload, depth: u64) -> Result<Duration> {
        let ring = Ring::start(self, workload, depth)?;
        let (start, entries) = (Instant::now(), workload.bursts * workload.burst);
        for put in 0..entries {
            if put.is_multiple_of(workload.burst) {
                spin(workload.host);
            }
            await_entry(&ring.memory, (put + 1).saturating_sub(depth))?;
            ring.word(SLOTS + (put % depth) as usize).store(put + 1, Relaxed);
            // The release keeps the doorbell from overtaking the entry.
            ring.word(PUT).store(put + 1, Release);
        }
        await_entry(&ring.memory, entries)?;
        let time = start.elapsed();
        match (ring.finish()?, sum_to(entries)) {
            (sum, due) if sum == due => Ok(time),
            (sum, due) => Err(Fault::Wrong(format!("the entries sum to {sum}, not {due}")).into()),
        }
    }

    fn launch_each(&self, way: Way) -> Result<Duration> {
        let memory = PinnedMemory::new(&self.gpu, 8 * (SLOTS + 1))?;
        let kernel = &self.kernels()?.serve_one;
        // SAFETY: the kernel touches only `memory`, whose release waits for it.
        let launch =
            || unsafe { self.stream.launch(kernel, Shape::line(1, 1), &[&memory.address()]) };
        let graph = self.stream.capture(launch)?;
        let mut start = Instant::now();
        for entry in 1..=ROUND_TRIPS + 1 {
            memory.words()[SLOTS].store(entry, Release);
            // SAFETY: as above.
            if way == Way::Graph { unsafe { self.stream.replay(&graph) } } else { launch() }?;
            await_entry(&memory, entry)?;
            if entry == 1 {
                start = Instant::now();
            }
        }
        Ok(start.elapsed())
    }
}

/// A ring whose kernel has been launched. That kernel leaves by itself if the host falls silent.
struct Ring<'a> {
    memory: PinnedMemory,
    stream: &'a Stream,
}

impl<'a> Ring<'a> {
    fn start(rank: &'a Rank, workload: Workload, depth: u64) -> Result<Self> {
        assert!(depth.is_power_of_two(), "the kernel finds a slot with a mask");
        let memory = PinnedMemory::new(&rank.gpu, 8 * (SLOTS + depth as usize))?;
        let (kernel, entries) = (&rank.kernels()?.serve_ring, workload.bursts * workload.burst);
        let [work, timeout] = [workload.gpu, TIMEOUT].map(|time| time.as_nanos() as u64);
        // SAFETY: the ring has `depth` slots, and its release waits for the kernel.
        unsafe {
            let one = Shape::line(1, 1);
            rank.stream.launch(
                kernel,
                one,
                &[&memory.address(), &depth, &entries, &work, &timeout],
            )?;
        }
        // Give the launch time to arrive, so that the kernel is resident when the clock starts.
        spin(Duration::from_millis(1));
        Ok(Self { memory, stream: &rank.stream })
    }

    fn word(&self, index: usize) -> &AtomicU64 {
        &self.memory.words()[index]
    }

    /// Waits for the kernel, and gives its sum.
    fn finish(self) -> Result<u64> {
        self.stream.synchronize(2 * TIMEOUT)?;
        Ok(self.word(SUM).load(Relaxed))
    }
}

/// Waits until the GPU has finished `count` entries.
fn await_entry(ring: &PinnedMemory, count: u64) -> Result<()> {
    let start = Instant::now();
    while ring.words()[GET].load(Acquire) < count {
        match start.elapsed() {
            waited if waited > TIMEOUT => {
                let what = format!("the GPU did not finish entry {count} within {TIMEOUT:?}");
                return Err(Fault::Timeout(what).into());
            }
            waited if waited > Duration::from_micros(20) => std::thread::yield_now(),
            _ => std::hint::spin_loop(),
        }
    }
    Ok(())
}

fn spin(time: Duration) {
    let start = Instant::now();
    while start.elapsed() < time {
        std::hint::spin_loop();
    }
}

/// Entry `n` has the argument `n`, so this is the sum that the GPU must reach.
fn sum_to(entries: u64) -> u64 {
    entries * (entries + 1) / 2
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ring_as_deep_as_a_burst_hides_the_gpu_behind_the_host() {
        let ideal_us = [1, 4, 32, 64].map(|depth| Workload::BALANCED.ideal(depth).as_micros());
        assert_eq!(ideal_us, [25_200, 24_000, 12_800, 12_800]);
    }
}
