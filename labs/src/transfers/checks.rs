//! Trying every ordered pair before any is timed, and going on past pairs that hang.

use anyhow::Result;
use gpulab_p2p::{Case, Cell, Engine, Fault, LinkCheck};
use gpulab_results::{Finding, Severity};
use itertools::Itertools;

use super::{Bench, Job, next_seed};
use crate::session::Session;

/// Each hang costs a deadline and a new worker, so after this many the rest go unchecked.
const MOST_HANGS: usize = 4;

impl Bench {
    /// Checks every ordered pair of ranks, or as many as it can before too many have hung.
    pub fn check_links(&self, session: &mut Session) -> Result<Vec<LinkCheck>> {
        let ranks = 0..self.gpus.len();
        let mut pairs =
            ranks.clone().cartesian_product(ranks).filter(|(a, b)| a != b).collect_vec();
        let mut checks: Vec<LinkCheck> = Vec::new();
        for _ in 0..MOST_HANGS {
            if pairs.is_empty() {
                break;
            }
            let seed = next_seed(session);
            let job =
                Job::Check { affinities: self.affinities.clone(), pairs: pairs.clone(), seed };
            session.work(&job, &[], |check| checks.push(check))?;
            pairs.retain(|&pair| !checks.iter().any(|check| (check.from, check.to) == pair));
            // Ranks that were party to a hang go last, so that one bad GPU does not hide the rest.
            let hung = checks.iter().filter(|check| check.timed_out());
            let suspects = hung.flat_map(|check| [check.from, check.to]).collect_vec();
            pairs.sort_by_key(|&(a, b)| suspects.iter().filter(|&&r| r == a || r == b).count());
        }
        Ok(checks)
    }

    /// A problem for each probe of `check` that failed.
    pub fn report<'a>(&self, check: &'a LinkCheck) -> impl Iterator<Item = Finding> + 'a {
        let [from, to] = [check.from, check.to].map(|rank| self.label(rank));
        check.faults.iter().map(move |(probe, fault)| {
            let (code, verb) = match fault {
                Fault::Timeout(_) => ("peer-hangs", "hangs"),
                _ => ("peer-loses-data", "loses data"),
            };
            let message = format!(
                "a {probe} by {from} on {to}'s memory {verb}: {fault}. The usual causes are ACS on \
                 a PCIe switch, a translating IOMMU and a patched driver"
            );
            Finding::new(Severity::Problem, code, message)
        })
    }
}

/// Why `cell` must not be timed: it uses a link that did not pass its check.
pub fn objection(checks: &[LinkCheck], case: &Case, cell: Cell) -> Option<Fault> {
    let pairs = case.flows(cell).into_iter().filter_map(|flow| Some((flow.issuer, flow.peer()?)));
    let mut direct = pairs.filter(|_| case.engine() != Engine::Staged);
    direct.find_map(|pair| {
        let reason = match checks.iter().find(|check| (check.from, check.to) == pair) {
            None => format!("the link went unchecked, after {MOST_HANGS} others had hung"),
            Some(check) if check.faults.is_empty() => return None,
            Some(_) => "the link failed its check".into(),
        };
        Some(Fault::Skipped(reason))
    })
}
