//! What a result file records of the machine, so that a run can be reproduced.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::time::SystemTime;

use gpulab_results::redact::variables;
use gpulab_runtime::GpuInfo;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::launcher::Launch;
use crate::telemetry::Telemetry;

/// The `machine` section of a result file.
#[derive(Debug, Serialize)]
pub struct Machine {
    gpulab: &'static str,
    arch: &'static str,
    host: Option<String>,
    /// The release of Linux.
    kernel: Option<String>,
    /// In UTC, as RFC 3339 writes it.
    pub started: String,
    command: Vec<String>,
    /// The command's options, with the defaults that are fixed.
    pub settings: Map<String, Value>,
    /// What the run's random numbers came from. Most labs have none: their data never changes.
    pub seed: Option<u64>,
    /// The variables of NCCL and CUDA, with the values that are known to be harmless.
    environment: BTreeMap<String, String>,
    #[serde(flatten)]
    pub cuda: Option<Cuda>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nccl: Option<Nccl>,
    /// The job, if each rank was a process.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub launch: Option<Value>,
    /// This process, if a launcher started it to work by itself.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub process: Option<Process>,
    #[serde(flatten)]
    pub telemetry: Telemetry,
}

impl Machine {
    pub fn new() -> Self {
        let text = |text: std::ffi::OsString| text.to_string_lossy().into_owned();
        let environment = std::env::vars_os()
            .map(|(name, value)| (text(name), text(value)))
            .filter(|(name, _)| name.starts_with("NCCL_") || name.starts_with("CUDA_"))
            .map(|(name, value)| (name.clone(), variables::recorded(&name, &value).into()));
        Self {
            gpulab: env!("CARGO_PKG_VERSION"),
            arch: std::env::consts::ARCH,
            host: gpulab_results::host(),
            kernel: std::fs::read_to_string("/proc/sys/kernel/osrelease")
                .ok()
                .map(|it| it.trim().into()),
            started: humantime::format_rfc3339_seconds(SystemTime::now()).to_string(),
            settings: Map::new(),
            seed: None,
            command: ["gpulab".into()]
                .into_iter()
                .chain(std::env::args_os().skip(1).map(text))
                .collect(),
            environment: environment.collect(),
            cuda: None,
            nccl: None,
            launch: None,
            process: None,
            telemetry: Telemetry::default(),
        }
    }

    /// Leaves out the last `count` words of the command line, which are another program's.
    pub fn forget_arguments(&mut self, count: usize) {
        self.command.truncate(self.command.len() - count);
        self.settings.shift_remove("command");
    }
}

/// One of the processes that a launcher has started.
#[derive(Clone, Debug, Serialize)]
pub struct Process {
    launcher: String,
    pub rank: usize,
    size: usize,
    /// A digest of the job's id, which may name a host.
    pub job: u32,
}

impl From<Launch> for Process {
    fn from(Launch { launcher, rank, size, id, .. }: Launch) -> Self {
        let job = BuildHasherDefault::<DefaultHasher>::new().hash_one(id) as u32;
        Self { launcher, rank, size, job }
    }
}

/// The bytes that this process may take without swapping, or passing its container's limit.
pub fn free_memory() -> Option<usize> {
    let table = std::fs::read_to_string("/proc/meminfo").ok()?;
    let (_, rest) = table.split_once("MemAvailable:")?;
    let available = 1024 * rest.split_whitespace().next()?.parse::<usize>().ok()?;
    let limit = std::fs::read_to_string("/sys/fs/cgroup/memory.max").unwrap_or_default();
    Some(limit.trim().parse().map_or(available, |limit| available.min(limit)))
}

/// The driver and its GPUs.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Cuda {
    /// The newest CUDA version that the driver supports, as major and minor.
    #[serde(rename = "cuda")]
    pub version: (u32, u32),
    pub gpus: Vec<GpuInfo>,
}

/// The GPUs, or why there are none.
pub type Probe = Result<Cuda, String>;

/// Asks the driver. One that is there but broken is an error, unlike one that is absent.
pub fn probe() -> anyhow::Result<Probe> {
    match gpulab_runtime::gpus() {
        Ok(gpus) => Ok(Ok(Cuda { version: gpulab_runtime::driver_version()?, gpus })),
        Err(error) if error.is_absence() => Ok(Err(error.to_string())),
        Err(error) => Err(error.into()),
    }
}

/// The NCCL library that a run used.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Nccl {
    pub version: String,
    pub path: String,
}
