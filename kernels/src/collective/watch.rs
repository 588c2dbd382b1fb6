//! Deadlines, and how a rank gives up.
//!
//! A kernel and its host share a few *watch words*, in host memory. They are slow to reach, so only
//! a wait that has gone on for a while looks at them.

use core::num::NonZeroU64;

use super::call::{DevComm, Stopped, Waited};
use super::{Address, Thread};

/// The word that ends every wait, once it is not zero.
pub const ABORT: usize = 0;
/// The word in which the host sets a bit for each rank that will write nothing more.
pub const GONE: usize = 1;
/// The first of a word for each rank, which names the peer that made it give up, plus one.
pub const CAUSES: usize = 2;
/// In a cause: the peer was not late, but had made another call.
pub const DISAGREED: u64 = 1 << 32;

/// When one wait ends.
#[derive(Default)]
pub struct Deadline {
    polls: u32,
    /// Zero until the first look at the clock, which a short wait never takes.
    nanoseconds: u64,
}

impl Deadline {
    /// Counts one failed poll of `peer`, and now and then decides whether to give up.
    ///
    /// # Safety
    /// The communicator's watch words and counters are valid.
    #[inline(always)]
    pub unsafe fn check<T: Thread>(&mut self, thread: T, comm: &DevComm, peer: u32) -> Waited {
        let DevComm { watch, counters, timeout_ns, rank, .. } = *comm;
        self.polls = self.polls.wrapping_add(1);
        if self.polls.is_multiple_of(T::POLLS_PER_LOOK) {
            // SAFETY: the caller vouches for the addresses.
            let deadline =
                unsafe { look(thread, watch, counters, self.nanoseconds, timeout_ns, rank, peer) };
            self.nanoseconds = deadline.ok_or(Stopped)?.get();
        }
        Ok(())
    }
}

/// The deadline, if there is still time and nobody has aborted. Otherwise it gives up.
#[cold]
#[inline(never)]
unsafe fn look(
    thread: impl Thread,
    watch: Address,
    counters: Address,
    deadline: u64,
    timeout_ns: u64,
    rank: u32,
    peer: u32,
) -> Option<NonZeroU64> {
    let now = thread.nanoseconds();
    let deadline = NonZeroU64::new(deadline)
        .unwrap_or(NonZeroU64::MIN.saturating_add(now.saturating_add(timeout_ns)));
    // SAFETY: the caller vouches for the addresses.
    unsafe {
        let [abort, gone] = thread.load_pair(watch);
        if now > deadline.get() || abort != 0 {
            give_up(thread, watch, counters, rank, u64::from(1 + peer));
            return None;
        }
        // What the peer wrote before it went may have come since the last poll, so this leaves
        // the polls up to the next look.
        Some(if gone >> peer & 1 != 0 { NonZeroU64::MIN } else { deadline })
    }
}

/// Stops this rank for good, and tells the host why. The first cause stands.
///
/// # Safety
/// `watch` and `counters` are those of `rank`'s [`DevComm`](super::call::DevComm).
#[cold]
#[inline(never)]
pub unsafe fn give_up(thread: impl Thread, watch: Address, counters: Address, rank: u32, why: u64) {
    let cause = watch + 8 * (CAUSES as u64 + u64::from(rank));
    // SAFETY: the caller vouches for the addresses.
    unsafe {
        if thread.load_acquire(cause) == 0 {
            thread.store_relaxed(cause, why);
        }
        thread.store_relaxed(counters, 1);
        thread.store_release(watch, 1);
    }
}
