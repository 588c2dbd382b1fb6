//! Graphs. Each is captured from one stream, and so is a list.

use std::sync::Mutex;

use cudarc::driver::sys::CUresult::{self, *};

use super::stream::{Event, Stream, Work};
use super::{broken, device, leak, lock};

pub struct Graph {
    gpu: usize,
    nodes: Mutex<Vec<Node>>,
    /// An event that a node at the side records, and the number of the node that it follows.
    record: Mutex<Option<(&'static Event, Option<usize>)>>,
    /// The handle of the last node, which is its number from 1.
    last: Mutex<usize>,
}

#[derive(Clone)]
pub enum Node {
    Work(Work),
    /// It waits for an event, as that is when the graph is launched.
    Wait(&'static Event),
}

/// The handle of the node that records an event.
const RECORD: usize = usize::MAX;

impl Graph {
    pub fn push(&self, node: Node) {
        lock(&self.nodes).push(node);
        *lock(&self.last) += 1;
    }
}

exports! {
    CUresult = CUDA_SUCCESS;

    fn cuThreadExchangeStreamCaptureMode(_mode: &mut u32) {
        Ok(())
    }

    fn cuStreamBeginCapture_v2(stream: &Stream, _mode: u32) {
        device::in_context(stream.gpu, "a stream")?;
        let (nodes, record, last) = Default::default();
        // SAFETY: it has just been leaked.
        let graph = unsafe { &*leak(Graph { gpu: stream.gpu, nodes, record, last }) };
        lock(&stream.capture).replace(graph).map_or(Ok(()), |_| Err(CUDA_ERROR_ILLEGAL_STATE))
    }

    fn cuStreamEndCapture(stream: &Stream, handle: &mut *const Graph) {
        lock(&stream.capture).take().map(|graph| *handle = graph).ok_or(CUDA_ERROR_ILLEGAL_STATE)
    }

    fn cuStreamGetCaptureInfo_v2(
        stream: Option<&Stream>,
        status: &mut u32,
        id: &mut u64,
        handle: &mut *const Graph,
        nodes: &mut *const usize,
        count: &mut usize,
    ) {
        let capture = *lock(&Stream::or_default(stream)?.capture);
        *status = capture.is_some().into();
        if let Some(graph) = capture {
            let last = lock(&graph.last);
            (*handle, *nodes, *count) = (graph, &*last, usize::from(*last > 0));
            *id = *handle as u64;
        }
        Ok(())
    }

    fn cuGraphAddEventRecordNode(
        node: &mut usize,
        graph: &Graph,
        after: *const usize,
        count: usize,
        event: &'static Event,
    ) {
        // SAFETY: the list is that long.
        let after = (count > 0).then(|| unsafe { *after });
        *node = RECORD;
        lock(&graph.record).replace((event, after)).map_or(Ok(()), |_| Err(CUDA_ERROR_NOT_SUPPORTED))
    }

    fn cuGraphRemoveDependencies(graph: &Graph, from: &usize, to: &usize, count: usize) {
        match &mut *lock(&graph.record) {
            Some((_, after)) if (*after, *to, count) == (Some(*from), RECORD, 1) => *after = None,
            _ => return broken(CUDA_ERROR_INVALID_VALUE, "an edge was removed that a graph lacks"),
        }
        Ok(())
    }

    fn cuGraphAddDependencies(graph: &Graph, from: &usize, to: &usize, count: usize) {
        match &mut *lock(&graph.record) {
            Some((_, after @ None)) if (*to, count) == (RECORD, 1) => *after = Some(*from),
            _ => return Err(CUDA_ERROR_NOT_SUPPORTED),
        }
        Ok(())
    }

    fn cuGraphInstantiateWithFlags(handle: &mut *const Graph, graph: &Graph, _flags: u64) {
        device::in_context(graph.gpu, "a graph").map(|()| *handle = graph)
    }

    fn cuGraphUpload(graph: &Graph, _stream: &Stream) {
        device::in_context(graph.gpu, "a graph")
    }

    fn cuGraphLaunch(graph: &Graph, stream: &Stream) {
        device::in_context(graph.gpu, "a graph")?;
        let (nodes, record) = (lock(&graph.nodes).clone(), *lock(&graph.record));
        for (number, node) in (1..).zip(nodes) {
            match node {
                Node::Work(work) => stream.submit(move |now| work(now))?,
                Node::Wait(event) => stream.wait_for(event)?,
            }
            match record {
                Some((event, after)) if after.unwrap_or(1) == number => stream.record(event)?,
                _ => {}
            }
        }
        Ok(())
    }

    fn cuGraphDestroy(_graph: *const Graph) {
        Ok(())
    }

    fn cuGraphExecDestroy(_graph: *const Graph) {
        Ok(())
    }
}
