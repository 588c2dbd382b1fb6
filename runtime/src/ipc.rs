//! Device memory of another process on the same host, by CUDA IPC.

use cudarc::driver::sys::{CUipcMem_flags, CUipcMemHandle, CUresult};
use serde::{Deserialize, Serialize};

use crate::error::check;
use crate::{Gpu, Result};

/// What another process needs to open an allocation.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct IpcHandle {
    allocation: [u64; 8],
    offset: u64,
}

impl IpcHandle {
    /// The driver carves smaller allocations out of blocks of this size, and a handle opens a whole
    /// block. So share only multiples of it.
    pub const BLOCK: usize = 2 << 20;

    /// The handle of the allocation that holds `bytes` at `address`, which must not be freed until
    /// every process has closed it. Memory from a pool or from `cuMemMap` has none.
    pub fn of(gpu: &Gpu, address: u64, bytes: usize) -> Result<Self> {
        gpu.bind()?;
        let (mut start, mut size, mut handle) = (0, 0, CUipcMemHandle { reserved: [0; 64] });
        // SAFETY: each call writes its results, and checks the address that it is given.
        unsafe {
            cu!(cuMemGetAddressRange_v2(&mut start, &mut size, address))?;
            cu!(cuIpcGetMemHandle(&mut handle, start))?;
        }
        let offset = address - start;
        if bytes > size - offset as usize {
            check("cuIpcGetMemHandle", CUresult::CUDA_ERROR_INVALID_VALUE)?;
        }
        Ok(Self { allocation: bytemuck::cast(handle.reserved), offset })
    }
}

/// Another process's allocation, within reach of one of our GPUs.
#[derive(Debug)]
pub struct IpcMemory {
    gpu: Gpu,
    start: u64,
    offset: u64,
}

impl IpcMemory {
    /// Opens it for kernels on `gpu`, which fails if that has no peer access to its GPU.
    pub fn open(gpu: &Gpu, handle: IpcHandle) -> Result<Self> {
        gpu.bind()?;
        let IpcHandle { allocation, offset } = handle;
        let (mut start, handle) = (0, CUipcMemHandle { reserved: bytemuck::cast(allocation) });
        let flags = CUipcMem_flags::CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS as u32;
        // SAFETY: writes one address, which `drop` closes.
        unsafe { cu!(cuIpcOpenMemHandle_v2(&mut start, handle, flags))? };
        Ok(Self { gpu: gpu.clone(), start, offset })
    }

    /// Where it starts in this process, which is not where it does in its owner.
    pub fn address(&self) -> u64 {
        self.start + self.offset
    }
}

impl Drop for IpcMemory {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and whoever queued work on it has waited for that.
        self.gpu.release(|| unsafe { cu!(cuIpcCloseMemHandle(self.start)) });
    }
}
