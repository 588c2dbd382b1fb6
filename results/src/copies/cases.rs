//! The table of cases. The first 35 have nvbandwidth's names and order; the rest are our own.

use serde::{Deserialize, Serialize};

use super::Memory::{Managed, Pageable, Pinned, RemotePinned, WriteCombined};
use super::Role::{Background, Opposing};
use super::{Engine, Flow};

/// One experiment, which gives a figure for each of its cells.
#[derive(Clone, Debug)]
pub struct Case {
    /// Its name.
    pub name: String,
    /// What it measures.
    pub about: &'static str,
    /// Which cells it has.
    pub scope: Scope,
    /// How a cell is measured.
    pub method: Method,
    /// What varies from cell to cell, if not the ranks.
    pub sweep: Option<Sweep>,
}

/// What a case gives figures for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// Each rank, with the host or alone.
    Rank,
    /// Each ordered pair of ranks.
    Pair,
    /// Each rank, with all its peers at once.
    Fan,
    /// All ranks together.
    Node,
}

/// The command that runs a case.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Lab {
    /// It needs one GPU.
    Dma,
    /// It needs peers.
    P2p,
}

/// How a cell is measured.
#[derive(Clone, Copy, Debug)]
pub enum Method {
    /// Time these flows, all at once.
    Copy(Engine, Flows),
    /// Time dependent loads from the source of the one flow.
    Chase(Flows),
    /// Time a flag's way to the peer and back.
    Rally,
}

type Flows = fn(Cell) -> Vec<Flow>;

/// What a sweep varies, on the first rank or pair.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sweep {
    /// The size of a copy.
    Bytes,
    /// How many blocks the kernel has.
    Blocks,
}

/// One point of a case.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cell {
    /// The rank that the figure is about.
    pub rank: usize,
    /// Its partner, or itself where the case has no pairs.
    pub peer: usize,
    /// How many ranks there are.
    pub ranks: usize,
    /// The size, in a sweep of sizes.
    pub bytes: Option<usize>,
    /// The blocks, in a sweep of blocks.
    pub blocks: Option<u32>,
}

fn up(rank: usize) -> Flow {
    Flow::upload(rank, Pinned)
}

fn down(rank: usize) -> Flow {
    Flow::download(rank, Pinned)
}

fn both_ways(flow: Flow) -> Vec<Flow> {
    vec![flow, flow.reversed().playing(Background)]
}

fn both_ends(cell: Cell, flow: fn(usize, usize) -> Flow) -> Vec<Flow> {
    vec![flow(cell.rank, cell.peer), flow(cell.peer, cell.rank).playing(Opposing)]
}

fn with_each_peer(cell: Cell, flow: impl Fn(usize) -> Flow) -> Vec<Flow> {
    (0..cell.ranks).filter(|&peer| peer != cell.rank).map(flow).collect()
}

/// The cell's rank runs `flows`, while every other rank does the same in the background.
fn in_a_crowd(cell: Cell, flows: fn(usize) -> Vec<Flow>) -> Vec<Flow> {
    let others = (0..cell.ranks).filter(|&rank| rank != cell.rank).flat_map(flows);
    flows(cell.rank).into_iter().chain(others.map(|flow| flow.playing(Background))).collect()
}

fn all_pairs(cell: Cell) -> Vec<Flow> {
    let from = |rank| with_each_peer(Cell { rank, ..cell }, |peer| Flow::push(rank, peer));
    (0..cell.ranks).flat_map(from).collect()
}

type Row<T> = (&'static str, &'static str, Scope, T);

/// Each of these is two cases: `_ce` by a copy engine, and `_sm` by a kernel.
#[rustfmt::skip]
const STEMS: [Row<Flows>; 16] = [
    ("host_to_device_memcpy", "pinned host memory to the GPU",
        Scope::Rank, |c| vec![up(c.rank)]),
    ("device_to_host_memcpy", "the GPU to pinned host memory",
        Scope::Rank, |c| vec![down(c.rank)]),
    ("host_to_device_bidirectional_memcpy", "to the GPU, against the other way",
        Scope::Rank, |c| both_ways(up(c.rank))),
    ("device_to_host_bidirectional_memcpy", "to the host, against the other way",
        Scope::Rank, |c| both_ways(down(c.rank))),
    ("device_to_device_memcpy_read", "row pulls from column",
        Scope::Pair, |c| vec![Flow::pull(c.rank, c.peer)]),
    ("device_to_device_memcpy_write", "row pushes to column",
        Scope::Pair, |c| vec![Flow::push(c.rank, c.peer)]),
    ("device_to_device_bidirectional_memcpy_read", "row pulls from column, which pulls too",
        Scope::Pair, |c| both_ends(c, Flow::pull)),
    ("device_to_device_bidirectional_memcpy_write", "row pushes to column, which pushes too",
        Scope::Pair, |c| both_ends(c, Flow::push)),
    ("all_to_host_memcpy", "to the host, as all GPUs do so",
        Scope::Rank, |c| in_a_crowd(c, |rank| vec![down(rank)])),
    ("all_to_host_bidirectional_memcpy", "to the host, as all go both ways",
        Scope::Rank, |c| in_a_crowd(c, |rank| both_ways(down(rank)))),
    ("host_to_all_memcpy", "to the GPU, as all GPUs do so",
        Scope::Rank, |c| in_a_crowd(c, |rank| vec![up(rank)])),
    ("host_to_all_bidirectional_memcpy", "to the GPU, as all go both ways",
        Scope::Rank, |c| in_a_crowd(c, |rank| both_ways(up(rank)))),
    ("all_to_one_write", "inbound total, as all peers push",
        Scope::Fan, |c| with_each_peer(c, |peer| Flow::push(peer, c.rank))),
    ("all_to_one_read", "outbound total, as all peers pull",
        Scope::Fan, |c| with_each_peer(c, |peer| Flow::pull(peer, c.rank))),
    ("one_to_all_write", "outbound total, pushing to all peers",
        Scope::Fan, |c| with_each_peer(c, |peer| Flow::push(c.rank, peer))),
    ("one_to_all_read", "inbound total, pulling from all peers",
        Scope::Fan, |c| with_each_peer(c, |peer| Flow::pull(c.rank, peer))),
];

#[rustfmt::skip]
const SINGLES: [Row<Method>; 15] = {
    use Engine::{CopyEngine, Kernel, Prefetched, Staged};
    use Method::{Chase, Copy, Rally};
    [
        ("host_device_latency_sm", "one load from pinned host memory",
            Scope::Rank, Chase(|c| vec![up(c.rank)])),
        ("device_to_device_latency_sm", "one load by row from column",
            Scope::Pair, Chase(|c| vec![Flow::pull(c.rank, c.peer)])),
        ("device_local_copy", "within the GPU, bytes counted once",
            Scope::Rank, Copy(CopyEngine, |c| vec![Flow::push(c.rank, c.rank)])),
        ("pageable_to_device_ce", "ordinary host memory to the GPU",
            Scope::Rank, Copy(CopyEngine, |c| vec![Flow::upload(c.rank, Pageable)])),
        ("device_to_pageable_ce", "the GPU to ordinary host memory",
            Scope::Rank, Copy(CopyEngine, |c| vec![Flow::download(c.rank, Pageable)])),
        ("write_combined_to_device_ce", "uncached host memory to the GPU",
            Scope::Rank, Copy(CopyEngine, |c| vec![Flow::upload(c.rank, WriteCombined)])),
        ("device_to_write_combined_ce", "the GPU to uncached host memory",
            Scope::Rank, Copy(CopyEngine, |c| vec![Flow::download(c.rank, WriteCombined)])),
        ("remote_numa_to_device_ce", "another NUMA node to the GPU",
            Scope::Rank, Copy(CopyEngine, |c| vec![Flow::upload(c.rank, RemotePinned)])),
        ("device_to_remote_numa_ce", "the GPU to another NUMA node",
            Scope::Rank, Copy(CopyEngine, |c| vec![Flow::download(c.rank, RemotePinned)])),
        ("managed_first_touch_sm", "managed memory, by page faults",
            Scope::Rank, Copy(Kernel, |c| vec![Flow::upload(c.rank, Managed)])),
        ("managed_prefetched_sm", "managed memory, migrated at once",
            Scope::Rank, Copy(Prefetched, |c| vec![Flow::upload(c.rank, Managed)])),
        ("all_pairs_write_ce", "total, as every rank pushes to every other",
            Scope::Node, Copy(CopyEngine, all_pairs)),
        ("all_pairs_write_sm", "total, as every rank pushes to every other",
            Scope::Node, Copy(Kernel, all_pairs)),
        ("flag_round_trip_sm", "row signals column, and hears back",
            Scope::Pair, Rally),
        ("device_to_device_staged_ce", "row pushes to column through the host",
            Scope::Pair, Copy(Staged, |c| vec![Flow::push(c.rank, c.peer)])),
    ]
};

/// The stems that are swept too: by size with both engines, and by blocks.
const SWEPT: [&str; 4] = [
    "host_to_device_memcpy",
    "device_to_host_memcpy",
    "device_to_device_memcpy_read",
    "device_to_device_memcpy_write",
];

impl Case {
    /// Every case.
    pub fn all() -> Vec<Self> {
        let with = |suffix: &'static str, engine, sweep: Option<Sweep>| {
            let stems = STEMS.into_iter().filter(move |s| sweep.is_none() || SWEPT.contains(&s.0));
            stems.map(move |(stem, about, scope, flows)| {
                let name = match sweep {
                    None => format!("{stem}_{suffix}"),
                    Some(_) => format!("{}_{suffix}", stem.replace("_memcpy", "")),
                };
                Self { name, about, scope, method: Method::Copy(engine, flows), sweep }
            })
        };
        let singles = SINGLES.map(|(name, about, scope, method)| Self {
            name: name.into(),
            about,
            scope,
            method,
            sweep: None,
        });
        with("ce", Engine::CopyEngine, None)
            .chain(with("sm", Engine::Kernel, None))
            .chain(singles)
            .chain(with("by_size_ce", Engine::CopyEngine, Some(Sweep::Bytes)))
            .chain(with("by_size_sm", Engine::Kernel, Some(Sweep::Bytes)))
            .chain(with("by_blocks_sm", Engine::Kernel, Some(Sweep::Blocks)))
            .collect()
    }

    /// The command that runs it.
    pub fn lab(&self) -> Lab {
        if self.scope == Scope::Rank { Lab::Dma } else { Lab::P2p }
    }

    /// What moves its data.
    pub fn engine(&self) -> Engine {
        match self.method {
            Method::Copy(engine, _) => engine,
            Method::Chase(_) | Method::Rally => Engine::Kernel,
        }
    }

    /// The unit of its figures.
    pub fn unit(&self) -> &'static str {
        if matches!(self.method, Method::Copy(..)) { "GB/s" } else { "ns" }
    }

    /// What moves in `cell`. The first flow is always a counted one.
    pub fn flows(&self, cell: Cell) -> Vec<Flow> {
        match self.method {
            Method::Copy(_, flows) | Method::Chase(flows) => flows(cell),
            Method::Rally => both_ends(cell, Flow::push),
        }
    }

    /// Its cells, on `ranks` ranks. A sweep goes up to `most_bytes`, or to `sms` blocks.
    pub fn cells(&self, ranks: usize, most_bytes: usize, sms: u32) -> Vec<Cell> {
        let cell = |rank, peer| Cell { rank, peer, ranks, bytes: None, blocks: None };
        let pairs = (0..ranks).flat_map(|rank| (0..ranks).map(move |peer| cell(rank, peer)));
        let cells = pairs.filter(|cell| match self.scope {
            Scope::Rank => cell.rank == cell.peer,
            Scope::Pair => cell.rank != cell.peer,
            Scope::Fan => ranks > 1 && cell.rank == cell.peer,
            Scope::Node => ranks > 1 && (cell.rank, cell.peer) == (0, 0),
        });
        let Some(sweep) = self.sweep else { return cells.collect() };
        let swept = |first: Cell| -> Vec<Cell> {
            match sweep {
                Sweep::Bytes => steps(4 << 10, 4, most_bytes)
                    .map(|bytes| Cell { bytes: Some(bytes), ..first })
                    .collect(),
                Sweep::Blocks => steps(1, 2, sms as usize)
                    .map(|blocks| Cell { blocks: Some(blocks as u32), ..first })
                    .collect(),
            }
        };
        cells.take(1).flat_map(swept).collect()
    }
}

/// Rises from `first` by `factor`, and ends on `last`.
fn steps(first: usize, factor: usize, last: usize) -> impl Iterator<Item = usize> {
    let rising = std::iter::successors(Some(first), move |step| Some(step * factor));
    rising.take_while(move |&step| step < last).chain([last])
}
