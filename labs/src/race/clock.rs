//! Timing one batch of calls on one rank, so that all ranks start together and undisturbed.

use std::time::{Duration, Instant};

use gpulab_collectives::{Rank, Result};
use gpulab_runtime::{Event, Gate, Graph, Stream};

use super::Harness;

pub(super) struct Clock<'a, F> {
    harness: &'a Harness,
    batch: F,
    /// On a GPU: the stream, and the events before and after the batch.
    events: Option<(&'a Stream, [Event; 2])>,
    graph: Option<(Graph, &'a Gate)>,
}

impl<'a, F: Fn(&mut Rank) -> Result<()>> Clock<'a, F> {
    /// With a gate, captures `batch` as a graph. Every rank must call this, with nothing queued.
    pub fn new<'r: 'a>(harness: &'a Harness, rank: &mut Rank<'r>, batch: F) -> Result<Self> {
        let (mut events, mut graph) = (None, None);
        if let Some(stream) = rank.queue() {
            events = Some((stream, [Event::new(stream.gpu())?, Event::new(stream.gpu())?]));
            if let Some(gate) = &harness.gate {
                let captured = stream.capture(|| batch(rank))?;
                // Building a graph may wait for running kernels, so none runs until all are built.
                rank.barrier()?;
                // The first replay uploads the graph, and is slow.
                // SAFETY: the buffers that the batch uses outlive this clock's work.
                unsafe { stream.replay(&captured)? };
                graph = Some((captured, gate));
            }
        }
        Ok(Self { harness, batch, events, graph })
    }

    /// Runs the batch once. Every rank must call this, and none returns until all have finished.
    pub fn sample(&self, rank: &mut Rank) -> Result<Duration> {
        rank.synchronize()?;
        rank.barrier()?;
        let Some((stream, [start, end])) = &self.events else {
            let start = Instant::now();
            (self.batch)(rank)?;
            let elapsed = start.elapsed();
            return rank.barrier().map(|()| elapsed);
        };
        // A gate holds only its own process. Between processes it is the GPUs that line up, just
        // before the clock starts.
        if let Some((graph, gate)) = &self.graph {
            gate.hold(stream)?;
            rank.line_up()?;
            stream.record(start)?;
            // SAFETY: as in `new`.
            unsafe { stream.replay(graph)? };
            stream.record(end)?;
            if self.harness.local.len() > 1 {
                rank.barrier()?;
            }
            if rank.index() == self.harness.local.start {
                gate.open()?;
            }
        } else {
            rank.line_up()?;
            stream.record(start)?;
            (self.batch)(rank)?;
            stream.record(end)?;
        }
        rank.synchronize()?;
        rank.barrier()?;
        Ok(end.since(start)?)
    }
}
