//! Why a topology could not be read or made.

/// The result of reading or making a topology.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Input that does not describe a node.
#[derive(Debug)]
#[non_exhaustive]
#[expect(missing_docs, reason = "their messages say it")]
pub enum Error {
    Line { line: usize, cause: String },
    Invalid(String),
    Unrecognised,
    SeveralHosts(usize),
    TooManyGpus,
    TooLarge,
    Io(std::io::Error),
    NoSuchPreset,
    NoSuchModel,
    WrongModel { model: &'static str, cause: String },
}

impl Error {
    pub(crate) fn at(line: usize, cause: impl ToString) -> Self {
        Self::Line { line, cause: cause.to_string() }
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::Io(error)
    }
}
