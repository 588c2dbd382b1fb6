//! Global memory in 16-byte units, the widest that one thread can move.
//!
//! Addresses are integers, never references: a reference promises that nobody else writes, and
//! the compiler may then use a cache that a peer's stores do not reach.

use core::arch::asm;

/// Loads 16 bytes, past the SM's own cache.
///
/// # Safety
/// `at` is 16-byte aligned global memory that this GPU may read.
#[inline(always)]
pub unsafe fn load(at: u64) -> [u32; 4] {
    let (a, b, c, d);
    // SAFETY: the caller vouches for the address.
    unsafe {
        asm!(
            "ld.global.cg.v4.u32 {{{}, {}, {}, {}}}, [{}];",
            out(reg32) a, out(reg32) b, out(reg32) c, out(reg32) d, in(reg64) at,
            options(nostack, readonly),
        );
    }
    [a, b, c, d]
}

/// Stores 16 bytes.
///
/// # Safety
/// `at` is 16-byte aligned global memory that this GPU may write.
#[inline(always)]
pub unsafe fn store(at: u64, [a, b, c, d]: [u32; 4]) {
    // SAFETY: the caller vouches for the address.
    unsafe {
        asm!(
            "st.global.v4.u32 [{}], {{{}, {}, {}, {}}};",
            in(reg64) at, in(reg32) a, in(reg32) b, in(reg32) c, in(reg32) d,
            options(nostack),
        );
    }
}

/// How soon the L2 cache may evict what an access brings in: first, if it `streams` through. This
/// and the accesses that take it need sm_80.
#[inline(always)]
pub fn eviction(streams: bool) -> u64 {
    let policy;
    // SAFETY: touches only registers. It is not `pure`, or it would be worked out for each access.
    unsafe {
        asm!(
            "{{ .reg .pred p; .reg .b64 first, normal; setp.ne.u32 p, {streams}, 0;",
            "createpolicy.fractional.L2::evict_first.b64 first;",
            "createpolicy.fractional.L2::evict_normal.b64 normal;",
            "selp.b64 {policy}, first, normal, p; }}",
            streams = in(reg32) u32::from(streams),
            policy = out(reg64) policy,
            options(nomem, nostack),
        );
    }
    policy
}

/// As [`load`], with an [`eviction`] policy.
///
/// # Safety
/// As for [`load`].
#[inline(always)]
pub unsafe fn load_with(at: u64, policy: u64) -> [u32; 4] {
    let (a, b, c, d);
    // SAFETY: the caller vouches for the address.
    unsafe {
        asm!(
            "ld.global.cg.L2::cache_hint.v4.u32 {{{}, {}, {}, {}}}, [{}], {};",
            out(reg32) a, out(reg32) b, out(reg32) c, out(reg32) d, in(reg64) at, in(reg64) policy,
            options(nostack, readonly),
        );
    }
    [a, b, c, d]
}

/// As [`store`], with an [`eviction`] policy.
///
/// # Safety
/// As for [`store`].
#[inline(always)]
pub unsafe fn store_with(at: u64, [a, b, c, d]: [u32; 4], policy: u64) {
    // SAFETY: the caller vouches for the address.
    unsafe {
        asm!(
            "st.global.L2::cache_hint.v4.u32 [{}], {{{}, {}, {}, {}}}, {};",
            in(reg64) at, in(reg32) a, in(reg32) b, in(reg32) c, in(reg32) d, in(reg64) policy,
            options(nostack),
        );
    }
}
