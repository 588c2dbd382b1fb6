//! Streams, events and graphs. Each stream is a thread with a made-up clock, which its work moves
//! on by what that work would take. So times are the same on every run, however busy the CPU is.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, Mutex, OnceLock};

use cudarc::driver::sys::CUresult::{self, *};

use super::{Status, broken, device, leak, lock, nap};

/// A piece of work. It gets the stream's clock in microseconds, and gives the new time.
type Work = Arc<dyn Fn(f64) -> f64 + Send + Sync>;

/// The work that is queued on all streams together.
static PENDING: AtomicUsize = AtomicUsize::new(0);

pub struct Stream {
    pub gpu: usize,
    pending: Arc<AtomicUsize>,
    queue: Mutex<Option<Sender<Work>>>,
    capture: Mutex<Option<Vec<Work>>>,
    /// The destination, source and size of the last work, if that was a transfer.
    last_transfer: Mutex<Option<[u64; 3]>>,
}

pub struct Event {
    gpu: usize,
    /// The time of its latest recording, once the stream has got there.
    passed: Mutex<Option<Arc<OnceLock<f64>>>>,
}

pub struct Graph {
    gpu: usize,
    work: Vec<Work>,
}

impl Stream {
    pub fn submit(&self, work: impl Fn(f64) -> f64 + Send + Sync + 'static) -> Status {
        device::in_context(self.gpu, "a stream")?;
        lock(&self.last_transfer).take();
        if let Some(captured) = &mut *lock(&self.capture) {
            captured.push(Arc::new(work));
            return Ok(());
        }
        let Some(queue) = &*lock(&self.queue) else {
            return broken(CUDA_ERROR_INVALID_HANDLE, "a stream was used after its destruction");
        };
        self.pending.fetch_add(1, SeqCst);
        PENDING.fetch_add(1, SeqCst);
        queue.send(Arc::new(work)).or(Err(CUDA_ERROR_UNKNOWN))
    }

    /// Queues a transfer that takes `microseconds`. One that repeats the last, back to back, would
    /// change nothing, so only its time passes.
    pub fn submit_transfer(
        &self,
        ends_and_size: [u64; 3],
        microseconds: f64,
        transfer: impl Fn() + Send + Sync + 'static,
    ) -> Status {
        let repeats = !self.is_idle() && *lock(&self.last_transfer) == Some(ends_and_size);
        self.submit(move |now| {
            if !repeats {
                transfer();
            }
            now + microseconds
        })?;
        *lock(&self.last_transfer) = Some(ends_and_size);
        Ok(())
    }

    pub fn is_idle(&self) -> bool {
        self.pending.load(SeqCst) == 0
    }
}

/// Waits until no stream has work left.
pub fn drain_all() {
    while PENDING.load(SeqCst) > 0 {
        nap();
    }
}

impl Event {
    fn time(&self) -> Status<f64> {
        let passed = lock(&self.passed).clone().ok_or(CUDA_ERROR_INVALID_HANDLE)?;
        passed.get().copied().ok_or(CUDA_ERROR_NOT_READY)
    }
}

exports! {
    CUresult = CUDA_SUCCESS;

    fn cuStreamCreate(handle: &mut *const Stream, _flags: u32) {
        let (gpu, pending) = (device::current()?, Arc::new(AtomicUsize::new(0)));
        let (queue, inbox) = mpsc::channel::<Work>();
        let left = pending.clone();
        std::thread::spawn(move || {
            inbox.into_iter().fold(0.0, |now, work| {
                let now = work(now);
                PENDING.fetch_sub(1, SeqCst);
                left.fetch_sub(1, SeqCst);
                now
            })
        });
        let (capture, last_transfer) = Default::default();
        *handle = leak(Stream { gpu, pending, queue: Some(queue).into(), capture, last_transfer });
        Ok(())
    }

    fn cuStreamDestroy_v2(stream: &Stream) {
        lock(&stream.queue).take().map(drop).ok_or(CUDA_ERROR_INVALID_HANDLE)
    }

    fn cuStreamQuery(stream: &Stream) {
        if lock(&stream.capture).is_some() {
            let rule = "a stream was waited for during its capture";
            return broken(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, rule);
        }
        if stream.is_idle() { Ok(()) } else { Err(CUDA_ERROR_NOT_READY) }
    }

    fn cuStreamWaitEvent(stream: &Stream, event: &Event, _flags: u32) {
        let passed = lock(&event.passed).clone();
        stream.submit(move |now| passed.as_ref().map_or(now, |time| now.max(*time.wait())))
    }

    fn cuEventCreate(handle: &mut *const Event, _flags: u32) {
        *handle = leak(Event { gpu: device::current()?, passed: Mutex::default() });
        Ok(())
    }

    fn cuEventDestroy_v2(_event: &Event) {
        Ok(())
    }

    fn cuEventRecord(event: &Event, stream: &Stream) {
        if event.gpu != stream.gpu {
            let rule = format!("GPU {}'s event was recorded on GPU {}", event.gpu, stream.gpu);
            return broken(CUDA_ERROR_INVALID_HANDLE, rule);
        }
        let passed = lock(&event.passed).insert(Arc::default()).clone();
        stream.submit(move |now| {
            passed.get_or_init(|| now);
            now
        })
    }

    fn cuEventQuery(event: &Event) {
        event.time().map(drop)
    }

    fn cuEventElapsedTime(milliseconds: &mut f32, start: &Event, stop: &Event) {
        if start.gpu != stop.gpu {
            return broken(CUDA_ERROR_INVALID_HANDLE, "the clocks of two GPUs were compared");
        }
        *milliseconds = ((stop.time()? - start.time()?) / 1e3) as f32;
        Ok(())
    }

    fn cuStreamBeginCapture_v2(stream: &Stream, _mode: u32) {
        device::in_context(stream.gpu, "a stream")?;
        lock(&stream.capture).replace(Vec::new()).map_or(Ok(()), |_| Err(CUDA_ERROR_ILLEGAL_STATE))
    }

    fn cuStreamEndCapture(stream: &Stream, handle: &mut *const Graph) {
        let work = lock(&stream.capture).take().ok_or(CUDA_ERROR_ILLEGAL_STATE)?;
        *handle = leak(Graph { gpu: stream.gpu, work });
        Ok(())
    }

    fn cuGraphInstantiateWithFlags(handle: &mut *const Graph, graph: &Graph, _flags: u64) {
        device::in_context(graph.gpu, "a graph").map(|()| *handle = graph)
    }

    fn cuGraphUpload(graph: &Graph, _stream: &Stream) {
        device::in_context(graph.gpu, "a graph")
    }

    fn cuGraphLaunch(graph: &'static Graph, stream: &Stream) {
        device::in_context(graph.gpu, "a graph")?;
        stream.submit(|now| graph.work.iter().fold(now, |now, work| work(now)))
    }

    fn cuGraphDestroy(_graph: *const Graph) {
        Ok(())
    }

    fn cuGraphExecDestroy(_graph: *const Graph) {
        Ok(())
    }
}
