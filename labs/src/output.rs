//! Files that appear whole or not at all.

use std::fs::{File, Permissions};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use anyhow::{Context, Result, bail};
use tempfile::NamedTempFile;

/// A destination that has been tried, so that a bad one is refused before anything is measured.
pub struct Output {
    path: PathBuf,
    sink: Sink,
}

enum Sink {
    StandardOutput,
    /// Written beside this destination and then renamed.
    File(PathBuf),
    /// A pipe or a device, which cannot be replaced.
    Stream(File),
}

impl Output {
    /// `-` stands for standard output.
    pub fn open(path: &Path) -> Result<Self> {
        let sink = Sink::open(path).with_context(|| format!("cannot write {}", path.display()))?;
        Ok(Self { path: path.into(), sink })
    }

    pub fn is_standard_output(&self) -> bool {
        matches!(self.sink, Sink::StandardOutput)
    }

    /// Makes `bytes` the whole of it.
    pub fn write(self, bytes: impl AsRef<[u8]>) -> Result<()> {
        tracing::debug!(path = %self.path.display(), bytes = bytes.as_ref().len(), "writing");
        match self.sink.write(bytes.as_ref()) {
            // A closed pipe means that the reader has all that it wants.
            Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
            written => written.with_context(|| format!("cannot write {}", self.path.display())),
        }
    }
}

/// Why text for people could not be printed, if some could not.
static UNPRINTED: OnceLock<String> = OnceLock::new();

/// Prints a line. A failure does not stop the run, whose files may still be wanted.
pub fn print(line: &str) {
    note_printed(writeln!(std::io::stdout(), "{line}"));
}

/// Keeps the outcome of a write to standard output for [`all_printed`].
pub fn note_printed(outcome: std::io::Result<()>) {
    if let Some(error) = outcome.err().filter(|error| error.kind() != ErrorKind::BrokenPipe) {
        _ = UNPRINTED.set(error.to_string());
    }
}

/// Fails if any of the command's output was lost, other than to a reader that had had enough.
pub fn all_printed() -> Result<()> {
    UNPRINTED.get().map_or(Ok(()), |why| bail!("cannot write to standard output: {why}"))
}

/// One name for a file, however it is spelled and whether or not it exists yet.
pub fn resolve(path: &Path) -> std::io::Result<PathBuf> {
    path.canonicalize().or_else(|error| {
        let path = std::path::absolute(path)?;
        let (folder, name) = path.parent().zip(path.file_name()).ok_or(error)?;
        Ok(folder.canonicalize()?.join(name))
    })
}

impl Sink {
    fn open(path: &Path) -> std::io::Result<Self> {
        if path == Path::new("-") {
            return Ok(Self::StandardOutput);
        }
        if path.exists() && !path.is_file() || path.as_os_str().as_encoded_bytes().ends_with(b"/") {
            return File::create(path).map(Self::Stream);
        }
        let path = resolve(path)?;
        // The draft goes at once, or a run that is killed would leave it behind.
        draft(&path).map(|_| Self::File(path))
    }

    fn write(self, bytes: &[u8]) -> std::io::Result<()> {
        match self {
            Self::StandardOutput => {
                std::io::stdout().write_all(bytes).and_then(|()| std::io::stdout().flush())
            }
            Self::Stream(mut stream) => stream.write_all(bytes),
            Self::File(path) => {
                let mut file = draft(&path)?;
                file.write_all(bytes)?;
                file.as_file().sync_all()?;
                Ok(file.persist(path).map(drop)?)
            }
        }
    }
}

/// An empty file beside `path`, no more widely readable than the one that it will replace.
fn draft(path: &Path) -> std::io::Result<NamedTempFile> {
    let permissions = path.metadata().map_or(Permissions::from_mode(0o666), |m| m.permissions());
    let draft =
        tempfile::Builder::new().permissions(permissions).tempfile_in(path.with_file_name(""));
    // Its own name would only puzzle.
    draft.map_err(|error| error.kind().into())
}
