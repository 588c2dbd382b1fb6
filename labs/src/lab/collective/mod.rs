//! `gpulab collective`: our algorithms beside NCCL, with every result checked.

mod args;
mod job;
mod nccl_tests;
mod pace;
pub mod predict;
mod programme;
mod race;
mod studies;
mod tables;
mod tuning;

use anyhow::{Context, Result, bail, ensure};
pub use args::{Args, refuse_lacking};
use clap::Parser;
use gpulab_collectives::DataType;
use gpulab_collectives::schedule::Schedule;
use itertools::Itertools;
pub use job::Job;

use self::args::Format;
use self::job::Heat;
use self::programme::{cases, count, variants};
use self::race::Race;
use self::tables::Sweep;
use self::tuning::Tuning;
pub use crate::field::nccl;
use crate::field::{self, Backend, Field, Variant};
use crate::race::Registration;
use crate::schedule_file;
use crate::session::Session;

const MIB: u64 = 1 << 20;

/// The race of the tour.
pub fn tour(session: &mut Session) -> Result<()> {
    session.say("");
    run(&Args::parse_from(["collective", "all-reduce", "--place", "out"]), session)
}

pub fn run(args: &Args, session: &mut Session) -> Result<()> {
    args.usual.sizes(MIB).and(args.settings())?;
    let schedule = args
        .schedule
        .as_deref()
        .map(schedule_file::load)
        .transpose()?
        .map(|proved| Schedule::clone(&proved));
    if let Some(Schedule { collective, .. }) = &schedule {
        ensure!(
            args.collectives.values == [*collective],
            "the schedule is for {collective}, so name that collective"
        );
    }
    if args.placement.backend == Backend::Model {
        return ask_the_model(args, schedule, session);
    }
    ensure!(
        !args.model.wanted(),
        "--topo, --gpu and the like describe a machine to predict; add --backend model"
    );

    if session.nccl.is_some() {
        // A bad path is refused even where NCCL would not have raced.
        nccl::locate(session)?;
    }
    let placement = field::Args { first_gpus: args.usual.ngpus, ..args.placement.clone() };
    let field =
        Field::new(&placement, schedule.as_ref().map(|schedule| schedule.ranks.len()), session)?;
    let mut settings = args.settings()?;
    if field.is_time_sliced() {
        // Every wait costs a turn on the GPU, and there is no time worth measuring.
        settings.calls = settings.calls.or(Some(2));
    }
    let mut heat = Heat {
        variants: variants(args, schedule, &field),
        cases: cases(args, &field)?,
        settings,
        method: args.method,
        tuned: Vec::new(),
        buffers: Registration::None,
        numerics: args.numerics,
        field,
    };
    if args.format != Format::NcclTests {
        session.say(heat.field.describe());
    }
    let tuning_path = args.tuning.clone().or_else(tuning::usual_path);
    if args.tune {
        return tuning::run(&heat, &tuning_path.context("name a file with --tuning")?, session);
    }
    if let Some(path) =
        tuning_path.filter(|_| heat.variants.contains(&Variant::Auto) && heat.field.leads())
    {
        ensure!(
            args.tuning.is_none() || path.exists(),
            "there is no tuning in {}; make it with --tune",
            path.display()
        );
        heat.tuned = Tuning::load(&path)?.rules_for(&heat);
        if !heat.tuned.is_empty() && args.format != Format::NcclTests {
            session.say(format_args!("`auto` follows the tuning in {}.", path.display()));
        }
    }
    if let Some(calls) = args.stress {
        heat.variants.retain(|variant| variant.baseline().is_none());
        ensure!(!heat.variants.is_empty(), "--stress checks our algorithms; name one with --algo");
        return studies::stress(&heat, calls, session);
    }

    let mut race = Race::new(
        heat,
        args.usual.local_register,
        args.algo.as_ref().is_some_and(|algo| algo.named),
    );
    let outcome = race.run(session);
    session.document.results.extend(race.entries.iter().map(|entry| race::row(entry, &race.heat)));
    show(&race, args, session);
    pace::report(&race, args.format, session);
    outcome
}

fn show(race: &Race, args: &Args, session: &Session) {
    let Race { heat, entries, .. } = race;
    let remarks = tables::remarks(entries, heat.field.ranks);
    if args.format == Format::NcclTests {
        session.say(nccl_tests::render(entries, heat).trim_end());
        return remarks.iter().for_each(|remark| session.say(format_args!("# {remark}")));
    }
    // Times that count turns on a GPU name no winner.
    let compares = !heat.field.is_time_sliced();
    if entries.iter().any(|entry| entry.time_us().is_some()) {
        if let Some(nccl) = session.document.machine.nccl.as_ref().filter(|_| compares) {
            session.say(format_args!(
                "Ratios are NCCL {}'s time over ours, both on {} buffers. Below 1 is a loss.",
                nccl.version,
                heat.kind_of_buffers()
            ));
        }
        let checked = if heat.settings.check { "every element checked" } else { "NOT CHECKED" };
        let whose = ["rank 0", "the ranks' mean", "the fastest rank", "the slowest rank"]
            [heat.settings.across as usize];
        let samples = match heat.settings.samples {
            1 => "single samples".into(),
            samples => format!("medians of {samples} samples"),
        };
        session.say(format_args!("Times are {samples}, of {whose}, with {checked}."));
    }
    if entries.iter().any(|entry| entry.numerics.is_some()) {
        studies::show_numerics(entries, session);
    }
    for sweep in Sweep::all(entries, heat).iter().filter(|_| !args.numerics) {
        let parts = match args.format {
            Format::Long if compares => [Some(sweep.long()), None],
            _ => [
                Some(sweep.times()).filter(|times| !times.is_empty()),
                sweep.summary().filter(|_| compares),
            ],
        };
        if parts[0].is_some() {
            session.say(format_args!(
                "\n{}\n{}",
                sweep.title(),
                parts.iter().flatten().join("\n\n")
            ));
        }
    }
    if !remarks.is_empty() {
        session.say(format_args!("\n{}", remarks.join("\n")));
    }
}

fn ask_the_model(args: &Args, schedule: Option<Schedule>, session: &mut Session) -> Result<()> {
    ensure!(!args.tune && !args.numerics && args.stress.is_none(), "the model only predicts times");
    ensure!(args.format == Format::Table, "--format is for measurements; the model has --json");
    if let Some(option) = args.beyond_the_model() {
        bail!("the model takes no account of {option}; leave it out, or measure");
    }
    let ranks = args
        .placement
        .ranks
        .or(args.usual.ngpus)
        .map(usize::from)
        .or(schedule.as_ref().map(|s| s.ranks.len()));
    let data_type = DataType::Float;
    for &collective in &args.collectives.values {
        let rounded = |bytes| match ranks {
            Some(ranks) => {
                (count(collective, data_type, ranks, bytes)
                    * data_type.bytes()
                    * collective.parts(ranks)) as u64
            }
            None => bytes,
        };
        let request = predict::Request {
            collective,
            algorithms: args
                .algo
                .iter()
                .flat_map(|algo| &algo.values)
                .map(Variant::to_string)
                .collect(),
            schedule: schedule.clone(),
            ranks,
            root: args.usual.roots(ranks.unwrap_or(u16::MAX.into()))?[0],
            sizes: args.usual.sizes(256 * MIB)?.into_iter().map(rounded).dedup().collect(),
            through_host: args.placement.transport == gpulab_collectives::Transport::Host,
            gpus_per_thread: args.usual.ngpus.map_or(1, usize::from),
        };
        predict::run(&args.model, &request, session)?;
    }
    Ok(())
}
