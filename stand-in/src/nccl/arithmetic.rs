//! Reductions, in wide types that owe nothing to the kernels under test.

use cudarc::nccl::sys::ncclDataType_t::{self as Type, *};
use cudarc::nccl::sys::ncclRedOp_t::{self as Operator, *};
use gpulab_kernels::collective::fp8::Fp8;
use half::{bf16, f16};

pub fn width(data_type: Type) -> usize {
    match data_type {
        ncclFloat16 | ncclBfloat16 => 2,
        ncclInt32 | ncclUint32 | ncclFloat32 => 4,
        ncclInt64 | ncclUint64 | ncclFloat64 => 8,
        _ => 1,
    }
}

/// Combines operands of one length, element by element.
pub fn reduce(data_type: Type, operator: Operator, operands: &[&[u8]]) -> Vec<u8> {
    macro_rules! each {
        ($type:ty, $fold:expr) => {{
            let element = |index: usize| {
                let values =
                    operands.iter().map(|it| <$type>::from_ne_bytes(it.as_chunks().0[index]));
                <$type>::to_ne_bytes($fold(values))
            };
            (0..operands[0].len() / size_of::<$type>()).flat_map(element).collect()
        }};
    }
    macro_rules! whole {
        ($type:ty) => {
            each!($type, |values| integer(operator, Iterator::map(values, i128::from)) as $type)
        };
    }
    macro_rules! real {
        ($type:ty, $narrow:expr) => {
            each!($type, |values| $narrow(float(operator, Iterator::map(values, f64::from))))
        };
    }
    let tiny = |format: Fp8| {
        let values = |index: usize| operands.iter().map(move |it| format.widen(it[index]).into());
        (0..operands[0].len()).map(|i| format.narrow(float(operator, values(i)) as f32)).collect()
    };
    match data_type {
        ncclFloat8e4m3 => tiny(Fp8::E4M3),
        ncclFloat8e5m2 => tiny(Fp8::E5M2),
        ncclInt8 => whole!(i8),
        ncclInt32 => whole!(i32),
        ncclUint32 => whole!(u32),
        ncclInt64 => whole!(i64),
        ncclUint64 => whole!(u64),
        ncclFloat16 => real!(f16, f16::from_f64),
        ncclBfloat16 => real!(bf16, bf16::from_f64),
        ncclFloat32 => real!(f32, |value| value as f32),
        ncclFloat64 => real!(f64, |value| value),
        _ => whole!(u8),
    }
}

fn integer(operator: Operator, values: impl ExactSizeIterator<Item = i128>) -> i128 {
    let count = values.len() as i128;
    match operator {
        ncclProd => values.fold(1, i128::wrapping_mul),
        ncclMax => values.max().unwrap_or(0),
        ncclMin => values.min().unwrap_or(0),
        ncclAvg => values.sum::<i128>() / count,
        _ => values.sum(),
    }
}

fn float(operator: Operator, values: impl ExactSizeIterator<Item = f64>) -> f64 {
    let count = values.len() as f64;
    match operator {
        ncclProd => values.product(),
        ncclMax => values.fold(f64::NAN, f64::max),
        ncclMin => values.fold(f64::NAN, f64::min),
        ncclAvg => values.sum::<f64>() / count,
        _ => values.sum(),
    }
}
