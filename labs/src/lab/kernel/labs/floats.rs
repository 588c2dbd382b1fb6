//! Floating point: `kernels/src/ladder/cores/floats.rs`.

use anyhow::Result;
use gpulab_kernels::ladder::shape::THREADS;
use gpulab_runtime::Shape;
use itertools::Itertools;

use super::reduce::sum;
use crate::lab::kernel::harness::{
    Array, Bench, Buffer, Case, Figure, Lab, Slice, Trial, line, uniform, verify,
};

pub const LAB: Lab = Lab {
    name: "floats",
    question: "What counts as correct?",
    lesson: "\
        Every operation rounds, so the order of a sum changes its bits, and a GPU has no order.\n\
        Fix a bound before looking, and also test on data whose answer is exact.",
    cases: &[Case::Trials("sums", SUMS), Case::Trials("rounding", ROUNDING)],
};

/// Three levels of blocks take this many terms down to one.
const TERMS: usize = 1 << 24;
/// The most that one f32 operation is off, as a share of its result.
const ROUNDOFF: f64 = f32::EPSILON as f64 / 2.0;
/// Three levels of 256 are 24 additions deep, and each can round.
const BOUND: f64 = 24.0 * ROUNDOFF;

const SUMS: &[Trial] = &[
    Trial::new("serial", "One thread adds 1000 ones to 2^24.", |bench| {
        let (out, start) = (bench.zeros::<f32>(1)?, TERMS as f32);
        // SAFETY: it takes an output, two floats and a count.
        unsafe {
            bench.launch("sum_serially", Shape::line(1, 1), &[&out, &start, &1f32, &1000u32])
        }?;
        let gained = bench.download::<f32>(&out)?[0] - start;
        verify(
            gained == 0.0,
            format!("rounding to even must stall the sum, but it gained {gained}"),
        )?;
        Ok(Figure::new(1000.0 - gained, "ones lost"))
    }),
    Trial::new("atomic", "100 sums whose blocks add in any order.", |bench| {
        let (x, total) = (bench.upload(&uniform(1, TERMS, 0.0, 1.0))?, bench.zeros::<f32>(1)?);
        let distinct = distinct(|| {
            bench.stream.fill(&total.memory, 0)?;
            // SAFETY: it takes two slices, in blocks of `THREADS`.
            unsafe { bench.launch("sum_coarsened", line(TERMS as u32, THREADS), &[&x, &total]) }?;
            Ok(bench.download(&total)?[0])
        });
        Ok(Figure::new(distinct?, "results"))
    }),
    Trial::new("fixed-order", "100 sums by a tree of fixed shape.", |bench| {
        let x = bench.upload(&uniform(1, TERMS, 0.0, 1.0))?;
        let levels = levels(bench)?;
        let distinct = distinct(|| tree_sum(bench, x.slice, &levels))?;
        verify(distinct == 1, format!("a fixed order gave {distinct} different results"))?;
        Ok(Figure::new(distinct, "results"))
    }),
    Trial::new("bound", "The tree's error, against a bound fixed first.", |bench| {
        let error = tree_error(bench, &uniform(1, TERMS, 0.0, 1.0), 0)?;
        verify(error <= BOUND, format!("the sum is off by {error:e} of itself"))?;
        Ok(Figure::new(100.0 * error / BOUND, "% of bound"))
    }),
    Trial::new("omission", "A bug drops one term, and hides in the bound.", |bench| {
        Ok(Figure::new(
            100.0 * tree_error(bench, &uniform(1, TERMS, 0.0, 1.0), 1)? / BOUND,
            "% of bound",
        ))
    }),
    Trial::new("all-ones", "Exact data with no tolerance exposes that bug.", |bench| {
        let missing = tree_error(bench, &Array::from_fn(TERMS, |_| 1f32), 1)? * TERMS as f64;
        verify(missing == 1.0, format!("one term was dropped, but the sum is off by {missing}"))?;
        Ok(Figure::new(missing, "missing"))
    }),
];

fn distinct(run: impl Fn() -> Result<f32>) -> Result<u32> {
    let results = (0..100).map(|_| run().map(f32::to_bits));
    results.process_results(|bits| bits.unique().count() as u32)
}

fn levels(bench: &Bench) -> Result<Vec<Buffer>> {
    [1 << 16, 1 << 8, 1].into_iter().map(|sums| bench.allocate::<f32>(sums)).collect()
}

fn tree_sum(bench: &Bench, mut x: Slice, levels: &[Buffer]) -> Result<f32> {
    for sums in levels {
        // SAFETY: it takes two slices, in blocks of `THREADS`.
        unsafe { bench.launch("sum_convergent", line(x.count(), THREADS), &[&x, sums]) }?;
        x = sums.slice;
    }
    Ok(bench.download(&levels[levels.len() - 1])?[0])
}

/// The relative error of a tree that leaves out the last `dropped` of some positive terms.
fn tree_error(bench: &Bench, terms: &Array, dropped: u64) -> Result<f64> {
    let (x, exact) = (bench.upload(terms)?, sum(terms.view(), |x| x));
    let got = tree_sum(bench, Slice { len: x.slice.len - dropped, ..x.slice }, &levels(bench)?)?;
    Ok((f64::from(got) - exact).abs() / exact)
}

const ROUNDING: &[Trial] = &[
    Trial::new("exp-fast", "exp up to 80, in two instructions.", |bench| {
        worst_error(bench, "exp_fast", [-80.0, 80.0], f64::exp, 128.0)
    }),
    Trial::new("exp-accurate", "The same, with the lost bits put back.", |bench| {
        worst_error(bench, "exp_accurate", [-80.0, 80.0], f64::exp, 4.0)
    }),
    Trial::new("two-roundings", "x * x - 1 just above 1.", |bench| {
        worst_error(bench, "square_rounded", [1.0001, 1.001], |x| x * x - 1.0, 4096.0)
    }),
    Trial::new("fused", "The same as one multiply-add.", |bench| {
        worst_error(bench, "square_fused", [1.0001, 1.001], |x| x * x - 1.0, 0.5)
    }),
];

/// The greatest error of a kernel in units in the last place, which must be at most `bound`.
fn worst_error(
    bench: &Bench,
    kernel: &'static str,
    [low, high]: [f32; 2],
    exact: fn(f64) -> f64,
    bound: f64,
) -> Result<Figure> {
    let numbers = uniform(1, 1 << 18, low, high);
    let (x, out) = (bench.upload(&numbers)?, bench.zeros::<f32>(numbers.count())?);
    // SAFETY: each of these takes two slices.
    unsafe { bench.launch(kernel, line(x.slice.count(), THREADS), &[&x, &out]) }?;
    let error = |(&x, got): (&f32, f32)| {
        let right = exact(x.into());
        let last_place = (right as f32).next_up() - right as f32;
        (f64::from(got) - right).abs() / f64::from(last_place)
    };
    let errors = numbers.view().iter().zip(bench.download(&out)?).map(error);
    let worst = errors.max_by(f64::total_cmp).unwrap_or(f64::NAN);
    verify(worst <= bound, format!("it is off by {worst:.1} ulp, past its bound of {bound}"))?;
    Ok(Figure::new(worst, "ulp"))
}
