//! The gate and the transfer kernels, played on the stream's thread.

use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use cudarc::driver::sys::CUresult::CUDA_ERROR_LAUNCH_TIMEOUT;
use gpulab_kernels::transfer::{UNIT, pattern, work_ring};

use super::stream::Stream;
use super::{Status, broken, lock, memory, nap, transfer};

/// The made-up time of a load or store over any link.
const HOP_NS: u64 = 1000;

/// The word and the turn of every gate that a stream has yet to pass.
static GATES: Mutex<Vec<(Words, u64)>> = Mutex::new(Vec::new());

/// Requires that no stream is held at a gate, since the real driver could wait for it for ever.
pub fn may_block(what: &str) -> Status {
    if lock(&GATES).iter().any(|(opened, turn)| opened.load(0) < *turn) {
        return broken(
            CUDA_ERROR_LAUNCH_TIMEOUT,
            format!("{what} can wait for a gate that is shut"),
        );
    }
    Ok(())
}

/// Memory as a kernel sees it.
#[derive(Clone, Copy, PartialEq)]
struct Words {
    address: u64,
    count: u64,
    gpu: usize,
    owner: Option<usize>,
}

impl Words {
    fn all(&self) -> &[AtomicU64] {
        transfer::touch(self.gpu, self.owner);
        // SAFETY: the launch checked the range, and freeing it waits for the kernel.
        unsafe { std::slice::from_raw_parts(self.address as *const _, self.count as usize) }
    }

    fn load(&self, index: usize) -> u64 {
        self.all()[index].load(SeqCst)
    }

    fn store(&self, index: usize, value: u64) {
        if transfer::stores_arrive(self.gpu, self.owner) {
            self.all()[index].store(value, SeqCst);
        }
    }

    /// Waits for a word to reach `value`. False at the timeout.
    fn reaches(&self, index: usize, value: u64, timeout_ns: u64) -> bool {
        let start = Instant::now();
        while self.load(index) < value {
            match start.elapsed() {
                waited if waited > Duration::from_nanos(timeout_ns) => return false,
                waited if waited > Duration::from_micros(100) => nap(),
                _ => std::thread::yield_now(),
            }
        }
        true
    }
}

/// Queues the kernel `name`, if it is one of those that we can play.
pub fn emulate(name: &str, arguments: &[u64], stream: &Stream) -> Option<Status> {
    Some(match (name, arguments) {
        ("copy", &[to, from, bytes]) => transfer::by_kernel(stream, to, from, bytes),
        ("copy_both_ways", &[to, from, back_to, back_from, bytes]) => {
            transfer::by_kernel(stream, to, from, bytes)
                .and_then(|()| transfer::by_kernel(stream, back_to, back_from, bytes))
        }
        ("gate", &[a, b, c, d]) => gate(stream, [a, b, c, d]),
        ("fill_pattern", &[a, b, c]) => fill_pattern(stream, [a, b, c]),
        ("check_pattern", &[a, b, c, d]) => check_pattern(stream, [a, b, c, d]),
        ("chase", &[a, b, c, _, d]) => chase(stream, [a, b, c, d]),
        ("rally", &[a, b, c, d, e, f]) => rally(stream, [a, b, c, d, e, f]),
        ("serve_ring", &[a, b, c, _, d]) => serve_ring(stream, [a, b, c, d]),
        ("serve_one", &[ring]) => serve_one(stream, ring),
        _ => return None,
    })
}

fn words(stream: &Stream, address: u64, count: u64) -> Status<Words> {
    let owner = memory::reach(stream.gpu, address, 8 * count)?;
    Ok(Words { address, count, gpu: stream.gpu, owner })
}

fn run(stream: &Stream, kernel: impl Fn() + Send + Sync + 'static) -> Status {
    stream.submit(move |now| {
        kernel();
        now + 2.0
    })
}

fn gate(stream: &Stream, [opened, turn, expired, timeout]: [u64; 4]) -> Status {
    let (opened, expired) = (words(stream, opened, 1)?, words(stream, expired, 1)?);
    lock(&GATES).push((opened, turn));
    run(stream, move || {
        if !opened.reaches(0, turn, timeout) {
            expired.store(0, 1);
        }
        lock(&GATES).retain(|&gate| gate != (opened, turn));
    })
}

fn fill_pattern(stream: &Stream, [buffer, bytes, seed]: [u64; 3]) -> Status {
    let buffer = words(stream, buffer, bytes / 8)?;
    run(stream, move || {
        for (word, index) in buffer.all().iter().zip(0..) {
            word.store(pattern::word(seed, index), std::sync::atomic::Ordering::Relaxed);
        }
    })
}

fn check_pattern(stream: &Stream, [buffer, bytes, seed, report]: [u64; 4]) -> Status {
    let (buffer, report) = (words(stream, buffer, bytes / 8)?, words(stream, report, 1)?);
    run(stream, move || {
        let mut words = buffer.all().iter().zip(0..);
        if let Some((_, index)) = words.find(|(is, at)| is.load(SeqCst) != pattern::word(seed, *at))
        {
            report.store(0, 8 * index / UNIT * UNIT + UNIT);
        }
    })
}

fn chase(stream: &Stream, [chain, mask, hops, report]: [u64; 4]) -> Status {
    let (chain, report) = (words(stream, chain, mask / 8 + 1)?, words(stream, report, 2)?);
    run(stream, move || {
        report.store(0, (0..hops).fold(0, |at, _| chain.load(at as usize / 8) & mask));
        report.store(1, hops * HOP_NS);
    })
}

/// Only the first few rounds and the last are played, since each costs two thread switches.
fn rally(stream: &Stream, [inbox, outbox, rounds, serves, timeout, report]: [u64; 6]) -> Status {
    let (inbox, outbox) = (words(stream, inbox, 1)?, words(stream, outbox, 1)?);
    let report = words(stream, report, 2)?;
    run(stream, move || {
        for round in (1..rounds.min(4)).chain([rounds]) {
            if serves != 0 {
                outbox.store(0, round);
            }
            if !inbox.reaches(0, round, timeout) {
                return report.store(0, round - 1);
            }
            outbox.store(0, round);
        }
        report.store(0, rounds);
        report.store(1, (rounds - 1) * 2 * HOP_NS);
    })
}

fn serve_ring(stream: &Stream, [ring, depth, entries, timeout]: [u64; 4]) -> Status {
    use work_ring::{GET, PUT, SLOTS, SUM};
    let ring = words(stream, ring, SLOTS as u64 + depth)?;
    run(stream, move || {
        let mut sum = 0;
        for get in 0..entries {
            if !ring.reaches(PUT, get + 1, timeout) {
                return;
            }
            sum += ring.load(SLOTS + (get % depth) as usize);
            ring.store(GET, get + 1);
        }
        ring.store(SUM, sum);
    })
}

fn serve_one(stream: &Stream, ring: u64) -> Status {
    let ring = words(stream, ring, work_ring::SLOTS as u64 + 1)?;
    run(stream, move || ring.store(work_ring::GET, ring.load(work_ring::SLOTS)))
}
