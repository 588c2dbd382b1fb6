//! How fast one CPU thread reads and writes each kind of host memory.

use std::time::Instant;

use gpulab_kernels::transfer::pattern;
use gpulab_runtime::Timing;

use crate::affinity::on_cpus;
use crate::error::skip;
use crate::{Fault, Memory, Node, Place, Result};

const BYTES: usize = 64 << 20;
/// Each read of write-combined memory goes all the way to DRAM, so a little of it is enough.
const UNCACHED_READ_BYTES: usize = 1 << 20;
/// The block that is written again and again, and compared with. It stays in the nearest cache.
const BLOCK_WORDS: usize = 2048;

impl Node {
    /// The bytes and the time of writing rank 0's `memory`, and then of reading it back.
    pub fn cpu_speed(&self, memory: Memory) -> Result<[(u64, Timing); 2]> {
        let mut buffer = self.buffer(Place { rank: 0, memory }, BYTES)?;
        let Ok(words) = buffer.contents() else { return skip("the CPU cannot reach it") };
        let read_bytes = if memory == Memory::WriteCombined { UNCACHED_READ_BYTES } else { BYTES };
        let (mut writes, mut reads) = (Vec::new(), Vec::new());
        let sample = |seed| {
            let block: Vec<_> = (0..BLOCK_WORDS as u64).map(|i| pattern::word(seed, i)).collect();
            let start = Instant::now();
            words.chunks_exact_mut(BLOCK_WORDS).for_each(|part| part.copy_from_slice(&block));
            let written = Instant::now();
            let read = std::hint::black_box(&words[..read_bytes / 8]);
            let right = read.chunks_exact(BLOCK_WORDS).all(|part| part == block);
            reads.push(written.elapsed().as_secs_f64() * 1e6);
            writes.push((written - start).as_secs_f64() * 1e6);
            right
        };
        if !on_cpus(&self.ranks[0].affinity.near_and_far().0, || (0..3).all(sample)) {
            return Err(Fault::Wrong(format!("{memory} memory lost what the CPU wrote")).into());
        }
        let summary =
            |bytes, samples| (bytes as u64, Timing::of(samples).expect("there are three"));
        Ok([summary(BYTES, writes), summary(read_bytes, reads)])
    }
}
