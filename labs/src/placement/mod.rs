//! Where ranks run, for `collective` and `train`: their GPUs, their processes, and what joins them.

mod args;
mod describe;
mod environment;
mod handshake;
pub mod nccl;
mod rendezvous;
pub mod roster;
mod variant;
mod world;

use std::time::Duration;

use anyhow::{Result, ensure};
use gpulab_collectives::{Communicator, Config, Error, Transport};
use gpulab_results::Source;
use gpulab_runtime::GpuInfo;
use gpulab_topology::Topology;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

pub use self::args::{Args, Backend, List, list, named};
pub use self::environment::Environment;
use self::rendezvous::Rendezvous;
pub use self::variant::{Baseline, Variant};
use self::world::World;
use crate::exit::Exit;
use crate::launcher::Launch;
use crate::session::Session;

/// The ranks of a run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Placement {
    pub ranks: usize,
    /// Each rank's GPU, as its own process numbers it. Empty on the host.
    pub gpus: Vec<GpuInfo>,
    pub blocks: u32,
    pub transport: Transport,
    /// This process's node.
    pub topology: Option<Topology>,
    /// The job, if each rank is a process.
    pub world: Option<World>,
    timeout: Duration,
    /// Why the ranks are on the host, if that was not asked for.
    fallback: Option<String>,
}

impl Placement {
    /// Places the ranks that `args` ask for, or the `usual` number of them.
    pub fn new(args: &Args, usual: Option<usize>, session: &mut Session) -> Result<Self> {
        ensure!(args.backend != Backend::Model, "this measures, so it cannot use --backend model");
        if let Some(launch) = args.launcher.launch(Launch::detect()?)? {
            session.take_part_as(launch.rank);
            return Self::of_job(&launch, args, session);
        }
        let mut devices =
            args.first_gpus.map_or(args.devices.clone(), |count| (0..count.into()).collect());
        let wants_gpus = !args.devices.is_empty() || args.transport != Transport::Auto;
        let probe = match args.backend {
            Backend::Host | Backend::Model => {
                ensure!(
                    !wants_gpus,
                    "--devices and --transport are for GPUs; leave out --backend host"
                );
                Err(None)
            }
            Backend::Auto if !wants_gpus => session.probe()?.map_err(Some),
            Backend::Auto | Backend::Cuda => Ok(session.probe()?.map_err(|why| {
                Exit::Hardware.because(format!("{why}; --backend host runs on CPU threads"))
            })?),
        };
        let all = probe.as_ref().map_or(&[][..], |cuda| &cuda.gpus);
        let listed = (!devices.is_empty()).then_some(devices.len());
        if devices.is_empty() {
            devices.extend(0..all.len().min(gpulab_kernels::collective::MAX_GPU_RANKS));
        }
        // One GPU is no race by itself, unless it was asked for by `-g 1`.
        let by_default =
            listed.filter(|_| args.first_gpus.is_some()).or(Some(devices.len()).filter(|&n| n > 1));
        let ranks = args.ranks.map(usize::from).or(usual).or(by_default).unwrap_or(4);

        let ordinals = devices
            .iter()
            .copied()
            .cycle()
            .take(if all.is_empty() { 0 } else { ranks })
            .collect_vec();
        let config =
            if all.is_empty() { Config::host(ranks) } else { Config::gpus(ordinals.clone()) };
        let config = args.blocks.into_iter().fold(config, Config::blocks);
        let blocks = config.blocks_on(&config.gpus_among(all)?)?;
        let gpus = ordinals.iter().map(|&ordinal| all[ordinal].clone()).collect_vec();
        let topology = (!gpus.is_empty()).then(|| crate::node::live(session)).transpose()?;
        let (timeout, fallback) = (Duration::from_secs(args.timeout), probe.err().flatten());
        Ok(Self {
            ranks,
            gpus,
            blocks,
            transport: args.transport,
            topology,
            world: None,
            timeout,
            fallback,
        })
    }

    /// For a worker: the settings of a communicator. In a job, the processes' workers meet here.
    pub fn config(&self) -> Result<Config> {
        let config = match &self.world {
            Some(world) => Config::process(world.rendezvous.join()?),
            None if self.gpus.is_empty() => Config::host(self.ranks),
            None => Config::gpus(self.gpus.iter().map(|gpu| gpu.ordinal)),
        };
        let config = self.topology.iter().cloned().fold(config, Config::topology);
        Ok(config.blocks(self.blocks).transport(self.transport).patience(self.timeout))
    }

    /// For a worker: a communicator of these ranks.
    pub fn communicator(&self) -> Result<Communicator> {
        if self.gpus.is_empty() {
            // One large case can keep CPU threads busy for minutes, and their waits have deadlines.
            crate::worker::unhurried();
        }
        Communicator::new(self.config()?).map_err(no_peer_access)
    }

    /// Whether this is the process that prints and writes files.
    pub fn leads(&self) -> bool {
        self.world.as_ref().is_none_or(|world| world.rendezvous.launch.rank == 0)
    }

    pub fn nodes(&self) -> usize {
        self.world.as_ref().map_or(1, |world| world.roster.nodes.len())
    }

    /// Into how many sets our kernels join the ranks. NCCL carries what passes between sets.
    fn islands(&self) -> usize {
        self.world.as_ref().map_or(1, |world| world.roster.islands)
    }

    /// Whether processes take turns on a GPU, so that times mean nothing.
    pub fn is_time_sliced(&self) -> bool {
        self.world.is_some() && self.source() == Source::SharedGpu
    }

    pub fn source(&self) -> Source {
        if self.gpus.is_empty() {
            Source::Host
        } else if self.gpus.iter().map(|gpu| &gpu.uuid).all_unique() {
            Source::Gpu
        } else {
            Source::SharedGpu
        }
    }

    /// The size at which the ranks' two buffers take half the memory of some GPU.
    pub fn room(&self) -> u64 {
        let sharing = self.gpus.iter().counts_by(|gpu| &gpu.uuid);
        let sizes = self.gpus.iter().map(|gpu| gpu.memory_bytes / (4 * sharing[&gpu.uuid]));
        sizes.min().map_or(u64::MAX, |bytes| bytes as u64)
    }

    /// Whether the switches can reduce, as far as is known.
    pub fn has_multicast(&self) -> bool {
        let switches = match &self.world {
            Some(world) => self.nodes() == 1 && world.roster.members.iter().all(|it| it.multicast),
            None => self.ranks > 1 && self.topology.as_ref().is_some_and(Topology::multicast),
        };
        switches && self.source() == Source::Gpu && self.transport != Transport::Host
    }

    /// Whether NVLink joins every two of the GPUs, with none in between.
    fn has_nvlink_between_all(&self) -> bool {
        // A process may see only a part of its node, and all must come to one answer.
        self.gpus.iter().enumerate().all(|(rank, gpu)| {
            let peers = match (&self.world, &self.topology) {
                (Some(world), _) => world.roster.members[rank].nvlink_peers.clone(),
                (None, Some(node)) => nvlink_peers(node, gpu, &self.gpus),
                (None, None) => Vec::new(),
            };
            self.gpus.iter().all(|other| other.uuid == gpu.uuid || peers.contains(&other.uuid))
        })
    }

    /// The slowest link between neighbouring ranks, in GB/s: the ceiling of a ring's bus bandwidth.
    pub fn link_ceiling(&self) -> Option<f64> {
        let linked = self.source() == Source::Gpu && self.ranks > 1 && self.islands() == 1;
        let topology = self.topology.as_ref().filter(|_| linked)?;
        let places: Vec<_> = self
            .gpus
            .iter()
            .map(|gpu| topology.find(&gpu.uuid, &gpu.pci))
            .collect::<Option<_>>()?;
        // On a mesh several rings add up, so no one pair's link is the limit.
        let rates =
            places.iter().tuple_combinations().map(|(&a, &b)| match topology.nvlink(a, b) {
                gpulab_topology::NvLinkPath::Direct(_) if self.ranks > 2 => None,
                _ => topology.ceiling(a, b),
            });
        let rates: Vec<f64> =
            rates.collect::<Option<_>>().filter(|_| self.transport != Transport::Host)?;
        rates.into_iter().reduce(f64::min)
    }
}

/// The UUIDs of those of `gpus` that NVLink joins to `own`, directly or through switches.
fn nvlink_peers(node: &Topology, own: &GpuInfo, gpus: &[GpuInfo]) -> Vec<String> {
    let place = |gpu: &GpuInfo| node.find(&gpu.uuid, &gpu.pci);
    let joined = |gpu: &&GpuInfo| {
        place(own).zip(place(gpu)).is_some_and(|(a, b)| a != b && node.nvlink(a, b).links() > 0)
    };
    gpus.iter().filter(joined).map(|gpu| gpu.uuid.clone()).collect()
}

/// Adds the next step to the refusal of `--transport peer`.
pub fn no_peer_access(error: Error) -> anyhow::Error {
    match error {
        Error::Unsuited(why) => Exit::Hardware
            .because(format!("{why}; leave out --transport peer to go through host memory")),
        error => error.into(),
    }
}

#[cfg(test)]
impl Placement {
    /// A rank on each of these made-up GPUs.
    pub fn on(ordinals: &[usize]) -> Self {
        let gpu = |ordinal: &usize| {
            let info = serde_json::json!({
                "ordinal": ordinal, "name": "", "uuid": format!("GPU-{ordinal}"), "pci": "",
                "compute_capability": [9, 0], "sms": 132, "memory_bytes": 0, "l2_bytes": 0,
                "sm_clock_mhz": 0, "memory_clock_mhz": 0, "memory_bus_bits": 0, "integrated": false,
            });
            serde_json::from_value(info).expect("it has every placement")
        };
        Self {
            ranks: ordinals.len(),
            gpus: ordinals.iter().map(gpu).collect(),
            blocks: 32,
            transport: Transport::Auto,
            topology: None,
            world: None,
            timeout: Duration::ZERO,
            fallback: None,
        }
    }
}
