//! Queues of GPU work, the events that time them, and graphs that replay them.

use std::ffi::c_void;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::ptr;
use std::time::{Duration, Instant};

use bytemuck::Pod;
use cudarc::driver::sys::CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
use cudarc::driver::sys::{self, CUresult, CUstream_flags, CUstreamCaptureMode};

use crate::error::{check, on_drop};
use crate::{Argument, DeviceMemory, Error, Gpu, Kernel, Result, Shape};

/// Declares an owner of a driver handle that `$destroy` releases.
macro_rules! handle {
    ($(#[$doc:meta])* $name:ident($raw:ty), $destroy:ident) => {
        $(#[$doc])*
        #[derive(Debug)]
        pub struct $name {
            gpu: Gpu,
            pub(crate) handle: $raw,
        }

        // SAFETY: driver handles may be used from any thread that has their context bound.
        unsafe impl Send for $name {}

        impl Drop for $name {
            fn drop(&mut self) {
                // SAFETY: the handle is ours, and the driver lets queued work finish first.
                self.gpu.release(|| unsafe { cu!($destroy(self.handle)) });
            }
        }
    };
}

handle! {
    /// A queue of work on one GPU, independent of every other stream.
    Stream(sys::CUstream), cuStreamDestroy_v2
}
handle! {
    /// A point in a stream, with the time at which the GPU passed it.
    Event(sys::CUevent), cuEventDestroy_v2
}
handle! {
    /// Captured work, which replays without the cost of launching each piece.
    Graph(sys::CUgraphExec), cuGraphExecDestroy
}

// SAFETY: the driver locks streams and events, though not graphs.
unsafe impl Sync for Stream {}
// SAFETY: as above.
unsafe impl Sync for Event {}

/// A stream that somebody else owns.
#[derive(Debug)]
pub struct ForeignStream<'a>(ManuallyDrop<Stream>, PhantomData<&'a Gpu>);

impl<'a> ForeignStream<'a> {
    /// Borrows the `CUstream` `raw`, which may be one of the default streams.
    ///
    /// # Safety
    /// It is a stream of `gpu`, and outlives the result.
    pub unsafe fn new(gpu: &'a Gpu, raw: *mut c_void) -> Self {
        // SAFETY: the copy is never dropped, and lives no longer than the original.
        let gpu = unsafe { ptr::read(gpu) };
        Self(ManuallyDrop::new(Stream { gpu, handle: raw.cast() }), PhantomData)
    }
}

impl std::ops::Deref for ForeignStream<'_> {
    type Target = Stream;

    fn deref(&self) -> &Stream {
        &self.0
    }
}

impl Stream {
    /// How long to wait for work that cannot block on anything.
    pub const TIMEOUT: Duration = Duration::from_secs(60);

    /// Makes a stream on `gpu`.
    pub fn new(gpu: &Gpu) -> Result<Self> {
        gpu.bind()?;
        let (mut handle, flags) = (ptr::null_mut(), CUstream_flags::CU_STREAM_NON_BLOCKING);
        // SAFETY: writes one handle.
        unsafe { cu!(cuStreamCreate(&mut handle, flags as u32))? };
        Ok(Self { gpu: gpu.clone(), handle })
    }

    /// The GPU that runs this stream's work.
    pub fn gpu(&self) -> &Gpu {
        &self.gpu
    }

    /// The driver's `CUstream`, which lives as long as `self`.
    pub fn raw(&self) -> *mut c_void {
        self.handle.cast()
    }

    /// Queues a kernel.
    ///
    /// # Safety
    /// `arguments` match the kernel's parameters, and the launch meets its own safety conditions
    /// until it has finished.
    pub unsafe fn launch(
        &self,
        kernel: &Kernel,
        shape: Shape,
        arguments: &[&dyn Argument],
    ) -> Result<()> {
        self.gpu.bind()?;
        let mut arguments: Vec<*mut c_void> =
            arguments.iter().map(|&argument| ptr::from_ref(argument).cast_mut().cast()).collect();
        let mut early = sys::CUlaunchAttribute {
            id: CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
            pad: [0; 4],
            value: sys::CUlaunchAttributeValue { programmaticStreamSerializationAllowed: 1 },
        };
        let Shape { blocks, threads, shared_bytes } = shape;
        let config = sys::CUlaunchConfig {
            gridDimX: blocks[0],
            gridDimY: blocks[1],
            gridDimZ: blocks[2],
            blockDimX: threads[0],
            blockDimY: threads[1],
            blockDimZ: threads[2],
            sharedMemBytes: shared_bytes,
            hStream: self.handle,
            attrs: &mut early,
            numAttrs: kernel.starts_early.into(),
        };
        let arguments = arguments.as_mut_ptr();
        // SAFETY: the caller vouches for the launch, and the driver copies the arguments now.
        unsafe { cu!(cuLaunchKernelEx(&config, kernel.handle, arguments, ptr::null_mut())) }
    }

    /// Queues a copy by a copy engine, between any two kinds of memory.
    ///
    /// # Safety
    /// Both ranges are valid, and otherwise untouched, until the copy has finished.
    pub unsafe fn copy(&self, to: u64, from: u64, bytes: usize) -> Result<()> {
        self.gpu.bind()?;
        // SAFETY: the caller vouches for both ranges.
        unsafe { cu!(cuMemcpyAsync(to, from, bytes, self.handle)) }
    }

    /// Queues the migration of managed memory to this stream's GPU.
    pub fn prefetch(&self, address: u64, bytes: usize) -> Result<()> {
        let device = crate::driver::device(self.gpu.ordinal())?;
        self.gpu.bind()?;
        // SAFETY: the driver checks the range, and moving its pages leaves their contents alone.
        unsafe { cu!(cuMemPrefetchAsync(address, bytes, device, self.handle)) }
    }

    /// Queues the setting of every byte of `memory`.
    pub fn fill(&self, memory: &DeviceMemory, byte: u8) -> Result<()> {
        self.gpu.bind()?;
        // SAFETY: the range is one allocation, whose release waits for queued work.
        unsafe { cu!(cuMemsetD8Async(memory.address(), byte, memory.bytes(), self.handle)) }
    }

    /// Copies `values` to the start of `memory` after the work queued so far, and waits.
    ///
    /// # Panics
    /// If they do not fit.
    pub fn upload<T: Pod>(&self, memory: &DeviceMemory, values: &[T]) -> Result<()> {
        assert!(size_of_val(values) <= memory.bytes(), "the values do not fit");
        // A pageable copy blocks with no deadline, so nothing may be ahead of it.
        self.synchronize(Self::TIMEOUT)?;
        // SAFETY: both ranges are long enough, and the driver has read `values` on return.
        unsafe { self.copy(memory.address(), values.as_ptr() as u64, size_of_val(values))? };
        self.synchronize(Self::TIMEOUT)
    }

    /// Copies the start of `memory` to `values` after the work queued so far, and waits.
    ///
    /// # Panics
    /// If `memory` is shorter than `values`.
    pub fn download<T: Pod>(&self, memory: &DeviceMemory, values: &mut [T]) -> Result<()> {
        assert!(size_of_val(values) <= memory.bytes(), "the memory is too short");
        self.synchronize(Self::TIMEOUT)?;
        // SAFETY: both ranges are long enough, and a copy to pageable memory is done on return.
        unsafe { self.copy(values.as_mut_ptr() as u64, memory.address(), size_of_val(values))? };
        self.synchronize(Self::TIMEOUT)
    }

    /// Queues `event`, which must belong to this stream's GPU.
    pub fn record(&self, event: &Event) -> Result<()> {
        self.gpu.bind()?;
        // SAFETY: both handles are alive.
        unsafe { cu!(cuEventRecord(event.handle, self.handle)) }
    }

    /// Holds later work until `event`, which may belong to any GPU.
    pub fn wait_for(&self, event: &Event) -> Result<()> {
        self.gpu.bind()?;
        // SAFETY: both handles are alive.
        unsafe { cu!(cuStreamWaitEvent(self.handle, event.handle, 0)) }
    }

    /// Waits until all queued work has finished, for at most `timeout`.
    pub fn synchronize(&self, timeout: Duration) -> Result<()> {
        self.gpu.bind()?;
        let start = Instant::now();
        loop {
            // SAFETY: the handle is alive.
            match unsafe { sys::cuStreamQuery(self.handle) } {
                CUresult::CUDA_ERROR_NOT_READY => {}
                status => return check("a kernel or copy", status),
            }
            match start.elapsed() {
                waited if waited > timeout => {
                    return Err(Error::Timeout { gpu: self.gpu.ordinal(), waited });
                }
                waited if waited > Duration::from_millis(2) => std::thread::sleep(NAP),
                _ => std::thread::yield_now(),
            }
        }
    }

    /// Records what `work` queues on this stream as a graph, without running it.
    pub fn capture<E: From<Error>>(
        &self,
        work: impl FnOnce() -> Result<(), E>,
    ) -> Result<Graph, E> {
        self.gpu.bind()?;
        let (mut graph, mut handle) = (ptr::null_mut(), ptr::null_mut());
        // Other ranks' threads go on using the driver meanwhile.
        let mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
        // SAFETY: each call writes one handle, and the template is destroyed after its only use.
        unsafe {
            cu!(cuStreamBeginCapture_v2(self.handle, mode))?;
            let queued = work();
            let ended = cu!(cuStreamEndCapture(self.handle, &mut graph));
            let built =
                ended.and_then(|()| cu!(cuGraphInstantiateWithFlags(&mut handle, graph, 0)));
            on_drop(cu!(cuGraphDestroy(graph)));
            let graph = built.map(|()| Graph { gpu: self.gpu.clone(), handle });
            queued.and(graph.map_err(E::from))
        }
    }

    /// Queues one replay of `graph`.
    ///
    /// # Safety
    /// The captured work's own conditions still hold, until it has finished.
    pub unsafe fn replay(&self, graph: &Graph) -> Result<()> {
        self.gpu.bind()?;
        // SAFETY: the caller vouches for the work.
        unsafe { cu!(cuGraphLaunch(graph.handle, self.handle)) }
    }
}

/// How long a waiting thread sleeps between looks at a busy stream.
const NAP: Duration = Duration::from_micros(200);

impl Event {
    /// Makes an event on `gpu`.
    pub fn new(gpu: &Gpu) -> Result<Self> {
        Self::with_flags(gpu, sys::CUevent_flags::CU_EVENT_DEFAULT)
    }

    /// Makes one that only orders work, which costs less than one that keeps the time.
    pub fn untimed(gpu: &Gpu) -> Result<Self> {
        Self::with_flags(gpu, sys::CUevent_flags::CU_EVENT_DISABLE_TIMING)
    }

    fn with_flags(gpu: &Gpu, flags: sys::CUevent_flags) -> Result<Self> {
        gpu.bind()?;
        let mut handle = ptr::null_mut();
        // SAFETY: writes one handle.
        unsafe { cu!(cuEventCreate(&mut handle, flags as u32))? };
        Ok(Self { gpu: gpu.clone(), handle })
    }

    /// Whether the GPU has come to where it was last recorded.
    pub fn has_passed(&self) -> Result<bool> {
        self.gpu.bind()?;
        // SAFETY: the handle is alive.
        match unsafe { sys::cuEventQuery(self.handle) } {
            CUresult::CUDA_ERROR_NOT_READY => Ok(false),
            status => check("a kernel or copy", status).map(|()| true),
        }
    }

    /// The time from `start` to this event. Both are on one GPU, which has passed them.
    pub fn since(&self, start: &Self) -> Result<Duration> {
        self.gpu.bind()?;
        let mut milliseconds = 0.0;
        // SAFETY: writes one number.
        unsafe { cu!(cuEventElapsedTime(&mut milliseconds, start.handle, self.handle))? };
        Ok(Duration::from_secs_f64(f64::from(milliseconds.max(0.0)) / 1e3))
    }
}
