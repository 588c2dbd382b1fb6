//! Test data, and the check of a result.
//!
//! Every input is a function of its rank, its position and a seed, chosen so that a reduction is
//! exact in any order. The check works the answer out afresh in integers, sharing no arithmetic
//! with the reducers, and compares bits, so a NaN never passes.

use core::sync::atomic::{AtomicU64, Ordering};

use super::Address;
use super::call::stride;
use super::fp8::Fp8;
use super::reduce::{Bf16, Element, F16, Operator, Reduction, Short};

/// What to do with the expected values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Action {
    /// Write them.
    Fill,
    /// Write their complements, so that an element which nobody overwrites is sure to be wrong.
    Poison,
    /// Count the elements that match them. A check that never runs then passes nothing.
    Check,
}

/// One part of a buffer in each of several slots, and what belongs there: the reduction of some
/// ranks' inputs, or one rank's input as it is.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Pattern {
    /// Where the part starts in the first slot.
    pub at: Address,
    /// Elements in the part.
    pub elements: u64,
    /// Bytes from one slot to the next.
    pub slot_bytes: u64,
    /// The counter that a check adds to.
    pub right: Address,
    /// How many slots.
    pub slots: u32,
    /// Differs from one round of a test to the next.
    pub seed: u32,
    /// Which part of the inputs this comes from.
    pub part: u32,
    /// The first rank that contributes.
    pub first_rank: u32,
    /// How many contribute.
    pub sources: u32,
    /// The collective's type, operator and rank count.
    pub reduction: Reduction,
    /// What to do.
    pub action: Action,
}

impl Pattern {
    /// Does every `step`th element from `first` on.
    ///
    /// # Safety
    /// The slots and the counter are valid and aligned, and nobody else is using them.
    #[inline(always)]
    pub unsafe fn run(&self, first: u64, step: u64) {
        let width = self.reduction.element.bytes();
        // A floating-point average scales each input, and so rounds more than once.
        let slack = if self.is_float_average() && self.sources > 1 { 2 } else { 0 };
        let mut right = 0;
        for slot in 0..self.slots {
            let key = mix(mix(mix(self.seed) ^ slot) ^ self.part);
            for element in stride(first, self.elements, step) {
                let at = self.at + u64::from(slot) * self.slot_bytes + element * width;
                let position = mix(key ^ element as u32).wrapping_add((element >> 32) as u32);
                let expected = self.expected(position);
                // SAFETY: the caller vouches for the slots.
                unsafe {
                    match self.action {
                        Action::Fill => write(at, width, expected),
                        Action::Poison => write(at, width, !expected),
                        Action::Check => {
                            right += u64::from(read(at, width).abs_diff(expected) <= slack)
                        }
                    }
                }
            }
        }
        if right != 0 {
            // SAFETY: the caller vouches for the counter, which is this rank's own.
            unsafe { AtomicU64::from_ptr(self.right as *mut u64) }
                .fetch_add(right, Ordering::Relaxed);
        }
    }

    /// Does all of it on this CPU thread.
    ///
    /// # Safety
    /// As for [`Self::run`].
    #[cfg(not(target_arch = "nvptx64"))]
    pub unsafe fn run_on_host(&self) {
        // SAFETY: the conditions are the same.
        unsafe { self.run(0, 1) }
    }

    #[inline(always)]
    fn is_float_average(&self) -> bool {
        self.reduction.operator == Operator::Avg && self.reduction.element.is_float()
    }

    /// The bits that belong at a position.
    #[inline(always)]
    fn expected(&self, position: u32) -> u64 {
        let Reduction { element, operator, .. } = self.reduction;
        let mut total = self.input(position, self.first_rank);
        for rank in self.first_rank + 1..self.first_rank + self.sources {
            let value = self.input(position, rank);
            total = match operator {
                Operator::Sum | Operator::Avg => total + value,
                Operator::Prod => total * value,
                Operator::Min => total.min(value),
                Operator::Max => total.max(value),
            };
        }
        let averaged = operator == Operator::Avg;
        let whole = if averaged { total / self.sources.max(1) as i32 } else { total };
        let real = if averaged { total as f32 / self.sources as f32 } else { total as f32 };
        match element {
            Element::I8 | Element::U8 => (whole as u8).into(),
            Element::I32 | Element::U32 => (whole as u32).into(),
            Element::I64 | Element::U64 => i64::from(whole) as u64,
            Element::F16 => F16::from_f32(real).into(),
            Element::Bf16 => Bf16::from_f32(real).into(),
            Element::F8E4M3 => Fp8::E4M3.narrow(real).into(),
            Element::F8E5M2 => Fp8::E5M2.narrow(real).into(),
            Element::F32 => real.to_bits().into(),
            Element::F64 if averaged => (f64::from(total) / f64::from(self.sources)).to_bits(),
            Element::F64 => f64::from(total).to_bits(),
        }
    }

    /// One rank's input at a position: an integer that the type holds exactly, as it does every
    /// partial result.
    #[inline(always)]
    fn input(&self, position: u32, rank: u32) -> i32 {
        let Reduction { element, operator, ranks, .. } = self.reduction;
        let ranks = u32::from(ranks).max(1);
        let draw = mix(position ^ rank.wrapping_mul(0x9e37_79b9));
        let signed = !matches!(element, Element::U8 | Element::U32 | Element::U64);
        // Which few ranks matter here, where too many would overflow or round.
        let among_first = |count: u32| ((position >> 8) + rank) % ranks < count;
        let tiny = matches!(element, Element::F8E4M3 | Element::F8E5M2);
        let exact_bits = match element {
            _ if tiny => 3,
            Element::I8 | Element::U8 | Element::Bf16 => 8,
            Element::F16 => 11,
            Element::F32 => 24,
            _ => 30,
        };
        let uniform = |bits: u32| (draw >> (32 - bits)) as i32 - (i32::from(signed) << (bits - 1));
        match operator {
            Operator::Avg if self.is_float_average() => {
                i32::from(among_first(2)) << (draw >> if tiny { 31 } else { 29 })
            }
            Operator::Sum if tiny => i32::from(among_first(2)) * uniform(exact_bits),
            Operator::Sum | Operator::Avg => {
                uniform(exact_bits - ranks.next_power_of_two().trailing_zeros())
            }
            Operator::Min | Operator::Max => uniform(exact_bits),
            Operator::Prod => {
                let size = if among_first(4) {
                    1 + (draw >> 8) as i32 % if tiny { 2 } else { 3 }
                } else {
                    1
                };
                if signed && draw & 1 != 0 { -size } else { size }
            }
        }
    }
}

/// A hash in which every input bit reaches every output bit.
#[inline(always)]
fn mix(x: u32) -> u32 {
    let x = (x ^ x >> 16).wrapping_mul(0x7feb_352d);
    let x = (x ^ x >> 15).wrapping_mul(0x846c_a68b);
    x ^ x >> 16
}

#[inline(always)]
unsafe fn read(at: Address, width: u64) -> u64 {
    // SAFETY: the caller vouches for the element.
    unsafe {
        match width {
            1 => (*(at as *const u8)).into(),
            2 => (*(at as *const u16)).into(),
            4 => (*(at as *const u32)).into(),
            _ => *(at as *const u64),
        }
    }
}

#[inline(always)]
unsafe fn write(at: Address, width: u64, bits: u64) {
    // SAFETY: the caller vouches for the element.
    unsafe {
        match width {
            1 => *(at as *mut u8) = bits as u8,
            2 => *(at as *mut u16) = bits as u16,
            4 => *(at as *mut u32) = bits as u32,
            _ => *(at as *mut u64) = bits,
        }
    }
}
