//! Reading a user's text file.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Result, ensure};

use crate::units;

/// Passes the text of a file, or of standard input for `-`, to `read`. One of over `most_bytes` is
/// refused, with `advice`.
pub fn with_text<T>(
    path: &Path,
    most_bytes: u64,
    advice: &str,
    read: impl FnOnce(&str) -> Result<T>,
) -> Result<T> {
    let check = |bytes: u64| {
        let limit = units::size(most_bytes);
        ensure!(bytes <= most_bytes, "it is larger than the limit of {limit}: {advice}");
        Ok(())
    };
    let source: Box<dyn Read> = if path == Path::new("-") {
        Box::new(std::io::stdin())
    } else {
        let file = File::open(path)?;
        check(file.metadata()?.len())?;
        Box::new(file)
    };
    let mut bytes = Vec::new();
    check(source.take(most_bytes + 1).read_to_end(&mut bytes)? as u64)?;
    read(&encoding_rs::UTF_8.decode(&bytes).0)
}
