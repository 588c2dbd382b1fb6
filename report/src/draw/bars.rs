//! Bars, each with its name and its figure in words.

use maud::{Markup, html};

use super::look::colour;

pub struct Bar {
    pub name: String,
    pub length: f64,
    pub text: String,
    /// The class in `marks.css` that gives its fill: `solid`, `baseline` or `predicted`.
    pub fill: &'static str,
}

/// Bars from zero, with a mark at the `ceiling`.
pub fn bars(bars: &[Bar], ceiling: Option<f64>) -> Markup {
    let most = bars.iter().map(|bar| bar.length).chain(ceiling).fold(f64::MIN_POSITIVE, f64::max);
    let width = |length: f64| format!("width:{:.1}%", 100.0 * (length / most).max(0.0));
    html! { div.bars style={ "color:" (colour(0)) } { @for bar in bars {
        span { (bar.name) }
        div {
            div class={ "bar " (bar.fill) } style=(width(bar.length)) {}
            @if let Some(ceiling) = ceiling { div.roof style=(width(ceiling)) {} }
        }
        span.figure { (bar.text) }
    } } }
}
