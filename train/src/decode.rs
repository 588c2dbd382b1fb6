//! Writing text a byte at a time. Each layer's all-reduce is then one row, and latency rules.

use gpulab_collectives::Result;
use gpulab_kernels::train::{Array, Attend, Embed, Gelu, Pick, Project, Rates, VOCABULARY};
use gpulab_runtime::Timing;
use itertools::Itertools;

use crate::layout::{Layout, Normed};
use crate::program::{Exchange, Program};
use crate::{Batch, Settings, Strategy, Trainer, require};

/// Timed passes over the whole context, after one that is not.
const SAMPLES: usize = 5;

/// A sequence that the model wrote, and how fast.
#[derive(Clone, Debug)]
pub struct Decoded {
    /// The byte that it was given, and one more for each position.
    pub bytes: Vec<u8>,
    /// The time for one byte, on the slowest rank.
    pub timing: Timing,
    /// The all-reduces for one byte.
    pub all_reduces: usize,
    /// How far any logit lay from that of a forward pass over the whole sequence.
    pub error: f32,
}

/// One byte. The arrays that training keeps queries, keys and values in serve as their cache.
fn program(layout: &Layout) -> Program {
    let Layout { places, sequence, logits, noise, settings: Settings { shape, .. }, .. } = layout;
    let (position, bytes) = (sequence.part(0..1), sequence.part(4..sequence.len()));
    let first_row = |array: Array| array.part(0..array.len() / layout.rows());
    let one = |normed: Normed| Normed { moments: first_row(normed.moments), ..normed };
    let project = |input, place, output, position| {
        let (weights, input) = (layout.weight(place), first_row(input));
        Project { weights, input, output, position, outputs: weights.len() / input.len() }
    };
    let branch = layout.branch.part(0..shape.width);

    let mut program = Program::default();
    program.begin("embed", None);
    program.push(Embed {
        bytes,
        position,
        one_hot: Array::NONE,
        batch: 1,
        rows: 1,
        ..layout.embed()
    });
    let (mut residual, mut summed) = (Array::NONE, None);
    for (number, (layer, kept)) in places.layers.iter().zip(&layout.kept).enumerate() {
        let (cache, output) = (kept.wide, first_row(kept.mixed));
        program.begin(layout.name(number), summed);
        program.push(layout.norm(&layer.norm, residual, one(kept.normed)));
        if layer.attends {
            let (head, scale) = (shape.head(), layout.score_scale());
            program.push(project(kept.normed.output, &layer.up, cache, position));
            program.push(Attend { cache, position, output, head, scale });
        } else {
            program.push(project(kept.normed.output, &layer.up, cache, Array::NONE));
            program.push(Gelu { input: first_row(cache), output });
        }
        program.push(project(kept.mixed, &layer.down, branch, Array::NONE));
        let sum = || program.exchange(layout.name(number), Exchange::sum(branch));
        (residual, summed) = (kept.normed.sum, layout.is_split().then(sum));
    }
    program.begin("pick", summed);
    program.push(layout.norm(&places.norm, residual, one(layout.last)));
    let logits = logits.part(0..noise.len());
    program.push(project(layout.last.output, &places.output, logits, position));
    program.push(Pick { logits, noise: *noise, bytes, position });
    program
}

impl Trainer<'_> {
    /// Samples a whole context that follows `first`. Only [`Strategy::Tensor`] can.
    pub fn decode(&mut self, first: u8, seed: u64) -> Result<Decoded> {
        let Settings { shape, batch, strategy, .. } = self.local.first().layout.settings;
        require!(strategy == Strategy::Tensor, "only the tensor strategy decodes");
        let mut random = fastrand::Rng::with_seed(seed);
        let gumbel = std::iter::repeat_with(|| -(-random.f64().ln()).ln() as f32);
        let noise = gumbel.take(shape.context * VOCABULARY).collect_vec();

        self.local.each(|hand, replica| {
            let (layout, program) = (&replica.layout, program(&replica.layout));
            // NCCL connects for a size when it first meets it, which a graph cannot record.
            hand.write(layout.sequence, &[0.0; 5])?;
            hand.run(&program)?;
            hand.write(layout.noise, &noise)?;
            hand.write(layout.sequence, &[0.0, 0.0, 0.0, 0.0, first.into()])?;
            let times = hand.repeat(&program, shape.context, 1 + SAMPLES)?;
            let times = times[1..].iter().map(|time| time / shape.context as f64).collect();
            let bytes = hand.read(layout.sequence)?[4..].iter().map(|&b| b as u8).collect_vec();

            let logits = hand.read(layout.logits.part(0..noise.len()))?;
            replica.feed(hand, &Batch(vec![&bytes; batch]), Rates::IDLE)?;
            hand.run(&replica.forward)?;
            let whole = hand.read(layout.logits)?;
            let whole = whole.chunks(VOCABULARY).step_by(batch).flatten();
            let errors = logits.iter().zip(whole).map(|(a, b)| (a - b).abs());
            let worst = |errors: Vec<f32>| errors.into_iter().max_by(f32::total_cmp);
            let errors = hand.rank.share(worst(errors.collect()).as_slice())?.concat();
            Ok(Decoded {
                bytes,
                timing: Timing::of(times).expect("there are samples"),
                all_reduces: program.exchanges().count(),
                error: worst(errors).unwrap_or(f32::NAN),
            })
        })
    }
}
