//! `gpulab p2p`: transfers between GPUs.

use anyhow::Result;
use gpulab_p2p::{Depth, Lab};

use crate::session::Session;
use crate::transfers::{Bench, Options, named};

#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  gpulab p2p --devices 0,1 --case memcpy_write,latency")]
pub struct Args {
    #[command(flatten)]
    options: Options,
    /// How many ranks to deal onto the GPUs; those that share one test kernels, not links
    /// [default: one on each]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(2..=16))]
    ranks: Option<u8>,
}

pub fn run(args: &Args, session: &mut Session) -> Result<()> {
    args.options.run(Lab::P2p, args.ranks.map(usize::from), session)
}

/// A glance at each ordered pair.
pub fn tour(session: &mut Session) -> Result<()> {
    if session.probe()?.map_or(0, |cuda| cuda.gpus.len()) < 2 {
        session.say("\nGPU to GPU: skipped, since it takes two GPUs.");
        return Ok(());
    }
    let bench = Bench::new(session, &[], None)?;
    bench.run(session, &named(&["device_to_device_memcpy_write_ce"]), Depth::Glance, None)
}
