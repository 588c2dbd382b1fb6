//! Heat maps: tables whose cells are shaded in one hue, and hold their figures too.

use itertools::Itertools;
use maud::{Markup, Render, html};

#[derive(Clone, Default)]
pub struct Cell {
    pub text: String,
    /// Smaller words under the text.
    pub below: Option<String>,
    /// How dark it is, from 0 to 1.
    pub shade: Option<f64>,
    /// Whether it stands for a failure.
    pub failed: bool,
}

fn colour(shade: f64) -> colorous::Color {
    colorous::BLUES.eval_continuous(0.05 + 0.85 * shade.clamp(0.0, 1.0))
}

/// `darkest` says what the end of the scale stands for. It starts at zero.
pub fn heat(
    columns: &[impl AsRef<str>],
    rows: Vec<(impl Render, Vec<Cell>)>,
    darkest: &str,
) -> Markup {
    let style = |shade: f64| {
        format!("background:#{:x}{}", colour(shade), if shade > 0.65 { ";color:#fff" } else { "" })
    };
    let ramp = [0.0, 0.25, 0.5, 0.75, 1.0].map(colour).map(|it| format!("#{it:x}"));
    let shaded = rows.iter().flat_map(|(_, cells)| cells).any(|cell| cell.shade.is_some());
    html! {
        div.scroll { table.heat {
            tr { td {} @for column in columns { th scope="col" { (column.as_ref()) } } }
            @for (name, cells) in rows { tr {
                th scope="row" { (name) }
                @for cell in cells {
                    td class=[cell.failed.then_some("failed")] style=[cell.shade.map(style)] {
                        (cell.text) @if let Some(below) = cell.below { small { (below) } }
                    }
                }
            } }
        } }
        @if shaded { p.ramp {
            "0" i style={ "background:linear-gradient(to right," (ramp.iter().join(",")) ")" } {}
            (darkest)
        } }
    }
}
