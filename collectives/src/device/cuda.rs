//! A rank on a GPU.

use std::collections::HashMap;
use std::time::Duration;

use gpulab_kernels::collective::direct::TABLE_WORDS;
use gpulab_kernels::collective::pattern::Pattern;
use gpulab_kernels::collective::{self as kernels, MAX_GPU_RANKS};
use gpulab_runtime::{Argument, DeviceMemory, Gpu, Kernel, Module, PinnedMemory, Shape, Stream};

use super::{Blocks, Device, Kernels, Launch, Memory, Work};
use crate::Result;

pub(crate) struct Cuda {
    stream: Stream,
    kernels: HashMap<(Kernels, &'static str), Kernel>,
}

impl Cuda {
    pub fn new(gpu: &Gpu) -> Result<Self> {
        Ok(Self { stream: Stream::new(gpu)?, kernels: HashMap::new() })
    }
}

impl Device for Cuda {
    fn alloc(&self, bytes: usize) -> Result<Memory> {
        zeros(&self.stream, bytes).map(Memory::Device)
    }

    fn alloc_on_host(&self, bytes: usize) -> Result<Memory> {
        Ok(Memory::Pinned(PinnedMemory::new(self.stream.gpu(), bytes)?))
    }

    fn load(&mut self, set: Kernels) -> Result<()> {
        let names = match set {
            Kernels::Pattern => &["pattern", "dawdle"][..],
            _ => &["by_packets", "by_queues", "one_shot", "two_shot", "direct"],
        };
        if self.kernels.contains_key(&(set, names[0])) {
            return Ok(());
        }
        let (generation, _) = self.stream.gpu().info().compute_capability;
        let (ptx, starts_early) = match (set, generation) {
            (Kernels::Float, 9..) => (kernels::FLOAT_HOPPER, true),
            (Kernels::Float, _) => (kernels::FLOAT, false),
            (Kernels::Bfloat16, 9..) => (kernels::BFLOAT16_HOPPER, true),
            (Kernels::Bfloat16, 8) => (kernels::BFLOAT16_AMPERE, false),
            (Kernels::Bfloat16, _) => (kernels::BFLOAT16, false),
            (Kernels::Half, _) => (kernels::HALF, false),
            (Kernels::Any, _) => (kernels::ANY, false),
            (Kernels::Pattern, _) => (kernels::PATTERN, false),
        };
        let module = Module::load(self.stream.gpu(), ptx)?;
        for name in names {
            let mut kernel = module.kernel(name)?;
            if starts_early {
                // SAFETY: every kernel of the Hopper modules begins with that wait.
                kernel = unsafe { kernel.starting_early() }?;
            }
            self.kernels.insert((set, name), kernel);
        }
        Ok(())
    }

    fn synchronize(&self, patience: Duration) -> Result<()> {
        Ok(self.stream.synchronize(patience)?)
    }

    fn stream(&self) -> Option<&Stream> {
        Some(&self.stream)
    }

    unsafe fn copy(&self, to: u64, from: u64, bytes: usize) -> Result<()> {
        // SAFETY: the caller vouches for both ranges.
        Ok(unsafe { self.stream.copy(to, from, bytes) }?)
    }

    unsafe fn launch(&self, launch: &Launch) -> Result<()> {
        let Launch { seat, links, shape: Blocks { count, threads, shared_bytes }, ref work } =
            *launch;
        let links: [u64; 2 * MAX_GPU_RANKS] = padded(links);
        let table: [u64; TABLE_WORDS];
        let (name, own): (_, &[&dyn Argument]) = match work {
            Work::Packets(run) => ("by_packets", &[run]),
            Work::Queues(run) => ("by_queues", &[run]),
            Work::OneShot(shot) => ("one_shot", &[shot]),
            Work::TwoShot(shot) => ("two_shot", &[shot]),
            Work::Direct(direct, words) => {
                table = padded(words);
                ("direct", &[direct, &table])
            }
        };
        let kernel = &self.kernels[&(Kernels::of(seat.reduction), name)];
        let shape = Shape { shared_bytes, ..Shape::line(count, threads) };
        let arguments = [&[&seat as &dyn Argument, &links], own].concat();
        // SAFETY: these are the kernel's parameters, and the caller vouches for their values.
        Ok(unsafe { self.stream.launch(kernel, shape, &arguments) }?)
    }

    unsafe fn pattern(&self, pattern: Pattern) -> Result<()> {
        const THREADS: u32 = 256;
        let most = u64::from(8 * self.stream.gpu().info().sms);
        let blocks = pattern.elements.div_ceil(THREADS.into()).clamp(1, most) as u32;
        let kernel = &self.kernels[&(Kernels::Pattern, "pattern")];
        // SAFETY: this is the kernel's parameter, and the caller vouches for its value.
        Ok(unsafe { self.stream.launch(kernel, Shape::line(blocks, THREADS), &[&pattern]) }?)
    }

    fn dawdle(&self, duration: Duration) -> Result<()> {
        let (kernel, nanoseconds) =
            (&self.kernels[&(Kernels::Pattern, "dawdle")], duration.as_nanos() as u64);
        // SAFETY: this is the kernel's parameter, and it touches no memory.
        Ok(unsafe { self.stream.launch(kernel, Shape::line(1, 1), &[&nanoseconds]) }?)
    }
}

/// Allocates zeros on a stream's GPU.
pub(crate) fn zeros(stream: &Stream, bytes: usize) -> Result<DeviceMemory> {
    let memory = DeviceMemory::new(stream.gpu(), bytes)?;
    stream.fill(&memory, 0)?;
    stream.synchronize(Stream::PATIENCE)?;
    Ok(memory)
}

fn padded<const N: usize>(words: &[u64]) -> [u64; N] {
    let mut array = [0; N];
    array[..words.len()].copy_from_slice(words);
    array
}
