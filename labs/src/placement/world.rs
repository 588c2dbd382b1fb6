//! Ranks that are the processes of a launcher's job.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use gpulab_collectives::{Config, Transport};
use gpulab_results::units::figure;
use gpulab_results::{Finding, Severity, Source, redact};
use gpulab_runtime::{GpuInfo, Timing};
use gpulab_topology::Topology;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::nccl::{self, HOW_TO_GET, Library, SHARES_A_GPU};
use super::roster::{self, Member, Roster};
use super::{Args, Backend, Environment, Placement, Rendezvous, nvlink_peers};
use crate::exit::Exit;
use crate::launcher::Launch;
use crate::session::Session;

/// A rank is a straggler if it takes this many times as long as the median of the others.
const STRAGGLES: f64 = 1.2;
const ALONE: &str = "to run in one process, leave out the launcher or give --world-size 1";

/// A job whose processes have met.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct World {
    pub rendezvous: Rendezvous,
    pub roster: Roster,
    /// There may be none on one node.
    pub(super) library: Option<Library>,
}

impl Placement {
    /// Meets the other processes, each of which is one rank.
    pub(super) fn of_job(launch: &Launch, args: &Args, session: &mut Session) -> Result<Self> {
        let (ranks, timeout) = (launch.size, Duration::from_secs(args.timeout));
        let (world, topology) = World::meet(launch, args, timeout, session)
            .with_context(|| format!("rank {} of {ranks} ({})", launch.rank, launch.launcher))?;
        // All have these arguments, so all refuse them alike.
        ensure!(
            args.ranks.is_none_or(|asked| usize::from(asked) == ranks),
            "the job has {ranks} processes, which are a rank each; leave out --ranks"
        );
        ensure!(
            args.first_gpus.is_none_or(|gpus| gpus == 1),
            "each process of a job has one GPU; leave out -g, and start a process for each"
        );
        let gpus = world.roster.members.iter().map(|member| member.gpu.clone()).collect_vec();
        let (blocks, transport) = (
            args.blocks
                .into_iter()
                .fold(Config::host(1), Config::blocks)
                .blocks_on(&gpus.iter().collect::<Vec<_>>())?,
            args.transport,
        );
        world.record(session);
        world.advice(transport).into_iter().for_each(|finding| session.find(finding));
        let (topology, world) = (Some(topology), Some(world));
        Ok(Self { ranks, gpus, blocks, transport, topology, world, timeout, fallback: None })
    }

    /// Where a rank runs, in words.
    pub fn whereabouts(&self, rank: usize) -> String {
        let host =
            self.world.as_ref().map(|world| format!("{}, ", world.roster.members[rank].host));
        match self.gpus.get(rank) {
            Some(gpu) => format!("rank {rank} ({}GPU {})", host.unwrap_or_default(), gpu.pci),
            None => format!("rank {rank}"),
        }
    }

    /// A warning, if one rank takes much longer over `what` than the others do. Ranks that share a
    /// processor hold each other up, so none of them is blamed.
    pub fn straggler(&self, what: &str, by_rank_us: &[f64]) -> Option<Finding> {
        let mut others = by_rank_us.to_vec();
        let rank = others.iter().copied().position_max_by(f64::total_cmp)?;
        let (slowest, usual) = (others.remove(rank), Timing::of(others)?.median_us);
        let message = format!(
            "{} is a straggler: {what} takes it {} µs, and the others {}; run `gpulab doctor` there",
            self.whereabouts(rank),
            figure(slowest),
            figure(usual)
        );
        (self.source() == Source::Gpu && slowest > STRAGGLES * usual)
            .then(|| Finding::new(Severity::Warning, "straggler", message))
    }
}

impl World {
    fn meet(
        launch: &Launch,
        args: &Args,
        timeout: Duration,
        session: &mut Session,
    ) -> Result<(Self, Topology)> {
        ensure!(args.backend != Backend::Host, "CPU threads cannot span processes; {ALONE}");
        let missing = |why: String, next: &str| {
            Exit::Hardware
                .because(format!("a job needs GPUs, and NCCL between nodes, but {why}; {next}"))
        };
        let visible = session.probe()?.map_err(|why| missing(why, ALONE))?.gpus;
        let devices = if args.devices.is_empty() {
            (0..visible.len()).collect()
        } else {
            args.devices.clone()
        };
        // A process that the launcher shows only its own GPU takes that one.
        let (ordinal, count) = (devices[launch.local_rank % devices.len()], visible.len());
        let gpu =
            visible.get(ordinal).ok_or(gpulab_runtime::Error::NoSuchGpu { ordinal, count })?;
        let (launch, address, joining) = args.launcher.meeting_place(launch)?;
        let mut rendezvous =
            Rendezvous { launch, address, has_nccl: true, gpu: ordinal, joining, timeout };
        if !rendezvous.address.is_loopback() {
            redact::note_host(&rendezvous.address.host);
        }
        let library = nccl::locate_from(session, SHARES_A_GPU)?;
        if library.is_none() && !rendezvous.address.is_loopback() {
            return Err(missing("no NCCL was found".into(), HOW_TO_GET));
        }
        let library =
            library.map(|it| it.fit_for(session, std::slice::from_ref(gpu))).transpose()?;
        rendezvous.has_nccl = library.is_some();
        let topology = crate::node::live(session)?;

        let settings = roster::NCCL_SETTINGS.into_iter().chain(nccl::network(Some(&rendezvous)));
        let environment = match &library {
            Some(library) => Environment::with_nccl(library, settings, Some(&rendezvous))?,
            None => Environment::of_job(&rendezvous),
        };
        let own =
            Member::own(gpu.clone(), topology.multicast(), nvlink_peers(&topology, gpu, &visible));
        let version = library.as_ref().map(Library::version).unwrap_or_default();
        let job = roster::Job::new(rendezvous.clone(), own, args.transport, version);
        let roster: Roster = session.ask(&job, &environment.variables()).map_err(|error| {
            match library.as_ref().filter(|library| library.version < SHARES_A_GPU) {
                Some(old) if format!("{error:#}").contains("Duplicate GPU") => {
                    Exit::Hardware.because(old.cannot_share())
                }
                _ => error,
            }
        })?;
        if library.is_none() && roster.islands > 1 {
            let why =
                "some ranks cannot reach each other's memory, and no NCCL was found to join them";
            return Err(Exit::Hardware.because(format!("{why}; {HOW_TO_GET}")));
        }
        // From here on the job is these very processes, even if its launcher gave it no id.
        rendezvous.launch.id = format!("{:016x}", roster.members[0].token);
        Ok((Self { rendezvous, roster, library: library.map(|it| it.recorded(session)) }, topology))
    }

    /// Notes in the results who ran where.
    fn record(&self, session: &mut Session) {
        let Roster { members, nodes, .. } = &self.roster;
        members.iter().for_each(|member| redact::note_host(&member.host));
        let rank = |Member { host, cpus, gpu, .. }: &Member| {
            let GpuInfo { name, uuid, pci, .. } = gpu;
            json!({ "host": host, "cpus": cpus, "gpu": name, "uuid": uuid, "pci": pci })
        };
        session.document.machine.launch = Some(json!({
            "launcher": self.rendezvous.launch.launcher,
            "nodes": nodes,
            "ranks": members.iter().map(rank).collect_vec(),
        }));
    }

    /// What the launcher should have been told.
    fn advice(&self, transport: Transport) -> Vec<Finding> {
        let Roster { members, nodes, islands } = &self.roster;
        let pinned = members.iter().position(|member| member.cpus == 1).map(|rank| {
            let message = format!(
                "rank {rank} may use only one CPU, which starves NCCL's threads; give mpirun \
                 --bind-to none, or srun --cpus-per-task"
            );
            Finding::new(Severity::Info, "one-cpu", message)
        });
        let apart = (*islands > nodes.len() && transport == Transport::Auto).then(|| {
            let message = "some ranks of a node cannot reach each other's memory, so NCCL carries \
                           their data; under Slurm, use --gpus-per-node and not --gpus-per-task";
            Finding::new(Severity::Info, "no-ipc", message)
        });
        pinned.into_iter().chain(apart).collect()
    }
}
