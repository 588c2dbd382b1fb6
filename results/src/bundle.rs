//! The bundle that `scripts/validate-node.sh` leaves, read as it is.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use flate2::read::GzDecoder;

use crate::outcome::UNFINISHED;
use crate::stored::{MOST_BYTES, Stored};
use crate::{Finding, Key, Severity, redact};

/// The step that checks results with one short sample each, whose times mean nothing.
const UNTIMED: &str = "algorithms.json";

/// The runs in a file: each step of a bundle, or the one of a result file.
pub fn runs_in(path: &Path) -> Result<Vec<Stored>> {
    if !is_bundle(path) {
        return Ok(vec![Stored::read(path)?]);
    }
    read(path).with_context(|| format!("cannot read {}", path.display()))
}

pub fn is_bundle(path: &Path) -> bool {
    path.extension().is_some_and(|ending| ending == "gz" || ending == "tgz")
}

fn read(path: &Path) -> Result<Vec<Stored>> {
    let mut archive = tar::Archive::new(GzDecoder::new(File::open(path)?).take(MOST_BYTES));
    let (mut steps, mut summary) = (Vec::new(), String::new());
    for entry in archive.entries()? {
        let mut entry = entry.context("it is cut off, too large, or no bundle")?;
        let name = entry.path()?.file_name().unwrap_or_default().to_string_lossy().into_owned();
        if name == "summary.txt" {
            entry.read_to_string(&mut summary)?;
        } else if name.ends_with(".json") && !name.starts_with('.') {
            let read = || Stored::parse(&name, &std::io::read_to_string(entry)?);
            steps.push(read().with_context(|| name.clone())?);
        }
    }
    ensure!(!steps.is_empty(), "it holds no results; expected a bundle from validate-node.sh");
    // An archive's order is its file system's, and like bundles must list their rows alike.
    steps.sort_by(|a, b| a.name.cmp(&b.name));

    // A step that was killed or never began has left no file to say so.
    let mut unfinished = Vec::new();
    for line in summary.lines().filter(|line| line.contains("FAILED") || line.contains("not run")) {
        let step = line.split(' ').next().filter(|step| !["", "report"].contains(step));
        if let Some(step) =
            step.filter(|it| !steps.iter().any(|run| run.name == format!("{it}.json")))
        {
            let message = format!("the run did not finish: the step `{step}` left no results");
            unfinished.push(Finding::new(Severity::Problem, UNFINISHED, message));
        }
    }
    steps[0].findings.append(&mut unfinished);
    for step in &mut steps {
        if step.name == UNTIMED {
            step.results.iter_mut().for_each(|row| row.more.extend([(Key::Untimed, true.into())]));
        }
        step.name = format!("{} in {}", step.name, redact::path(&path.to_string_lossy()));
    }
    Ok(steps)
}
