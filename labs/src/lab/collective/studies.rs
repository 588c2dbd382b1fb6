//! `--numerics` and `--stress`: questions of rightness rather than speed.

use anyhow::Result;
use gpulab_results::units::{figure, size};
use gpulab_results::{Key, Row, Status, table};
use itertools::Itertools;

use super::job::{Entry, Job, Sweep};
use crate::race::Case;
use crate::session::Session;

/// Each variant's rounding, with its time as the price.
pub fn show_numerics(entries: &[Entry], session: &Session) {
    let studied = entries.iter().filter_map(|entry| Some((entry, entry.numerics?)));
    let rows = studied.sorted_by_key(|(entry, _)| entry.case.data_type.to_string()).map(
        |(entry, numerics)| {
            let agree = [
                numerics.same_on_all_ranks,
                numerics.same_in_every_run,
                numerics.same_at_every_size,
            ];
            let errors = [numerics.mean_error_ulp, numerics.max_error_ulp].map(figure);
            let words = agree.map(|same| if same { "same" } else { "differ" }.to_string());
            let names = [entry.case.data_type.to_string(), entry.variant.clone()];
            names
                .into_iter()
                .chain(errors)
                .chain(words)
                .chain([entry.time_us().map_or("wrong".into(), figure)])
                .collect()
        },
    );
    session.say(
        "Error against f64, in units of the last place (0.5 is one rounding), and whether the bits \
         agree\nacross ranks, runs and sizes.\n",
    );
    session.say(table::render(
        ["type", "variant", "mean error", "max error", "ranks", "runs", "sizes", "µs"],
        rows,
        2,
    ));
}

/// Makes `calls` mixed calls for each of the sweep's cases.
pub fn stress(sweep: &Sweep, calls: usize, session: &mut Session) -> Result<()> {
    let (voice, placement, mut rows) = (session.voice(), &sweep.placement, Vec::new());
    let job = Job::Stress(sweep.clone(), calls);
    let outcome = placement.work(session, sweep.needs(), &job, |(case, wrong): (Case, u64)| {
        let (bytes, Case { data_type, operator, .. }) = (case.bytes(placement.ranks) as u64, case);
        voice.say(format_args!(
            "{calls} mixed calls of up to {}, {data_type} {operator}: {wrong} elements wrong",
            size(bytes)
        ));
        let row =
            Row::new("collective", "stress", sweep.variants.iter().join(","), placement.source());
        let row = placement
            .label(Row { bytes: Some(bytes), ..row })
            .with(Key::Type, data_type.to_string());
        rows.push(match wrong {
            0 => row.valued(calls as f64, "calls"),
            _ => row.failed(Status::Wrong, format!("{wrong} elements were wrong")),
        });
    });
    session.document.results.extend(rows);
    outcome
}
