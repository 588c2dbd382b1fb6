//! One question that the doctor asks, and the wording that all answers share.

use std::fmt::Display;

use gpulab_results::{Finding, Severity, view};
use gpulab_topology::Topology;
use itertools::Itertools;

/// A message names this many pairs, and counts the rest.
const PAIRS_NAMED: usize = 6;

/// What a check found, or why it could not be made. What cannot be seen never counts as healthy.
pub struct Check {
    pub name: &'static str,
    outcome: Result<Vec<Finding>, String>,
}

impl Check {
    pub fn made(name: &'static str, findings: impl IntoIterator<Item = Finding>) -> Self {
        Self { name, outcome: Ok(findings.into_iter().collect()) }
    }

    pub fn skipped(name: &'static str, why: impl ToString) -> Self {
        Self { name, outcome: Err(why.to_string()) }
    }

    /// The worst severity with its codes, `ok`, or the reason for skipping.
    pub fn summary(&self) -> String {
        let findings = match &self.outcome {
            Ok(findings) => findings,
            Err(why) => return format!("not checked: {why}"),
        };
        let Some(worst) = findings.iter().map(|finding| finding.severity).max() else {
            return "ok".into();
        };
        let codes = findings.iter().filter(|it| it.severity == worst).map(|it| &it.code);
        format!("{worst}: {}", codes.unique().join(", "))
    }

    pub fn was_made(&self) -> bool {
        self.outcome.is_ok()
    }

    pub fn into_findings(self) -> Vec<Finding> {
        self.outcome.unwrap_or_default()
    }
}

/// What is the matter with one device, in words that leave out which.
#[derive(PartialEq)]
pub struct Symptom {
    pub severity: Severity,
    pub code: &'static str,
    pub evidence: String,
    pub fix: &'static str,
}

impl Symptom {
    pub fn new(
        severity: Severity,
        code: &'static str,
        evidence: impl ToString,
        fix: &'static str,
    ) -> Self {
        Self { severity, code, evidence: evidence.to_string(), fix }
    }

    /// The finding, for the device or devices that `who` names.
    pub fn of(&self, who: impl Display) -> Finding {
        Finding::new(self.severity, self.code, format!("{who}: {}. {}.", self.evidence, self.fix))
    }
}

/// Examines each GPU, and makes one finding of all those with the same symptom.
pub fn each_gpu<S: IntoIterator<Item = Symptom>>(
    topology: &Topology,
    examine: impl Fn(usize) -> S,
) -> Vec<Finding> {
    let mut groups: Vec<(Symptom, Vec<usize>)> = Vec::new();
    for gpu in 0..topology.gpus.len() {
        for symptom in examine(gpu) {
            match groups.iter_mut().find(|(known, _)| *known == symptom) {
                Some((_, gpus)) => gpus.push(gpu),
                None => groups.push((symptom, vec![gpu])),
            }
        }
    }
    groups.iter().map(|(symptom, gpus)| symptom.of(gpus_named(topology, gpus))).collect()
}

/// `GPU3`, or `GPUs 0-3,6`.
pub fn gpus_named(topology: &Topology, gpus: &[usize]) -> String {
    match gpus {
        [gpu] => view::name(topology, *gpu),
        _ => format!("GPUs {}", view::ranges(gpus.iter().map(|&gpu| view::number(topology, gpu)))),
    }
}

/// `GPU pair 0-1`, or `GPU pairs 0-4, 0-5 and 14 more`.
pub fn pairs_named(topology: &Topology, pairs: &[(usize, usize)]) -> String {
    let number = |gpu| view::number(topology, gpu);
    let named = pairs
        .iter()
        .take(PAIRS_NAMED)
        .map(|&(a, b)| format!("{}-{}", number(a), number(b)))
        .join(", ");
    match pairs.len() {
        1 => format!("GPU pair {named}"),
        count if count <= PAIRS_NAMED => format!("GPU pairs {named}"),
        count => format!("GPU pairs {named} and {} more", count - PAIRS_NAMED),
    }
}

/// The GPUs of the same kind as `gpu`, itself included.
pub fn kin(topology: &Topology, gpu: usize) -> impl Iterator<Item = usize> {
    topology.gpus.iter().positions(move |other| other.name == topology.gpus[gpu].name)
}
