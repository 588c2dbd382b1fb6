//! Two ways to time a link with one thread: reading through it, and signalling across it.
//!
//! Both write two words at `report`: how far they got, and the nanoseconds that it took.

use crate::device::{flag, nanoseconds, thread};

/// Follows a chain in which each word holds the offset of the next, so that no load can start
/// before the last has returned. Only the block `runner` works, which lets the host try each SM.
///
/// # Safety
/// This GPU may reach `report` and the chain, whose offsets are all those within `mask`.
#[unsafe(no_mangle)]
pub unsafe extern "ptx-kernel" fn chase(
    chain: u64,
    mask: u64,
    hops: u64,
    runner: u64,
    report: u64,
) {
    if u64::from(thread::block()) != runner {
        return;
    }
    let (start, mut at) = (nanoseconds(), 0);
    // SAFETY: the mask keeps even a corrupt offset inside the chain.
    unsafe {
        for _ in 0..hops {
            at = flag::load_relaxed(chain + at) & mask;
        }
        flag::store_relaxed(report, at);
        flag::store_relaxed(report + 8, nanoseconds() - start);
    }
}

/// Plays one end of a rally of `rounds`: writes each round's number to the partner's `outbox`, and
/// waits for it in `inbox`. The end that `serves` writes first. The clock starts after round one,
/// which includes the wait for the partner's launch.
///
/// # Safety
/// This GPU may reach all three addresses, and both boxes start at zero.
#[unsafe(no_mangle)]
pub unsafe extern "ptx-kernel" fn rally(
    inbox: u64,
    outbox: u64,
    rounds: u64,
    serves: u64,
    timeout_ns: u64,
    report: u64,
) {
    let (deadline, mut start) = (nanoseconds() + timeout_ns, 0);
    // SAFETY: the caller vouches for the addresses. The flags guard no other data.
    unsafe {
        for round in 1..rounds + 1 {
            if serves != 0 {
                flag::store_relaxed(outbox, round);
            }
            while flag::load_relaxed(inbox) != round {
                if nanoseconds() > deadline {
                    return flag::store_relaxed(report, round - 1);
                }
            }
            if serves == 0 {
                flag::store_relaxed(outbox, round);
            }
            if round == 1 {
                start = nanoseconds();
            }
        }
        flag::store_relaxed(report + 8, nanoseconds() - start);
        flag::store_relaxed(report, rounds);
    }
}
