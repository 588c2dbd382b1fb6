//! `gpulab train`: a transformer trained across ranks, to see what collectives cost it.

mod args;
mod files;
mod input;
mod job;
mod prediction;
mod rows;
mod show;

use std::path::PathBuf;

use anyhow::{Result, ensure};
pub use args::Args;
use gpulab_collectives::Collective::{AllGather, AllReduce, ReduceScatter};
use gpulab_results::output::Kind;
use gpulab_results::units::figure;
use gpulab_results::{Finding, Key, Row, Severity, table};
use gpulab_train::{Footprint, Precision, Settings, Strategy, Text};
use itertools::Itertools;
pub use job::Job;
use serde::Deserialize;

use self::job::Task;
use crate::exit::Exit;
use crate::library;
use crate::machine::Cuda;
use crate::placement::{Baseline, Placement, Variant, nccl};
use crate::session::Session;

pub fn run(args: &Args, session: &mut Session) -> Result<()> {
    let mut placement = Placement::new(&args.placement, None, session)?;
    if args.placement.blocks.is_none() {
        // A collective's block takes a whole SM, and the model needs some too.
        placement.blocks = placement.blocks.min(most_blocks(&placement) / 2).max(1);
    }
    let settings = args.settings(&placement)?;
    let text_bytes = input::measure(args.text.as_deref(), settings.shape.context)?;
    let footprint = input::fit(&settings, &placement, text_bytes)?;
    let jobs = jobs(args, &placement, &settings, session)?;
    if placement.leads() {
        session.check_outputs()?;
        args.trace.iter().try_for_each(|path| files::check(path, Kind::Trace))?;
        args.save.iter().chain(&args.export).try_for_each(|it| files::check(it, Kind::Weights))?;
        if let Some(path) = &args.export {
            let bytes = input::read(args.text.as_deref())?;
            files::export(path, &settings, Text::new(&bytes, &settings)?, args.seed, args.steps)?;
        }
    }

    session.document.machine.seed = Some(args.seed);
    session.say(placement.describe());
    session.say(describe(&settings, text_bytes, footprint));
    let first = session.document.results.len();
    let outcome = jobs.iter().try_for_each(|job| race(job, args, footprint, session));
    let rows = session.document.results[first..].iter().filter(|row| row.case != "loss");
    let rows = rows.cloned().collect_vec();
    for table in show::tables(&rows) {
        session.say(format_args!("\n{table}"));
    }
    for row in rows.iter().filter(|row| row.case == "step") {
        let times = row.more.get(Key::RankComputeUs).map(Vec::deserialize).transpose()?;
        let what = format!("{}'s compute", row.variant);
        let times = times.map(|times| for_equal_work(times, &settings));
        if let Some(finding) = times.and_then(|times| placement.straggler(&what, &times)) {
            session.find(finding);
        }
    }
    let has_timeline = placement.leads() && rows.iter().any(|row| row.case == "timeline");
    let traced =
        args.trace.iter().filter(|_| has_timeline).try_for_each(|t| files::trace(t, &rows));
    outcome.and(traced)
}

/// Each rank's time, with allowance for those that have fewer heads or sequences than the slowest.
fn for_equal_work(times: Vec<f64>, settings: &Settings) -> Vec<f64> {
    let work = |rank| settings.shares(rank, times.len()).map(|it| it.len() as f64).iter().product();
    let Some(slowest) = times.iter().copied().position_max_by(f64::total_cmp) else { return times };
    let most: f64 = work(slowest);
    let scaled =
        |(rank, &time): (usize, &f64)| (time * most / work(rank)).clamp(time, times[slowest]);
    times.iter().enumerate().map(scaled).collect()
}

/// The blocks for each rank that fill the fullest GPU.
fn most_blocks(placement: &Placement) -> u32 {
    let sharing = placement.gpus.iter().counts_by(|gpu| &gpu.uuid);
    placement.gpus.iter().map(|gpu| gpu.sms / sharing[&gpu.uuid] as u32).min().unwrap_or(u32::MAX)
}

/// A job that trains for each algorithm, once all are known to be possible.
fn jobs(
    args: &Args,
    placement: &Placement,
    settings: &Settings,
    session: &mut Session,
) -> Result<Vec<Job>> {
    let lacks_cublas = || cublas(placement, session).is_none_or(|path| !path.is_file());
    if settings.precision == Precision::Tf32 && lacks_cublas() {
        let why = "--precision tf32 needs a GPU and cuBLAS, in a build for that GPU and its driver";
        return Err(Exit::Hardware.because(why));
    }
    let mut jobs = Vec::new();
    for variant in &args.algo.values {
        let sharded = settings.strategy == Strategy::Zero1;
        let lacks = |collective| sharded && !variant.suits(collective);
        let checked = || {
            ensure!(variant.suits(AllReduce), "{variant} has no all-reduce");
            ensure!(
                variant.baseline() != Some(Baseline::NcclSymmetric),
                "training keeps its buffers in ordinary memory, which {variant} cannot use"
            );
            ensure!(
                variant.baseline().is_none() || !lacks(ReduceScatter),
                "{variant} has no reduce-scatter, which zero1 needs"
            );
            Ok(())
        };
        if variant.baseline().is_some() {
            // An NCCL that is there and cannot be used is an error, even among `all`.
            _ = nccl::for_race(session, placement)?;
        }
        match checked().and_then(|()| placement.environment(session, variant.baseline())) {
            // `all` means all that can run.
            Err(_) if !args.algo.named => continue,
            outcome => drop(outcome?),
        }
        let stand_ins = [
            lacks(ReduceScatter).then_some("whole buckets are all-reduced"),
            (lacks(AllGather) && *variant != Variant::FixedOrder).then_some("`auto` gathers them"),
        ];
        if stand_ins.iter().any(Option::is_some) {
            let instead = stand_ins.iter().flatten().join(", and ");
            let message = format!("{variant} lacks a form that zero1 needs, so {instead}.");
            session.find(Finding::new(Severity::Info, "algorithm-lacks-form", message));
        }
        let save = args.save.clone().filter(|_| jobs.is_empty());
        jobs.push(Job {
            placement: placement.clone(),
            variant: variant.clone(),
            settings: Settings { whole_buckets: lacks(ReduceScatter), ..*settings },
            text: args.text.clone(),
            seed: args.seed,
            task: Task::Train { steps: args.steps, save },
        });
    }
    Ok(jobs)
}

fn cublas(placement: &Placement, session: &Session) -> Option<PathBuf> {
    let cuda = session.document.machine.cuda.as_ref().filter(|_| !placement.gpus.is_empty())?;
    library::of_toolkit("cublas", Some(&Cuda { gpus: placement.gpus.clone(), ..*cuda }))
}

fn describe(settings: &Settings, text_bytes: usize, footprint: Footprint) -> String {
    let Settings { shape, batch, gradients, .. } = settings;
    let [millions, memory, optimizer] =
        [shape.parameters(), footprint.bytes, footprint.optimizer_bytes]
            .map(|count| figure(count as f64 / 1e6));
    let text = format!(
        "{millions} million parameters (width {}, depth {}, {} heads) learn {text_bytes} bytes of \
         text, {batch} x {} at a step. Gradients travel as {gradients}. A rank needs {memory} MB, \
         of which {optimizer} MB is the optimiser's.",
        shape.width, shape.depth, shape.heads, shape.context
    );
    table::paragraph(&text, "")
}

/// Trains with one algorithm, and then makes the studies that were asked for.
fn race(job: &Job, args: &Args, footprint: Footprint, session: &mut Session) -> Result<()> {
    session.say(format_args!("\n{}", job.name()));
    let bytes = footprint.optimizer_bytes;
    let memory = Row { bytes: Some(bytes as u64), ..job.row("optimizer-memory") };
    start(job, args.steps, session)?;
    session.document.results.push(memory.valued(bytes as f64 / 1e6, "MB"));
    if args.sweep_buckets {
        start(&Job { task: Task::SweepBuckets, ..job.clone() }, args.steps, session)?;
    }
    // CPU threads have no blocks to give, and a GPU that has no SM left cannot run both at once.
    let counts = match job.placement.gpus.is_empty() {
        true => vec![job.placement.blocks],
        false => {
            (0..7).map(|n| 1 << n).filter(|&n| n < most_blocks(&job.placement).max(2)).collect()
        }
    };
    for blocks in counts.into_iter().filter(|_| args.contention) {
        let mut job = Job { task: Task::Contend, ..job.clone() };
        job.placement.blocks = blocks;
        start(&job, args.steps, session)?;
    }
    Ok(())
}

/// Has a worker do `job`, and keeps its rows.
fn start(job: &Job, steps: usize, session: &mut Session) -> Result<()> {
    let mut environment = job.placement.environment(session, job.variant.baseline())?;
    if let Some(path) = cublas(&job.placement, session) {
        environment = environment.link("cublas", &path)?;
    }
    let mut variables = environment.variables();
    if matches!(job.task, Task::Contend) && job.variant.baseline().is_some() {
        let blocks = job.placement.blocks.to_string();
        variables.extend(["NCCL_MIN_CTAS", "NCCL_MAX_CTAS"].map(|n| (n.into(), (&blocks).into())));
    }
    let (voice, mut rows) = (session.voice(), Vec::new());
    let outcome = session.work(job, &variables, |row| {
        show::line(&row, steps).into_iter().for_each(|line| voice.say(line));
        rows.push(row);
    });
    session.document.results.extend(rows);
    outcome
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    #[derive(Parser)]
    struct Line {
        #[command(flatten)]
        args: Args,
    }

    #[test]
    fn a_rank_with_more_to_do_is_no_straggler() {
        let placement = Placement::on(&[0, 1, 2]);
        for options in ["--strategy tensor --heads 4", "--batch 4"] {
            let line = Line::parse_from(["train"].into_iter().chain(options.split(' ')));
            let settings = line.args.settings(&placement).unwrap();
            let straggles = |times: [f64; 3]| {
                placement.straggler("", &for_equal_work(times.into(), &settings)).is_some()
            };
            assert!(!straggles([19.0, 10.0, 10.0]) && !straggles([11.0, 10.0, 10.0]));
            assert!(straggles([30.0, 10.0, 10.0]) && straggles([19.0, 10.0, 30.0]));
        }
    }
}
