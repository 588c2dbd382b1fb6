//! `gpulab dma`: transfers between the host and each GPU. It runs the cases that need no peer, with
//! the same code as `gpulab p2p`.

use anyhow::Result;
use gpulab_p2p::{Depth, Lab};

use crate::session::Session;
use crate::transfers::{Bench, Options, named};

#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  gpulab dma --case host_to_device_memcpy,pageable --size 1G")]
pub struct Args {
    #[command(flatten)]
    options: Options,
}

pub fn run(args: &Args, session: &mut Session) -> Result<()> {
    args.options.run(Lab::Dma, None, session)
}

/// Pinned copies both ways, on each GPU.
pub fn tour(session: &mut Session) -> Result<()> {
    if session.probe()?.is_err() {
        session.say("\nHost to GPU: skipped, since there is no GPU.");
        return Ok(());
    }
    let bench = Bench::new(session, &[], None)?;
    let cases = named(&["host_to_device_memcpy_ce", "device_to_host_memcpy_ce"]);
    bench.run(session, &cases, Depth::Normal, None)
}
