//! NCCL communicators and buffers. The library is optional, so call [`version`] before all else.
//!
//! NCCL's calls block with no deadline. Make them in a process that somebody else can end.

use std::ffi::{CStr, c_void};
use std::ptr;

use cudarc::nccl::sys::{self, ncclResult_t};

pub use self::communicator::{Aborter, Collective, Communicator, Message};
use crate::{Error, Gpu, Result};

/// Calls an NCCL function, if this version has it.
macro_rules! nccl {
    ($function:ident($($argument:expr),* $(,)?)) => {
        require(stringify!($function))
            .and_then(|()| check(stringify!($function), sys::$function($($argument),*)))
    };
}

mod communicator;

/// The loaded library's version, as major, minor and patch. `None` if there is no NCCL.
pub fn version() -> Option<[u32; 3]> {
    let mut code = 0;
    // SAFETY: loading the library runs only its own initialisers; it then writes one integer.
    let found = unsafe { sys::is_culib_present() && nccl!(ncclGetVersion(&mut code)).is_ok() };
    found.then(|| [code / 10_000, code / 100 % 100, code % 100].map(|part| part as u32))
}

/// cudarc panics on a missing symbol, so each is looked up first.
fn require(call: &'static str) -> Result<()> {
    // SAFETY: the symbol is only looked for, not used.
    let found = unsafe { sys::culib().get::<*const c_void>(call.as_bytes()) };
    found.map(drop).map_err(|_| Error::Nccl { call, cause: "this NCCL is too old for it".into() })
}

fn check(call: &'static str, status: ncclResult_t) -> Result<()> {
    if status == ncclResult_t::ncclSuccess {
        return Ok(());
    }
    // SAFETY: both return static strings.
    let [kind, detail] = unsafe {
        [sys::ncclGetErrorString(status), sys::ncclGetLastError(ptr::null_mut())]
            .map(|text| CStr::from_ptr(text).to_string_lossy())
    };
    Err(Error::Nccl { call, cause: format!("{kind} {detail}").trim().into() })
}

/// What the ranks of one communicator meet by.
#[derive(Clone, Copy)]
pub struct Id(sys::ncclUniqueId);

impl Id {
    /// Makes a fresh one. With `NCCL_COMM_ID` set, every process makes the same.
    pub fn new() -> Result<Self> {
        let mut id = sys::ncclUniqueId { internal: [0; 128] };
        // SAFETY: writes one id.
        unsafe { nccl!(ncclGetUniqueId(&mut id))? };
        Ok(Self(id))
    }

    /// As it is sent to the other ranks.
    pub fn to_bytes(self) -> [u8; 128] {
        bytemuck::cast(self.0.internal)
    }

    /// The inverse.
    pub fn from_bytes(bytes: [u8; 128]) -> Self {
        Self(sys::ncclUniqueId { internal: bytemuck::cast(bytes) })
    }
}

/// Device memory from NCCL's allocator, which is the kind that it can register.
#[derive(Debug)]
pub struct Memory {
    gpu: Gpu,
    address: u64,
    bytes: usize,
}

impl Memory {
    /// Allocates `bytes`, with undefined contents.
    pub fn new(gpu: &Gpu, bytes: usize) -> Result<Self> {
        let (free, mut at) = (gpu.free_memory()?, ptr::null_mut());
        if bytes > free {
            return Err(Error::OutOfMemory { gpu: gpu.ordinal(), bytes, free });
        }
        // SAFETY: writes one address, which `drop` frees; `free_memory` has bound the context.
        unsafe { nccl!(ncclMemAlloc(&mut at, bytes))? };
        Ok(Self { gpu: gpu.clone(), address: at as u64, bytes })
    }

    /// Where it starts.
    pub fn address(&self) -> u64 {
        self.address
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        let at = self.address as *mut c_void;
        // SAFETY: the allocation is ours.
        self.gpu.release(|| unsafe { nccl!(ncclMemFree(at)) });
    }
}
