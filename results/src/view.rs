//! A topology in words and tables: GPUs, the matrix and NVLinks.

use gpulab_topology::{FarEnd, Gpu, Node, Origin, PcieMode, Topology};
use itertools::Itertools;

use crate::{table, units};

/// A wider matrix would not fit a screen.
pub const WIDEST_MATRIX: usize = 16;

const UNKNOWN: &str = "unknown";

/// How many GPUs there are, and who says so.
pub fn heading(topology: &Topology) -> String {
    let source = match topology.origin {
        Origin::Probe => "as probed",
        Origin::Preset => "from a preset",
        Origin::NcclXml => "imported from NCCL's XML",
        Origin::NvlinkStatus => "imported from nvidia-smi nvlink -s",
        Origin::Lspci => "imported from lspci",
        _ => "imported from a matrix",
    };
    let driver = topology.driver.iter().map(|version| format!(", driver {version}")).join("");
    let vm = if topology.virtual_machine { ", in a virtual machine" } else { "" };
    let gpus = counted(topology.gpus.len(), "GPU");
    format!("{gpus} {source}{driver}{vm}.")
}

/// What every table of rates here must say of them.
pub const CEILINGS: &str = "Rates are one-way ceilings, not measurements.";

/// A row for each GPU, without the columns of which nothing is known.
pub fn gpus(topology: &Topology) -> String {
    let mode = |mode: PcieMode| (mode != PcieMode::default()).then(|| mode.to_string());
    let probed = topology.origin == Origin::Probe;
    let header =
        ["", "name", "address", "CUDA", "NUMA", "PCIe now", "at best", "NVLinks", "host GB/s"];
    let rows = topology.gpus.iter().enumerate().map(|(index, gpu)| {
        let host = topology.host_route(index).ceiling().map(units::figure);
        [
            Some(name(topology, index)),
            Some(gpu.name.trim_start_matches("NVIDIA ").into()),
            gpu.pci.map(|pci| pci.to_string()),
            probed.then(|| gpu.ordinal.map_or("hidden".into(), |ordinal| ordinal.to_string())),
            topology.numa(index).numa.map(|numa| numa.to_string()),
            mode(gpu.pcie.current),
            mode(gpu.pcie.max),
            Some(gpu.nvlink.as_ref().map_or(UNKNOWN.into(), |links| links.count().to_string())),
            if gpu.integrated { Some("integrated".into()) } else { host },
        ]
    });
    let rows = rows.collect_vec();
    let shown = (0..header.len())
        .filter(|&column| rows.iter().any(|row| row[column].is_some()))
        .collect_vec();
    let cells = |row: &[Option<String>; 9]| {
        shown.iter().map(|&column| row[column].as_deref().unwrap_or(UNKNOWN).into()).collect()
    };
    let words = shown.iter().filter(|&&column| column < 7).count();
    table::render(shown.iter().map(|&column| header[column]), rows.iter().map(cells), words)
}

/// The matrix that `nvidia-smi topo -m` prints, for the GPUs.
pub fn matrix(topology: &Topology) -> String {
    let count = topology.gpus.len();
    if count > WIDEST_MATRIX {
        return format!("  {count} columns do not fit a screen; --json has them under `paths`.");
    }
    let names = (0..count).map(|gpu| name(topology, gpu));
    let rows = names.clone().zip(&topology.paths).map(|(name, row)| {
        std::iter::once(name).chain(row.iter().map(ToString::to_string)).collect()
    });
    table::render(std::iter::once(String::new()).chain(names), rows, count + 1)
}

/// Each GPU's links: their state, rate and far ends. Nothing if no GPU has any.
pub fn nvlinks(topology: &Topology) -> Option<String> {
    let row = |(index, gpu): (usize, &Gpu)| {
        let links = gpu.nvlink.as_ref().filter(|it| it.count() > 0 || !it.inactive.is_empty())?;
        let rates = links.active.iter().map(|bundle| rate(bundle.gbps)).unique().join(", ");
        let ends = links.active.iter().chunk_by(|bundle| end(topology, bundle.to));
        let ends = ends.into_iter().map(|(end, bundles)| {
            format!("{} to {end}", bundles.map(|bundle| bundle.count).join("+"))
        });
        let total = links.gbps_to(|_| true).filter(|_| links.count() > 0);
        Some(vec![
            name(topology, index),
            if links.count() == 0 { "none".into() } else { ends.take(WIDEST_MATRIX).join(", ") },
            if links.inactive.is_empty() {
                "none".into()
            } else {
                ranges(links.inactive.iter().map(|&link| link as usize))
            },
            links.count().to_string(),
            rates,
            if links.count() == 0 { String::new() } else { rate(total) },
        ])
    };
    let rows = topology.gpus.iter().enumerate().filter_map(row).collect_vec();
    let header = ["", "far ends", "down", "up", "GB/s each", "in all"];
    (!rows.is_empty()).then(|| table::render(header, rows, 3))
}

fn end(topology: &Topology, end: FarEnd) -> String {
    match end {
        FarEnd::Gpu(peer) => name(topology, peer),
        FarEnd::Switch(_) => "NVSwitch".into(),
        FarEnd::Cpu => "the CPU".into(),
        FarEnd::OtherGpu => "unlisted GPUs".into(),
        _ => UNKNOWN.into(),
    }
}

/// What to call a GPU.
pub fn name(topology: &Topology, gpu: usize) -> String {
    topology.label(Node::Gpu(gpu))
}

/// The number in a GPU's name.
pub fn number(topology: &Topology, gpu: usize) -> usize {
    topology.gpus[gpu].number.unwrap_or(gpu)
}

/// A rate, without its unit.
pub fn rate(gbps: Option<f64>) -> String {
    gbps.map_or(UNKNOWN.into(), units::figure)
}

/// A number of things, such as `1 GPU` or `8 GPUs`.
pub fn counted(count: usize, thing: &str) -> String {
    format!("{count} {thing}{}", if count == 1 { "" } else { "s" })
}

/// Rising numbers as a list such as `0-3,6`.
pub fn ranges(numbers: impl IntoIterator<Item = usize>) -> String {
    let runs = numbers.into_iter().map(|number| (number, number)).coalesce(|run, next| {
        if run.1 + 1 == next.0 { Ok((run.0, next.1)) } else { Err((run, next)) }
    });
    runs.map(|(a, b)| if a == b { a.to_string() } else { format!("{a}-{b}") }).join(",")
}
