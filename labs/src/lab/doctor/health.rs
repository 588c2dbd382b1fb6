//! The GPUs' counters of errors, read before the load and after it.

use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Duration;

use gpulab_topology::{Counter, Health, Monitor, Topology};
use itertools::Itertools;

use super::check::{Check, Symptom, each_gpu, gpus_named};
use crate::results::Finding;
use crate::results::Severity::{self, Info, Problem, Warning};

/// How long NVML may take over one reading.
const TIMEOUT: Duration = Duration::from_secs(20);

/// A counter, and how much it matters if it grows or is above zero from the start.
struct Rule {
    counter: Counter,
    what: &'static str,
    growing: Severity,
    standing: Option<Severity>,
}

/// One line of the doctor's table.
struct Group {
    name: &'static str,
    code: &'static str,
    fix: &'static str,
    rules: &'static [Rule],
}

const fn rule(
    counter: Counter,
    what: &'static str,
    growing: Severity,
    standing: Option<Severity>,
) -> Rule {
    Rule { counter, what, growing, standing }
}

const GROUPS: [Group; 4] = [
    Group {
        name: "ECC errors",
        code: "ecc-errors",
        fix: "See `nvidia-smi -q -d ECC`; reset the GPU, and have it replaced if they come back",
        rules: &[
            rule(Counter::EccUncorrected, "uncorrected ECC errors", Problem, Some(Warning)),
            rule(Counter::EccCorrected, "corrected ECC errors", Warning, None),
        ],
    },
    Group {
        name: "remapped rows",
        code: "rows-remapped",
        fix: "See `nvidia-smi -q -d ROW_REMAPPER`; a reset completes a remapping, and a GPU whose \
              remapping failed must be replaced",
        rules: &[
            rule(Counter::RemappedRows, "remapped rows", Problem, Some(Info)),
            rule(Counter::RemapPending, "remappings that wait for a reset", Problem, Some(Warning)),
            rule(Counter::RemapFailed, "failed remappings", Problem, Some(Problem)),
        ],
    },
    Group {
        name: "NVLink errors",
        code: "nvlink-errors",
        fix: "Find the link with `nvidia-smi nvlink -e`, and reseat its bridge or module",
        rules: &[
            rule(Counter::NvLinkCrc, "NVLink CRC errors", Warning, None),
            rule(Counter::NvLinkReplays, "NVLink replays", Warning, None),
            rule(Counter::NvLinkRecoveries, "NVLink recoveries", Problem, None),
        ],
    },
    Group {
        name: "PCIe replays",
        code: "pcie-replays",
        fix: "Reseat the card and any riser, and look for AER errors in dmesg",
        rules: &[rule(Counter::PcieReplays, "PCIe replays", Warning, None)],
    },
];

/// Reads NVML on a thread of its own. Xid events reach only a process that listens throughout, which
/// no worker does, and a sick driver can hang whoever asks it.
pub struct Watcher {
    ask: Sender<()>,
    answers: Receiver<Vec<Health>>,
    before: Option<Vec<Health>>,
}

impl Watcher {
    /// Takes the first reading.
    pub fn start() -> Self {
        let ((ask, asked), (answer, answers)) = (channel(), channel());
        std::thread::spawn(move || {
            let Some(monitor) = Monitor::open() else { return };
            let watch = monitor.watch();
            _ = answer.send(watch.read());
            let last = asked.recv().map(|()| watch.read());
            // NVML is shut down first, so that the program does not end in the middle of that.
            drop(watch);
            drop(monitor);
            _ = last.map(|last| answer.send(last));
        });
        Self { before: answers.recv_timeout(TIMEOUT).ok(), ask, answers }
    }

    /// Takes the second, and judges the two.
    pub fn finish(self, topology: &Topology) -> Vec<Check> {
        const NAME: &str = "error counters";
        let Some(before) = self.before else { return vec![Check::skipped(NAME, "it takes NVML")] };
        _ = self.ask.send(());
        match self.answers.recv_timeout(TIMEOUT) {
            Ok(after) => judge(topology, &before, &after),
            Err(_) => {
                let message = "NVML answered before the load, but not after it. Look in dmesg.";
                vec![Check::made(NAME, [Finding::new(Problem, "nvml-hangs", message)])]
            }
        }
    }
}

fn judge(topology: &Topology, before: &[Health], after: &[Health]) -> Vec<Check> {
    let of = |readings: &[Health], gpu: usize| {
        let uuid = topology.gpus[gpu].uuid.as_ref();
        readings.iter().find(|it| Some(&it.uuid) == uuid).cloned().unwrap_or_default()
    };
    let gpus = (0..topology.gpus.len()).map(|gpu| [of(before, gpu), of(after, gpu)]).collect_vec();
    let counts = |gpu: usize, rule: &Rule| {
        let [before, after] = gpus[gpu].each_ref().map(|it| it.counts.get(&rule.counter).copied());
        before.zip(after)
    };
    let check = |name, findings: Vec<Finding>, is_read: &dyn Fn(usize) -> bool| {
        let unread = (0..gpus.len()).filter(|&gpu| !is_read(gpu)).collect_vec();
        if unread.is_empty() || findings.iter().any(|finding| finding.severity > Info) {
            return Check::made(name, findings);
        }
        Check::skipped(name, format!("NVML gives none for {}", gpus_named(topology, &unread)))
    };
    let group = |group: &Group| {
        let findings = each_gpu(topology, |gpu| {
            group.rules.iter().filter_map(move |rule| symptom(group, rule, counts(gpu, rule)?))
        });
        check(group.name, findings, &|gpu| counts(gpu, &group.rules[0]).is_some())
    };
    let xids = each_gpu(topology, |gpu| {
        let raised = gpus[gpu].iter().filter_map(|it| it.xids.as_ref()).flatten().join(", ");
        let evidence = format!("the driver raised Xid {raised} under load");
        let fix = "Find the line in dmesg, and its number in NVIDIA's catalogue of Xid errors";
        (!raised.is_empty()).then(|| Symptom::new(Problem, "xid", evidence, fix))
    });
    let xids = check("Xid events", xids, &|gpu| gpus[gpu][1].xids.is_some());
    GROUPS.iter().map(group).chain([xids]).collect()
}

fn symptom(group: &Group, rule: &Rule, (before, after): (u64, u64)) -> Option<Symptom> {
    let (severity, evidence) = if after > before {
        (rule.growing, format!("{} grew from {before} to {after} under load", rule.what))
    } else {
        let severity = rule.standing.filter(|_| after > 0)?;
        (severity, format!("{}: {after}, from before this run", rule.what))
    };
    Some(Symptom::new(severity, group.code, evidence, group.fix))
}
