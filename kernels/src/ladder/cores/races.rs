//! What breaks without synchronisation, and what a branch costs.

use crate::device::global::{In, Out};
use crate::device::shared::Shared;
use crate::device::{thread, warp};
use crate::ladder::shape::{BRANCH_STEPS, THREADS};

/// Wrong on purpose. Between one thread's read and its write, thousands of others do the same.
#[unsafe(no_mangle)]
extern "ptx-kernel" fn count_racy(counter: Out<u32>, threads: u32) {
    if thread::in_grid() < threads {
        counter.set(0, counter.observe(0).unwrap_or(0) + 1);
    }
}

/// The memory system reads, adds and writes in one step.
#[unsafe(no_mangle)]
extern "ptx-kernel" fn count_atomic(counter: Out<u32>, threads: u32) {
    if thread::in_grid() < threads {
        counter.atomic_add(0, 1);
    }
}

/// Sums each block's elements by a tree, and calls `between_levels` where a barrier belongs.
#[inline(always)]
unsafe fn block_sums(x: In<u32>, sums: Out<u32>, between_levels: impl Fn()) {
    let (tree, me) = (Shared::<u32>::new::<THREADS>(), thread::index());
    tree.set(me, x.get(thread::in_grid()).unwrap_or(0));
    for half in (0..THREADS.ilog2()).rev().map(|level| 1 << level) {
        between_levels();
        if me < half {
            tree.set(me, tree.get(me) + tree.get(me + half));
        }
    }
    if me == 0 {
        sums.set(thread::block(), tree.get(0));
    }
}

/// Wrong on purpose. Warps run at their own pace, so one reads what another has yet to write.
#[unsafe(no_mangle)]
unsafe extern "ptx-kernel" fn block_sums_racy(x: In<u32>, sums: Out<u32>) {
    block_sums(x, sums, warp::sync);
}

/// A barrier holds every warp until all have finished the level.
#[unsafe(no_mangle)]
unsafe extern "ptx-kernel" fn block_sums_synced(x: In<u32>, sums: Out<u32>) {
    block_sums(x, sums, thread::sync_block);
}

/// Sends even and odd elements down two different paths of the same length.
#[inline(always)]
fn branch(i: u32, x: In<u32>, out: Out<u32>) {
    let Some(x) = x.get(i) else { return };
    let steps = 0..BRANCH_STEPS;
    if i.is_multiple_of(2) {
        out.set(i, steps.fold(x, |x, _| x.wrapping_mul(747_796_405) ^ 1));
    } else {
        out.set(i, steps.fold(x, |x, _| (x ^ 2).wrapping_mul(1_664_525)));
    }
}

/// Neighbouring lanes disagree, so every warp runs both paths, with half its lanes idle.
#[unsafe(no_mangle)]
extern "ptx-kernel" fn branch_by_lane(x: In<u32>, out: Out<u32>) {
    branch(thread::in_grid(), x, out);
}

/// One warp takes the even elements of 64 and the next the odd ones, so each runs a single path.
#[unsafe(no_mangle)]
extern "ptx-kernel" fn branch_by_warp(x: In<u32>, out: Out<u32>) {
    branch(thread::in_grid() / 64 * 64 + 2 * warp::lane() + warp::index() % 2, x, out);
}
