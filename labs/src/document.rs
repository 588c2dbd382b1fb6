//! What a command has found so far.

use gpulab_results::outcome::{Ended, Outcome, is_unchecked};
use gpulab_results::{Finding, Row, Severity, Status, Stored};
use serde_json::{Value, json};

use crate::exit::Exit;
use crate::machine::Machine;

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
            outcome: Some(outcome(&self.results, self.verdict(), error)),
            copied_by: None,
            machine: serde_json::to_value(&self.machine)?,
            topology: self.topology.clone(),
            results: self.results.clone(),
            findings: self.findings.clone(),
        };
        run.redact();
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

/// The outcome of a run that has these rows, and that `error` stopped if it is given.
fn outcome(rows: &[Row], verdict: Exit, error: Option<&anyhow::Error>) -> Outcome {
    let exit = error.map_or(verdict, Exit::of);
    let ended = match error {
        None => Ended::Complete,
        Some(_) if exit == Exit::Interrupted => Ended::Interrupted,
        Some(_) if rows.last().is_some_and(|row| row.status == Status::Timeout) => Ended::Timeout,
        Some(_) => Ended::Failed,
    };
    let reason = error.map(|error| format!("{error:#}"));
    Outcome { ended, exit: exit as u8, checked: !rows.iter().any(is_unchecked), reason }
}
