//! A GPU's NVLinks, and what they give a pair of GPUs.

use serde::{Deserialize, Serialize};

use crate::PciAddress;

/// All of one GPU's NVLinks.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct NvLinks {
    /// Those that are up.
    pub active: Vec<Bundle>,
    /// The numbers of those that are down.
    pub inactive: Vec<u32>,
}

/// Links that share a far end and a rate.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Bundle {
    /// How many.
    pub count: u32,
    /// The data rate of each.
    pub gbps: Option<f64>,
    /// Where they lead.
    pub to: FarEnd,
}

/// What an NVLink is plugged into.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum FarEnd {
    /// The GPU with this index.
    Gpu(usize),
    /// An NVSwitch, whose address a VM hides.
    Switch(Option<PciAddress>),
    /// A POWER CPU.
    Cpu,
    /// A GPU that is not in this topology, such as one outside the container.
    OtherGpu,
    /// The source does not say.
    Unknown,
}

impl FarEnd {
    /// Whether it is any NVSwitch.
    pub fn is_switch(self) -> bool {
        matches!(self, Self::Switch(_))
    }
}

impl NvLinks {
    /// How many are up.
    pub fn count(&self) -> u32 {
        self.count_to(|_| true)
    }

    /// How many are up and lead to a wanted end.
    pub fn count_to(&self, wanted: impl Fn(FarEnd) -> bool) -> u32 {
        self.active.iter().filter(|bundle| wanted(bundle.to)).map(|bundle| bundle.count).sum()
    }

    /// Their rate together.
    pub fn gbps_to(&self, wanted: impl Fn(FarEnd) -> bool) -> Option<f64> {
        let bundles = self.active.iter().filter(|bundle| wanted(bundle.to));
        bundles.map(|bundle| Some(f64::from(bundle.count) * bundle.gbps?)).sum()
    }

    pub(crate) fn add(&mut self, count: u32, gbps: Option<f64>, to: FarEnd) {
        match self.active.iter_mut().find(|bundle| (bundle.to, bundle.gbps) == (to, gbps)) {
            Some(bundle) => bundle.count += count,
            None => self.active.push(Bundle { count, gbps, to }),
        }
    }
}

/// The data rate of a link for which the driver gives this figure. It may be the signalling rate,
/// such as 26.562 or 53.125, which includes the encoding.
pub(crate) fn data_rate(reported_gbps: f64) -> f64 {
    let signalled = |rate: &f64| (1.0..1.07).contains(&(reported_gbps / rate));
    [25.0, 50.0].into_iter().find(signalled).unwrap_or(reported_gbps)
}

/// What NVLink offers a pair of GPUs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum NvLinkPath {
    /// This many links that only the pair uses.
    Direct(u32),
    /// This many links each into the NVSwitches, shared with every other peer.
    Switched(u32),
    /// Nothing.
    Absent,
    /// The source does not say.
    Unknown,
}

impl NvLinkPath {
    /// How many links the pair can use.
    pub fn links(self) -> u32 {
        match self {
            Self::Direct(links) | Self::Switched(links) => links,
            Self::Absent | Self::Unknown => 0,
        }
    }
}
