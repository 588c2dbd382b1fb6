//! A log of nccl-tests or nvbandwidth beside our run of the same cases.

use std::collections::HashMap;

use anyhow::{Result, ensure};
use gpulab_results::view::counted;
use gpulab_results::{Key, Row, Severity, Source, Stored};
use itertools::Itertools;

use super::judge::{self, Verdict};
use super::pairs::Pair;
use super::{Args, conclude, show, show_changes, text};
use crate::Diagnosis;

/// Judges `ours` by the log, in the cases that both have.
pub fn run(log: &Stored, ours: &Stored, args: &Args, diagnosis: &mut Diagnosis) -> Result<()> {
    let measured = ours.results.iter().filter(|row| row.source != Source::Model);
    let measured = measured.map(as_logged).collect_vec();
    let by_case: HashMap<_, _> = measured.iter().rev().map(|(case, row)| (case, row)).collect();
    let pairs = log.results.iter().filter_map(|row| {
        Some(Pair { old: Some(row), new: Some(by_case.get(&case_of(row, &row.variant))?) })
    });
    let judged = pairs.map(|pair| judge::judge(pair, args.tolerance)).collect_vec();
    ensure!(
        judged.iter().any(|it| it.verdict < Verdict::NotRun),
        "{} has none of the cases of {}; run the same ones, with its sizes, ranks and type, and \
         with --algo nccl for a collective",
        ours.name,
        log.name
    );
    let sources = judged.iter().map(|it| it.pair.row().source).unique().join(", ");
    let (both, all) = (judged.len(), counted(log.results.len(), "row"));
    diagnosis.say(format_args!("Old: {} (source: imported; {both} of its {all})", log.name));
    diagnosis.say(format_args!("New: {} (source: {sources})", ours.name));
    show_changes(&judged, true, usize::MAX, diagnosis);
    diagnosis.rows.extend(judged.iter().map(|it| show::row(it).with(Key::OldSource, "imported")));
    diagnosis.say("");
    let findings =
        super::problems::doubts(ours).chain(super::conclusions(&judged, Severity::Problem));
    conclude(findings.collect(), &judged, diagnosis);
    Ok(())
}

/// What tells a row from the others of a log, where `variant` is the log's name for it.
fn case_of(row: &Row, variant: &str) -> String {
    if row.lab != "collective" {
        return format!("{} {variant}", row.case);
    }
    let reduces = row.case.contains("reduce");
    let fields = [Key::Type, Key::InPlace].into_iter().chain(reduces.then_some(Key::Op));
    let fields = fields.filter_map(|field| row.more.get(field)).map(text).join(" ");
    format!("{} {variant} {:?} {:?} {fields}", row.case, row.ranks, row.bytes)
}

/// One of our rows as a log would have it. A matrix has the GPU that issues a copy first.
fn as_logged(row: &Row) -> (String, Row) {
    if row.lab == "collective" {
        return (case_of(row, &row.variant), row.clone());
    }
    let ends = [Key::Issuer, Key::From, Key::To].into_iter().filter_map(|end| row.text(end));
    let place = ends.filter(|end| end.starts_with("GPU")).unique().join(",");
    // Of a two-way copy between GPUs, only the total means the same in every version of the tool.
    match row.more.get(Key::Total).filter(|_| place.contains(',')) {
        Some(total) => {
            let both_ways = Row { value: total.as_f64(), ..row.clone() };
            (case_of(row, &format!("{place} total")), both_ways)
        }
        None => (case_of(row, &place), row.clone()),
    }
}
