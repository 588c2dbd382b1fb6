//! Finding the library that stands in for NCCL, and building it where cargo could not install it.

use std::ffi::OsString;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::exit::Exit;
use crate::library;

const FILE: &str = "libgpulab_nccl.so";
const VERSION: &str = env!("CARGO_PKG_VERSION");
const PROFILE: &str = if cfg!(debug_assertions) { "dev" } else { "release" };

/// The one that came with this program: in a build folder, in a wheel, or else by [`build`].
pub fn find() -> Result<PathBuf> {
    let program = std::env::current_exe()?;
    let beside = ["deps/libgpulab_nccl.so", FILE, "../lib/gpulab/libnccl.so.2"];
    let places = beside.map(|name| program.with_file_name(name)).into_iter().chain(built().ok());
    let missing =
        "the library that stands in for NCCL has not been built; run `gpulab run --build-library`";
    places.flat_map(|path| path.canonicalize()).next().ok_or(Exit::Hardware.because(missing))
}

/// Where [`build`] leaves it. Each build of this program has a place of its own.
fn built() -> Result<PathBuf> {
    let program = std::env::current_exe()?.metadata()?;
    let build =
        BuildHasherDefault::<DefaultHasher>::new().hash_one((program.len(), program.modified()?));
    let cache = library::cache().context("there is no home folder; set GPULAB_TOOLS")?;
    Ok(cache.join(format!("drop-in/{VERSION}-{build:016x}/libnccl.so.2")))
}

/// Builds it from the source that this program was built from, which cargo keeps.
pub fn build() -> Result<PathBuf> {
    let (place, work) = (built()?, tempfile::TempDir::with_prefix("gpulab-")?);
    let mut manifest = Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("drop-in/Cargo.toml");
    if !manifest.exists() {
        // A package has no neighbours, and gets the library's from where it came itself.
        manifest = work.path().join("Cargo.toml");
        let package = "[package]\nname = 'user'\nedition = '2024'\n[lib]\npath = 'lib.rs'";
        std::fs::write(
            &manifest,
            format!("{package}\n[dependencies]\ngpulab-drop-in = '={VERSION}'"),
        )?;
        std::fs::write(work.path().join("lib.rs"), "")?;
    }
    let target =
        std::env::var_os("CARGO_TARGET_DIR").map_or(work.path().join("target"), PathBuf::from);
    let mut cargo = Command::new("cargo");
    cargo.args(["build", "--package=gpulab-drop-in", "--profile", PROFILE, "--manifest-path"]);
    let status = cargo.arg(manifest).arg("--target-dir").arg(&target).status();
    ensure!(status.context("cannot run cargo")?.success(), "cargo could not build the library");

    // It appears whole or not at all.
    let folder = place.parent().context("it is in a folder")?;
    std::fs::create_dir_all(folder)?;
    let copy = tempfile::NamedTempFile::new_in(folder)?;
    std::fs::copy(target.join(PROFILE.replace("dev", "debug")).join(FILE), &copy)?;
    copy.persist(&place)?;
    Ok(place)
}

/// What `LD_PRELOAD` becomes. It splits at spaces and colons, so a path with any gets a link.
pub fn preload(library: &Path, folder: &Path) -> Result<OsString> {
    let mut list = library.as_os_str().to_owned();
    if library.to_string_lossy().contains([' ', ':']) {
        list = folder.join("libnccl.so.2").into();
        std::os::unix::fs::symlink(library, &list)?;
    }
    list.extend(std::env::var_os("LD_PRELOAD").into_iter().flat_map(|rest| [":".into(), rest]));
    Ok(list)
}
