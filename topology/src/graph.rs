//! What is known of a node.

use serde::{Deserialize, Serialize};

use crate::{GPU_MODELS, GpuModel, NvLinks, Path, PciAddress, Pcie};

/// One node. GPUs are numbered as nvidia-smi numbers them, which need not be CUDA's order.
///
/// Methods that take a GPU's index panic if there is no such GPU.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Topology {
    /// Where this knowledge came from.
    #[serde(default)]
    pub origin: Origin,
    /// The GPUs.
    pub gpus: Vec<Gpu>,
    /// nvidia-smi's word for each pair of GPUs.
    pub paths: Vec<Vec<Path>>,
    /// The inner nodes of the PCIe trees. Each comes after its parent.
    #[serde(default)]
    pub hubs: Vec<Hub>,
    /// The network cards.
    #[serde(default)]
    pub nics: Vec<Nic>,
    /// The processor.
    #[serde(default)]
    pub cpu: Option<Cpu>,
    /// The NVIDIA driver's version.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub driver: Option<String>,
    /// Whether it is known to be a virtual machine, whose PCIe tree is the hypervisor's invention.
    #[serde(default)]
    pub virtual_machine: bool,
    /// What the driver said of each ordered pair; see [`Topology::peer_access`].
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) peer_access: Vec<Vec<Option<bool>>>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) peer_atomics: Vec<Vec<Option<bool>>>,
    /// Why nvidia-smi says that some pair has no peer access.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub peer_refusal: Option<String>,
    /// What was odd in the source, and how it was read.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

/// Where a topology came from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Origin {
    /// NVML, sysfs and CUDA on a real machine.
    Probe,
    /// A built-in description.
    Preset,
    /// NCCL's topology XML.
    NcclXml,
    /// `nvidia-smi nvlink -s`.
    NvlinkStatus,
    /// `nvidia-smi topo -p2p`.
    PeerMatrix,
    /// `lspci -vv`.
    Lspci,
    /// `nvidia-smi topo -m`, or any other bare matrix.
    #[default]
    #[serde(other)]
    Matrix,
}

/// One GPU.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Gpu {
    /// The product name, or [`Gpu::UNNAMED`].
    pub name: String,
    pub(crate) model: Option<String>,
    /// Major and minor version.
    pub compute_capability: Option<(u32, u32)>,
    /// As nvidia-smi prints it.
    pub uuid: Option<String>,
    /// Its address.
    pub pci: Option<PciAddress>,
    /// CUDA's number for it, if CUDA saw it.
    pub ordinal: Option<usize>,
    /// Its number in a file that lists only some of a machine's GPUs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub number: Option<usize>,
    /// The hub that it hangs from.
    pub hub: usize,
    /// The link to that hub.
    pub pcie: Pcie,
    /// The rate of an NVLink-C2C link to the CPU, which then carries host traffic in PCIe's place.
    pub c2c_gbps: Option<f64>,
    /// Whether it shares the CPU's memory and has no link at all, as a Jetson does.
    pub integrated: bool,
    /// Its NVLinks. `None` is unknown, not absent.
    pub nvlink: Option<NvLinks>,
    /// Whether it is split into MIG instances.
    pub mig: Option<bool>,
    /// Whether it has joined its NVSwitch fabric. Only Hopper and later say.
    pub fabric: Option<Fabric>,
    /// Whether an IOMMU translates the addresses that it sends.
    pub iommu_translates: Option<bool>,
}

/// How far a GPU has got in registering with the fabric manager.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Fabric {
    /// It has not begun.
    NotStarted,
    /// It is waiting for an answer.
    InProgress,
    /// It was refused.
    Failed,
    /// It has joined.
    Ready,
}

impl Gpu {
    /// The name of a GPU whose source gives none.
    pub const UNNAMED: &str = "unknown";

    pub(crate) fn under(hub: usize) -> Self {
        Self { name: Self::UNNAMED.into(), hub, ..Self::default() }
    }

    /// Its data sheet.
    pub fn model(&self) -> Option<&'static GpuModel> {
        match self.model.as_deref()? {
            fields if fields.contains('=') => GpuModel::named(fields).ok(),
            key => GPU_MODELS.iter().find(|model| model.key == key),
        }
    }
}

/// One network card.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Nic {
    /// Such as `mlx5_0`.
    pub name: String,
    /// Its address.
    pub pci: Option<PciAddress>,
    /// The hub that it hangs from.
    pub hub: usize,
    /// The link to that hub.
    pub pcie: Pcie,
    /// The rate of its network port.
    pub gbps: Option<f64>,
}

/// An inner node of a PCIe tree.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Hub {
    /// What it is.
    pub kind: HubKind,
    /// The next hub towards the CPU. A NUMA node has none.
    pub parent: Option<usize>,
    /// A switch's address.
    pub pci: Option<PciAddress>,
    /// A switch's link to its parent.
    pub pcie: Pcie,
    /// A NUMA node's number.
    pub numa: Option<u32>,
    /// A NUMA node's CPUs, as a list such as `0-23,48-71`.
    pub cpus: Option<String>,
}

/// The kinds of [`Hub`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum HubKind {
    /// Cores and their memory.
    #[default]
    Numa,
    /// A group of the CPU's root ports.
    HostBridge,
    /// A PCIe switch.
    Switch,
}

/// The processor, which sets the rate between sockets.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Cpu {
    /// Such as `GenuineIntel` or `AuthenticAMD`.
    pub vendor: String,
    /// The vendor's model number, such as 143 for Sapphire Rapids.
    pub model: Option<u32>,
}

impl Topology {
    /// GPUs of which the source does not say how they are joined.
    pub(crate) fn unwired(origin: Origin, mut gpus: Vec<Gpu>) -> Self {
        gpus.iter_mut().for_each(Gpu::recognise);
        let (paths, hubs) = (unknown_paths(gpus.len()), vec![Hub::numa(None, None)]);
        Self { origin, gpus, paths, hubs, ..Self::default() }
    }

    /// The index of the GPU with this UUID or, failing that, this PCI address. A MIG instance has
    /// a UUID of its own but its parent's address.
    pub fn find(&self, uuid: &str, pci: &str) -> Option<usize> {
        let by_uuid = self.gpus.iter().position(|gpu| gpu.uuid.as_deref() == Some(uuid));
        let pci = pci.parse().ok();
        by_uuid.or_else(|| self.gpus.iter().position(|gpu| pci.is_some() && gpu.pci == pci))
    }

    /// The NUMA node that a GPU is attached to.
    pub fn numa(&self, gpu: usize) -> &Hub {
        &self.hubs[self.root(self.gpus[gpu].hub)]
    }

    /// Whether `from` can reach `to`'s memory. Where the driver was not asked, NVLink means yes,
    /// and a GeForce without it no.
    pub fn peer_access(&self, from: usize, to: usize) -> Option<bool> {
        let refuses = |gpu: usize| self.gpus[gpu].model().is_some_and(|m| !m.pcie_peer_access);
        self.peer_access.get(from).and_then(|row| row[to]).or_else(|| match self.paths[from][to] {
            Path::Same | Path::NvLink(_) => Some(true),
            _ if self.nvlink(from, to) == crate::NvLinkPath::Unknown => None,
            _ => (refuses(from) || refuses(to)).then_some(false),
        })
    }

    /// Whether `from` has native atomics on `to`'s memory, if the driver was asked.
    pub fn peer_atomics(&self, from: usize, to: usize) -> Option<bool> {
        self.peer_atomics.get(from).and_then(|row| row[to])
    }

    /// The word for the PCIe path between devices on two hubs.
    pub fn pcie_path(&self, a: usize, b: usize) -> Path {
        match self.meeting(a, b).map(|hub| self.hubs[hub].kind) {
            Some(HubKind::Switch) if a == b => Path::Pix,
            Some(HubKind::Switch) => Path::Pxb,
            Some(HubKind::HostBridge) => Path::Phb,
            Some(HubKind::Numa) => Path::Node,
            None => Path::Sys,
        }
    }

    /// `hub` and every hub above it.
    pub(crate) fn upwards(&self, hub: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(hub), |&hub| self.hubs[hub].parent)
    }

    pub(crate) fn root(&self, hub: usize) -> usize {
        self.upwards(hub).last().unwrap_or(hub)
    }

    /// The lowest hub that is above both, unless they are on different NUMA nodes.
    pub(crate) fn meeting(&self, mut a: usize, mut b: usize) -> Option<usize> {
        // A hub comes after its parent, so the later of two cannot be above the other.
        while a != b {
            (a, b) = (a.min(b), self.hubs[a.max(b)].parent?);
        }
        Some(a)
    }

    pub(crate) fn add_hub(&mut self, hub: Hub) -> usize {
        self.hubs.push(hub);
        self.hubs.len() - 1
    }

    /// Fills `paths` from the graph.
    pub(crate) fn derive_paths(&mut self) {
        self.paths.clear();
        let path = |a: usize, b: usize| match self.nvlink(a, b).links() {
            _ if a == b => Path::Same,
            0 => self.pcie_path(self.gpus[a].hub, self.gpus[b].hub),
            links => Path::NvLink(links),
        };
        self.paths = square(self.gpus.len(), path);
    }
}

impl Hub {
    pub(crate) fn numa(numa: Option<u32>, cpus: Option<String>) -> Self {
        Self { numa, cpus, ..Self::default() }
    }

    pub(crate) fn below(parent: usize, kind: HubKind) -> Self {
        Self { kind, parent: Some(parent), ..Self::default() }
    }
}

pub(crate) fn unknown_paths(gpus: usize) -> Vec<Vec<Path>> {
    square(gpus, |a, b| if a == b { Path::Same } else { Path::Unknown })
}

/// A table with a cell for each ordered pair.
pub(crate) fn square<T>(size: usize, cell: impl Fn(usize, usize) -> T) -> Vec<Vec<T>> {
    (0..size).map(|a| (0..size).map(|b| cell(a, b)).collect()).collect()
}
