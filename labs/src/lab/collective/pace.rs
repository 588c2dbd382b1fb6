//! Which process of a job holds the others up.

use itertools::Itertools;

use super::args::Format;
use super::job::Entry;
use super::race::Race;
use crate::race::Pace;
use crate::session::Session;

/// The host's clock cannot tell a lag that is shorter than this from its own naps.
const LEAST_LAG_US: f64 = 5000.0;
/// Nor can fewer samples than this tell a lag from a busy moment.
const LEAST_SAMPLES: usize = 20;

/// The rank whose calls took longest.
pub fn slowest(entry: &Entry) -> Option<usize> {
    entry.paces.iter().position_max_by(|a, b| a.call_us.total_cmp(&b.call_us))
}

/// Names the rank that was slowest most often, and any straggler.
pub fn report(race: &Race, format: Format, session: &mut Session) {
    let placement = &race.sweep.placement;
    if placement.world.is_none() {
        return;
    }
    let timed = race.entries.iter().filter(|entry| entry.time_us().is_some());
    let counts = timed.clone().filter_map(slowest).counts();
    let Some((&rank, count)) = counts.iter().sorted().max_by_key(|(_, count)| **count) else {
        return;
    };
    let (start, cases) =
        (if format == Format::NcclTests { "# " } else { "\n" }, timed.clone().count());
    session.say(format_args!(
        "{start}The slowest was {}, in {count} of {cases} cases.",
        placement.whereabouts(rank)
    ));

    // Around a root, some ranks have more to do than others.
    let alike = timed
        .filter(|entry| !entry.case.collective.has_root() && !entry.paces.is_empty())
        .collect_vec();
    let means = |time: fn(&Pace) -> f64| {
        let total = |rank: usize| alike.iter().map(|entry| time(&entry.paces[rank])).sum::<f64>();
        (0..placement.ranks).map(|rank| total(rank) / alike.len().max(1) as f64).collect_vec()
    };
    let alone = means(|pace| pace.alone_us);
    let lags = alone
        .iter()
        .minmax()
        .into_option()
        .is_some_and(|(least, most)| most - least > LEAST_LAG_US)
        && alike.len() * race.sweep.settings.samples >= LEAST_SAMPLES;
    let straggler = placement
        .straggler("a call", &means(|pace| pace.call_us))
        .or_else(|| placement.straggler("its own work between calls", &alone).filter(|_| lags));
    straggler.into_iter().for_each(|finding| session.find(finding));
}
