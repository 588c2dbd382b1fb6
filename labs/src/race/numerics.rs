//! What the race cannot see, since its data is exact: how a sum rounds, and if its bits repeat.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use gpulab_collectives::{Communicator, DataType, Error, Plan, Result};
use half::{bf16, f16};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::{Case, Harness};

/// The elements of the small call that is compared with the start of the large one.
const SMALL: usize = 256;

/// How one variant rounds.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Numerics {
    /// The mean distance from the sum in `f64`, in units of the type's last place.
    pub mean_error_ulp: f64,
    /// The largest such distance. One rounding gives at most 0.5.
    pub max_error_ulp: f64,
    /// Whether all ranks got the same bits.
    pub same_on_all_ranks: bool,
    /// Whether a second call got the same bits.
    pub same_in_every_run: bool,
    /// Whether shorter calls on the same data got the same bits.
    pub same_at_every_size: bool,
}

/// Sums random numbers as `case`, an all-reduce, does. They are positive, so that no cancellation
/// blurs the comparison.
pub fn numerics(
    communicator: &mut Communicator,
    harness: &Harness,
    plan: &Plan,
    case: Case,
) -> Result<Numerics> {
    let contender = (communicator, harness, plan);
    match case.data_type {
        DataType::Half => study(contender, case, f16::MANTISSA_DIGITS, f16::from_f64),
        DataType::Bfloat16 => study(contender, case, bf16::MANTISSA_DIGITS, bf16::from_f64),
        DataType::Float => study(contender, case, f32::MANTISSA_DIGITS, |value| value as f32),
        other => Err(Error::Unsuited(format!("there is no wider reference for {other}"))),
    }
}

fn study<T>(
    (communicator, harness, plan): (&mut Communicator, &Harness, &Plan),
    case: Case,
    digits: u32,
    round: fn(f64) -> T,
) -> Result<Numerics>
where
    T: bytemuck::Pod + Into<f64> + PartialEq + Send + Sync,
{
    let draw = |rank| {
        let mut random = fastrand::Rng::with_seed(rank as u64);
        (0..case.count).map(|_| round(0.001 + random.f64())).collect_vec()
    };
    let inputs = (0..harness.ranks).map(draw).collect_vec();
    let (input, output) = (harness.input.at(0), harness.output.at(0));
    // The sums of this process's first rank, and a digest of every rank's.
    let mut sum = |count: usize| -> Result<(Vec<T>, Vec<u64>)> {
        let each = communicator.each_rank(|rank| -> Result<_> {
            rank.write(input, &inputs[rank.index()])?;
            rank.write(output, &vec![round(f64::NAN); count])?;
            rank.barrier()?;
            rank.run(plan, input, output, count)?;
            rank.synchronize()?;
            rank.barrier()?;
            let sums: Vec<T> = rank.read(output, count)?;
            let hasher = BuildHasherDefault::<DefaultHasher>::new();
            let digest = hasher.hash_one(bytemuck::cast_slice::<T, u8>(&sums));
            Ok((sums, rank.share(&[digest])?.concat()))
        });
        Ok(each?.swap_remove(0))
    };

    let (sums, digests) = sum(case.count)?;
    let errors = sums.iter().enumerate().map(|(i, &got)| {
        let exact: f64 = inputs.iter().map(|input| input[i].into()).sum();
        (got.into() - exact).abs() / (exact.log2().floor() + 1.0 - f64::from(digits)).exp2()
    });
    let errors = errors.collect_vec();
    let mut same_at_every_size = true;
    for count in [SMALL.min(case.count), case.count / 2] {
        same_at_every_size &= sum(count)?.0 == sums[..count];
    }
    Ok(Numerics {
        mean_error_ulp: errors.iter().sum::<f64>() / errors.len().max(1) as f64,
        max_error_ulp: errors.iter().copied().max_by(f64::total_cmp).unwrap_or(0.0),
        same_on_all_ranks: digests.iter().all_equal(),
        same_in_every_run: sum(case.count)?.1 == digests,
        same_at_every_size,
    })
}
