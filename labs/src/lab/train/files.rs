//! The files that training writes: weights as safetensors, and timelines as trace events.

use std::path::Path;

use anyhow::{Result, ensure};
use gpulab_results::output::{Kind, Output};
use gpulab_results::{Key, Row};
use gpulab_train::{Lane, Settings, Span, Text, Weights};
use itertools::Itertools;
use safetensors::tensor::{Dtype, TensorView};
use serde::Deserialize;
use serde_json::{Value, json};

/// The version of the tensors' names and layout, and of the metadata.
const VERSION: u32 = 1;
const MOST_BATCH_BYTES: usize = 1 << 30;

/// Refuses a destination that cannot be written.
pub fn check(path: &Path, kind: Kind) -> Result<()> {
    ensure!(path != Path::new("-"), "--trace, --save and --export need the name of a file");
    // Opening a pipe and closing it again would end its reader.
    let is_pipe = path.exists() && !path.is_file() && !path.is_dir();
    let is_shown = !is_pipe && Output::open(path, kind)?.is_standard_output();
    // A worker saves them, and its standard output is not the user's.
    ensure!(
        !is_shown || kind != Kind::Weights,
        "weights cannot go to standard output; name a file"
    );
    Ok(())
}

/// Writes weights that have been trained for `steps`.
pub fn save(path: &Path, settings: &Settings, weights: &Weights, steps: usize) -> Result<()> {
    write_tensors(path, settings, weights, steps, None)
}

/// Writes all that another program needs to repeat a run.
pub fn export(path: &Path, settings: &Settings, text: Text, seed: u64, steps: usize) -> Result<()> {
    let shape = vec![steps, settings.batch, settings.shape.context + 1];
    ensure!(
        shape.iter().product::<usize>() <= MOST_BATCH_BYTES,
        "--export takes up to 1 GiB of batches; ask for fewer steps"
    );
    let bytes = text.batches(seed).take(steps).flat_map(|batch| batch.0.concat()).collect_vec();
    let batches = TensorView::new(Dtype::U8, shape, &bytes)?;
    write_tensors(path, settings, &Weights::random(settings.shape, seed), 0, Some(batches))
}

fn write_tensors(
    path: &Path,
    settings: &Settings,
    weights: &Weights,
    steps: usize,
    batches: Option<TensorView>,
) -> Result<()> {
    let Settings { shape, optimizer, .. } = settings;
    let about =
        json!({ "version": VERSION, "shape": shape, "optimizer": optimizer, "steps": steps });
    let mut tensors = Vec::from_iter(batches.map(|view| ("batches", view)));
    for (tensor, values) in &weights.tensors {
        let view = TensorView::new(Dtype::F32, tensor.sides(), bytemuck::cast_slice(values))?;
        tensors.push((&tensor.name, view));
    }
    let metadata = [("gpulab".into(), about.to_string())];
    Output::open(path, Kind::Weights)?
        .write(safetensors::serialize(tensors, Some(metadata.into()))?)
}

/// Writes the `timeline` rows in Chrome's trace event format: a process for each, with a thread
/// for each lane.
pub fn trace(path: &Path, rows: &[Row]) -> Result<()> {
    let mut events = Vec::new();
    for (row, pid) in rows.iter().filter(|row| row.case == "timeline").zip(1..) {
        let thread = |lane: Lane| 2 * pid + lane as u32;
        let naming = |kind: &str, lane, name: String| {
            let args = json!({ "name": name });
            json!({ "ph": "M", "name": kind, "pid": pid, "tid": thread(lane), "args": args })
        };
        let process = format!("{} rank {} ({})", row.variant, row.more[Key::Rank], row.source);
        events.push(naming("process_name", Lane::Compute, process));
        for lane in [Lane::Compute, Lane::Communication] {
            events.push(naming("thread_name", lane, lane.to_string()));
        }
        for Span { name, lane, start_us, time_us } in Vec::deserialize(&row.more[Key::Spans])? {
            // Perfetto works in whole nanoseconds, and drops a span that overlaps the one before.
            let [start, end] = [start_us, start_us + time_us].map(|us| (us * 1e3).round() / 1e3);
            events.push(json!({
                "ph": "X", "name": name, "cat": lane, "pid": pid, "tid": thread(lane),
                "ts": start, "dur": (end - start - 2e-3).max(0.0),
            }));
        }
    }
    let trace: Value = json!({ "traceEvents": events, "displayTimeUnit": "ms" });
    Output::open(path, Kind::Trace)?.write(trace.to_string() + "\n")
}
