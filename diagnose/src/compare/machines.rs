//! What differs between two runs' machines and settings.

use std::collections::{BTreeMap, HashSet};

use gpulab_results::Stored;
use itertools::Itertools;
use serde_json::Value;

use super::text;

/// Fields that differ between any two runs, or that follow from those that are listed.
const PASSED_OVER: [&str; 11] = [
    "started",
    "command",
    "seed",
    "clocks.samples",
    "clocks.power_w",
    "clocks.temperature_c",
    "clocks.sm_clock_mhz.min",
    "clocks.memory_clock_mhz.min",
    "topology.hubs",
    "topology.routes",
    "topology.bisection.half",
];
/// The same, at any depth. An idle PCIe link drops to a lower generation.
const PASSED_OVER_WITHIN: [&str; 4] = [".uuid", ".ordinal", ".hub", ".current.generation"];
const MATRICES: [&str; 3] = ["topology.paths", "topology.peer_access", "topology.peer_atomics"];
/// How many of a field's different values are spelled out.
const MOST_VALUES: usize = 4;

/// A field, such as `gpus.name`, as each run has it.
pub struct Difference {
    pub field: String,
    pub old: String,
    pub new: String,
}

/// Each field's values: one for each item of the lists that it lies in, with its place there.
type Fields = BTreeMap<String, Vec<(String, String)>>;

pub fn differences(old: &Stored, new: &Stored) -> Vec<Difference> {
    let [old, new] = [old, new].map(|run| {
        let mut fields = Fields::new();
        gather(&run.machine, "", "", &mut fields);
        gather(&run.topology, "topology", "", &mut fields);
        fields
    });
    let difference = |field: &String| {
        let [old, new] = [&old, &new].map(|fields| fields.get(field).map_or(&[][..], |v| v));
        let (old, new) = contrast(old, new)?;
        Some(Difference { field: field.clone(), old, new })
    };
    old.keys().merge(new.keys()).dedup().filter_map(difference).collect()
}

fn gather(value: &Value, field: &str, place: &str, fields: &mut Fields) {
    if PASSED_OVER.contains(&field) || PASSED_OVER_WITHIN.iter().any(|end| field.ends_with(end)) {
        return;
    }
    let mut add = |text| fields.entry(field.into()).or_default().push((place.into(), text));
    match value {
        Value::Null => {}
        Value::Object(map) => {
            for (key, value) in map {
                gather(value, format!("{field}.{key}").trim_start_matches('.'), place, fields);
            }
        }
        Value::Array(items) if items.is_empty() => {}
        // A version, or a set of words.
        Value::Array(items) if !items[0].is_object() && !MATRICES.contains(&field) => {
            let is_version = field == "cuda" || field.ends_with("capability");
            add(items.iter().map(text).join(if is_version { "." } else { " " }));
        }
        Value::Array(items) => {
            for (index, item) in items.iter().enumerate() {
                gather(item, field, &format!("{place}[{index}]"), fields);
            }
        }
        value => add(text(value)),
    }
}

/// Words for each side, unless they are alike. Where only a few items differ, they are named.
fn contrast(old: &[(String, String)], new: &[(String, String)]) -> Option<(String, String)> {
    if old == new {
        return None;
    }
    let only_in = |ours: &[(String, String)], theirs: &[(String, String)]| {
        let theirs: HashSet<_> = theirs.iter().collect();
        let ours = ours.iter().filter(|item| !theirs.contains(item));
        ours.map(|(place, text)| format!("{place} {text}").trim().to_string()).collect_vec()
    };
    let named = [only_in(old, new), only_in(new, old)];
    let (old, new) = (tally(old), tally(new));
    let few = named.iter().all(|items| items.len() <= MOST_VALUES / 2);
    if few || old == new {
        return named.map(|items| list(items.into_iter())).into_iter().collect_tuple();
    }
    Some((old, new))
}

/// Such as `7 x 16, 1 x 8`.
fn tally(values: &[(String, String)]) -> String {
    let counted = values.iter().map(|(_, text)| text).sorted().dedup_with_count();
    list(counted.map(|(count, text)| format!("{count} x {text}")))
}

fn list(items: impl Iterator<Item = String>) -> String {
    match &items.take(MOST_VALUES + 1).collect_vec()[..] {
        [] => "none".into(),
        items if items.len() > MOST_VALUES => items[..MOST_VALUES].join(", ") + ", ...",
        items => items.join(", "),
    }
}
