//! Heat maps: one for each case about pairs, and one for all the cases about single ranks.

use std::collections::{HashMap, HashSet};

use gpulab_results::{Key, Row, Source, Status, units};
use itertools::Itertools;
use maud::{Markup, html};

use super::{case, is_copy};
use crate::draw;
use crate::draw::{Cell, number, percent};
use crate::figure::{Credit, Figure};
use crate::run::{Run, grouped, value, word};

/// The most ranks that a heat map has across. The rows of a larger node go into a table.
const WIDEST: usize = 32;

/// The number in `GPU3` or `rank3`.
fn rank(name: &str) -> Option<usize> {
    let number = name.strip_prefix("GPU").or(name.strip_prefix("rank"))?;
    number.parse().ok().filter(|&rank| rank < WIDEST)
}

/// The one or two ranks that a row is about, and the words that follow them in its variant. Of a
/// pair, the rank that issues the copy comes first.
fn ends(row: &Row) -> Option<(Vec<&str>, &str)> {
    let (place, part) = row.variant.split_once(' ').unwrap_or((&row.variant, ""));
    let names = place.split("->").flat_map(|it| it.split(','));
    let mut names = names.filter(|name| !["host", "peers"].contains(name)).collect_vec();
    if word(row, Key::Issuer).as_deref() == names.last().copied() {
        names.reverse();
    }
    if row.lab == "dma" {
        names.dedup();
    }
    names.iter().all(|name| rank(name).is_some()).then_some((names, part))
}

/// Whether a row is about `ranks` ranks, and not a point of a sweep.
fn is_cell(row: &Row, ranks: usize) -> bool {
    is_copy(row)
        && ends(row).is_some_and(|(names, _)| names.len() == ranks)
        && case(row).is_none_or(|case| case.sweep.is_none())
}

pub fn of_pairs(run: &mut Run) -> Vec<Figure> {
    let maps =
        run.take(|row| is_cell(row, 2).then_some((&row.case, ends(row)?.1, &row.lab, row.source)));
    let figures = maps.iter().flat_map(|((case, part, ..), rows)| {
        let title = format!("{case} {part}");
        repeats(rows).iter().filter_map(|rows| matrix(title.trim(), rows, run)).collect_vec()
    });
    figures.collect()
}

pub fn of_ranks(run: &mut Run) -> Vec<Figure> {
    let maps = run.take(|row| is_cell(row, 1).then_some((&row.lab, row.source)));
    maps.values().flat_map(|rows| repeats(rows)).filter_map(|rows| by_rank(&rows, run)).collect()
}

/// One file may hold several logs. A cell that comes again starts the next.
fn repeats<'a>(rows: &[&'a Row]) -> Vec<Vec<&'a Row>> {
    let (mut seen, mut repeat) = (HashSet::new(), 0);
    let numbered = rows.iter().map(|&row| {
        if !seen.insert((repeat, &row.case, &row.variant)) {
            repeat += 1;
            seen.insert((repeat, &row.case, &row.variant));
        }
        (repeat, row)
    });
    grouped(numbered).into_values().collect()
}

fn cell(row: &Row, darkest: Option<f64>) -> Cell {
    let Some(value) = value(row) else {
        let failed = row.status != Status::Skipped;
        return Cell { text: row.status.to_string(), failed, ..Cell::default() };
    };
    let staged = (word(row, Key::Route).as_deref() == Some("staged")).then(|| "staged".into());
    let below = staged.or(row.ceiling.map(|ceiling| percent(value / ceiling)));
    Cell { text: number(value), below, shade: darkest.map(|most| value / most), failed: false }
}

/// Shades start at zero, so that noise does not look like a difference.
fn darkest(figures: impl Iterator<Item = Option<f64>>) -> f64 {
    figures.flatten().fold(f64::MIN_POSITIVE, f64::max)
}

fn ranks<'a>(rows: &[&'a Row]) -> Vec<&'a str> {
    let names = rows.iter().filter_map(|row| ends(row)).flat_map(|(names, _)| names);
    names.unique().sorted_by_key(|name| rank(name)).collect()
}

/// What our case of that name measures. Another tool may count it otherwise.
fn about(row: &Row) -> Option<&'static str> {
    case(row).filter(|_| row.source != Source::Imported).map(|case| case.about)
}

fn figure(title: &str, map: Markup, rows: &[&Row], run: &Run, note: Option<String>) -> Figure {
    let glance = if rows[0].lab == "doctor" { ", at the doctor's glance" } else { "" };
    let shares = rows.iter().any(|row| row.ceiling.is_some());
    Figure::new(format!("{title}{glance}"), map, Credit::of(run, rows))
        .noting(note)
        .noting(shares.then_some("Percentages are of the ceiling."))
}

/// A map of nothing but skipped cells would only repeat what stands under the verdict.
fn all_skipped(rows: &[&Row]) -> bool {
    rows.iter().all(|row| row.status == Status::Skipped)
}

/// A row's figure, beside its ceiling if it has one.
fn against_ceiling(row: &Row) -> Option<String> {
    let (figure, unit) = (value(row)?, row.unit.as_deref()?);
    let of = |ceiling| {
        format!(", {} of its ceiling of {} {unit}", percent(figure / ceiling), number(ceiling))
    };
    Some(format!("{} {unit}{}", number(figure), row.ceiling.map(of).unwrap_or_default()))
}

/// Names the pair with the lowest rate, or the longest time.
fn slowest(rows: &[&Row]) -> Option<String> {
    let speed =
        |row: &Row| Some(value(row)? * if row.unit.as_ref()?.ends_with("/s") { 1.0 } else { -1.0 });
    let pairs = rows.iter().filter_map(|&row| Some((ends(row)?.0, speed(row)?, row)));
    let pairs = pairs.filter(|(ends, ..)| ends[0] != ends[1]).collect_vec();
    let (ends, _, row) = pairs.iter().min_by(|a, b| a.1.total_cmp(&b.1))?;
    let figures = against_ceiling(row)?;
    Some(match pairs.iter().map(|(.., row)| against_ceiling(row)).all_equal() {
        true => format!("Every pair has {figures}."),
        false => format!("The slowest pair is row {}, column {}: {figures}.", ends[0], ends[1]),
    })
}

/// Names the pinned copy that is furthest below its ceiling. Other memory is slow by its nature.
fn furthest_below(rows: &[&Row]) -> Option<String> {
    let pinned = rows.iter().filter(|row| word(row, Key::Memory).is_none_or(|it| it == "pinned"));
    let shares = pinned.filter_map(|&row| Some((value(row)? / row.ceiling?, row)));
    let (_, row) = shares.min_by(|a, b| a.0.total_cmp(&b.0))?;
    let figures = against_ceiling(row)?;
    Some(format!("Furthest below its ceiling is {}, {}: {figures}.", row.case, row.variant))
}

fn matrix(title: &str, rows: &[&Row], run: &Run) -> Option<Figure> {
    let names = ranks(rows);
    let cells: HashMap<_, _> = rows.iter().filter_map(|&row| Some((ends(row)?.0, row))).collect();
    // The diagonal is a copy within one GPU, which would outshine every link.
    let most =
        darkest(cells.iter().filter(|(ends, _)| ends[0] != ends[1]).map(|(_, row)| value(row)));
    let at = |a, b| cells.get(&vec![a, b]).map(|row| cell(row, (a != b).then_some(most)));
    let line =
        |&a: &_| (str::to_string(a), names.iter().map(|&b| at(a, b).unwrap_or_default()).collect());
    let unit = rows.iter().find_map(|row| row.unit.as_deref()).unwrap_or_default();
    let map =
        draw::heat(&names, names.iter().map(line).collect(), &format!("{} {unit}", number(most)));
    let about = about(rows[0]).unwrap_or("rows and columns as the file has them");
    let size = rows.iter().find_map(|row| row.bytes).filter(|_| unit == "GB/s");
    let size = size.map(|bytes| format!(", {} at a time", units::size(bytes))).unwrap_or_default();
    let note = (!unit.is_empty()).then(|| format!("In {unit}: {about}{size}."));
    let figure = figure(title, map, rows, run, note).noting(slowest(rows));
    (!all_skipped(rows)).then(|| figure.half(names.len() <= 8))
}

fn by_rank(rows: &[&Row], run: &Run) -> Option<Figure> {
    let names = ranks(rows);
    let cases = grouped(rows.iter().filter_map(|&row| Some(((&row.case, ends(row)?.1), row))));
    let lines = cases.iter().filter(|(_, rows)| !all_skipped(rows)).map(|((name, part), rows)| {
        let most = Some(darkest(rows.iter().flat_map(|row| [value(row), row.ceiling])));
        let at = |name| rows.iter().find(|row| ends(row).is_some_and(|(ends, _)| ends == [name]));
        let cells =
            names.iter().map(|&name| at(name).map(|row| cell(row, most)).unwrap_or_default());
        let unit = rows.iter().find_map(|row| Some(format!("({})", row.unit.as_ref()?)));
        let name = html! {
            @for piece in name.split_inclusive('_') { (piece) wbr; }
            " " (part) " " (unit.unwrap_or_default())
            @if let Some(about) = about(rows[0]) { small { (about) } }
        };
        (name, cells.collect())
    });
    let map = draw::heat(&names, lines.collect(), "the case's ceiling, or its highest figure");
    let title = match &*rows[0].lab {
        "p2p" => "Each GPU with all its peers at once",
        _ => "Between the host and each GPU",
    };
    let figure = figure(title, map, rows, run, None).noting(furthest_below(rows));
    (!all_skipped(rows)).then(|| figure.half(names.len() <= 2))
}
