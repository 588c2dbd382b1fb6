//! Charts of lines and points, side by side under one legend.

use indexmap::IndexMap;
use itertools::Itertools;
use maud::{Markup, html};

use super::axis::{Axis, EXTENT, Ruler, share};
use super::look::Look;

/// A longer line has markers on only some of its points, as has a predicted one.
const MOST_MARKERS: usize = 40;
const MOST_PREDICTED_MARKERS: usize = 6;
/// The height of a point's name, in places.
const NAME_HEIGHT: i32 = 32;
const LONGEST_NAME: usize = 14;

pub struct Chart<'a> {
    pub x: Axis<'a>,
    pub y: Axis<'a>,
    pub series: Vec<Series>,
}

/// Series of one name share an entry of the legend.
pub struct Series {
    pub name: String,
    pub look: Look,
    pub points: Vec<Point>,
    /// Whether it starts switched off.
    pub hidden: bool,
    /// How far to the right of its points their names stand, in pixels, if they are written.
    pub names_at: Option<i32>,
}

pub struct Point {
    pub x: f64,
    pub y: f64,
    pub name: Option<String>,
}

impl Series {
    pub fn new(
        name: impl ToString,
        look: Look,
        points: impl IntoIterator<Item = (f64, f64)>,
    ) -> Self {
        let points = points.into_iter().sorted_by(|a, b| a.0.total_cmp(&b.0));
        let points = points.map(|(x, y)| Point { x, y, name: None }).collect();
        Self { name: name.to_string(), look, points, hidden: false, names_at: None }
    }

    /// A level line, as wide as the chart.
    pub fn level(name: impl ToString, look: Look, y: f64) -> Self {
        Self::new(name, Look { marker: None, ..look }, [(f64::NEG_INFINITY, y), (f64::INFINITY, y)])
    }
}

pub fn charts(mut charts: Vec<Chart>) -> Markup {
    for Chart { x, y, series } in &mut charts {
        for series in series.iter_mut() {
            series
                .points
                .retain(|point| (point.x.is_infinite() || x.holds(point.x)) && y.holds(point.y));
        }
        series.retain(|series| !series.points.is_empty());
    }
    charts.retain(|chart| !chart.series.is_empty());
    let all = charts.iter().flat_map(|chart| &chart.series);
    let legend: IndexMap<_, _> = all.map(|series| (&*series.name, series)).collect();
    html! {
        div.legend { @for (index, series) in legend.values().enumerate() {
            label {
                input type="checkbox" value=(index) checked[!series.hidden] autocomplete="off";
                (series.look.swatch()) (series.name)
            }
        } }
        div.charts { @for chart in &charts { (chart.draw(&legend)) } }
    }
}

impl Chart<'_> {
    fn draw(&self, legend: &IndexMap<&str, &Series>) -> Markup {
        let points = || self.series.iter().flat_map(|series| &series.points);
        let x = self.x.fit(points().map(|point| point.x), 0.02);
        let y = self.y.fit(points().map(|point| point.y), 0.05);
        html! { div.chart {
            p.axis { (self.y.title()) }
            svg.plot role="img" aria-label={ (self.y.name) " against " (self.x.name) } {
                (x.across()) (y.upright())
                // The first series is the one to see, so it goes on top.
                @for series in self.series.iter().rev() {
                    g class={ (series.look.stroke) @if series.hidden { " off" } }
                        color=(series.look.colour) data-series=[legend.get_index_of(&*series.name)] {
                        (self.marks(series, &x, &y))
                    }
                }
            }
            p.axis.across { (self.x.title()) }
        } }
    }

    fn marks(&self, series: &Series, x: &Ruler, y: &Ruler) -> Markup {
        let place = |point: &Point| {
            (x.place(point.x.clamp(x.ends[0], x.ends[1])), EXTENT - y.place(point.y))
        };
        let path =
            series.points.iter().map(place).dedup().map(|(x, y)| format!("{x} {y}")).join(" ");
        let every = match (series.look.stroke, series.points.len()) {
            ("unjoined" | "ladder", _) => 1,
            ("dotted", points) => points.div_ceil(MOST_PREDICTED_MARKERS),
            (_, points @ ..=MOST_MARKERS) => points.min(1),
            (_, points) => points.div_ceil(MOST_MARKERS / 3),
        };
        html! {
            svg viewBox={ "0 0 " (EXTENT) " " (EXTENT) } preserveAspectRatio="none" {
                path.line d={ "M" (path) } { title { (series.name) } }
            }
            @if let Some(marker) = series.look.marker {
                @for point in series.points.iter().rev().step_by(every) {
                    @let (across, down) = place(point);
                    use href={ "#m" (marker) } x=(share(across)) y=(share(down)) { title {
                        (series.name) ", " (point.name.clone().unwrap_or_else(|| self.x.says(point.x)))
                        ": " (self.y.says(point.y))
                    } }
                }
            }
            @if let Some(offset) = series.names_at {
                (names(series.points.iter().filter_map(|p| Some((place(p), p.name.as_deref()?))), offset))
            }
        }
    }
}

/// Names beside their points, each moved down until it is clear of the one above.
fn names<'a>(points: impl Iterator<Item = ((i32, i32), &'a str)>, offset: i32) -> Markup {
    let points = points.sorted_by_key(|&((_, down), _)| down);
    let placed = points.scan(i32::MIN, |free, ((across, down), name)| {
        *free = down.max(*free) + NAME_HEIGHT;
        Some((across, *free - NAME_HEIGHT, name))
    });
    html! { @for (across, down, name) in placed {
        text.name x=(share(across)) y=(share(down)) dx=(offset) dy="4"
            text-anchor=(if offset < 0 { "end" } else { "start" }) {
                (name.chars().take(LONGEST_NAME).collect::<String>())
            }
    } }
}
