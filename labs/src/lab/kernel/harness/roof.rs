//! The ceilings that rungs are held against, each measured on the GPU in hand.

use anyhow::Result;
use gpulab_kernels::ladder::shape::PANEL_BYTES;
use gpulab_runtime::Shape;

use super::trial::verify;
use super::{Bench, Buffer};

/// What limits a kernel at best.
#[derive(Clone, Copy, Debug)]
pub enum Roof {
    /// In GB/s, read plus written.
    Memory,
    /// In TFLOP/s of f32.
    Arithmetic,
    /// In TFLOP/s of bf16.
    Tensor,
}

impl Roof {
    /// How it is measured, to follow its figure.
    pub fn origin(self) -> &'static str {
        match self {
            Self::Memory => "from the driver's copy",
            Self::Arithmetic => "from a loop of multiply-adds",
            Self::Tensor => "from a loop of tensor instructions",
        }
    }

    /// Fails at once on a GPU that lacks the hardware, before any data is made for it.
    pub fn is_within_reach(self, bench: &Bench) -> Result<()> {
        if let Self::Tensor = self { bench.kernel("tensor_peak").map(drop) } else { Ok(()) }
    }

    /// Measures it. The memory roof is the rate of copying `data`.
    pub fn measure(self, bench: &Bench, data: &Buffer) -> Result<f64> {
        match self {
            Self::Memory => Self::memory(bench, data),
            Self::Arithmetic => Self::arithmetic(bench),
            Self::Tensor => Self::tensor(bench),
        }
    }

    pub fn memory(bench: &Bench, data: &Buffer) -> Result<f64> {
        let bytes = data.memory.bytes();
        let to = bench.allocate::<u8>(bytes)?;
        // SAFETY: both are whole allocations of that size, whose release waits for the copy.
        let copy =
            || Ok(unsafe { bench.stream.copy(to.slice.address, data.slice.address, bytes) }?);
        copy()?;
        Ok(bench.time(1, copy)?.gb_per_s(2 * bytes as u64))
    }

    pub fn arithmetic(bench: &Bench) -> Result<f64> {
        let (threads, rounds) = (bench.gpu.info().sms * 2048, 256u32);
        let out = bench.zeros::<u32>(2 * threads as usize)?;
        let shape = Shape::line(threads / 256, 256);
        // SAFETY: it takes an output, a float and a count.
        let timing = unsafe { bench.time_launch("four_chains", shape, &[&out, &1f32, &rounds]) }?;
        // The chains start at 0, 1, 2 and 3, and each step adds one.
        let (steps, sums) = (4 * 64 * rounds, bench.download::<u32>(&out)?);
        verify(sums.iter().step_by(2).all(|&sum| sum == 6 + steps), "a chain lost a step")?;
        Ok(2.0 * f64::from(steps) * f64::from(threads) / timing.median_us / 1e6)
    }

    pub fn tensor(bench: &Bench) -> Result<f64> {
        let (kernel, sums, shared_bytes) = match bench.gpu.info().compute_capability {
            (9, 0) => ("warpgroup_peak", 128, 4 * PANEL_BYTES),
            _ => ("tensor_peak", 32, 0),
        };
        let (threads, rounds, ones) = (bench.gpu.info().sms * 1024, 1024u32, 0x3f80_3f80u32);
        let out = bench.zeros::<f32>(threads as usize)?;
        let shape = Shape { shared_bytes, ..Shape::line(threads / 256, 256) };
        // SAFETY: both take an output and two words, with this much shared memory.
        let timing = unsafe { bench.time_launch(kernel, shape, &[&out, &ones, &rounds]) }?;
        let (products, totals) = (sums * 16 * rounds, bench.download::<f32>(&out)?);
        verify(totals.iter().all(|&total| total == products as f32), "a sum lost a product")?;
        Ok(2.0 * f64::from(products) * f64::from(threads) / timing.median_us / 1e6)
    }
}
