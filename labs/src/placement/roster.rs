//! A job's first workers, which measure nothing: they compare their settings, and find out who is where.

use anyhow::Result;
use gpulab_collectives::{Communicator, Config, Transport};
use gpulab_runtime::GpuInfo;
use serde::{Deserialize, Serialize};

use super::Rendezvous;
use super::handshake::{self, Handshake};
use crate::placement::no_peer_access;
use crate::worker::reply;

/// Whether processes share a GPU is known only once they have met, so the meeting allows for it.
/// It keeps to a ring, whatever algorithm the user has chosen for the race.
pub const NCCL_SETTINGS: [(&str, &str); 4] = [
    ("NCCL_MULTI_RANK_GPU_ENABLE", "1"),
    ("NCCL_NVLS_ENABLE", "0"),
    ("NCCL_MAX_CTAS", "1"),
    ("NCCL_ALGO", "Ring"),
];

/// Replies with the [`Roster`].
#[derive(Debug, Serialize, Deserialize)]
pub struct Job {
    rendezvous: Rendezvous,
    settings: Handshake,
    own: Member,
    transport: Transport,
}

/// One process.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Member {
    pub host: String,
    pub pid: u32,
    /// How many CPUs it may run on.
    pub cpus: usize,
    pub gpu: GpuInfo,
    /// Whether its node's switches can reduce.
    pub multicast: bool,
    /// The UUIDs of the GPUs that NVLink joins to its own.
    pub nvlink_peers: Vec<String>,
    /// A random number, which no process of another job has.
    pub token: u64,
}

/// Who is where. Every process gets the same.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Roster {
    /// By rank.
    pub members: Vec<Member>,
    /// The ranks of each node.
    pub nodes: Vec<Vec<usize>>,
    /// Into how many sets our kernels join the ranks: at best one for each node.
    pub islands: usize,
}

impl Job {
    pub fn new(
        rendezvous: Rendezvous,
        own: Member,
        transport: Transport,
        nccl_version: String,
    ) -> Self {
        Self { rendezvous, settings: handshake::own(nccl_version), own, transport }
    }
}

impl Member {
    /// This process.
    pub fn own(gpu: GpuInfo, multicast: bool, nvlink_peers: Vec<String>) -> Self {
        let host = gpulab_results::host().unwrap_or_default();
        let cpus = std::thread::available_parallelism().map_or(1, usize::from);
        Self {
            host,
            pid: std::process::id(),
            cpus,
            gpu,
            multicast,
            nvlink_peers,
            token: fastrand::u64(..),
        }
    }
}

impl crate::worker::Work for Job {
    fn work(self) -> Result<()> {
        let process = self.rendezvous.join()?;
        handshake::agree(&process.share(&self.settings)?)?;
        let members = process.share(&self.own)?;
        let config =
            Config::process(process).transport(self.transport).patience(self.rendezvous.timeout);
        let islands = Communicator::new(config).map_err(no_peer_access)?.islands();
        reply(&Roster { members, nodes: process.nodes().to_vec(), islands });
        Ok(())
    }
}
