//! Narrow and slow PCIe links, between each GPU and its CPU.

use gpulab_results::Severity::{Info, Problem, Warning};
use gpulab_topology::{HubKind, LinkKind, Nic, Node, Origin, Pcie, PcieMode, Topology};
use itertools::Itertools;

use super::check::{Check, Symptom, each_gpu, kin};

const NAME: &str = "PCIe links";
const FULL_WIDTH: u32 = 16;

pub fn links(topology: &Topology) -> Check {
    // A GH200's or a Jetson's host traffic does not use PCIe, whose link there may well be x1.
    let on_pcie = |gpu: usize| {
        matches!(
            topology.host_route(gpu).links.first().map(|link| link.kind),
            Some(LinkKind::Pcie(_))
        )
    };
    let gpus = (0..topology.gpus.len()).filter(|&gpu| on_pcie(gpu)).collect_vec();
    let is_known = |pcie: &Pcie| [pcie.current, pcie.max].iter().any(|mode| mode.width.is_some());
    if gpus.is_empty() {
        return Check::skipped(NAME, "these GPUs do not reach the host by PCIe");
    }
    if !gpus.iter().any(|&gpu| is_known(&topology.gpus[gpu].pcie)) {
        return Check::skipped(NAME, "the source does not give their speed and width");
    }
    let findings = each_gpu(topology, |gpu| {
        let own = &topology.gpus[gpu].pcie;
        let mut symptoms = Vec::new();
        if on_pcie(gpu) {
            let below_best = trained(own, "the PCIe link");
            match unseen_slot(topology, gpu) {
                Some(excuse) => symptoms.push(excuse),
                None => symptoms.extend(below_best.chain(slot(own))),
            }
            symptoms.extend(half_awake(topology, own));
            symptoms.extend(switches(topology, gpu));
        }
        symptoms
    });
    Check::made(NAME, findings)
}

/// Whether a link has come up below what both of its ends allow.
fn trained(pcie: &Pcie, link: &str) -> impl Iterator<Item = Symptom> + use<> {
    let below =
        |ran: Option<u32>, best: Option<u32>| ran.zip(best).filter(|(ran, best)| ran < best);
    let narrow =
        below(pcie.loaded.width.or(pcie.current.width), pcie.max.width).map(|(ran, best)| {
            // A few GPUs switch half of their lanes off when they are idle.
            let (severity, when) = match pcie.loaded.width {
                Some(_) => (Problem, "under load"),
                None if ran * 4 <= best => (Problem, "when idle"),
                None => (Warning, "when idle"),
            };
            let evidence = format!("{link} runs at x{ran} {when}, and could do x{best}");
            let fix = "Reseat the card and any riser, and check the slot's bifurcation in the BIOS";
            Symptom::new(severity, "pcie-narrow", evidence, fix)
        });
    let slow = below(pcie.loaded.generation, pcie.max.generation).map(|(ran, best)| {
        let evidence =
            format!("{link} stays at Gen{ran} under load, though both ends allow Gen{best}");
        let fix = "Look for a forced link speed in the BIOS, a poor riser, and AER errors in dmesg";
        Symptom::new(Problem, "pcie-slow", evidence, fix)
    });
    narrow.into_iter().chain(slow)
}

/// The network cards' own links, as lspci shows them.
pub fn nics(topology: &Topology) -> Check {
    const NAME: &str = "network cards";
    let read = topology.nics.iter().filter(|nic| nic.pcie.loaded.width.is_some()).collect_vec();
    if read.is_empty() {
        return Check::skipped(NAME, "their PCIe links are read only from `lspci -vv`");
    }
    let examine = |nic: &Nic| {
        let who = nic.pci.map_or(nic.name.clone(), |pci| format!("The network card at {pci}"));
        trained(&nic.pcie, "the PCIe link").map(move |symptom| symptom.of(&who))
    };
    Check::made(NAME, read.into_iter().flat_map(examine))
}

/// An idle link drops to Gen1 or Gen2. One that a file shows between those and its best is not
/// resting, unless the GPU happened to be waking.
fn half_awake(topology: &Topology, pcie: &Pcie) -> Option<Symptom> {
    let (now, best) = pcie.current.generation.zip(pcie.max.generation)?;
    let evidence = format!("the PCIe link was at Gen{now}, and could do Gen{best}");
    let (severity, code, fix) = match now {
        _ if now >= best || topology.origin == Origin::Probe => return None,
        ..=2 => (Info, "pcie-idle", "An idle link rests there; look again under load"),
        _ => (Warning, "pcie-slow", "Look for a forced link speed in the BIOS, and a poor riser"),
    };
    Some(Symptom::new(severity, code, evidence, fix))
}

/// A VM cannot see the slot, and some clouds give every GPU x8 or the generation before its own.
/// So half the best rate is no fault there, unless a sibling does better.
fn unseen_slot(topology: &Topology, gpu: usize) -> Option<Symptom> {
    let pcie = &topology.gpus[gpu].pcie;
    let (ran, best) = (pcie.busy(), pcie.max);
    let is_usual =
        kin(topology, gpu).all(|other| topology.gpus[other].pcie.busy().gbps() <= ran.gbps());
    let is_half = (0.45..1.0).contains(&(ran.gbps()? / best.gbps()?));
    let evidence = format!("the PCIe link runs at {ran}, and could do {best}");
    let fix = "The VM hides its host's slot, which may allow no more; ask the provider";
    (topology.virtual_machine && is_usual && is_half)
        .then(|| Symptom::new(Warning, "pcie-slot", evidence, fix))
}

/// Whether the slot offers less than the GPU could use.
fn slot(pcie: &Pcie) -> Option<Symptom> {
    let fix = "Host copies would gain from a better slot, if the board has one";
    let wanted = pcie.device.width.unwrap_or(FULL_WIDTH);
    if let Some(width) = pcie.max.width.filter(|&width| width < wanted) {
        // Desktop boards run two cards at x8; a quarter or less is a riser or the chipset.
        let (severity, code) =
            if width * 4 <= wanted { (Problem, "pcie-narrow") } else { (Warning, "pcie-slot") };
        let evidence = format!("the slot has {width} PCIe lanes, and the GPU could use {wanted}");
        return Some(Symptom::new(severity, code, evidence, fix));
    }
    let (slot, own) =
        pcie.max.generation.zip(pcie.device.generation).filter(|(slot, own)| slot < own)?;
    let evidence = format!("the slot is PCIe Gen{slot}, and the GPU could do Gen{own}");
    Some(Symptom::new(Info, "pcie-slot", evidence, fix))
}

/// Whether a switch above the GPU holds it back.
fn switches(topology: &Topology, gpu: usize) -> Vec<Symptom> {
    let own = topology.gpus[gpu].pcie.busy();
    let above = topology.host_route(gpu).links.into_iter().filter_map(|link| match link.from {
        Node::Hub(hub) if topology.hubs[hub].kind == HubKind::Switch => {
            Some(&topology.hubs[hub].pcie)
        }
        _ => None,
    });
    let examine = |pcie: &Pcie| {
        // Only a reading under load tells a fault from the way that the board is built.
        let loaded = pcie.loaded != PcieMode::default();
        let mut symptoms =
            trained(pcie, "the uplink of a PCIe switch above").filter(|_| loaded).collect_vec();
        let uplink = pcie.busy();
        if symptoms.is_empty() && uplink.gbps().zip(own.gbps()).is_some_and(|(up, own)| up < own) {
            let evidence =
                format!("a PCIe switch above has an uplink of {uplink}, below the GPU's {own}");
            let fix = "Run `gpulab dma` there to see whether host copies suffer";
            symptoms.push(Symptom::new(Warning, "pcie-uplink", evidence, fix));
        }
        symptoms
    };
    above.flat_map(examine).dedup().collect()
}
