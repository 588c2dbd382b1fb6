//! The image pipeline on a user's files: read, stream through the GPU, check, and write.

mod lane;
mod read;
pub mod reference;

use std::collections::{HashSet, VecDeque};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use gpulab_results::{Key, Row, Source, Status};
use image::RgbImage;
use serde::{Deserialize, Serialize};

pub use self::lane::Lane;
use self::read::read;
use super::harness::{Bench, verify};
use crate::exit::Exit;
use crate::session::Session;
use crate::worker;

/// The pictures that each input gives.
const STAGES: [&str; 3] = ["grey", "blur", "edges"];
/// Pictures that are under way at once, each on a stream of its own.
const LANES: usize = 3;

#[derive(Debug, Serialize, Deserialize)]
pub struct Job {
    tasks: Vec<Task>,
    device: Option<usize>,
}

/// One picture. Paths travel as `OsString`s, since JSON has no room for one that is not UTF-8.
#[derive(Debug, Serialize, Deserialize)]
struct Task {
    /// The generated picture has no file.
    file: Option<OsString>,
    outputs: [OsString; 3],
}

/// Processes `files`, or the generated picture if there are none.
pub fn run(
    files: &[PathBuf],
    out: PathBuf,
    device: Option<usize>,
    session: &mut Session,
) -> Result<()> {
    std::fs::create_dir_all(&out).with_context(|| format!("cannot make {}", out.display()))?;
    let job = Job { tasks: tasks(files, &out.canonicalize()?), device };
    let (voice, mut rows) = (session.voice(), Vec::new());
    let job = super::Job::Pictures(job);
    let outcome = session.work(&job, &[], |row: Row| {
        let note = row.text(Key::Note);
        voice.say(format!("{}: {}", row.variant, row.reason.as_deref().or(note).unwrap_or("")));
        rows.push(row);
    });
    let failed = rows.iter().filter(|row| row.status == Status::Skipped);
    let failed: Vec<_> = failed.map(|row| row.variant.clone()).collect();
    session.document.results.extend(rows);
    outcome?;
    ensure!(failed.is_empty(), "could not process {}", failed.join(", "));
    Ok(())
}

/// Names each input's pictures after it, with a number where they would replace an input or each
/// other. `out` is canonical.
fn tasks(files: &[PathBuf], out: &Path) -> Vec<Task> {
    let mut taken: HashSet<_> = files.iter().filter_map(|file| file.canonicalize().ok()).collect();
    let task = |file: Option<&PathBuf>| {
        let stem = file.and_then(|file| file.file_stem()).unwrap_or("generated".as_ref());
        let paths = |number: usize| {
            let number = if number > 1 { format!("-{number}") } else { String::new() };
            STAGES.map(|stage| {
                out.join(OsString::from_iter([stem, format!("{number}-{stage}.png").as_ref()]))
            })
        };
        let free = (1..).map(paths).find(|paths| !paths.iter().any(|path| taken.contains(path)));
        let outputs = free.unwrap_or_default();
        taken.extend(outputs.clone());
        Task { file: file.map(Into::into), outputs: outputs.map(Into::into) }
    };
    files.iter().map(Some).chain(files.is_empty().then_some(None)).map(task).collect()
}

pub fn work(job: &Job) -> Result<()> {
    let bench = job.device.map(|device| Bench::new(device, Some(1 << 20))).transpose()?;
    let mut under_way: VecDeque<(&Task, RgbImage, Lane)> = VecDeque::new();
    for task in &job.tasks {
        worker::progress(task.name());
        let started = task.read().and_then(|picture| {
            let Some(bench) = &bench else { return Ok((picture, None)) };
            let lane = Lane::holding(bench, &picture)?;
            lane.upload(&bench.stream)?;
            lane.compute(bench)?;
            lane.download(0..3)?;
            Ok((picture, Some(lane)))
        });
        match started {
            Ok((picture, Some(lane))) => under_way.push_back((task, picture, lane)),
            Ok((picture, None)) => task.report(task.finish(&picture, None))?,
            Err(error) => task.report(Err(error))?,
        }
        if under_way.len() == LANES
            && let Some((task, picture, lane)) = under_way.pop_front()
        {
            task.report(task.finish(&picture, Some(lane)))?;
        }
    }
    under_way
        .into_iter()
        .try_for_each(|(task, picture, lane)| task.report(task.finish(&picture, Some(lane))))
}

impl Task {
    fn name(&self) -> String {
        self.file.as_ref().map_or("generated".into(), |file| file.display().to_string())
    }

    fn read(&self) -> Result<RgbImage> {
        self.file.as_ref().map_or_else(|| Ok(reference::generate(0)), |file| read(file.as_ref()))
    }

    /// Writes the three pictures, if the GPU's are the same as the CPU's.
    fn finish(&self, picture: &RgbImage, lane: Option<Lane>) -> Result<Row> {
        let stages = reference::stages(picture);
        let (source, made) = match lane {
            Some(mut lane) => {
                for ((stage, got), right) in STAGES.iter().zip(lane.finish()?).zip(&stages) {
                    verify(got == right.as_raw(), format!("its {stage} differs from the CPU's"))?;
                }
                (Source::Gpu, "the GPU and the CPU agree")
            }
            None => (Source::Host, "made on the CPU alone"),
        };
        for (stage, path) in stages.iter().zip(&self.outputs) {
            stage.save(path).with_context(|| format!("cannot write {}", path.display()))?;
        }
        let (width, height) = picture.dimensions();
        let note = format!("{width} x {height}, {made}; see {}", self.outputs[2].display());
        let row = Row::new("kernel", "pictures", self.name(), source);
        Ok(row.valued(f64::from(width) * f64::from(height), "pixels").with(Key::Note, note))
    }

    /// Tells the lab how it went. Only a failure of the GPU stops the other pictures.
    fn report(&self, outcome: Result<Row>) -> Result<()> {
        let row = outcome.or_else(|error| {
            let (source, status) = match Exit::of(&error) {
                Exit::Hardware => return Err(error),
                Exit::Wrong => (Source::Gpu, Status::Wrong),
                _ => (Source::Host, Status::Skipped),
            };
            Ok(Row::new("kernel", "pictures", self.name(), source)
                .failed(status, format!("{error:#}")))
        });
        row.map(|row| worker::reply(&row))
    }
}
