//! What NVML says. Any query may be refused, and then gives `None`.

use nvml_wrapper::enum_wrappers::device::{
    GpuVirtualizationMode, P2pCapabilitiesIndex, P2pStatus, TopologyLevel,
};
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::{Device, Nvml};
use nvml_wrapper_sys::bindings::{self as sys, field_id};

use crate::{Fabric, Path, PciAddress, Pcie, PcieMode};

/// How many link numbers the newest headers allow.
pub const MAX_LINKS: u32 = 36;

#[derive(Debug, Default)]
pub struct Facts {
    pub driver: Option<String>,
    pub gpus: Vec<GpuFacts>,
    /// Why a GPU, or NVML itself, could not be asked.
    pub failures: Vec<String>,
}

#[derive(Debug, Default)]
pub struct GpuFacts {
    pub name: Option<String>,
    pub uuid: Option<String>,
    pub pci: Option<PciAddress>,
    pub compute_capability: Option<(u32, u32)>,
    pub pcie: Pcie,
    pub links: Vec<LinkFacts>,
    pub c2c_gbps: Option<f64>,
    pub mig: Option<bool>,
    pub fabric: Option<Fabric>,
    pub in_vm: bool,
    /// Towards each GPU.
    pub peers: Vec<PeerFacts>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct LinkFacts {
    pub number: u32,
    pub active: bool,
    pub reported_gbps: Option<f64>,
    pub remote: Option<PciAddress>,
    pub remote_kind: Option<Remote>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Remote {
    Gpu,
    Cpu,
    Switch,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct PeerFacts {
    /// The PCIe path, whatever NVLinks there are.
    pub level: Option<Path>,
    pub nvlink: Option<bool>,
    pub access: Option<bool>,
    pub atomics: Option<bool>,
}

pub fn gather() -> Facts {
    let nvml = match Nvml::init() {
        Ok(nvml) => nvml,
        Err(NvmlError::LibloadingError(_) | NvmlError::DriverNotLoaded) => return Facts::default(),
        Err(error) => {
            return Facts {
                failures: vec![format!("NVML did not start: {error}")],
                ..Facts::default()
            };
        }
    };
    let mut facts = Facts { driver: nvml.sys_driver_version().ok(), ..Facts::default() };
    let mut devices = Vec::new();
    for index in 0..nvml.device_count().unwrap_or(0) {
        match nvml.device_by_index(index) {
            Ok(device) => devices.push(device),
            Err(error) => facts.failures.push(format!("NVML cannot open its GPU {index}: {error}")),
        }
    }
    for (index, device) in devices.iter().enumerate() {
        let towards =
            |(other, peer)| if other == index { PeerFacts::default() } else { pair(device, peer) };
        let peers = devices.iter().enumerate().map(towards).collect();
        facts.gpus.push(GpuFacts { peers, ..gpu(device) });
    }
    facts
}

/// The mode that a GPU's PCIe link is in now.
pub fn current_mode(device: &Device) -> PcieMode {
    PcieMode::checked(device.current_pcie_link_gen().ok(), device.current_pcie_link_width().ok())
}

fn gpu(device: &Device) -> GpuFacts {
    let max = PcieMode::checked(device.max_pcie_link_gen().ok(), device.max_pcie_link_width().ok());
    let own = PcieMode::checked(own_generation(device), None);
    let c2c =
        (0..field(device, field_id::NVML_FI_DEV_C2C_LINK_COUNT, 0).unwrap_or(0).min(MAX_LINKS))
            .filter_map(|link| field(device, field_id::NVML_FI_DEV_C2C_LINK_GET_MAX_BW, link));
    let mode = device.virtualization_mode();
    GpuFacts {
        name: device.name().ok(),
        uuid: device.uuid().ok(),
        pci: device.pci_info().ok().and_then(|info| info.bus_id.parse().ok()),
        compute_capability: (device.cuda_compute_capability().ok())
            .map(|version| (version.major as u32, version.minor as u32)),
        pcie: Pcie { current: current_mode(device), max, device: own, ..Pcie::default() },
        links: (0..MAX_LINKS).filter_map(|number| link(device, number)).collect(),
        c2c_gbps: Some(c2c.map(f64::from).sum::<f64>() / 1e3).filter(|&gbps| gbps > 0.0),
        mig: device.mig_mode().ok().map(|mode| mode.current != 0),
        fabric: fabric(device),
        in_vm: matches!(mode, Ok(GpuVirtualizationMode::PassThrough | GpuVirtualizationMode::Vgpu)),
        peers: Vec::new(),
    }
}

/// One NVLink, unless the GPU has none of this number.
fn link(device: &Device, number: u32) -> Option<LinkFacts> {
    let link = device.link_wrapper_for(number);
    let state = field(device, field_id::NVML_FI_DEV_NVLINK_GET_STATE, number);
    // State 2 is a link that sleeps to save power, and wakes by itself.
    if !state.map(|state| state != 0).or_else(|| link.is_active().ok())? {
        return Some(LinkFacts { number, ..LinkFacts::default() });
    }
    let megabytes = field(device, field_id::NVML_FI_DEV_NVLINK_GET_SPEED, number)
        .or_else(|| field(device, field_id::NVML_FI_DEV_NVLINK_SPEED_MBPS_COMMON, 0));
    // A VM gives an address of all f's for a switch that it hides.
    let remote = link.remote_pci_info().ok().filter(|info| info.bus != 0xff || info.device < 0x20);
    Some(LinkFacts {
        number,
        active: true,
        reported_gbps: megabytes.filter(|&rate| rate > 0).map(|rate| f64::from(rate) / 1e3),
        remote: remote.and_then(|info| info.bus_id.parse().ok()),
        remote_kind: remote_kind(device, number),
    })
}

fn pair(from: &Device, to: &Device) -> PeerFacts {
    let can = |what| match from.p2p_status(to, what) {
        Ok(P2pStatus::Unknown) | Err(_) => None,
        Ok(status) => Some(status == P2pStatus::Ok),
    };
    // SAFETY: the handle is `to`'s own, and its library outlives this copy.
    let ancestor = from.topology_common_ancestor(unsafe { Device::new(to.handle(), to.nvml()) });
    let level = ancestor.ok().map(|level| match level {
        TopologyLevel::Internal | TopologyLevel::Single => Path::Pix,
        TopologyLevel::Multiple => Path::Pxb,
        TopologyLevel::HostBridge => Path::Phb,
        TopologyLevel::Node => Path::Node,
        TopologyLevel::System => Path::Sys,
    });
    PeerFacts {
        level,
        nvlink: can(P2pCapabilitiesIndex::NvLink),
        access: can(P2pCapabilitiesIndex::Read).min(can(P2pCapabilitiesIndex::Write)),
        atomics: can(P2pCapabilitiesIndex::Atomics),
    }
}

// nvml-wrapper lacks the calls below, or gets them wrong.

/// A field's value for one link. The wrapper can only ask about link 0.
fn field(device: &Device, id: u32, link: u32) -> Option<u32> {
    wide_field(device, id, link)?.try_into().ok()
}

/// As [`field`], for a counter.
pub fn wide_field(device: &Device, id: u32, link: u32) -> Option<u64> {
    let call = device.nvml().lib().nvmlDeviceGetFieldValues.as_ref().ok()?;
    // SAFETY: all zeros is a valid request; the call fills that one, and says which type it wrote.
    unsafe {
        let mut field = sys::nvmlFieldValue_t { fieldId: id, scopeId: link, ..std::mem::zeroed() };
        let answered = call(device.handle(), 1, &mut field) == 0 && field.nvmlReturn == 0;
        match field.valueType {
            _ if !answered => None,
            sys::nvmlValueType_enum_NVML_VALUE_TYPE_DOUBLE => None,
            sys::nvmlValueType_enum_NVML_VALUE_TYPE_UNSIGNED_LONG
            | sys::nvmlValueType_enum_NVML_VALUE_TYPE_UNSIGNED_LONG_LONG => {
                Some(field.value.ullVal)
            }
            _ => Some(field.value.uiVal.into()),
        }
    }
}

/// The wrapper lets the driver write this into a temporary, and so always answers "unknown".
fn remote_kind(device: &Device, link: u32) -> Option<Remote> {
    let call = device.nvml().lib().nvmlDeviceGetNvLinkRemoteDeviceType.as_ref().ok()?;
    let mut kind = sys::nvmlIntNvLinkDeviceType_enum_NVML_NVLINK_DEVICE_TYPE_UNKNOWN;
    // SAFETY: writes one integer.
    match (unsafe { call(device.handle(), link, &mut kind) }, kind) {
        (0, sys::nvmlIntNvLinkDeviceType_enum_NVML_NVLINK_DEVICE_TYPE_GPU) => Some(Remote::Gpu),
        (0, sys::nvmlIntNvLinkDeviceType_enum_NVML_NVLINK_DEVICE_TYPE_IBMNPU) => Some(Remote::Cpu),
        (0, sys::nvmlIntNvLinkDeviceType_enum_NVML_NVLINK_DEVICE_TYPE_SWITCH) => {
            Some(Remote::Switch)
        }
        _ => None,
    }
}

/// The best PCIe generation of the GPU itself, whatever its slot.
fn own_generation(device: &Device) -> Option<u32> {
    let call = device.nvml().lib().nvmlDeviceGetGpuMaxPcieLinkGeneration.as_ref().ok()?;
    let mut generation = 0;
    // SAFETY: writes one integer.
    (unsafe { call(device.handle(), &mut generation) } == 0).then_some(generation)
}

fn fabric(device: &Device) -> Option<Fabric> {
    let call = device.nvml().lib().nvmlDeviceGetGpuFabricInfo.as_ref().ok()?;
    let mut info =
        sys::nvmlGpuFabricInfo_t { clusterUuid: [0; 16], status: 0, cliqueId: 0, state: 0 };
    // SAFETY: fills the one structure.
    match (unsafe { call(device.handle(), &mut info) }, u32::from(info.state)) {
        (0, sys::NVML_GPU_FABRIC_STATE_NOT_STARTED) => Some(Fabric::NotStarted),
        (0, sys::NVML_GPU_FABRIC_STATE_IN_PROGRESS) => Some(Fabric::InProgress),
        (0, sys::NVML_GPU_FABRIC_STATE_COMPLETED) if info.status == 0 => Some(Fabric::Ready),
        (0, sys::NVML_GPU_FABRIC_STATE_COMPLETED) => Some(Fabric::Failed),
        _ => None,
    }
}
