//! Telling a change from noise, and better from worse.

use gpulab_results::{Key, Row, Source, Status};
use serde_json::Value;

use super::hardware;
use super::pairs::Pair;

/// The most noise that any spread excuses. One stray sample can make a spread as wide as it likes,
/// but a median moves only if half of the samples do.
pub const MOST_NOISE: f64 = 0.5;
/// The labs' own fields that a verdict depends on.
pub const FIELDS: [Key; 5] =
    [Key::Buffers, Key::Numerics, Key::WrongOnPurpose, Key::CorrectnessOnly, Key::Untimed];

/// How a measurement has fared, the gravest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, strum::Display)]
#[strum(serialize_all = "kebab-case")]
pub enum Verdict {
    /// The new run's result is wrong, whatever the old one's was.
    Wrong,
    Timeout,
    /// Its sums round otherwise, or agree where they differed, or differ where they agreed.
    Numerics,
    Worse,
    /// It was measured, and now is skipped or absent.
    Missing,
    /// It moved, and neither way is the better one.
    Changed,
    Better,
    /// It moved by more than the tolerance, but no more than its own samples differ.
    Noisy,
    /// Only the new run has measured it.
    New,
    Same,
    /// Neither run has.
    NotRun,
}

/// A pair, judged.
pub struct Judged<'a> {
    pub pair: Pair<'a>,
    pub verdict: Verdict,
    pub figures: Option<Figures<'a>>,
}

/// What the two runs measured.
#[derive(Clone, Copy)]
pub struct Figures<'a> {
    pub old: f64,
    pub new: f64,
    pub unit: &'a str,
    /// How many times better the new one is, if either way is better.
    pub gain: Option<f64>,
    /// How far apart they may be and not count, as a share of the smaller.
    pub noise: f64,
}

pub fn judge(pair: Pair, tolerance: f64) -> Judged {
    let is_ok = |row: &&Row| row.status == Status::Ok;
    let status = pair.new.filter(|row| !is_flawed(row)).map(|row| row.status);
    let (verdict, figures) = match (status, pair.old.filter(is_ok), pair.new.filter(is_ok)) {
        (Some(Status::Wrong), ..) => (Verdict::Wrong, None),
        (Some(Status::Timeout), ..) => (Verdict::Timeout, None),
        // How often a race is lost differs from run to run, and says nothing of the machine.
        _ if pair.old.is_some() && pair.new.is_some_and(is_flawed) => (Verdict::Same, None),
        (_, Some(old), Some(new)) if !numerics(old, new, tolerance).is_empty() => {
            (Verdict::Numerics, None)
        }
        (_, Some(old), Some(new)) => weigh(old, new, tolerance),
        (_, Some(_), None) => (Verdict::Missing, None),
        (_, None, Some(_)) => (Verdict::New, None),
        (_, None, None) => (Verdict::NotRun, None),
    };
    Judged { pair, verdict, figures }
}

/// What has changed of all that `--numerics` found, in words.
pub fn numerics(old: &Row, new: &Row, tolerance: f64) -> Vec<String> {
    let before = old.more.get(Key::Numerics).and_then(Value::as_object).into_iter().flatten();
    let change = |(field, was): (&String, &Value)| {
        let is = new.more.get(Key::Numerics).map_or(&Value::Null, |now| &now[field]);
        let close = |(was, is): (f64, f64)| (was - is).abs() <= tolerance * was.min(is);
        let same = was.as_f64().zip(is.as_f64()).map_or(was == is, close);
        (!same).then(|| format!("{field} was {was}, is {is}"))
    };
    before.filter_map(change).collect()
}

fn is_flawed(row: &Row) -> bool {
    row.is(Key::WrongOnPurpose)
}

/// nccl-tests prints a small rate as 0.01, and one rank has no bus bandwidth. Times say more.
fn is_coarse(row: &Row) -> bool {
    row.source == Source::Imported || row.value.is_none_or(|value| value == 0.0)
}

/// The logarithm of a row's figure, with the sign that makes more of it better.
pub fn merit(row: &Row) -> f64 {
    let (figure, unit) = match row.time_us {
        Some(us) if is_coarse(row) => (us, "us"),
        _ => (row.value.unwrap_or(1.0), row.unit.as_deref().unwrap_or_default()),
    };
    let size = figure.abs().max(f64::MIN_POSITIVE).ln();
    if row.more_is_better(unit) == Some(false) { -size } else { size }
}

fn weigh<'a>(old: &'a Row, new: &'a Row, tolerance: f64) -> (Verdict, Option<Figures<'a>>) {
    let (was, is, unit) = match (old.time_us.zip(new.time_us), old.value, new.value) {
        (Some((was, is)), ..) if is_coarse(old) => (was, is, "us"),
        (_, Some(was), Some(is)) if old.unit == new.unit => {
            (was, is, old.unit.as_deref().unwrap_or_default())
        }
        (_, Some(_), _) => return (Verdict::Missing, None),
        (_, None, _) => return (Verdict::Same, None),
    };
    // With no spread to go by, a measurement gets the benefit of the doubt.
    let is_single = old.source != Source::Model && (old.spread.is_none() || new.spread.is_none());
    let least = if is_single { 2.0 * tolerance } else { tolerance };
    // A count has no noise: 17 links of 18 are one too few.
    let least = if old.lab == hardware::LAB && unit != "GB" { 0.0 } else { least };
    let noise = least.max((old.spread.unwrap_or(0.0) + new.spread.unwrap_or(0.0)).min(MOST_NOISE));

    let ratio = if was == is { 1.0 } else { is / was };
    let gain = old.more_is_better(unit).map(|more| if more { ratio } else { 1.0 / ratio });
    let apart = if ratio >= 0.0 { ratio.max(1.0 / ratio) - 1.0 } else { f64::INFINITY };
    let verdict = match gain {
        _ if apart <= least => Verdict::Same,
        _ if apart <= noise => Verdict::Noisy,
        Some(1.0..) => Verdict::Better,
        Some(_) => Verdict::Worse,
        None => Verdict::Changed,
    };
    (verdict, Some(Figures { old: was, new: is, unit, gain, noise }))
}
