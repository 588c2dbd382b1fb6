//! Tensor cores and the asynchronous copies that feed them, from compute capability 8.0 on.
//!
//! A bf16 travels as a `u16`, two to a register. A chunk is 16 bytes: eight of them.

use core::arch::asm;

use super::matrix::Matrix;
use super::shared::Shared;

/// Eight bf16 values.
pub type Chunk = [u32; 4];

/// Adds a 16 x 16 fragment times a 16 x 8 fragment to `sum`. The whole warp takes part, and each
/// lane holds the elements that the PTX manual assigns to it for `mma.m16n8k16`.
#[inline(always)]
pub fn multiply_add(sum: &mut [f32; 4], a: [u32; 4], b: [u32; 2]) {
    // SAFETY: touches only registers.
    unsafe {
        asm!(
            "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32",
            "{{{0}, {1}, {2}, {3}}}, {{{4}, {5}, {6}, {7}}}, {{{8}, {9}}}, {{{0}, {1}, {2}, {3}}};",
            inout(reg32) sum[0], inout(reg32) sum[1], inout(reg32) sum[2], inout(reg32) sum[3],
            in(reg32) a[0], in(reg32) a[1], in(reg32) a[2], in(reg32) a[3],
            in(reg32) b[0], in(reg32) b[1],
            options(nostack),
        );
    }
}

macro_rules! fragment_loads {
    ($($(#[$doc:meta])* $name:ident = $instruction:literal;)*) => {$(
        $(#[$doc])*
        #[inline(always)]
        ///
        /// # Safety
        /// `chunk` is inside the tile.
        pub unsafe fn $name(tile: Shared<Chunk>, chunk: u32) -> [u32; 4] {
            let (a, b, c, d);
            // SAFETY: the caller vouches for the index.
            unsafe {
                asm!(
                    concat!($instruction, " {{{}, {}, {}, {}}}, [{}];"),
                    out(reg32) a, out(reg32) b, out(reg32) c, out(reg32) d,
                    in(reg32) tile.address(chunk), options(nostack),
                );
            }
            [a, b, c, d]
        }
    )*};
}

fragment_loads! {
    /// Loads four 8 x 8 matrices in the layout of a fragment. Each lane names one row.
    load_fragment = "ldmatrix.sync.aligned.m8n8.x4.shared.b16";
    /// As [`load_fragment`], but transposes each matrix.
    load_transposed = "ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16";
}

/// Starts copying the chunk at `row` and `column` to the start of `to`, past the registers. Outside
/// the matrix it gives zeros. The rows must be whole chunks.
///
/// # Safety
/// `to` has room for a chunk.
#[inline(always)]
pub unsafe fn start_copy(to: Shared<Chunk>, from: Matrix<u16>, row: u32, column: u32) {
    assert!(from.splits_by(8));
    let (at, bytes) = from.checked(row, column & !7).map_or((from.start(), 0u32), |at| (at, 16));
    // SAFETY: a chunk that starts inside such a row is aligned, and ends inside it.
    unsafe {
        asm!(
            "cp.async.cg.shared.global [{}], [{}], 16, {};",
            in(reg32) to.address(0), in(reg64) at, in(reg32) bytes, options(nostack),
        );
    }
}

/// Makes a group of the copies that this thread has started since the last group.
#[inline(always)]
pub fn commit_copies() {
    // SAFETY: touches no memory.
    unsafe { asm!("cp.async.commit_group;", options(nostack)) }
}

/// Waits until at most `PENDING` of this thread's groups are still under way.
#[inline(always)]
pub fn await_copies<const PENDING: u32>() {
    // SAFETY: touches no memory.
    unsafe { asm!("cp.async.wait_group {};", const PENDING, options(nostack)) }
}
