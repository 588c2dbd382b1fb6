//! Taking turns at a file that several processes save to.

use std::fs::{File, TryLockError};
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};

/// How long to wait for another run to finish saving.
const LOCK_TIMEOUT: Duration = Duration::from_secs(30);

/// Keeps other runs from saving to `path` until the file that this gives is closed. If there is
/// no file, it makes an empty one.
pub fn lock(path: &Path) -> Result<File> {
    path.parent().map_or(Ok(()), std::fs::create_dir_all)?;
    let deadline = Instant::now() + LOCK_TIMEOUT;
    while Instant::now() < deadline {
        let file = File::options().append(true).create(true).open(path)?;
        match file.try_lock() {
            // Saving replaces the file, and a lock on the one that it replaced holds nobody off.
            Ok(()) if file.metadata()?.ino() == path.metadata()?.ino() => return Ok(file),
            Ok(()) | Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(20)),
            // Some clusters' file systems have no locks.
            Err(TryLockError::Error(why)) if why.kind() == ErrorKind::Unsupported => {
                return Ok(file);
            }
            Err(TryLockError::Error(why)) => return Err(why.into()),
        }
    }
    bail!("another run has kept it locked for {LOCK_TIMEOUT:?}")
}
