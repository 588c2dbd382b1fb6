//! The worker's side: training, and the studies. It replies with rows.

use std::path::{Path, PathBuf};

use anyhow::Result;
use gpulab_collectives::{Collective, Communicator, DataType, Spec};
use gpulab_results::{Key, Status};
use gpulab_train::{Settings, Step, Strategy, Text, Trainer, Weights, contend};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::prediction::Prices;
use super::rows::Pace;
use super::{files, input};
use crate::exit::Exit;
use crate::placement::{Placement, Variant};
use crate::worker::{self, progress, reply};

/// Timed steps at each bucket size.
const SWEEP_STEPS: usize = 7;

/// One algorithm's part in a command.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Job {
    pub placement: Placement,
    pub variant: Variant,
    pub settings: Settings,
    pub text: Option<PathBuf>,
    pub seed: u64,
    pub task: Task,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Task {
    Train { steps: usize, save: Option<PathBuf> },
    SweepBuckets,
    Contend,
}

impl crate::worker::Work for Job {
    fn work(self) -> Result<()> {
        let bytes = input::read(self.text.as_deref())?;
        let text = Text::new(&bytes, &self.settings)?;
        let communicator = &mut self.placement.communicator()?;
        match &self.task {
            Task::Train { steps, save } => {
                self.with_trainer(communicator, text, |trainer| {
                    self.train(trainer, text, *steps, save)
                });
            }
            Task::SweepBuckets => {
                let all = self.settings.shape.parameters() * self.settings.gradients.bytes();
                for bucket_bytes in (0..5).rev().map(|n| all.next_power_of_two() >> (2 * n)) {
                    let job = Job {
                        settings: Settings { bucket_bytes, ..self.settings },
                        ..self.clone()
                    };
                    job.with_trainer(communicator, text, |trainer| job.time_bucket(trainer, text));
                }
            }
            Task::Contend => {
                progress(format_args!("contending with {} blocks", self.placement.blocks));
                let choose = |collective, data_type| self.spec(collective, data_type);
                let contention = contend(communicator, &self.settings, &choose)?;
                self.contention_rows(contention).iter().for_each(reply);
            }
        }
        Ok(())
    }
}

impl Job {
    /// What runs `collective`: the algorithm that was asked for, if it has a form for it.
    pub fn variant_for(&self, collective: Collective) -> &Variant {
        if self.variant.suits(collective) { &self.variant } else { &Variant::Auto }
    }

    fn spec(&self, collective: Collective, kind: DataType) -> gpulab_collectives::Result<Spec> {
        self.variant_for(collective).spec(Spec::new(collective, kind))
    }

    /// A failure ends the worker on the spot, since freeing memory would wait for a stuck GPU.
    fn with_trainer(
        &self,
        communicator: &mut Communicator,
        text: Text,
        work: impl FnOnce(&mut Trainer) -> Result<()>,
    ) {
        progress("rehearsing a step");
        let weights = Weights::random(self.settings.shape, self.seed);
        let choose = |collective, data_type| self.spec(collective, data_type);
        let trainer = Trainer::new(communicator, &self.settings, &choose, weights, text);
        let mut trainer = trainer.unwrap_or_else(|error| worker::fail(&error.into()));
        work(&mut trainer).unwrap_or_else(|error| worker::fail(&error));
    }

    fn train(
        &self,
        trainer: &mut Trainer,
        text: Text,
        steps: usize,
        save: &Option<PathBuf>,
    ) -> Result<()> {
        let pace = match save {
            Some(path) => worker::saving(|| self.steps(trainer, text, steps, Some(path))),
            None => self.steps(trainer, text, steps, None),
        };
        let Some(pace) = pace? else { return Ok(()) };
        self.reply_with_times("step", trainer, &pace);
        pace.last.iter().enumerate().for_each(|(rank, t)| reply(&self.timeline_row(rank, t)));

        let mut losses = Vec::new();
        for batch in text.held_out() {
            progress("reading the held-out text");
            losses.push(trainer.loss(&batch)?);
        }
        let held_out = losses.iter().sum::<f64>() / losses.len() as f64;
        reply(&self.loss_row("held-out-loss", held_out).with(Key::Step, steps));
        reply(&self.loss_row("bigram-loss", text.bigram_loss()));

        let (row, strays) = (self.row("replicas"), trainer.strays()?);
        let why =
            format!("rank 0's weights differ from those of rank {}", strays.iter().join(", "));
        reply(&if strays.is_empty() { row } else { row.failed(Status::Wrong, why) });
        if self.settings.strategy == Strategy::Tensor {
            progress("decoding");
            reply(&self.decode_row(&trainer.decode(b' ', self.seed)?));
        }
        Ok(())
    }

    /// Takes the steps, or as many as come before an interruption, and saves the weights. Gives
    /// nothing if the loss has ceased to be a number.
    fn steps(
        &self,
        trainer: &mut Trainer,
        text: Text,
        steps: usize,
        save: Option<&Path>,
    ) -> Result<Option<Pace>> {
        let (mut pace, mut done, mut stopped) = (Pace::default(), 0, false);
        for batch in text.batches(self.seed).take(steps) {
            progress(format_args!("step {done} of {steps}"));
            let Step { loss, timelines } = trainer.step(&batch)?;
            reply(&self.loss_row("loss", loss).with(Key::Step, done));
            if !loss.is_finite() {
                return Ok(None);
            }
            pace.add(timelines);
            (done, stopped) = (done + 1, save.is_some() && self.is_stopping()?);
            if stopped {
                break;
            }
        }
        let Some(path) = save else { return Ok(Some(pace)) };
        progress("saving the weights");
        let weights = trainer.weights()?;
        if self.placement.leads() {
            files::save(path, &self.settings, &weights, done)?;
        }
        if stopped || self.is_stopping()? {
            let why =
                format!("interrupted; the weights after {done} steps are in {}", path.display());
            return Err(Exit::Interrupted.because(why));
        }
        Ok(Some(pace))
    }

    /// Whether any rank was interrupted. All must stop after the same step.
    fn is_stopping(&self) -> Result<bool> {
        let Some(rendezvous) = self.placement.rendezvous() else {
            return Ok(worker::is_stopping());
        };
        Ok(rendezvous.join()?.share(&worker::is_stopping())?.contains(&true))
    }

    fn time_bucket(&self, trainer: &mut Trainer, text: Text) -> Result<()> {
        let mut pace = Pace::default();
        for batch in text.batches(self.seed).take(SWEEP_STEPS) {
            progress(format_args!("buckets of {} bytes", self.settings.bucket_bytes));
            pace.add(trainer.step(&batch)?.timelines);
        }
        self.reply_with_times("bucket", trainer, &pace);
        Ok(())
    }

    /// Replies with a measured step, and the predicted one.
    fn reply_with_times(&self, case: &str, trainer: &Trainer, pace: &Pace) {
        reply(&self.measured_row(case, pace).with(Key::Products, trainer.multiplier()));
        let mut prices = Prices::new(self);
        let predicted = trainer.rehearsal().predict(|exchange| prices.of(exchange));
        reply(&self.predicted_row(case, predicted.split(), prices.basis()));
    }
}
