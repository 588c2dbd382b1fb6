//! NCCL's allocator, and registration.

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::sync::{Arc, Mutex};

use gpulab_runtime::{DeviceMemory, Gpu, Guest, IpcHandle};

use super::Out;
use crate::real::real;
use crate::served::{self, Handle};
use crate::status::require;
use crate::{group, lock, settings};

/// The flag by which ranks promise to use a window at the same offsets.
const SYMMETRIC: c_int = 1;

/// What `ncclMemAlloc` has given out. A window holds its allocation until the peers have closed it.
static ALLOCATIONS: Mutex<BTreeMap<u64, Arc<DeviceMemory>>> = Mutex::new(BTreeMap::new());

fn allocation_at(address: u64) -> Option<Arc<DeviceMemory>> {
    let all = lock(&ALLOCATIONS);
    let (start, memory) = all.range(..=address).next_back()?;
    (address - start < memory.bytes() as u64).then(|| memory.clone())
}

exports! {
    fn ncclMemAlloc(address: Out<u64>, bytes: usize) |forward| {
        if settings::get()?.forwards_all().is_some() {
            return forward();
        }
        address.set(0)?;
        let (_guest, gpu) = (Guest::enter()?, Gpu::open(Gpu::current_ordinal()?)?);
        let whole_blocks = bytes.max(1).checked_next_multiple_of(IpcHandle::BLOCK).unwrap_or(bytes);
        let memory = DeviceMemory::new(&gpu, whole_blocks)?;
        address.set(memory.address())?;
        lock(&ALLOCATIONS).insert(memory.address(), memory.into());
        Ok(())
    }

    fn ncclMemFree(address: u64) |forward| {
        let ours = lock(&ALLOCATIONS).remove(&address);
        if ours.is_some() || address == 0 { Ok(()) } else { forward() }
    }

    // A rank does this alone, so its peers cannot count on it, and the buffer stays ordinary.
    fn ncclCommRegister(comm: Handle, address: u64, bytes: usize, handle: Out<Handle>) |forward| {
        served::get(comm)?.map_or_else(forward, |_| handle.set(served::new_handle()))
    }

    fn ncclCommDeregister(comm: Handle, handle: Handle) |forward| {
        served::get(comm)?.map_or_else(forward, |_| Ok(()))
    }

    fn ncclCommWindowRegister(
        comm: Handle, address: u64, bytes: usize, window: Out<Handle>, flags: c_int,
    ) |forward| {
        let (allocation, handle) = (allocation_at(address), served::new_handle());
        let Some(served) = served::get(comm)? else {
            // The real NCCL maps only its own allocations, and says so with a null window.
            return if allocation.is_some() { window.set(0) } else { forward() };
        };
        require!(address != 0 && bytes > 0, "a window cannot be empty");
        window.set(handle)?;
        group::set_up(comm, move || {
            let mut state = lock(&served.state);
            let promised = !state.comm.share(&(flags & SYMMETRIC))?.contains(&0);
            let buffer = if promised { state.comm.register(address, bytes, allocation)? } else { None };
            state.windows.insert(handle, buffer);
            Ok(())
        })
    }

    fn ncclCommWindowDeregister(comm: Handle, window: Handle) |forward| {
        let served = if window == 0 { return Ok(()) } else { served::get(comm)? };
        let Some(served) = served else { return forward() };
        group::set_up(comm, move || {
            let mut state = lock(&served.state);
            // Calls that are queued may still reach into the peers' pieces.
            _ = state.comm.finish();
            require!(state.windows.remove(&window).is_some(), "there is no such window");
            Ok(())
        })
    }
}
