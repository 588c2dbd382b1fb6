//! The options that describe a machine to the model, and what is assumed where they are silent.

use std::path::PathBuf;

use anyhow::{Result, anyhow, ensure};
use gpulab_collectives::Transport;
use gpulab_collectives::model::{self, MAX_RANKS, Network, Setup};
use gpulab_topology::{NvLinkPath, Topology};
use itertools::Itertools;

use super::{Request, calibrate, not_negative, positive};
use crate::lab::topology::{self, TopoArgs};
use crate::results::{Finding, Severity};
use crate::session::Session;

/// Options that `gpulab explain` takes too.
#[derive(Debug, Default, clap::Args)]
pub struct MachineArgs {
    #[command(flatten)]
    pub topo: TopoArgs,
    /// Network cards in each node [default: the topology's, or one for each GPU]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    nics: Option<u16>,
    /// Gigabits a second of each card [default: the topology's, or the most that its slot feeds]
    #[arg(long, value_name = "Gb/s", value_parser = positive)]
    nic_gbps: Option<f64>,
    /// What each hop over the network takes beyond InfiniBand's time, such as 22 for EFA [default: 0]
    #[arg(long, value_name = "US", value_parser = not_negative)]
    pub nic_latency_us: Option<f64>,
    /// Take peer access to be on, or off, between all GPUs [default: as the topology says]
    #[arg(long, value_name = "on|off", value_parser = clap::builder::BoolishValueParser::new())]
    #[arg(hide_possible_values = true)]
    pub peer_access: Option<bool>,
    /// Take efficiencies and latencies from the results of `gpulab p2p` or `gpulab dma`
    #[arg(long, value_name = "RESULT.json")]
    calibrate: Vec<PathBuf>,
}

impl MachineArgs {
    pub(super) fn given(&self) -> bool {
        let machine = self.topo.topo.is_some() || self.topo.gpu.is_some();
        let network = self.states_network() || self.nic_latency_us.is_some();
        machine || network || self.peer_access.is_some() || !self.calibrate.is_empty()
    }

    pub fn states_network(&self) -> bool {
        self.nics.is_some() || self.nic_gbps.is_some()
    }

    /// Whether the cards' rate was given, and not only their number.
    pub fn states_card_rate(&self) -> bool {
        self.nic_gbps.is_some()
    }

    /// The machine that `--topo` names, with NVLinks that its file leaves out filled in.
    pub fn load(&self, session: &mut Session) -> Result<Option<Topology>> {
        self.topo.load(session)?.map(|node| completed(node, session)).transpose()
    }

    /// A rank on each GPU of `node`, with the transport and the constants that were asked for,
    /// and what calibration has changed.
    pub fn setup(&self, node: &Topology) -> Result<(Setup, Vec<Finding>)> {
        let mut setup = Setup::of(node);
        setup.network_latency_us = self.nic_latency_us.unwrap_or(0.0);
        setup.transport = match self.peer_access {
            None => Transport::Auto,
            Some(true) => Transport::Peer,
            Some(false) => Transport::Host,
        };
        let apply = |path: &PathBuf| calibrate::apply(path, &mut setup.constants);
        let changes = self.calibrate.iter().map(apply).try_collect()?;
        Ok((setup, changes))
    }

    /// The network that was asked for, with what was left out taken from `usual`.
    pub fn network(&self, usual: Network) -> Network {
        let nics = self.nics.map_or(usual.nics, usize::from);
        Network { nics, gigabits: self.nic_gbps.unwrap_or(usual.gigabits) }
    }
}

/// The fastest class of cards that `node` has or, if it shows none, those of NVIDIA's reference
/// designs: one for each GPU, as fast as its slot can feed.
pub fn reference_network(node: &Topology) -> Network {
    let rates = node.nics.iter().filter_map(|nic| nic.gbps).max_set_by(f64::total_cmp);
    if let Some(gbs) = rates.first() {
        return Network { nics: rates.len(), gigabits: gbs * 8.0 };
    }
    let generation = node.gpus.first().and_then(|gpu| match gpu.model() {
        // Boards of four GH200 are sold with Slingshot's 200 Gb/s, and a GB10 has one such port.
        Some(model) if ["gh200", "gb10"].contains(&model.key) => Some(4),
        _ => gpu.pcie.busy().generation,
    });
    let gigabits = 100 << generation.unwrap_or(3).clamp(3, 6) >> 3;
    Network { nics: node.gpus.len(), gigabits: f64::from(gigabits) }
}

/// Some files show only the PCIe tree. A module always has NVLinks, and a card only with a bridge.
pub fn complete(node: Topology) -> Result<(Topology, Option<Finding>)> {
    let gpus = node.gpus.len();
    let unknown =
        (0..gpus).tuple_combinations().any(|(a, b)| node.nvlink(a, b) == NvLinkPath::Unknown);
    if !unknown {
        return Ok((node, None));
    }
    let model = node.gpus[0].model().ok_or_else(|| {
        anyhow!("the topology shows neither its NVLinks nor its GPUs' model: name that with --gpu")
    })?;
    let assumed = if model.module { "the usual board" } else { "that they have no bridges" };
    let message = format!("The topology does not show where NVLinks lead. Assuming {assumed}.");
    let node = if model.module { gpulab_topology::typical(model, gpus)? } else { node };
    Ok((node, Some(Finding::new(Severity::Info, "machine-assumed", message))))
}

fn completed(node: Topology, session: &mut Session) -> Result<Topology> {
    let (node, assumed) = complete(node)?;
    assumed.into_iter().for_each(|finding| once(session, finding));
    Ok(node)
}

/// The node, and the job's place on copies of it.
pub(super) fn lay_out(
    args: &MachineArgs,
    request: &Request,
    ranks: Option<usize>,
    nodes: Option<usize>,
    session: &mut Session,
) -> Result<(Topology, Setup)> {
    // `-g 8 --nodes 2` counts one node's ranks, since a thread cannot launch on another node.
    let copies = nodes.filter(|_| ranks == Some(request.gpus_per_thread) && ranks > Some(1));
    let ranks = ranks.map(|ranks| ranks.saturating_mul(copies.unwrap_or(1)));
    let most = ranks.max(nodes).unwrap_or(1);
    ensure!((1..=MAX_RANKS).contains(&most), model::Error::Ranks(MAX_RANKS));
    let node = match args.load(session)? {
        Some(node) => node,
        None => unnamed(args, ranks.zip(nodes).map(|(r, n)| r.div_ceil(n)), session)?,
    };
    let ((mut setup, calibrated), gpus) = (args.setup(&node)?, node.gpus.len());
    calibrated.into_iter().for_each(|finding| once(session, finding));
    (setup.ranks, setup.nodes) = match (ranks, nodes) {
        (Some(ranks), Some(nodes)) => (ranks, nodes),
        (None, Some(nodes)) => (gpus * nodes, nodes),
        // Ranks share a lone GPU, as they do when they really run.
        (ranks, None) if gpus <= 1 => (ranks.unwrap_or(4), 1),
        (Some(ranks), None) => (ranks, ranks.div_ceil(gpus)),
        (None, None) => (gpus, 1),
    };
    ensure!(setup.nodes <= setup.ranks, "--ranks counts all nodes' ranks, and each node needs one");
    setup.gpus_per_thread = request.gpus_per_thread.min(setup.ranks.div_ceil(setup.nodes));
    setup.network = Some(args.network(reference_network(&node)));
    if request.through_host {
        setup.transport = Transport::Host;
    }
    Ok((node, setup))
}

/// The machine where there is no `--topo`: the usual one for `--gpu`, or this one.
fn unnamed(args: &MachineArgs, gpus: Option<usize>, session: &mut Session) -> Result<Topology> {
    let (node, message) = if let Some(model) = args.topo.gpu {
        let usual = if model.c2c_gbps.is_some() { 4 } else { 8 };
        let message = format!("Assuming the usual machine for {}", model.name);
        (gpulab_topology::typical(model, gpus.unwrap_or(usual))?, message)
    } else {
        let live = topology::live(session)?;
        if !live.gpus.is_empty() {
            return completed(live, session);
        }
        let message = "There is no GPU here, so this is the preset hgx-h100".into();
        (gpulab_topology::preset("hgx-h100", None)?, message)
    };
    topology::record(session, &node)?;
    let message = format!("{message}. --topo names another.");
    once(session, Finding::new(Severity::Info, "machine-assumed", message));
    Ok(node)
}

/// A command may price many collectives, or many runs, on one machine.
fn once(session: &mut Session, finding: Finding) {
    if !session.document.findings.contains(&finding) {
        session.find(finding);
    }
}

/// The job's place, in a few words.
pub fn describe(node: &Topology, setup: &Setup) -> String {
    let per_node = setup.ranks.div_ceil(setup.nodes);
    let gpus = node.gpus.len().min(per_node);
    let name = node.gpus.first().map_or("", |gpu| gpu.model().map_or(&gpu.name, |m| m.name));
    let mut text = format!("{gpus} x {name}");
    if let Some(Network { nics, gigabits }) = setup.network.filter(|_| setup.nodes > 1) {
        text = format!("{} nodes of {text}, each with {nics} x {gigabits} Gb/s", setup.nodes);
    }
    if setup.ranks != gpus * setup.nodes {
        text = format!("{text}, {} ranks", setup.ranks);
    }
    if setup.transport == Transport::Host { text + ", through host memory" } else { text }
}

/// The model's error, with the option that would mend it.
pub fn hint(error: model::Error) -> anyhow::Error {
    match error {
        model::Error::UnknownRate(_) => anyhow!("{error}: say what the GPUs are with --gpu"),
        _ => error.into(),
    }
}
