//! `gpulab explain`: reads other tools' logs, and says whether their figures are normal.
//!
//! [`read`] turns text into values, the other modules turn those into a [`Report`], and only this
//! one prints.

mod accuracy;
mod candidates;
mod cases;
mod cause;
mod copies;
mod expect;
mod faults;
mod identify;
mod known;
mod lessons;
mod links;
mod measured;
mod network;
mod oddities;
mod read;
mod readings;
mod report;
mod shape;
mod sweep;
mod together;
mod transports;
mod verdict;
mod wiring;

use std::collections::HashSet;
use std::path::PathBuf;

use anyhow::{Context, Result};
use gpulab_collectives::Collective;
use gpulab_topology::Topology;
use itertools::Itertools;
use strum::VariantNames;

pub use self::measured::Measured;
use self::read::Log;
use self::report::{Part, Report, casts_doubt};
use self::together::File;
use self::wiring::Examined;
use crate::lab::doctor::Machine;
use crate::lab::predict::MachineArgs;
use crate::lab::topology;
use crate::results::Severity;
use crate::session::Session;

const EXAMPLES: &str = "Examples:
  gpulab explain all_reduce.log
  gpulab explain two-nodes.log --nics 4 --nic-gbps 100
  gpulab explain all_reduce.log topo.txt lspci.txt
  nvidia-smi nvlink -s | gpulab explain -
  gpulab explain --accuracy logs/*.txt";

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Output of nccl-tests, nvbandwidth, p2pBandwidthLatencyTest, nvidia-smi, lspci, gpulab or
    /// any program that uses NCCL; `-` is standard input
    #[arg(required = true, value_name = "LOG")]
    logs: Vec<PathBuf>,
    #[command(flatten)]
    machine: MachineArgs,
    /// The collective, if the log does not show it
    #[arg(long, value_name = "NAME", value_parser = collective)]
    collective: Option<Collective>,
    /// How many ranks there were, if the log does not list them all
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    ranks: Option<u32>,
    /// How many nodes there were, if the log does not list them all
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    nodes: Option<u32>,
    /// Judge the model instead: its error on nccl-tests logs, or on results of `gpulab collective`
    #[arg(long)]
    accuracy: bool,
}

fn collective(name: &str) -> Result<Collective, String> {
    name.replace('_', "-").parse().map_err(|_| format!("try {}", Collective::VARIANTS.join(", ")))
}

/// What is known besides a run's own log.
#[derive(Clone, Copy)]
struct Given<'a> {
    args: &'a Args,
    /// The machine that `--topo` names, which the run must fit.
    node: Option<&'a Topology>,
    /// The machine that the files or `--topo` describe, which it may.
    described: Option<&'a Examined>,
    /// Whether something else in its file is amiss.
    doubted: bool,
}

pub fn run(args: &Args, session: &mut Session) -> Result<()> {
    let node = args.machine.load(session)?;
    let given = Given { args, node: node.as_ref(), described: None, doubted: false };
    let mut report = Report::default();
    if args.accuracy {
        let outcome = accuracy::judge(given, &mut report);
        show(report, session);
        return outcome;
    }
    // What cannot be explained must not keep the rest from being read.
    let (mut files, mut errors): (Vec<_>, Vec<_>) =
        args.logs.iter().map(|path| File::open(path)).partition_result();
    let shared = together::join(&mut files, args.machine.topo.gpu);
    let machines = shared.iter().chain(files.iter().flat_map(|file| &file.machines)).collect_vec();
    let is_quiet = |log: &Log| {
        log.sweeps.is_empty()
            && log.copies.is_empty()
            && !log.recorded.iter().flatten().any(casts_doubt)
    };
    let alone = errors.is_empty() && files.iter().all(|it| is_quiet(&it.log) && it.error.is_none());
    wiring::explain(&machines, alone, &mut report);
    if let Some(first) = machines.first().filter(|_| node.is_none()) {
        topology::record(session, &first.machine.topology)?;
    }
    let named =
        node.clone().map(|topology| Examined::new(Machine { topology, ..Machine::default() }));
    let problems =
        named.iter().flat_map(|it| &it.findings).filter(|it| it.severity == Severity::Problem);
    report.once(problems.cloned());

    for file in &files {
        if args.logs.len() > 1 && file.log.has_runs() {
            report.say(format_args!("\n== {}", file.path.display()));
        }
        let own = file.machines.iter().exactly_one().ok();
        let described = own.or(shared.as_ref()).or(named.as_ref());
        errors.extend(explain(file, Given { described, ..given }, &mut report).err());
    }
    show(report, session);
    errors.into_iter().next().map_or(Ok(()), Err)
}

fn explain(file: &File, given: Given, report: &mut Report) -> Result<()> {
    let (log, mut findings) = (&file.log, file.losses()?);
    findings.extend(faults::separate_jobs(&log.sweeps));
    findings.extend(log.recorded.iter().flatten().cloned());
    let given = Given { doubted: findings.iter().any(casts_doubt), ..given };
    let sweeps = log.sweeps.iter().map(|it| sweep::explain(it, given, report));
    let mut outcomes = sweeps.collect_vec();
    // The lines of error that come with a matrix are read as a run of their own.
    let bare = log.sweeps.iter().filter(|sweep| sweep.is_bare());
    let doubted = given.doubted || bare.flat_map(faults::of).any(|it| casts_doubt(&it));
    outcomes.extend(
        log.copies.iter().map(|it| copies::explain(it, Given { doubted, ..given }, report)),
    );
    report.once(findings);
    let outcome: Result<()> = outcomes.into_iter().collect();
    outcome.with_context(|| format!("cannot explain {}", file.path.display()))
}

fn show(report: Report, session: &mut Session) {
    let earlier = session.document.findings.iter();
    let mut said: HashSet<_> = earlier.map(|finding| finding.message.clone()).collect();
    let mut codes = HashSet::new();
    for part in report.parts {
        match part {
            Part::Text(text) => session.say(text),
            Part::Once(finding) if said.contains(&finding.message) => {}
            Part::Lesson(finding) if codes.contains(&finding.code) => {}
            Part::Finding(finding) | Part::Once(finding) | Part::Lesson(finding) => {
                said.insert(finding.message.clone());
                codes.insert(finding.code.clone());
                session.find(finding);
            }
        }
    }
    session.document.results.extend(report.rows);
}

pub fn median(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let sorted = values.into_iter().sorted_by(f64::total_cmp).collect_vec();
    Some((sorted.get(sorted.len() / 2)? + sorted[(sorted.len() - 1) / 2]) / 2.0)
}
