//! Small messages, whose flags travel with the data.
//!
//! A packet is one 8-byte word: four bytes of data and the call's tag. A word arrives whole, so a
//! reader that sees the tag has the data, with no fence and no second trip. Half of the link is
//! spent on tags, which is why large messages go another way.

use super::call::{Call, Waited};
use super::watch::Deadline;
use super::{Address, PACK, Pack, Table, Thread};

/// A pack's four packets are written as two pairs, this far apart, so that each store of a warp
/// fills one unbroken row.
const ROW: u32 = 32 * PACK as u32;

/// The inbox bytes that a message of `bytes` takes.
#[inline(always)]
pub fn room_for(bytes: u32) -> u32 {
    2 * bytes.next_multiple_of(ROW)
}

/// Where in its message's room the pack at `offset` goes.
#[inline(always)]
pub fn place_of(offset: u32) -> u32 {
    offset + offset / ROW * ROW
}

impl<T: Thread, L: Table> Call<T, L> {
    /// Sends one pack.
    ///
    /// # Safety
    /// `at` is a pack's place in this call's inbox at a peer that will read it, and
    /// [`Call::wait_for_inbox`] has passed for that peer.
    #[inline(always)]
    pub unsafe fn send(self, at: Address, pack: Pack) {
        let [a, b, c, d] = pack.map(|data| u64::from(self.tag()) << 32 | u64::from(data));
        // SAFETY: the caller vouches for the place.
        unsafe {
            self.thread.store_pair(at, [a, b]);
            self.thread.store_pair(at + u64::from(ROW), [c, d]);
        }
    }

    /// Waits for one pack from `peer`.
    ///
    /// # Safety
    /// `at` is a pack's place in this call's inbox from that peer.
    #[inline(always)]
    pub unsafe fn receive(self, at: Address, peer: u32) -> Waited<Pack> {
        let mut deadline = Deadline::default();
        let stale = |word: u64| (word >> 32) as u32 ^ self.tag();
        loop {
            // SAFETY: the caller vouches for the place, and `begin`'s for the `DevComm`.
            unsafe {
                let ([a, b], [c, d]) =
                    (self.thread.load_pair(at), self.thread.load_pair(at + u64::from(ROW)));
                if stale(a) | stale(b) | stale(c) | stale(d) == 0 {
                    return Ok([a as u32, b as u32, c as u32, d as u32]);
                }
                self.thread.idle(at, a);
                deadline.check(self.thread, &self.comm, peer)?;
            }
        }
    }
}
