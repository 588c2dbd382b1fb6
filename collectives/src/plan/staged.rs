//! The staged kernel's geometry, and its table.

use gpulab_kernels::collective::staged::{Phase, SLOT, Staged};
use gpulab_kernels::collective::sweep::{OWN, STREAMS, tile_bytes};
use gpulab_kernels::collective::{PACK, direct};
use gpulab_schedule::lower::phases::{Cell, Job, Phases};

use super::launch::Launcher;
use crate::device::{Blocks, Work};
use crate::endpoint::Endpoint;

/// The words of the table that one rank's phases take.
pub(super) fn words(phases: &[Vec<Job>]) -> usize {
    phases.len()
        + phases.iter().flatten().map(|job| 1 + job.from.len() + job.to.len()).sum::<usize>()
}

impl Launcher<'_> {
    pub(super) fn staged(&self, rank: usize) -> (Blocks, Work) {
        let Endpoint { fabric, scratch, .. } = self.part.endpoint;
        let Phases { ranks, slots, spans_all } = self.prepared.phases.as_ref().expect("it serves");
        let (grid, chunk_bytes) = (fabric.grid, self.chunk_bytes());
        let (slots, turns) = ((*slots as u64).max(1), 1 + u64::from(*spans_all));
        let most_blocks = self.most_blocks().min(grid.stripes);

        // A slice costs a fence for each hop, so it should be large. But what is under way must
        // still be in the cache when its turn comes, beside the data that streams through.
        let room = (fabric.cache_bytes as u64 / 2).min(scratch.pool_bytes / turns);
        // With several rounds, two parties on an SM hide each other's fences.
        let streams = chunk_bytes * slots > room;
        let party = (grid.threads >> u32::from(streams)).max(grid.warp);
        let in_block = grid.threads / party;
        let parties = u64::from(most_blocks * in_block);
        let row = u64::from(grid.warp) * PACK;
        let largest = (room / slots / parties / row).max(1) * row;
        let rounds = chunk_bytes.div_ceil(parties * largest);
        // Whole tiles, where a slice is large enough.
        let unit = Some(u64::from(tile_bytes(1, grid.warp)))
            .filter(|tile| 2 * tile <= largest)
            .unwrap_or(row);
        let slice_bytes = chunk_bytes
            .div_ceil(parties * rounds)
            .next_multiple_of(unit)
            .min(largest / unit * unit);
        let count = chunk_bytes.div_ceil(slice_bytes * u64::from(in_block)).min(most_blocks.into());

        let party_bytes = (slots * slice_bytes) as u32;
        let staged = Staged {
            chunk_bytes,
            signature: self.signature(),
            phases: ranks[rank].len() as u32,
            slice_bytes: slice_bytes as u32,
            party_bytes,
            turn_bytes: if *spans_all { party_bytes * parties as u32 } else { 0 },
            party_shift: party.ilog2(),
            aligned: self.aligned(),
        };
        let shape = Blocks { count: count as u32, threads: grid.threads, shared_bytes: 0 };
        (shape, Work::Staged(staged, self.table(&ranks[rank], slice_bytes, streams)))
    }

    /// If the buffers only stream through, the cache is asked to keep the slots in their place.
    fn table(&self, phases: &[Vec<Job>], slot_bytes: u64, streams: bool) -> Vec<u64> {
        let (Endpoint { fabric, scratch, .. }, chunks) =
            (self.part.endpoint, self.prepared.schedule.chunks);
        let (part_bytes, chunk_bytes) = (self.part.extent.part_bytes, self.chunk_bytes());
        let mut table = Vec::with_capacity(words(phases));
        table.resize(phases.len() + phases.iter().map(Vec::len).sum::<usize>(), 0);
        let mut header = phases.len();
        for (number, jobs) in phases.iter().enumerate() {
            let widest = jobs.iter().map(|job| job.from.len()).max().unwrap_or(1);
            let tile_shift = tile_bytes(widest as u32, fabric.grid.warp).ilog2() as u8;
            table[number] =
                Phase { first: header as u8, jobs: jobs.len() as u8, tile_shift }.encode();
            for Job { from, to, position } in jobs {
                let start = (*position as u64 * chunk_bytes).min(part_bytes);
                let address = |cell: &Cell| match *cell {
                    Cell::Own { buffer, chunk } => {
                        let marks =
                            (if buffer == 0 { OWN } else { 0 }) | if streams { STREAMS } else { 0 };
                        (self.part.own[buffer] + (chunk / chunks) as u64 * part_bytes + start)
                            | marks
                    }
                    Cell::Slot { writer, reader, number } => {
                        (scratch.pool(writer, reader) + number as u64 * slot_bytes) | SLOT
                    }
                };
                let addresses = table.len();
                table.extend(from.iter().map(address));
                // In place, a chunk that is only copied may be where it belongs already.
                let copied = (from.len() == 1 && !self.part.extent.premultiplies)
                    .then(|| table[addresses] & !OWN);
                table.extend(to.iter().map(address).filter(|&target| Some(target) != copied));
                let targets = table.len() - addresses - from.len();
                let bytes = if targets == 0 { 0 } else { (part_bytes - start).min(chunk_bytes) };
                let [addresses, sources, targets] =
                    [addresses, from.len(), targets].map(|n| n as u8);
                table[header] = direct::Job { addresses, sources, targets, bytes }.encode();
                header += 1;
            }
        }
        table
    }
}
