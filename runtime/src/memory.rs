//! Memory that kernels, peers and copy engines can reach.
//!
//! Allocating and freeing can wait for running kernels. Do both while no kernel waits for a
//! partner that has yet to be launched.

use std::ptr::NonNull;
use std::sync::atomic::AtomicU64;

use cudarc::driver::sys::{self, CUresult};

use crate::error::check;
use crate::{Error, Gpu, Result};

/// Memory on a GPU. Unlike pooled memory, it is open to every peer that has access enabled.
#[derive(Debug)]
pub struct DeviceMemory {
    gpu: Gpu,
    address: u64,
    bytes: usize,
}

impl DeviceMemory {
    /// Allocates `bytes`, with undefined contents.
    pub fn new(gpu: &Gpu, bytes: usize) -> Result<Self> {
        gpu.bind()?;
        let mut address = 0;
        // SAFETY: writes one address, which `drop` frees.
        match unsafe { sys::cuMemAlloc_v2(&mut address, bytes.max(1)) } {
            CUresult::CUDA_ERROR_OUT_OF_MEMORY => {
                Err(Error::OutOfMemory { gpu: gpu.ordinal(), bytes, free: gpu.free_memory()? })
            }
            status => check("cuMemAlloc", status),
        }?;
        Ok(Self { gpu: gpu.clone(), address, bytes })
    }

    /// Where it starts, for this GPU and for its peers alike.
    pub fn address(&self) -> u64 {
        self.address
    }

    /// Its size.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// The GPU that holds it.
    pub fn gpu(&self) -> &Gpu {
        &self.gpu
    }
}

impl Drop for DeviceMemory {
    fn drop(&mut self) {
        // SAFETY: the allocation is ours, and the driver lets queued work finish first.
        self.gpu.release(|| unsafe { cu!(cuMemFree_v2(self.address)) });
    }
}

/// Page-locked host memory, mapped into every GPU's address space.
#[derive(Debug)]
pub struct PinnedMemory {
    gpu: Gpu,
    host: NonNull<u8>,
    address: u64,
    bytes: usize,
}

// SAFETY: it owns its allocation, and shared access goes through atomics.
unsafe impl Send for PinnedMemory {}
// SAFETY: as above.
unsafe impl Sync for PinnedMemory {}

impl PinnedMemory {
    /// Allocates `bytes` of zeros, on the calling thread's NUMA node.
    pub fn new(gpu: &Gpu, bytes: usize) -> Result<Self> {
        Self::with_flags(gpu, bytes, 0)
    }

    /// As [`PinnedMemory::new`], but outside the CPU's caches: slow for it to read.
    pub fn write_combined(gpu: &Gpu, bytes: usize) -> Result<Self> {
        Self::with_flags(gpu, bytes, sys::CU_MEMHOSTALLOC_WRITECOMBINED)
    }

    fn with_flags(gpu: &Gpu, bytes: usize, flags: u32) -> Result<Self> {
        gpu.bind()?;
        let flags = flags | sys::CU_MEMHOSTALLOC_PORTABLE | sys::CU_MEMHOSTALLOC_DEVICEMAP;
        let (mut host, mut address) = (std::ptr::null_mut(), 0);
        // SAFETY: on success `host` points to `bytes` of our own, which `drop` frees.
        let host = unsafe {
            cu!(cuMemHostAlloc(&mut host, bytes.max(1), flags))?;
            cu!(cuMemHostGetDevicePointer_v2(&mut address, host, 0))?;
            host.write_bytes(0, bytes);
            NonNull::new_unchecked(host.cast())
        };
        Ok(Self { gpu: gpu.clone(), host, address, bytes })
    }

    /// Where it starts, for kernels and copies.
    pub fn address(&self) -> u64 {
        self.address
    }

    /// Its size.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// The contents as words, which a running kernel may be using too.
    pub fn words(&self) -> &[AtomicU64] {
        // SAFETY: the allocation is page-aligned, initialised, and lives as long as `self`.
        unsafe { std::slice::from_raw_parts(self.host.as_ptr().cast(), self.bytes / 8) }
    }

    /// The contents as bytes.
    pub fn as_mut_slice(&mut self) -> &mut [u8] {
        // SAFETY: as for `words`; whoever queues GPU work on it promises to wait for that work.
        unsafe { std::slice::from_raw_parts_mut(self.host.as_ptr(), self.bytes) }
    }
}

impl Drop for PinnedMemory {
    fn drop(&mut self) {
        let host = self.host.as_ptr().cast();
        // SAFETY: the allocation is ours, and the driver lets queued work finish first.
        self.gpu.release(|| unsafe { cu!(cuMemFreeHost(host)) });
    }
}

/// Memory whose pages the driver moves to whichever processor touches them.
#[derive(Debug)]
pub struct ManagedMemory(DeviceMemory);

impl ManagedMemory {
    /// Allocates `bytes` of zeros, which start out on the host.
    pub fn new(gpu: &Gpu, bytes: usize) -> Result<Self> {
        gpu.bind()?;
        let (mut address, flags) = (0, sys::CUmemAttach_flags::CU_MEM_ATTACH_GLOBAL);
        // SAFETY: on success `address` is `bytes` of our own, freed as device memory is.
        unsafe {
            cu!(cuMemAllocManaged(&mut address, bytes.max(1), flags as u32))?;
            (address as *mut u8).write_bytes(0, bytes);
        }
        Ok(Self(DeviceMemory { gpu: gpu.clone(), address, bytes }))
    }

    /// Where it starts, for the CPU and GPUs alike.
    pub fn address(&self) -> u64 {
        self.0.address
    }

    /// The contents as bytes. Some GPUs allow this only while they run no kernel.
    pub fn as_mut_slice(&mut self) -> &mut [u8] {
        // SAFETY: the allocation is initialised, and whoever queues GPU work on it waits for that.
        unsafe { std::slice::from_raw_parts_mut(self.0.address as *mut u8, self.0.bytes) }
    }
}
