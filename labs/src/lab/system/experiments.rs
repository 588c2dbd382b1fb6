//! The measurements of `gpulab system`, as its worker runs them.

use anyhow::Result;
use gpulab_p2p::{Error, Fault, Memory, Node, Way, Workload};
use gpulab_results::{Key, Row, Source};

use super::LAB;
use crate::exit::Exit;
use crate::worker;

const EARLY_ENTRIES: u64 = 1000;

pub fn run(node: &Node) -> Result<()> {
    for memory in [Memory::Pageable, Memory::Pinned, Memory::WriteCombined, Memory::Managed] {
        let rows = ["cpu-write", "cpu-read"].map(|case| Row::new(LAB, case, memory, Source::Host));
        send(rows, node.cpu_speed(memory), |row, (bytes, timing)| {
            Row { bytes: Some(bytes), ..row }.timed(timing).valued(timing.gb_per_s(bytes), "GB/s")
        })?;
    }
    for way in [Way::Doorbell, Way::Launch, Way::Graph] {
        let row = Row::new(LAB, "hand-over", way, Source::Gpu);
        send([row], node.hand_over(way).map(|timing| [timing]), |row, timing| {
            row.timed(timing).valued(timing.median_us, "us")
        })?;
    }
    for depth in [1, 4, 32, 64] {
        let row = Row::new(LAB, "work-ring", format!("depth {depth}"), Source::Gpu);
        let model_ms = Workload::BALANCED.ideal(depth).as_secs_f64() * 1e3;
        send([row], node.ring_time(Workload::BALANCED, depth).map(|t| [t]), |row, timing| {
            row.timed(timing).valued(timing.median_us / 1e3, "ms").with(Key::ModelMs, model_ms)
        })?;
    }
    let row = Row::new(LAB, "early-doorbell", format!("{EARLY_ENTRIES} entries"), Source::Gpu);
    send([row], node.ring_early(EARLY_ENTRIES).map(|stale| [stale]), |row, stale| {
        row.valued(stale as f64, "entries")
    })
}

/// Sends the rows of one experiment, with its figures or with the reason that it has none.
fn send<T, const N: usize>(
    rows: [Row; N],
    figures: gpulab_p2p::Result<[T; N]>,
    fill: impl Fn(Row, T) -> Row,
) -> Result<()> {
    match figures {
        Ok(figures) => {
            rows.into_iter().zip(figures).for_each(|(row, f)| worker::reply(&fill(row, f)));
        }
        Err(Error::Fault(fault)) => {
            rows.into_iter().for_each(|row| worker::reply(&crate::transfers::faulty(row, &fault)));
            if let Fault::Timeout(what) = fault {
                return Err(Exit::Hardware.because(what));
            }
        }
        Err(error) => return Err(error.into()),
    }
    Ok(())
}
