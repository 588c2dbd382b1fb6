//! What a lab asks of a user's kernel, and loading one that meets it.
//!
//! The convention is cuda-oxide's: each slice is two parameters, a pointer and a 64-bit length.

use anyhow::{Context, Result, bail, ensure};
use gpulab_runtime::libraries::nvrtc;
use gpulab_runtime::{Kernel, Module, Shape};
use itertools::Itertools;

use super::Submission;
use super::program::{Program, kernels_in};
use crate::exit::Exit;
use crate::lab::kernel::harness::{Arg, Bench, Plan, Size, grid};

/// The compute capability to compile for when there is no GPU, so that mistakes still show.
const WITHOUT_GPU: (u32, u32) = (8, 0);

/// A kernel takes the ladder's inputs, its output, and then the extents of a matrix problem.
pub struct Contract {
    pub(super) starter: &'static str,
    pub(super) name: &'static str,
    slices: usize,
    /// How many of rows, columns and terms follow the slices.
    extents: usize,
    pub(super) block: [u32; 2],
    pub(super) tile: [u32; 2],
    /// Whether it adds to an output that starts as zeros.
    adds: bool,
}

/// A kernel that meets its contract, on the GPU.
pub struct Loaded {
    kernel: Kernel,
    block: [u32; 2],
    tile: [u32; 2],
}

impl Contract {
    /// For arrays, in blocks of 256 threads that take `tile` elements each.
    pub const fn line(starter: &'static str, name: &'static str, slices: usize, tile: u32) -> Self {
        Self { starter, name, slices, extents: 0, block: [256, 1], tile: [tile, 1], adds: false }
    }

    /// For one matrix, in blocks of 32 x 8 threads that take 32 columns of `rows` rows each.
    pub const fn plane(starter: &'static str, name: &'static str, rows: u32) -> Self {
        Self { extents: 2, block: [32, 8], tile: [32, rows], ..Self::line(starter, name, 2, 0) }
    }

    /// For a matrix product, in blocks of 16 x 16 threads with one output each.
    pub const fn product(starter: &'static str, name: &'static str) -> Self {
        Self { extents: 3, block: [16, 16], tile: [16, 16], ..Self::line(starter, name, 3, 0) }
    }

    pub const fn adding(self) -> Self {
        Self { adds: true, ..self }
    }

    pub fn plan(&self, plan: &mut Plan, Loaded { kernel, block, tile }: &Loaded) {
        let Size { x, y, z } = plan.size;
        let longs = plan.slices().flat_map(|slice| [slice.address, slice.len]).collect_vec();
        let extents = [y, x, z];
        let words = extents.iter().take(self.extents).map(|word| word as &dyn Arg);
        let args = longs.iter().map(|long| long as &dyn Arg).chain(words).collect_vec();
        if self.adds {
            plan.clear(plan.output());
        }
        plan.launch(
            kernel,
            Shape { threads: [block[0], block[1], 1], ..grid([x, y], *tile) },
            &args,
        );
    }

    pub fn load_starter(&self, bench: &Bench) -> Result<Loaded> {
        let (file, program) = (format!("{}.cu", self.name), Program::Source(self.starter.into()));
        let starter = Submission { file, program, block: self.block, tile: self.tile };
        starter.load(self, Some(bench))?.context("the starter was not loaded")
    }

    /// Refuses a kernel whose parameters do not have these sizes.
    fn accept(&self, kernel: &str, found: &[usize]) -> Result<()> {
        let wanted = [vec![8; 2 * self.slices], vec![4; self.extents]].concat();
        let from_name = self.starter.split_once("__global__ void ").map_or("", |(_, rest)| rest);
        let signature = from_name.split(" {").take(1).flat_map(str::split_whitespace);
        ensure!(
            found == wanted,
            "the parameters of {kernel} take {found:?} bytes, not {wanted:?} as in\n  {}",
            signature.format(" ")
        );
        Ok(())
    }

    /// The kernel in some PTX that has the lab's name, or else its only one.
    fn choose(&self, ptx: &str) -> Result<String> {
        let kernels = kernels_in(ptx);
        let only = kernels.iter().exactly_one().ok();
        let Some((name, sizes)) = kernels.iter().find(|(name, _)| name == self.name).or(only)
        else {
            let names = kernels.iter().map(|(name, _)| name).collect_vec();
            bail!(
                "it needs one kernel, or an extern \"C\" one called {}, and has {names:?}",
                self.name
            );
        };
        self.accept(name, sizes).map(|()| name.clone())
    }
}

impl Submission {
    /// Compiles the kernel and checks its signature. With a GPU, it loads it too.
    pub fn load(&self, contract: &Contract, bench: Option<&Bench>) -> Result<Option<Loaded>> {
        let in_file = || self.file.clone();
        let (name, image) = match &self.program {
            Program::Source(source) => {
                let target = bench.map_or(WITHOUT_GPU, |bench| bench.gpu.info().compute_capability);
                let compiled = nvrtc::compile(source, &self.file, target)?;
                (contract.choose(&compiled.ptx).with_context(in_file)?, compiled.cubin)
            }
            Program::Ptx(ptx) => (contract.choose(ptx).with_context(in_file)?, ptx.clone().into()),
            Program::Cubin(cubin) => (contract.name.into(), cubin.clone()),
        };
        let Some(bench) = bench else { return Ok(None) };
        // SAFETY: a user's cubin may be cut short, which is why this runs in a worker.
        let module = unsafe { Module::load_image(&bench.gpu, &self.file, &image) };
        let kernel = module.map_err(|error| Exit::Usage.because(error))?.kernel(&name);
        let kernel =
            kernel.ok().with_context(|| format!("{} has no kernel called {name}", self.file))?;
        if let Program::Cubin(_) = self.program {
            let sizes = kernel.parameter_sizes()?;
            let sizes =
                sizes.context("a cubin's signature can be checked only from CUDA 12.4 on")?;
            contract.accept(&name, &sizes).with_context(in_file)?;
        }
        Ok(Some(Loaded { kernel, block: self.block, tile: self.tile }))
    }
}
