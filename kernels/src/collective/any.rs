//! The reducer for every type and operator, which chooses among them at run time.

use core::mem::transmute;

use super::Pack;
use super::fp8::Fp8;
use super::reduce::{Bf16, Element, F16, Format, Operator, Reducer, Reduction, Scaling};
use super::sweep::load_ragged;

/// Reduces anything but the plain sums and averages of `f32` and the 16-bit floats. It rounds to
/// the element type after every operation, as NCCL does.
#[derive(Clone, Copy)]
pub struct Any(Reduction);

impl Any {
    #[inline(always)]
    fn weighted(self, pack: Pack, partial: bool) -> u128 {
        match self.0.scaling == Scaling::Average && !partial {
            true => scale(self.0.element, joined(pack), self.0.factor),
            false => joined(pack),
        }
    }
}

impl Reducer for Any {
    type Total = u128;

    #[inline(always)]
    unsafe fn new(mut reduction: Reduction) -> Self {
        if reduction.scaling == Scaling::Device {
            // SAFETY: the caller vouches for the scalar.
            reduction.factor =
                unsafe { load_ragged(reduction.factor, reduction.element.bytes() as u32) } as u64;
        }
        Self(reduction)
    }

    #[inline(always)]
    fn start(self, pack: Pack, partial: bool) -> u128 {
        self.weighted(pack, partial)
    }

    #[inline(always)]
    fn add(self, total: u128, pack: Pack, partial: bool) -> u128 {
        combine(self.0.element, self.0.operator, total, self.weighted(pack, partial))
    }

    #[inline(always)]
    fn finish(self, total: u128, completes: bool) -> Pack {
        let Reduction { element, operator, ranks, .. } = self.0;
        let average = completes && operator == Operator::Avg;
        split(if average { divide(element, total, ranks) } else { total })
    }

    #[inline(always)]
    fn premultiply(self, pack: Pack) -> Pack {
        match self.0.premultiplies() {
            true => split(scale(self.0.element, joined(pack), self.0.factor)),
            false => pack,
        }
    }
}

/// A pack as one number, which a call can pass in registers.
#[inline(always)]
pub(super) fn joined([a, b, c, d]: Pack) -> u128 {
    u128::from(a) | u128::from(b) << 32 | u128::from(c) << 64 | u128::from(d) << 96
}

#[inline(always)]
pub(super) fn split(bits: u128) -> Pack {
    [bits as u32, (bits >> 32) as u32, (bits >> 64) as u32, (bits >> 96) as u32]
}

/// Applies a closure to the elements of one or two packs.
macro_rules! each {
    ($type:ty, $($pack:ident),+ => $result:expr) => {{
        type Elements = [$type; 16 / size_of::<$type>()];
        #[allow(unnecessary_transmutes, reason = "only bytes have a safe spelling")]
        // SAFETY: any 16 bytes are valid as either type.
        unsafe {
            $(let $pack = transmute::<u128, Elements>($pack);)+
            transmute::<Elements, u128>(core::array::from_fn(|i| {
                $(let $pack = $pack[i];)+
                $result
            }))
        }
    }};
}

#[inline(never)]
fn combine(element: Element, operator: Operator, a: u128, b: u128) -> u128 {
    macro_rules! by_operator {
        ($type:ty, $add:path, $multiply:path) => {
            match operator {
                Operator::Sum | Operator::Avg => each!($type, a, b => $add(a, b)),
                Operator::Prod => each!($type, a, b => $multiply(a, b)),
                Operator::Min => each!($type, a, b => a.min(b)),
                Operator::Max => each!($type, a, b => a.max(b)),
            }
        };
    }
    use core::ops::{Add, Mul};
    match element {
        Element::I8 => by_operator!(i8, i8::wrapping_add, i8::wrapping_mul),
        Element::U8 => by_operator!(u8, u8::wrapping_add, u8::wrapping_mul),
        Element::I32 => by_operator!(i32, i32::wrapping_add, i32::wrapping_mul),
        Element::U32 => by_operator!(u32, u32::wrapping_add, u32::wrapping_mul),
        Element::I64 => by_operator!(i64, i64::wrapping_add, i64::wrapping_mul),
        Element::U64 => by_operator!(u64, u64::wrapping_add, u64::wrapping_mul),
        Element::F32 => by_operator!(f32, f32::add, f32::mul),
        Element::F64 => by_operator!(f64, f64::add, f64::mul),
        Element::F16 => combine_short::<F16>(operator, a, b),
        Element::Bf16 => combine_short::<Bf16>(operator, a, b),
        Element::F8E4M3 | Element::F8E5M2 => {
            let format = if element == Element::F8E4M3 { Fp8::E4M3 } else { Fp8::E5M2 };
            each!(u32, a, b => combine_fp8(format, operator, a, b))
        }
    }
}

#[inline(always)]
fn combine_floats(operator: Operator, a: f32, b: f32) -> f32 {
    match operator {
        Operator::Sum | Operator::Avg => a + b,
        Operator::Prod => a * b,
        Operator::Min => a.min(b),
        Operator::Max => a.max(b),
    }
}

#[inline(always)]
fn combine_short<F: Format<8>>(operator: Operator, a: u128, b: u128) -> u128 {
    let (a, b) = (F::widen(split(a)), F::widen(split(b)));
    joined(F::narrow(core::array::from_fn(|i| combine_floats(operator, a[i], b[i]))))
}

/// Four elements at a time, which keeps the code short.
#[inline(never)]
fn combine_fp8(format: Fp8, operator: Operator, a: u32, b: u32) -> u32 {
    let [a, b] = [a, b].map(|word| word.to_le_bytes().map(|bits| format.widen(bits)));
    u32::from_le_bytes(core::array::from_fn(|i| {
        format.narrow(combine_floats(operator, a[i], b[i]))
    }))
}

/// Multiplies every element of a pack by one whose bits are the low end of `factor`.
#[inline(never)]
fn scale(element: Element, pack: u128, factor: u64) -> u128 {
    let factors = match element.bytes() {
        1 => u64::from(factor as u8) * 0x0101_0101_0101_0101,
        2 => u64::from(factor as u16) * 0x0001_0001_0001_0001,
        4 => u64::from(factor as u32) * 0x0000_0001_0000_0001,
        _ => factor,
    };
    combine(element, Operator::Prod, pack, u128::from(factors) << 64 | u128::from(factors))
}

/// Turns a sum of integers into their average, rounding towards zero. Floats are one already.
#[inline(never)]
fn divide(element: Element, sum: u128, ranks: u16) -> u128 {
    let ranks = ranks.max(1);
    match element {
        Element::I8 => each!(i8, sum => (i32::from(sum) / i32::from(ranks)) as i8),
        Element::U8 => each!(u8, sum => (u16::from(sum) / ranks) as u8),
        Element::I32 => each!(i32, sum => sum / i32::from(ranks)),
        Element::U32 => each!(u32, sum => sum / u32::from(ranks)),
        Element::I64 => each!(i64, sum => sum / i64::from(ranks)),
        Element::U64 => each!(u64, sum => sum / u64::from(ranks)),
        _ => sum,
    }
}
