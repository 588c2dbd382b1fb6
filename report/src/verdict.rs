//! What a reader needs first: whether anything is wrong, the findings, and the rows not `ok`.

use std::cmp::Reverse;
use std::fmt::Display;

use gpulab_results::outcome::{UNCHECKED, UNFINISHED};
use gpulab_results::view::counted;
use gpulab_results::{Finding, Row, Severity, Source, Status, units};
use itertools::Itertools;
use maud::{Markup, html};

use super::figure::badge;
use super::run::{Run, grouped};

/// Further findings that are only `info` are folded away.
const MOST_NOTES: usize = 5;

pub fn section(runs: &[Run]) -> Markup {
    let rows = || runs.iter().flat_map(|run| &run.file.results);
    let findings = runs.iter().flat_map(|run| run.file.findings.iter().map(move |it| (run, it)));
    let findings = findings.sorted_by_key(|(_, finding)| Reverse(finding.severity)).collect_vec();
    let ended = |status| rows().filter(|row| row.status == status).count();
    let found = |severity| findings.iter().filter(|(_, it)| it.severity == severity).count();
    let (wrong, late, skipped) =
        (ended(Status::Wrong), ended(Status::Timeout), ended(Status::Skipped));
    let (problems, warnings) = (found(Severity::Problem), found(Severity::Warning));

    let good = rows().filter(|row| row.status == Status::Ok);
    let sources = grouped(good.map(|row| (row.source, ())));
    let has = |source| sources.contains_key(&source);
    let measured = [Source::Gpu, Source::SharedGpu, Source::Imported].into_iter().any(has);
    let coded = |code| findings.iter().filter(|(_, it)| it.code == code).count();
    let (tone, verdict) = match () {
        _ if wrong + problems > coded(UNFINISHED) => (Severity::Problem, "Something is wrong"),
        _ if late > 0 => (Severity::Problem, "Something timed out"),
        _ if problems > 0 => (Severity::Problem, "A run did not finish"),
        _ if coded(UNCHECKED) > 0 => (Severity::Warning, "Results were not checked"),
        _ if warnings > 0 => (Severity::Warning, "Nothing failed, but there are warnings"),
        _ if measured => (Severity::Info, "Nothing wrong was found"),
        _ if has(Source::Host) => {
            (Severity::Info, "Nothing wrong was found, but no GPU was measured")
        }
        _ if sources.is_empty() => (Severity::Info, "Nothing was measured"),
        _ => (Severity::Info, "Nothing was measured: these are predictions"),
    };
    let counts = [
        (problems, "problem"),
        (wrong, "wrong result"),
        (late, "timeout"),
        (warnings, "warning"),
        (skipped, "skipped row"),
    ];
    let counts = counts.iter().filter(|(count, _)| *count > 0).map(|&(n, noun)| counted(n, noun));
    let (first, rest) = findings.split_at(findings.len().min(problems + warnings + MOST_NOTES));
    html! { section #verdict {
        div class={ "verdict " (tone) @if measured { " measured" } } {
            h2 { (verdict) }
            p {
                @for count in counts { span { (count) } }
                @for (&source, all) in &sources { span { (badge(source)) " " (counted(all.len(), "result")) } }
            }
        }
        @if wrong + late > 0 { (not_ok(runs, &[Status::Wrong, Status::Timeout])) }
        @if !first.is_empty() { (list(first, runs)) }
        @if !rest.is_empty() { details { summary { (counted(rest.len(), "more note")) } (list(rest, runs)) } }
        @if skipped > 0 { (not_ok(runs, &[Status::Skipped])) }
    } }
}

fn list(findings: &[(&Run, &Finding)], runs: &[Run]) -> Markup {
    html! { ul.findings { @for (run, Finding { code, severity, message }) in findings {
        (entry(*severity, severity, message, code, run, runs))
    } } }
}

fn entry(
    tone: Severity,
    label: impl Display,
    message: &str,
    about: &str,
    run: &Run,
    runs: &[Run],
) -> Markup {
    html! { li class=(tone) {
        b { (label.to_string()) }
        p { (with_commands(message)) " " small { (about) @if runs.len() > 1 { "; " (run.file.name) } } }
    } }
}

/// Sets what stands between backticks as code.
fn with_commands(message: &str) -> Markup {
    let parts = message.split('`').collect_vec();
    html! {
        @if parts.len().is_multiple_of(2) { (message) }
        @else { @for (index, part) in parts.iter().enumerate() {
            @if index % 2 == 0 { (part) } @else { samp { (part) } }
        } }
    }
}

/// A line for each reason, with the rows that share it.
fn not_ok(runs: &[Run], statuses: &[Status]) -> Markup {
    let reasons = runs.iter().flat_map(|run| {
        let rows = run.file.results.iter().filter(|row| statuses.contains(&row.status));
        let reasons =
            grouped(rows.map(|row| ((row.status, row.source, &row.lab, &row.reason), row)));
        reasons.into_values().map(move |rows| (run, rows))
    });
    html! { ul.findings { @for (run, rows) in reasons {
        @let Row { status, lab, source, reason, .. } = rows[0];
        @let tone = if *status == Status::Skipped { Severity::Info } else { Severity::Problem };
        @let about = format!("{lab} ({source}), {}", which(&rows));
        (entry(tone, status, reason.as_deref().unwrap_or_default(), &about, run, runs))
    } } }
}

/// Cases that share their variants are named together.
fn which(rows: &[&Row]) -> String {
    let cases = grouped(rows.iter().map(|row| (&row.case, &row.variant)));
    let alike = grouped(cases.iter().map(|(case, all)| (all.iter().unique().join(", "), case)));
    let names =
        alike.iter().map(|(variants, cases)| format!("{}: {variants}", cases.iter().join(", ")));
    let sizes =
        rows.iter().filter_map(|row| row.bytes).minmax().into_option().map(|ends| match ends {
            (least, most) if least == most => format!("at {}", units::size(most)),
            (least, most) => format!("{} to {}", units::size(least), units::size(most)),
        });
    names.chain(sizes).join("; ")
}
