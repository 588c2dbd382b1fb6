//! Files that appear whole or not at all, and that cost no other file.

mod kind;
mod lock;

use std::fs::{File, Metadata, Permissions};
use std::io::{ErrorKind, Write};
use std::os::fd::{BorrowedFd, RawFd};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use anyhow::{Context, Result, ensure};
use tempfile::NamedTempFile;

pub use self::kind::Kind;
use self::kind::Outline;
pub use self::lock::lock;
use crate::host;

/// What `{rank}` stands for in a file's name: this process's, if a launcher has started it.
pub static RANK: OnceLock<usize> = OnceLock::new();

/// A destination that has been tried, so that a bad one is refused before anything is measured.
pub struct Output {
    path: PathBuf,
    kind: Kind,
    sink: Sink,
}

enum Sink {
    StandardOutput,
    /// Written beside this destination and then renamed. `older` is the file that was there.
    File {
        path: PathBuf,
        older: Option<Metadata>,
    },
    /// A pipe, a device, or a file that the shell has opened, none of which can be replaced.
    Stream(File),
}

impl Output {
    /// `-` stands for standard output, and `{host}` and `{rank}` for this process's.
    pub fn open(path: &Path, kind: Kind) -> Result<Self> {
        let path = expand(path);
        let sink = Sink::open(&path, kind);
        Ok(Self {
            sink: sink.with_context(|| format!("cannot write {}", path.display()))?,
            path,
            kind,
        })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn is_standard_output(&self) -> bool {
        matches!(self.sink, Sink::StandardOutput)
    }

    /// Whether an earlier run's file is there.
    pub fn has_older(&self) -> bool {
        matches!(self.sink, Sink::File { older: Some(_), .. })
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

    /// Copies the earlier run's file to the first free name such as `FILE.~1~`, and gives that.
    pub fn set_older_aside(&self) -> Result<Option<PathBuf>> {
        let Sink::File { path, .. } = &self.sink else { return Ok(None) };
        let only_header = crate::spreadsheet::render(&[])?.len() as u64;
        let holds_little = path.metadata().map_or(true, |file| match self.kind {
            Kind::Csv => file.len() <= only_header,
            _ => Outline::of(path).is_none_or(|outline| outline.is_bare_failure()),
        });
        if holds_little {
            return Ok(None);
        }
        let mut names = (1..).map(|number| path.with_added_extension(format!("~{number}~")));
        let free = names.find(|name| !name.exists()).unwrap_or_default();
        std::fs::copy(path, &free).with_context(|| format!("cannot keep {}", path.display()))?;
        Ok(Some(free))
    }

    /// For one of a launcher's processes, all of which may have been given this one file: the
    /// file itself, with a lock to hold until it is written, or else `NAME.rankN.EXTENSION` beside
    /// it, if another process has been there first.
    pub fn claim(self, job: u32, rank: usize) -> Result<(Self, Option<File>)> {
        let Sink::File { path, older } = &self.sink else { return Ok((self, None)) };
        let lock = lock(path).with_context(|| format!("cannot write {}", self.path.display()))?;
        let now = lock.metadata()?;
        let version = |file: &Metadata| (file.ino(), file.mtime(), file.mtime_nsec());
        let is_new = now.len() > 0 && older.as_ref().map(version) != Some(version(&now));
        let is_anothers = || {
            let theirs = &Outline::of(path)?.machine["process"];
            Some(theirs["job"] == job && theirs["rank"] != rank)
        };
        if !is_new && is_anothers() != Some(true) {
            return Ok((self, Some(lock)));
        }
        let beside = self.path.with_extension(format!("rank{rank}"));
        let beside = beside.with_added_extension(self.path.extension().unwrap_or_default());
        Ok((Self::open(&beside, self.kind)?, None))
    }
}

fn expand(path: &Path) -> PathBuf {
    let Some(text) = path.to_str().filter(|text| text.contains('{')) else {
        return path.into();
    };
    let rank = RANK.get().unwrap_or(&0).to_string();
    text.replace("{rank}", &rank).replace("{host}", &host().unwrap_or_default()).into()
}

/// One name for a file, however it is spelled and whether or not it exists yet.
pub fn resolve(path: &Path) -> std::io::Result<PathBuf> {
    path.canonicalize().or_else(|error| {
        let path = std::path::absolute(path)?;
        let (folder, name) = path.parent().zip(path.file_name()).ok_or(error)?;
        Ok(folder.canonicalize()?.join(name))
    })
}

/// The open file of this process that a path such as `/dev/stdout` or `/dev/fd/3` stands for.
fn descriptor(path: &Path) -> Option<RawFd> {
    let own = Path::new("/proc/self/fd").canonicalize().ok()?;
    let target = |link: &PathBuf| Some(link.parent()?.join(link.read_link().ok()?));
    let mut links = std::iter::successors(std::path::absolute(path).ok(), target).take(40);
    let is_own = |link: &PathBuf| link.with_file_name("").canonicalize().is_ok_and(|it| it == own);
    links.find(is_own).filter(|link| link.is_symlink())?.file_name()?.to_str()?.parse().ok()
}

impl Sink {
    fn open(path: &Path, kind: Kind) -> Result<Self> {
        match descriptor(path) {
            _ if path == Path::new("-") => return Ok(Self::StandardOutput),
            Some(libc::STDOUT_FILENO) => return Ok(Self::StandardOutput),
            Some(number) => {
                // SAFETY: Linux has just listed it as open, and it is borrowed only to be copied.
                let open = unsafe { BorrowedFd::borrow_raw(number) };
                return Ok(Self::Stream(open.try_clone_to_owned()?.into()));
            }
            None => {}
        }
        if path.exists() && !path.is_file() || path.as_os_str().as_encoded_bytes().ends_with(b"/") {
            return Ok(Self::Stream(File::create(path)?));
        }
        let (path, older) = (resolve(path)?, path.metadata().ok());
        if let Some(file) = &older {
            ensure!(!file.permissions().readonly(), "it is read-only; name another file");
            ensure!(
                kind.may_replace(&path)?,
                "that would replace a file that is not {kind}; name another, or remove it first"
            );
        }
        // The draft goes at once, or a run that is killed would leave it behind.
        draft(&path)?;
        Ok(Self::File { path, older })
    }

    fn write(self, bytes: &[u8]) -> std::io::Result<()> {
        match self {
            Self::StandardOutput => {
                std::io::stdout().write_all(bytes).and_then(|()| std::io::stdout().flush())
            }
            Self::Stream(mut stream) => stream.write_all(bytes),
            Self::File { path, .. } => {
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
