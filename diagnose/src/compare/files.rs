//! Whatever names a run: a result file, a bundle, or another tool's log.

use std::path::Path;

use anyhow::Result;
use gpulab_results::{Stored, bundle, redact};

use crate::{Diagnosis, explain};

/// A result file, or all the steps of a bundle as one run.
pub fn results(path: &Path) -> Result<Stored> {
    let mut steps = bundle::runs_in(path)?;
    if !bundle::is_bundle(path) {
        return Ok(steps.swap_remove(0));
    }
    // The race is the step that knows most of the machine, since it has met NCCL too.
    let best =
        steps.iter().max_by_key(|it| (it.machine["gpus"].is_array(), it.name.starts_with("race")));
    let drawn = steps.iter().rfind(|it| it.topology["gpus"][0].is_object()).or(best);
    let machine = best.map(|step| step.machine.clone()).unwrap_or_default();
    let topology = drawn.map(|step| step.topology.clone()).unwrap_or_default();
    let name = redact::path(&path.to_string_lossy());
    Ok(Stored { name, machine, topology, ..Stored::merge(&steps) })
}

/// The figures that `explain` reads from a log, if it is one that has any.
pub fn log(path: &Path) -> Option<Stored> {
    let mut diagnosis = Diagnosis::default();
    // It may fail to judge a machine that it does not know, and still have read the figures.
    _ = explain::run(&explain::Args::of(path.into()), &mut diagnosis);
    let results = Some(diagnosis.rows).filter(|rows| !rows.is_empty())?;
    let mut run = Stored { results, ..Stored::merge(&[]) };
    run.redact();
    Some(Stored { name: redact::path(&path.to_string_lossy()), ..run })
}
