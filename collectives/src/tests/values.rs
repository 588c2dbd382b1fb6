//! Every type and operator on the values that the race's exact data never holds: NaNs, infinities,
//! signed zeros, subnormals, and numbers whose sums overflow. What is expected is what NCCL does.

use gpulab_kernels::collective::fp8::Fp8;
use half::{bf16, f16};
use itertools::{Itertools, iproduct};
use strum::VariantArray;

use super::{emulated, on_gpus};
use crate::algorithms::Algorithm::{OneShot, Ring, Tree, TwoShot};
use crate::{Collective, Communicator, DataType, Method, Operator, Spec};

const RANKS: usize = 4;

/// Runs an all-reduce in every way, on a column of `RANKS` elements' bits for each position.
fn every_way(
    communicator: &mut Communicator,
    (data_type, operator): (DataType, Operator),
    columns: &[[u64; RANKS]],
    check: impl Fn(usize, u64) -> bool,
) {
    use Method::{Packets, Pull, Queues, Staged};
    let (width, ways) = (data_type.bytes(), iproduct!([Ring, Tree], [Packets, Queues]));
    let data = communicator.alloc(width * columns.len()).unwrap();
    for (algorithm, method) in ways.chain([(OneShot, Packets), (TwoShot, Staged), (TwoShot, Pull)])
    {
        let spec = Spec::new(Collective::AllReduce, data_type).operator(operator);
        let plan = communicator.plan(spec.algorithm(algorithm).method(method)).unwrap();
        let results = communicator.each_rank(|rank| {
            let own = columns
                .iter()
                .flat_map(|it| it[rank.index()].to_le_bytes().into_iter().take(width));
            rank.write(data.at(0), &own.collect_vec())?;
            rank.run_in_place(&plan, data.at(0), columns.len())?;
            rank.read::<u8>(data.at(0), data.bytes())
        });
        for (i, element) in results.unwrap().iter().flat_map(|all| all.chunks(width).enumerate()) {
            let bits = element.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
            let way = format!("{operator} of {data_type} by {algorithm} and {method}");
            assert!(check(i, bits), "{way} gave {bits:#x} for {:#x?}", columns[i]);
        }
    }
}

/// A float's bits for a value, and back.
type Codec = (fn(f64) -> u64, fn(u64) -> f64);

fn floats(communicator: &mut Communicator) {
    use DataType::*;
    const NAN: f64 = f64::NAN;
    let types: [(DataType, Codec, f64); 6] = [
        (
            Half,
            (|x| f16::from_f64(x).to_bits().into(), |b| f16::from_bits(b as u16).into()),
            2f64.powi(15),
        ),
        (
            Bfloat16,
            (|x| bf16::from_f64(x).to_bits().into(), |b| bf16::from_bits(b as u16).into()),
            2f64.powi(127),
        ),
        (
            Float,
            (|x| (x as f32).to_bits().into(), |b| f32::from_bits(b as u32).into()),
            2f64.powi(127),
        ),
        (Double, (f64::to_bits, f64::from_bits), 2f64.powi(1023)),
        (
            F8e4m3,
            (|x| Fp8::E4M3.narrow(x as f32).into(), |b| Fp8::E4M3.widen(b as u8).into()),
            256.0,
        ),
        (
            F8e5m2,
            (|x| Fp8::E5M2.narrow(x as f32).into(), |b| Fp8::E5M2.widen(b as u8).into()),
            32768.0,
        ),
    ];
    for ((data_type, (encode, decode), huge), &operator) in iproduct!(types, Operator::VARIANTS) {
        // In fp8 whatever overflows becomes the largest number, which `encode` gives for infinity.
        let (inf, tiny) = (f64::INFINITY, decode(4));
        // Each column, and its sum, product, maximum, minimum and average.
        let mut cases = vec![
            ([huge; 4], [inf, inf, huge, huge, huge]),
            ([tiny; 4], [4.0 * tiny, 0.0, tiny, tiny, tiny]),
            ([-0.0; 4], [-0.0, 0.0, -0.0, -0.0, -0.0]),
            ([1.0, NAN, 2.0, -1.0], [NAN, NAN, 2.0, -1.0, NAN]),
            ([NAN; 4], [NAN; 5]),
        ];
        if data_type.bytes() > 1 {
            cases.push(([1.0, inf, 2.0, -1.0], [inf, -inf, inf, -1.0, inf]));
            cases.push(([-inf, 1.0, inf, 0.0], [NAN, NAN, inf, -inf, NAN]));
        }
        let columns = cases.iter().map(|(column, _)| column.map(encode)).collect_vec();
        every_way(communicator, (data_type, operator), &columns, |i, bits| {
            let expected = cases[i].1[operator as usize];
            bits == encode(expected) || expected.is_nan() && decode(bits).is_nan()
        });
    }
}

fn integers(communicator: &mut Communicator) {
    use DataType::*;
    for (data_type, &operator) in
        iproduct!([Int8, Uint8, Int32, Uint32, Int64, Uint64], Operator::VARIANTS)
    {
        let (unused, signed) =
            (128 - 8 * data_type.bytes(), [Int8, Int32, Int64].contains(&data_type));
        let wrap = |x: i128| {
            if signed { x << unused >> unused } else { ((x as u128) << unused >> unused) as i128 }
        };
        let top = 1 << (127 - unused);
        let columns = [[top - 1; 4], [top, top, -1, 3], [-1, -2, -3, -1], [top - 1, 3, 5, 7]]
            .map(|it| it.map(wrap));
        every_way(
            communicator,
            (data_type, operator),
            &columns.map(|it| it.map(|x| x as u64)),
            |i, bits| {
                let values = columns[i].into_iter();
                let expected = match operator {
                    Operator::Sum => values.sum(),
                    Operator::Prod => values.fold(1, i128::wrapping_mul),
                    Operator::Max => values.max().unwrap(),
                    Operator::Min => values.min().unwrap(),
                    Operator::Avg => wrap(values.sum()) / RANKS as i128,
                };
                wrap(bits.into()) == wrap(expected)
            },
        );
    }
}

#[test]
fn floats_overflow_and_underflow_as_nccls_do() {
    floats(&mut emulated(RANKS));
}

#[test]
fn integers_wrap_as_nccls_do() {
    integers(&mut emulated(RANKS));
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_special_values_are_as_nccls() {
    let mut communicator = Communicator::new(on_gpus(RANKS)).unwrap();
    floats(&mut communicator);
    integers(&mut communicator);
}
