//! Softmax of each row: exponentials, scaled to sum to one. A block takes a row.

use super::block::Block;
use crate::device::global::{In, Out};
use crate::device::math::exp;
use crate::device::matrix::Matrix;
use crate::device::{thread, unroll};
use crate::ladder::shape::ROW_SHARE;

/// Quads that a thread keeps in registers.
pub const QUADS: usize = ROW_SHARE as usize / 4;

/// This block's row of a matrix, and of the result.
#[derive(Clone, Copy)]
pub struct Row {
    x: Matrix<f32>,
    out: Matrix<f32, true>,
}

impl Row {
    pub fn new(x: In<f32>, out: Out<f32>, columns: u32) -> Self {
        let rows = thread::blocks();
        Self { x: x.matrix(rows, columns), out: out.matrix(rows, columns) }
    }

    /// One pass over this thread's share, as columns and values.
    pub fn pass(self) -> impl Iterator<Item = (u32, f32)> {
        let columns =
            core::iter::successors(Some(thread::index()), |c| Some(c + thread::threads()));
        columns.map_while(move |column| Some((column, self.x.get(thread::block(), column)?)))
    }

    /// One more pass, which writes the result.
    pub fn write(self, f: impl Fn(u32, f32) -> f32) {
        self.pass().for_each(|(column, x)| self.out.set(thread::block(), column, f(column, x)));
    }

    /// The place in the row of this thread's quad `i`.
    pub fn quad(i: u32) -> u32 {
        i * thread::threads() + thread::index()
    }

    /// This thread's share all at once, with `fill` past the end.
    #[inline(always)]
    pub fn load(self, fill: f32) -> [[f32; 4]; QUADS] {
        self.x.quads(fill, |i| (thread::block(), Self::quad(i)))
    }

    /// Writes this thread's share of the result.
    #[inline(always)]
    pub fn store(self, quads: [[f32; 4]; QUADS]) {
        unroll::<QUADS>(|i| self.out.set_run(thread::block(), Self::quad(i as u32), quads[i]));
    }
}

/// Wrong on purpose. The formula as written overflows f32 for any input above 88.
#[unsafe(no_mangle)]
unsafe extern "ptx-kernel" fn softmax_unshifted(x: In<f32>, out: Out<f32>, columns: u32) {
    let (block, row) = (Block::new(), Row::new(x, out, columns));
    let sum = block.sum(row.pass().map(|(_, x)| exp(x)).sum());
    row.write(|_, x| exp(x) / sum);
}

/// Subtracting the row's maximum changes nothing on paper, and keeps every exponential at most one.
/// It costs a third pass.
#[unsafe(no_mangle)]
unsafe extern "ptx-kernel" fn softmax_shifted(x: In<f32>, out: Out<f32>, columns: u32) {
    let (block, row) = (Block::new(), Row::new(x, out, columns));
    let max = block.max(row.pass().fold(f32::MIN, |max, (_, x)| max.max(x)));
    let scale = block.sum(row.pass().map(|(_, x)| exp(x - max)).sum()).recip();
    row.write(|_, x| exp(x - max) * scale);
}

/// Finds the maximum and the sum in one pass, by rescaling the sum whenever the maximum rises.
#[unsafe(no_mangle)]
unsafe extern "ptx-kernel" fn softmax_online(x: In<f32>, out: Out<f32>, columns: u32) {
    const NOTHING: [f32; 2] = [f32::MIN, 0.0];
    let (block, row) = (Block::new(), Row::new(x, out, columns));
    let merge = |[a, sum_a]: [f32; 2], [b, sum_b]: [f32; 2]| {
        let max = a.max(b);
        [max, sum_a * exp(a - max) + sum_b * exp(b - max)]
    };
    let mine = row.pass().map(|(_, x)| [x, 1.0]).fold(NOTHING, merge);
    let [max, sum] = block.reduce(mine, NOTHING, merge);
    let scale = sum.recip();
    row.write(|_, x| exp(x - max) * scale);
}

/// The row stays in the block's registers, so it is read once and each exponential is taken once.
#[unsafe(no_mangle)]
unsafe extern "ptx-kernel" fn softmax_registers(x: In<f32>, out: Out<f32>, columns: u32) {
    let (block, row) = (Block::new(), Row::new(x, out, columns));
    let quads = row.load(f32::NEG_INFINITY);
    let max = block.max(quads.as_flattened().iter().fold(f32::MIN, |max, &x| max.max(x)));
    let quads = quads.map(|quad| quad.map(|x| exp(x - max)));
    let scale = block.sum(quads.as_flattened().iter().sum()).recip();
    row.store(quads.map(|quad| quad.map(|x| x * scale)));
}
