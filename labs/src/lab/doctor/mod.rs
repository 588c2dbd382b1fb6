//! `gpulab doctor`: what is wrong with a node, with the evidence and a fix.

mod check;
mod expect;
mod health;
mod hosts;
mod load;
mod measured;
mod nvlink;
mod pcie;
mod peers;
mod software;
mod source;
mod state;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use check::Check;
use gpulab_topology::Topology;
pub use hosts::{of_host, unlike};
use itertools::Itertools;
pub use load::{Job, work};
pub use source::{Machine, read};

use crate::lab::topology::{self, TopoArgs, view};
use crate::results::{Finding, Severity};
use crate::session::Session;
use crate::table;

#[derive(Debug, clap::Args)]
#[command(after_help = "The exit status is 1 if there is a problem.\n\n\
    Examples:\n  gpulab doctor\n  gpulab doctor --expect hgx-h100\n  \
    gpulab doctor --topo nccl-topology.xml")]
pub struct Args {
    #[command(flatten)]
    machine: TopoArgs,
    /// Fail on anything less than this: a preset, or the results of a sound machine
    #[arg(long, value_name = "PRESET|RESULT.json")]
    expect: Option<PathBuf>,
}

pub fn run(args: &Args, session: &mut Session) -> Result<()> {
    let expected = args.expect.as_deref().map(|path| expected(path, &args.machine)).transpose()?;
    let (mut tried, mut outcome) = (Vec::new(), Ok(()));
    let machines = if let Some(path) = &args.machine.topo {
        let machines = source::open(path, args.machine.gpu)
            .with_context(|| format!("cannot use --topo {}", path.display()))?;
        topology::record(session, &machines[0].topology)?;
        machines
    } else {
        let gpu = args.machine.gpu.filter(|_| expected.is_none());
        let (mut topology, cuda) = TopoArgs { topo: None, gpu }.load_or_survey(session)?;
        tried.push(software::driver(&cuda));
        // What was found before a failure is reported all the same.
        outcome = cuda.and_then(|()| try_out(session, &mut topology, &mut tried));
        let gpus = session.document.machine.cuda.iter().flat_map(|cuda| &cuda.gpus);
        let memory = gpus.map(|gpu| gpu.memory_bytes as u64).collect();
        vec![Machine { name: None, topology, memory, rows: session.document.results.clone() }]
    };

    let mut findings = Vec::new();
    for machine in &machines {
        let mut checks = read_off(&machine.topology);
        checks.append(&mut tried);
        checks.extend(expected.iter().flat_map(|expected| expect::checks(machine, expected)));
        let name = machine.name.iter().map(|name| format!("\n{name}: ")).join("");
        session.say(format_args!("{name}{}", view::heading(&machine.topology)));
        let rows = checks.iter().map(|check| vec![check.name.into(), check.summary()]);
        session.say(table::render(["check", "result"], rows, 2));
        let found = gather(&machine.topology, checks);
        findings.extend(found.into_iter().map(|finding| of_host(machine, finding)));
    }
    findings.extend(unlike(machines.iter()));
    let conclusion = conclusion(&findings);
    for finding in findings {
        session.say("");
        session.find(finding);
    }
    outcome.map(|()| session.say(format_args!("\n{conclusion}")))
}

/// The machine that `--expect` names. Without `--topo`, `--gpu` can only be about this one.
fn expected(path: &Path, machine: &TopoArgs) -> Result<Machine> {
    let found = source::open(path, machine.gpu.filter(|_| machine.topo.is_none()));
    let only = |found: Vec<_>| {
        found.into_iter().exactly_one().map_err(|_| anyhow!("it describes several machines"))
    };
    found.and_then(only).with_context(|| format!("cannot use --expect {}", path.display()))
}

/// The names of the checks that a topology alone is enough for.
pub fn checkable(topology: &Topology) -> Vec<&'static str> {
    read_off(topology).iter().filter(|check| check.was_made()).map(|check| check.name).collect()
}

/// All that can be told from a topology alone, the worst first.
pub fn judge(topology: &Topology) -> Vec<Finding> {
    gather(topology, read_off(topology))
}

/// The checks that need no GPU.
fn read_off(topology: &Topology) -> Vec<Check> {
    let checks: [fn(&Topology) -> Check; 10] = [
        pcie::links,
        pcie::nics,
        nvlink::links,
        state::siblings,
        peers::routes,
        peers::access,
        peers::iommu,
        peers::acs,
        state::fabric,
        state::mig,
    ];
    checks.iter().filter(|_| !topology.gpus.is_empty()).map(|check| check(topology)).collect()
}

/// The checks that put this machine to work. The riskiest, which a bad link can hang, come last.
fn try_out(session: &mut Session, topology: &mut Topology, checks: &mut Vec<Check>) -> Result<()> {
    checks.push(software::shared_memory(topology.gpus.len()));
    checks.push(software::nccl(session)?);
    let watcher = health::Watcher::start();
    let outcome = put_to_work(session, topology, checks);
    // The counters matter most where the load has failed.
    checks.extend(watcher.finish(topology));
    outcome
}

fn put_to_work(session: &mut Session, node: &mut Topology, checks: &mut Vec<Check>) -> Result<()> {
    checks.push(load::observe(session, node)?);
    topology::record(session, node)?;
    measured::links(session, node, checks)
}

fn gather(topology: &Topology, checks: Vec<Check>) -> Vec<Finding> {
    let mut findings: Vec<_> = checks.into_iter().flat_map(Check::into_findings).collect();
    findings.extend(topology::warnings(topology));
    findings.sort_by_key(|finding| std::cmp::Reverse(finding.severity));
    findings
}

fn conclusion(findings: &[Finding]) -> String {
    let count = |severity| findings.iter().filter(|finding| finding.severity == severity).count();
    match (count(Severity::Problem), count(Severity::Warning)) {
        (0, 0) => "No problem in what could be checked.".into(),
        (0, warnings) => format!("No problem, and {}.", view::counted(warnings, "warning")),
        (problems, _) => format!("{} found.", view::counted(problems, "problem")),
    }
}
