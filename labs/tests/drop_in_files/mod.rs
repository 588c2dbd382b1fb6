//! A C program that uses NCCL's interface, built against our library.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::common::{Run, command};

pub fn library() -> PathBuf {
    Run::of(&mut command("run --print-library")).exits(0).out.trim().into()
}

/// Builds it in `folder`. It finds the driver and the library only when it is run.
pub fn client(folder: &Path) -> PathBuf {
    let (source, program) = (folder.join("client.c"), folder.join("client"));
    std::fs::write(&source, include_str!("client.c")).expect("the folder can be written");
    let mut compiler = Command::new("cc");
    compiler.args(["-Wall", "-Wextra", "-Werror", "-pthread", "-o"]).args([
        &program,
        &source,
        &library(),
    ]);
    Run::of(compiler.arg("-L").arg(folder).arg("-l:libcuda.so.1")).exits(0);
    program
}
