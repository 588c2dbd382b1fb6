//! Matrix multiply in f32: C (m x n) = A (m x k) times B (k x n). Each rung uses every value that
//! it loads more often than the rung before.

use core::{array, mem};

use super::stencil::cell;
use crate::device::global::{In, Out};
use crate::device::math::fma;
use crate::device::matrix::Matrix;
use crate::device::shared::Shared;
use crate::device::{launch_bounds, thread, unroll, warp};
use crate::ladder::shape::THREADS;

#[derive(Clone, Copy)]
struct Product {
    a: Matrix<f32>,
    b: Matrix<f32>,
    c: Matrix<f32, true>,
    k: u32,
}

/// Declares a kernel, since every rung has the same parameters.
macro_rules! kernel {
    ($(#[$doc:meta])* $name:ident = $body:expr) => {
        $(#[$doc])*
        #[unsafe(no_mangle)]
        unsafe extern "ptx-kernel" fn $name(a: In<f32>, b: In<f32>, c: Out<f32>, m: u32, n: u32, k: u32) {
            $body(Product { a: a.matrix(m, k), b: b.matrix(k, n), c: c.matrix(m, n), k });
        }
    };
}

fn one_output(Product { a, b, c, k }: Product, (row, column): (u32, u32)) {
    let terms = (0..k).map(|i| (a.get(row, i).unwrap_or(0.0), b.get(i, column).unwrap_or(0.0)));
    c.set(row, column, terms.fold(0.0, |sum, (a, b)| fma(a, b, sum)));
}

kernel! {
    /// A thread for each output, with a warp's lanes down a column of C. They read 32 rows of A.
    matmul_columns = |product| one_output(product, (cell().1, cell().0))
}

kernel! {
    /// The same with the lanes along a row of C. They share one value of A, and read a run of B.
    matmul_rows = |product| one_output(product, cell())
}

kernel! {
    /// The block loads 16 x 16 of A and of B into shared memory, and uses each value 16 times.
    /// Every multiplication still needs two loads from there.
    matmul_tiled = tiled
}

#[inline(always)]
unsafe fn tiled(Product { a, b, c, k }: Product) {
    let [tile_a, tile_b] = [Shared::<f32>::new::<THREADS>(), Shared::new::<THREADS>()];
    let (y, x) = (thread::index() / 16, thread::index() % 16);
    let (row, column) = (thread::block_y() * 16 + y, thread::block() * 16 + x);
    let mut sum = 0.0;
    for step in 0..k.div_ceil(16) {
        tile_a.set(thread::index(), a.get(row, 16 * step + x).unwrap_or(0.0));
        tile_b.set(thread::index(), b.get(16 * step + y, column).unwrap_or(0.0));
        // Both tiles are whole before they are read.
        thread::sync_block();
        sum = (0..16).fold(sum, |sum, i| fma(tile_a.get(16 * y + i), tile_b.get(16 * i + x), sum));
        // And read before the next step replaces them.
        thread::sync_block();
    }
    c.set(row, column, sum);
}

/// How far along k one step of the register rungs goes.
const DEPTH: usize = 8;
/// A's tile is stored transposed, so that a thread's rows are quads. The padding keeps the stores
/// that transpose it in different banks.
const PITCH: u32 = 128 + 4;
/// Where B's tile starts in a stage, and the words in a whole stage.
const TILE_B: u32 = DEPTH as u32 * PITCH;
const STAGE: u32 = TILE_B + DEPTH as u32 * 128;

type Quad = [f32; 4];

/// This thread's share of one step's tiles: a quad of A and a quad of B.
#[inline(always)]
fn fetch(Product { a, b, .. }: Product, step: u32) -> [Quad; 2] {
    let me = thread::index();
    let [a] = a.quads(0.0, |_| (thread::block_y() * 128 + me / 2, 2 * step + me % 2));
    let [b] = b.quads(0.0, |_| (step * DEPTH as u32 + me / 32, thread::block() * 32 + me % 32));
    [a, b]
}

/// Puts that share into shared memory.
#[inline(always)]
unsafe fn deposit(stage: Shared<f32>, [a, b]: [Quad; 2]) {
    let me = thread::index();
    (0..4).for_each(|j| stage.set((me % 2 * 4 + j) * PITCH + me / 2, a[j as usize]));
    stage.skip(TILE_B).cast().set(me, b);
}

/// A thread's 8 x 8 outputs, in a block's tile of 128 x 128. They are spread out as four squares of
/// 4 x 4, so that a warp's loads are whole runs of quads.
#[derive(Default)]
struct Patch([[Quad; 2]; 8]);

impl Patch {
    /// Where its upper or lower squares lie in the tile, in fours of rows.
    fn down(i: usize) -> u32 {
        warp::index() / 2 * 8 + 4 * i as u32 + warp::lane() / 8
    }

    /// Where its left or right squares lie in the tile, in quads.
    fn across(j: usize) -> u32 {
        warp::index() % 2 * 16 + 8 * j as u32 + warp::lane() % 8
    }

    /// Its column of A and its row of B, at place `i` along a staged step.
    #[inline(always)]
    unsafe fn operands(stage: Shared<f32>, i: usize) -> [[Quad; 2]; 2] {
        let line_a = stage.skip(i as u32 * PITCH).cast();
        let line_b = stage.skip(TILE_B + i as u32 * 128).cast();
        [
            array::from_fn(|i| line_a.get(Self::down(i))),
            array::from_fn(|j| line_b.get(Self::across(j))),
        ]
    }

    /// Adds their outer product.
    #[inline(always)]
    fn add(&mut self, [a, b]: [[Quad; 2]; 2]) {
        unroll::<8>(|i| {
            let (a, sums) = (a[i / 4][i % 4], &mut self.0[i]);
            *sums = array::from_fn(|j| array::from_fn(|x| fma(a, b[j][x], sums[j][x])));
        });
    }

    #[inline(always)]
    fn store(&self, c: Matrix<f32, true>) {
        unroll::<8>(|i| {
            let row = thread::block_y() * 128 + 4 * Self::down(i / 4) + i as u32 % 4;
            unroll::<2>(|j| c.set_run(row, thread::block() * 32 + Self::across(j), self.0[i][j]));
        });
    }
}

kernel! {
    /// Each thread keeps 8 x 8 outputs in registers. Four loads from shared memory now feed 64
    /// multiplications.
    matmul_patches = patches
}

#[inline(always)]
unsafe fn patches(product: Product) {
    launch_bounds::<THREADS, 2>();
    let (stage, mut patch) = (Shared::new::<STAGE>(), Patch::default());
    for step in 0..product.k.div_ceil(DEPTH as u32) {
        deposit(stage, fetch(product, step));
        // Both tiles are whole before they are read.
        thread::sync_block();
        unroll::<DEPTH>(|i| patch.add(Patch::operands(stage, i)));
        // And read before the next step replaces them.
        thread::sync_block();
    }
    patch.store(product.c);
}

kernel! {
    /// Nothing waits for a load. The next tiles travel from global memory, and the next operands
    /// from shared memory, while the present ones are multiplied.
    matmul_pipelined = pipelined
}

#[inline(always)]
unsafe fn pipelined(product: Product) {
    launch_bounds::<THREADS, 2>();
    let (stages, mut patch) = (Shared::new::<{ 2 * STAGE }>(), Patch::default());
    let (mut present, mut next) = (stages, stages.skip(STAGE));
    deposit(present, fetch(product, 0));
    // The first tiles are whole before they are read.
    thread::sync_block();
    let mut operands = Patch::operands(present, 0);
    for step in 0..product.k.div_ceil(DEPTH as u32) {
        let fetched = fetch(product, step + 1);
        unroll::<{ DEPTH - 1 }>(|i| {
            patch.add(mem::replace(&mut operands, Patch::operands(present, i + 1)));
        });
        deposit(next, fetched);
        // The next tiles are whole, and the present ones are all in registers, so they can swap.
        thread::sync_block();
        (present, next) = (next, present);
        patch.add(mem::replace(&mut operands, Patch::operands(present, 0)));
    }
    patch.store(product.c);
}
