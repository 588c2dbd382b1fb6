//! A GPU's context, and access between GPUs.

use std::sync::Arc;

use cudarc::driver::sys::{self, CUcontext, CUdevice, CUresult};

use crate::error::{check, on_drop};
use crate::{Attribute, GpuInfo, Guest, Result, driver};

/// A handle on one GPU's primary context.
///
/// Ranks that share a GPU each hold one and meet in the same context. They must: the driver
/// time-slices separate contexts, so kernels in them could not wait for each other.
#[derive(Clone, Debug)]
pub struct Gpu(Arc<Context>);

#[derive(Debug)]
struct Context {
    handle: CUcontext,
    device: CUdevice,
    info: GpuInfo,
}

// SAFETY: a context may be current on any number of threads.
unsafe impl Send for Context {}
// SAFETY: as above.
unsafe impl Sync for Context {}

impl Gpu {
    /// Opens the GPU that CUDA numbers `ordinal`.
    pub fn open(ordinal: usize) -> Result<Self> {
        let device = driver::device(ordinal)?;
        let info = driver::describe_gpu(ordinal, device)?;
        let mut handle = std::ptr::null_mut();
        // SAFETY: writes one handle, which `Context` releases.
        unsafe { cu!(cuDevicePrimaryCtxRetain(&mut handle, device))? };
        Ok(Self(Arc::new(Context { handle, device, info })))
    }

    /// CUDA's number for the calling thread's GPU, which is 0 until the thread has chosen one.
    pub fn current_ordinal() -> Result<usize> {
        driver::start()?;
        let (mut context, mut device) = (std::ptr::null_mut(), 0);
        // SAFETY: each call writes one value.
        unsafe {
            cu!(cuCtxGetCurrent(&mut context))?;
            if !context.is_null() {
                cu!(cuCtxGetDevice(&mut device))?;
            }
        }
        Ok(device as usize)
    }

    /// What this GPU is.
    pub fn info(&self) -> &GpuInfo {
        &self.0.info
    }

    /// CUDA's number for this GPU.
    pub fn ordinal(&self) -> usize {
        self.0.info.ordinal
    }

    /// Any of the driver's device attributes.
    pub fn attribute(&self, attribute: Attribute) -> Result<u32> {
        driver::attribute(self.0.device, attribute)
    }

    /// Makes this GPU's context the calling thread's current one.
    pub fn bind(&self) -> Result<()> {
        // SAFETY: the context lives as long as `self`.
        unsafe { crate::guest::make_current(self.0.handle) }
    }

    /// For a destructor: frees something of this GPU's, and leaves the thread's context as it was.
    pub(crate) fn release(&self, free: impl FnOnce() -> Result<()>) {
        on_drop(Guest::enter().and_then(|_guest| self.bind().and_then(|()| free())));
    }

    /// Device memory that nobody has allocated, in bytes.
    pub fn free_memory(&self) -> Result<usize> {
        self.bind()?;
        let (mut free, mut total) = (0, 0);
        // SAFETY: writes two integers.
        unsafe { cu!(cuMemGetInfo_v2(&mut free, &mut total))? };
        Ok(free)
    }

    /// Lets this GPU's kernels reach `peer`'s memory, in that direction only. False if the
    /// hardware offers no such path, has no room for one more peer, or cannot map this one.
    pub fn enable_access(&self, peer: &Self) -> Result<bool> {
        if self.ordinal() == peer.ordinal() {
            return Ok(true);
        }
        self.bind()?;
        let mut possible = 0;
        // SAFETY: writes one integer; both contexts are alive.
        unsafe {
            cu!(cuDeviceCanAccessPeer(&mut possible, self.0.device, peer.0.device))?;
            if possible == 0 {
                return Ok(false);
            }
            match sys::cuCtxEnablePeerAccess(peer.0.handle, 0) {
                CUresult::CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED => Ok(true),
                CUresult::CUDA_ERROR_TOO_MANY_PEERS | CUresult::CUDA_ERROR_MAP_FAILED => Ok(false),
                status => check("cuCtxEnablePeerAccess", status).map(|()| true),
            }
        }
    }

    /// Undoes [`Gpu::enable_access`], after which copies between the two pass through the host.
    pub fn disable_access(&self, peer: &Self) -> Result<()> {
        if self.ordinal() == peer.ordinal() {
            return Ok(());
        }
        self.bind()?;
        // SAFETY: both contexts are alive.
        match unsafe { sys::cuCtxDisablePeerAccess(peer.0.handle) } {
            CUresult::CUDA_ERROR_PEER_ACCESS_NOT_ENABLED => Ok(()),
            status => check("cuCtxDisablePeerAccess", status),
        }
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: everything made in the context holds a `Gpu`, so nothing of ours is left in it.
        on_drop(unsafe { cu!(cuDevicePrimaryCtxRelease_v2(self.device)) });
    }
}
