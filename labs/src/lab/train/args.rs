//! The options of `gpulab train`, and the defaults that depend on where it runs.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::builder::RangedU64ValueParser;
use gpulab_collectives::DataType;
use gpulab_results::units::parse_size;
use gpulab_train::{AdamW, Precision, Settings, Shape, Strategy};

use crate::placement::{self, List, Placement, Variant, list, named};

/// PyTorch's default, which suits large models.
const USUAL_BUCKET_BYTES: usize = 25 << 20;
const BLOCKS_HELP: &str =
    "The most thread blocks for each rank's collectives [default: 32, or half of what fits]";

#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  gpulab train
  gpulab train --text book.txt --strategy zero1 --gradients bfloat16 --trace step.json
  gpulab train --strategy tensor --algo auto,nccl --width 1024 --depth 8 --steps 20
  gpulab train --sweep-buckets --contention")]
#[command(mut_arg("blocks", |arg| arg.help(BLOCKS_HELP)))]
pub struct Args {
    /// How the ranks divide a step: ddp, zero1 or tensor
    #[arg(long, default_value = "ddp", value_parser = named::<Strategy>)]
    strategy: Strategy,
    /// The algorithm of the collectives, or `nccl`; with several, each trains from the start
    #[arg(long, value_name = "A,B", default_value = "auto", value_parser = list::<Variant>)]
    pub algo: List<Variant>,
    /// Steps to train for
    #[arg(long, value_name = "N", default_value_t = 200, value_parser = count(1_000_000))]
    pub steps: usize,
    /// The text to learn, read as bytes [default: 46 KB of Newton's Opticks]
    #[arg(long, value_name = "FILE")]
    pub text: Option<PathBuf>,
    /// What gradients travel as: float or bfloat16
    #[arg(long, value_name = "TYPE", default_value = "float", value_parser = gradient_type)]
    gradients: DataType,
    /// The gradients that travel together [default: 25M, or about an eighth of a small model's]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    bucket: Option<u64>,
    #[command(flatten)]
    pub placement: placement::Args,

    /// Floats for each position [default: 512, or 64 on CPU threads]
    #[arg(long, value_name = "N", value_parser = count(Shape::MOST), help_heading = "The model")]
    width: Option<usize>,
    /// Blocks of attention and MLP [default: 4, or 2 on CPU threads]
    #[arg(long, value_name = "N", value_parser = count(Shape::DEEPEST), help_heading = "The model")]
    depth: Option<usize>,
    /// Attention heads [default: one for every 64 of the width, or 8 if that is more]
    #[arg(long, value_name = "N", value_parser = count(Shape::MOST), help_heading = "The model")]
    heads: Option<usize>,
    /// Bytes that it sees at once [default: 128, or 32 on CPU threads]
    #[arg(long, value_name = "N", value_parser = count(Shape::MOST), help_heading = "The model")]
    context: Option<usize>,
    /// Sequences in a step, over all ranks [default: 32, or 16 on CPU threads]
    #[arg(long, value_name = "N", value_parser = count(Shape::MOST), help_heading = "The model")]
    batch: Option<usize>,
    /// AdamW's rate, after 20 steps of warm-up [default: 0.5 over the width]
    #[arg(long, value_name = "RATE", value_parser = rate, help_heading = "The model")]
    learning_rate: Option<f64>,
    /// The arithmetic of matrix products: float, or tf32 with cuBLAS
    #[arg(long, value_name = "TYPE", default_value = "float", help_heading = "The model")]
    #[arg(value_parser = named::<Precision>)]
    precision: Precision,
    /// Multiply matrices with our own kernel, even where there is cuBLAS
    #[arg(long, conflicts_with = "precision", help_heading = "The model")]
    no_cublas: bool,
    /// Chooses the first weights and the batches
    #[arg(long, value_name = "N", default_value_t = 0, help_heading = "The model")]
    pub seed: u64,

    /// Also time a step at each of several bucket sizes
    #[arg(long, help_heading = "Studies and files")]
    pub sweep_buckets: bool,
    /// Also run a matrix product beside an all-reduce, which gets more and more blocks
    #[arg(long, help_heading = "Studies and files")]
    pub contention: bool,
    /// Write each rank's timeline of the last step, for Perfetto
    #[arg(long, value_name = "FILE", help_heading = "Studies and files")]
    pub trace: Option<PathBuf>,
    /// Write the trained weights, as safetensors
    #[arg(long, value_name = "FILE", help_heading = "Studies and files")]
    pub save: Option<PathBuf>,
    /// Write the first weights and every batch, as safetensors, for PyTorch to repeat the run
    #[arg(long, value_name = "FILE", help_heading = "Studies and files")]
    pub export: Option<PathBuf>,
}

fn count(most: usize) -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..=most as u64)
}

fn gradient_type(name: &str) -> Result<DataType, &'static str> {
    let travels = |kind: &DataType| matches!(kind, DataType::Float | DataType::Bfloat16);
    name.parse().ok().filter(travels).ok_or("choose from float, bfloat16")
}

fn rate(text: &str) -> Result<f64, &'static str> {
    let rate = text.parse().ok().filter(|&rate| rate > 0.0 && rate <= 1.0);
    rate.ok_or("expected a number above 0 and up to 1, such as 3e-4")
}

impl Args {
    /// What to train on `placement`. Only the batch depends on the rank count, and only if the usual
    /// one is too small, so that runs on different counts can be compared.
    pub fn settings(&self, placement: &Placement) -> Result<Settings> {
        ensure!(
            self.strategy != Strategy::Tensor || !self.sweep_buckets,
            "--sweep-buckets is for ddp and zero1; tensor has no buckets"
        );
        ensure!(self.bucket != Some(0), "a bucket cannot be empty; give a size such as 25M");
        let [width, depth, context, batch] =
            if placement.gpus.is_empty() { [64, 2, 32, 16] } else { [512, 4, 128, 32] };
        let width = self.width.unwrap_or(width);
        let suited = (1..=(width / 64).max(8)).rfind(|heads| width.is_multiple_of(4 * heads));
        let shape = Shape {
            width,
            depth: self.depth.unwrap_or(depth),
            heads: self.heads.or(suited).unwrap_or(1),
            context: self.context.unwrap_or(context),
        };
        let all = shape.parameters() * self.gradients.bytes();
        let usual_bucket = (all / 8).next_power_of_two().min(USUAL_BUCKET_BYTES).max(all / 512);
        Ok(Settings {
            shape,
            batch: self.batch.unwrap_or(batch.max(placement.ranks)),
            strategy: self.strategy,
            gradients: self.gradients,
            bucket_bytes: self.bucket.map_or(usual_bucket, |bytes| bytes as usize),
            whole_buckets: false,
            precision: self.precision,
            own_products: self.no_cublas,
            optimizer: AdamW::new(self.learning_rate.unwrap_or(0.5 / width as f64)),
        })
    }
}
