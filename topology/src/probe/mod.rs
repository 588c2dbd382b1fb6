//! Looking at the machine that we run on.
//!
//! [`nvml`] and [`sysfs`] only gather facts, each of which may be missing. [`interpret`] joins them
//! with CUDA's, and touches nothing outside.

mod health;
mod interpret;
mod monitor;
mod nvml;
mod sysfs;

pub use health::{Counter, Health, Watch};
pub use monitor::{Monitor, Reading, Throttle};
pub use sysfs::system_path;

use crate::Topology;

/// What CUDA says of one GPU. This crate does not call CUDA, which can fail while NVML works.
#[derive(Clone, Debug, Default)]
pub struct CudaGpu {
    /// The product name.
    pub name: String,
    /// As nvidia-smi prints it.
    pub uuid: String,
    /// Its PCI address.
    pub pci: String,
    /// Major and minor version.
    pub compute_capability: (u32, u32),
    /// Whether it shares the CPU's memory.
    pub integrated: bool,
    /// For each of CUDA's GPUs, whether this one can reach its memory.
    pub peer_access: Vec<Option<bool>>,
    /// For each of CUDA's GPUs, whether this one has native atomics on its memory.
    pub peer_atomics: Vec<Option<bool>>,
}

/// This machine, given CUDA's GPUs in CUDA's order. Any of the three sources may be absent.
pub fn probe(cuda: &[CudaGpu]) -> Topology {
    let nvml = nvml::gather();
    let from_cuda = cuda.iter().filter_map(|gpu| gpu.pci.parse().ok());
    let sysfs = sysfs::gather(nvml.gpus.iter().filter_map(|gpu| gpu.pci).chain(from_cuda));
    interpret::interpret(&nvml, &sysfs, cuda)
}
