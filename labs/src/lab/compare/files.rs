//! Whatever names a run: a result file, a bundle, or another tool's log.

use std::path::Path;

use anyhow::Result;
use clap::{Args, FromArgMatches};

use crate::lab::explain;
use crate::session::Session;
use crate::stored::Stored;
use crate::{bundle, redact};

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
    let command = explain::Args::augment_args(clap::Command::new("explain"));
    let given = command.try_get_matches_from(["explain".as_ref(), "--".as_ref(), path]).ok()?;
    let (args, mut session) =
        (explain::Args::from_arg_matches(&given).ok()?, Session::quiet().ok()?);
    // It may fail to judge a machine that it does not know, and still have read the figures.
    _ = explain::run(&args, &mut session);
    let run = session.document.seal(None).ok().filter(|run| !run.results.is_empty())?;
    Some(Stored { name: redact::path(&path.to_string_lossy()), ..run })
}
