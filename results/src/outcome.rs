//! How a run ended, which its result file says so that a part never passes for the whole.

use serde::{Deserialize, Serialize};

use crate::{Finding, Key, Row, Severity};

/// The code of the finding for a run that did not get to its end.
pub const UNFINISHED: &str = "run-unfinished";
/// And for one whose results were not checked.
pub const UNCHECKED: &str = "run-unchecked";

/// The `outcome` section of a result file.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Outcome {
    pub ended: Ended,
    /// The command's exit status.
    pub exit: u8,
    /// Whether every figure that could be checked was.
    pub checked: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Ended {
    /// It did all that it was asked to, whatever it found.
    Complete,
    Interrupted,
    Timeout,
    /// Any other end, those that a later version may name included.
    #[serde(other)]
    Failed,
}

pub fn is_unchecked(row: &Row) -> bool {
    row.more.get(Key::Checked).is_some_and(|checked| checked == false)
}

/// What a reader of these rows must know before trusting them. Older files have no `outcome`.
pub fn findings(outcome: Option<&Outcome>, rows: &[Row]) -> Vec<Finding> {
    let unfinished = outcome.filter(|it| it.ended != Ended::Complete).map(|it| {
        let why = it.reason.as_deref().unwrap_or("no reason is recorded");
        let message = format!("the run did not finish, so its rows are not the whole: {why}");
        Finding::new(Severity::Problem, UNFINISHED, message)
    });
    let unchecked = rows.iter().any(is_unchecked).then(|| {
        let message = "the results were not checked, so they may be wrong; leave out -c 0";
        Finding::new(Severity::Warning, UNCHECKED, message)
    });
    unfinished.into_iter().chain(unchecked).collect()
}
