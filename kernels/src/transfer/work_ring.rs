//! A work ring, as drivers use to feed a GPU: the host writes entries and then rings a doorbell,
//! and a resident kernel polls the doorbell, does the work and says how far it has got.
//!
//! The ring is an array of words in mapped host memory. Each counter has one writer, and a cache
//! line of its own.

#[cfg(module = "transfer")]
use crate::device::{flag, nanoseconds};

/// The doorbell: how many entries the host has written.
pub const PUT: usize = 0;
/// How many entries the GPU has finished.
pub const GET: usize = 16;
/// The sum of the entries' arguments, which stands for the result of the work.
pub const SUM: usize = 32;
/// Where the slots start. Entry `n` is in slot `n % depth`.
pub const SLOTS: usize = 48;

/// Serves `entries` entries from a ring of `depth` slots, spending at least `work_ns` on each. It
/// leaves if the doorbell stays silent for `timeout_ns`.
///
/// # Safety
/// `ring` is mapped host memory with `depth` slots, a power of two.
#[cfg(module = "transfer")]
#[unsafe(no_mangle)]
pub unsafe extern "ptx-kernel" fn serve_ring(
    ring: u64,
    depth: u64,
    entries: u64,
    work_ns: u64,
    timeout_ns: u64,
) {
    let word = |index: usize| ring + 8 * index as u64;
    let (mut put, mut sum) = (0, 0);
    // SAFETY: the caller vouches for the ring.
    unsafe {
        for get in 0..entries {
            let start = nanoseconds();
            while put <= get {
                if nanoseconds() > start + timeout_ns {
                    return;
                }
                // Acquiring the doorbell makes the slots that were written before it visible.
                put = flag::load_acquire(word(PUT));
            }
            let start = nanoseconds();
            sum += flag::load_relaxed(word(SLOTS) + 8 * (get & (depth - 1)));
            while nanoseconds() < start + work_ns {}
            // The release keeps the host from reusing the slot before it has been read.
            flag::store_release(word(GET), get + 1);
        }
        flag::store_relaxed(word(SUM), sum);
    }
}

/// Answers with the argument in the first slot and ends, for comparing a launch with the doorbell.
///
/// # Safety
/// `ring` is mapped host memory.
#[cfg(module = "transfer")]
#[unsafe(no_mangle)]
pub unsafe extern "ptx-kernel" fn serve_one(ring: u64) {
    let word = |index: usize| ring + 8 * index as u64;
    // SAFETY: the caller vouches for the ring.
    unsafe { flag::store_relaxed(word(GET), flag::load_relaxed(word(SLOTS))) }
}
