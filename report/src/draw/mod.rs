//! The kinds of picture. They know nothing of result files.

mod axis;
mod bars;
mod chart;
mod forest;
mod heat;
mod look;

use gpulab_results::units;
use maud::{Markup, html};

pub use self::axis::{Axis, Scale};
pub use self::bars::{Bar, bars};
pub use self::chart::{Chart, Point, Series, charts};
pub use self::forest::places;
pub use self::heat::{Cell, heat};
pub use self::look::{Look, markers};

/// A figure as the tables of the terminal give it, but never rounded to nothing.
pub fn number(value: f64) -> String {
    match value.abs() {
        size if size >= 1e15 || (size < 1e-6 && size > 0.0) => format!("{value:.1e}"),
        _ if value.fract() == 0.0 => value.to_string(),
        size if size < 0.1 => format!("{value:.*}", (1.0 - size.log10().floor()) as usize),
        _ => units::figure(value),
    }
}

pub fn percent(share: f64) -> String {
    if share.abs() < 1e6 { format!("{:.0}%", 100.0 * share) } else { "?%".into() }
}

/// A table that scrolls by itself. Columns in `figures` are aligned to the right.
pub fn table(
    header: impl IntoIterator<Item = impl ToString>,
    rows: impl IntoIterator<Item = Vec<String>>,
    figures: std::ops::Range<usize>,
) -> Markup {
    let header: Vec<_> = header.into_iter().map(|cell| cell.to_string()).collect();
    html! {
        div.scroll { table.rows {
            thead { tr { @for (column, name) in header.iter().enumerate() {
                th class=[(!figures.contains(&column)).then_some("words")] { (name) }
            } } }
            tbody { @for row in rows { tr { @for (column, cell) in row.iter().enumerate() {
                td class=[(!figures.contains(&column)).then_some("words")] { (cell) }
            } } } }
        } }
    }
}

#[cfg(test)]
mod tests {
    use super::number;

    #[test]
    fn small_and_huge_figures_stay_readable() {
        let figures = [0.0, 0.00123, 0.5, 132.0, 15.44, 1e300, -2e-9].map(number);
        assert_eq!(figures, ["0", "0.0012", "0.50", "132", "15.4", "1.0e300", "-2.0e-9"]);
    }
}
