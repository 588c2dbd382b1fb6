//! A comparison as tables, and as rows of results.

use std::cmp::Ordering;
use std::collections::{HashMap, HashSet};

use gpulab_results::units::{figure, size};
use gpulab_results::{Key, Row, Source, Status, table};
use itertools::Itertools;
use serde_json::Value;

use super::judge::{self, Judged, Verdict};
use super::text;

/// Fields that say how a row was measured, and so may explain a change.
const CONDITIONS: [Key; 13] = [
    Key::Route,
    Key::Transport,
    Key::Processes,
    Key::Algorithm,
    Key::Method,
    Key::Blocks,
    Key::Graph,
    Key::Checked,
    Key::Size,
    Key::Parameters,
    Key::Batch,
    Key::Precision,
    Key::Products,
];

/// A line for each case.
pub fn summary(judged: &[Judged]) -> String {
    let verdicts = judged.iter().map(|it| it.verdict).unique().sorted().collect_vec();
    let groups = judged.iter().into_group_map_by(|it| group(it.pair.row()));
    let line = |key| {
        let all = &groups[&key];
        let count = |&verdict| match all.iter().filter(|it| it.verdict == verdict).count() {
            0 => String::new(),
            count => count.to_string(),
        };
        let gains = all.iter().filter_map(|it| it.figures?.gain).filter(|gain| gain.is_normal());
        let logs = gains.map(f64::ln).collect_vec();
        let mean = (logs.iter().sum::<f64>() / logs.len() as f64).exp();
        let mean = if mean.is_finite() { format!("{mean:.2}x") } else { String::new() };
        let (lab, case, source) = key;
        let words = [format!("{lab} {case}"), source.to_string()];
        words.into_iter().chain(verdicts.iter().map(count)).chain([mean]).collect()
    };
    let header = ["case", "source"].map(String::from).into_iter();
    let header = header.chain(verdicts.iter().map(Verdict::to_string)).chain(["mean gain".into()]);
    table::render(header, judged.iter().map(|it| group(it.pair.row())).unique().map(line), 2)
}

fn group(row: &Row) -> (&str, &str, Source) {
    (&row.lab, &row.case, row.source)
}

/// An order with the gravest first.
pub fn gravest(a: &Judged, b: &Judged) -> Ordering {
    let gain = |it: &Judged| it.figures.and_then(|figures| figures.gain).unwrap_or(1.0);
    a.verdict.cmp(&b.verdict).then(gain(a).total_cmp(&gain(b)))
}

/// A line for each of `shown`, named by as much as tells it from the rest of `all`. `sides` head
/// the two figures.
pub fn details(shown: &[&Judged], all: &[Judged], sides: [&str; 2]) -> String {
    let mut seen: HashMap<_, HashSet<String>> = HashMap::new();
    for row in all.iter().map(|it| it.pair.row()) {
        for (field, text) in particulars(row) {
            seen.entry((&row.lab, &row.case, field)).or_default().insert(text);
        }
    }
    let line = |it: &&Judged| {
        let row = it.pair.row();
        let varies = |(field, _): &(_, _)| seen[&(&row.lab, &row.case, *field)].len() > 1;
        let particulars = particulars(row).filter(varies).map(|(_, text)| text);
        let name =
            [format!("{} {}", row.case, row.variant)].into_iter().chain(particulars).join(", ");
        let name = [Some(name), note(it)].into_iter().flatten().join("\n  ");
        let figures = it.figures.map(|figures| {
            let change = format!("{:+.0}%", 100.0 * (figures.new / figures.old - 1.0));
            let change = if figures.old == 0.0 { String::new() } else { change };
            let noise = format!("{:.0}%", 100.0 * figures.noise);
            [finely(figures.old), finely(figures.new), figures.unit.into(), change, noise]
        });
        [name, it.verdict.to_string()].into_iter().chain(figures.unwrap_or_default()).collect()
    };
    let header = ["row", "verdict", sides[0], sides[1], "unit", "change", "noise"];
    table::render(header, shown.iter().map(line), 2)
}

/// A figure that keeps its digits when it is small, as the rates of small messages are.
pub fn finely(value: f64) -> String {
    if (1e-6..0.1).contains(&value) {
        format!("{value:.*}", 1 + -value.log10().floor() as usize)
    } else {
        figure(value)
    }
}

fn particulars(row: &Row) -> impl Iterator<Item = (&'static str, String)> {
    let own = row.identity().map(|(key, value)| match (key.name(), value) {
        (field, yes) if key == Key::InPlace => {
            (field, if yes == true { "in place" } else { "out of place" }.into())
        }
        (field, Value::String(text)) => (field, text.clone()),
        (field, value) => (field, format!("{} {value}", field.replace('_', " "))),
    });
    let bytes = row.bytes.map(|bytes| ("bytes", size(bytes)));
    let ranks = row.ranks.map(|ranks| ("ranks", format!("{ranks} ranks")));
    bytes.into_iter().chain(ranks).chain(own).chain([("source", row.source.to_string())])
}

/// Why the new run has no figure, or how it measured differently.
fn note(judged: &Judged) -> Option<String> {
    let new = judged.pair.new?;
    if new.status != Status::Ok {
        return new.reason.clone();
    }
    let old = judged.pair.old.filter(|old| old.status == Status::Ok)?;
    if judged.verdict == Verdict::Numerics {
        return Some(judge::numerics(old, new, 0.0).join("\n  "));
    }
    let conditions = |row: &Row| {
        let own = CONDITIONS.map(|key| (key.name(), row.more.get(key).map(text)));
        own.into_iter().chain([("bytes", row.bytes.map(size)), ("unit", row.unit.clone())])
    };
    let changes = conditions(old).zip(conditions(new)).filter(|(was, is)| was != is);
    let mut changes = changes
        .filter_map(|((field, was), (_, is))| Some(format!("{field} was {}, is {}", was?, is?)));
    Some(changes.join("; ")).filter(|note| !note.is_empty())
}

/// Its `value` is the gain.
pub fn row(judged: &Judged) -> Row {
    let of = judged.pair.row();
    let row = Row::new("compare", &of.case, &of.variant, of.source);
    let mut row = Row { ranks: of.ranks, bytes: of.bytes, ..row }
        .with(Key::Of, &*of.lab)
        .with(Key::Verdict, judged.verdict.to_string());
    row.more.extend(of.identity().map(|(key, value)| (key, value.clone())));
    let note = note(judged);
    let status = match judged.verdict {
        Verdict::Wrong | Verdict::Timeout => of.status,
        Verdict::Missing | Verdict::NotRun => Status::Skipped,
        _ => Status::Ok,
    };
    if status != Status::Ok {
        return row.failed(status, note.unwrap_or("the new run has no such figure".into()));
    }
    row.more.extend(note.map(|note| (Key::Note, note.into())));
    let Some(figures) = judged.figures else { return row };
    let row =
        row.with(Key::Old, figures.old).with(Key::New, figures.new).with(Key::In, figures.unit);
    let gain = figures.gain.filter(|gain| gain.is_finite());
    gain.into_iter().fold(row.with(Key::Noise, figures.noise), |row, gain| row.valued(gain, "x"))
}
