//! What changes while GPUs work: clocks, power, throttling and the mode of their links.

use nvml_wrapper::bitmasks::device::ThrottleReasons;
use nvml_wrapper::enum_wrappers::device::{Clock, TemperatureSensor};
use nvml_wrapper::{Device, Nvml};
use serde::{Deserialize, Serialize};

use super::{nvml, sysfs};
use crate::Topology;

/// An open NVML.
#[derive(Debug)]
pub struct Monitor(pub(super) Nvml);

/// One GPU at one moment.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Reading {
    /// Which GPU.
    pub uuid: String,
    /// The SM clock.
    pub sm_clock_mhz: Option<u32>,
    /// The memory clock.
    pub memory_clock_mhz: Option<u32>,
    /// What it draws.
    pub power_w: Option<u32>,
    /// What it may draw.
    pub power_limit_w: Option<u32>,
    /// The die's temperature.
    pub temperature_c: Option<u32>,
    /// What holds its clocks down, other than having nothing to do.
    pub throttle: Vec<Throttle>,
}

/// A reason for lowered clocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Throttle {
    /// Someone has set the clocks.
    ClockSetting,
    /// It has reached its power limit.
    PowerCap,
    /// It is too hot.
    Thermal,
    /// The hardware has cut the clocks, for heat or at the power supply's demand.
    HardwareSlowdown,
}

const REASONS: [(ThrottleReasons, Throttle); 4] = [
    (ThrottleReasons::APPLICATIONS_CLOCKS_SETTING, Throttle::ClockSetting),
    (ThrottleReasons::SW_POWER_CAP, Throttle::PowerCap),
    (
        ThrottleReasons::SW_THERMAL_SLOWDOWN.union(ThrottleReasons::HW_THERMAL_SLOWDOWN),
        Throttle::Thermal,
    ),
    (
        ThrottleReasons::HW_SLOWDOWN.union(ThrottleReasons::HW_POWER_BRAKE_SLOWDOWN),
        Throttle::HardwareSlowdown,
    ),
];

impl Monitor {
    /// Starts NVML, if the machine has it.
    pub fn open() -> Option<Self> {
        Nvml::init().ok().map(Self)
    }

    /// The driver's version.
    pub fn driver(&self) -> Option<String> {
        self.0.sys_driver_version().ok()
    }

    /// Reads every GPU.
    pub fn read(&self) -> Vec<Reading> {
        self.devices().map(|device| read(&device)).collect()
    }

    pub(super) fn devices(&self) -> impl Iterator<Item = Device<'_>> {
        (0..self.0.device_count().unwrap_or(0))
            .filter_map(|index| self.0.device_by_index(index).ok())
    }
}

fn read(device: &Device) -> Reading {
    let reasons = device.current_throttle_reasons().unwrap_or(ThrottleReasons::empty());
    let throttle = REASONS.iter().filter(|(bits, _)| reasons.intersects(*bits));
    Reading {
        uuid: device.uuid().unwrap_or_default(),
        sm_clock_mhz: device.clock_info(Clock::SM).ok(),
        memory_clock_mhz: device.clock_info(Clock::Memory).ok(),
        power_w: device.power_usage().ok().map(|milliwatts| milliwatts / 1000),
        power_limit_w: device.enforced_power_limit().ok().map(|milliwatts| milliwatts / 1000),
        temperature_c: device.temperature(TemperatureSensor::Gpu).ok(),
        throttle: throttle.map(|&(_, throttle)| throttle).collect(),
    }
}

impl Topology {
    /// Reads the links between a GPU and the CPU, for a caller that keeps them busy meanwhile. The
    /// best mode that each has shown is kept, since a link takes a moment to wake.
    pub fn read_loaded_links(&mut self, gpu: usize, monitor: Option<&Monitor>) {
        let keep_best = |pcie: &mut crate::Pcie, now: crate::PcieMode| {
            pcie.loaded.generation = pcie.loaded.generation.max(now.generation);
            pcie.loaded.width = pcie.loaded.width.max(now.width);
        };
        let this = &mut self.gpus[gpu];
        let Some(pci) = this.pci else { return };
        let is_this = |device: &Device| device.uuid().ok() == this.uuid;
        let device = monitor.and_then(|monitor| monitor.devices().find(is_this));
        let told = device.map(|device| nvml::current_mode(&device)).unwrap_or_default();
        keep_best(&mut this.pcie, told.or(sysfs::current_mode(pci)));
        for hub in self.upwards(self.gpus[gpu].hub).collect::<Vec<_>>() {
            if let Some(pci) = self.hubs[hub].pci.filter(|_| !self.virtual_machine) {
                keep_best(&mut self.hubs[hub].pcie, sysfs::current_mode(pci));
            }
        }
    }
}
