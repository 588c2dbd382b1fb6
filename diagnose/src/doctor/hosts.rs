//! Several hosts in one text: each is judged alone, and then beside the others.

use gpulab_results::view::counted;
use gpulab_results::{Finding, Severity};
use gpulab_topology::{Gpu, NvLinks, Origin};
use itertools::Itertools;

use super::Machine;

/// Says whose finding it is, where there are several hosts.
pub fn of_host(machine: &Machine, finding: Finding) -> Finding {
    match &machine.name {
        Some(name) => Finding { message: format!("On {name}, {}", finding.message), ..finding },
        None => finding,
    }
}

/// The hosts that have less than another with the same kind of GPU.
pub fn unlike<'a>(machines: impl Iterator<Item = &'a Machine> + Clone) -> Vec<Finding> {
    let links = |gpu: &Gpu| gpu.nvlink.as_ref().map_or(0, NvLinks::count);
    let size = |machine: &Machine| {
        let gpus = &machine.topology.gpus;
        (gpus.len(), gpus.iter().map(links).sum::<u32>())
    };
    // Only like sources show the same things, and a text that is cut short shows less than there is.
    let whole = machines.filter(|machine| machine.topology.warnings.is_empty());
    fn kind(machine: &Machine) -> (Origin, Option<&str>) {
        (machine.topology.origin, machine.topology.gpus.first().map(|gpu| &*gpu.name))
    }
    let best = whole.clone().into_grouping_map_by(|it| kind(it)).max_by_key(|_, it| size(it));
    let judge = |machine: &Machine| {
        let other = best[&kind(machine)];
        let ((gpus, up), (most_gpus, most_up)) = (size(machine), size(other));
        let message = format!(
            "{} NVLinks are up on {}, where {} has {most_up} on {most_gpus}. If they were built \
             alike, look for Xid errors in this one's dmesg.",
            up,
            counted(gpus, "GPU"),
            other.name.as_deref()?
        );
        let severity = if gpus == most_gpus { Severity::Problem } else { Severity::Warning };
        let finding = Finding::new(severity, "host-unlike", message);
        ((gpus, up) < (most_gpus, most_up)).then(|| of_host(machine, finding))
    };
    whole.filter_map(judge).collect()
}
