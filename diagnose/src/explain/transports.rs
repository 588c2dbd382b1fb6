//! What NCCL's own lines say of the ways that a job's data takes, where there are no figures.

use gpulab_results::view::counted;
use gpulab_results::{Finding, Severity};
use itertools::Itertools;

use super::cause::{self, Cause};
use super::read::{Fact, Notes, Sweep};

pub fn judge(sweep: &Sweep) -> Vec<Finding> {
    let notes = &sweep.notes;
    if !notes.heard {
        return Vec::new();
    }
    let listed = sweep.ranks.iter().map(|rank| &rank.host);
    let hosts = listed.chain(&notes.hosts).unique().count();
    let across = notes.nodes.map_or(hosts > 1 || notes.has(Fact::OverNetwork), |nodes| nodes > 1);
    let mut findings = Vec::from_iter(summary(notes, across));
    findings.extend(slowing(notes, across));
    findings.extend(cards(notes));
    if notes.networks.len() > 1 && hosts > 1 {
        let message = format!(
            "Ranks have chosen different networks ({}), which cannot talk to each other. Give every \
             host the same plugin, libnccl-net.so, and the same RDMA devices.",
            notes.networks.iter().join(", ")
        );
        findings.push(Finding::new(Severity::Warning, "unequal-networks", message));
    }
    if notes.has(Fact::LocalInterface) && (across || hosts > 1) {
        let message = "NCCL looks for the other hosts by a loopback or a container's bridge, which \
                       does not reach them. Name the right interface in NCCL_SOCKET_IFNAME.";
        findings.push(Finding::new(Severity::Warning, "local-interface", message));
    }
    findings
}

fn summary(notes: &Notes, across: bool) -> Option<Finding> {
    let rdma = notes.has(Fact::OverRdma);
    let ways = [
        (notes.has(Fact::Mnnvl), "NVLink between hosts"),
        (notes.has(Fact::Direct), "peer access within a node"),
        (notes.has(Fact::ThroughHost), "host memory within a node"),
        (notes.has(Fact::Sockets) && across, "TCP sockets between nodes"),
        (rdma && notes.has(Fact::GpuDirect), "GPUDirect RDMA between nodes"),
        (rdma && !notes.has(Fact::GpuDirect), "RDMA by way of host memory between nodes"),
    ];
    let ways = ways.iter().filter(|(used, _)| *used).map(|(_, way)| way).join(", and ");
    if ways.is_empty() && (notes.warning.is_some() || !notes.known.is_empty()) {
        return None;
    }
    let ranks =
        notes.ranks.iter().map(|&ranks| format!(" for {}", counted(ranks, "rank"))).join("");
    let shows = match ways.is_empty() {
        true => format!("NCCL's lines{ranks} do not show how its GPUs are connected."),
        false => format!("NCCL uses {ways}{ranks}."),
    };
    let stuck = notes.has(Fact::Starting) && !notes.has(Fact::Started);
    let stuck = if stuck { " No rank says that it has finished starting." } else { "" };
    let message = format!("{shows}{stuck} There are no figures, so its speed is not judged.");
    Some(Finding::new(Severity::Info, "transports", message))
}

/// The settings and the ways that cost speed, whatever the GPUs are.
pub fn slowing(notes: &Notes, across: bool) -> Vec<Finding> {
    let no_card = if notes.has(Fact::NoRdmaCard) { "It found no RDMA card. " } else { "" };
    let staged = Cause {
        code: "peer-access-off",
        advice: "NCCL says that some GPUs of a node go through host memory. That is usual for \
                 GeForce cards and across a CPU, but not with NVLink: see `nvidia-smi topo -p2p r`.",
    };
    let clues = [
        (across && notes.has(Fact::Sockets), no_card, cause::SOCKETS),
        (!across && notes.has(Fact::OverNetwork), "", cause::NETWORK_WITHIN),
        (notes.has(Fact::ThroughHost), "", staged),
        (
            across && cause::lacks_gpudirect(notes) && !notes.has(Fact::Sockets),
            "",
            cause::NO_GPUDIRECT,
        ),
    ];
    let said = clues.into_iter().filter(|clue| clue.0);
    let said = said.map(|(_, lead, cause)| (cause.code, format!("{lead}{}", cause.advice)));
    let all = cause::settings(notes, across, true).into_iter().chain(said);
    let warning = |(code, advice)| Finding::new(Severity::Warning, code, advice);
    all.unique_by(|&(code, _)| code).map(warning).collect()
}

/// Finds a host that uses fewer network cards than another.
pub fn cards(notes: &Notes) -> Option<Finding> {
    let counts = notes.cards.iter().map(|(host, cards)| (cards.count(), host));
    let ((fewest, poor), (most, rich)) = counts.minmax().into_option()?;
    let message = format!(
        "{poor} uses {}, and {rich} {most}. The job runs at the pace of the fewest: run `ibstat` \
         there, for a card that is down.",
        counted(fewest, "network card")
    );
    (fewest < most).then(|| Finding::new(Severity::Warning, "unequal-cards", message))
}
