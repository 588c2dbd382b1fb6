//! Measuring copies and showing them, for `dma`, `p2p`, `system` and `doctor`.

mod bench;
mod checks;
mod options;
mod row;
mod show;
mod verdict;

use anyhow::Result;
pub use bench::Bench;
use gpulab_p2p::{Affinity, Case, Cell, Effort, Fault, Node};
pub use options::Options;
pub use row::faulty;

use crate::exit::Exit;
use crate::session::Session;
use crate::worker;

/// The seed of one worker's data. It follows from the run's, yet differs from every other
/// worker's, so that what one left in a buffer cannot pass another's check.
fn next_seed(session: &mut Session) -> u64 {
    if session.document.machine.seed.is_none() {
        sow(session, fastrand::u32(..));
    }
    fastrand::u64(..)
}

fn sow(session: &mut Session, seed: u32) {
    session.document.machine.seed = Some(seed.into());
    fastrand::seed(seed.into());
}

/// The cases with exactly these names.
pub fn named(names: &[&str]) -> Vec<Case> {
    Case::all().into_iter().filter(|case| names.contains(&case.name.as_str())).collect()
}

#[derive(Debug, serde::Serialize, serde::Deserialize)]
pub enum Job {
    /// Replies with a `LinkCheck` for each pair of ranks.
    Check { affinities: Vec<Affinity>, pairs: Vec<(usize, usize)>, seed: u64 },
    /// Replies with a `Reading` for each cell of the named cases.
    Measure { affinities: Vec<Affinity>, cells: Vec<(String, Cell)>, effort: Effort, seed: u64 },
}

impl crate::worker::Work for Job {
    fn work(self) -> Result<()> {
        let (Job::Check { affinities, seed, .. } | Job::Measure { affinities, seed, .. }) = &self;
        fastrand::seed(*seed);
        worker::progress("opening the GPUs");
        // Releasing it would wait for any work that is stuck, and the process is about to end anyway.
        let node = std::mem::ManuallyDrop::new(Node::open(affinities)?);
        match self {
            Job::Check { pairs, .. } => {
                for (from, to) in pairs {
                    worker::progress(format_args!(
                        "checking the link from rank {from} to rank {to}"
                    ));
                    let check = node.check_link(from, to)?;
                    worker::reply(&check);
                    if check.timed_out() {
                        break;
                    }
                }
            }
            Job::Measure { cells, effort, .. } => {
                for (name, cell) in cells {
                    worker::progress(format_args!("{name}, rank {}", cell.rank));
                    let reading = node.read(&named(&[&name])[0], cell, effort)?;
                    worker::reply(&reading);
                    if let Err(Fault::Timeout(what)) = reading {
                        let advice = "`gpulab doctor` may find the cause";
                        return Err(Exit::Hardware.because(format!("{name}: {what}; {advice}")));
                    }
                }
            }
        }
        Ok(())
    }
}
