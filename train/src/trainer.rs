//! The front door: a model on a communicator's ranks.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hasher};
use std::ops::Range;

use gpulab_collectives::{Communicator, Result};
use gpulab_kernels::train::{Array, Rates};
use itertools::Itertools;

use crate::layout::Layout;
use crate::model::Passes;
use crate::program::{Exchange, Lane, Program};
use crate::ranks::{Choose, Hand, Ranks};
use crate::{Batch, Rehearsal, Settings, Tensor, Text, Timeline, Weights, require, strategy};

/// What one rank has.
pub(crate) struct Replica {
    pub layout: Layout,
    pub forward: Program,
    step: Program,
}

impl Replica {
    /// Each tensor, and where this rank's piece of it lies.
    fn pieces(&self) -> impl Iterator<Item = (Tensor, Range<usize>)> {
        let Layout { settings: Settings { shape, .. }, heads, .. } = &self.layout;
        shape.tensors().into_iter().scan(0, |end, tensor| {
            let start = std::mem::replace(end, *end + tensor.piece_len(*shape, heads));
            Some((tensor, start..*end))
        })
    }

    /// Gives this rank its sequences of `batch`.
    pub fn feed(&self, hand: &mut Hand, batch: &Batch, rates: Rates) -> Result<()> {
        let Layout { settings, sequences, input, .. } = &self.layout;
        let window = settings.shape.context + 1;
        require!(
            batch.0.len() == settings.batch && batch.0.iter().all(|bytes| bytes.len() == window),
            "a batch is {} sequences of {window} bytes",
            settings.batch
        );
        let own = &batch.0[sequences.clone()];
        let bytes = (0..window).flat_map(|at| own.iter().map(move |bytes| f32::from(bytes[at])));
        hand.write(*input, &rates.stored().into_iter().chain(bytes).collect_vec())
    }

    /// The mean loss of the last forward pass, over all ranks.
    fn loss(&self, hand: &mut Hand) -> Result<f64> {
        let losses = hand.read(self.layout.losses)?;
        let own = [losses.iter().copied().map(f64::from).sum(), losses.len() as f64];
        let all = hand.rank.share(&own)?;
        let total = |part: usize| all.iter().map(|theirs| theirs[part]).sum::<f64>();
        Ok(total(0) / total(1))
    }
}

/// What came of one step.
#[derive(Clone, Debug)]
pub struct Step {
    /// The batch's mean loss before the update, in nats a byte.
    pub loss: f64,
    /// Each rank's timeline.
    pub timelines: Vec<Timeline>,
}

/// A model in training. Under a launcher, every process makes the same calls and gets the same
/// answers.
pub struct Trainer<'a> {
    pub(crate) local: Ranks<'a, Replica>,
    rehearsal: Rehearsal,
    multiplier: &'static str,
    steps: usize,
}

impl<'a> Trainer<'a> {
    /// Puts `weights` on the ranks, and rehearses a step on `text` that changes none of them.
    pub fn new(
        communicator: &'a mut Communicator,
        settings: &Settings,
        choose: Choose,
        weights: Weights,
        text: Text,
    ) -> Result<Self> {
        let ranks = communicator.ranks();
        settings.check(ranks)?;
        let mut local = Ranks::new(communicator, settings, |rank, arena| {
            let layout = Layout::new(settings, rank, ranks, arena);
            let (forward, step) = (Passes::forward(&layout).program, strategy::step(&layout));
            Replica { layout, forward, step }
        })?;
        let program = local.first().step.clone();
        local.plan(program.exchanges().map(|e| (e.collective, e.data_type)).collect(), choose)?;
        load(&mut local, &weights)?;

        // Each node of a job may have read a copy of its own.
        let fingerprint = BuildHasherDefault::<DefaultHasher>::new().hash_one(text);

        // Each lane goes alone first, since cuBLAS and NCCL load code when they first need it.
        let (times_us, multiplier) = local.each(|hand, replica| {
            let prints = hand.rank.share(&[fingerprint])?;
            let other = prints.iter().position(|print| *print != prints[0]).unwrap_or(0);
            require!(other == 0, "rank {other}'s text differs from rank 0's");
            replica.feed(hand, &text.held_out()[0], Rates::IDLE)?;
            let compute = hand.time(&replica.step.only(Lane::Compute))?;
            let communication = hand.time(&replica.step.only(Lane::Communication))?;
            Ok(([compute, communication], hand.engine.multiplier()))
        })?;
        Ok(Self { local, rehearsal: Rehearsal { program, times_us }, multiplier, steps: 0 })
    }

    /// How long the parts of a step took by themselves.
    pub fn rehearsal(&self) -> &Rehearsal {
        &self.rehearsal
    }

    /// What multiplies its matrices, in a few words.
    pub fn multiplier(&self) -> &'static str {
        self.multiplier
    }

    /// Trains on one batch.
    pub fn step(&mut self, batch: &Batch) -> Result<Step> {
        let rates = self.local.first().layout.settings.optimizer.rates(self.steps);
        self.steps += 1;
        self.local.each(|hand, replica| {
            replica.feed(hand, batch, rates)?;
            let timelines = hand.run(&replica.step)?;
            Ok(Step { loss: replica.loss(hand)?, timelines })
        })
    }

    /// The mean loss on one batch, which it learns nothing from.
    pub fn loss(&mut self, batch: &Batch) -> Result<f64> {
        self.local.each(|hand, replica| {
            replica.feed(hand, batch, Rates::IDLE)?;
            hand.run(&replica.forward)?;
            replica.loss(hand)
        })
    }

    /// The ranks whose copies of the weights differ from rank 0's in any bit.
    pub fn strays(&mut self) -> Result<Vec<usize>> {
        self.local.each(|hand, replica| {
            let (layout, mut hasher) = (&replica.layout, DefaultHasher::new());
            for (_, place) in replica.pieces().filter(|(t, _)| !t.is_split() || !layout.is_split())
            {
                hasher.write(bytemuck::cast_slice(&hand.read(layout.weight(&place))?));
            }
            let hashes = hand.rank.share(&[hasher.finish()])?;
            Ok(hashes.iter().positions(|hash| *hash != hashes[0]).collect())
        })
    }

    /// The whole model as it is now.
    pub fn weights(&mut self) -> Result<Weights> {
        self.gather(|layout| layout.weights)
    }

    /// Puts together the tensors of an array that is laid out as the weights are.
    pub(crate) fn gather(&mut self, array: fn(&Layout) -> Array) -> Result<Weights> {
        let shape = self.local.first().layout.settings.shape;
        let tensor = |number: usize| {
            self.local.each(|hand, replica| {
                let (tensor, place) = replica.pieces().nth(number).expect("all have every tensor");
                let layout = &replica.layout;
                let own = hand.read(array(layout).part(place))?;
                if !tensor.is_split() || !layout.is_split() {
                    return Ok((tensor, own));
                }
                // Each rank's piece among zeros adds up to the whole, exactly.
                let mut whole = vec![0.0; tensor.rows * tensor.columns];
                let indices = tensor.piece(shape, &layout.heads).into_iter().flatten();
                indices.zip(own).for_each(|(index, value)| whole[index] = value);
                let (staging, mut sum) = (layout.staging.part(0..whole.len()), Program::default());
                sum.exchange(&tensor.name, Exchange::sum(staging));
                hand.write(staging, &whole)?;
                hand.run(&sum)?;
                Ok((tensor, hand.read(staging)?))
            })
        };
        Ok(Weights { tensors: (0..shape.tensors().len()).map(tensor).try_collect()? })
    }
}

/// Gives each rank its pieces of `weights`.
pub(crate) fn load(local: &mut Ranks<Replica>, weights: &Weights) -> Result<()> {
    let shape = local.first().layout.settings.shape;
    let lens = weights.tensors.iter().map(|(_, values)| values.len());
    require!(
        lens.eq(shape.tensors().iter().map(|tensor| tensor.rows * tensor.columns)),
        "the weights are those of another shape"
    );
    local.each(|hand, replica| {
        for ((tensor, place), (_, values)) in replica.pieces().zip(&weights.tensors) {
            let stretches = tensor.piece(shape, &replica.layout.heads).into_iter();
            let own = stretches.map(|stretch| &values[stretch]).collect_vec().concat();
            hand.write(replica.layout.weight(&place), &own)?;
        }
        Ok(())
    })
}
