//! One schedule in all the forms that can run it.

use gpulab_kernels::collective::direct::TABLE_WORDS;
use gpulab_kernels::collective::executor::MAX_TEAMS;
use gpulab_kernels::collective::{PACK, packets};

use super::channels::{Channels, Queues};
use super::fuse::{Job, Loads, fuse};
use super::{Choice, Method, compile};
use crate::algorithms::{Algorithm, Wiring};
use crate::fabric::{Fabric, Grid, Kind};
use crate::group::Group;
use crate::schedule::{CHANNEL_DEPTH, Verified};
use crate::{Buffer, Collective, Communicator, Error, Result};

/// The shared memory that any GPU gives a block without being asked.
const SHARED_BYTES: u32 = 48 << 10;

/// What a call's method and geometry depend on.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Extent {
    pub part_bytes: u64,
    /// Whether every part of both buffers starts on a pack's boundary.
    pub aligned: bool,
    pub in_place: bool,
}

#[derive(Debug)]
pub(crate) struct Prepared {
    pub algorithm: Option<Algorithm>,
    pub(super) schedule: Verified,
    pub(super) grid: Grid,
    pub(super) lanes: u32,
    /// The largest chunk whose packets fit an inbox.
    packet_chunk_bytes: u64,
    pub(super) packet_programs: Programs,
    /// A bit for each rank that each rank sends to.
    pub(super) readers: Vec<u64>,
    pub(super) queues: Queues,
    pub(super) queue_programs: Programs,
    /// Threads in a team that uses queues.
    pub(super) team: u32,
    /// Room for the addresses of the step with the most operands.
    pub(super) board_bytes: u32,
    /// Each rank's jobs, by whether they may pull and whether the call is in place.
    jobs: [[Option<Vec<Vec<Job>>>; 2]; 2],
}

/// A program for each seat, which lies with its rank.
#[derive(Debug)]
pub(super) struct Programs {
    pub addresses: Vec<u64>,
    pub sizes: Vec<u32>,
    _buffer: Buffer,
}

impl Programs {
    fn upload(group: &Group, program: impl Fn(usize) -> Vec<u8>) -> Result<Self> {
        let programs: Vec<_> = (0..group.island.len()).map(program).collect();
        let buffer = group.alloc_private(programs.iter().map(Vec::len).max().unwrap_or(0))?;
        for rank in group.local.clone() {
            group.write(rank, buffer.at(0), &programs[group.seat(rank)])?;
        }
        Ok(Self {
            addresses: group.island.iter().map(|&rank| buffer.at(0).address(rank)).collect(),
            sizes: programs.iter().map(|program| program.len() as u32).collect(),
            _buffer: buffer,
        })
    }
}

/// Builds and verifies a built-in's schedule. With `insist`, a missing link is no reason to refuse.
pub(super) fn built_in(
    algorithm: Algorithm,
    collective: Collective,
    root: usize,
    wiring: &Wiring,
    insist: bool,
) -> Result<Verified> {
    let schedule = algorithm.schedule(collective, root, wiring).or_else(|why| match insist {
        true => algorithm.schedule(collective, root, &Wiring::full(wiring.ranks())),
        false => Err(why),
    });
    let schedule = schedule.map_err(|why| Error::Unsuited(why.to_string()))?;
    schedule.verify().map_err(|fault| Error::Invalid(format!("{algorithm} is faulty: {fault}")))
}

/// The threads in a team, and the bytes in a slot, that suit a schedule with `lanes` lanes.
fn teams_and_slots(Fabric { kind, grid, cache_bytes, .. }: &Fabric, lanes: u32) -> (u32, u32) {
    // Teams that share an SM hide each other's fences, and several lanes need several teams. A
    // flag in host memory is slow to poll, so there they are few.
    let team = grid.threads >> if *kind == Kind::Staged { 0 } else { 1 + u32::from(lanes > 1) };
    let fitting = 1 << (grid.blocks * grid.threads / lanes).max(1).ilog2();
    let team = team.min(fitting).max(grid.threads / MAX_TEAMS).max(grid.warp);
    // A slot costs one fence, so it should be large. But what is under way must still be in the
    // cache when its turn comes, beside the data that streams through. Of several lanes, half idle.
    let busy_teams = (grid.blocks * (grid.threads / team)).min(grid.stripes.saturating_mul(lanes))
        / lanes.min(2);
    let slot = (*cache_bytes as u32 / 6 / busy_teams.max(1)).clamp(16 << 10, 128 << 10);
    (team, 1 << slot.ilog2())
}

impl Prepared {
    pub fn new(
        communicator: &Communicator,
        algorithm: Option<Algorithm>,
        schedule: Verified,
    ) -> Result<Self> {
        let Communicator { group, fabric, scratch } = communicator;
        let grid = fabric.grid;
        let lanes = schedule.ranks.iter().map(Vec::len).max().unwrap_or(1).max(1) as u32;
        let channels = Channels::of(&schedule, scratch);

        let (team, slot_bytes) = teams_and_slots(fabric, lanes);
        let stripes = (grid.blocks * (grid.threads / team) / lanes).min(grid.stripes);
        let queues = channels.queues(scratch, stripes, CHANNEL_DEPTH as u32, slot_bytes);
        let queue_programs = Programs::upload(group, |rank| {
            compile::for_queues(&schedule, &channels, scratch, queues, rank)
        })?;
        let operands =
            schedule.ranks.iter().flatten().flatten().map(|step| step.from.len() + step.to.len());
        let board_bytes = operands.max().unwrap_or(0) as u32 * PACK as u32;
        if queue_programs
            .sizes
            .iter()
            .any(|size| size + grid.threads / team * board_bytes > SHARED_BYTES)
        {
            return Err(Error::Unsuited(
                "the schedule does not fit a block's shared memory".into(),
            ));
        }

        let packet_programs = Programs::upload(group, |rank| {
            compile::for_packets(&schedule, &channels, scratch, rank)
        })?;
        let least_room = u64::from(packets::room_for(1));
        let room =
            scratch.inbox_bytes / channels.chunks_per_pair().max(1) / least_room * least_room;
        let packet_chunk_bytes = if compile::lanes_share_output(&schedule) { 0 } else { room / 2 };

        let direct = algorithm.is_some_and(Algorithm::is_direct) && fabric.kind != Kind::Staged;
        let words = |jobs: &Vec<Job>| {
            jobs.iter().map(|job| 1 + job.sources.len() + job.targets.len()).sum::<usize>()
        };
        // One-shot needs no stores to peers, and so no fence. Two-shot has them anyway.
        let pull = if algorithm == Some(Algorithm::OneShot) {
            Loads::WheneverPossible
        } else {
            Loads::UnlessStored
        };
        let jobs = [Loads::Never, pull].map(|loads| {
            [false, true].map(|in_place| {
                let jobs = direct.then(|| fuse(&schedule, loads, in_place)).flatten();
                jobs.filter(|jobs| jobs.iter().all(|jobs| words(jobs) <= TABLE_WORDS))
            })
        });
        let readers = (0..group.island.len()).map(|rank| channels.readers_of(rank)).collect();
        Ok(Self {
            algorithm,
            schedule,
            grid,
            lanes,
            packet_chunk_bytes,
            packet_programs,
            readers,
            queues,
            queue_programs,
            team,
            board_bytes,
            jobs,
        })
    }

    /// Why `choice` cannot run this call, if it cannot.
    pub fn serves(&self, choice: Choice, extent: Extent) -> Result<(), &'static str> {
        let threads = self.blocks(choice) * self.grid.threads;
        let refusal = match choice.method {
            _ if extent.in_place && !self.schedule.works_in_place() => {
                "the schedule does not work in place"
            }
            Method::Packets if self.chunk_bytes(extent) > self.packet_chunk_bytes => {
                "too large for packets"
            }
            Method::Packets if threads / self.grid.warp < self.lanes => {
                "too few blocks for the schedule's lanes"
            }
            Method::Queues if threads / self.team < self.lanes => {
                "too few blocks for the schedule's lanes"
            }
            Method::Push | Method::Pull if self.jobs(choice, extent).is_none() => {
                "it has no form for that method here"
            }
            _ => return Ok(()),
        };
        Err(refusal)
    }

    pub(super) fn blocks(&self, choice: Choice) -> u32 {
        choice.blocks.clamp(1, self.grid.blocks)
    }

    pub(super) fn chunk_bytes(&self, extent: Extent) -> u64 {
        extent.part_bytes.div_ceil(self.schedule.chunks as u64).next_multiple_of(PACK)
    }

    pub(super) fn jobs(&self, choice: Choice, extent: Extent) -> Option<&Vec<Vec<Job>>> {
        self.jobs[usize::from(choice.method == Method::Pull)][usize::from(extent.in_place)].as_ref()
    }
}
