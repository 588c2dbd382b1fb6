//! One result file, and those of its rows that no figure has taken yet.

use std::hash::Hash;

use gpulab_results::redact::variables::WITHHELD;
use gpulab_results::view::counted;
use gpulab_results::{Key, Row, Source, Status, Stored};
use gpulab_topology::{Gpu, Origin, Topology};
use indexmap::IndexMap;
use itertools::Itertools;
use serde_json::{Value, json};

/// Options that name a file to write. Running a figure's command must not replace its results.
const OUTPUTS: [&str; 2] = ["--json", "--csv"];

pub struct Run<'a> {
    pub file: &'a Stored,
    /// The node, if the file has one, or why it cannot be read.
    pub node: Option<Result<Topology, String>>,
    /// What to type into a shell to run it again, if the file says.
    pub command: Option<String>,
    left: Vec<&'a Row>,
}

impl<'a> Run<'a> {
    pub fn new(file: &'a Stored) -> Self {
        let node = file.topology["gpus"].get(0).map(|_| {
            let text = json!({ "topology": file.topology }).to_string();
            gpulab_topology::read(&text, None).map_err(|error| error.to_string())
        });
        Self { file, node, command: command(&file.machine), left: file.results.iter().collect() }
    }

    pub fn topology(&self) -> Option<&Topology> {
        self.node.as_ref()?.as_ref().ok()
    }

    /// The node's GPUs, in a few words.
    pub fn hardware(&self) -> Option<String> {
        let file = self.file;
        let lists = [&file.topology, &file.machine].map(|section| section["gpus"].as_array());
        let gpus = lists.into_iter().flatten().find(|gpus| !gpus.is_empty())?;
        let names = gpus.iter().map(|gpu| gpu["name"].as_str().unwrap_or(Gpu::UNNAMED));
        let kinds = grouped(names.map(|name| (name.trim_start_matches("NVIDIA "), ())));
        let kinds = kinds.iter().map(|(&name, all)| match name {
            Gpu::UNNAMED => counted(all.len(), "GPU"),
            _ => format!("{} × {name}", all.len()),
        });
        let preset = self.topology().is_some_and(|node| node.origin == Origin::Preset);
        Some(kinds.format(", ").to_string() + if preset { " (a preset)" } else { "" })
    }

    /// How its command must be started, if it was one of a launcher's processes.
    pub fn launch(&self) -> Option<String> {
        let launch = &self.file.machine["launch"];
        let (launcher, processes) =
            (launch["launcher"].as_str()?, launch["ranks"].as_array()?.len());
        let nodes = counted(launch["nodes"].as_array()?.len(), "node");
        Some(format!("started by {launcher} as {processes} processes on {nodes}"))
    }

    /// Takes the rows to which `key` gives a key, in groups.
    pub fn take<K: Hash + Eq>(
        &mut self,
        mut key: impl FnMut(&'a Row) -> Option<K>,
    ) -> IndexMap<K, Vec<&'a Row>> {
        let mut taken = Vec::new();
        self.left.retain(|&row| key(row).map(|key| taken.push((key, row))).is_none());
        grouped(taken)
    }
}

/// Groups in the order of their first members, so that a page is the same every time.
pub fn grouped<K: Hash + Eq, V>(pairs: impl IntoIterator<Item = (K, V)>) -> IndexMap<K, Vec<V>> {
    let mut groups = IndexMap::<K, Vec<V>>::new();
    for (key, value) in pairs {
        groups.entry(key).or_default().push(value);
    }
    groups
}

/// A row's headline figure. Only a row that is `ok` has one, whatever a file says.
pub fn value(row: &Row) -> Option<f64> {
    row.value.filter(|_| row.status == Status::Ok)
}

/// What a legend calls a row's contender.
pub fn name(row: &Row) -> String {
    match row.source {
        Source::Model => format!("{} (model)", row.variant),
        _ => row.variant.clone(),
    }
}

/// Whether its processes took turns on a GPU, so that its time says nothing.
pub fn is_untimed(row: &Row) -> bool {
    row.is(Key::CorrectnessOnly)
}

/// Any field of the lab's own, as text.
pub fn word(row: &Row, key: Key) -> Option<String> {
    row.more.get(key).filter(|value| !value.is_null()).map(text)
}

/// A value without JSON's quotes.
pub fn text(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(items) => items.iter().map(text).join(", "),
        Value::Object(range) if range.keys().sorted().eq(["max", "min"]) => {
            [&range["min"], &range["max"]].map(text).iter().dedup().join(" to ")
        }
        Value::Object(fields) => {
            let known = fields.iter().filter(|(_, value)| !value.is_null());
            let known =
                known.map(|(key, value)| (key, text(value))).filter(|(_, text)| !text.is_empty());
            known.map(|(key, text)| format!("{key}: {text}")).join("; ")
        }
        Value::Number(number) if number.is_f64() => {
            number.as_f64().map(super::draw::number).unwrap_or_default()
        }
        _ => value.to_string(),
    }
}

/// Words as one line that a shell splits into the same words.
pub fn quoted<'a>(words: impl IntoIterator<Item = &'a str>) -> Option<String> {
    // A comma means something only inside braces, which are quoted anyway.
    let plain = |word: &str| {
        shlex::try_quote(&word.replace(',', "_")).is_ok_and(|quoted| quoted.len() == word.len())
    };
    let quote = |word| if plain(word) { Ok(word.into()) } else { shlex::try_quote(word) };
    words.into_iter().map(quote).process_results(|mut words| words.join(" ")).ok()
}

fn command(machine: &Value) -> Option<String> {
    let mut given = machine["command"].as_array()?.iter().map(Value::as_str);
    let mut words = Vec::new();
    while let Some(word) = given.next() {
        match word?.split_once('=') {
            Some((option, _)) if OUTPUTS.contains(&option) => {}
            None if OUTPUTS.contains(&word?) => _ = given.next(),
            _ => words.push(word?),
        }
    }
    let is_name = |name: &str| name.bytes().all(|c| c.is_ascii_alphanumeric() || c == b'_');
    // These say what a container came with, which need not be what ran.
    let is_label = |name: &str| name.ends_with("_VERSION") || name.ends_with("_HOME");
    let variables = machine["environment"].as_object().into_iter().flatten();
    let variables = variables
        .filter(|(name, value)| is_name(name) && !is_label(name) && *value != WITHHELD)
        .filter_map(|(name, value)| Some(format!("{name}={}", quoted([value.as_str()?])?)));
    Some(variables.chain([quoted(words).filter(|line| !line.is_empty())?]).join(" "))
}
