//! Histogram: counts of the 256 values of a byte, added to bins that start at zero.

use crate::device::global::{In, Out};
use crate::device::shared::Shared;
use crate::device::{launch_bounds, thread, unroll, warp};

const BINS: u32 = 256;

/// Visits this thread's share of `bytes` from `start` on, one byte for each load.
#[inline(always)]
fn each_byte(bytes: In<u8>, start: u32, visit: impl Fn(u32)) {
    let mut i = start + thread::in_grid();
    while let Some(byte) = bytes.get(i) {
        visit(byte.into());
        i += thread::grid_threads();
    }
}

/// Visits this thread's share, 16 bytes for each load, with the next load always under way.
#[inline(always)]
fn each_byte_by_quads(bytes: In<u8>, visit: impl Fn(u32)) {
    let quads = bytes.widen::<[u32; 4]>();
    let mut i = thread::in_grid();
    let mut next = quads.get(i).unwrap_or_default();
    while i < quads.count() {
        i += thread::grid_threads();
        let quad = core::mem::replace(&mut next, quads.get(i).unwrap_or_default());
        unroll::<16>(|byte| visit(quad[byte / 4].to_le_bytes()[byte % 4].into()));
    }
    each_byte(bytes, 16 * quads.count(), visit);
}

/// Wrong on purpose. Threads that read a bin at the same time all write back the same count.
#[unsafe(no_mangle)]
extern "ptx-kernel" fn histogram_racy(bytes: In<u8>, bins: Out<u32>) {
    each_byte(bytes, 0, |bin| bins.set(bin, bins.observe(bin).unwrap_or(0) + 1));
}

/// Atomics make it right. The whole GPU queues at 256 addresses in the L2 cache.
#[unsafe(no_mangle)]
extern "ptx-kernel" fn histogram_global(bytes: In<u8>, bins: Out<u32>) {
    each_byte(bytes, 0, |bin| bins.atomic_add(bin, 1));
}

/// Clears `COPIES` interleaved sets of bins, lets `count` fill them, and adds them to `bins`.
#[inline(always)]
unsafe fn privately<const COPIES: u32>(ours: Shared<u32>, bins: Out<u32>, count: impl Fn()) {
    let me = thread::index();
    let mut i = me;
    while i < BINS * COPIES {
        ours.set(i, 0);
        i += thread::threads();
    }
    // The bins are clear before anyone counts.
    thread::sync_block();
    count();
    // Everyone has counted before the bins are read.
    thread::sync_block();
    if me < BINS {
        // Each lane starts at a different copy, and so in a different bank.
        let copies = (0..COPIES).map(|copy| ours.get(me * COPIES + (copy ^ (me % COPIES))));
        bins.atomic_add(me, copies.sum());
    }
}

/// Each block counts in its own shared memory, and touches the global bins once.
#[unsafe(no_mangle)]
unsafe extern "ptx-kernel" fn histogram_shared(bytes: In<u8>, bins: Out<u32>) {
    let ours = Shared::new::<BINS>();
    privately::<1>(ours, bins, || each_byte(bytes, 0, |bin| ours.atomic_add(bin, 1)));
}

/// With contention gone, the one-byte loads were the limit. These are 16 bytes wide.
#[unsafe(no_mangle)]
unsafe extern "ptx-kernel" fn histogram_quads(bytes: In<u8>, bins: Out<u32>) {
    let ours = Shared::new::<BINS>();
    privately::<1>(ours, bins, || each_byte_by_quads(bytes, |bin| ours.atomic_add(bin, 1)));
}

/// Each lane has its own copy of the bins, all in its own bank. Whatever the data, the 32 atomics
/// of a warp never collide.
#[unsafe(no_mangle)]
unsafe extern "ptx-kernel" fn histogram_banked(bytes: In<u8>, bins: Out<u32>) {
    launch_bounds::<1024, 2>();
    let ours = Shared::new::<{ BINS * 32 }>();
    let mine = ours.skip(warp::lane());
    privately::<32>(ours, bins, || each_byte_by_quads(bytes, |bin| mine.atomic_add(32 * bin, 1)));
}
