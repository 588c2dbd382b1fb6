//! `gpulab` with no command: the short form of the main labs, one after another, saved in a new
//! folder.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use gpulab_results::output::{Kind, Output};
use gpulab_results::{Stored, spreadsheet};

use crate::lab::{collective, dma, p2p, topology};
use crate::launcher::Launch;
use crate::session::Session;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Where the tour makes the folder for its results and report [default: here]
    #[arg(long, value_name = "FOLDER")]
    pub save_in: Option<PathBuf>,
}

pub fn run(args: &Args, session: &mut Session) -> Result<()> {
    let alone = Launch::detect()?.is_none();
    ensure!(alone, "the tour is for one process; under a launcher, name a lab");
    if let Some(parent) = &args.save_in {
        let tried = std::fs::create_dir_all(parent).and_then(|()| tempfile::tempfile_in(parent));
        tried.with_context(|| format!("cannot save in {}", parent.display()))?;
    }
    let outcome = visit(session);
    // What came before a failure or Ctrl-C is saved too.
    let saved = if session.document.results.is_empty() {
        Ok(())
    } else {
        save(args, outcome.as_ref().err(), session)
    };
    outcome.and(saved)
}

fn visit(session: &mut Session) -> Result<()> {
    for stop in [topology::tour, dma::tour, p2p::tour, collective::tour] {
        stop(session)?;
    }
    if session.probe()?.is_err() {
        session.say("\nWith no GPU to measure, here is what the model predicts for a GPU node.");
        collective::predict::tour(session)?;
    }
    Ok(())
}

fn save(args: &Args, error: Option<&anyhow::Error>, session: &mut Session) -> Result<()> {
    let name = session.document.machine.started.replace(':', "").replace('T', "-");
    let name = format!("gpulab-{}", name.trim_end_matches('Z'));
    let folder = new_folder(args.save_in.as_deref().unwrap_or(Path::new("")), &name);
    let folder = folder.or_else(|error| {
        session.remark(format_args!("\nCannot save in this folder: {error}."));
        new_folder(&std::env::temp_dir(), &name)
    });
    let folder = folder.context("cannot make a folder for the results; name one with --save-in")?;

    let write =
        |name: &str, kind, bytes: &[u8]| Output::open(&folder.join(name), kind)?.write(bytes);
    let run = session.document.seal(error)?;
    let json = run.render()?;
    write("results.json", Kind::Results, json.as_bytes())?;
    write("results.csv", Kind::Csv, &spreadsheet::render(&run.results)?)?;
    let results = folder.join("results.json").display().to_string();
    session.remark(format_args!("\nResults: {results}"));
    write(
        "report.html",
        Kind::Report,
        gpulab_report::page(&[Stored::parse(&results, &json)?])?.as_bytes(),
    )?;
    session.remark(format_args!("Report:  {}", folder.join("report.html").display()));
    Ok(())
}

/// Makes `name` in `parent`, or else `name-2` and so on. Making it is the test of whether it is
/// taken, so two tours never share one.
fn new_folder(parent: &Path, name: &str) -> std::io::Result<PathBuf> {
    let (mut folder, mut number) = (parent.join(name), 1);
    loop {
        match std::fs::create_dir(&folder) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => number += 1,
            made => return made.map(|()| folder),
        }
        folder = parent.join(format!("{name}-{number}"));
    }
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;

    #[test]
    fn tours_that_start_together_get_a_folder_each() {
        let parent = tempfile::tempdir().unwrap();
        std::fs::write(parent.path().join("tour-2"), "a file of the user's").unwrap();
        let folders = std::thread::scope(|scope| {
            let tours = [(); 4].map(|()| scope.spawn(|| new_folder(parent.path(), "tour")));
            tours.map(|tour| tour.join().unwrap().unwrap())
        });
        let expected = ["tour", "tour-3", "tour-4", "tour-5"].map(|name| parent.path().join(name));
        assert_eq!(folders.into_iter().sorted().collect_vec(), expected);
    }
}
