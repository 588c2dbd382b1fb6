//! `--scaling`: whether more GPUs pay, by two laws and by a training step's time on several links.

use anyhow::{Result, anyhow};
use gpulab_collectives::model::Cluster;
use gpulab_collectives::model::scaling::{TrainingStep, amdahl, gustafson};
use gpulab_results::units::figure;
use gpulab_results::{Key, Row, Source, table};
use gpulab_schedule::model::by_name::price;
use itertools::Itertools;

use super::{Args, Request};
use crate::session::Session;

/// One-way GB/s of the links that the machine is set beside.
const LINKS: [(&str, f64); 5] =
    [("PCIe 4", 32.0), ("PCIe 5", 64.0), ("A100", 300.0), ("H100", 450.0), ("B200", 900.0)];

pub fn show(
    args: &Args,
    request: &Request,
    (alone_ms, bytes): (f64, u64),
    ranks: usize,
    build: &dyn Fn(usize) -> Result<Cluster>,
    session: &mut Session,
) -> Result<()> {
    let (collective, serial) = (request.collective, args.serial_share.unwrap_or(0.05));
    let usual = if args.link_gbs.is_some() { "auto" } else { "nccl" };
    let name = request.algorithms.first().map_or(usual, String::as_str);
    let counts = (0..).map(|power| 1 << power).take_while(|&gpus| gpus < ranks).chain([ranks]);

    let (mut here, mut elsewhere) = (Vec::new(), Vec::new());
    for gpus in counts {
        let cost = price(&build(gpus)?, name, collective, 0);
        let exchange_ms = match cost {
            _ if gpus == 1 => 0.0,
            Ok(cost) => cost.at(bytes).time_us / 1e3,
            Err(_) if gpus < ranks => continue,
            Err(why) => return Err(anyhow!("{name}: {why}")),
        };
        let step = TrainingStep { alone_ms, gpus, exchange_ms };
        let laws = [amdahl(serial, gpus), gustafson(serial, gpus)];
        let times = [exchange_ms, step.time_ms(), step.overlapped_ms(), step.speed_up()];
        let figures = times.into_iter().chain(laws).map(figure);
        here.push([gpus.to_string()].into_iter().chain(figures).collect());

        let row = Row::new("scaling", collective, name, Source::Model);
        let time_us = Some(step.time_ms() * 1e3);
        let row = Row { ranks: Some(gpus), bytes: Some(bytes), time_us, ..row }
            .valued(step.speed_up(), "x")
            .with(Key::ExchangeUs, exchange_ms * 1e3)
            .with(Key::OverlappedUs, step.overlapped_ms() * 1e3)
            .with(Key::Amdahl, laws[0])
            .with(Key::Gustafson, laws[1]);
        session.document.results.push(row);

        let sent = if gpus == 1 { 0.0 } else { collective.bus_factor(gpus) * bytes as f64 };
        let on_link = |(_, gbs): (_, f64)| {
            let step = TrainingStep { exchange_ms: sent / gbs / 1e6, ..step };
            format!("{} ({:.1}x)", figure(step.time_ms()), step.speed_up())
        };
        elsewhere.push([gpus.to_string()].into_iter().chain(LINKS.map(on_link)).collect_vec());
    }

    session.say(format!("\nWith {name}. The two laws take {}% as serial.", figure(100.0 * serial)));
    let header =
        ["GPUs", "exchange ms", "step ms", "overlapped", "speed-up", "Amdahl", "Gustafson"];
    session.say(table::render(header, here, 0));
    session.say("\nThe step's ms and speed-up on ideal links of these GB/s");
    let links = LINKS.map(|(name, gbs)| format!("{name}: {gbs}"));
    session.say(table::render(["GPUs".into()].into_iter().chain(links), elsewhere, 0));
    Ok(())
}
