//! Keeping a GPU's host link busy. An idle PCIe link drops to a lower generation to save power, so
//! only its state under load says whether it is healthy.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use gpulab_runtime::{DeviceMemory, Gpu, PinnedMemory, Result, Stream};

const BYTES: usize = 4 << 20;
/// How long the link gets to come up to speed.
const RAMP: Duration = Duration::from_millis(300);
const TIMEOUT: Duration = Duration::from_secs(5);

/// Calls `observe` while every one of `gpus` copies to and from the host without a break.
pub fn under_load<T>(gpus: &[Gpu], observe: impl FnOnce() -> T) -> Result<T> {
    let prepare = |gpu| {
        Ok((Stream::new(gpu)?, PinnedMemory::new(gpu, BYTES)?, DeviceMemory::new(gpu, BYTES)?))
    };
    let loads = gpus.iter().map(prepare).collect::<Result<Vec<_>>>()?;
    let round = || -> Result<()> {
        for (stream, host, device) in &loads {
            for _ in 0..4 {
                // SAFETY: both buffers are ours, and outlive even a copy that is stuck.
                unsafe {
                    stream.copy(device.address(), host.address(), BYTES)?;
                    stream.copy(host.address(), device.address(), BYTES)?;
                }
            }
        }
        loads.iter().try_for_each(|(stream, ..)| stream.synchronize(TIMEOUT))
    };
    let repeat = |more: &dyn Fn() -> bool| -> Result<()> {
        std::iter::from_fn(|| more().then(round)).collect()
    };

    let (start, observed) = (Instant::now(), AtomicBool::new(false));
    let outcome = repeat(&|| start.elapsed() < RAMP).and_then(|()| {
        std::thread::scope(|scope| {
            let load = scope.spawn(|| repeat(&|| !observed.load(Relaxed)));
            let seen = observe();
            observed.store(true, Relaxed);
            load.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)).map(|()| seen)
        })
    });
    outcome.inspect_err(|_| std::mem::forget(loads))
}
