//! Types and operators: how two packs become one.
//!
//! Floating-point sums and averages, which training lives on, get code of their own and add in
//! `f32`. The rest share one function that chooses at run time.

use core::array::from_fn;
use core::marker::PhantomData;

use super::Pack;

/// The type of an element.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
#[expect(missing_docs, reason = "they are Rust's own names")]
pub enum Element {
    I8,
    U8,
    I32,
    U32,
    I64,
    U64,
    F16,
    Bf16,
    F32,
    F64,
}

impl Element {
    /// Its size.
    #[inline(always)]
    pub const fn bytes(self) -> u64 {
        match self {
            Self::I8 | Self::U8 => 1,
            Self::F16 | Self::Bf16 => 2,
            Self::I32 | Self::U32 | Self::F32 => 4,
            Self::I64 | Self::U64 | Self::F64 => 8,
        }
    }
}

/// How elements combine. Integers wrap, and a minimum or maximum passes over a NaN, as NCCL's do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
#[expect(missing_docs, reason = "the names say it")]
pub enum Operator {
    Sum,
    Prod,
    Min,
    Max,
    Avg,
}

/// A type and an operator.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Reduction {
    /// The type.
    pub element: Element,
    /// The operator.
    pub operator: Operator,
    /// What an average divides by.
    pub ranks: u16,
    /// One over that, since a GPU divides slowly.
    share: f32,
}

impl Reduction {
    /// A reduction over `ranks` ranks.
    pub fn new(element: Element, operator: Operator, ranks: u16) -> Self {
        Self { element, operator, ranks, share: 1.0 / f32::from(ranks) }
    }
}

/// Folds packs into one.
pub trait Reducer: Copy {
    /// A running result, which may be wider than a pack.
    type Total: Copy;

    /// Makes the reducer. It must be the one that suits `reduction`.
    fn new(reduction: Reduction) -> Self;
    /// Starts from the first operand.
    fn start(self, pack: Pack) -> Self::Total;
    /// Takes in one more.
    fn add(self, total: Self::Total, pack: Pack) -> Self::Total;
    /// Rounds to a pack. If it `completes` the reduction over all ranks, an average is divided.
    fn finish(self, total: Self::Total, completes: bool) -> Pack;

    /// Reduces `count` operands in order. With only one, it is an exact copy.
    #[inline(always)]
    fn fold(self, count: u32, operand: impl Fn(u32) -> Pack, completes: bool) -> Pack {
        let first = operand(0);
        if count == 1 {
            return first;
        }
        let total = (1..count).fold(self.start(first), |total, i| self.add(total, operand(i)));
        self.finish(total, completes)
    }
}

/// A floating-point format of which a pack holds `N`.
pub trait Format<const N: usize>: Copy {
    /// Widens a pack, exactly.
    fn widen(pack: Pack) -> [f32; N];
    /// Rounds to the nearest, ties to even.
    fn narrow(values: [f32; N]) -> Pack;
}

/// Sums and averages in `f32`, rounding once for each step however many operands it has.
#[derive(Clone, Copy)]
pub struct Sum<F, const N: usize> {
    reduction: Reduction,
    format: PhantomData<F>,
}

/// Sums `f32`.
pub type SumF32 = Sum<F32, 4>;
/// Sums `bfloat16`.
pub type SumBf16 = Sum<Bf16, 8>;
/// Sums IEEE halves.
pub type SumF16 = Sum<F16, 8>;

impl<F: Format<N>, const N: usize> Reducer for Sum<F, N> {
    type Total = [f32; N];

    #[inline(always)]
    fn new(reduction: Reduction) -> Self {
        Self { reduction, format: PhantomData }
    }

    #[inline(always)]
    fn start(self, pack: Pack) -> [f32; N] {
        F::widen(pack)
    }

    #[inline(always)]
    fn add(self, total: [f32; N], pack: Pack) -> [f32; N] {
        let values = F::widen(pack);
        from_fn(|i| total[i] + values[i])
    }

    #[inline(always)]
    fn finish(self, total: [f32; N], completes: bool) -> Pack {
        let average = completes && self.reduction.operator == Operator::Avg;
        F::narrow(if average { total.map(|value| value * self.reduction.share) } else { total })
    }
}

/// The `f32` format.
#[derive(Clone, Copy)]
pub struct F32;

impl Format<4> for F32 {
    #[inline(always)]
    fn widen(pack: Pack) -> [f32; 4] {
        pack.map(f32::from_bits)
    }

    #[inline(always)]
    fn narrow(values: [f32; 4]) -> Pack {
        values.map(f32::to_bits)
    }
}

/// A 16-bit floating-point format.
pub trait Short: Copy {
    /// Widens, exactly.
    fn to_f32(bits: u16) -> f32;
    /// Rounds to the nearest, ties to even.
    fn from_f32(value: f32) -> u16;

    /// Rounds two values into one word.
    #[inline(always)]
    fn pair(low: f32, high: f32) -> u32 {
        u32::from(Self::from_f32(low)) | u32::from(Self::from_f32(high)) << 16
    }
}

impl<S: Short> Format<8> for S {
    #[inline(always)]
    fn widen(pack: Pack) -> [f32; 8] {
        from_fn(|i| S::to_f32((pack[i / 2] >> (i % 2 * 16)) as u16))
    }

    #[inline(always)]
    fn narrow(values: [f32; 8]) -> Pack {
        from_fn(|i| S::pair(values[2 * i], values[2 * i + 1]))
    }
}

/// The `bfloat16` format: the upper half of an `f32`. GPUs before Ampere round to it by hand.
#[derive(Clone, Copy)]
pub struct Bf16;

impl Short for Bf16 {
    #[inline(always)]
    fn to_f32(bits: u16) -> f32 {
        f32::from_bits(u32::from(bits) << 16)
    }

    #[inline(always)]
    fn from_f32(value: f32) -> u16 {
        let bits = value.to_bits();
        let rounded = bits.wrapping_add(0x7fff + (bits >> 16 & 1));
        (if value.is_nan() { 0x7fff_0000 } else { rounded } >> 16) as u16
    }

    #[cfg(target_feature = "sm_80")]
    #[inline(always)]
    fn pair(low: f32, high: f32) -> u32 {
        crate::device::half::bfloat16_pair(low, high)
    }
}

/// The IEEE half format.
#[derive(Clone, Copy)]
pub struct F16;

impl Short for F16 {
    #[inline(always)]
    fn to_f32(bits: u16) -> f32 {
        cfg_select! {
            target_arch = "nvptx64" => crate::device::half::to_f32(bits),
            _ => half::f16::from_bits(bits).to_f32(),
        }
    }

    #[inline(always)]
    fn from_f32(value: f32) -> u16 {
        cfg_select! {
            target_arch = "nvptx64" => crate::device::half::from_f32(value),
            _ => half::f16::from_f32(value).to_bits(),
        }
    }
}
