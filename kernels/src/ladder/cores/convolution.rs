//! Convolution: each output is a weighted sum of the 5 x 5 cells around it, with zeros outside.

use core::array;

use super::stencil::{cell, load_tile};
use crate::device::global::{In, Out};
use crate::device::math::fma;
use crate::device::shared::Shared;
use crate::device::{thread, unroll, warp};
use crate::ladder::shape::FILTER;

const SIDE: usize = FILTER as usize;
const RADIUS: u32 = FILTER / 2;

#[inline(always)]
fn weights(filter: In<f32>) -> [[f32; SIDE]; SIDE] {
    assert!(filter.count() == FILTER * FILTER);
    array::from_fn(|i| array::from_fn(|j| filter.get((i * SIDE + j) as u32).unwrap_or(0.0)))
}

/// The weighted sum of what `at` gives for each row and column of the filter.
#[inline(always)]
fn weigh(weights: [[f32; SIDE]; SIDE], at: impl Fn(usize, usize) -> f32) -> f32 {
    let mut sum = 0.0;
    unroll::<SIDE>(|i| (0..SIDE).for_each(|j| sum = fma(weights[i][j], at(i, j), sum)));
    sum
}

/// Each thread loads 25 cells and 25 weights, and checks every cell against the edges.
#[unsafe(no_mangle)]
extern "ptx-kernel" fn convolve_direct(x: In<f32>, filter: In<f32>, out: Out<f32>, h: u32, w: u32) {
    let (x, (row, column)) = (x.matrix(h, w), cell());
    let [top, left] = [row, column].map(|i| i.wrapping_sub(RADIUS));
    let at = |i, j| x.get(top.wrapping_add(i as u32), left.wrapping_add(j as u32)).unwrap_or(0.0);
    out.matrix(h, w).set(row, column, weigh(weights(filter), at));
}

/// The block loads its cells and a halo into shared memory, so the edges are checked once a cell.
#[unsafe(no_mangle)]
unsafe extern "ptx-kernel" fn convolve_tiled(
    x: In<f32>,
    filter: In<f32>,
    out: Out<f32>,
    h: u32,
    w: u32,
) {
    const WIDTH: u32 = 32 + 2 * RADIUS;
    const HEIGHT: u32 = 8 + 2 * RADIUS;
    let tile = Shared::new::<{ HEIGHT * WIDTH }>();
    let corner = [thread::block_y() * 8, thread::block() * 32].map(|i| i.wrapping_sub(RADIUS));
    load_tile(tile, x.matrix(h, w), corner, [HEIGHT, WIDTH]);
    let at = |i, j| tile.get((warp::index() + i as u32) * WIDTH + warp::lane() + j as u32);
    let (row, column) = cell();
    out.matrix(h, w).set(row, column, weigh(weights(filter), at));
}

/// Each thread takes a square of 4 x 4. Its 16 sums share the weights and most of their cells, all
/// in registers.
#[unsafe(no_mangle)]
extern "ptx-kernel" fn convolve_squares(
    x: In<f32>,
    filter: In<f32>,
    out: Out<f32>,
    h: u32,
    w: u32,
) {
    let (x, out, weights) = (x.matrix(h, w), out.matrix(h, w), weights(filter));
    let (top, quad) = (4 * thread::block_y(), thread::in_grid());
    let place = |i: u32| ((top + i / 3).wrapping_sub(RADIUS), (quad + i % 3).wrapping_sub(1));
    let patch = x.quads::<24>(0.0, place);
    unroll::<4>(|y| {
        let mut sums = [0.0; 4];
        unroll::<4>(|x| {
            let skipped = 4 - RADIUS as usize;
            sums[x] = weigh(weights, |i, j| patch.as_flattened()[12 * (y + i) + skipped + x + j]);
        });
        out.set_run(top + y as u32, quad, sums);
    });
}
