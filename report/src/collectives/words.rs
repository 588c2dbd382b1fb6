//! What a sweep comes to, in words and as a table.

use std::cmp::Ordering::Equal;
use std::collections::BTreeMap;

use gpulab_results::view::counted;
use gpulab_results::{Key, Row, Source, Status, units};
use indexmap::IndexSet;
use itertools::Itertools;
use maud::Markup;

use super::{is_nccl, transport};
use crate::draw;
use crate::draw::{number, percent};
use crate::run::{is_untimed, name, value, word};

pub fn title(rows: &[&Row]) -> String {
    let row = rows[0];
    let data = [word(row, Key::Type), word(row, Key::Op).filter(|op| op != "none")];
    let details = [
        row.ranks.map(|ranks| counted(ranks, "rank")),
        row.number(Key::Nodes).filter(|&nodes| nodes > 1.0).map(|nodes| format!("{nodes} nodes")),
        Some(data.iter().flatten().join(" ")).filter(|data| !data.is_empty()),
        word(row, Key::Root).map(|root| format!("root {root}")),
        transport(rows)
            .filter(|it| it != "auto" && it != "peer")
            .map(|it| format!("transport {it}")),
        rows.iter()
            .filter_map(|row| word(row, Key::Buffers))
            .all_equal_value()
            .ok()
            .filter(|it| it == "registered")
            .map(|it| it + " buffers"),
        (word(row, Key::InPlace).as_deref() == Some("true")).then(|| "in place".into()),
    ];
    [row.case.clone()].into_iter().chain(details.into_iter().flatten()).join(", ")
}

pub fn extremes(rows: &[&Row], ceiling: impl Fn(&Row) -> Option<f64>) -> Option<String> {
    let sized = rows.iter().filter(|row| row.bytes > Some(0));
    let rates = sized.clone().filter_map(|row| Some((row, row.value?)));
    let (best, gbs) = rates.max_by(|a, b| a.1.total_cmp(&b.1))?;
    let share = ceiling(best).map(|it| format!(", {} of its ceiling", percent(gbs / it)));
    let times = sized.filter_map(|row| Some((row, row.time_us?)));
    let least = times.min_by(|a, b| a.1.total_cmp(&b.1));
    let least =
        least.map(|(row, us)| format!(" Quickest call: {} µs, by {}.", number(us), row.variant));
    Some(format!(
        "{}: {} GB/s, by {} at {}{}.{}",
        if best.source == Source::Model { "Predicted peak" } else { "Peak" },
        number(gbs),
        best.variant,
        units::size(best.bytes?),
        share.unwrap_or_default(),
        least.unwrap_or_default()
    ))
}

/// `auto`, or else the fastest of ours, against the fastest of NCCL's on the same kind of buffers.
pub fn against_nccl(rows: &[&Row]) -> Option<String> {
    let (mut theirs, mut ours): (Vec<&Row>, Vec<&Row>) =
        rows.iter().partition(|row| is_nccl(&row.variant));
    if ours.iter().any(|row| row.variant == "auto") {
        ours.retain(|row| row.variant == "auto");
    }
    let registered = ours.first()?.is_registered();
    theirs.retain(|row| row.is_registered() == registered);
    let who = ours.iter().map(|row| &*row.variant).all_equal_value().unwrap_or("the best of ours");
    let [ours, theirs] = [ours, theirs].map(|rows| {
        let times =
            rows.iter().filter(|row| !is_untimed(row)).filter_map(|row| row.bytes.zip(row.time_us));
        times.into_grouping_map().min_by(|_, a, b| a.total_cmp(b))
    });
    let ratios = ours.iter().filter_map(|(&bytes, us)| Some((bytes, theirs.get(&bytes)? / us)));
    let ratios = ratios.filter(|(_, ratio)| ratio.is_normal() && *ratio > 0.0);
    let ratios = ratios.sorted_by_key(|&(bytes, _)| bytes).collect_vec();
    let (size, worst) = ratios.iter().min_by(|a, b| a.1.total_cmp(&b.1))?;
    let mean =
        (ratios.iter().map(|(_, ratio)| ratio.ln()).sum::<f64>() / ratios.len() as f64).exp();
    let runs = if rows[0].source == Source::Model { "is predicted to run" } else { "runs" };
    Some(format!(
        "Against NCCL's best on like buffers, {who} {runs} at {mean:.2} times the speed in the \
         geometric mean, and {worst:.2} at worst ({}).",
        units::size(*size)
    ))
}

/// Which algorithm `auto` took at each size.
pub fn choices(rows: &[&Row]) -> Option<String> {
    let chosen = rows.iter().filter_map(|row| Some((row.bytes?, choice(row)?)));
    Some(format!("auto ran {}.", by_size(chosen.collect())?))
}

/// Who was fastest at each size. A win by `auto` goes to the algorithm that it ran.
pub fn winners(rows: &[&Row]) -> Option<String> {
    let timed = rows.iter().filter(|row| !is_untimed(row) && row.time_us.is_some());
    let by_bytes = timed.filter_map(|&row| Some((row.bytes?, row))).into_group_map();
    let winner = |(bytes, rows): (u64, Vec<&Row>)| {
        let best = rows.iter().min_by(|a, b| a.time_us.partial_cmp(&b.time_us).unwrap_or(Equal))?;
        (rows.len() > 1).then(|| (bytes, choice(best).unwrap_or_else(|| best.variant.clone())))
    };
    let fastest =
        if rows.first()?.source == Source::Model { "Predicted fastest" } else { "Fastest" };
    Some(format!("{fastest}: {}.", by_size(by_bytes.into_iter().filter_map(winner).collect())?))
}

/// The algorithm behind a row of `auto`.
pub fn choice(row: &Row) -> Option<String> {
    word(row, Key::Algorithm).filter(|_| row.variant == "auto")
}

/// Such as `one-shot from 1 KiB to 64 KiB; ring at 1 MiB`.
fn by_size(names: BTreeMap<u64, String>) -> Option<String> {
    let names = names.into_iter().collect_vec();
    let stretch = |sizes: &[(u64, String)]| match sizes {
        [(first, name), .., (last, _)] => {
            format!("{name} from {} to {}", units::size(*first), units::size(*last))
        }
        _ => format!("{} at {}", sizes[0].1, units::size(sizes[0].0)),
    };
    (!names.is_empty()).then(|| names.chunk_by(|a, b| a.1 == b.1).map(stretch).join("; "))
}

/// A line for each size, and a column for each variant.
pub fn numbers(rows: &[&Row]) -> Markup {
    let columns: IndexSet<_> = rows.iter().map(|row| (&row.variant, row.source)).collect();
    let mut lines = BTreeMap::new();
    let mut header = vec!["GB/s (µs) at".to_string(); columns.len() + 1];
    for row in rows {
        let column = 1 + columns.get_index_of(&(&row.variant, row.source)).unwrap_or(0);
        header[column] = name(row);
        let bytes = row.bytes.unwrap_or(0);
        let line = lines.entry(bytes).or_insert_with(|| vec![String::new(); header.len()]);
        line[0] = units::size(bytes);
        let text = match (value(row), row.time_us) {
            (Some(gbs), Some(us)) => format!("{} ({})", number(gbs), number(us)),
            (Some(gbs), None) => number(gbs),
            (None, _) => row.status.to_string(),
        };
        let text = choice(row).into_iter().chain([text]).join(" ");
        let cell = &mut line[column];
        *cell = if cell.is_empty() { text } else { format!("{cell}, {text}") };
    }
    draw::table(&header, lines.into_values(), 0..header.len())
}

/// What a reader should know before believing the lines.
pub fn caveats(rows: &[&Row]) -> impl Iterator<Item = String> {
    let failed = rows.iter().filter(|row| matches!(row.status, Status::Wrong | Status::Timeout));
    let failed = Some(failed.count()).filter(|&count| count > 0);
    let unchecked = rows.iter().any(|row| word(row, Key::Checked).as_deref() == Some("false"));
    let failed = failed.map(|count| format!("Not drawn: {} that failed.", counted(count, "row")));
    failed.into_iter().chain(unchecked.then(|| "The results were not checked.".into()))
}
