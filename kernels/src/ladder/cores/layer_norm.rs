//! Layer norm: each row is brought to mean 0 and variance 1, then given a gain and a bias.

use super::block::Block;
use super::softmax::{QUADS, Row};
use crate::device::global::{In, Out};
use crate::device::math::{fma, rsqrt};
use crate::device::unrolled;
use crate::ladder::shape::EPSILON;

#[inline(always)]
fn normalise(row: Row, gain: In<f32>, bias: In<f32>, mean: f32, variance: f32) {
    let scale = rsqrt(variance + EPSILON);
    row.write(|column, x| {
        let [gain, bias] = [gain, bias].map(|weights| weights.get(column).unwrap_or(0.0));
        fma((x - mean) * scale, gain, bias)
    });
}

/// Wrong on purpose. The mean square less the squared mean is a small difference of two large
/// numbers, and rounding has taken its digits.
#[unsafe(no_mangle)]
unsafe extern "ptx-kernel" fn norm_squares(
    x: In<f32>,
    gain: In<f32>,
    bias: In<f32>,
    out: Out<f32>,
) {
    let (block, row) = (Block::new(), Row::new(x, out, gain.count()));
    let sums = row.pass().fold([0.0; 2], |[sum, squares], (_, x)| [sum + x, squares + x * x]);
    let [mean, square] = sums.map(|sum| block.sum(sum) / gain.count() as f32);
    normalise(row, gain, bias, mean, square - mean * mean);
}

/// Finds the mean first and squares the distances from it. That is accurate, and a third pass.
#[unsafe(no_mangle)]
unsafe extern "ptx-kernel" fn norm_centred(
    x: In<f32>,
    gain: In<f32>,
    bias: In<f32>,
    out: Out<f32>,
) {
    let (block, row, n) = (Block::new(), Row::new(x, out, gain.count()), gain.count() as f32);
    let mean = block.sum(row.pass().map(|(_, x)| x).sum()) / n;
    let variance = block.sum(row.pass().map(|(_, x)| (x - mean) * (x - mean)).sum()) / n;
    normalise(row, gain, bias, mean, variance);
}

/// Welford's method carries a count, a mean and the squared distances from it. Two such summaries
/// merge accurately, so one pass finds both moments.
#[unsafe(no_mangle)]
unsafe extern "ptx-kernel" fn norm_welford(
    x: In<f32>,
    gain: In<f32>,
    bias: In<f32>,
    out: Out<f32>,
) {
    let (block, row) = (Block::new(), Row::new(x, out, gain.count()));
    let merge = |[m, mean_a, squares_a]: [f32; 3], [n, mean_b, squares_b]: [f32; 3]| {
        let (gap, weight) = (mean_b - mean_a, n / (m + n).max(1.0));
        [m + n, mean_a + gap * weight, squares_a + squares_b + gap * gap * m * weight]
    };
    let mine = row.pass().map(|(_, x)| [1.0, x, 0.0]).fold([0.0; 3], merge);
    let [n, mean, squares] = block.reduce(mine, [0.0; 3], merge);
    normalise(row, gain, bias, mean, squares / n);
}

/// The row stays in the block's registers, where further passes cost no memory traffic.
#[unsafe(no_mangle)]
unsafe extern "ptx-kernel" fn norm_registers(
    x: In<f32>,
    gain: In<f32>,
    bias: In<f32>,
    out: Out<f32>,
) {
    let columns = gain.count();
    let (block, row) = (Block::new(), Row::new(x, out, columns));
    let quads = row.load(0.0);
    let mean = block.sum(quads.as_flattened().iter().sum()) / columns as f32;
    let inside = |i: usize, j: usize| 4 * Row::quad(i as u32) + (j as u32) < columns;
    let centred: [[f32; 4]; QUADS] =
        unrolled(|i| unrolled(|j| if inside(i, j) { quads[i][j] - mean } else { 0.0 }));
    let squares = block.sum(centred.as_flattened().iter().fold(0.0, |sum, &x| fma(x, x, sum)));
    let scale = rsqrt(squares / columns as f32 + EPSILON);
    row.store(unrolled(|i| {
        let [[gain], [bias]] =
            [gain, bias].map(|weights| weights.quads(Row::quad(i as u32), 0, 0.0));
        unrolled(|j| fma(centred[i][j] * scale, gain[j], bias[j]))
    }));
}
