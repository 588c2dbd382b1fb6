//! The rungs in which one instruction has a warp multiply 16 x 16 by 16 x 8. They differ in how
//! they feed it.

use core::array;

use super::{PANEL, fetch, slot, store};
use crate::device::global::{In, Out};
use crate::device::matrix::Matrix;
use crate::device::shared::Shared;
use crate::device::tensor::{self, Chunk};
use crate::device::{launch_bounds, thread, unroll, warp};

/// Each warp takes 16 x 8 outputs, and gathers its fragments straight from global memory. The
/// tensor cores spend nearly all their time waiting.
#[unsafe(no_mangle)]
extern "ptx-kernel" fn tensor_direct(a: In<u16>, b: In<u16>, c: Out<f32>, m: u32, n: u32, k: u32) {
    let (a, b) = (a.matrix(m, k), b.matrix(k, n));
    let (top, left) = (thread::block_y() * 16, thread::block() * 64 + warp::index() * 8);
    let (row, column) = (top + warp::lane() / 4, left + warp::lane() / 4);
    let pack = |pair: [Option<u16>; 2]| {
        let [low, high] = pair.map(|value| u32::from(value.unwrap_or(0)));
        low | high << 16
    };
    let mut sum = [0.0; 4];
    for i in (0..k.div_ceil(16)).map(|step| 16 * step + warp::lane() % 4 * 2) {
        let places = [(row, i), (row + 8, i), (row, i + 8), (row + 8, i + 8)];
        let from_a = places.map(|(row, i)| pack([a.get(row, i), a.get(row, i + 1)]));
        let from_b = [i, i + 8].map(|i| pack([b.get(i, column), b.get(i + 1, column)]));
        tensor::multiply_add(&mut sum, from_a, from_b);
    }
    store(c.matrix(m, n), top, left, sum);
}

/// A warp's fragments for 16 places along k: four of A, and four pairs of B.
type Fragments = [[[u32; 4]; 4]; 2];

/// A warp's 64 x 64 outputs.
struct Sums([[[f32; 4]; 8]; 4]);

impl Sums {
    /// The fragments for quarter `part` of a staged step.
    #[inline(always)]
    unsafe fn fragments(stage: Shared<Chunk>, part: u32) -> Fragments {
        let (line, half) = (warp::lane() % 16, warp::lane() / 16);
        let tile_a = stage.skip(warp::index() / 2 * PANEL);
        let tile_b = stage.skip((2 + warp::index() % 2) * PANEL + part * PANEL / 4);
        [
            array::from_fn(|i| {
                tensor::load_fragment(tile_a.skip(128 * i as u32), slot(line, 2 * part + half))
            }),
            array::from_fn(|j| tensor::load_transposed(tile_b, slot(line, 2 * j as u32 + half))),
        ]
    }

    #[inline(always)]
    fn add(&mut self, [a, b]: Fragments) {
        unroll::<4>(|i| {
            unroll::<8>(|j| {
                let from_b = [b[j / 2][j % 2 * 2], b[j / 2][j % 2 * 2 + 1]];
                tensor::multiply_add(&mut self.0[i][j], a[i], from_b);
            });
        });
    }

    #[inline(always)]
    fn store(&self, c: Matrix<f32, true>) {
        let top = thread::block_y() * 128 + warp::index() / 2 * 64;
        let left = thread::block() * 128 + warp::index() % 2 * 64;
        unroll::<4>(
            #[inline(always)]
            |i| unroll::<8>(|j| store(c, top + 16 * i as u32, left + 8 * j as u32, self.0[i][j])),
        );
    }
}

/// The block stages 128 x 64 of each operand in shared memory, and each of its four warps keeps
/// 64 x 64 outputs in registers. Eight loads of fragments feed 32 multiplications.
#[unsafe(no_mangle)]
unsafe extern "ptx-kernel" fn tensor_staged(
    a: In<u16>,
    b: In<u16>,
    c: Out<f32>,
    m: u32,
    n: u32,
    k: u32,
) {
    launch_bounds::<128, 2>();
    let (stage, mut sums) = (Shared::dynamic(), Sums(Default::default()));
    for step in 0..k.div_ceil(64) {
        fetch::<128>(stage, a.matrix(m, k), b.matrix(k, n), step);
        tensor::await_copies::<0>();
        // Every thread's copies have landed before the tiles are read.
        thread::sync_block();
        unroll::<4>(|part| sums.add(Sums::fragments(stage, part as u32)));
        // And they are read before the next step replaces them.
        thread::sync_block();
    }
    sums.store(c.matrix(m, n));
}

/// Three stages take turns. Two steps' copies and the next fragments are always under way, so the
/// tensor cores never wait for memory.
#[unsafe(no_mangle)]
unsafe extern "ptx-kernel" fn tensor_pipelined(
    a: In<u16>,
    b: In<u16>,
    c: Out<f32>,
    m: u32,
    n: u32,
    k: u32,
) {
    launch_bounds::<128, 2>();
    let (stages, mut sums) = (Shared::dynamic(), Sums(Default::default()));
    let (a, b) = (a.matrix(m, k), b.matrix(k, n));
    let [mut present, mut next, mut free] = [0, 1, 2].map(|i| stages.skip(i * 4 * PANEL));
    fetch::<128>(present, a, b, 0);
    fetch::<128>(next, a, b, 1);
    tensor::await_copies::<1>();
    // Every thread's first copies have landed before the tiles are read.
    thread::sync_block();
    let mut fragments = Sums::fragments(present, 0);
    for step in 0..k.div_ceil(64) {
        let mut advance = |stage, part| {
            sums.add(core::mem::replace(&mut fragments, Sums::fragments(stage, part)));
        };
        advance(present, 1);
        fetch::<128>(free, a, b, step + 2);
        advance(present, 2);
        advance(present, 3);
        tensor::await_copies::<1>();
        // The next tiles have landed, and the present ones are all in registers.
        thread::sync_block();
        advance(next, 0);
        (present, next, free) = (next, free, present);
    }
    tensor::await_copies::<0>();
    sums.store(c.matrix(m, n));
}

/// Nothing but products: the most that this instruction can give. When `ones` holds two bf16 ones,
/// each round adds 16 to a thread's 32 sums. They start apart, so that none can be left out.
#[unsafe(no_mangle)]
extern "ptx-kernel" fn tensor_peak(out: Out<f32>, ones: u32, rounds: u32) {
    let mut sums: [[f32; 4]; 8] = array::from_fn(|i| [i as f32 - 3.5; 4]);
    for _ in 0..rounds {
        sums.iter_mut().for_each(|sum| tensor::multiply_add(sum, [ones; 4], [ones; 2]));
    }
    out.set(thread::in_grid(), sums.as_flattened().iter().sum());
}
