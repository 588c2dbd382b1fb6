//! One measurement.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// Where a figure came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Source {
    /// Measured, with a GPU to each rank.
    Gpu,
    /// Measured, with several ranks on one GPU: a test of kernels, not of links.
    SharedGpu,
    /// Measured on CPU threads.
    Host,
    /// Predicted.
    Model,
    /// Read from another tool's output.
    Imported,
}

/// How a measurement ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Status {
    Ok,
    Wrong,
    Timeout,
    Skipped,
}

/// One measurement.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Row {
    pub lab: String,
    pub case: String,
    pub variant: String,
    pub source: Source,
    pub status: Status,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ranks: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bytes: Option<u64>,
    /// The median time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time_us: Option<f64>,
    /// The slowest sample less the fastest, as a share of the median.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub spread: Option<f64>,
    /// The headline figure, in `unit`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unit: Option<String>,
    /// The most that `value` could be on this hardware.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ceiling: Option<f64>,
    /// The fields that only some labs have.
    #[serde(flatten)]
    pub more: Map<String, Value>,
}

impl Row {
    /// An `ok` row that has no figures yet.
    pub fn new(lab: &str, case: impl ToString, variant: impl ToString, source: Source) -> Self {
        Self {
            lab: lab.into(),
            case: case.to_string(),
            variant: variant.to_string(),
            source,
            status: Status::Ok,
            reason: None,
            ranks: None,
            bytes: None,
            time_us: None,
            spread: None,
            value: None,
            unit: None,
            ceiling: None,
            more: Map::new(),
        }
    }

    /// Sets the headline figure.
    pub fn valued(self, value: f64, unit: &str) -> Self {
        Self { value: Some(value), unit: Some(unit.into()), ..self }
    }

    /// Sets the median time and its spread.
    pub fn timed(self, timing: impl Into<(f64, f64)>) -> Self {
        let (median_us, spread) = timing.into();
        Self { time_us: Some(median_us), spread: Some(spread), ..self }
    }

    /// Marks it as anything but `ok`, which takes its figures away.
    pub fn failed(self, status: Status, reason: impl ToString) -> Self {
        let reason = Some(reason.to_string());
        Self { status, reason, time_us: None, spread: None, value: None, unit: None, ..self }
    }

    /// Whether it raced on registered buffers. Where a row from a GPU does not say, all but `nccl`
    /// and `nccl-nvls` did.
    pub fn is_registered(&self) -> bool {
        let raced =
            self.lab == "collective" && matches!(self.source, Source::Gpu | Source::SharedGpu);
        let unsaid = raced && !["nccl", "nccl-nvls"].contains(&&*self.variant);
        self.more.get("buffers").map_or(unsaid, |kind| kind == "registered")
    }

    /// Adds a field of the lab's own.
    pub fn with(mut self, key: &str, value: impl Into<Value>) -> Self {
        self.more.insert(key.into(), value.into());
        self
    }
}
