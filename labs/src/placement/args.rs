//! The options that place ranks, and the parsing of names.

use std::str::FromStr;

use clap::ValueEnum;
use gpulab_collectives::Transport;
use itertools::Itertools;
use strum::VariantNames;

use crate::launcher;

#[derive(Clone, Debug, clap::Args)]
#[group(id = "placement")]
pub struct Args {
    /// How many ranks [default: one on each GPU, or four on one or none]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    pub ranks: Option<u16>,
    /// The GPUs to use, by CUDA's numbers; ranks go round them in turn
    #[arg(long, value_name = "0,1", value_delimiter = ',')]
    pub devices: Vec<usize>,
    /// The most thread blocks for each rank [default: 32, or as many as fit]
    #[arg(long, value_name = "N")]
    pub blocks: Option<u32>,
    /// Where the ranks run
    #[arg(long, value_enum, default_value_t)]
    pub backend: Backend,
    /// auto, peer, or host for pinned host memory
    #[arg(long, value_name = "HOW", default_value = "auto", value_parser = named::<Transport>)]
    pub transport: Transport,
    /// Seconds that a rank waits for another
    #[arg(short = 'T', long, value_name = "SECONDS", default_value_t = 10)]
    #[arg(value_parser = clap::value_parser!(u64).range(1..=50))]
    pub timeout: u64,
    /// One rank on each of this many GPUs, from the first: nccl-tests' `-g`.
    #[arg(skip)]
    pub first_gpus: Option<u16>,
    #[command(flatten)]
    pub launcher: launcher::Args,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum Backend {
    /// GPUs, or CPU threads where there is no driver or no GPU
    #[default]
    Auto,
    /// GPUs
    Cuda,
    /// CPU threads
    Host,
    /// Predict instead of measuring
    Model,
}

/// The values of an option that takes several.
#[derive(Clone, Debug)]
pub struct List<T> {
    pub values: Vec<T>,
    /// Whether they were named one by one, and not as `all`.
    pub named: bool,
}

pub fn named<T: FromStr + VariantNames>(name: &str) -> Result<T, String> {
    let unknown = |_| format!("there is no `{name}`; choose from {}", T::VARIANTS.join(", "));
    name.parse().map_err(unknown)
}

pub fn list<T: FromStr + VariantNames>(text: &str) -> Result<List<T>, String> {
    let names =
        if text == "all" { T::VARIANTS.to_vec() } else { text.split(',').map(str::trim).collect() };
    Ok(List { values: names.into_iter().unique().map(named).try_collect()?, named: text != "all" })
}
