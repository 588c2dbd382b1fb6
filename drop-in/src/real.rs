//! The real NCCL, which serves what we do not.
//!
//! It calls its own exported functions, and where the program has loaded it those calls reach this
//! library instead. So a thread that is inside it gets nothing but forwarding.

use std::cell::Cell;
use std::ffi::{CStr, CString, c_void};
use std::os::unix::ffi::OsStringExt;
use std::sync::LazyLock;

use crate::status::{Failure, INVALID_USAGE, Result};

/// A symbol that only this library has.
#[unsafe(no_mangle)]
static GPULAB_DROP_IN: u8 = 0;

/// Its handle for `dlsym`, or why there is none.
static LIBRARY: LazyLock<std::result::Result<usize, String>> = LazyLock::new(find);

thread_local! {
    static INSIDE: Cell<bool> = const { Cell::new(false) };
}

/// The file that `GPULAB_NCCL` names, or else the NCCL that the program has loaded, or else the
/// one that `gpulab run` has found.
fn find() -> std::result::Result<usize, String> {
    let named = |variable| {
        CString::new(std::env::var_os(variable)?.into_vec()).ok().filter(|it| !it.is_empty())
    };
    let Some(path) = named("GPULAB_NCCL").or_else(loaded).or_else(|| named("GPULAB_NCCL_FOUND"))
    else {
        return Err("there is none; give `gpulab run` --nccl PATH, or set GPULAB_NCCL".into());
    };
    // SAFETY: the strings end in zeros, and loading runs only the library's own initialisers.
    unsafe {
        let handle = libc::dlopen(path.as_ptr(), libc::RTLD_LAZY | libc::RTLD_DEEPBIND);
        let has = |name: &CStr| !libc::dlsym(handle, name.as_ptr()).is_null();
        match handle.is_null() {
            true => Err(CStr::from_ptr(libc::dlerror()).to_string_lossy().into()),
            false if has(c"ncclCommInitRank") && !has(c"GPULAB_DROP_IN") => Ok(handle as usize),
            false => Err(format!("{} is not NVIDIA's NCCL", path.to_string_lossy())),
        }
    }
}

/// The path of a `libnccl.so` that this process has mapped, other than this library.
fn loaded() -> Option<CString> {
    let maps = std::fs::read_to_string("/proc/self/maps").ok()?;
    let paths = maps.lines().filter_map(|line| Some(&line[line.find('/')?..]));
    let is_real = |path: &CString| {
        // SAFETY: the strings end in zeros, and nothing new is loaded.
        unsafe {
            let handle = libc::dlopen(path.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
            !handle.is_null() && libc::dlsym(handle, c"GPULAB_DROP_IN".as_ptr()).is_null()
        }
    };
    paths.filter(|path| path.contains("/libnccl.so")).flat_map(CString::new).find(is_real)
}

/// Whether this thread is inside a call of the real NCCL.
pub fn is_inside() -> bool {
    INSIDE.get()
}

/// Fails, saying `why` it is needed, unless there is a real NCCL.
pub fn require(why: &str) -> Result {
    let lacking =
        |cause| Failure::new(INVALID_USAGE, format!("{why}, which needs the real NCCL: {cause}"));
    LIBRARY.as_ref().map(drop).map_err(lacking)
}

/// Gives `call` the address of one of its functions, whose name ends in a zero.
pub fn with<T>(name: &str, call: impl FnOnce(*mut c_void) -> T) -> Result<T> {
    require("this call is not one that gpulab serves")?;
    // SAFETY: the handle is a library's, and the name ends in a zero.
    let function = LIBRARY.iter().map(|&it| unsafe { libc::dlsym(it as _, name.as_ptr().cast()) });
    let lacking = || {
        Failure::new(INVALID_USAGE, format!("the real NCCL has no {}", name.trim_end_matches('\0')))
    };
    let function = function.into_iter().find(|it| !it.is_null()).ok_or_else(lacking)?;
    let was_inside = INSIDE.replace(true);
    let value = call(function);
    INSIDE.set(was_inside);
    Ok(value)
}

/// Calls a function of the real NCCL, whose arguments have these types. It needs `unsafe`.
macro_rules! real {
    ($name:ident($($argument:expr => $type:ty),*) -> $result:ty) => {
        $crate::real::with(concat!(stringify!($name), "\0"), |function| {
            type Function = unsafe extern "C" fn($($type),*) -> $result;
            std::mem::transmute::<*mut std::ffi::c_void, Function>(function)($($argument),*)
        })
    };
    ($name:ident($($argument:expr => $type:ty),*)) => {
        real!($name($($argument => $type),*) -> $crate::status::Status).and_then(|status| match status {
            $crate::status::SUCCESS => Ok(()),
            status => Err($crate::status::Failure { status, why: None }),
        })
    };
}
pub(crate) use real;
