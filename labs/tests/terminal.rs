//! How the programs behave on a terminal and in a pipe.

mod common;
mod stand_in;

use std::fs::File;
use std::io::Read;
use std::os::fd::FromRawFd;
use std::process::{Command, Stdio};
use std::ptr::{null, null_mut};

use common::{Folder, Run, without_gpu};
use stand_in::{Fault, Machine, Rig, Wiring};

/// Long enough for its progress to be drawn.
const RACE: &str = "collective all-reduce --algo ring -e 64K";

/// All that `command` writes to a terminal.
fn on_a_terminal(mut command: Command) -> String {
    let (mut ours, mut theirs) = (0, 0);
    let size = libc::winsize { ws_row: 40, ws_col: 100, ws_xpixel: 0, ws_ypixel: 0 };
    // SAFETY: the pointers are to live values or null, and the two new descriptors are ours alone.
    let [mut ours, theirs] = unsafe {
        assert_eq!(libc::openpty(&mut ours, &mut theirs, null_mut(), null(), &size), 0);
        [ours, theirs].map(|descriptor| File::from_raw_fd(descriptor))
    };
    command.env("TERM", "xterm").stdout(theirs.try_clone().expect("it can be shared"));
    let mut child = command.stderr(theirs).spawn().expect("gpulab starts");
    drop(command);
    let mut seen = Vec::new();
    // A terminal ends with an error.
    _ = ours.read_to_end(&mut seen);
    assert!(child.wait().expect("it ends").success());
    String::from_utf8_lossy(&seen).into()
}

#[test]
fn shows_progress_on_a_terminal_and_none_in_a_pipe() {
    let seen = on_a_terminal(without_gpu(RACE));
    assert!(seen.contains("\x1b[2K") && seen.contains("ring"), "{seen}");
    let run = Run::of(&mut without_gpu(RACE)).exits(0);
    assert!(run.err.is_empty() && !run.out.contains(['\x1b', '\r']), "{run:?}");
}

#[test]
fn has_colour_only_on_a_terminal_that_wants_it() {
    for line in ["--help", "list -v"] {
        let seen = |no_color| {
            let mut command = without_gpu(line);
            command.env("NO_COLOR", no_color);
            on_a_terminal(command)
        };
        assert!(seen("").contains('\x1b') && !seen("1").contains('\x1b'), "{line}");
        let run = Run::of(&mut without_gpu(line));
        assert!(!(run.out + &run.err).contains('\x1b'), "{line}");
    }
}

#[test]
fn traces_when_asked() {
    let log = |line, level| Run::of(without_gpu(line).env("RUST_LOG", level)).exits(0).err;
    assert!(log("list -v", "").contains("DEBUG") && log("list", "debug").contains("DEBUG"));
    assert_eq!(log("list", ""), "");
}

#[test]
fn finishes_its_work_when_a_pipe_closes() {
    let folder = Folder::new();
    let race = format!("{RACE} -v --json saved.json");
    for line in [&race, "--help", "completions zsh", "list --json -", "schedule export"] {
        let closed = || Stdio::from(std::io::pipe().unwrap().1);
        let mut command = without_gpu(line);
        let status =
            command.current_dir(folder.path("")).stdout(closed()).stderr(closed()).status();
        assert!(status.unwrap().success(), "{line}");
    }
    assert!(folder.read("saved.json").contains("\"ring\""));
}

#[test]
fn completes_commands_and_options() {
    let folder = Folder::new();
    folder.write("script", folder.run("completions bash").exits(0).out);
    let ask = r#"source ./script; COMP_WORDS=(gpulab compare --tol); COMP_CWORD=2
        _gpulab gpulab --tol compare; echo "${COMPREPLY[@]}""#;
    let run = Run::of(Command::new("bash").args(["-c", ask]).current_dir(folder.path(""))).exits(0);
    assert_eq!(run.out, "--tolerance\n");
}

#[test]
fn fits_100_columns_with_no_gpu() {
    let folder = Folder::new();
    let logs = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/explain");
    std::os::unix::fs::symlink(logs, folder.path("logs")).unwrap();
    let presets = gpulab_topology::PRESETS.iter().flat_map(|preset| {
        ["topology", "doctor"].map(|lab| format!("{lab} --topo {}", preset.name))
    });
    let others = [
        "list",
        "kernel",
        "train --steps 2 --ranks 8 --algo ring,tree",
        "kernel all --size 1M",
        "dma --list",
        "p2p --list",
        "explain logs/all-reduce.txt logs/nvbandwidth.txt logs/p2p-test.txt",
        "schedule show all-reduce --algo tree --topo dgx1-v100",
        "collective all-reduce --algo all --ranks 8 -e 1K -n 1 -G 1",
        "collective all-reduce -e 1K -n 1 --format long",
        "collective all --algo all --backend model --topo hgx-h100 --nodes 4",
    ];
    for line in presets.chain(others.map(String::from)) {
        let run = folder.run(&line).fits();
        assert!(run.code < Some(2) && !run.out.is_empty(), "{line}: {run:?}");
    }
}

#[test]
fn fits_100_columns_with_eight_gpus() {
    let sick = Machine::new(Wiring::CubeMesh, 8)
        .with(Fault::NarrowPcie { gpu: 3, width: 4 })
        .with(Fault::LosesStores { from: 0, to: 1 });
    for machine in [Machine::new(Wiring::NvSwitch, 8), sick] {
        let rig = Rig::new(machine.memory(4 << 20));
        let p2p = "p2p --size 16K --case memcpy_write_ce,all_to_one,by_size,by_blocks";
        for line in ["topology", "doctor", "dma --size 16K", p2p] {
            assert!(rig.run(line).fits().out.contains("GPU"), "{line}");
        }
    }
}

#[test]
fn output_to_a_full_disk_is_a_failure() {
    for line in ["list", "--help", "topology --topo hgx-h100", "list --json -", "completions bash"]
    {
        let full = std::fs::File::create("/dev/full").unwrap();
        Run::of(without_gpu(line).stdout(full)).exits(2).says("No space left");
    }
}
