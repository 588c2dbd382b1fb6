//! Reduction: many values become one.
//!
//! The trees write a sum for each block, and a second kernel adds those up. The later rungs have so
//! few blocks that each can add its share to a total that starts at zero.

use core::array;

use super::block::Block;
use crate::device::global::{In, Out};
use crate::device::math::fma;
use crate::device::shared::Shared;
use crate::device::{thread, warp};
use crate::ladder::shape::{THREADS, TILE};

/// Quads for each thread of a tuned rung.
const QUADS: usize = (TILE / THREADS / 4) as usize;

/// Sums one element for each thread by a tree in shared memory. At each level, `partner` gives the
/// element that a thread adds to its own, if any.
#[inline(always)]
unsafe fn tree(x: In<f32>, out: Out<f32>, partner: impl Fn(u32, u32) -> Option<u32>) {
    let sums = Shared::<f32>::new::<THREADS>();
    let me = thread::index();
    sums.set(me, x.get(thread::in_grid()).unwrap_or(0.0));
    for level in 0..THREADS.ilog2() {
        // Each level reads what the one before it wrote.
        thread::sync_block();
        if let Some(other) = partner(me, level) {
            sums.set(me, sums.get(me) + sums.get(other));
        }
    }
    if me == 0 {
        out.set(thread::block(), sums.get(0));
    }
}

/// The tree as it is drawn on paper: neighbours first. The working threads thin out evenly, so
/// every warp stays busy with a few of its lanes.
#[unsafe(no_mangle)]
unsafe extern "ptx-kernel" fn sum_interleaved(x: In<f32>, sums: Out<f32>) {
    tree(x, sums, |me, level| me.is_multiple_of(2 << level).then_some(me + (1 << level)));
}

/// The upper half folds onto the lower. The working threads stay together, and whole warps rest.
#[unsafe(no_mangle)]
unsafe extern "ptx-kernel" fn sum_convergent(x: In<f32>, sums: Out<f32>) {
    tree(x, sums, |me, level| {
        let half = (THREADS / 2) >> level;
        (me < half).then_some(me + half)
    });
}

#[inline(always)]
unsafe fn add_to(total: Out<f32>, i: u32, block: Block, value: f32) {
    let sum = block.sum(value);
    if thread::index() == 0 {
        total.atomic_add(i, sum);
    }
}

/// Each thread first sums many elements alone, which needs no barrier. The one tree that is left
/// runs on shuffles.
#[unsafe(no_mangle)]
unsafe extern "ptx-kernel" fn sum_coarsened(x: In<f32>, total: Out<f32>) {
    let block = Block::new();
    let (mut i, mut sum) = (thread::in_grid(), 0.0);
    while let Some(value) = x.get(i) {
        sum += value;
        i += thread::grid_threads();
    }
    add_to(total, 0, block, sum);
}

/// This thread's share of its block's tile, with zeros past the end.
#[inline(always)]
fn share(x: In<f32>) -> [[f32; 4]; QUADS] {
    x.quads(thread::block() * (TILE / 4) + thread::index(), THREADS, 0.0)
}

#[inline(always)]
fn sum_of(quads: [[f32; 4]; QUADS]) -> f32 {
    quads.map(|[a, b, c, d]| (a + b) + (c + d)).iter().sum()
}

#[inline(always)]
fn dot_of(a: [[f32; 4]; QUADS], b: [[f32; 4]; QUADS]) -> f32 {
    sum_of(array::from_fn(|i| array::from_fn(|j| a[i][j] * b[i][j])))
}

/// Each thread asks for eight quads before it uses the first, which keeps the memory saturated.
#[unsafe(no_mangle)]
unsafe extern "ptx-kernel" fn sum_quads(x: In<f32>, total: Out<f32>) {
    add_to(total, 0, Block::new(), sum_of(share(x)));
}

/// Multiplies on the way in, so that the products are never stored.
#[unsafe(no_mangle)]
unsafe extern "ptx-kernel" fn dot(a: In<f32>, b: In<f32>, total: Out<f32>) {
    add_to(total, 0, Block::new(), dot_of(share(a), share(b)));
}

/// The sum and the sum of squares, from one pass.
#[unsafe(no_mangle)]
unsafe extern "ptx-kernel" fn moments(x: In<f32>, sum: Out<f32>, squares: Out<f32>) {
    let (block, values) = (Block::new(), share(x));
    add_to(sum, 0, block, sum_of(values));
    add_to(squares, 0, block, dot_of(values, values));
}

/// The variance from those two sums. This suits data whose mean is small: see the layer norm.
#[unsafe(no_mangle)]
extern "ptx-kernel" fn variance(sum: In<f32>, squares: In<f32>, out: Out<f32>, count: u32) {
    let [mean, square] = [sum, squares].map(|sum| sum.get(0).unwrap_or(0.0) / count as f32);
    out.set(0, fma(-mean, mean, square));
}

/// One thread sums each row: few threads, and no two of them read the same cache line.
#[unsafe(no_mangle)]
extern "ptx-kernel" fn rows_by_thread(x: In<f32>, sums: Out<f32>, columns: u32) {
    let (x, row) = (x.matrix(sums.count(), columns), thread::in_grid());
    sums.set(row, (0..columns).filter_map(|column| x.get(row, column)).fold(0.0, |a, b| a + b));
}

/// One warp sums each row. The loads coalesce, but the rows still limit the parallelism.
#[unsafe(no_mangle)]
extern "ptx-kernel" fn rows_by_warp(x: In<f32>, sums: Out<f32>, columns: u32) {
    let (x, row) = (x.matrix(sums.count(), columns), thread::in_grid() / 32);
    let (mut column, mut sum) = (warp::lane(), 0.0);
    while let Some(value) = x.get(row, column) {
        sum += value;
        column += 32;
    }
    let [sum] = warp::reduce([sum], |[a], [b]| [a + b]);
    if warp::lane() == 0 {
        sums.set(row, sum);
    }
}

/// Rows are cut into tiles, and each block adds its tile to the row's sum. The whole GPU works,
/// however few the rows.
#[unsafe(no_mangle)]
unsafe extern "ptx-kernel" fn rows_by_tile(x: In<f32>, sums: Out<f32>, columns: u32) {
    let block = Block::new();
    let (row, first) = (thread::block_y(), thread::block() * (TILE / 4) + thread::index());
    let values = x.matrix(sums.count(), columns).quads(0.0, |i| (row, first + i * THREADS));
    add_to(sums, row, block, sum_of(values));
}
