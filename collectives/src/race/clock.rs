//! Timing one batch of calls on one rank, so that all ranks start together and undisturbed.

use std::time::{Duration, Instant};

use gpulab_runtime::{Event, Gate, Graph, Stream};

use crate::Result;
use crate::group::Group;

pub(super) struct Clock<'a, F> {
    group: &'a Group,
    rank: usize,
    batch: F,
    /// On a GPU: the stream, and the events before and after the batch.
    events: Option<(&'a Stream, [Event; 2])>,
    graph: Option<(Graph, &'a Gate)>,
}

impl<'a, F: Fn() -> Result<()>> Clock<'a, F> {
    /// With a gate, captures `batch` as a graph. Every rank must call this, with nothing queued.
    pub fn new(group: &'a Group, rank: usize, gate: Option<&'a Gate>, batch: F) -> Result<Self> {
        let (mut events, mut graph) = (None, None);
        if let Some(stream) = group.device(rank).stream() {
            events = Some((stream, [Event::new(stream.gpu())?, Event::new(stream.gpu())?]));
            if let Some(gate) = gate {
                let captured = stream.capture(&batch)?;
                // Building a graph may wait for running kernels, so none runs until all are built.
                group.barrier(rank)?;
                // The first replay uploads the graph, and is slow.
                // SAFETY: the buffers that the batch uses outlive this clock's work.
                unsafe { stream.replay(&captured)? };
                graph = Some((captured, gate));
            }
        }
        Ok(Self { group, rank, batch, events, graph })
    }

    /// Runs the batch once. Every rank must call this, and none returns until all have finished.
    pub fn sample(&self) -> Result<Duration> {
        let Self { group, rank, .. } = *self;
        group.synchronize(rank)?;
        group.barrier(rank)?;
        let Some((stream, [start, end])) = &self.events else {
            let start = Instant::now();
            (self.batch)()?;
            let elapsed = start.elapsed();
            return group.barrier(rank).map(|()| elapsed);
        };
        // A gate holds only its own process. Between processes it is the GPUs that meet, just
        // before the clock starts.
        let line_up = || if group.is_whole() { Ok(()) } else { group.endpoint(rank).line_up() };
        if let Some((graph, gate)) = &self.graph {
            gate.hold(stream)?;
            line_up()?;
            stream.record(start)?;
            // SAFETY: as in `new`.
            unsafe { stream.replay(graph)? };
            stream.record(end)?;
            if group.is_whole() {
                group.barrier(rank)?;
            }
            if rank == group.local.start {
                gate.open()?;
            }
        } else {
            line_up()?;
            stream.record(start)?;
            (self.batch)()?;
            stream.record(end)?;
        }
        group.synchronize(rank)?;
        group.barrier(rank)?;
        Ok(end.since(start)?)
    }
}
