//! The ladders: all of them under the roofline, and then each one's rungs as bars.

pub mod intensity;
mod roofline;

use gpulab_results::{Key, Row, Source};
use itertools::Itertools;

use super::draw::{self, Bar, number, percent};
use super::figure::{Credit, Figure};
use super::run::{Run, value, word};
use super::tables;

pub fn figures(run: &mut Run) -> Vec<Figure> {
    // Trials, which give one figure each in units of their own, are not timed.
    let ladders = run.take(|row| {
        let is_rung =
            row.lab == "kernel" && (row.time_us.is_some() || intensity::intensity(row).is_some());
        (is_rung && value(row).is_some()).then_some((&row.case, &row.unit))
    });
    let rungs = ladders.values().flatten().copied().collect_vec();
    let roofline = roofline::figure(&rungs, run);
    roofline.into_iter().chain(ladders.values().map(|rows| ladder(rows, run))).collect()
}

fn ladder(rows: &[&Row], run: &Run) -> Figure {
    let bar = |row: &&Row| {
        let (length, on_gpu) = (row.value.unwrap_or_default(), row.source == Source::Gpu);
        let share = row.ceiling.map(|ceiling| percent(length / ceiling));
        Bar {
            name: if on_gpu {
                row.variant.clone()
            } else {
                format!("{} ({})", row.variant, row.source)
            },
            length,
            text: [tables::result(row)].into_iter().chain(share).join(", "),
            fill: if on_gpu { "solid" } else { "baseline" },
        }
    };
    let roofed = rows.iter().find(|row| row.ceiling.is_some());
    let roof = roofed.and_then(|row| {
        let origin = word(row, Key::Roof).map(|origin| format!(", {origin}")).unwrap_or_default();
        Some(format!(
            "The line is the roof: {} {}{origin}.",
            number(row.ceiling?),
            row.unit.as_ref()?
        ))
    });
    let size = rows.iter().find_map(|row| Some(format!("Size {}.", word(row, Key::Size)?)));
    let bars = draw::bars(&rows.iter().map(bar).collect_vec(), roofed.and_then(|row| row.ceiling));
    Figure::new(&rows[0].case, bars, Credit::of(run, rows))
        .noting(size.into_iter().chain(roof))
        .with_numbers(tables::table(rows))
        .half(true)
}
