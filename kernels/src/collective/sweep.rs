//! Large messages: load, reduce and store at the speed of memory.
//!
//! Memory is only that fast with many loads in flight, so each thread issues a batch of them before
//! it uses the first. The fewer the sources, the more packs it takes from each.

use super::any::{joined, split};
use super::call::stride;
use super::reduce::Reducer;
use super::{Address, PACK, Pack, Thread};

/// Loads that each thread has in flight.
const LOADS: usize = 8;

/// Marks the address of a source that is this rank's own input.
pub const OWN: u64 = 1 << 63;
/// Marks the address of a source that is already the reduction of several ranks' inputs.
pub const PARTIAL: u64 = 1 << 62;
/// Marks the address of a range that only streams through, and so should not crowd the cache.
pub const STREAMS: u64 = 1 << 60;
/// What is left of an address without its marks. No processor has addresses that wide.
const UNMARKED: u64 = u64::MAX >> 4;

/// The bytes of each source that one warp has in flight.
#[inline(always)]
pub fn tile_bytes(sources: u32, warp: u32) -> u32 {
    (LOADS as u32 / sources.next_power_of_two()).max(1) * warp * PACK as u32
}

/// The reduction of `sources` ranges, stored to `targets` ranges.
#[derive(Clone, Copy)]
pub struct Sweep<A> {
    /// Where each range starts, with its marks: the sources first, and then the targets.
    pub address: A,
    /// Ranges read.
    pub sources: u32,
    /// Ranges written.
    pub targets: u32,
    /// The length of every range.
    pub bytes: u64,
    /// Whether every range starts on a pack's boundary. No other rank need know.
    pub aligned: bool,
    /// Whether the result holds every rank's contribution.
    pub completes: bool,
    /// Whether any range may be marked as one that [`STREAMS`].
    pub hinted: bool,
}

/// One thread's place among those that share a sweep, which are whole warps.
#[derive(Clone, Copy)]
pub struct ThreadGroup {
    /// This thread.
    pub member: u32,
    /// All of them.
    pub size: u32,
}

/// Calls a method with the least `WIDTH` that holds a sweep's sources.
macro_rules! by_width {
    ($sweep:ident.$method:ident $arguments:tt) => {
        match $sweep.sources {
            1 => $sweep.$method::<1, _> $arguments,
            2 => $sweep.$method::<2, _> $arguments,
            3..=4 => $sweep.$method::<4, _> $arguments,
            _ => $sweep.$method::<8, _> $arguments,
        }
    };
}

#[expect(unsafe_op_in_unsafe_fn, reason = "all have the conditions of `run`")]
impl<A: Fn(u32) -> Address> Sweep<A> {
    /// Does this thread's share.
    ///
    /// # Safety
    /// All ranges are valid. Two are either the same or apart, and nobody else writes them.
    #[inline(always)]
    pub unsafe fn run<T: Thread>(&self, thread: T, group: ThreadGroup, reducer: impl Reducer) {
        let whole = self.whole();
        by_width!(self.tiles(thread, group, reducer, whole));
        let [first, step] = [group.member, group.size].map(|threads| u64::from(threads) * PACK);
        for offset in stride(whole + first, self.bytes, step) {
            self.one_piece(thread, offset, reducer);
        }
    }

    /// The same in fewer instructions, for one warp and at most [`tile_bytes`].
    ///
    /// # Safety
    /// As for [`Sweep::run`].
    #[inline(always)]
    pub unsafe fn run_tile<T: Thread>(&self, thread: T, reducer: impl Reducer) {
        let (whole, first) = (self.whole() as u32, thread.index() % T::WARP * PACK as u32);
        if first < whole {
            by_width!(self.tile(thread, reducer, first.into(), whole - first));
        }
        for offset in stride(whole + first, self.bytes as u32, T::WARP * PACK as u32) {
            self.one_piece(thread, offset.into(), reducer);
        }
    }

    /// The bytes that tiles can take.
    #[inline(always)]
    fn whole(&self) -> u64 {
        if self.aligned && self.sources <= LOADS as u32 { self.bytes / PACK * PACK } else { 0 }
    }

    /// Handles the packs before `end`, a tile at a time.
    #[inline(always)]
    unsafe fn tiles<const WIDTH: usize, T: Thread>(
        &self,
        thread: T,
        group: ThreadGroup,
        reducer: impl Reducer,
        end: u64,
    ) {
        let tile = tile_bytes(WIDTH as u32, T::WARP);
        let first = group.member / T::WARP * tile + group.member % T::WARP * PACK as u32;
        for offset in stride(first.into(), end, u64::from(group.size / T::WARP * tile)) {
            self.tile::<WIDTH, T>(thread, reducer, offset, (end - offset).min(tile.into()) as u32);
        }
    }

    /// Handles this thread's packs of a tile, of which the first is at `offset` and `left` bytes
    /// from the end. A tile is the rows that one warp has in flight from each of up to `WIDTH`
    /// sources, more than half of which exist.
    #[inline(always)]
    unsafe fn tile<const WIDTH: usize, T: Thread>(
        &self,
        thread: T,
        reducer: impl Reducer,
        offset: u64,
        left: u32,
    ) {
        let (rows, row) = (LOADS / WIDTH, T::WARP * PACK as u32);
        let exists = |source: usize| source <= WIDTH / 2 || (source as u32) < self.sources;
        let inside = |r: usize| r == 0 || r as u32 * row < left;
        let policy = |marks: u64| self.hinted.then(|| thread.policy(marks & STREAMS != 0));

        let (mut packs, mut marks) = ([[0; 4]; LOADS], [0; WIDTH]);
        for source in 0..WIDTH {
            if exists(source) {
                marks[source] = (self.address)(source as u32);
                let (start, policy) = ((marks[source] & UNMARKED) + offset, policy(marks[source]));
                for r in 0..rows {
                    let at = start + r as u64 * u64::from(row);
                    if inside(r) {
                        packs[source * rows + r] =
                            policy.map_or_else(|| thread.load(at), |it| thread.load_with(at, it));
                    }
                }
            }
        }
        for r in 0..rows {
            let (first, partial) = operand(reducer, packs[r], marks[0]);
            // A copy skips the reducer, which need not keep every bit of a NaN.
            if WIDTH == 1 {
                packs[r] = first;
                continue;
            }
            let mut total = reducer.start(first, partial);
            for source in 1..WIDTH {
                if exists(source) {
                    let (pack, partial) = operand(reducer, packs[source * rows + r], marks[source]);
                    total = reducer.add(total, pack, partial);
                }
            }
            packs[r] = reducer.finish(total, self.completes);
        }
        for target in stride(self.sources, self.sources + self.targets, 1) {
            let marks = (self.address)(target);
            let (start, policy) = (self.target(marks) + offset, policy(marks));
            for r in 0..rows {
                let at = start + r as u64 * u64::from(row);
                match policy {
                    _ if !inside(r) => {}
                    Some(policy) => thread.store_with(at, packs[r], policy),
                    None => thread.store(at, packs[r]),
                }
            }
        }
    }

    #[inline(always)]
    fn target(&self, marked: u64) -> Address {
        if self.hinted { marked & UNMARKED } else { marked }
    }

    /// Handles one pack at any alignment, or what is left of one at the end.
    #[inline(always)]
    unsafe fn one_piece<T: Thread>(&self, thread: T, offset: u64, reducer: impl Reducer) {
        let piece = Piece::at(offset, self.bytes);
        let source = |source| {
            let marked = (self.address)(source);
            operand(reducer, piece.load(thread, (marked & UNMARKED) + offset), marked)
        };
        let pack = reducer.fold(self.sources, source, self.completes);
        for target in stride(self.sources, self.sources + self.targets, 1) {
            piece.store(thread, self.target((self.address)(target)) + offset, pack);
        }
    }
}

/// A pack from the source at `marked`, and whether it is partial.
#[inline(always)]
fn operand(reducer: impl Reducer, pack: Pack, marked: u64) -> (Pack, bool) {
    (if marked & OWN != 0 { reducer.premultiply(pack) } else { pack }, marked & PARTIAL != 0)
}

/// One thread's piece of a range: a pack that may be misaligned or cut short.
#[derive(Clone, Copy)]
pub struct Piece {
    bytes: u32,
    /// Whether it is known to be an aligned pack, wherever it lies.
    whole: bool,
}

impl Piece {
    /// An aligned pack.
    pub const WHOLE: Self = Self { bytes: PACK as u32, whole: true };

    /// The piece at `offset` of a range that is longer than that.
    #[inline(always)]
    pub fn at(offset: u64, range_bytes: u64) -> Self {
        Self { bytes: (range_bytes - offset).min(PACK) as u32, whole: false }
    }

    #[inline(always)]
    fn is_whole(self, at: Address) -> bool {
        self.whole || self.bytes == PACK as u32 && at.is_multiple_of(PACK)
    }

    /// Reads the piece, padded with zeros.
    ///
    /// # Safety
    /// The piece is valid at `at`.
    #[inline(always)]
    pub unsafe fn load(self, thread: impl Thread, at: Address) -> Pack {
        // SAFETY: the caller vouches for the piece.
        unsafe {
            if self.is_whole(at) { thread.load(at) } else { split(load_ragged(at, self.bytes)) }
        }
    }

    /// Writes the piece, and nothing beyond it.
    ///
    /// # Safety
    /// The piece is valid at `at`.
    #[inline(always)]
    pub unsafe fn store(self, thread: impl Thread, at: Address, pack: Pack) {
        // SAFETY: the caller vouches for the piece.
        unsafe {
            if self.is_whole(at) {
                thread.store(at, pack)
            } else {
                store_ragged(at, self.bytes, joined(pack))
            }
        }
    }
}

#[inline(never)]
pub(super) unsafe fn load_ragged(at: Address, bytes: u32) -> u128 {
    // SAFETY: the caller vouches for the bytes, and words are read only where they are aligned.
    unsafe {
        if bytes == 16 && at.is_multiple_of(4) {
            return joined((at as *const Pack).read());
        }
        (0..bytes)
            .rev()
            .fold(0, |bits, i| bits << 8 | u128::from(*(at as *const u8).add(i as usize)))
    }
}

#[inline(never)]
unsafe fn store_ragged(at: Address, bytes: u32, mut bits: u128) {
    // SAFETY: the caller vouches for the bytes, and words are written only where they are aligned.
    unsafe {
        if bytes == 16 && at.is_multiple_of(4) {
            return (at as *mut Pack).write(split(bits));
        }
        for i in 0..bytes as usize {
            (at as *mut u8).add(i).write(bits as u8);
            bits >>= 8;
        }
    }
}
