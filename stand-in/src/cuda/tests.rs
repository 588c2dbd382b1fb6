//! Each rule, kept and then broken. If these could not fail, nor could the tests that rely on them.

use std::ptr::null;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use cudarc::driver::sys::CUlaunchConfig;
use cudarc::driver::sys::CUresult::*;

use super::device::*;
use super::memory::*;
use super::module::*;
use super::stream::*;
use super::transfer::*;
use crate::{Machine, Wiring};

const PTX: &std::ffi::CStr = c".entry mine(.param .u32 n, .param .align 8 .b8 table[24]) {
    griddepcontrol.wait; }
.entry hasty() { ld.global.u32 %r1, [%rd1]; griddepcontrol.wait; }
.entry gate(.param .u64 a, .param .u64 b, .param .u64 c, .param .u64 d) {}";

fn one_thread(stream: &Stream, attributes: u32) -> CUlaunchConfig {
    CUlaunchConfig {
        gridDimX: 1,
        gridDimY: 1,
        gridDimZ: 1,
        blockDimX: 1,
        blockDimY: 1,
        blockDimZ: 1,
        sharedMemBytes: 0,
        hStream: std::ptr::from_ref(stream).cast_mut().cast(),
        attrs: std::ptr::null_mut(),
        numAttrs: attributes,
    }
}

#[test]
fn refuses_what_would_work_on_one_gpu_and_fail_on_two() {
    let machine = serde_json::to_string(&Machine::new(Wiring::CubeMesh, 8)).unwrap();
    let (mut memory, mut streams, mut events) = ([0; 2], [null(); 2], [null(); 2]);
    let (mut module, [mut mine, mut hasty, mut gate], mut word) = (null(), [null(); 3], 0);
    // SAFETY: this is the process's only test, and every handle is made before it is used.
    unsafe {
        std::env::set_var(Machine::VARIABLE, machine);
        assert_eq!(cuMemAlloc_v2(&mut word, 64), CUDA_ERROR_INVALID_CONTEXT);
        for gpu in [1, 0] {
            cuCtxSetCurrent(gpu + 1);
            cuMemAlloc_v2(&mut memory[gpu], 64);
            cuStreamCreate(&mut streams[gpu], 0);
            cuEventCreate(&mut events[gpu], 0);
        }
        let (streams, events) = (streams.map(|s| &*s), events.map(|e| &*e));
        cuModuleLoadDataEx(&mut module, PTX.as_ptr());
        cuModuleGetFunction(&mut mine, &*module, c"mine".as_ptr());
        cuModuleGetFunction(&mut hasty, &*module, c"hasty".as_ptr());
        cuModuleGetFunction(&mut gate, &*module, c"gate".as_ptr());
        let launch_with = |attributes,
                           kernel: *const Function,
                           stream,
                           arguments: &[*const u64]| {
            cuLaunchKernelEx(&one_thread(stream, attributes), &*kernel, arguments.as_ptr().cast())
        };
        let launch = |kernel, stream, arguments: &[_]| launch_with(0, kernel, stream, arguments);

        let table = [7, memory[0], memory[1] + 8];
        let arguments = [&0, table.as_ptr()];
        assert_eq!(launch(mine, streams[0], &arguments), CUDA_ERROR_ILLEGAL_ADDRESS);
        assert_eq!(cuCtxEnablePeerAccess(2, 0), CUDA_SUCCESS);
        assert_eq!(launch(mine, streams[0], &arguments), CUDA_SUCCESS);
        // Only a kernel that waits before it touches memory may start early.
        assert_eq!(launch_with(1, mine, streams[0], &arguments), CUDA_SUCCESS);
        assert_eq!(launch_with(1, hasty, streams[0], &[]), CUDA_ERROR_INVALID_VALUE);
        assert_eq!(cuCtxEnablePeerAccess(8, 0), CUDA_ERROR_PEER_ACCESS_UNSUPPORTED);

        assert_eq!(cuMemcpyAsync(memory[1], memory[0], 64, streams[0]), CUDA_SUCCESS);
        assert_eq!(cuMemcpyAsync(memory[1], memory[0], 65, streams[0]), CUDA_ERROR_INVALID_VALUE);
        assert_eq!(cuMemcpyAsync(memory[1], memory[0], 64, streams[1]), CUDA_ERROR_INVALID_CONTEXT);

        assert_eq!(cuEventRecord(events[0], Some(streams[0])), CUDA_SUCCESS);
        assert_eq!(cuEventRecord(events[1], Some(streams[0])), CUDA_ERROR_INVALID_HANDLE);
        assert_eq!(cuEventElapsedTime(&mut 0.0, events[0], events[1]), CUDA_ERROR_INVALID_HANDLE);

        cuMemHostAlloc(&mut word, 16, 0);
        assert_eq!(launch(gate, streams[0], &[&word, &1, &(word + 8), &u64::MAX]), CUDA_SUCCESS);
        assert_eq!(cuMemFree_v2(memory[0]), CUDA_ERROR_LAUNCH_TIMEOUT);
        AtomicU64::from_ptr(word as *mut u64).store(1, SeqCst);
        assert_eq!(cuMemFree_v2(memory[0]), CUDA_SUCCESS);

        // Peer access is one-way, and a kernel belongs to the GPU that loaded it.
        cuCtxSetCurrent(2);
        assert!(reaches(0, 1) && !reaches(1, 0));
        assert_eq!(launch(mine, streams[1], &arguments), CUDA_ERROR_INVALID_CONTEXT);
    }
}
