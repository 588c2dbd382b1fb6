//! `gpulab system`: the GPU as a device, the CPU's view of shared memory, and how work is handed
//! over.

mod device;
mod experiments;
mod pci;

use anyhow::Result;
use gpulab_p2p::Affinity;
use gpulab_results::{Key, Row, Status, table, units};
use itertools::Itertools;

use crate::session::Session;
use crate::transfers::Bench;
use crate::worker;

#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  gpulab system --device 1")]
pub struct Args {
    /// The GPU to look at, by CUDA's number
    #[arg(long, value_name = "N", default_value_t = 0)]
    device: usize,
}

const LAB: &str = "system";

/// Each experiment's title, and the headings of its table.
const TABLES: [(&str, &str, [&str; 3]); 5] = [
    ("cpu-write", "One CPU thread writes", ["memory", "GB/s", ""]),
    ("cpu-read", "One CPU thread reads", ["memory", "GB/s", ""]),
    ("hand-over", "From handing the GPU empty work to seeing its answer", ["by", "µs", ""]),
    (
        "work-ring",
        "200 bursts of 32 entries; the GPU works 2 µs on an entry, the host 64 µs on a burst",
        ["ring", "ms", "model, with no link latency"],
    ),
    ("early-doorbell", "Ringing 10 µs before the entry is written", ["of", "read too soon", ""]),
];

pub fn run(args: &Args, session: &mut Session) -> Result<()> {
    let affinity = Bench::new(session, &[args.device], None)?.affinities.remove(0);
    let mut rows: Vec<Row> = Vec::new();
    let outcome = session.work(&Job(affinity), &[], |row| rows.push(row));

    for row in rows.iter().filter(|row| row.case == "device") {
        let text = |value: &serde_json::Value| value.as_str().unwrap_or_default().to_string();
        let facts = row.more.iter().map(|(key, value)| vec![key.replace('_', " "), text(value)]);
        session.say(table::render([&*row.variant, ""], facts, 2));
    }
    for (case, title, header) in TABLES {
        let rows = rows.iter().filter(|row| row.case == case).collect_vec();
        let Some(first) = rows.first() else { continue };
        session.say(format_args!("\n{title} (source: {})", first.source));
        session.say(table::render(header, rows.iter().map(|row| line(row)), 1));
    }
    let failed = rows.iter().filter(|row| row.status != Status::Ok);
    for (status, reason) in
        failed.filter_map(|r| Some((r.status.to_string(), r.reason.as_ref()?))).unique()
    {
        session.say(format_args!("\n{status}: {reason}"));
    }
    session.document.results.extend(rows);
    outcome
}

fn line(row: &Row) -> Vec<String> {
    let value = match row.value {
        Some(count) if row.case == "early-doorbell" => count.to_string(),
        value => value.map_or(row.status.to_string(), units::figure),
    };
    let model = row.number(Key::ModelMs);
    vec![row.variant.clone(), value, model.map(units::figure).unwrap_or_default()]
}

/// Replies with a row for the device, and then with one for each measurement.
#[derive(Debug, serde::Serialize, serde::Deserialize)]
pub struct Job(Affinity);

impl crate::worker::Work for Job {
    fn work(self) -> Result<()> {
        let Job(affinity) = self;
        // Releasing them would wait for any work that is stuck, and the process is about to end anyway.
        let gpu = std::mem::ManuallyDrop::new(gpulab_runtime::Gpu::open(affinity.gpu)?);
        worker::reply(&device::describe(&gpu)?);
        experiments::run(&std::mem::ManuallyDrop::new(gpulab_p2p::Node::open(&[affinity])?))
    }
}
