//! The software around the GPUs: the driver, shared memory and NCCL.

use std::ffi::CString;
use std::os::unix::ffi::OsStringExt;

use anyhow::Result;
use gpulab_diagnose::doctor::FABRIC_FIX;
use gpulab_diagnose::doctor::check::{Check, Symptom};
use gpulab_results::Finding;
use gpulab_results::Severity::{Info, Problem, Warning};

use crate::placement::nccl;
use crate::session::Session;
use crate::{library, machine};

/// Half of the usual advice for a container, since some of it is always in use.
const ENOUGH_SHARED_BYTES: u64 = 512 << 20;

/// Whether CUDA started.
pub fn driver(cuda: &Result<()>) -> Check {
    let finding = cuda.as_ref().err().map(|error| match format!("{error:#}") {
        // The error has come from a worker, as text.
        cause if cause.contains("SYSTEM_NOT_READY") => {
            let evidence = "it refuses to start until the NVSwitch fabric is ready (error 802)";
            Symptom::new(Problem, "fabric-not-ready", evidence, FABRIC_FIX).of("CUDA")
        }
        cause => {
            Finding::new(Problem, "cuda-unavailable", format!("CUDA cannot be used: {cause}."))
        }
    });
    Check::made("CUDA driver", finding)
}

pub fn shared_memory(gpus: usize) -> Check {
    const NAME: &str = "/dev/shm";
    let Some(free) = free_bytes(gpulab_topology::system_path(NAME)) else {
        return Check::skipped(NAME, "it cannot be read");
    };
    let symptom = Symptom::new(
        if gpus > 1 { Warning } else { Info },
        "shm-small",
        format!(
            "only {} MiB is free, and NCCL needs it between GPUs that are not peers",
            free >> 20
        ),
        "Start the container with --shm-size=1g or --ipc=host",
    );
    Check::made(NAME, (free < ENOUGH_SHARED_BYTES).then(|| symptom.of(NAME)))
}

fn free_bytes(path: std::path::PathBuf) -> Option<u64> {
    let path = CString::new(path.into_os_string().into_vec()).ok()?;
    // SAFETY: the path ends in a zero, and the call fills a structure for which zeros are valid.
    unsafe {
        let mut stats: libc::statvfs = std::mem::zeroed();
        (libc::statvfs(path.as_ptr(), &mut stats) == 0).then(|| stats.f_bavail * stats.f_frsize)
    }
}

/// Whether the NCCL that the labs would use can run on this driver and its GPUs. A mismatch loads without
/// complaint, and fails only in the first collective.
pub fn nccl(session: &mut Session) -> Result<Check> {
    const NAME: &str = "NCCL";
    let fix = "Install an NCCL for a CUDA version that suits, or update the driver";
    let Some(library) = nccl::locate(session)? else {
        let Some(path) = library::search("nccl").next() else {
            return Ok(Check::skipped(NAME, "none was found; give --nccl PATH"));
        };
        let symptom = Symptom::new(Warning, "nccl-unusable", "it cannot be loaded as NCCL", fix);
        return Ok(Check::made(NAME, [symptom.of(path.display())]));
    };
    let (version, path) = (library.version(), library.path.display().to_string());
    let who = format!("NCCL {version} at {path}");
    session.document.machine.nccl = Some(machine::Nccl { version, path });
    let Some(built_for) = library.built_for_cuda() else {
        return Ok(Check::skipped(NAME, "it does not say which CUDA it was built for"));
    };
    let cuda = session.require_gpus()?;
    let mismatch = library::mismatch(built_for, cuda.version, &cuda.gpus);
    Ok(Check::made(
        NAME,
        mismatch.map(|why| Symptom::new(Problem, "nccl-mismatch", why, fix).of(who)),
    ))
}
