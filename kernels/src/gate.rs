//! The timing gate: one thread holds a stream until the host has queued all the work behind it,
//! which keeps the cost of queueing out of the measurement.

embed_ptx! {
    /// Holds `gate`.
    PTX = "gate" for sm_70;
}

/// Spins until the word at `opened` reaches `turn`. After `timeout_ns` it gives up, and says so
/// in the word at `expired`.
///
/// # Safety
/// Both words are in mapped host memory.
#[cfg(module = "gate")]
#[unsafe(no_mangle)]
pub unsafe extern "ptx-kernel" fn gate(opened: u64, turn: u64, expired: u64, timeout_ns: u64) {
    use crate::device::{flag, nanoseconds};

    let deadline = nanoseconds() + timeout_ns;
    // SAFETY: the caller vouches for both words.
    unsafe {
        while flag::load_relaxed(opened) < turn {
            if nanoseconds() > deadline {
                return flag::store_relaxed(expired, 1);
            }
        }
    }
}
