//! One rank's GPU, with its kernels.

use std::time::Duration;

use gpulab_kernels::transfer::{self, THREADS};
use gpulab_runtime::{Argument, DeviceMemory, Gpu, Kernel, Module, Shape, Stream};

use crate::error::skip;
use crate::{Affinity, Result};

#[derive(Debug)]
pub(crate) struct Rank {
    pub affinity: Affinity,
    pub gpu: Gpu,
    pub stream: Stream,
    /// The kernels, or why this GPU cannot run them.
    kernels: Result<Kernels, String>,
    report: DeviceMemory,
}

#[derive(Debug)]
pub(crate) struct Kernels {
    pub copy: Kernel,
    pub copy_both_ways: Kernel,
    pub fill_pattern: Kernel,
    pub check_pattern: Kernel,
    pub chase: Kernel,
    pub rally: Kernel,
    pub serve_ring: Kernel,
    pub serve_one: Kernel,
}

impl Rank {
    pub fn open(affinity: &Affinity) -> Result<Self> {
        let gpu = Gpu::open(affinity.gpu)?;
        let kernels = match Module::load(&gpu, transfer::PTX) {
            Err(error @ gpulab_runtime::Error::GpuTooOld { .. }) => Err(error.to_string()),
            module => {
                let module = module?;
                Ok(Kernels {
                    copy: module.kernel("copy")?,
                    copy_both_ways: module.kernel("copy_both_ways")?,
                    fill_pattern: module.kernel("fill_pattern")?,
                    check_pattern: module.kernel("check_pattern")?,
                    chase: module.kernel("chase")?,
                    rally: module.kernel("rally")?,
                    serve_ring: module.kernel("serve_ring")?,
                    serve_one: module.kernel("serve_one")?,
                })
            }
        };
        let (stream, report) = (Stream::new(&gpu)?, DeviceMemory::new(&gpu, 16)?);
        Ok(Self { affinity: affinity.clone(), gpu, stream, kernels, report })
    }

    pub fn kernels(&self) -> Result<&Kernels> {
        self.kernels.as_ref().or_else(skip)
    }

    /// A launch of one block on each SM.
    pub fn shape(&self) -> Shape {
        Shape::line(self.gpu.info().sms, THREADS)
    }

    /// Queues a kernel whose last parameter is the address of a two-word report, which starts as
    /// zeros.
    ///
    /// # Safety
    /// As for [`Stream::launch`].
    pub unsafe fn ask(&self, kernel: &Kernel, shape: Shape, arguments: &[u64]) -> Result<()> {
        let report = self.report.address();
        let arguments: Vec<_> =
            arguments.iter().chain([&report]).map(|word| word as &dyn Argument).collect();
        self.stream.fill(&self.report, 0)?;
        // SAFETY: the caller vouches for all but the report, which lives as long as the stream.
        Ok(unsafe { self.stream.launch(kernel, shape, &arguments) }?)
    }

    /// Waits for the kernel of [`Rank::ask`], and reads its report.
    pub fn answer(&self, timeout: Duration) -> Result<[u64; 2]> {
        // Should the download itself be lost, this reads as a failure.
        let mut report = [u64::MAX; 2];
        self.stream.synchronize(timeout)?;
        self.stream.download(&self.report, &mut report)?;
        Ok(report)
    }
}
