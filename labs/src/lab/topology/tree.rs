//! The PCIe tree, drawn as text.

use gpulab_results::units;
use gpulab_topology::{HubKind, Node, Origin, PciAddress, Pcie, PcieMode, Topology};
use itertools::Itertools;

/// The tree of each NUMA node, under a heading.
pub fn draw(topology: &Topology) -> String {
    let mut lines = vec![String::from(match topology.origin {
        Origin::Matrix => "PCIe tree, as far as the matrix shows it",
        _ if topology.virtual_machine => "PCIe tree, as the virtual machine shows it",
        _ => "PCIe tree",
    })];
    let hubs = topology.hubs.iter().enumerate().map(|(i, hub)| (hub.parent, Node::Hub(i)));
    let gpus = topology.gpus.iter().enumerate().map(|(i, gpu)| (Some(gpu.hub), Node::Gpu(i)));
    let nics = topology.nics.iter().enumerate().map(|(i, nic)| (Some(nic.hub), Node::Nic(i)));
    let children = gpus.chain(hubs).chain(nics).into_group_map();
    let below = |hub: Option<usize>| children.get(&hub).map_or(&[][..], Vec::as_slice);

    // Each entry is a node, what its own line starts with, and what its children's lines do.
    let mut stack = below(None)
        .iter()
        .rev()
        .map(|&root| (root, "  ".to_owned(), "  ".to_owned()))
        .collect_vec();
    while let Some((node, lead, indent)) = stack.pop() {
        lines.push(format!("{lead}{}", describe(topology, node)));
        let Node::Hub(hub) = node else { continue };
        for (place, &child) in below(Some(hub)).iter().rev().enumerate() {
            let (branch, rail) = if place == 0 { ("└─ ", "   ") } else { ("├─ ", "│  ") };
            stack.push((child, format!("{indent}{branch}"), format!("{indent}{rail}")));
        }
    }
    lines.join("\n")
}

fn describe(topology: &Topology, node: Node) -> String {
    let slot = |pci: Option<PciAddress>, pcie: &Pcie| [pci.map(|pci| pci.to_string()), link(pcie)];
    let details = match node {
        Node::Gpu(gpu) if topology.gpus[gpu].integrated => vec![Some("integrated, no link".into())],
        Node::Gpu(gpu) => {
            let gpu = &topology.gpus[gpu];
            let c2c = gpu.c2c_gbps.map(|gbps| format!("NVLink-C2C {} GB/s", units::figure(gbps)));
            [&slot(gpu.pci, &gpu.pcie)[..], &[c2c]].concat()
        }
        Node::Nic(nic) => {
            let nic = &topology.nics[nic];
            let port = nic.gbps.map(|gbps| format!("network {:.0} Gb/s", gbps * 8.0));
            [&slot(nic.pci, &nic.pcie)[..], &[port]].concat()
        }
        Node::Hub(hub) if topology.hubs[hub].kind == HubKind::Numa => {
            vec![topology.hubs[hub].cpus.as_ref().map(|cpus| format!("CPUs {}", shortened(cpus)))]
        }
        Node::Hub(hub) => slot(topology.hubs[hub].pci, &topology.hubs[hub].pcie).into(),
        _ => Vec::new(),
    };
    std::iter::once(topology.label(node)).chain(details.into_iter().flatten()).join("  ")
}

fn link(pcie: &Pcie) -> Option<String> {
    let known = |mode: PcieMode| (mode != PcieMode::default()).then_some(mode);
    match (known(pcie.current), known(pcie.max)) {
        (Some(now), Some(best)) if now != best => Some(format!("{now} now, {best} at best")),
        (now, best) => best.or(now).map(|mode| mode.to_string()),
    }
}

/// Machines that number CPUs by turns across their sockets have very long lists.
fn shortened(cpus: &str) -> String {
    match cpus.split(',').collect_vec().as_slice() {
        all @ [first, second, third, .., last] if all.len() > 8 => {
            format!("{first},{second},{third},...,{last}")
        }
        _ => cpus.into(),
    }
}
