//! The GPU as a [`Thread`], and the kernels' entry points.

#![allow(dead_code, unused_imports, unused_macros, reason = "each PTX module uses a part")]

use super::call::DevComm;
use super::direct::{self, Direct};
use super::executor::Run;
use super::p2p::{self, SendRecv};
use super::pattern::Pattern;
use super::shots::Shot;
use super::staged::{self, Staged};
use super::{Address, MAX_GPU_RANKS, MAX_THREADS, Pack, Table, Thread, any, reduce};
use crate::device::tables::{self, Parameter};
use crate::device::{flag, grid, launch_bounds, memory, nanoseconds, thread};
use crate::{declare_tables, parameter};

#[derive(Clone, Copy)]
struct Gpu;

/// Implements methods by functions of the device vocabulary.
macro_rules! forward {
    ($($(@$unsafe:tt)? $method:ident($($name:ident: $type:ty),*) $(-> $result:ty)? = $to:path;)*) => {$(
        #[inline(always)]
        #[allow(unsafe_op_in_unsafe_fn, reason = "the conditions are the same")]
        $($unsafe)? fn $method(self, $($name: $type),*) $(-> $result)? {
            $to($($name),*)
        }
    )*};
}

impl Thread for Gpu {
    const WARP: u32 = thread::WARP;
    /// About a millisecond. The abort word is across PCIe, so a look is slow.
    const POLLS_PER_LOOK: u32 = 4096;

    forward! {
        index() -> u32 = thread::index;
        threads() -> u32 = thread::threads;
        block() -> u32 = thread::block;
        blocks() -> u32 = thread::blocks;
        sync(barrier: u32, count: u32, vote: bool) -> bool = thread::sync_and_vote;
        nanoseconds() -> u64 = nanoseconds;
        @unsafe load(at: Address) -> Pack = memory::load;
        @unsafe store(at: Address, pack: Pack) = memory::store;
        @unsafe load_acquire(at: Address) -> u64 = flag::load_acquire;
        @unsafe store_release(at: Address, value: u64) = flag::store_release;
        @unsafe store_relaxed(at: Address, value: u64) = flag::store_relaxed;
        @unsafe load_pair(at: Address) -> [u64; 2] = flag::load_pair;
        @unsafe store_pair(at: Address, words: [u64; 2]) = flag::store_pair;
        @unsafe load_shared(at: u32) -> Pack = tables::load;
        @unsafe store_shared(at: u32, pack: Pack) = tables::store;
    }

    #[inline(always)]
    unsafe fn idle(self, _: Address, _: u64) {}

    #[cfg(target_feature = "sm_80")]
    forward! {
        policy(streams: bool) -> u64 = memory::eviction;
        @unsafe load_with(at: Address, policy: u64) -> Pack = memory::load_with;
        @unsafe store_with(at: Address, pack: Pack, policy: u64) = memory::store_with;
    }

    #[cfg(target_feature = "sm_90")]
    #[inline(always)]
    fn admit_next(self) {
        grid::admit_next();
    }
}

impl Table for Parameter {
    #[inline(always)]
    unsafe fn word(self, index: u32) -> u64 {
        // SAFETY: the conditions are the same.
        unsafe { Parameter::word(self, index) }
    }
}

/// Declares one kernel. All take the `DevComm`, the links, and then the arguments of their own.
macro_rules! kernel {
    ($name:ident($call:ident: $type:ty $(, $table:ident: $words:expr)?) = $method:ident::<$reducer:ty>) => {
        #[unsafe(no_mangle)]
        #[expect(improper_ctypes_definitions, reason = "PTX, unlike C, passes arrays by value")]
        unsafe extern "ptx-kernel" fn $name(
            comm: DevComm,
            _links: [u64; 2 * MAX_GPU_RANKS],
            $call: $type,
            $($table: [u64; $words],)?
        ) {
            launch_bounds::<MAX_THREADS, 1>();
            #[cfg(target_feature = "sm_90")]
            grid::wait_for_previous();
            // SAFETY: the host vouches for the launch. A stopped call has told it so already.
            unsafe {
                $(let ($table, _) = (parameter!($name, 3), $table);)?
                _ = $call.$method::<Gpu, $reducer>(Gpu, comm, parameter!($name, 1) $(, $table)?);
            }
        }
    };
}

/// Declares a module's kernels, all with one reducer.
macro_rules! kernels {
    ($module:ident = $name:literal, $reducer:ty) => {
        #[cfg(module = $name)]
        mod $module {
            use super::*;
            declare_tables!();
            kernel!(by_packets(run: Run) = by_packets::<$reducer>);
            kernel!(by_queues(run: Run) = by_queues::<$reducer>);
            kernel!(one_shot(shot: Shot) = one::<$reducer>);
            kernel!(two_shot(shot: Shot) = two::<$reducer>);
            kernel!(staged(staged: Staged, table: staged::TABLE_WORDS) = run::<$reducer>);
            kernel!(direct(direct: Direct, table: direct::TABLE_WORDS) = run::<$reducer>);
        }
    };
}

kernels!(float = "collective_float", reduce::SumF32);
kernels!(float_hopper = "collective_float_hopper", reduce::SumF32);
kernels!(bfloat16 = "collective_bfloat16", reduce::SumBf16);
kernels!(bfloat16_ampere = "collective_bfloat16_ampere", reduce::SumBf16);
kernels!(bfloat16_hopper = "collective_bfloat16_hopper", reduce::SumBf16);
kernels!(half = "collective_half", reduce::SumF16);
kernels!(others = "collective_any", any::Any);

#[cfg(module = "collective_p2p")]
kernel!(send_recv(messages: SendRecv, table: p2p::TABLE_WORDS) = run::<reduce::SumF32>);

#[cfg(module = "collective_pattern")]
#[unsafe(no_mangle)]
unsafe extern "ptx-kernel" fn pattern(pattern: Pattern) {
    let first = Gpu.block() * Gpu.threads() + Gpu.index();
    // SAFETY: the host vouches for the launch.
    unsafe { pattern.run(first.into(), (Gpu.blocks() * Gpu.threads()).into()) }
}

/// Holds a stream for a while, to put ranks out of step.
#[cfg(module = "collective_pattern")]
#[unsafe(no_mangle)]
unsafe extern "ptx-kernel" fn dawdle(duration_ns: u64) {
    let end = nanoseconds() + duration_ns;
    while nanoseconds() < end {}
}
