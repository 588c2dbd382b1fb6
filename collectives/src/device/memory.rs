//! One allocation, of whichever kind.

use std::alloc::{self, Layout};
use std::any::Any;
use std::ptr::NonNull;
use std::sync::Arc;

use gpulab_runtime::{DeviceMemory, IpcMemory, PinnedMemory, nccl};

use crate::{Error, Result};

#[derive(Debug)]
pub(crate) enum Memory {
    Device(DeviceMemory),
    Pinned(PinnedMemory),
    Nccl(nccl::Memory),
    Heap(Heap),
    /// The caller's, or ours and open to other processes, with whatever keeps it alive.
    Borrowed {
        address: u64,
        _owner: Box<dyn Any + Send + Sync>,
    },
    /// Held by every rank of this process that uses it.
    Shared(Arc<Self>),
    /// Another process's, and open to us.
    Imported(IpcMemory),
    /// Another process's, and out of reach.
    Elsewhere,
}

impl Memory {
    pub fn address(&self) -> u64 {
        match self {
            Self::Device(memory) => memory.address(),
            Self::Pinned(memory) => memory.address(),
            Self::Nccl(memory) => memory.address(),
            Self::Heap(memory) => memory.start.as_ptr() as u64,
            Self::Borrowed { address, .. } => *address,
            Self::Shared(memory) => memory.address(),
            Self::Imported(memory) => memory.address(),
            Self::Elsewhere => 0,
        }
    }

    /// Its words. There are none if the CPU cannot reach it.
    pub fn words(&self) -> &[std::sync::atomic::AtomicU64] {
        match self {
            Self::Pinned(memory) => memory.words(),
            // SAFETY: the allocation is aligned, initialised, and lives as long as `self`.
            Self::Heap(heap) => unsafe {
                std::slice::from_raw_parts(heap.start.as_ptr().cast(), heap.layout.size() / 8)
            },
            _ => &[],
        }
    }
}

/// Zeros that cost nothing until they are touched. Unlike a `Vec`, it lends no references.
#[derive(Debug)]
pub(crate) struct Heap {
    start: NonNull<u8>,
    layout: Layout,
}

// SAFETY: it owns its allocation, and only hands out the address.
unsafe impl Send for Heap {}
// SAFETY: as above.
unsafe impl Sync for Heap {}

impl Heap {
    pub fn new(bytes: usize) -> Result<Self> {
        let refusal = || Error::Invalid(format!("the host cannot allocate {bytes} bytes"));
        let layout = Layout::from_size_align(bytes.max(1), 16).map_err(|_| refusal())?;
        // SAFETY: the size is not zero.
        let start = NonNull::new(unsafe { alloc::alloc_zeroed(layout) }).ok_or_else(refusal)?;
        Ok(Self { start, layout })
    }
}

impl Drop for Heap {
    fn drop(&mut self) {
        // SAFETY: this is the allocation and its layout.
        unsafe { alloc::dealloc(self.start.as_ptr(), self.layout) }
    }
}
