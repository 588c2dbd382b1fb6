//! `gpulab report`: result files as one page that needs nothing but itself.

use std::path::PathBuf;

use anyhow::Result;
use gpulab_report::page;
use gpulab_results::bundle;
use gpulab_results::output::{Kind, Output};
use itertools::Itertools;

use crate::progress;
use crate::session::Session;

const EXAMPLES: &str = "Examples:
  gpulab report race.json links.json --out node.html
  gpulab explain all_reduce.log --json log.json
  gpulab report log.json --out log.html";

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Files that gpulab wrote with --json, or bundles from validate-node.sh
    #[arg(required = true, value_name = "RESULT.json")]
    results: Vec<PathBuf>,
    /// Where to write the page; `-` is standard output
    #[arg(long, value_name = "FILE.html")]
    out: PathBuf,
}

pub fn run(args: &Args, session: &mut Session) -> Result<()> {
    let Args { results, out } = args;
    let output = Output::open(out, Kind::Report)?;
    let spinner = progress::spinner("reading the runs");
    let files: Vec<_> =
        results.iter().unique().map(|path| bundle::runs_in(path)).flatten_ok().try_collect()?;
    let (to_file, out) = (!output.is_standard_output(), output.path().to_owned());
    let page = page(&files)?;
    drop(spinner);
    output.write(page)?;
    if to_file {
        session.say(format_args!("The report is in {}.", out.display()));
    }
    session.pass_on("report", &files)
}
