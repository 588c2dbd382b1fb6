//! Axes. plotters maps values and picks ticks; places are shares of the plot, so that it can take
//! any width while its text keeps its size.

use gpulab_results::units;
use itertools::Itertools;
use maud::{Markup, html};
use plotters::coord::combinators::{IntoLogRange, LogCoord};
use plotters::coord::ranged1d::Ranged;
use plotters::coord::types::{RangedCoordf64, RangedCoordi32};

use super::number;

/// Places run from 0 to this.
pub const EXTENT: i32 = 1000;

#[derive(Clone, Copy, PartialEq)]
pub enum Scale {
    /// From zero.
    Linear,
    Log,
    /// Logarithmic, with ticks at powers of two.
    Bytes,
}

#[derive(Clone, Copy)]
pub struct Axis<'a> {
    pub name: &'a str,
    pub unit: &'a str,
    pub scale: Scale,
}

/// An axis that has been fitted to its values.
pub struct Ruler<'a> {
    axis: Axis<'a>,
    map: Box<dyn Fn(f64) -> i32>,
    ticks: Vec<f64>,
    pub ends: [f64; 2],
}

impl<'a> Axis<'a> {
    pub const SIZE: Self = Self::new("size", "bytes", Scale::Bytes);

    pub const fn new(name: &'a str, unit: &'a str, scale: Scale) -> Self {
        Self { name, unit, scale }
    }

    /// Whether the axis has a place for `value`.
    pub fn holds(self, value: f64) -> bool {
        match self.scale {
            Scale::Linear => (0.0..1e18).contains(&value),
            Scale::Log => (1e-12..1e18).contains(&value),
            Scale::Bytes => (1.0..1e18).contains(&value),
        }
    }

    pub fn title(self) -> String {
        let log = (self.scale != Scale::Linear).then_some("log scale");
        let details = [Some(self.unit).filter(|unit| !unit.is_empty()), log].into_iter().flatten();
        match details.format(", ").to_string() {
            details if details.is_empty() => self.name.into(),
            details => format!("{} ({details})", self.name),
        }
    }

    /// A value with its unit.
    pub fn says(self, value: f64) -> String {
        match self.scale {
            Scale::Bytes => units::size(value as u64),
            _ if self.unit.is_empty() => format!("{} {}", self.name, number(value)),
            _ => format!("{} {}", number(value), self.unit),
        }
    }

    /// Spans `values`, with `room` to spare as a share of that span.
    pub fn fit(self, values: impl Iterator<Item = f64>, room: f64) -> Ruler<'a> {
        let held = values.filter(|&value| self.holds(value));
        let (least, most) = held.minmax().into_option().unwrap_or((1.0, 1.0));
        let spare = if most < 2.0 * least { 2.0 } else { (most / least).powf(room) };
        let (ends, ticks) = match self.scale {
            Scale::Linear => {
                let end = if most < 1e-12 { 1.0 } else { most * (1.0 + room) };
                ([0.0, end], RangedCoordf64::from(0.0..end).key_points(7))
            }
            Scale::Log => {
                let (start, end) = (least / spare, most * spare);
                let ticks = match end / start {
                    ..10.0 => RangedCoordf64::from(start..end).key_points(7),
                    ..300.0 => {
                        let decades = powers(10.0, start / 10.0, end, 8).into_iter();
                        let ticks = decades.flat_map(|decade| [decade, 3.0 * decade]);
                        ticks.filter(|tick| (start..=end).contains(tick)).collect()
                    }
                    _ => powers(10.0, start, end, 8),
                };
                ([start, end], ticks)
            }
            Scale::Bytes => {
                let (start, end) = (least / spare, most * spare);
                ([start, end], powers(2.0, start.max(1.0), end, 8))
            }
        };
        let map = match self.scale {
            Scale::Linear => mapping(RangedCoordf64::from(ends[0]..ends[1])),
            _ => mapping(LogCoord::from((ends[0]..ends[1]).log_scale())),
        };
        Ruler { axis: self, map, ticks, ends }
    }
}

fn mapping(range: impl Ranged<ValueType = f64> + 'static) -> Box<dyn Fn(f64) -> i32> {
    Box::new(move |value| range.map(&value, (0, EXTENT)))
}

/// At most `count` powers of `base`, with round exponents.
fn powers(base: f64, start: f64, end: f64, count: usize) -> Vec<f64> {
    let (first, last) = ((start.log(base) - 1e-9).ceil(), (end.log(base) + 1e-9).floor());
    let range = RangedCoordi32::from(first as i32..last as i32);
    // The hint counts the gaps between ticks.
    let exponents = Some(range.key_points(count)).filter(|ticks| ticks.len() <= count);
    let exponents = exponents.unwrap_or_else(|| range.key_points(count - 1));
    exponents.into_iter().map(|exponent| base.powi(exponent)).collect()
}

/// A place as an attribute.
pub fn share(place: i32) -> String {
    format!("{}%", f64::from(place) / f64::from(EXTENT / 100))
}

impl Ruler<'_> {
    pub fn place(&self, value: f64) -> i32 {
        (self.map)(value)
    }

    fn label(&self, tick: f64) -> String {
        match self.axis.scale {
            Scale::Bytes => units::size(tick as u64),
            _ if tick >= 1e6 => format!("{:e}", tick as f32),
            // The narrower type drops the error that the ticks' sums have gathered.
            _ => (tick as f32).to_string(),
        }
    }

    /// Its grid lines and labels, along the bottom.
    pub fn across(&self) -> Markup {
        html! { g.ticks.across { @for &tick in &self.ticks {
            @let x = share(self.place(tick));
            line x1=(x) x2=(x) y2="100%" {}
            text x=(x) y="100%" dy="16" { (self.label(tick)) }
        } } }
    }

    /// Its grid lines and labels, up the left side.
    pub fn upright(&self) -> Markup {
        html! { g.ticks.upright { @for &tick in &self.ticks {
            @let y = share(EXTENT - self.place(tick));
            line y1=(y) y2=(y) x2="100%" {}
            text y=(y) dx="-6" dy="4" { (self.label(tick)) }
        } } }
    }
}
