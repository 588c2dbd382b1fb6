//! What the GPU has, what its clocks promise, and what it delivers.

use anyhow::Result;
use gpulab_results::Source;
use gpulab_runtime::{Attribute, GpuInfo, Shape};

use crate::lab::kernel::harness::{Bench, Case, Figure, Lab, Roof, Trial, uniform, verify};

pub const LAB: Lab = Lab {
    name: "limits",
    question: "What can this GPU do at best?",
    lesson: "\
        A kernel can go no faster than memory brings its bytes, or than the cores do its sums.\n\
        The ridge is where the two meet. Below it, only moving fewer bytes will help.",
    cases: &[
        Case::Trials("device", DEVICE),
        Case::Trials("roofline", ROOFLINE),
        Case::Trials("occupancy", OCCUPANCY),
    ],
};

const DEVICE: &[Trial] = &[
    Trial::new("sms", "Streaming multiprocessors.", |bench| {
        let GpuInfo { name, compute_capability: (major, minor), sms, .. } = bench.gpu.info();
        Ok(Figure::new(*sms, "SMs").noting(format!("{name}, compute capability {major}.{minor}")))
    }),
    Trial::new("clock", "Their highest clock.", |bench| {
        Ok(Figure::new(bench.gpu.info().sm_clock_mhz, "MHz"))
    }),
    Trial::new("threads", "Threads that each SM holds at once.", |bench| {
        Ok(Figure::new(Sm::of(bench)?.threads, "threads"))
    }),
    Trial::new("registers", "Registers that those threads share.", |bench| {
        Ok(Figure::new(Sm::of(bench)?.registers, "words"))
    }),
    Trial::new("shared", "Shared memory in each SM.", |bench| {
        Ok(Figure::new(Sm::of(bench)?.shared_bytes >> 10, "KiB"))
    }),
    Trial::new("l2", "The cache in front of memory.", |bench| {
        Ok(Figure::new((bench.gpu.info().l2_bytes >> 10) as f64, "KiB"))
    }),
    Trial::new("memory", "Device memory.", |bench| {
        Ok(Figure::new((bench.gpu.info().memory_bytes >> 20) as f64, "MiB"))
    }),
];

const ROOFLINE: &[Trial] = &[
    Trial::new("memory-peak", "2 x memory clock x bus width.", |bench| {
        Ok(Figure::new(bench.gpu.info().memory_gb_per_s(), "GB/s").from(Source::Model))
    }),
    Trial::new("memory", "The driver's copy, read plus written.", |bench| {
        Ok(Figure::new(copy_rate(bench)?, "GB/s").out_of(bench.gpu.info().memory_gb_per_s()))
    }),
    Trial::new("f32-peak", "SMs x lanes x 2 x clock.", |bench| {
        Ok(Figure::new(peak_tflops(bench.gpu.info()), "TFLOP/s").from(Source::Model))
    }),
    Trial::new("f32", "A loop of multiply-adds.", |bench| {
        Ok(Figure::new(Roof::arithmetic(bench)?, "TFLOP/s").out_of(peak_tflops(bench.gpu.info())))
    }),
    Trial::new("bf16", "A loop of tensor instructions.", |bench| {
        Ok(Figure::new(Roof::tensor(bench)?, "TFLOP/s"))
    }),
    Trial::new("ridge", "The f32 work for each byte that keeps both busy.", |bench| {
        Ok(Figure::new(1e3 * Roof::arithmetic(bench)? / copy_rate(bench)?, "FLOP/B"))
    }),
];

const OCCUPANCY: &[Trial] = &[
    Trial::new("threads", "A light kernel fills every slot.", |bench| {
        occupancy(bench, "add_each", 256, 0)
    }),
    Trial::new("blocks", "Blocks of one warp run out of block slots.", |bench| {
        occupancy(bench, "add_each", 32, 0)
    }),
    Trial::new("shared", "40 KiB for each block use up shared memory.", |bench| {
        occupancy(bench, "add_each", 256, 40 << 10)
    }),
    Trial::new("registers", "A matrix multiply uses up the registers.", |bench| {
        occupancy(bench, "matmul_patches", 256, 0)
    }),
];

fn copy_rate(bench: &Bench) -> Result<f64> {
    Roof::memory(bench, &bench.upload(&uniform(1, bench.bytes as usize / 4, 0.0, 1.0))?)
}

fn peak_tflops(gpu: &GpuInfo) -> f64 {
    let lanes = if matches!(gpu.compute_capability, (7, _) | (8, 0) | (6, 0)) { 64 } else { 128 };
    f64::from(gpu.sms * lanes * 2) * f64::from(gpu.sm_clock_mhz) / 1e6
}

/// What one SM has to share out among its blocks.
struct Sm {
    threads: u32,
    blocks: u32,
    registers: u32,
    shared_bytes: u32,
    /// Shared memory that the driver takes for each block.
    reserved_bytes: u32,
}

impl Sm {
    fn of(bench: &Bench) -> Result<Self> {
        use Attribute::*;
        let get = |attribute| bench.gpu.attribute(attribute);
        Ok(Self {
            threads: get(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR)?,
            blocks: get(CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR)?,
            registers: get(CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR)?,
            shared_bytes: get(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR)?,
            reserved_bytes: get(CU_DEVICE_ATTRIBUTE_RESERVED_SHARED_MEMORY_PER_BLOCK)?,
        })
    }

    /// How many blocks fit, for `threads` threads of `registers` registers each.
    fn fits(&self, threads: u32, registers: u32, shared_bytes: u32) -> u32 {
        // An SM has four quarters. Each gives its warps registers, 256 at a time.
        let warps = 4 * (self.registers / 4 / (32 * registers).next_multiple_of(256));
        let shared = (shared_bytes + self.reserved_bytes).next_multiple_of(128).max(1);
        let by_threads = (self.threads / 32).min(warps) / threads.div_ceil(32);
        by_threads.min(self.blocks).min(self.shared_bytes / shared)
    }
}

/// Works out a launch's occupancy, and holds that against the driver's answer.
fn occupancy(
    bench: &Bench,
    kernel: &'static str,
    threads: u32,
    shared_bytes: u32,
) -> Result<Figure> {
    let (sm, kernel) = (Sm::of(bench)?, bench.kernel(kernel)?);
    let ours = sm.fits(threads, kernel.registers()?, kernel.static_shared_bytes()? + shared_bytes);
    let drivers = kernel.blocks_per_sm(Shape { shared_bytes, ..Shape::line(1, threads) })?;
    verify(ours == drivers, format!("we count {ours} blocks on an SM, and the driver {drivers}"))?;
    Ok(Figure::new(drivers * threads, "threads").out_of(sm.threads.into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_resource_can_limit_the_blocks_on_an_sm() {
        let (shared_bytes, reserved_bytes) = (228 << 10, 1024);
        let sm = Sm { threads: 2048, blocks: 32, registers: 65536, shared_bytes, reserved_bytes };
        assert_eq!(sm.fits(256, 32, 0), 8);
        assert_eq!(sm.fits(32, 32, 0), 32);
        assert_eq!(sm.fits(256, 33, 0), 6);
        assert_eq!(sm.fits(256, 32, 57 << 10), 3);
    }
}
