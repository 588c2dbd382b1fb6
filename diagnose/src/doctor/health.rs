//! The GPUs' counters of errors, read before the load and after it.

use gpulab_results::Severity::{Info, Problem, Warning};
use gpulab_results::{Finding, Severity};
use gpulab_topology::{Counter, Health, Topology};
use itertools::Itertools;

use super::check::{Check, Symptom, each_gpu, gpus_named};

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

pub fn judge(topology: &Topology, before: &[Health], after: &[Health]) -> Vec<Check> {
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
