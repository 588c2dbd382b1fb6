//! Finding out whether all of a communicator's ranks are on this node.
//!
//! Each rank leaves a file in the folder that the id names. A rank that is not there may be late,
//! or on another node, and nothing here can tell which. So after a short wait the ranks join the
//! real NCCL, which returns only once all have come, and then count the files again. Whether to do
//! so is decided once for the whole node, by the first rank that knows.

use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use gpulab_collectives::UniqueId;

const ALL_HERE: &str = "all-here";

pub struct RollCall {
    folder: PathBuf,
    rank: usize,
    ranks: usize,
}

impl RollCall {
    pub fn answer(id: UniqueId, [rank, ranks]: [usize; 2]) -> io::Result<Self> {
        let folder = id.child("roll call").folder()?;
        std::fs::write(folder.join(rank.to_string()), "")?;
        Ok(Self { folder, rank, ranks })
    }

    /// Whether every rank has answered. None goes until all have met.
    pub fn is_complete(&self) -> bool {
        (0..self.ranks).all(|rank| self.folder.join(rank.to_string()).exists())
    }

    /// Whether the node's ranks are known to be all, without the real NCCL's help.
    pub fn decide(&self, wait: Duration) -> io::Result<bool> {
        let (decision, start) = (self.folder.join("decision"), Instant::now());
        while !self.is_complete() && start.elapsed() < wait && !decision.is_symlink() {
            std::thread::sleep(start.elapsed() / 16);
        }
        // A link is made whole or not at all, and only once.
        match std::os::unix::fs::symlink(
            if self.is_complete() { ALL_HERE } else { "unknown" },
            &decision,
        ) {
            Err(why) if why.kind() != ErrorKind::AlreadyExists => Err(why),
            _ => Ok(decision.read_link()?.as_os_str() == ALL_HERE),
        }
    }
}

impl Drop for RollCall {
    fn drop(&mut self) {
        _ = std::fs::remove_file(self.folder.join(self.rank.to_string()));
        if !(0..self.ranks).any(|rank| self.folder.join(rank.to_string()).exists()) {
            _ = std::fs::remove_file(self.folder.join("decision"));
            _ = std::fs::remove_dir(&self.folder);
        }
    }
}
