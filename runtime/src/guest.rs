//! Using the driver on a thread that belongs to somebody else's program.

use std::ptr;

use cudarc::driver::sys::{CUcontext, CUstreamCaptureMode};

use crate::error::on_drop;
use crate::{Result, driver};

/// Leaves the thread as it found it: once this is dropped, the thread's own context is current
/// again. Until then, allocating and waiting do not spoil a graph that the program is capturing.
#[derive(Debug)]
pub struct Guest {
    context: CUcontext,
    mode: CUstreamCaptureMode,
}

impl Guest {
    /// Begins a visit, starting the driver if nobody has.
    pub fn enter() -> Result<Self> {
        driver::start()?;
        let (mut context, mut mode) =
            (ptr::null_mut(), CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED);
        // SAFETY: each call writes one value.
        unsafe {
            cu!(cuCtxGetCurrent(&mut context))?;
            cu!(cuThreadExchangeStreamCaptureMode(&mut mode))?;
        }
        Ok(Self { context, mode })
    }
}

impl Drop for Guest {
    fn drop(&mut self) {
        // SAFETY: both values are the thread's own, which a `Guest` cannot leave.
        unsafe {
            on_drop(cu!(cuThreadExchangeStreamCaptureMode(&mut self.mode)));
            on_drop(make_current(self.context));
        }
    }
}

/// Makes `context` this thread's. It mostly is already, and asking costs less than setting it.
///
/// # Safety
/// It is a live context, or null.
pub(crate) unsafe fn make_current(context: CUcontext) -> Result<()> {
    let mut current = ptr::null_mut();
    // SAFETY: writes one value, and the caller vouches for the context.
    unsafe {
        cu!(cuCtxGetCurrent(&mut current))?;
        if current == context { Ok(()) } else { cu!(cuCtxSetCurrent(context)) }
    }
}
