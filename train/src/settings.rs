//! What is trained, and how the ranks divide it.

use std::ops::Range;

use gpulab_collectives::{DataType, Result};
use gpulab_kernels::train::Rates;
use serde::{Deserialize, Serialize};

use crate::require;

/// The most buckets in a step.
const MOST_BUCKETS: usize = 1024;

/// The size of a model.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shape {
    /// Floats for each position in the residual stream.
    pub width: usize,
    /// Blocks, each of attention and an MLP.
    pub depth: usize,
    /// Attention heads.
    pub heads: usize,
    /// Bytes that it sees at once.
    pub context: usize,
}

impl Shape {
    /// The largest width, context or batch. It keeps every side of a matrix within an `i32`.
    pub const MOST: usize = 1 << 14;
    /// The greatest depth.
    pub const DEEPEST: usize = 256;

    /// Floats in one head's query.
    pub fn head(self) -> usize {
        self.width / self.heads
    }
}

/// How ranks divide a step.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[derive(strum::Display, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "lowercase")]
pub enum Strategy {
    /// Each has all the weights and a part of the batch. Gradients are all-reduced in buckets.
    Ddp,
    /// As `Ddp`, but each keeps the optimiser's state for only its part of every bucket.
    Zero1,
    /// Each has the whole batch and a part of every layer. Activations are all-reduced.
    Tensor,
}

/// The arithmetic of matrix products.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[derive(strum::Display, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "lowercase")]
pub enum Precision {
    /// `f32` throughout.
    Float,
    /// Operands cut to 10 bits of mantissa, for the tensor cores. It needs cuBLAS.
    Tf32,
}

/// The optimiser's settings. Every weight decays, as in PyTorch by default.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct AdamW {
    /// The learning rate once it has warmed up.
    pub rate: f64,
    /// The steps over which it rises in a straight line.
    pub warm_up: usize,
    /// How much of the running means each step keeps.
    pub betas: [f64; 2],
    /// What is added to the root of the second.
    pub epsilon: f64,
    /// The weight decay.
    pub decay: f64,
}

impl AdamW {
    /// The usual settings for a language model.
    pub fn new(rate: f64) -> Self {
        Self { rate, warm_up: 20, betas: [0.9, 0.95], epsilon: 1e-8, decay: 0.1 }
    }

    /// The rates of `step`, which counts from 0.
    pub(crate) fn rates(self, step: usize) -> Rates {
        let count = (step + 1) as f64;
        let rate = self.rate * (count / self.warm_up as f64).min(1.0);
        let [first, second] = self.betas.map(|beta| 1.0 / (1.0 - beta.powf(count)));
        Rates {
            renew: self.betas.map(|beta| (1.0 - beta) as f32),
            step: (rate * first) as f32,
            correction: second as f32,
            epsilon: self.epsilon as f32,
            decay: (rate * self.decay) as f32,
        }
    }
}

/// Everything about a run but its text and its ranks.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Settings {
    /// The model.
    pub shape: Shape,
    /// Sequences in a step, over all ranks.
    pub batch: usize,
    /// How the ranks divide a step.
    pub strategy: Strategy,
    /// What gradients travel as: `float` or `bfloat16`.
    pub gradients: DataType,
    /// The size of a bucket as it travels, before it is rounded up to suit the ranks.
    pub bucket_bytes: usize,
    /// Under `Zero1`, whether to all-reduce buckets, for an algorithm that has no reduce-scatter.
    pub whole_buckets: bool,
    /// The arithmetic of matrix products.
    pub precision: Precision,
    /// Whether a GPU uses our own kernel for them even where there is cuBLAS.
    pub own_products: bool,
    /// The optimiser.
    pub optimizer: AdamW,
}

impl Settings {
    /// Refuses what `ranks` ranks cannot train.
    pub fn check(&self, ranks: usize) -> Result<()> {
        let Self { shape: Shape { width, depth, heads, context }, batch, strategy, .. } = *self;
        let sides = [("width", width), ("heads", heads), ("context", context), ("batch", batch)];
        let limits = sides.map(|(name, value)| (name, value, Shape::MOST));
        for (name, value, most) in limits.into_iter().chain([("depth", depth, Shape::DEEPEST)]) {
            require!((1..=most).contains(&value), "the {name} must be 1 to {most}, not {value}");
        }
        require!(width.is_multiple_of(4), "the width must be a multiple of 4, not {width}");
        require!(
            width.is_multiple_of(4 * heads),
            "a width of {width} does not divide into {heads} heads of a multiple of 4 floats"
        );
        require!(
            matches!(self.gradients, DataType::Float | DataType::Bfloat16),
            "gradients travel as float or bfloat16, not {}",
            self.gradients
        );
        if strategy == Strategy::Tensor {
            require!(ranks <= heads, "each of {ranks} ranks needs a head, and there are {heads}");
            return Ok(());
        }
        require!(
            ranks <= batch,
            "each of {ranks} ranks needs a sequence, and the batch has {batch}"
        );
        let bytes = self.shape.parameters() * self.gradients.bytes();
        require!(
            self.shape.parameters().div_ceil(self.bucket(ranks)) <= MOST_BUCKETS,
            "that makes over {MOST_BUCKETS} buckets; give them at least {} bytes",
            bytes.div_ceil(MOST_BUCKETS)
        );
        Ok(())
    }

    /// Weights in a bucket. Each rank's part of one is whole packs of 16 bytes, even when narrowed.
    pub(crate) fn bucket(&self, ranks: usize) -> usize {
        let wanted = self.bucket_bytes / self.gradients.bytes();
        wanted.clamp(1, self.shape.parameters()).next_multiple_of(8 * ranks)
    }

    /// `rank`'s sequences of the batch, and its heads.
    pub fn shares(&self, rank: usize, ranks: usize) -> [Range<usize>; 2] {
        // The first ranks take what is left over, so that none has more than rank 0.
        let start = |count: usize, rank: usize| rank * (count / ranks) + rank.min(count % ranks);
        let share = |count| start(count, rank)..start(count, rank + 1);
        match self.strategy {
            Strategy::Ddp | Strategy::Zero1 => [share(self.batch), 0..self.shape.heads],
            Strategy::Tensor => [0..self.batch, share(self.shape.heads)],
        }
    }
}
