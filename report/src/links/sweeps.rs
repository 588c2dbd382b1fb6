//! One link's bandwidth and time against the size of a copy, and against a kernel's blocks.

use gpulab_results::copies::Sweep;
use gpulab_results::{Key, Row};
use itertools::Itertools;

use super::{case, is_copy};
use crate::draw::{Axis, Chart, Look, Scale, Series, number};
use crate::figure::{Credit, Figure};
use crate::run::{Run, grouped, value};
use crate::{draw, tables};

const BANDWIDTH: Axis = Axis::new("bandwidth, one way", "GB/s", Scale::Linear);

pub fn figures(run: &mut Run) -> Vec<Figure> {
    let sweeps = run.take(|row| {
        let by_size = case(row)?.sweep? == Sweep::Bytes;
        (is_copy(row) && value(row).is_some()).then_some((by_size, &row.lab, row.source))
    });
    let figure = |(key, rows): (&(bool, _, _), &Vec<&Row>)| match key.0 {
        true => by_size(rows, run),
        false => by_blocks(rows, run),
    };
    sweeps.iter().map(figure).collect()
}

/// A case's name, less what the title says.
fn short(case: &str) -> String {
    case.replace("_by_size", "").replace("_by_blocks", "").replace("device_to_device_", "")
}

/// A line for each case.
fn lines(rows: &[&Row], point: impl Fn(&Row) -> Option<(f64, f64)>) -> Vec<Series> {
    let cases = grouped(rows.iter().map(|&row| (&row.case, row))).into_iter().enumerate();
    let line = |(index, (case, rows)): (_, (&String, Vec<_>))| {
        Series::new(short(case), Look::nth(index), rows.into_iter().filter_map(&point))
    };
    cases.map(line).collect()
}

fn ceiling(rows: &[&Row]) -> Option<Series> {
    let most = rows.iter().filter_map(|row| row.ceiling).reduce(f64::max)?;
    Some(Series::level(format!("ceiling, {} GB/s", number(most)), Look::CEILING, most))
}

fn by_size(rows: &[&Row], run: &mut Run) -> Figure {
    let mut rates = lines(rows, |row| Some((row.bytes? as f64, row.value?)));
    let mut times = lines(rows, |row| Some((row.bytes? as f64, row.time_us?)));
    let mut shown = rows.to_vec();
    for (index, case) in rows.iter().map(|row| &row.case).unique().enumerate() {
        let name = format!("{case}_fit");
        let fits = run.take(|row| (row.case == name && value(row).is_some()).then_some(()));
        for fit in fits.into_values().flatten() {
            shown.push(fit);
            let Some((gbs, latency)) = fit.value.zip(fit.number(Key::LatencyUs)) else { continue };
            let (us, rate) = (number(latency), number(gbs));
            let name = format!("{} (model: {us} µs, then {rate} GB/s)", short(case));
            let sizes = rates[index].points.iter().map(|point| point.x);
            let fitted = sizes.map(|bytes| (bytes, latency + bytes / gbs / 1e3)).collect_vec();
            let look = Look::nth(index).predicted();
            rates.push(Series::new(&name, look, fitted.iter().map(|(b, us)| (*b, b / us / 1e3))));
            times.push(Series::new(&name, look, fitted));
        }
    }
    rates.extend(ceiling(rows));
    let charts = draw::charts(vec![
        Chart { x: Axis::SIZE, y: BANDWIDTH, series: rates },
        Chart { x: Axis::SIZE, y: Axis::new("time of a copy", "µs", Scale::Log), series: times },
    ]);
    Figure::new(format!("{} copies by size", between(rows)), charts, Credit::of(run, &shown))
        .noting([
            ends(rows),
            "The model is a fixed time and a rate, fitted to the same points.".into(),
        ])
        .with_numbers(tables::table(&shown))
}

fn by_blocks(rows: &[&Row], run: &Run) -> Figure {
    let mut series = lines(rows, |row| Some((row.number(Key::Blocks)?, row.value?)));
    series.extend(ceiling(rows));
    let x = Axis::new("size of the kernel", "blocks", Scale::Linear);
    let chart = draw::charts(vec![Chart { x, y: BANDWIDTH, series }]);
    let title = format!("{} copies by a kernel's blocks", between(rows));
    Figure::new(title, chart, Credit::of(run, rows))
        .noting([ends(rows)])
        .with_numbers(tables::table(rows))
        .half(true)
}

fn between(rows: &[&Row]) -> &'static str {
    if rows[0].lab == "dma" { "Host" } else { "Peer" }
}

fn ends(rows: &[&Row]) -> String {
    let ways = rows.iter().filter_map(|row| row.variant.split(' ').next()).unique().join(" and ");
    format!("{ways}; _ce is by a copy engine, and _sm by a kernel.")
}
