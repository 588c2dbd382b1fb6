//! What the ranks of a node meet by, and the private folder that it names.

use std::fs::DirBuilder;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash, RandomState};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// The name of one communicator. One rank makes it, and gives its bytes to the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct UniqueId(pub [u8; 16]);

impl UniqueId {
    /// A fresh one.
    pub fn random() -> Self {
        // A fork inherits the keys of its parent.
        let (keys, process) = (RandomState::new(), std::process::id());
        Self(bytemuck::cast([0, 1].map(|half| keys.hash_one((half, process)))))
    }

    /// Another, which follows from this one and `name` alike in every process.
    pub fn child(self, name: impl Hash) -> Self {
        let hasher = BuildHasherDefault::<DefaultHasher>::new();
        Self(bytemuck::cast([0, 1].map(|half| hasher.hash_one((half, self, &name)))))
    }

    /// The same for all processes of one node, and for no others.
    pub fn on_this_node(self) -> Self {
        self.child(host())
    }

    /// Makes the folder in which this node's ranks meet, unless it is there. Only this user can
    /// open it. It is in `/dev/shm`, which ranks that share memory have in common anyway.
    pub fn folder(self) -> io::Result<PathBuf> {
        let name = u128::from_le_bytes(self.on_this_node().0);
        let path = PathBuf::from(format!("/dev/shm/gpulab-{name:032x}"));
        let named =
            |why: io::Error| io::Error::new(why.kind(), format!("{}: {why}", path.display()));
        match DirBuilder::new().mode(0o700).create(&path) {
            Err(why) if why.kind() != ErrorKind::AlreadyExists => return Err(named(why)),
            _ => {}
        }
        let found = path.symlink_metadata().map_err(named)?;
        // SAFETY: it only reads the process's credentials.
        if !found.is_dir() || found.uid() != unsafe { libc::geteuid() } || found.mode() & 0o77 != 0
        {
            return Err(named(io::Error::other("it is not a folder of this user's alone")));
        }
        Ok(path)
    }
}

/// What tells one host from another, for NCCL as for us.
pub(super) fn host() -> String {
    let kernel = |name| std::fs::read_to_string(format!("/proc/sys/kernel/{name}"));
    let own = || ["hostname", "random/boot_id"].into_iter().flat_map(kernel).collect();
    std::env::var("NCCL_HOSTID").ok().filter(|id| !id.is_empty()).unwrap_or_else(own)
}
