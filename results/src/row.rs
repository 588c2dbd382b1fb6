//! One measurement.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Fields, Key};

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
    pub more: Fields,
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
            more: Fields::default(),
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

    /// Adds a field of the lab's own.
    pub fn with(mut self, key: Key, value: impl Into<Value>) -> Self {
        self.more.extend([(key, value.into())]);
        self
    }

    /// One of those fields, if it is a number.
    pub fn number(&self, key: Key) -> Option<f64> {
        self.more.get(key)?.as_f64()
    }

    /// One of those fields, if it is text.
    pub fn text(&self, key: Key) -> Option<&str> {
        self.more.get(key)?.as_str()
    }

    /// Whether one of those fields is true.
    pub fn is(&self, key: Key) -> bool {
        self.more.get(key).is_some_and(|it| it == true)
    }
}
