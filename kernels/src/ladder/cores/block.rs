//! Reductions and scans over a block: shuffles within each warp, then one word for each warp.

use crate::device::shared::Shared;
use crate::device::thread::{self, WARP};
use crate::device::warp;

/// The shared memory through which a block's warps meet. Every thread must make the same calls.
#[derive(Clone, Copy)]
pub struct Block(Shared<f32>);

impl Block {
    #[inline(always)]
    pub fn new() -> Self {
        Self(Shared::new::<{ 3 * WARP }>())
    }

    /// Combines the values of all threads, of up to three parts. Every thread gets the result.
    #[inline(always)]
    pub unsafe fn reduce<const N: usize>(
        self,
        value: [f32; N],
        identity: [f32; N],
        combine: impl Fn([f32; N], [f32; N]) -> [f32; N] + Copy,
    ) -> [f32; N] {
        let ours = warp::reduce(value, combine);
        if warp::lane() == 0 {
            (0..N).for_each(|part| self.0.set(part as u32 * WARP + warp::index(), ours[part]));
        }
        // Every warp's value is written before any is read.
        thread::sync_block();
        let mut theirs = identity;
        if warp::lane() < thread::threads() / WARP {
            theirs = core::array::from_fn(|part| self.0.get(part as u32 * WARP + warp::lane()));
        }
        // And read before the next call overwrites it.
        thread::sync_block();
        warp::reduce(theirs, combine)
    }

    #[inline(always)]
    pub unsafe fn sum(self, value: f32) -> f32 {
        self.reduce([value], [0.0], |[a], [b]| [a + b])[0]
    }

    #[inline(always)]
    pub unsafe fn max(self, value: f32) -> f32 {
        self.reduce([value], [f32::MIN], |[a], [b]| [a.max(b)])[0]
    }

    /// Given each warp's total, the sum over the warps before this one, and over all of them.
    #[inline(always)]
    pub unsafe fn scan_warps(self, total: u32) -> (u32, u32) {
        let totals = self.0.cast::<u32>();
        if warp::lane() == 0 {
            totals.set(warp::index(), total);
        }
        // Every warp's total is written before any is read.
        thread::sync_block();
        let present = warp::lane() < thread::threads() / WARP;
        let theirs = if present { totals.get(warp::lane()) } else { 0 };
        // And read before the next call overwrites it.
        thread::sync_block();
        let sums = warp::scan(theirs);
        (warp::shuffle(sums, warp::index()) - total, warp::shuffle(sums, WARP - 1))
    }

    /// The sum of `value` over the threads up to and including this one.
    #[inline(always)]
    pub unsafe fn scan(self, value: u32) -> u32 {
        let in_warp = warp::scan(value);
        self.scan_warps(warp::shuffle(in_warp, WARP - 1)).0 + in_warp
    }
}
