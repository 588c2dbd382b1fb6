//! The roofline: each rung's rate of useful operations, against its problem's operations a byte.

use gpulab_results::{Row, Source};
use itertools::Itertools;
use maud::html;

use super::intensity::{intensity, is_product};
use crate::draw;
use crate::draw::{Axis, Chart, Look, Point, Scale, Series, number};
use crate::figure::{Credit, Figure};
use crate::run::{Run, grouped, value};

const INTENSITY: Axis = Axis::new("arithmetic intensity", "FLOP/byte", Scale::Log);
const RATE: Axis = Axis::new("useful arithmetic", "TFLOP/s", Scale::Log);
const HOW_TO_READ: &str = "Each point is a rung, and a ladder climbs straight up towards its roof. \
    Operations and bytes are counted from the problem's formula; operations on whole numbers count \
    too, and so does moving an element that needs none.";

/// Ladders of one intensity stand this far apart, so that none hides another.
const SHIFT: f64 = 1.09;

/// The share of the axis that a ladder needs beside it, for the names of its rungs.
const NAME_ROOM: f64 = 0.12;

/// What was measured of the GPU: by `gpulab kernel limits`, or else beside the rungs.
struct Roofs {
    /// In GB/s, with its origin.
    memory: Option<(f64, &'static str, Source)>,
    /// In TFLOP/s, each with its name and its dashes.
    flat: Vec<(f64, &'static str, &'static str)>,
}

impl Roofs {
    fn new(rungs: &[&Row], limits: &[&Row], run: &Run) -> Self {
        let roof = |trial: &str, is_under: &dyn Fn(&Row) -> bool| {
            let limit = limits.iter().find(|row| row.variant == trial).and_then(|row| value(row));
            let ceilings = rungs.iter().filter(|row| is_under(row)).filter_map(|row| row.ceiling);
            limit.or(ceilings.reduce(f64::max)).filter(|&rate| RATE.holds(rate))
        };
        let copy = roof("memory", &|row| !is_product(row));
        let gpu = &run.file.machine["gpus"][0];
        let bus = gpu["memory_clock_mhz"].as_f64().zip(gpu["memory_bus_bits"].as_f64());
        let bus = bus.map(|(mhz, bits)| (2.0 * mhz * bits / 8e3, "the bus (model)", Source::Model));
        let flat = [("f32", "matmul", "solid"), ("bf16", "matmul-bf16", "dashed")];
        let flat = flat.into_iter().filter_map(|(trial, ladder, stroke)| {
            Some((roof(trial, &|row| row.case == ladder)?, trial, stroke))
        });
        let memory = copy.map(|gbs| (gbs, "the driver's copy", Source::Gpu)).or(bus);
        Self { memory: memory.filter(|&(gbs, ..)| RATE.holds(gbs)), flat: flat.collect() }
    }

    /// The intensity at which memory can feed `tflops`.
    fn ridge(&self, tflops: f64) -> Option<f64> {
        self.memory.map(|(gbs, ..)| 1e3 * tflops / gbs)
    }

    fn ridges(&self) -> impl Iterator<Item = f64> {
        self.flat.iter().filter_map(|&(tflops, ..)| self.ridge(tflops))
    }

    fn lines(&self, [left, right]: [f64; 2]) -> impl Iterator<Item = Series> {
        let slope = self.memory.map(|(gbs, origin, _)| {
            let ends = [left, self.ridges().reduce(f64::max).unwrap_or(right)];
            let name = format!("memory: {} GB/s, {origin}", number(gbs));
            Series::new(name, Look::CEILING, ends.map(|x| (x, x * gbs / 1e3)))
        });
        slope.into_iter().chain(self.flat.iter().map(move |&(tflops, name, stroke)| {
            let ends = [self.ridge(tflops).unwrap_or(left), right].map(|x| (x, tflops));
            let look = Look { marker: None, stroke, ..Look::baseline(1) };
            Series::new(format!("{name}: {} TFLOP/s", number(tflops)), look, ends)
        }))
    }
}

pub fn figure(rungs: &[&Row], run: &Run) -> Option<Figure> {
    let on_gpu = |row: &&Row| row.source == Source::Gpu;
    let placed = rungs.iter().copied().filter(on_gpu).filter(|row| intensity(row).is_some());
    let limits = run.file.results.iter().filter(on_gpu);
    let limits = limits.filter(|row| row.lab == "kernel" && row.case == "roofline");
    let (placed, limits) = (placed.collect_vec(), limits.collect_vec());
    let roofs = Roofs::new(&placed, &limits, run);
    let ladders = grouped(placed.iter().map(|&row| (&row.case, row)));

    let exact = ladders.values().filter_map(|rows| intensity(rows[0])).collect_vec();
    let twins = |index: usize| exact[..index].iter().filter(|&&x| x == exact[index]).count();
    let shifts = (0..exact.len()).map(|index| SHIFT.powi(twins(index) as i32)).collect_vec();
    let places = exact.iter().zip(&shifts).map(|(x, shift)| x * shift).collect_vec();
    let (least, most) = places.iter().copied().chain(roofs.ridges()).minmax().into_option()?;
    let room = (most / least).powf(NAME_ROOM).max(2.0);
    let ladder = |(index, (case, rows)): (usize, (&&String, &Vec<&Row>))| {
        let point = |row: &&Row| {
            let x = intensity(row)?;
            let y = row.value? * if is_product(row) { 1.0 } else { x / 1e3 };
            Some(Point { x: x * shifts[index], y, name: Some(row.variant.clone()) })
        };
        let x = places[index];
        let is_clear =
            |side: std::ops::Range<f64>| !places.iter().any(|&it| it != x && side.contains(&it));
        let names_at = is_clear(x..x * room).then_some(9).or(is_clear(x / room..x).then_some(-9));
        let points = rows.iter().filter_map(point).collect();
        Series { points, names_at, ..Series::new(case, Look::nth(index).ladder(), []) }
    };
    let ends = [least / room.powf(1.5), most * room.powf(2.0)];
    let series = ladders.iter().enumerate().map(ladder).chain(roofs.lines(ends)).collect();
    let chart =
        html! { div.tall { (draw::charts(vec![Chart { x: INTENSITY, y: RATE, series }])) } };

    let shifted = shifts.iter().any(|&shift| shift > 1.0);
    let absent = rungs.iter().map(|row| &row.case).filter(|case| !ladders.contains_key(case));
    let absent = Some(absent.unique().join(", ")).filter(|cases| !cases.is_empty());
    let bus = roofs.memory.filter(|&(.., source)| source == Source::Model);
    let bus = bus
        .map(|_| Credit::new(Source::Model, "the bus's rate, from its clock", run.command.clone()));
    let figure = Figure::new("Roofline", chart, Credit::of(run, &[placed, limits].concat()))
        .noting([HOW_TO_READ])
        .noting(shifted.then_some("Ladders of one intensity stand side by side."))
        .noting(absent.map(|cases| format!("With no such count, these have only bars: {cases}.")));
    Some(figure.crediting(bus))
}
