//! How much a collective and a matrix product slow each other.

use gpulab_collectives::{Collective, Communicator, Result};
use gpulab_kernels::train::{Array, Matrix};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::program::{Exchange, Lane, Program, Stage};
use crate::ranks::{Choose, Ranks, median};
use crate::{Settings, Span, Timeline};

const LANES: [Lane; 2] = [Lane::Compute, Lane::Communication];
/// How many turns the slower of the two gets, and the most that the faster does.
const TURNS: [f64; 2] = [8.0, 128.0];

/// The times of one product and of one all-reduce, on the slowest rank.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Contention {
    /// The product's sides m, n and k.
    pub sides: [usize; 3],
    /// The size of the all-reduce.
    pub bytes: usize,
    /// Each by itself.
    pub alone_us: [f64; 2],
    /// Each while the other runs.
    pub together_us: [f64; 2],
}

/// Runs the product that widens an MLP beside the all-reduce of a bucket, as a backward pass does.
pub fn contend(
    communicator: &mut Communicator,
    settings: &Settings,
    choose: Choose,
) -> Result<Contention> {
    let (ranks, shape, data_type) = (communicator.ranks(), settings.shape, settings.gradients);
    settings.check(ranks)?;
    let [sequences, heads] = settings.shares(0, ranks).map(|share| share.len());
    let sides @ [m, n, k] = [sequences * shape.context, 4 * heads * shape.head(), shape.width];
    let bytes = settings.bucket(ranks) * data_type.bytes();
    let lens = [m * k, n * k, m * n, bytes / 4];
    let mut local = Ranks::new(communicator, settings, |_, arena| lens.map(|len| arena.take(len)))?;
    local.plan(vec![(Collective::AllReduce, data_type)], choose)?;

    local.each(|hand, &[a, b, c, bucket]: &[Array; 4]| {
        // Zeros would let a GPU draw less power, and so run at a higher clock.
        let mut random = fastrand::Rng::with_seed(0);
        for array in [a, b] {
            hand.write(array, &(0..array.len()).map(|_| random.f32() - 0.5).collect_vec())?;
        }
        let mut both = Program::default();
        both.begin("product", None);
        both.multiply([Matrix::new(a, k), Matrix::new(b, k).t(), Matrix::new(c, n)], sides, 1);
        both.exchange("bucket", Exchange { data_type, ..Exchange::sum(bucket) });
        let program = |turns: [f64; 2]| {
            // By turns, in the order in which they should start, so that neither is queued late.
            let stages = both.stages.iter().zip(turns).flat_map(|(stage, turns)| {
                (0..turns as usize).map(move |turn| (turn as f64 / turns, stage))
            });
            let stages = stages.sorted_by(|a, b| a.0.total_cmp(&b.0));
            Program { stages: stages.map(|(_, s)| Stage { after: None, ..s.clone() }).collect() }
        };
        let mut alone = |turns| hand.time(&program(turns)).map(|times| median(times.into_iter()));
        let alone_us = [alone([TURNS[0], 0.0])?, alone([0.0, TURNS[0]])?];
        let longer = alone_us[0].max(alone_us[1]);
        let turns = alone_us.map(|time| (TURNS[0] * longer / time).min(TURNS[1]));
        let timelines = hand.run(&program(turns))?;
        let slowest = |lane| timelines.iter().map(|t| crowded(t, lane)).fold(0.0, f64::max);
        Ok(Contention { sides, bytes, alone_us, together_us: LANES.map(slowest) })
    })
}

/// The mean time of a lane's stages that began while the other lane still had work.
fn crowded(timeline: &Timeline, lane: Lane) -> f64 {
    let ends = LANES.map(|lane| timeline.on(lane).map(Span::end_us).fold(0.0, f64::max));
    let spans = timeline.on(lane).take_while_inclusive(|span| span.end_us() < ends[0].min(ends[1]));
    let times = spans.map(|span| span.time_us).collect_vec();
    times.iter().sum::<f64>() / times.len() as f64
}
