//! `gpulab compare`: runs, row by row, as a gate for a node, a fleet or a change.

mod files;
mod fleet;
mod hardware;
mod judge;
mod machines;
mod pairs;
mod problems;
mod published;
mod show;

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use gpulab_results::view::counted;
use gpulab_results::{Finding, Severity, Status, Stored, table};
use itertools::Itertools;
use serde_json::Value;

use self::judge::{Judged, Verdict};
use self::pairs::Pair;
use crate::Diagnosis;

/// The most lines in a table, without `--all`.
const MOST_LINES: usize = 30;

#[derive(Debug, clap::Args)]
#[command(after_help = "\
The exit status is 1 if a figure is worse or missing, a result is wrong or timed out, a run is
unfinished or unchecked, or NEW has less hardware, other rounding, or a problem that OLD had not.
Among three or more, it is 1 if any is an outlier. It is 2 if the runs cannot be compared.

Examples:
  gpulab compare known-good.json this-node.json
  gpulab compare node1.json node2.json node3.tar.gz
  gpulab compare before.json after.json --tolerance 2 --all --csv changes.csv")]
pub struct Args {
    /// What to judge by: a file that --json wrote, a bundle from validate-node.sh, or a log of
    /// nccl-tests or nvbandwidth
    old: PathBuf,
    /// The results or the bundle to judge
    new: PathBuf,
    /// More runs, to find the outliers among them all
    more: Vec<PathBuf>,
    /// A smaller change never counts; it is doubled for a figure that has no spread
    #[arg(long, value_name = "PERCENT", default_value = "5", value_parser = share)]
    tolerance: f64,
    /// Pass a run that has measured only some of what OLD did
    #[arg(long)]
    allow_missing: bool,
    /// List every row, not only the gravest changes
    #[arg(long)]
    all: bool,
}

fn share(text: &str) -> Result<f64, &'static str> {
    match text.trim_end_matches('%').parse() {
        Ok(percent @ 0.0..=1000.0) => Ok(percent / 100.0),
        _ => Err("expected a percentage from 0 to 1000, such as 5 or 2.5%"),
    }
}

pub fn run(args: &Args, diagnosis: &mut Diagnosis) -> Result<()> {
    let paths = [&args.old, &args.new].into_iter().chain(&args.more).collect_vec();
    let piped = paths.iter().filter(|path| path.as_os_str() == "-").count();
    ensure!(piped <= 1, "only one run can come from standard input");
    let [old, new] = paths[..] else { return fleet::run(&paths, args, diagnosis) };
    let (old, new) = match [old, new].map(|path| files::results(path).map_err(|why| (path, why))) {
        [Ok(old), Ok(new)] => (old, new),
        [Err((path, why)), Ok(ours)] | [Ok(ours), Err((path, why))] => {
            let log = path.is_file().then(|| files::log(path)).flatten();
            return published::run(&log.ok_or(why)?, &ours, args, diagnosis);
        }
        [Err((_, why)), _] => return Err(why),
    };
    let pairs = pairs::pair(&old.results, &new.results);
    let missing = if args.allow_missing { Severity::Warning } else { Severity::Problem };
    let faults = [&old, &new].into_iter().flat_map(problems::doubts);
    let faults =
        faults.chain(problems::lost_hardware(&old, &new, args.tolerance, missing)).collect_vec();
    // Those are the likely reason why runs have nothing in common, and say more.
    if !faults.iter().any(|fault| fault.severity == Severity::Problem) {
        check_alike(&old, &new, &pairs)?;
    }
    let judged = pairs.into_iter().map(|pair| judge::judge(pair, args.tolerance)).collect_vec();
    diagnosis.rows.extend(judged.iter().map(show::row));

    for (title, run) in [("Old", &old), ("New", &new)] {
        let started = run.machine["started"].as_str().map(|time| format!(", from {time}"));
        let rows = counted(run.results.len(), "row");
        diagnosis.say(format_args!(
            "{title}: {} ({rows}{})",
            run.name,
            started.unwrap_or_default()
        ));
    }
    let most = if args.all { usize::MAX } else { MOST_LINES };
    show_machines(&old, &new, most, diagnosis);
    if !judged.is_empty() {
        diagnosis.say(format_args!("\n{}", show::summary(&judged)));
        show_changes(&judged, args.all, most, diagnosis);
    }
    diagnosis.say("");
    let findings = [faults, problems::restated(&old, &new), conclusions(&judged, missing)];
    conclude(findings.concat(), &judged, diagnosis);
    Ok(())
}

fn conclude(findings: Vec<Finding>, judged: &[Judged], diagnosis: &mut Diagnosis) {
    let passes = findings.iter().all(|finding| finding.severity < Severity::Problem);
    findings.into_iter().for_each(|finding| diagnosis.find(finding));
    if passes {
        let message = match judged.iter().filter(|it| it.figures.is_some()).count() {
            0 => "no regression in the hardware or the findings; the runs have no figures".into(),
            figures => format!("no regression in {}", counted(figures, "figure")),
        };
        diagnosis.find(Finding::new(Severity::Info, "no-regression", message));
    }
}

/// A field's value, without JSON's quotes.
fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), String::from)
}

/// Refuses runs of which a comparison would mean nothing. Two with no rows still have machines.
fn check_alike(old: &Stored, new: &Stored, pairs: &[Pair]) -> Result<()> {
    let is_blank = |run: &Stored| hardware::rows(run).is_empty() && run.findings.is_empty();
    ensure!(
        !pairs.is_empty() || !is_blank(old) || !is_blank(new),
        "the runs hold nothing to compare"
    );
    let both = pairs.iter().filter_map(|pair| pair.old.zip(pair.new));
    let mut from_figures = both.filter(|(old, _)| old.status == Status::Ok).peekable();
    if from_figures.peek().is_none() && !pairs.is_empty() {
        let holds = |run: &Stored| {
            let measured = run.results.iter().filter(|row| row.status == Status::Ok);
            let kinds = measured.map(|row| (&row.lab, row.ranks, row.source)).unique().take(3);
            let mut kinds = kinds.map(|(lab, ranks, source)| {
                let ranks = ranks.map(|ranks| format!(" on {}", counted(ranks, "rank")));
                format!("{lab}{} (source: {source})", ranks.unwrap_or_default())
            });
            let kinds = Some(kinds.join(", ")).filter(|kinds| !kinds.is_empty());
            format!("{} has {}", run.name, kinds.as_deref().unwrap_or("none"))
        };
        bail!(
            "the runs have no figure in common:\n  {}\n  {}\nRows match when their case, size, \
             ranks and source do, so run the same command on like machines",
            holds(old),
            holds(new)
        );
    }
    match from_figures.find(|(was, is)| is.status == Status::Ok && was.source != is.source) {
        Some((was, is)) => bail!(
            "figures of different sources cannot be compared: {} {} has the source `{}` in {}, and \
             `{}` in {}. Run the same command on like machines",
            was.case,
            was.variant,
            was.source,
            old.name,
            is.source,
            new.name
        ),
        None => Ok(()),
    }
}

fn show_machines(old: &Stored, new: &Stored, most: usize, diagnosis: &mut Diagnosis) {
    let differences = machines::differences(old, new);
    if differences.is_empty() {
        return diagnosis.say("\nThe machines and settings do not differ.");
    }
    // The values wrap, so that no field's name has to.
    let narrow = |text| textwrap::fill(text, 29);
    let lines =
        differences.iter().map(|it| vec![it.field.clone(), narrow(&it.old), narrow(&it.new)]);
    diagnosis
        .say(format_args!("\n{}", table::render(["differs", "old", "new"], lines.take(most), 3)));
    say_if_cut(differences.len(), most, diagnosis);
    diagnosis.record(differences.iter().map(|it| {
        let message = format!("{} was {}, and is {}", it.field, it.old, it.new);
        Finding::new(Severity::Info, "machine-differs", message)
    }));
}

fn show_changes(judged: &[Judged], all: bool, most: usize, diagnosis: &mut Diagnosis) {
    let shown = judged.iter().filter(|it| all || it.verdict < Verdict::Same);
    let shown = shown.sorted_by(|a, b| show::gravest(a, b));
    let shown = shown.collect_vec();
    if !shown.is_empty() {
        diagnosis.say(format_args!(
            "\n{}",
            show::details(&shown[..most.min(shown.len())], judged, ["old", "new"])
        ));
        say_if_cut(shown.len(), most, diagnosis);
    }
}

fn say_if_cut(lines: usize, most: usize, diagnosis: &mut Diagnosis) {
    if lines > most {
        diagnosis.say(format_args!("  and {} more, which --all lists", lines - most));
    }
}

/// `missing` is how much a missing row matters.
fn conclusions(judged: &[Judged], missing: Severity) -> Vec<Finding> {
    let if_meant =
        if missing == Severity::Problem { "; if that is meant, give --allow-missing" } else { "" };
    let unsure = "; measure again on a quiet machine, or with more samples";
    let kinds = [
        (Verdict::Wrong, Severity::Problem, "wrong-result", "a wrong result in", ""),
        (Verdict::Timeout, Severity::Problem, "timed-out", "a timeout in", ""),
        (Verdict::Numerics, Severity::Problem, "numerics-changed", "other rounding in", ""),
        (Verdict::Worse, Severity::Problem, "regression", "a regression beyond the noise in", ""),
        (Verdict::Missing, missing, "rows-missing", "no new figure for", if_meant),
        (Verdict::Noisy, Severity::Warning, "too-noisy", "too wide a spread to judge", unsure),
    ];
    let counts = judged.iter().counts_by(|it| it.verdict);
    let finding = |(verdict, severity, code, what, advice)| {
        let message =
            format!("{what} {} of {}{advice}", counts.get(&verdict)?, counted(judged.len(), "row"));
        Some(Finding::new(severity, code, message))
    };
    kinds.into_iter().filter_map(finding).collect()
}
