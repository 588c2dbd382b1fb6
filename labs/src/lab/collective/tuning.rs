//! `--tune`: finding the best choice at each size, and keeping it under the machine's fingerprint.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use gpulab_collectives::{Collective, DataType, Rule, Transport};
use gpulab_results::output::{Kind, Output, lock};
use gpulab_results::units::{figure, size};
use gpulab_results::{input, table};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::args::Buffers;
use super::job::{Entry, Job, Sweep};
use super::race;
use crate::placement::Placement;
use crate::race::{Case, Tuner};
use crate::session::Session;

const FORMAT: u32 = 1;
/// The largest file that is read.
const MOST_BYTES: u64 = 16 << 20;

/// A tuning file.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Tuning {
    format: u32,
    #[serde(default)]
    tuned: Vec<Tuned>,
}

#[derive(Debug, Serialize, Deserialize)]
struct Tuned {
    fingerprint: Fingerprint,
    collective: Collective,
    #[serde(rename = "type")]
    data_type: DataType,
    /// What it was measured on. One that does not say holds for either kind, if nothing else does.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    buffers: Option<Buffers>,
    rules: Vec<Rule>,
    /// The sizes that were measured, rising.
    #[serde(default)]
    sizes: Vec<u64>,
}

impl Tuned {
    /// Keeps the rules of `old` for the sizes that lie nearer to its measurements than to ours.
    fn add_to(&mut self, old: &Self) {
        let (Some(&least), Some(&most)) = (self.sizes.first(), self.sizes.last()) else { return };
        let reach = old.rules.iter().map(|rule| rule.up_to).max().unwrap_or(0);
        let measured = match old.sizes.is_empty() {
            true => (0..64).map(|power| 1 << power).take_while(|&it| it <= reach / 2).collect(),
            false => old.sizes.clone(),
        };
        let below = measured.iter().copied().filter(|&size| size < least).collect_vec();
        let above = measured.iter().copied().filter(|&size| size > most).collect_vec();
        let half_way = |a: u64, b: u64| (u128::from(a) * u128::from(b)).isqrt() as u64;
        let mut rules = Vec::new();
        if let Some(&size) = below.last() {
            let end = half_way(size, least);
            rules.extend(old.rules.iter().take_while_inclusive(|rule| rule.up_to < end));
            rules.iter_mut().for_each(|rule: &mut Rule| rule.up_to = rule.up_to.min(end));
        }
        rules.append(&mut self.rules);
        if let Some(&size) = above.first() {
            let end = half_way(most, size);
            rules.last_mut().into_iter().for_each(|rule| rule.up_to = end);
            rules.extend(old.rules.iter().filter(|rule| rule.up_to > end));
        }
        let joined = |a: Rule, b: Rule| if a.choice == b.choice { Ok(b) } else { Err((a, b)) };
        self.rules = rules.into_iter().coalesce(joined).collect();
        self.sizes = [below, std::mem::take(&mut self.sizes), above].concat();
    }
}

/// What a tuning holds for. It names each rank's GPU, so one made on a shared GPU never matches
/// ranks on several.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Fingerprint {
    ranks: usize,
    gpus: Vec<String>,
    blocks: u32,
    transport: Transport,
    /// The ranks of each node, if they are processes.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    nodes: Vec<Vec<usize>>,
}

impl Fingerprint {
    fn of(placement: &Placement) -> Self {
        let gpus = placement.gpus.iter().map(|gpu| gpu.uuid.clone()).collect();
        let nodes = placement.world.iter().flat_map(|world| world.roster.nodes.clone()).collect();
        Self {
            ranks: placement.ranks,
            gpus,
            blocks: placement.blocks,
            transport: placement.transport,
            nodes,
        }
    }
}

/// Where tuning is kept unless `--tuning` says otherwise.
pub fn usual_path() -> Option<PathBuf> {
    let folder = std::env::var_os("XDG_CONFIG_HOME")
        .map(PathBuf::from)
        .filter(|folder| folder.is_absolute());
    Some(folder.or_else(|| Some(std::env::home_dir()?.join(".config")))?.join("gpulab/tuning.json"))
}

impl Tuning {
    /// Reads a tuning file. One that does not exist yet is empty.
    pub fn load(path: &Path) -> Result<Self> {
        let parse = |text: &str| {
            let document: serde_json::Value = serde_json::from_str(text)?;
            let format = document["format"].as_u64().context("it has no format number")?;
            ensure!(format <= FORMAT.into(), "it has format {format}, from a newer gpulab");
            ensure!(document["tuned"].is_array(), "it is not a tuning file");
            Ok(serde_json::from_value(document)?)
        };
        let read = || match path.try_exists()? && path.metadata()?.len() > 0 {
            true => input::with_text(path, MOST_BYTES, "no tuning is that large", parse),
            false => Ok(Self::default()),
        };
        read().map_err(|cause| {
            let (file, next) = (path.display(), "move it away, or name another with --tuning");
            anyhow!("cannot use the tuning in {file}: {cause:#}; {next}")
        })
    }

    /// The rules that were found for the ranks and buffers of `sweep`, the best first.
    pub fn rules_for(self, sweep: &Sweep) -> Vec<(Collective, DataType, Vec<Rule>)> {
        let holds = |tuned: &Tuned| {
            tuned.fingerprint == Fingerprint::of(&sweep.placement)
                && tuned.buffers.is_none_or(|buffers| buffers == sweep.kind_of_buffers())
        };
        let ours = self.tuned.into_iter().filter(holds).sorted_by_key(|it| it.buffers.is_none());
        ours.map(|tuned| (tuned.collective, tuned.data_type, tuned.rules)).collect()
    }

    /// Adds to the file as it is now, which other runs may have changed since this one began.
    fn save(found: Vec<Tuned>, path: &Path) -> Result<()> {
        let _lock = lock(path).with_context(|| format!("cannot write {}", path.display()))?;
        let mut tuned = Self::load(path)?.tuned;
        for mut new in found {
            let same = |old: &Tuned| {
                (&old.fingerprint, old.collective, old.data_type)
                    == (&new.fingerprint, new.collective, new.data_type)
            };
            let find = |buffers| tuned.iter().position(|old| same(old) && old.buffers == buffers);
            match (find(new.buffers), find(None)) {
                (Some(index), _) => new.add_to(&tuned.remove(index)),
                (None, Some(index)) => new.add_to(&tuned[index]),
                (None, None) => {}
            }
            tuned.push(new);
        }
        let text = serde_json::to_string_pretty(&Self { format: FORMAT, tuned })?;
        Output::open(path, Kind::Tuning)?.write(text + "\n")
    }
}

/// Tunes the sweep's cases, shows the winners, and adds them to the file at `path`.
pub fn run(sweep: &Sweep, path: &Path, session: &mut Session) -> Result<()> {
    if sweep.placement.leads() {
        // A file that cannot be added to is refused before the time is spent.
        Tuning::load(path)?;
    }
    let mut entries = Vec::<Entry>::new();
    let job = Job::Tune(sweep.clone());
    let outcome = sweep.placement.work(session, None, &job, |entry| entries.push(entry));
    session.document.results.extend(entries.iter().map(|entry| race::row(entry, sweep)));

    let (ranks, mut found) = (sweep.placement.ranks, Vec::new());
    for (Case { collective, data_type, .. }, entries) in
        &entries.iter().chunk_by(|entry| entry.case.kind())
    {
        let winners = entries
            .filter_map(|e| Some((e.case.bytes(ranks) as u64, e.choice?, e.time_us())))
            .collect_vec();
        let rows = winners.iter().map(|(bytes, choice, time)| {
            let (algorithm, time) =
                (choice.algorithm.iter().join(""), time.map_or("wrong".into(), figure));
            let blocks = if sweep.placement.gpus.is_empty() {
                "-".into()
            } else {
                choice.blocks.to_string()
            };
            vec![size(*bytes), algorithm, choice.method.to_string(), blocks, time]
        });
        session.say(format_args!("\n{collective}, {data_type}"));
        session.say(table::render(["size", "algorithm", "method", "blocks", "µs"], rows, 0));
        let fingerprint = Fingerprint::of(&sweep.placement);
        let rules =
            Tuner::rules(&winners.iter().map(|&(bytes, choice, _)| (bytes, choice)).collect_vec());
        let sizes = winners.iter().map(|&(bytes, ..)| bytes).collect();
        let buffers = Some(sweep.kind_of_buffers());
        found.push(Tuned { fingerprint, collective, data_type, buffers, rules, sizes });
    }
    outcome?;
    if !sweep.settings.check {
        session.say("\nNothing was saved, because -c 0 leaves the results unchecked.");
    } else if entries.iter().all(|entry| entry.time_us().is_some()) {
        if sweep.placement.leads() {
            Tuning::save(found, path)?;
        }
        session.say(format_args!("\nSaved in {}, for `auto` on these ranks.", path.display()));
    } else {
        session.say("\nNothing was saved, because a result was wrong.");
    }
    Ok(())
}
