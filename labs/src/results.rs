//! The result format, as `docs/results.md` describes it.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::exit::Exit;
use crate::machine::Machine;
use crate::outcome::Outcome;
use crate::redact;
use crate::stored::Stored;

/// The version of the format that this program writes and reads.
pub const FORMAT: u32 = 1;

/// All that one command found.
#[derive(Debug)]
pub struct Document {
    pub machine: Machine,
    pub topology: Value,
    pub results: Vec<Row>,
    pub findings: Vec<Finding>,
}

impl Document {
    pub fn new() -> Self {
        Self {
            machine: Machine::new(),
            topology: json!({ "gpus": [], "paths": [] }),
            results: Vec::new(),
            findings: Vec::new(),
        }
    }

    /// Whether it has nothing to show.
    pub fn is_empty(&self) -> bool {
        self.results.is_empty() && self.findings.is_empty()
    }

    /// It as it is saved, redacted if that was asked for. `error` is what stopped the run.
    pub fn seal(&self, error: Option<&anyhow::Error>) -> serde_json::Result<Stored> {
        let mut run = Stored {
            name: String::new(),
            outcome: Some(Outcome::of(&self.results, self.verdict(), error)),
            copied_by: None,
            machine: serde_json::to_value(&self.machine)?,
            topology: self.topology.clone(),
            results: self.results.clone(),
            findings: self.findings.clone(),
        };
        redact::run(&mut run);
        Ok(run)
    }

    /// The exit status that these results call for.
    pub fn verdict(&self) -> Exit {
        let any = |status| self.results.iter().any(|row| row.status == status);
        if any(Status::Wrong) || self.findings.iter().any(|f| f.severity == Severity::Problem) {
            Exit::Wrong
        } else if any(Status::Timeout) {
            Exit::Hardware
        } else {
            Exit::AllRight
        }
    }
}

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

    /// Sets the time and its spread.
    pub fn timed(self, timing: gpulab_runtime::Timing) -> Self {
        Self { time_us: Some(timing.median_us), spread: Some(timing.spread), ..self }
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

/// How much a finding matters. Any `Problem` makes the exit status 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[derive(strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Severity {
    Info,
    Warning,
    Problem,
}

/// A conclusion, with its evidence and what to do about it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Finding {
    pub code: String,
    pub severity: Severity,
    pub message: String,
}

impl Finding {
    pub fn new(severity: Severity, code: &str, message: impl ToString) -> Self {
        Self { code: code.into(), severity, message: message.to_string() }
    }
}
