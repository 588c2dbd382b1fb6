//! What is wrong with the new run apart from its figures.

use gpulab_results::outcome::{UNCHECKED, UNFINISHED};
use gpulab_results::{Finding, Row, Severity, Stored, pattern};
use itertools::Itertools;

use super::judge::{self, Figures, Verdict};
use super::{hardware, pairs};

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

/// The GPUs, links and memory that the new run's node lacks. They leave no row behind where the
/// runs have none for them.
pub fn lost_hardware(
    old: &Stored,
    new: &Stored,
    tolerance: f64,
    severity: Severity,
) -> Option<Finding> {
    let [old, new] = [old, new].map(hardware::rows);
    let judged = pairs::pair(&old, &new).into_iter().map(|pair| judge::judge(pair, tolerance));
    let mut losses = judged.filter_map(|it| {
        let Row { case, variant, .. } = it.pair.row();
        match (it.verdict, it.figures) {
            (Verdict::Worse, Some(Figures { old, new, .. })) => {
                Some(format!("{case} {variant}: {new}, not {old}"))
            }
            (Verdict::Missing, _) if case == "GPUs" => Some(format!("{case} {variant}: none")),
            _ => None,
        }
    });
    let losses = Some(losses.join("; ")).filter(|losses| !losses.is_empty())?;
    Some(Finding::new(
        severity,
        "hardware-lost",
        format!("the new node has less than the old, in {losses}"),
    ))
}
