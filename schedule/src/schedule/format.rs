//! How a schedule is stored, and how its steps are put into words.

use std::fmt::{self, Display, Formatter};

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::{At, Place, Step};

const VERSION: u32 = 1;

/// The `format` field of a stored schedule.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "u32", try_from = "u32")]
pub(super) struct Version;

impl From<Version> for u32 {
    fn from(_: Version) -> Self {
        VERSION
    }
}

impl TryFrom<u32> for Version {
    type Error = String;

    fn try_from(found: u32) -> Result<Self, String> {
        let unknown = || format!("this release reads format {VERSION}, not format {found}");
        (found == VERSION).then_some(Self).ok_or_else(unknown)
    }
}

pub(super) fn one() -> usize {
    1
}

impl Display for Place {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        match self {
            Self::Input(chunk) => write!(f, "in[{chunk}]"),
            Self::Output(chunk) => write!(f, "out[{chunk}]"),
            Self::Peer { rank, lane: 0 } => write!(f, "rank {rank}"),
            Self::Peer { rank, lane } => write!(f, "rank {rank} lane {lane}"),
        }
    }
}

impl Display for Step {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        write!(f, "{} -> {}", self.from.iter().format(" + "), self.to.iter().format(", "))?;
        if self.count != 1 {
            write!(f, " ({} chunks)", self.count)?;
        }
        Ok(())
    }
}

impl Display for At {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        write!(f, "{} step {}", Place::Peer { rank: self.rank, lane: self.lane }, self.step)
    }
}
