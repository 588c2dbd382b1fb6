//! The options that `dma` and `p2p` share.

use anyhow::{Result, bail};
use gpulab_kernels::transfer::UNIT;
use gpulab_p2p::{Case, Depth, Lab};
use gpulab_results::{table, units};

use super::Bench;
use crate::session::Session;

const MOST_BYTES: u64 = 8 << 30;

#[derive(Debug, clap::Args)]
pub struct Options {
    /// Run only the cases whose names contain one of these words
    #[arg(short = 't', long, value_name = "WORD,...", value_delimiter = ',')]
    case: Vec<String>,
    /// List the cases instead of running them
    #[arg(short, long)]
    list: bool,
    /// The GPUs to use, by CUDA's numbers [default: all]
    #[arg(long, value_name = "N,...", value_delimiter = ',')]
    devices: Vec<usize>,
    /// The size of each copy, and where sweeps end [default: what suits each link]
    #[arg(long, value_name = "SIZE", value_parser = parse_copy_size)]
    size: Option<usize>,
    /// Use nvbandwidth's sizes and counts: 3 samples of 16 copies of 512 MiB
    #[arg(long)]
    full: bool,
    /// Send the same data as the run that recorded this seed [default: a random one]
    #[arg(long, value_name = "N")]
    seed: Option<u32>,
}

impl Options {
    pub fn run(&self, lab: Lab, ranks: Option<usize>, session: &mut Session) -> Result<()> {
        let cases = self.cases(lab)?;
        if self.list {
            let row = |case: Case| vec![case.name.clone(), case.unit().into(), case.about.into()];
            session.say(table::render(["case", "unit", "measures"], cases.into_iter().map(row), 3));
            return Ok(());
        }
        if let Some(seed) = self.seed {
            super::sow(session, seed);
        }
        let depth = if self.full { Depth::Full } else { Depth::Normal };
        Bench::new(session, &self.devices, ranks)?.run(session, &cases, depth, self.size)
    }

    fn cases(&self, lab: Lab) -> Result<Vec<Case>> {
        let matches = |case: &Case, word: &str| case.name.contains(&word.trim().replace('-', "_"));
        let (mut ours, theirs): (Vec<_>, Vec<_>) =
            Case::all().into_iter().partition(|case| case.lab() == lab);
        if let Some(word) = self.case.iter().find(|w| !ours.iter().any(|case| matches(case, w))) {
            match theirs.iter().find(|case| matches(case, word)) {
                Some(case) => bail!("{} is a case of `gpulab {}`", case.name, case.lab()),
                None => bail!("no case has {word:?} in its name; see `gpulab {lab} --list`"),
            }
        }
        ours.retain(|case| self.case.is_empty() || self.case.iter().any(|w| matches(case, w)));
        Ok(ours)
    }
}

fn parse_copy_size(text: &str) -> Result<usize, String> {
    match units::parse_size(text)? {
        bytes if bytes > MOST_BYTES => Err(format!("the most is {}", units::size(MOST_BYTES))),
        bytes if bytes > 0 && bytes.is_multiple_of(UNIT) => Ok(bytes as usize),
        _ => Err(format!("expected a positive multiple of {UNIT} bytes, such as 64M")),
    }
}
