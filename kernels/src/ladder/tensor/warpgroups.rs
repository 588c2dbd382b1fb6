//! The rung for Hopper, where four warps multiply 64 x 16 by 16 x 256 with one instruction.

use super::{PANEL, fetch, store};
use crate::device::global::{In, Out};
use crate::device::shared::Shared;
use crate::device::{launch_bounds, settle, tensor, thread, unroll, warp, warpgroup};

/// Two groups of four warps share a tile of 128 x 256. Their products run in the background,
/// straight from shared memory, so the threads have only to keep four stages filled.
#[unsafe(no_mangle)]
unsafe extern "ptx-kernel" fn tensor_warpgroups(
    a: In<u16>,
    b: In<u16>,
    c: Out<f32>,
    m: u32,
    n: u32,
    k: u32,
) {
    launch_bounds::<256, 1>();
    let (a, b, c) = (a.matrix(m, k), b.matrix(k, n), c.matrix(m, n));
    let stage = |step: u32| Shared::dynamic().skip(step % 4 * 6 * PANEL);
    let mut sums = [0.0; 128];
    fetch::<256>(stage(0), a, b, 0);
    fetch::<256>(stage(1), a, b, 1);
    for step in 0..k.div_ceil(64) {
        tensor::await_copies::<1>();
        warpgroup::publish_tiles();
        // This step's tiles have landed, and no product still reads those of two steps ago.
        thread::sync_block();
        let tile_a = stage(step).skip(warp::index() / 4 * PANEL);
        let tile_b = stage(step).skip(2 * PANEL);
        warpgroup::group(|| {
            unroll::<4>(|part| {
                let (a, b) = (tile_a.skip(2 * part as u32), tile_b.skip(part as u32 * PANEL / 4));
                // SAFETY: the sums are next read after the wait that follows the loop.
                unsafe { warpgroup::start_product(&mut sums, a, b, PANEL) }
            });
        });
        fetch::<256>(stage(step + 2), a, b, step + 2);
        warpgroup::await_products::<1>();
    }
    warpgroup::await_products::<0>();
    tensor::await_copies::<0>();

    let (top, left) = (thread::block_y() * 128 + warp::index() * 16, thread::block() * 256);
    let fragments = sums.as_chunks().0;
    unroll::<4>(
        #[inline(always)]
        |i| unroll::<8>(|j| store(c, top, left + (64 * i + 8 * j) as u32, fragments[8 * i + j])),
    );
}

/// Nothing but products: the most that this instruction can give. When `ones` holds two bf16 ones,
/// each adds 16 to a thread's 128 sums.
#[unsafe(no_mangle)]
unsafe extern "ptx-kernel" fn warpgroup_peak(out: Out<f32>, ones: u32, rounds: u32) {
    launch_bounds::<256, 1>();
    let (tile, mut sums) = (Shared::dynamic(), [0.0; 128]);
    unroll::<8>(|i| tile.set(256 * i as u32 + thread::index(), [ones; 4]));
    warpgroup::publish_tiles();
    // The tile is full before it is read.
    thread::sync_block();
    for _ in 0..rounds {
        // SAFETY: the sums are next read after the wait that follows the loop.
        warpgroup::group(|| unsafe { warpgroup::start_product(&mut sums, tile, tile, PANEL) });
        warpgroup::await_products::<1>();
    }
    warpgroup::await_products::<0>();
    let mut total = 0.0;
    unroll::<16>(|i| unroll::<8>(|j| total += f32::from_bits(settle(sums[8 * i + j].to_bits()))));
    out.set(thread::in_grid(), total);
}
