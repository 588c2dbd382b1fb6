//! Rows as a table: those of a figure, and those that no figure took.

use gpulab_results::{Row, Status, units};
use itertools::Itertools;
use maud::Markup;

use super::draw::{self, number, percent};
use super::figure::{Credit, Figure};
use super::run::{Run, text, value};

type Column = (&'static str, fn(&Row) -> Option<String>);

const WORDS: [Column; 3] = [
    ("case", |row| Some(row.case.clone())),
    ("variant", |row| Some(row.variant.clone())),
    ("source", |row| Some(row.source.to_string())),
];

const FIGURES: [Column; 6] = [
    ("ranks", |row| Some(row.ranks?.to_string())),
    ("size", |row| row.bytes.map(units::size)),
    ("µs", |row| row.time_us.filter(|_| row.status == Status::Ok).map(number)),
    ("spread", |row| row.spread.map(percent)),
    ("result", |row| Some(result(row))),
    ("ceiling", |row| row.ceiling.map(number)),
];

const DETAILS: Column = ("details", |row| {
    Some(text(&serde_json::json!(row.more))).filter(|details| !details.is_empty())
});

/// The figure with its unit, or else the status.
pub fn result(row: &Row) -> String {
    let figure =
        value(row).map(|value| [number(value)].into_iter().chain(row.unit.clone()).join(" "));
    figure.unwrap_or_else(|| row.status.to_string())
}

/// A table for each lab. The rows that are not `ok` stand under the verdict.
pub fn figures(run: &mut Run) -> Vec<Figure> {
    let labs = run.take(|row| (row.status == Status::Ok).then_some(&row.lab));
    labs.iter().map(|(lab, rows)| Figure::new(lab, table(rows), Credit::of(run, rows))).collect()
}

/// Every field of these rows, without the columns that are empty.
pub fn table(rows: &[&Row]) -> Markup {
    let used = |(_, cell): &Column| rows.iter().any(|row| cell(row).is_some());
    let figures = FIGURES.into_iter().filter(used).collect_vec();
    let aligned = WORDS.len()..WORDS.len() + figures.len();
    let columns = WORDS.into_iter().chain(figures).chain(Some(DETAILS).filter(used)).collect_vec();
    let line = |row: &&Row| columns.iter().map(|(_, cell)| cell(row).unwrap_or_default()).collect();
    draw::table(columns.iter().map(|(name, _)| name), rows.iter().map(line), aligned)
}
