//! Keeping launches in order, whichever streams and graphs they are in.
//!
//! Outside a graph each launch waits for an event and then records it. A graph does so only once:
//! it waits before its first launch, and records after its last. Between them it has nothing but
//! edges, so launches that follow one another can still overlap.

use std::collections::VecDeque;
use std::ptr;

use cudarc::driver::sys::CUevent_wait_flags::CU_EVENT_WAIT_EXTERNAL;
use cudarc::driver::sys::CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE;
use cudarc::driver::sys::CUstreamUpdateCaptureDependencies_flags::CU_STREAM_ADD_CAPTURE_DEPENDENCIES;
use cudarc::driver::sys::{CUgraph, CUgraphNode, CUstream};

use crate::{Error, Event, Gpu, Result, Stream};

/// The most captures that may be under way at once. Nothing tells when one has ended.
const CAPTURES: usize = 16;

/// A series of launches, each of which starts only after the one before.
#[derive(Debug)]
pub struct Order {
    done: Event,
    graph_mixing: bool,
    captures: VecDeque<Capture>,
}

/// The latest launch in one capture.
#[derive(Debug)]
struct Capture {
    id: u64,
    stream: CUstream,
    nodes: Vec<CUgraphNode>,
    /// The node that records the event after it.
    record: CUgraphNode,
}

// SAFETY: driver handles may be used from any thread that has their context bound.
unsafe impl Send for Order {}

impl Order {
    /// Without `graph_mixing`, a graph's launches are ordered only among themselves.
    pub fn new(gpu: &Gpu, graph_mixing: bool) -> Result<Self> {
        Ok(Self { done: Event::untimed(gpu)?, graph_mixing, captures: VecDeque::new() })
    }

    /// Whether every launch so far has finished.
    pub fn is_idle(&self) -> Result<bool> {
        self.done.has_passed()
    }

    /// Makes what `launch` queues on `stream` the next of the series.
    pub fn next<E: From<Error>>(
        &mut self,
        stream: &Stream,
        launch: impl FnOnce() -> Result<(), E>,
    ) -> Result<(), E> {
        let Some((id, ..)) = capture_of(stream)? else {
            stream.wait_for(&self.done)?;
            launch()?;
            return Ok(stream.record(&self.done)?);
        };
        let known = self.captures.iter().position(|capture| capture.id == id);
        self.begin(stream, known)?;
        launch()?;
        Ok(self.end(stream, known)?)
    }

    fn begin(&mut self, stream: &Stream, known: Option<usize>) -> Result<()> {
        // SAFETY: the stream is capturing, and the nodes are of its graph.
        unsafe {
            match known.map(|known| &mut self.captures[known]) {
                None if self.graph_mixing => {
                    let external = CU_EVENT_WAIT_EXTERNAL as u32;
                    cu!(cuStreamWaitEvent(stream.handle, self.done.handle, external))
                }
                Some(Capture { stream: last, nodes, .. }) if *last != stream.handle => {
                    let (count, add) = (nodes.len(), CU_STREAM_ADD_CAPTURE_DEPENDENCIES as u32);
                    let nodes = nodes.as_mut_ptr();
                    cu!(cuStreamUpdateCaptureDependencies(stream.handle, nodes, count, add))
                }
                _ => Ok(()),
            }
        }
    }

    fn end(&mut self, stream: &Stream, known: Option<usize>) -> Result<()> {
        let Some((id, graph, nodes)) = capture_of(stream)? else { return Ok(()) };
        let last = known.and_then(|known| self.captures.remove(known));
        let (mut record, done) =
            (last.as_ref().map_or(ptr::null_mut(), |it| it.record), &self.done);
        // SAFETY: a graph that is being captured may gain nodes and lose edges.
        unsafe {
            match last {
                _ if !self.graph_mixing => {}
                None => {
                    let (after, count) = (nodes.as_ptr(), nodes.len());
                    cu!(cuGraphAddEventRecordNode(&mut record, graph, after, count, done.handle))?;
                }
                Some(last) => {
                    for node in &last.nodes {
                        cu!(cuGraphRemoveDependencies(graph, node, &record, 1))?;
                    }
                    for node in &nodes {
                        cu!(cuGraphAddDependencies(graph, node, &record, 1))?;
                    }
                }
            }
        }
        self.captures.truncate(CAPTURES - 1);
        self.captures.push_front(Capture { id, stream: stream.handle, nodes, record });
        Ok(())
    }
}

/// If `stream` is capturing: the capture's id, its graph, and the nodes that the next will follow.
fn capture_of(stream: &Stream) -> Result<Option<(u64, CUgraph, Vec<CUgraphNode>)>> {
    stream.gpu().bind()?;
    let (mut status, mut id, mut graph) = (CU_STREAM_CAPTURE_STATUS_NONE, 0, ptr::null_mut());
    let (mut nodes, mut count) = (ptr::null(), 0);
    // SAFETY: writes its results, of which the list is valid until the stream's next call.
    unsafe {
        let stream = stream.handle;
        cu!(cuStreamGetCaptureInfo_v2(
            stream,
            &mut status,
            &mut id,
            &mut graph,
            &mut nodes,
            &mut count
        ))?;
        let nodes = || (0..count).map(|i| *nodes.add(i)).collect();
        Ok((status != CU_STREAM_CAPTURE_STATUS_NONE).then(|| (id, graph, nodes())))
    }
}
