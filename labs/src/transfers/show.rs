//! The tables: a line for each case about single ranks, a matrix for each about pairs, and sweeps
//! side by side.

use gpulab_p2p::{Case, Engine, Fault, Fit, Lab, Scope, Sweep};
use gpulab_results::{Key, Row, Source, table, units};
use itertools::Itertools;

use super::bench::{Bench, Point};
use crate::session::Session;

/// The points of one case.
type Series<'a> = &'a [Point<'a>];

impl Bench {
    pub(super) fn show(&self, session: &mut Session, points: &[Point]) {
        let Some(first) = points.first() else { return };
        let title = if first.case.lab() == Lab::Dma { "Host to GPU" } else { "GPU to GPU" };
        let source = self.source();
        let shares = points.iter().any(|point| point.ceiling.is_some());
        let shares = if shares { "; % is the share of the ceiling" } else { "" };
        session.say(format_args!("\n{title} (source: {source}; rates are one way{shares})"));
        if source == Source::SharedGpu {
            session.say("Ranks share a GPU, so these figures are of its memory, not of any link.");
        }

        let cases = points.chunk_by(|a, b| a.case.name == b.case.name).collect_vec();
        let those = |sweep, scopes: &[Scope]| {
            let wanted = |case: &Case| case.sweep == sweep && scopes.contains(&case.scope);
            cases.iter().copied().filter(|series| wanted(series[0].case)).collect_vec()
        };
        self.lines(session, &those(None, &[Scope::Rank]));
        those(None, &[Scope::Pair]).into_iter().for_each(|series| self.matrix(session, series));
        self.lines(session, &those(None, &[Scope::Fan]));
        for point in those(None, &[Scope::Node]).into_iter().flatten() {
            let (case, cell) = (point.case, cell(point));
            session.say(format_args!("\n{}: {}, {}: {cell}", case.name, case.about, case.unit()));
        }
        for sweep in [Sweep::Bytes, Sweep::Blocks] {
            self.sweeps(session, &those(Some(sweep), &[Scope::Rank, Scope::Pair]));
        }
        notes(session, points);
    }

    /// A column for each rank, four to a table.
    fn lines(&self, session: &Session, cases: &[Series]) {
        let ranks = (0..self.gpus.len()).collect_vec();
        for ranks in ranks.chunks(4).filter(|_| !cases.is_empty()) {
            let alone = self.gpus.len() == 1;
            let mut header = vec!["case".to_string()];
            header.extend(alone.then(|| "measures".into()));
            header.push("unit".into());
            let text_columns = header.len();
            header.extend(ranks.iter().map(|&rank| self.label(rank)));
            let line = |series: &Series| {
                let case = series[0].case;
                let words = [Some(&*case.name), alone.then_some(case.about), Some(case.unit())];
                let cells =
                    ranks.iter().map(|&rank| series.get(rank).map(cell).unwrap_or_default());
                words.into_iter().flatten().map(String::from).chain(cells).collect()
            };
            session.say(format_args!(
                "\n{}",
                table::render(header, cases.iter().map(line), text_columns)
            ));
        }
    }

    fn matrix(&self, session: &Session, series: Series) {
        let (case, ranks) = (series[0].case, (0..self.gpus.len()).collect_vec());
        session.say(format_args!("\n{}: {}, {}", case.name, case.about, case.unit()));
        for columns in ranks.chunks(8) {
            let line = |&rank: &usize| {
                let at = |peer| series.iter().find(|p| (p.cell.rank, p.cell.peer) == (rank, peer));
                let cells = columns.iter().map(|&peer| at(peer).map_or("-".into(), cell));
                [self.label(rank)].into_iter().chain(cells).collect()
            };
            let header = [String::new()].into_iter().chain(columns.iter().map(|&r| self.label(r)));
            session.say(table::render(header, ranks.iter().map(line), 1));
        }
    }

    /// A column for each case. Sweeps of size end with their fit, which is recorded too.
    fn sweeps(&self, session: &mut Session, cases: &[Series]) {
        let Some(longest) = cases.first() else { return };
        let by_size = longest[0].case.sweep == Some(Sweep::Bytes);
        let heading = |series: &Series| {
            let (from, to) = self.ends(&series[0]);
            format!("{from}->{to}\n{}", series[0].case.engine())
        };
        let across = |label: String, cells: &mut dyn Iterator<Item = String>| {
            [label].into_iter().chain(cells).collect_vec()
        };
        let corner = if by_size { "GB/s by\nsize" } else { "GB/s by\nblocks" };
        let header = across(corner.into(), &mut cases.iter().map(heading));
        let step = |(index, point): (usize, &Point)| {
            let size = point.cell.bytes.map(|bytes| units::size(bytes as u64));
            let label = size.or(point.cell.blocks.map(|blocks| blocks.to_string()));
            let at = |series: &Series| series.get(index).map(cell).unwrap_or_default();
            across(label.unwrap_or_default(), &mut cases.iter().map(at))
        };
        let mut lines = longest.iter().enumerate().map(step).collect_vec();
        let fits = cases.iter().map(|series| fit(series).filter(|_| by_size)).collect_vec();
        for (label, number) in FITTED.into_iter().filter(|_| fits.iter().any(Option::is_some)) {
            let text = |fit: &Option<Fit>| fit.map_or("-".into(), |fit| units::figure(number(fit)));
            lines.push(across(label.into(), &mut fits.iter().map(text)));
        }
        session.say(format_args!("\n{}", table::render(header, lines, 1)));

        for (series, fit) in cases.iter().zip(fits).filter_map(|(s, fit)| Some((s, fit?))) {
            let Row { lab, case, variant, .. } = self.row(&series[0]);
            let row = Row::new(&lab, format!("{case}_fit"), variant, Source::Model)
                .valued(fit.gb_per_s, "GB/s")
                .with(Key::LatencyUs, fit.latency_us)
                .with(Key::HalfRateBytes, fit.half_rate_bytes().round());
            session.document.results.push(row);
        }
    }
}

type Number = fn(Fit) -> f64;

const FITTED: [(&str, Number); 3] = [
    ("fitted rate, GB/s", |fit| fit.gb_per_s),
    ("fitted latency, µs", |fit| fit.latency_us),
    ("half rate at, KiB", |fit| fit.half_rate_bytes() / 1024.0),
];

fn fit(series: Series) -> Option<Fit> {
    let figures = series.iter().filter_map(|point| point.reading.as_ref().ok());
    Fit::of(&figures.filter_map(|f| Some((f.bytes? as f64, f.timing.median_us))).collect_vec())
}

fn cell(point: &Point) -> String {
    match &point.reading {
        Ok(figure) => {
            let staged = if figure.staged { "*" } else { "" };
            let share = point.ceiling.map(|most| format!(" {:2.0}%", 100.0 * figure.value / most));
            format!("{}{staged}{}", units::figure(figure.value), share.unwrap_or_default())
        }
        Err(Fault::Skipped(_)) => "skipped".into(),
        Err(Fault::Wrong(_)) => "WRONG".into(),
        Err(Fault::Timeout(_)) => "TIMEOUT".into(),
    }
}

/// Explains the marks in the tables, each reason once.
fn notes(session: &Session, points: &[Point]) {
    let note = |point: &Point| match &point.reading {
        Ok(figure) => figure.staged.then(|| "*: staged through host memory".to_string()),
        Err(fault) => Some(format!("{}: {fault}", cell(point))),
    };
    let by_kernel = points.iter().any(|point| point.case.engine() == Engine::Kernel);
    let legend =
        "_ce: by a copy engine; _sm: by a kernel, which uses the far memory in place (zero-copy)";
    let legend = by_kernel.then(|| legend.to_string());
    let notes = legend.into_iter().chain(points.iter().filter_map(note).unique()).join("\n");
    if !notes.is_empty() {
        session.say(format_args!("\n{}", table::paragraph(&notes, "  ")));
    }
}
