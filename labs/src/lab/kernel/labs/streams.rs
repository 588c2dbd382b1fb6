//! Hiding copies behind kernels, and the cost of launching.

use std::time::Instant;

use anyhow::{Context, Result};
use gpulab_kernels::ladder::shape::THREADS;
use gpulab_runtime::{PinnedMemory, Shape, Stream, Timing};
use rayon::prelude::*;

use crate::lab::kernel::harness::{
    Bench, Case, Figure, Lab, Launch, Slice, Trial, line, uniform, verify,
};

pub const LAB: Lab = Lab {
    name: "streams",
    question: "How much of the waiting can be hidden?",
    lesson: "\
        Uploads, kernels and downloads have engines of their own, so chunks can overlap them.\n\
        The time then tends to the longest stage. For tiny kernels, a graph cuts the launches.",
    cases: &[Case::Trials("overlap", OVERLAP), Case::Trials("launches", LAUNCHES)],
};

const OVERLAP: &[Trial] = &[
    Trial::new("serial", "Upload, compute and download, in turn.", |bench| chunked(bench, 1, 1)),
    Trial::new("chunks", "8 chunks on one stream still take turns.", |bench| chunked(bench, 1, 8)),
    Trial::new("two-streams", "8 chunks on 2 streams overlap.", |bench| chunked(bench, 2, 8)),
    Trial::new("four-streams", "32 chunks on 4 streams leave little idle.", |bench| {
        chunked(bench, 4, 32)
    }),
];

const LAUNCHES: &[Trial] = &[
    Trial::new("waited", "Each tiny kernel is launched and awaited.", |bench| {
        ticks(bench, |tick| {
            let one = || tick().and_then(|()| bench.wait(Stream::TIMEOUT));
            wall_clock(&[&bench.stream], || (0..TICKS).try_for_each(|_| one()))
        })
    }),
    Trial::new("queued", "1000 are launched, and awaited once.", |bench| {
        ticks(bench, |tick| wall_clock(&[&bench.stream], || (0..TICKS).try_for_each(|_| tick())))
    }),
    Trial::new("graph", "The 1000 are captured, and replayed as one.", |bench| {
        ticks(bench, |tick| {
            let graph = bench.stream.capture(|| (0..TICKS).try_for_each(|_| tick()))?;
            // SAFETY: the counter outlives this closure, which waits for every replay.
            wall_clock(&[&bench.stream], || Ok(unsafe { bench.stream.replay(&graph) }?))
        })
    }),
];

/// How often [`wall_clock`] runs its work.
pub const RUNS: u32 = 5;
const TICKS: u32 = 1000;

/// The host's time to queue some work and see `streams` finish it, in microseconds: a median.
pub fn wall_clock(streams: &[&Stream], mut queue: impl FnMut() -> Result<()>) -> Result<f64> {
    let sample = |_| {
        let start = Instant::now();
        queue()?;
        streams.iter().try_for_each(|stream| spin_until_idle(stream))?;
        Ok(start.elapsed().as_secs_f64() * 1e6)
    };
    let samples = (0..RUNS).map(sample).collect::<Result<_>>()?;
    Ok(Timing::of(samples).context("there are no samples")?.median_us)
}

/// A long wait naps, and would wake late. This one is made of short ones.
fn spin_until_idle(stream: &Stream) -> Result<()> {
    let start = Instant::now();
    loop {
        match stream.synchronize(std::time::Duration::ZERO) {
            Err(gpulab_runtime::Error::Timeout { .. }) if start.elapsed() < Stream::TIMEOUT => {}
            outcome => return Ok(outcome?),
        }
    }
}

/// Lets `measure` time the kernel that counts its launches, and checks the count.
fn ticks(
    bench: &Bench,
    measure: impl Fn(&dyn Fn() -> Result<()>) -> Result<f64>,
) -> Result<Figure> {
    let counter = bench.zeros::<u32>(1)?;
    bench.kernel("tick")?;
    // SAFETY: it takes one slice.
    let microseconds =
        measure(&|| unsafe { bench.launch("tick", Shape::line(1, 1), &[&counter]) })?;
    verify(bench.download::<u32>(&counter)? == [RUNS * TICKS], "some launches did not run")?;
    Ok(Figure::new(microseconds / f64::from(TICKS), "µs each"))
}

/// Sends numbers through the GPU and back, in chunks that take the streams in turn.
fn chunked(bench: &Bench, streams: usize, chunks: usize) -> Result<Figure> {
    let count = (bench.bytes as usize / 32).next_multiple_of(4 * 32);
    let (numbers, bytes) = (uniform(1, count, 0.0, 1.0), 4 * count / chunks);
    let mut host = PinnedMemory::new(&bench.gpu, 8 * count)?;
    host.as_mut_slice()[..4 * count].copy_from_slice(numbers.view());
    let (x, out) = (bench.allocate::<f32>(count)?, bench.allocate::<f32>(count)?);
    let streams: Vec<_> =
        (0..streams).map(|_| Stream::new(&bench.gpu)).collect::<Result<_, _>>()?;

    let queue = |(chunk, stream): (usize, &Stream)| {
        let offset = (chunk * bytes) as u64;
        let part = |address| Slice { address: address + offset, len: bytes as u64 / 4 };
        let (x, out) = (part(x.slice.address), part(out.slice.address));
        let double = Launch::new("scale", line(x.count(), 4 * THREADS), &[&x, &out, &2f32]);
        // SAFETY: each chunk has its own part of every buffer, and all are awaited below.
        unsafe {
            stream.copy(x.address, host.address() + offset, bytes)?;
            bench.launch_on(stream, &double)?;
            Ok(stream.copy(host.address() + 4 * count as u64 + offset, out.address, bytes)?)
        }
    };
    let all = || (0..chunks).zip(streams.iter().cycle()).try_for_each(queue);
    let microseconds = wall_clock(&streams.iter().collect::<Vec<_>>(), all)?;
    let (sent, back) = bytemuck::cast_slice::<_, f32>(host.as_mut_slice()).split_at(count);
    verify(sent.par_iter().zip(back).all(|(x, out)| 2.0 * x == *out), "the output is wrong")?;
    Ok(Figure::new(microseconds / 1e3, "ms"))
}
