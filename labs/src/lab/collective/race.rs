//! Running a race: one worker for ours, and a fresh one for each of NCCL's settings.

use std::collections::HashSet;

use anyhow::{Context, Result};
use gpulab_collectives::algorithms::Algorithm;
use gpulab_collectives::{Method, Transport};
use gpulab_results::{Key, Row, Status};
use itertools::{Either, Itertools};
use serde_json::Value;

use super::args::Buffers;
use super::job::{Entry, Finish, Heat, Job};
use super::{pace, tables};
use crate::exit::Exit;
use crate::field::nccl::{self, Library};
use crate::field::{Baseline, Environment, Variant};
use crate::race::{Case, Outcome};
use crate::session::Session;

/// A race, and its entries so far.
pub struct Race {
    /// All of it, as if one process could run it.
    pub heat: Heat,
    /// nccl-tests' `-R`.
    pub register: u8,
    /// Whether the variants were named, so that a missing baseline is an error.
    pub insist: bool,
    pub entries: Vec<Entry>,
}

impl Race {
    pub fn new(heat: Heat, register: u8, insist: bool) -> Self {
        Self { heat, register, insist, entries: Vec::new() }
    }

    /// Runs every variant. Whatever was measured before a failure is kept.
    pub fn run(&mut self, session: &mut Session) -> Result<()> {
        let variants = self.heat.variants.clone();
        for variant in variants.iter().filter(|_| self.insist) {
            for &case in self.heat.cases.iter().filter(|case| !variant.suits(case.collective)) {
                let why = format!("it has no form for {}", case.collective);
                self.entries.push(Entry::new(variant, case, Finish::Skipped(why)));
            }
        }
        let entered = variants.into_iter().filter(|it| self.heat.cases_of(it).next().is_some());
        let (baselines, ours): (Vec<_>, Vec<_>) = entered.partition_map(|variant| {
            variant.baseline().map_or(Either::Right(variant), Either::Left)
        });
        let only_nccl = ours.is_empty() && !baselines.is_empty();
        if !ours.is_empty() {
            let job = Job::Heat(Heat { variants: ours, ..self.heat.clone() });
            self.heat
                .field
                .work(session, self.heat.needs(), &job, |entry| self.entries.push(entry))?;
        }
        if !baselines.is_empty() {
            self.run_baselines(session, &baselines)?;
        }
        if self.entries.iter().all(|entry| matches!(entry.finish, Finish::Skipped(_))) {
            let exit = if only_nccl { Exit::Hardware } else { Exit::Usage };
            let why = tables::remarks(&self.entries, self.heat.field.ranks).join("; ");
            return Err(exit.because(format!("nothing was measured: {why}; try --algo auto")));
        }
        Ok(())
    }

    /// An NCCL that is absent, or lacks what a baseline needs, is skipped. One that fails is an
    /// error, which waits until the other baselines have had their turn.
    fn run_baselines(&mut self, session: &mut Session, baselines: &[Baseline]) -> Result<()> {
        let library = match nccl::for_race(session, &self.heat.field)? {
            Ok(library) => library,
            Err(why) => {
                baselines.iter().for_each(|&it| self.skip(it, |_| Some(why.clone())));
                return if self.insist { Err(Exit::Hardware.because(why)) } else { Ok(()) };
            }
        };
        let mut outcome = Ok(());
        for &baseline in baselines {
            let refusal = library.refusal(baseline, &self.heat.field);
            self.skip(baseline, |case| refusal.clone().or(library.case_refusal(baseline, case)));
            match self.run_nccl(session, &library, baseline) {
                Ok(()) => {}
                Err(error) if nccl::has_declined(baseline, &error) => {
                    self.skip(baseline, |_| Some(format!("{error:#}")));
                }
                Err(error) if Exit::of(&error) == Exit::Interrupted => return Err(error),
                // Other processes may not have failed here, so the job is out of step.
                Err(error) if self.heat.field.crew.is_some() => return Err(error),
                Err(error) => {
                    outcome = outcome.and(Err(error).context(format!("{baseline} failed")))
                }
            }
        }
        outcome
    }

    /// The cases of `baseline` that have no entry yet.
    fn left_for(&self, baseline: Baseline) -> Vec<Case> {
        let (variant, name) = (Variant::Nccl(baseline), baseline.to_string());
        let entered = self.entries.iter().filter(|entry| entry.variant == name);
        let done: HashSet<Case> = entered.map(|entry| entry.case).collect();
        self.heat.cases_of(&variant).filter(|case| !done.contains(case)).collect()
    }

    /// Skips each of those for which there is a reason.
    fn skip(&mut self, baseline: Baseline, reason: impl Fn(Case) -> Option<String>) {
        let skipped = self.left_for(baseline).into_iter().filter_map(|case| {
            Some(Entry::new(&Variant::Nccl(baseline), case, Finish::Skipped(reason(case)?)))
        });
        self.entries.extend(skipped);
    }

    fn run_nccl(
        &mut self,
        session: &mut Session,
        library: &Library,
        baseline: Baseline,
    ) -> Result<()> {
        let cases = self.left_for(baseline);
        if cases.is_empty() {
            return Ok(());
        }
        let register = self.register.max(self.heat.settings.registered.into());
        let job = Job::Heat(Heat {
            variants: vec![Variant::Nccl(baseline)],
            buffers: nccl::buffers(baseline, register, &self.heat.field),
            cases,
            ..self.heat.clone()
        });
        for settings in nccl::settings(baseline, &self.heat.field) {
            let environment =
                Environment::with_nccl(library, settings.clone(), self.heat.field.ticket())?;
            session.work(&job, &environment.variables(), |mut entry: Entry| {
                entry.settings = settings
                    .iter()
                    .map(|(name, value)| (name.to_string(), value.clone()))
                    .collect();
                self.keep_better(entry);
            })?;
        }
        Ok(())
    }

    /// Adds an entry, or lets it replace a slower one for the same case. A failure always stands.
    fn keep_better(&mut self, entry: Entry) {
        match self
            .entries
            .iter_mut()
            .find(|old| (&old.variant, old.case) == (&entry.variant, entry.case))
        {
            Some(old) if entry.time_us() < old.time_us() => *old = entry,
            Some(_) => {}
            None => self.entries.push(entry),
        }
    }
}

/// The kind of buffers that an entry ran on, or would have.
pub fn buffers(entry: &Entry, heat: &Heat) -> Buffers {
    let by_nature = entry.variant.parse() == Ok(Baseline::NcclSymmetric);
    Buffers::of(entry.registered.unwrap_or(by_nature || heat.settings.registered))
}

/// An entry as a row of results.
pub fn row(entry: &Entry, heat: &Heat) -> Row {
    let (case, field) = (entry.case, &heat.field);
    let bytes = case.bytes(field.ranks) as u64;
    let row = Row::new("collective", case.collective, &entry.variant, field.source());
    let mut row = field
        .label(Row { bytes: Some(bytes), ..row })
        .with(Key::InPlace, case.in_place)
        .with(Key::Type, case.data_type.to_string())
        .with(Key::Count, case.count)
        .with(Key::Buffers, buffers(entry, heat).to_string());
    let on_gpus = !field.gpus.is_empty();
    let by_nccl = match entry.choice {
        Some(choice) => {
            choice.method == Method::Nccl && choice.algorithm != Some(Algorithm::Hierarchical)
        }
        None => {
            on_gpus
                && field.transport != Transport::Host
                && entry.variant.parse::<Baseline>().is_ok()
        }
    };
    let optional: [(Key, Option<Value>); 8] = [
        (Key::Op, case.collective.reduces().then(|| case.operator.to_string().into())),
        (Key::Root, case.collective.has_root().then(|| case.root.into())),
        (Key::Transport, by_nccl.then(|| "nccl".into())),
        (
            Key::Algorithm,
            entry.choice.and_then(|choice| Some(choice.algorithm?.to_string().into())),
        ),
        (Key::Method, entry.choice.map(|choice| choice.method.to_string().into())),
        (Key::Blocks, entry.choice.filter(|_| on_gpus).map(|choice| choice.blocks.into())),
        (Key::Settings, (!entry.settings.is_empty()).then(|| serde_json::json!(entry.settings))),
        (Key::Numerics, entry.numerics.map(|numerics| serde_json::json!(numerics))),
    ];
    row.more.extend(optional.into_iter().filter_map(|(key, value)| Some((key, value?))));
    match &entry.finish {
        Finish::Ran(Outcome::Timed(timing)) => {
            let algorithm = timing.gb_per_s(bytes);
            let row = row
                .timed(*timing)
                .valued(algorithm * case.collective.bus_factor(field.ranks), "GB/s");
            let mut row = Row { ceiling: field.link_ceiling(), ..row };
            if let Some(rank) = pace::slowest(entry).filter(|_| field.crew.is_some()) {
                let times = entry.paces.iter().map(|pace| pace.call_us).collect_vec();
                row = row.with(Key::SlowestRank, rank).with(Key::RankTimesUs, times);
            }
            row.with(Key::Algbw, algorithm)
                .with(Key::Checked, heat.settings.check)
                .with(Key::Graph, on_gpus && heat.settings.graph)
        }
        Finish::Ran(Outcome::Wrong(count)) => {
            row.failed(Status::Wrong, format!("{count} elements were wrong"))
        }
        Finish::Skipped(why) => row.failed(Status::Skipped, why),
        Finish::TimedOut(why) => row.failed(Status::Timeout, why),
    }
}
