//! Access patterns: the same bytes move at very different speeds, by the order they are asked for.

use core::array;

use crate::device::global::{In, Out};
use crate::device::shared::Shared;
use crate::device::{thread, warp};
use crate::ladder::shape::THREADS;

/// Copies with neighbouring lanes `stride` words apart, in `stride` passes. Memory moves in sectors
/// of 32 bytes, so each pass fetches more than it uses.
#[unsafe(no_mangle)]
extern "ptx-kernel" fn copy_strided(from: In<f32>, to: Out<f32>, stride: u32) {
    let i = thread::in_grid() * stride + thread::block_y();
    if let Some(value) = from.get(i) {
        to.set(i, value);
    }
}

/// Reads along a row and writes down a column, so each lane's store lands in a sector of its own.
#[unsafe(no_mangle)]
extern "ptx-kernel" fn transpose_direct(from: In<f32>, to: Out<f32>, rows: u32, columns: u32) {
    let row = thread::block_y() * 8 + warp::index();
    let column = thread::block() * 32 + warp::lane();
    if let Some(value) = from.matrix(rows, columns).get(row, column) {
        to.matrix(columns, rows).set(column, row, value);
    }
}

/// Turns a tile of 32 x 32 around in shared memory, so that both reads and writes run along rows.
/// The tile's rows are `PITCH` words apart.
#[inline(always)]
unsafe fn through_tile<const PITCH: u32>(from: In<f32>, to: Out<f32>, rows: u32, columns: u32) {
    let tile = Shared::<f32>::new::<{ 32 * 33 }>();
    let (from, to) = (from.matrix(rows, columns), to.matrix(columns, rows));
    let (top, left, x) = (thread::block_y() * 32, thread::block() * 32, warp::lane());
    let y = |i: usize| 8 * i as u32 + warp::index();
    let values: [f32; 4] = array::from_fn(|i| from.get(top + y(i), left + x).unwrap_or(0.0));
    (0..4).for_each(|i| tile.set(y(i) * PITCH + x, values[i]));
    // A column of the tile comes from every warp.
    thread::sync_block();
    (0..4).for_each(|i| to.set(left + y(i), top + x, tile.get(x * PITCH + y(i))));
}

/// A column of the tile lies in one bank, which serves the 32 lanes one after another.
#[unsafe(no_mangle)]
unsafe extern "ptx-kernel" fn transpose_tiled(
    from: In<f32>,
    to: Out<f32>,
    rows: u32,
    columns: u32,
) {
    through_tile::<32>(from, to, rows, columns);
}

/// One word of padding in each row spreads a column over all 32 banks.
#[unsafe(no_mangle)]
unsafe extern "ptx-kernel" fn transpose_padded(
    from: In<f32>,
    to: Out<f32>,
    rows: u32,
    columns: u32,
) {
    through_tile::<33>(from, to, rows, columns);
}

/// A tile of 64 x 64, moved in quads. Each thread turns a square of 4 x 4 around in its registers,
/// and shared memory only rearranges whole quads. The grid runs along the output's rows.
#[unsafe(no_mangle)]
unsafe extern "ptx-kernel" fn transpose_quads(
    from: In<f32>,
    to: Out<f32>,
    rows: u32,
    columns: u32,
) {
    let tile = Shared::<[f32; 4]>::new::<{ 4 * THREADS }>();
    let (from, to) = (from.matrix(rows, columns), to.matrix(columns, rows));
    let (top, left) = (thread::block() * 16, thread::block_y() * 16);
    let (y, x) = (thread::index() / 16, thread::index() % 16);
    // Padding would cost a quad in each row. An XOR spreads a column over the banks for nothing.
    let slot = |y: u32, i: u32, x: u32| (4 * y + i) * 16 + (x ^ y);

    let square = from.quads::<4>(0.0, |i| (4 * (top + y) + i, left + x));
    for i in 0..4 {
        tile.set(slot(x, i, y), array::from_fn(|j| square[j][i as usize]));
    }
    // A row of the turned tile comes from every warp.
    thread::sync_block();
    for i in 0..4 {
        to.set_run(4 * (left + y) + i, top + x, tile.get(slot(y, i, x)));
    }
}
