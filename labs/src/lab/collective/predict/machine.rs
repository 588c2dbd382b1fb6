//! The machine that is priced: the one that the options name, or else this one.

use anyhow::{Result, ensure};
use gpulab_collectives::Transport;
use gpulab_collectives::model::{self, MAX_RANKS, Setup};
use gpulab_diagnose::assume::{MachineArgs, complete, reference_network};
use gpulab_results::{Finding, Severity};
use gpulab_topology::Topology;

use super::Request;
use crate::session::Session;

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
    let node = match crate::node::load(&args.topo, session)? {
        Some(node) => completed(node, session)?,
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
        let live = crate::node::live(session)?;
        if !live.gpus.is_empty() {
            return completed(live, session);
        }
        let message = "There is no GPU here, so this is the preset hgx-h100".into();
        (gpulab_topology::preset("hgx-h100", None)?, message)
    };
    crate::node::record(session, &node)?;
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
