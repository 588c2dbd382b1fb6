//! What was measured, as rows of results.

use gpulab_results::{Key, Row, Source, Status};
use gpulab_runtime::Timing;
use gpulab_train::{Contention, Decoded, Lane, Precision, Split, Strategy, Timeline};
use itertools::{Itertools, izip};
use serde_json::json;

use super::Job;

/// The times of a run's steps.
#[derive(Default)]
pub struct Pace {
    /// Each step, on its slowest rank.
    splits: Vec<Split>,
    /// For each rank, the time that it spent computing in each step.
    computing_us: Vec<Vec<f64>>,
    /// Each rank's last step.
    pub last: Vec<Timeline>,
}

impl Pace {
    pub fn add(&mut self, timelines: Vec<Timeline>) {
        let slowest = timelines.iter().max_by(|a, b| a.time_us().total_cmp(&b.time_us()));
        self.splits.extend(slowest.map(Timeline::split));
        self.computing_us.resize(timelines.len(), Vec::new());
        for (times, timeline) in self.computing_us.iter_mut().zip(&timelines) {
            times.push(timeline.busy_us(Lane::Compute));
        }
        self.last = timelines;
    }
}

fn timing(samples: impl IntoIterator<Item = f64>) -> Timing {
    Timing::of(samples.into_iter().collect()).expect("a run has a step")
}

impl Job {
    pub fn name(&self) -> String {
        format!("{}/{}", self.settings.strategy, self.variant)
    }

    pub fn row(&self, case: &str) -> Row {
        let row =
            self.placement.label(Row::new("train", case, self.name(), self.placement.source()));
        row.with(Key::Strategy, self.settings.strategy.to_string())
            .with(Key::Algo, self.variant.to_string())
    }

    /// A row that also says what was trained.
    fn shaped_row(&self, case: &str) -> Row {
        let settings = &self.settings;
        self.row(case)
            .with(Key::Parameters, settings.shape.parameters())
            .with(Key::Shape, json!(settings.shape))
            .with(Key::Batch, settings.batch)
            .with(Key::Precision, settings.precision.to_string())
            .with(Key::Gradients, settings.gradients.to_string())
    }

    pub fn loss_row(&self, case: &str, loss: f64) -> Row {
        let why = "the loss is no longer a number; try a lower --learning-rate";
        let row = self.row(case).valued(loss, "nats/byte");
        if loss.is_finite() { row } else { row.failed(Status::Wrong, why) }
    }

    fn split_row(&self, case: &str, Split { time_us, hidden_us, exposed_us }: Split) -> Row {
        let tokens = self.settings.batch * self.settings.shape.context;
        let has_buckets = self.settings.strategy != Strategy::Tensor;
        Row { time_us: Some(time_us), ..self.shaped_row(case) }
            .valued(tokens as f64 / time_us * 1e6, "tokens/s")
            .with(Key::ComputeUs, time_us - exposed_us)
            .with(Key::HiddenUs, hidden_us)
            .with(Key::ExposedUs, exposed_us)
            .with(Key::BucketBytes, has_buckets.then_some(self.settings.bucket_bytes))
    }

    pub fn measured_row(&self, case: &str, pace: &Pace) -> Row {
        let of = |part: fn(&Split) -> f64| timing(pace.splits.iter().map(part));
        let whole = of(|split| split.time_us);
        let split = Split {
            time_us: whole.median_us,
            hidden_us: of(|split| split.hidden_us).median_us,
            exposed_us: of(|split| split.exposed_us).median_us,
        };
        let by_rank = pace.computing_us.iter().map(|times| timing(times.clone()).median_us);
        self.split_row(case, split).timed(whole).with(Key::RankComputeUs, by_rank.collect_vec())
    }

    pub fn predicted_row(&self, case: &str, split: Split, basis: &str) -> Row {
        Row { source: Source::Model, ..self.split_row(case, split) }.with(Key::PricedBy, basis)
    }

    pub fn timeline_row(&self, rank: usize, timeline: &Timeline) -> Row {
        self.row("timeline").with(Key::Rank, rank).with(Key::Spans, json!(timeline))
    }

    pub fn decode_row(&self, decoded: &Decoded) -> Row {
        let Decoded { bytes, timing, all_reduces, error } = decoded;
        // Decoding is always in floats, and is checked against a pass that may not be.
        let bound = if self.settings.precision == Precision::Float { 1e-3 } else { 0.2 };
        let row =
            Row { bytes: Some(4 * self.settings.shape.width as u64), ..self.shaped_row("decode") }
                .timed(*timing)
                .valued(1e6 / timing.median_us, "tokens/s")
                .with(Key::AllReduces, *all_reduces)
                .with(Key::Error, *error)
                .with(Key::Text, String::from_utf8_lossy(&bytes[1..]));
        let why = format!("a decoded logit is {error} from that of a whole forward pass");
        if *error <= bound { row } else { row.failed(Status::Wrong, why) }
    }

    /// A row for the product, and one for the all-reduce.
    pub fn contention_rows(&self, contention: Contention) -> Vec<Row> {
        let Contention { sides, bytes, alone_us, together_us } = contention;
        let rows =
            izip!(["gemm", "all-reduce"], alone_us, together_us).map(|(part, alone, time)| {
                let (variant, bytes) = (format!("{}/{part}", self.name()), Some(bytes as u64));
                Row { variant, bytes, time_us: Some(time), ..self.row("contention") }
                    .valued(100.0 * alone / time, "% of its speed alone")
                    .with(Key::AloneUs, alone)
                    .with(Key::Blocks, self.placement.blocks)
                    .with(Key::Sides, sides.to_vec())
            });
        rows.collect()
    }
}
