//! The output of `lspci -vv`: the PCIe tree, each link's width and speed, and ACS.
//!
//! Only root sees links and ACS. People often paste the GPUs alone, without the bridges above them.

use std::collections::HashMap;
use std::sync::LazyLock;

use itertools::Itertools;
use regex::Regex;

use super::pattern;
use super::xml::MAX_DEPTH;
use crate::{
    Error, Gpu, GpuModel, Hub, HubKind, MAX_GPUS, Nic, Origin, PciAddress, Pcie, PcieMode, Result,
    Topology,
};

static DEVICE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"^\s*(?:([[:xdigit:]]{4,8}):)?([[:xdigit:]]{2}):([[:xdigit:]]{2}\.[0-7])\s+(.+?):\s(.*)",
    )
});
static LINK: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"Lnk(Cap|Sta):.*Speed\s+(?:([0-9.,]+GT/s)|unknown).*Width\s+x([0-9]+)")
});
static DEVICE_NUMBER: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?:Device |10de:)([[:xdigit:]]{4})"));

#[derive(Default)]
struct Device<'a> {
    address: Option<PciAddress>,
    /// Its domain and its bus.
    bus: (u32, u32),
    class: &'a str,
    product: &'a str,
    /// The bus below it, if it is a bridge.
    secondary: Option<u32>,
    /// Whether it is the port by which a switch hangs from the tree.
    upstream: bool,
    numa: Option<u32>,
    best: PcieMode,
    now: PcieMode,
    acs: Option<bool>,
}

pub fn read(text: &str) -> Result<Option<Topology>> {
    if !text.contains("LnkSta:") && !text.contains("<access denied>") {
        return Ok(None);
    }
    let mut devices: Vec<Device> = Vec::new();
    for line in text.lines() {
        match (Device::begin(line), devices.last_mut()) {
            (Some(device), _) => devices.push(device),
            (None, Some(device)) => device.add(line.trim()),
            (None, None) => {}
        }
    }
    // A device may be listed briefly as well as in full.
    devices.sort_by_key(|device| (device.address, device.now.width.is_none()));
    devices.dedup_by(|a, b| a.address == b.address && (a.now == b.now || a.now.width.is_none()));
    if let Some(pair) = devices.windows(2).find(|pair| pair[0].address == pair[1].address) {
        let address = pair[0].address.map(|address| address.to_string()).unwrap_or_default();
        let cause = format!("lspci lists {address} twice, with different links; keep one listing");
        return Err(Error::Invalid(cause));
    }
    match devices.iter().filter(|device| device.is_gpu()).count() {
        0 => Ok(None),
        gpus if gpus > MAX_GPUS => Err(Error::TooManyGpus),
        _ => Ok(Some(Tree::new(&devices).finish())),
    }
}

fn hex(digits: &str) -> Option<u32> {
    u32::from_str_radix(digits, 16).ok()
}

impl<'a> Device<'a> {
    fn begin(line: &'a str) -> Option<Self> {
        let found = DEVICE.captures(line)?;
        let part = |group| found.get(group).map_or("0", |part| part.as_str());
        Some(Self {
            address: format!("{}:{}:{}", part(1), part(2), part(3)).parse().ok(),
            bus: (hex(part(1))?, hex(part(2))?),
            class: part(4),
            product: part(5),
            ..Self::default()
        })
    }

    fn add(&mut self, line: &str) {
        if let Some(link) = line.contains("Lnk").then(|| LINK.captures(line)).flatten() {
            let speed = link.get(2).map(|speed| speed.as_str().replace(',', "."));
            let mode = PcieMode::from_sysfs(speed.as_deref(), Some(&link[3]));
            *(if &link[1] == "Cap" { &mut self.best } else { &mut self.now }) = mode;
        } else if let Some((_, rest)) = line.split_once("secondary=") {
            self.secondary = rest.get(..2).and_then(hex);
        } else if let Some(node) = line.strip_prefix("NUMA node:") {
            self.numa = node.trim().parse().ok();
        } else if line.contains("ACSCtl:") {
            self.acs = Some(["ReqRedir+", "CmpltRedir+"].iter().any(|on| line.contains(on)));
        } else {
            self.upstream |= line.contains("Express") && line.contains("Upstream Port");
        }
    }

    fn is_gpu(&self) -> bool {
        self.product.contains("NVIDIA") && ["VGA", "3D"].iter().any(|c| self.class.starts_with(c))
    }

    fn is_nic(&self) -> bool {
        let fast = self.class.starts_with("Infiniband") || self.product.contains("Mellanox");
        fast && self.class.contains("controller") && !self.product.contains("Virtual Function")
    }

    fn gpu(&self) -> Gpu {
        let bracketed = self.product.split(['[', ']']).nth(1).filter(|name| !name.contains(':'));
        let name = bracketed.unwrap_or(Gpu::UNNAMED).into();
        let mut gpu = Gpu { name, pci: self.address, ..Gpu::default() };
        let number = DEVICE_NUMBER.captures(self.product).and_then(|found| hex(&found[1]));
        match number.and_then(|number| GpuModel::of_pci_device(number as u16)) {
            Some(model) => gpu.set_model(model),
            None => gpu.recognise(),
        }
        gpu
    }
}

/// A hub's parent, its bus, and its NUMA node or the bus below it.
type HubKey = (Option<usize>, (u32, u32), Option<u32>);

struct Tree<'a> {
    devices: &'a [Device<'a>],
    /// The bridge above each bus.
    bridges: HashMap<(u32, u32), &'a Device<'a>>,
    hubs: HashMap<HubKey, usize>,
    topology: Topology,
}

impl<'a> Tree<'a> {
    fn new(devices: &'a [Device<'a>]) -> Self {
        let below = |device: &'a Device| Some(((device.bus.0, device.secondary?), device));
        let bridges = devices.iter().filter_map(below).filter(|(bus, it)| *bus > it.bus).collect();
        let topology = Topology { origin: Origin::Lspci, ..Topology::default() };
        Self { devices, bridges, hubs: HashMap::new(), topology }
    }

    fn finish(mut self) -> Topology {
        for device in self.devices {
            if device.is_gpu() {
                let (gpu, mut pcie) = (device.gpu(), self.link(device));
                pcie.device = pcie.device.or(gpu.pcie.device);
                let hub = self.hub_above(device);
                self.topology.gpus.push(Gpu { pcie, hub, ..gpu });
            } else if device.is_nic() && self.topology.nics.len() < MAX_GPUS {
                let (pcie, hub) = (self.awake_link(device), self.hub_above(device));
                let name = format!("NIC{}", self.topology.nics.len());
                self.topology.nics.push(Nic { name, pci: device.address, hub, pcie, gbps: None });
            }
        }
        let mut topology = self.topology;
        topology.derive_paths();
        if self.bridges.is_empty() {
            topology.paths = crate::graph::unknown_paths(topology.gpus.len());
        }
        let unread = topology.gpus.iter().positions(|gpu| gpu.pcie.current.width.is_none());
        if let Some(gpu) = unread.min() {
            topology.warnings.push(format!("lspci shows no link for GPU{gpu}; run it as root"));
        }
        topology
    }

    fn link(&self, device: &Device) -> Pcie {
        let port = self.bridges.get(&device.bus);
        let slot = port.map_or(device.best, |port| port.best.or(device.best));
        Pcie {
            current: device.now,
            max: device.best.shared_with(slot),
            device: device.best,
            acs: port.and_then(|port| port.acs),
            ..Pcie::default()
        }
    }

    /// Only GPUs slow their links down when they are idle.
    fn awake_link(&self, device: &Device) -> Pcie {
        Pcie { loaded: device.now, ..self.link(device) }
    }

    fn hub_above(&mut self, device: &'a Device) -> usize {
        let above = |device: &&'a Device| self.bridges.get(&device.bus).copied();
        let chain = std::iter::successors(Some(device), above).take(MAX_DEPTH).collect_vec();
        let root = chain[chain.len() - 1];
        let numa = self.hub((None, (0, 0), device.numa), Hub::numa(device.numa, None));
        let mut hub = self.hub((Some(numa), root.bus, None), Hub::below(numa, HubKind::HostBridge));
        for switch in chain.into_iter().rev().filter(|device| device.upstream) {
            let (pci, pcie) = (switch.address, self.awake_link(switch));
            let new = Hub { pci, pcie, ..Hub::below(hub, HubKind::Switch) };
            hub = self.hub((Some(hub), switch.bus, switch.secondary), new);
        }
        hub
    }

    fn hub(&mut self, key: HubKey, new: Hub) -> usize {
        *self.hubs.entry(key).or_insert_with(|| self.topology.add_hub(new))
    }
}

impl Topology {
    /// Takes the PCIe side from lspci's view of the same GPUs. Both list them by address.
    pub(super) fn take_pcie(&mut self, tree: Self) {
        let whole = tree.paths.iter().flatten().all(|&path| path != crate::Path::Unknown);
        for (gpu, seen) in self.gpus.iter_mut().zip(tree.gpus) {
            if seen.pcie.current.width.is_some() {
                gpu.pcie = seen.pcie;
            }
            (gpu.pci, gpu.hub) = (seen.pci, if whole { seen.hub } else { gpu.hub });
            if let Some(model) = seen.model().filter(|_| gpu.model().is_none()) {
                gpu.set_model(model);
            }
        }
        if whole {
            (self.hubs, self.nics) = (tree.hubs, tree.nics);
        }
        self.warnings.extend(tree.warnings);
    }
}
