//! What a node has, as rows, so that having less is judged as being slower is.

use gpulab_results::{Row, Source, Stored, view};
use gpulab_topology::Topology;
use serde::Deserialize;

/// The `lab` of these rows.
pub const LAB: &str = "hardware";

pub fn rows(run: &Stored) -> Vec<Row> {
    let row = |case: &str, of: &str, value: f64, unit: &str| Row {
        spread: Some(0.0),
        ..Row::new(LAB, case, of, Source::Gpu).valued(value, unit)
    };
    let usable = run.machine["gpus"].as_array().map_or(&[][..], |gpus| gpus);
    let node = Topology::deserialize(&run.topology).unwrap_or_default();
    let counts = [("of the node", node.gpus.len()), ("that CUDA can use", usable.len())];
    let counts = counts.into_iter().filter(|&(_, count)| count > 0);
    let mut rows = Vec::from_iter(counts.map(|(of, count)| row("GPUs", of, count as f64, "GPUs")));
    for (index, gpu) in node.gpus.iter().enumerate() {
        let memory = gpu.ordinal.and_then(|it| usable.get(it)?["memory_bytes"].as_f64());
        let figures = [
            ("NVLinks", gpu.nvlink.as_ref().map(|links| links.count().into()), "links"),
            ("PCIe width", gpu.pcie.busy().width.map(f64::from), "lanes"),
            ("memory", memory.map(|bytes| (bytes / 1e9).round()), "GB"),
        ];
        let name = view::name(&node, index);
        rows.extend(
            figures.into_iter().filter_map(|(case, it, unit)| Some(row(case, &name, it?, unit))),
        );
    }
    rows
}
