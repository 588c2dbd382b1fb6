//! One-shot and two-shot for large messages: straight from peers' inputs to peers' outputs.
//!
//! Nothing is staged, so each byte is read once and written once. In exchange the ranks meet twice:
//! before, so that all buffers are ready, and after, so that none is reused too soon.

use super::call::{Call, FLAG, READY, Seat, Waited, stride};
use super::reduce::Reducer;
use super::sweep::{Crew, Sweep};
use super::{Table, Thread};

/// Words in the table of a call: the jobs' headers, and then their addresses.
pub const TABLE_WORDS: usize = 80;
/// Ticks that a call takes.
pub const TICKS: u64 = 2;

/// The header of one job: a reduction or copy between any ranks' buffers.
#[derive(Clone, Copy, Debug)]
pub struct Job {
    /// The word of the table where its addresses start: the sources, then the targets.
    pub addresses: u8,
    /// Ranges read.
    pub sources: u8,
    /// Ranges written.
    pub targets: u8,
    /// The length of each.
    pub bytes: u64,
}

impl Job {
    /// As a word of the table. The length has 40 bits, more than any GPU's memory needs.
    pub fn encode(self) -> u64 {
        let counts = u32::from_le_bytes([self.addresses, self.sources, self.targets, 0]);
        self.bytes << 24 | u64::from(counts)
    }

    #[inline(always)]
    fn decode(word: u64) -> Self {
        let [addresses, sources, targets, ..] = word.to_le_bytes();
        Self { addresses, sources, targets, bytes: word >> 24 }
    }
}

/// One call.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Direct {
    /// This rank's jobs.
    pub jobs: u32,
    /// The warps form 2 to this power crews, which take the jobs in turn.
    pub crew_shift: u32,
    /// Whether every address is on a pack's boundary.
    pub aligned: bool,
    /// Whether any job writes another rank's output. If none does, there is nothing to fence.
    pub stores_to_peers: bool,
}

impl Direct {
    /// Does the jobs in `table`.
    ///
    /// # Safety
    /// As for [`Call::begin`]; all ranks launch the same number of blocks, every address is within
    /// this rank's reach, and no job of any rank writes what another job touches.
    #[inline(always)]
    pub unsafe fn run<T: Thread, R: Reducer>(
        &self,
        thread: T,
        seat: Seat,
        links: impl Table,
        table: impl Table,
    ) -> Waited {
        // Neighbouring warps of a crew sit on different SMs, so that even a small job uses all.
        let (warp, crews) = (thread.index() / T::WARP, 1 << self.crew_shift);
        let member = ((warp >> self.crew_shift) * thread.blocks() + thread.block()) * T::WARP;
        let size = (thread.threads() >> self.crew_shift) * thread.blocks();
        let crew = Crew { member: member + thread.index() % T::WARP, size };
        // SAFETY: the caller vouches for the call and the table.
        unsafe {
            let call = Call::begin(thread, seat, links);
            // Whatever filled the input, or read the output, ended before this launch began.
            meet(call, 1, false)?;
            for job in stride(warp & (crews - 1), self.jobs, crews) {
                let job = Job::decode(table.word(job));
                let sweep = Sweep {
                    address: |i| table.word(u32::from(job.addresses) + i),
                    sources: job.sources.into(),
                    targets: job.targets.into(),
                    bytes: job.bytes,
                    aligned: self.aligned,
                    completes: true,
                };
                sweep.run(thread, crew, R::new(seat.reduction));
            }
            // The whole block's loads and stores come before the flags that cover them.
            thread.sync(0, thread.threads(), true);
            // The peers' blocks were all at the first meeting.
            thread.admit_next();
            call.announce();
            meet(call, TICKS, self.stores_to_peers)
        }
    }
}

/// A barrier between this block and the same block of every peer.
#[inline(always)]
unsafe fn meet<T: Thread>(call: Call<T, impl Table>, tick: u64, fence: bool) -> Waited {
    let Call { thread, seat, .. } = call;
    let flag = READY + u64::from(thread.block()) * FLAG;
    // Every rank but this one.
    let peers = || {
        stride(thread.index(), seat.ranks - 1, thread.threads())
            .map(|i| i + u32::from(i >= seat.rank))
    };
    let mut outcome = Ok(());
    // SAFETY: a launch has no more blocks than a mailbox has flags.
    unsafe {
        for peer in peers() {
            match fence {
                true => thread.store_release(call.mailbox_to(peer) + flag, call.stamp(tick)),
                false => thread.store_relaxed(call.mailbox_to(peer) + flag, call.stamp(tick)),
            }
        }
        for peer in peers() {
            outcome = outcome.and(call.wait(call.mailbox_from(peer) + flag, tick, peer));
        }
    }
    call.agree(0, thread.threads(), outcome)
}
