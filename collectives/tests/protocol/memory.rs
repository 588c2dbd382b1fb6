//! Two ranks' memory, made of loom's atomics and cells at made-up addresses.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::atomic::Ordering;

use gpulab_kernels::collective::call::{
    FREED, INBOX, INBOXES, MEETING, PROGRESS, READY, SIGNATURE,
};
use gpulab_kernels::collective::meeting::SIGNATURE_BITS;
use gpulab_kernels::collective::{Address, PACK, Pack, p2p};
use loom::cell::UnsafeCell;
use loom::sync::atomic::AtomicU64;

/// Bytes in an inbox: the room for one row of packs.
pub const INBOX_BYTES: u32 = 1024;
/// Packs in each data region.
const PACKS: u64 = 8;

/// The kinds of memory that each rank has.
#[derive(Clone, Copy)]
pub enum Region {
    Counters = 1,
    Watch,
    /// The mailbox that the rank reads.
    Mailbox,
    Input,
    Output,
    Queue,
    Program,
    /// The pipe that the rank reads.
    Pipe,
}

impl Region {
    /// Where `rank`'s starts.
    pub fn of(self, rank: u32) -> Address {
        (self as u64) << 40 | u64::from(rank) << 32
    }

    /// Whether `at` lies at `offset` in either rank's.
    pub fn has(self, offset: u64, at: Address) -> bool {
        (0..2).any(|rank| self.of(rank) + offset == at)
    }
}

/// What earlier calls left behind.
#[derive(Clone, Copy, Default)]
pub struct Past {
    /// How many there were.
    pub calls: u64,
    /// The clock, and the stamp in every flag.
    pub clock: u64,
    /// The first two packets in rank 1's first inbox.
    pub packet: u64,
}

enum Word {
    /// Loom tries every value that a load may see.
    Explored(AtomicU64),
    /// A load sees the latest store.
    Fresh(Cell<u64>),
}

/// Touching an address that it does not have is a panic.
pub struct Memory {
    words: BTreeMap<Address, Word>,
    packs: BTreeMap<Address, UnsafeCell<Pack>>,
}

// SAFETY: loom runs all of its threads on one real thread, in turn.
unsafe impl Sync for Memory {}

impl Memory {
    /// Of a pack's four packets, the first `late_packets` may each arrive late. Every one of them
    /// doubles the executions for each call.
    pub fn new(past: Past, late_packets: usize) -> Self {
        let explored = |value| Word::Explored(AtomicU64::new(value));
        let fresh = |value| Word::Fresh(Cell::new(value));
        let (mut words, mut packs) = (BTreeMap::new(), BTreeMap::new());
        for rank in 0..2 {
            let [counters, watch, mailbox] =
                [Region::Counters, Region::Watch, Region::Mailbox].map(|region| region.of(rank));
            words.extend([
                (counters, fresh(0)),
                (counters + 8, fresh(0)),
                (counters + PACK, explored(past.calls)),
                (counters + PACK + 8, explored(past.clock)),
                (mailbox + SIGNATURE, explored(past.calls << SIGNATURE_BITS)),
                (mailbox + MEETING, explored(past.clock)),
                (mailbox + PROGRESS, explored(past.calls)),
                (mailbox + READY, explored(past.clock)),
                (mailbox + FREED, explored(past.clock)),
            ]);
            words.extend([0, 8, 16, 24].map(|offset| (watch + offset, fresh(0))));
            let pipe = Region::Pipe.of(rank);
            words.extend([p2p::READY, p2p::FREED].map(|flag| (pipe + flag, explored(past.clock))));
            words.extend([8, 16].map(|length| (pipe + p2p::READY + length, explored(0))));
            for counter in [p2p::SENT, p2p::RECEIVED] {
                words.extend([(pipe + counter, fresh(past.clock)), (pipe + counter + 8, fresh(0))]);
            }
            for inbox in 0..INBOXES {
                let start = mailbox + INBOX + inbox * u64::from(INBOX_BYTES);
                // One pack's packets, and then the second unit, which only the scrub reaches.
                for (i, offset) in [0, 8, 512, 520, 16, 24].into_iter().enumerate() {
                    let value = if (rank, inbox) == (1, 0) && i < 2 { past.packet } else { 0 };
                    let word = if i < late_packets { explored(value) } else { fresh(value) };
                    words.insert(start + offset, word);
                }
            }
            let regions = [Region::Input, Region::Output, Region::Queue, Region::Program];
            for start in regions.map(|it| it.of(rank)).into_iter().chain([pipe + p2p::SLOTS]) {
                let cell = |i| (start + i * PACK, UnsafeCell::new([0; 4]));
                packs.extend((0..PACKS).map(cell));
            }
        }
        Self { words, packs }
    }

    pub fn load_word(&self, at: Address, ordering: Ordering) -> u64 {
        match &self.words[&at] {
            Word::Explored(word) => word.load(ordering),
            Word::Fresh(word) => word.get(),
        }
    }

    pub fn store_word(&self, at: Address, value: u64, ordering: Ordering) {
        match &self.words[&at] {
            Word::Explored(word) => word.store(value, ordering),
            Word::Fresh(word) => word.set(value),
        }
    }

    pub fn load(&self, at: Address) -> Pack {
        // SAFETY: loom runs one thread at a time, and panics first if the access is a race.
        self.packs[&at].with(|pack| unsafe { *pack })
    }

    pub fn store(&self, at: Address, value: Pack) {
        // SAFETY: as for a load.
        self.packs[&at].with_mut(|pack| unsafe { *pack = value });
    }
}
