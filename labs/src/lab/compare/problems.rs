//! What is wrong with the new run apart from its figures.

use itertools::Itertools;

use crate::lab::topology::view::counted;
use crate::outcome::{UNCHECKED, UNFINISHED};
use crate::pattern::pattern;
use crate::results::{Finding, Severity};
use crate::stored::Stored;

/// A run that is unfinished or unchecked is evidence of nothing, whichever side it is on.
pub fn doubts(run: &Stored) -> impl Iterator<Item = Finding> {
    run.findings.iter().filter(|it| is_doubt(it)).map(|Finding { code, message, .. }| {
        Finding::new(Severity::Problem, code, format!("in {}, {message}", run.name))
    })
}

fn is_doubt(finding: &Finding) -> bool {
    [UNFINISHED, UNCHECKED].contains(&&*finding.code)
}

/// The new run's problems. Those that the old run had in the same place are only warnings.
pub fn restated(old: &Stored, new: &Stored) -> Vec<Finding> {
    let mut before = problems(old).flat_map(places).counts();
    let restate = |finding: &Finding| {
        let Finding { code, message, .. } = finding;
        let is_known = |place| {
            let left = before.entry(place).or_default();
            left.checked_sub(1).inspect(|&fewer| *left = fewer).is_some()
        };
        if places(finding).into_iter().all(is_known) {
            Finding::new(Severity::Warning, code, format!("as in the old run, {message}"))
        } else {
            Finding::new(Severity::Problem, code, format!("in the new run, {message}"))
        }
    };
    problems(new).map(restate).collect()
}

pub fn problems(run: &Stored) -> impl Iterator<Item = &Finding> {
    run.findings.iter().filter(|it| it.severity == Severity::Problem && !is_doubt(it))
}

/// Its code, with each thing that it is about. A message names those before its first colon, and
/// its evidence, which differs from run to run, comes after.
fn places(Finding { code, message, .. }: &Finding) -> Vec<String> {
    let subject = message.split(": ").next().unwrap_or_default();
    let Some(list) = pattern!(r"^GPUs ([\d,-]+)$").captures(subject) else {
        return vec![format!("{code} {subject}")];
    };
    let range = |range: &str| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        Some(first.parse::<u16>().ok()?..=last.parse().ok()?)
    };
    list[1].split(',').filter_map(range).flatten().map(|gpu| format!("{code} GPU{gpu}")).collect()
}

/// How many GPUs the node has, and how many of them CUDA gave the run.
pub fn gpus(run: &Stored) -> [usize; 2] {
    [&run.topology, &run.machine].map(|section| section["gpus"].as_array().map_or(0, Vec::len))
}

/// The loss of a GPU, which leaves no row behind where the runs have none for each.
pub fn lost_gpus(old: &Stored, new: &Stored, severity: Severity) -> Option<Finding> {
    let (was, is) = gpus(old).into_iter().zip(gpus(new)).find(|(was, is)| is < was)?;
    let message = format!("the new run has {}, and the old one had {was}", counted(is, "GPU"));
    Some(Finding::new(severity, "gpus-missing", message))
}
