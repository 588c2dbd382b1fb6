//! The functions of `nccl.h`, as release 2.28 has them.

/// Exports C functions. A body gives a [`Result`], and may call `$forward` to pass its call on to
/// the real NCCL. Its pointers are as `nccl.h` requires.
macro_rules! exports {
    ($(fn $name:ident($($argument:ident: $type:ty),* $(,)?) |$forward:pat_param| $body:block)*) => {$(
        #[unsafe(no_mangle)]
        #[allow(non_snake_case, unused_unsafe, clippy::too_many_arguments, reason = "NCCL's own")]
        unsafe extern "C" fn $name($($argument: $type),*) -> $crate::status::Status {
            // SAFETY: the caller keeps to `nccl.h`, whose types these are.
            unsafe {
                let real = || real!($name($($argument => $type),*));
                $crate::abi::answer(stringify!($name), real, || {
                    let $forward = || $crate::group::before_forwarding().and_then(|()| real());
                    $body
                })
            }
        }
    )*};
}

mod calls;
mod communicators;
mod memory;
mod others;

use crate::status::{self, Failure, INVALID_ARGUMENT, Result, SUCCESS, Status};
use crate::{group, real};

/// Runs `ours`, or `real` for a call that the real NCCL makes of itself.
fn answer(function: &str, real: impl FnOnce() -> Result, ours: impl FnOnce() -> Result) -> Status {
    if real::is_inside() {
        return real().map_or_else(|failure| failure.status, |()| SUCCESS);
    }
    let failed = |failure: Failure| {
        group::note(&failure);
        failure.note(function)
    };
    status::caught(ours).map_or_else(failed, |()| SUCCESS)
}

/// Where a function leaves a result, which may be after its group has ended.
#[repr(transparent)]
struct Out<T>(*mut T);

// SAFETY: the caller of the function leaves the place alone until the result is there.
unsafe impl<T> Send for Out<T> {}

impl<T> Clone for Out<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Out<T> {}

impl<T> Out<T> {
    /// # Safety
    /// It is null, or valid.
    unsafe fn set(self, value: T) -> Result {
        let null = || Failure::new(INVALID_ARGUMENT, "the pointer for the result is null");
        // SAFETY: the caller vouches for the place.
        std::ptr::NonNull::new(self.0)
            .map(|place| unsafe { place.write_unaligned(value) })
            .ok_or_else(null)
    }
}

/// A number that may not be negative.
fn index(value: i32, what: &str) -> Result<usize> {
    value
        .try_into()
        .map_err(|_| Failure::new(INVALID_ARGUMENT, format!("{what} cannot be {value}")))
}
