//! What a lab is made of, and the worker that runs one.

mod array;
mod bench;
mod check;
mod ladder;
mod plan;
mod roof;
mod runner;
mod stopwatch;
mod trial;

use anyhow::Result;
use gpulab_results::{Row, Source, Status};
use gpulab_runtime::Error;
use gpulab_runtime::libraries::{nvrtc, nvtx};
use serde::{Deserialize, Serialize};

pub use self::array::{Array, random, uniform, whole};
pub use self::bench::{Bench, Buffer};
pub use self::check::{Check, POISON};
pub use self::ladder::{Ladder, Rung, Size, Work};
pub use self::plan::{Arg, Launch, Plan, Slice, grid, line};
#[cfg(test)]
pub use self::plan::{Code, Step, Value};
pub use self::roof::Roof;
use self::runner::Runner;
pub use self::trial::{Figure, Trial, verify};
use super::mine::{Contract, Submission};
use crate::exit::Exit;
use crate::worker;

/// A question, and the cases that answer it.
pub struct Lab {
    pub name: &'static str,
    pub question: &'static str,
    pub lesson: &'static str,
    pub cases: &'static [Case],
}

impl Lab {
    /// The names of its ladders, which also stand for it on the command line.
    pub fn other_names(&self) -> impl Iterator<Item = &'static str> {
        let ladders = self.cases.iter().filter_map(Case::ladder);
        ladders.map(|ladder| ladder.name).filter(|name| *name != self.name)
    }

    /// What a user's kernel for this lab must look like, if it takes one.
    pub fn contract(&self) -> Option<&Contract> {
        self.cases.iter().find_map(|case| case.ladder()?.contract.as_ref())
    }
}

/// One table of a lab.
pub enum Case {
    /// Kernels that all compute the same thing.
    Ladder(Ladder),
    /// Measurements that each give one figure.
    Trials(&'static str, &'static [Trial]),
}

impl Case {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Ladder(Ladder { name, .. }) | Self::Trials(name, _) => name,
        }
    }

    pub fn ladder(&self) -> Option<&Ladder> {
        if let Self::Ladder(ladder) = self { Some(ladder) } else { None }
    }
}

/// What the command line chose.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Settings {
    /// The GPU, or why there is none.
    pub device: Result<usize, String>,
    pub bytes: Option<u64>,
    pub submission: Option<Submission>,
}

/// One row of a table, before it has run.
#[derive(Clone, Copy)]
pub struct Entry {
    pub lab: &'static Lab,
    pub case: &'static Case,
    pub name: &'static str,
    pub idea: &'static str,
    task: Task,
}

#[derive(Clone, Copy)]
enum Task {
    Reference(&'static Ladder),
    Rung(&'static Ladder, &'static Rung),
    Starter(&'static Ladder, &'static Contract),
    Mine(&'static Ladder, &'static Contract),
    Trial(&'static Trial),
}

impl Entry {
    /// Its row, with no figures yet.
    pub fn row(&self) -> Row {
        let source =
            if matches!(self.task, Task::Reference(_)) { Source::Host } else { Source::Gpu };
        Row::new("kernel", self.case.name(), self.name, source)
    }
}

/// Every row of these labs, in the order in which they run.
pub fn entries(labs: &[&'static Lab], settings: &Settings) -> Vec<Entry> {
    let mut entries = Vec::new();
    for (lab, case) in labs.iter().flat_map(|&lab| lab.cases.iter().map(move |case| (lab, case))) {
        let mut add = |name, idea, task| entries.push(Entry { lab, case, name, idea, task });
        match case {
            Case::Trials(_, trials) => {
                trials.iter().for_each(|t| add(t.name, t.idea, Task::Trial(t)))
            }
            Case::Ladder(ladder) => {
                add("cpu", "The reference, on the host.", Task::Reference(ladder));
                ladder.rungs.iter().for_each(|r| add(r.name, r.idea, Task::Rung(ladder, r)));
                if let Some(contract) = &ladder.contract {
                    add("c++", "The CUDA C++ starter.", Task::Starter(ladder, contract));
                    if settings.submission.is_some() {
                        add("mine", "Your kernel.", Task::Mine(ladder, contract));
                    }
                }
            }
        }
    }
    entries
}

/// What a worker tells the lab.
#[derive(Debug, Serialize, Deserialize)]
pub enum Event {
    /// The next row's kernels are about to run, so a failure from here on is theirs.
    Running,
    /// They did not end in time.
    Stuck,
    Finished(Box<Row>),
}

/// The reason why a row cannot run on this machine.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Skip(pub String);

/// The size without a GPU, where only the references run.
const BYTES_WITHOUT_GPU: u64 = 1 << 20;

/// Runs the rows of `labs` from number `done` on.
pub fn work(labs: &[&'static Lab], settings: &Settings, done: usize) -> Result<()> {
    let bench = settings.device.as_ref().ok().map(|&gpu| Bench::new(gpu, settings.bytes));
    let bench = bench.transpose()?;
    let bytes = bench.as_ref().map(|b| b.bytes).or(settings.bytes).unwrap_or(BYTES_WITHOUT_GPU);
    let on_gpu =
        || bench.as_ref().ok_or_else(|| Skip(settings.device.clone().err().unwrap_or_default()));
    let contract = labs.iter().find_map(|lab| lab.contract());
    // A user's mistake is named before anything runs.
    let mine = settings.submission.as_ref().zip(contract);
    let mine = mine.map(|(submission, contract)| submission.load(contract, bench.as_ref()));
    let blame = |error| if lacks_compiler(&error) { Exit::Hardware.because(error) } else { error };
    let mine = mine.transpose().map_err(blame)?.flatten();

    let mut runner = Runner::new(bytes);
    for entry in entries(labs, settings).iter().skip(done) {
        let (title, row) = (format!("{} {}", entry.case.name(), entry.name), entry.row());
        worker::progress(&title);
        let outcome = nvtx::range(&title, || match entry.task {
            Task::Reference(ladder) => Ok(runner.reference(ladder, row)),
            Task::Rung(ladder, rung) => {
                runner.rung(on_gpu()?, ladder, &rung.plan, rung.flawed, row)
            }
            Task::Starter(ladder, contract) => {
                let bench = on_gpu()?;
                let starter = contract.load_starter(bench)?;
                runner.rung(bench, ladder, &|plan| contract.plan(plan, &starter), false, row)
            }
            Task::Mine(ladder, contract) => {
                let (bench, mine) = (on_gpu()?, mine.as_ref().ok_or(Error::NoGpu)?);
                runner.rung(bench, ladder, &|plan| contract.plan(plan, mine), false, row)
            }
            Task::Trial(trial) => {
                runner.forget();
                trial.run(on_gpu()?, row)
            }
        });
        let row = match outcome {
            Ok(row) => row,
            Err(error) => match status_of(&error) {
                Some(status) => entry.row().failed(status, error),
                None => return Err(error),
            },
        };
        worker::reply(&Event::Finished(Box::new(row)));
    }
    Ok(())
}

fn lacks_compiler(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(nvrtc::Error::Missing))
}

/// The status of a row that ended in `error`, unless the worker cannot go on.
fn status_of(error: &anyhow::Error) -> Option<Status> {
    let too_old = matches!(error.downcast_ref(), Some(Error::GpuTooOld { .. }));
    if error.is::<Skip>() || too_old || lacks_compiler(error) {
        Some(Status::Skipped)
    } else {
        (Exit::of(error) == Exit::Wrong).then_some(Status::Wrong)
    }
}
