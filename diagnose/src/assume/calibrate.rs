//! `--calibrate`: the model's constants, from measurements of the user's own links.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use gpulab_results::{Finding, Key, Row, Severity, Source, Status, median};
use gpulab_schedule::model::Constants;

use super::Measured;

/// Kernels' copies with both directions busy are what a collective does. Failing those, one way.
const PAIR_CASES: [&str; 2] =
    ["device_to_device_bidirectional_memcpy_write_sm", "device_to_device_memcpy_write_sm"];
const HOST_CASES: [&str; 2] =
    ["host_to_all_bidirectional_memcpy_sm", "host_to_device_bidirectional_memcpy_sm"];
const FLAG_CASE: &str = "flag_round_trip_sm";

#[derive(Clone, Copy, PartialEq)]
enum Way {
    NvLink,
    Pcie,
    Host,
    Memory,
}

/// Replaces the constants that the file measured, and says which.
pub fn apply(path: &Path, constants: &mut Constants) -> Result<Finding> {
    let file = Measured::open(path).context("cannot calibrate")?;
    let media = [
        (Way::NvLink, "NVLink", &mut constants.nvlink, PAIR_CASES),
        (Way::Pcie, "PCIe", &mut constants.pcie, PAIR_CASES),
        (Way::Host, "host memory", &mut constants.host, HOST_CASES),
        (Way::Memory, "the GPU's own memory", &mut constants.memory, PAIR_CASES),
    ];
    let mut taken = Vec::new();
    for (wanted, name, medium, cases) in media {
        let rows = |case: &'static str| {
            let measured = |row: &&Row| row.case == case && row.status == Status::Ok;
            let rows = file.results.iter().filter(measured).collect::<Vec<_>>();
            rows.into_iter().filter(|row| way(&file, row) == Some(wanted))
        };
        let share =
            |row: &Row| Some(row.value? / row.ceiling?).filter(|s| (1e-3..=1.5).contains(s));
        if let Some(efficiency) = cases.iter().find_map(|case| median(rows(case).filter_map(share)))
        {
            medium.efficiency = efficiency.min(1.0);
            taken.push(format!("{name} reaches {:.0}% of its rate", 100.0 * medium.efficiency));
        }
        let round_trips = rows(FLAG_CASE).filter_map(|row| row.value.filter(|&ns| ns > 0.0));
        if let Some(round_trip_ns) = median(round_trips) {
            medium.hop_us = round_trip_ns / 2e3;
            taken.push(format!("a hop by {name} takes {:.2} µs", medium.hop_us));
        }
    }
    ensure!(
        !taken.is_empty(),
        "cannot calibrate: {} has no kernel copies or flag round trips measured on GPUs; \
         make it with `gpulab p2p --json FILE` or `gpulab dma --json FILE`",
        path.display()
    );
    let message = format!("Calibrated from {}: {}.", path.display(), taken.join("; "));
    Ok(Finding::new(Severity::Info, "calibrated", message))
}

/// What a row's data crossed. Ranks that share a GPU say nothing of its links.
fn way(file: &Measured, row: &Row) -> Option<Way> {
    let text = |key| row.text(key);
    let gpu = |key| {
        let number: usize =
            text(key)?.trim_start_matches(|c: char| !c.is_ascii_digit()).parse().ok()?;
        let by_ordinal = file.topology.gpus.iter().position(|gpu| gpu.ordinal == Some(number));
        Some(by_ordinal.unwrap_or(number))
    };
    match row.source {
        Source::Gpu if row.lab == "dma" => Some(Way::Host),
        _ if text(Key::Route) == Some("staged") => None,
        Source::SharedGpu if row.lab == "p2p" => Some(Way::Memory),
        Source::Gpu => match file.topology.paths.get(gpu(Key::From)?)?.get(gpu(Key::To)?)? {
            gpulab_topology::Path::NvLink(_) => Some(Way::NvLink),
            _ => Some(Way::Pcie),
        },
        _ => None,
    }
}
