//! A race's results in the layout of nccl-tests, for the parsers that people already have.

use std::fmt::Write;

use gpulab_collectives::Collective;
use itertools::Itertools;

use super::job::{Entry, Finish, Sweep};
use crate::race::{Case, Outcome};

/// One whole run's output for each collective and variant.
pub fn render(entries: &[Entry], sweep: &Sweep) -> String {
    let ran = entries.iter().filter(|entry| matches!(entry.finish, Finish::Ran(_))).collect_vec();
    let key = |entry: &Entry| (entry.case.collective, entry.variant.clone());
    let mut runs = ran.iter().copied().into_group_map_by(|entry| key(entry));
    let mut text = String::new();
    for key in ran.iter().map(|entry| key(entry)).unique() {
        // Writing to a string cannot fail.
        _ = run(&mut text, &key, &runs.remove(&key).unwrap_or_default(), sweep);
    }
    text
}

fn run(
    out: &mut String,
    (collective, variant): &(Collective, String),
    entries: &[&Entry],
    sweep: &Sweep,
) -> std::fmt::Result {
    let Sweep { placement, settings, .. } = sweep;
    let program = match collective {
        Collective::AllToAll => "alltoall".into(),
        Collective::SendRecv => "sendrecv".into(),
        _ => collective.to_string().replace('-', "_"),
    };
    let sizes = entries.iter().map(|entry| entry.case.bytes(placement.ranks));
    let (least, most) = sizes.minmax().into_option().unwrap_or_default();
    writeln!(
        out,
        "# gpulab {} variant {variant} source {}",
        env!("CARGO_PKG_VERSION"),
        placement.source()
    )?;
    writeln!(out, "# Collective test starting: {program}_perf")?;
    writeln!(
        out,
        "# nThread {} nGpus 1 minBytes {least} maxBytes {most} warmup iters: {} agg iters: 1 validation: {} graph: {}",
        if placement.world.is_some() { 1 } else { placement.ranks },
        settings.warm_ups,
        u8::from(settings.check),
        if settings.graph && !placement.gpus.is_empty() { settings.samples } else { 0 },
    )?;
    writeln!(out, "#\n# Using devices")?;
    for rank in 0..placement.ranks {
        let (device, address, name) = match placement.gpus.get(rank) {
            Some(gpu) => {
                (gpu.ordinal, gpu.pci.split('.').next().unwrap_or_default(), gpu.name.as_str())
            }
            None => (0, "0000:00:00", "CPU thread"),
        };
        let member = placement.world.as_ref().map(|world| &world.roster.members[rank]);
        let (pid, host) = member.map_or((std::process::id(), "localhost"), |it| (it.pid, &it.host));
        writeln!(
            out,
            "#  Rank {rank:2} Group  0 Pid {pid:6} on {host:>10} device {device:2} [{address}] {name}"
        )?;
    }
    writeln!(out, "#\n#{:62}out-of-place{:23}in-place", "", "")?;
    let both = |cells: [&str; 4]| {
        format!("  {:>7}  {:>6}  {:>6}  {:>6}", cells[0], cells[1], cells[2], cells[3]).repeat(2)
    };
    let names = both(["time", "algbw", "busbw", "#wrong"]);
    writeln!(
        out,
        "#{:>11}  {:>12}  {:>8}  {:>6}  {:>6}{names}",
        "size", "count", "type", "redop", "root"
    )?;
    let units = both(["(us)", "(GB/s)", "(GB/s)", ""]);
    writeln!(out, "#{:>11}  {:>12}{:26}{}", "(B)", "(elements)", "", units.trim_end())?;

    let (mut bus_rates, mut failed) = (Vec::new(), 0);
    let by_case = entries
        .iter()
        .map(|entry| (entry.case, &entry.finish))
        .collect::<std::collections::HashMap<_, _>>();
    for case in entries.iter().map(|entry| Case { in_place: false, ..entry.case }).unique() {
        let bytes = case.bytes(placement.ranks);
        let reduces = collective.reduces() || *collective == Collective::SendRecv;
        let operator = if reduces { case.operator.to_string() } else { "none".into() };
        let root = if collective.has_root() { case.root as i64 } else { -1 };
        write!(
            out,
            "{bytes:12}  {:12}  {:>8}  {operator:>6}  {root:6}",
            case.count,
            case.data_type.to_string()
        )?;
        for in_place in [false, true] {
            // A parser expects numbers, so a call that was not timed shows zeros and no check.
            let (time, rate, wrong) = match by_case.get(&Case { in_place, ..case }) {
                Some(Finish::Ran(Outcome::Timed(timing))) => {
                    let rate = timing.gb_per_s(bytes as u64);
                    bus_rates.push(rate * collective.bus_factor(placement.ranks));
                    (timing.median_us, rate, settings.check.then_some(0))
                }
                Some(Finish::Ran(Outcome::Wrong(count))) => {
                    failed += 1;
                    (0.0, 0.0, Some(*count))
                }
                _ => (0.0, 0.0, None),
            };
            let (bus, wrong) = (
                rate * collective.bus_factor(placement.ranks),
                wrong.map_or("N/A".into(), |n| n.to_string()),
            );
            write!(
                out,
                "  {}  {}  {}  {wrong:>6}",
                fitted(time, 7),
                fitted(rate, 6),
                fitted(bus, 6)
            )?;
        }
        writeln!(out)?;
    }
    writeln!(
        out,
        "# Out of bounds values : {failed} {}",
        if failed == 0 { "OK" } else { "FAILED" }
    )?;
    let mean = bus_rates.iter().fold(0.0, |mean, rate| mean + rate / bus_rates.len() as f64);
    writeln!(out, "# Avg bus bandwidth    : {mean:.4}")?;
    writeln!(out, "#\n# Collective test concluded: {program}_perf")
}

/// A number with as many of two decimals as fit.
fn fitted(value: f64, width: usize) -> String {
    let forms = [2, 1, 0].map(|decimals| format!("{value:width$.decimals$}"));
    forms
        .into_iter()
        .find(|text| text.len() <= width)
        .unwrap_or_else(|| format!("{value:width$.1e}"))
}
