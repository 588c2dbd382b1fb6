//! NCCL's result codes, and the words that go with the last failure.

use std::cell::RefCell;
use std::ffi::{CStr, c_char, c_int};
use std::io::Write;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Mutex;

use gpulab_collectives::Error;

use crate::lock;

/// `ncclResult_t`.
pub type Status = c_int;

pub const SUCCESS: Status = 0;
pub const CUDA_ERROR: Status = 1;
pub const SYSTEM_ERROR: Status = 2;
pub const INTERNAL_ERROR: Status = 3;
pub const INVALID_ARGUMENT: Status = 4;
pub const INVALID_USAGE: Status = 5;
pub const REMOTE_ERROR: Status = 6;
pub const IN_PROGRESS: Status = 7;

pub type Result<T = ()> = std::result::Result<T, Failure>;

/// Any status but success.
#[derive(Clone, Debug)]
pub struct Failure {
    pub status: Status,
    /// `None` if it is the real NCCL's, which has its own words.
    pub why: Option<String>,
}

/// The words of the last failure on any thread.
static LAST: Mutex<[u8; 1024]> = Mutex::new([0; 1024]);

thread_local! {
    /// This thread's copy, to which callers keep a pointer, and whether the failure was its own.
    static SEEN: RefCell<([u8; 1024], bool)> = const { RefCell::new(([0; 1024], false)) };
}

/// Returns an invalid argument unless a condition holds.
macro_rules! require {
    ($condition:expr, $($message:tt)+) => {
        if !$condition {
            return Err($crate::status::Failure::new($crate::status::INVALID_ARGUMENT, format!($($message)+)));
        }
    };
}
pub(crate) use require;

impl Failure {
    pub fn new(status: Status, why: impl ToString) -> Self {
        Self { status, why: Some(why.to_string()) }
    }

    /// Makes it the last failure, of `function`, and gives its status.
    pub fn note(self, function: &str) -> Status {
        let words = self.why.map(|why| format!("gpulab: {function}: {why}")).unwrap_or_default();
        let mut last = lock(&LAST);
        let kept = &words.as_bytes()[..words.floor_char_boundary(last.len() - 1)];
        let is_new = !last.starts_with(kept) || last[kept.len()] != 0;
        if is_new && !kept.is_empty() && std::env::var_os("NCCL_DEBUG").is_some() {
            _ = writeln!(std::io::stderr(), "{words}");
        }
        last.fill(0);
        last[..kept.len()].copy_from_slice(kept);
        SEEN.set((*last, true));
        self.status
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let status = match error {
            Error::Invalid(_) => INVALID_ARGUMENT,
            Error::Unsuited(_) | Error::Aborted => INVALID_USAGE,
            Error::Timeout(_) | Error::Abandoned => REMOTE_ERROR,
            Error::Runtime(_) => CUDA_ERROR,
            _ => INTERNAL_ERROR,
        };
        Self::new(status, error)
    }
}

impl From<gpulab_runtime::Error> for Failure {
    fn from(error: gpulab_runtime::Error) -> Self {
        Self::new(CUDA_ERROR, error)
    }
}

/// Runs `work`, of which not even a panic reaches the caller.
pub fn caught<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    panic::catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let words = panic.downcast_ref::<String>().map(String::as_str);
        let words = words.or(panic.downcast_ref().copied()).unwrap_or("a panic");
        Err(Failure::new(INTERNAL_ERROR, words))
    })
}

/// The words of this thread's last failure, or else of any thread's, unless that was the real NCCL's.
pub fn last() -> Option<*const c_char> {
    SEEN.with_borrow_mut(|(words, is_own)| {
        if !*is_own {
            *words = *lock(&LAST);
        }
        (words[0] != 0).then_some(words.as_ptr().cast())
    })
}

pub fn describe(status: Status) -> &'static CStr {
    match status {
        SUCCESS => c"no error",
        CUDA_ERROR => c"unhandled cuda error",
        SYSTEM_ERROR => c"unhandled system error",
        INTERNAL_ERROR => c"internal error",
        INVALID_ARGUMENT => c"invalid argument",
        INVALID_USAGE => c"invalid usage",
        REMOTE_ERROR => c"a remote process exited, or did not answer",
        IN_PROGRESS => c"operation in progress",
        8 => c"timeout",
        _ => c"unknown result code",
    }
}
