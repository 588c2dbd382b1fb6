//! Jobs under the real `mpirun` (Open MPI's) and `torchrun`, which must be on the path, on a GPU.
//!
//! With the stand-in's libraries and machine in the environment, they run on that instead.

mod common;
mod launch;
mod training;

use std::process::Command;

use common::Run;
use launch::{free_address, signalled, together};
use serde_json::Value;

/// The processes on each node. `NCCL_HOSTID` stands for the nodes.
const SHAPES: [&[usize]; 3] = [&[2], &[4], &[2, 2]];

/// The commands that start `gpulab` on nodes of these sizes.
type Launcher = fn(&[usize], &Command) -> Vec<Command>;

fn mpirun(nodes: &[usize], gpulab: &Command) -> Vec<Command> {
    let mut mpirun = Command::new("mpirun");
    mpirun.args(
        "--allow-run-as-root --oversubscribe --bind-to none --mca oob_tcp_if_include lo".split(' '),
    );
    for (node, processes) in nodes.iter().enumerate() {
        mpirun.args((node > 0).then_some(":")).args(["-n", &processes.to_string()]);
        mpirun.args(["-x", &format!("NCCL_HOSTID=node{node}")]);
        mpirun.arg(gpulab.get_program()).args(gpulab.get_args());
    }
    vec![mpirun]
}

fn torchrun(nodes: &[usize], gpulab: &Command) -> Vec<Command> {
    let port = free_address().replace("127.0.0.1:", "");
    let agent = |(node, processes)| {
        let options = format!(
            "--nnodes {} --node-rank {node} --nproc-per-node {processes} \
             --master-addr 127.0.0.1 --master-port {port} --no-python",
            nodes.len()
        );
        let mut torchrun = Command::new("torchrun");
        torchrun.args(options.split(' ')).arg(gpulab.get_program()).args(gpulab.get_args());
        torchrun.env("NCCL_HOSTID", format!("node{node}"));
        torchrun
    };
    nodes.iter().enumerate().map(agent).collect()
}

fn on_stand_in() -> bool {
    std::env::var_os(gpulab_stand_in::Machine::VARIABLE).is_some()
}

/// The rows of a job, all of which must be right and must say where they were run.
#[track_caller]
fn rows(launcher: Launcher, nodes: &[usize], line: &str) -> Vec<Value> {
    let gpulab = common::command(&format!("{line} -T 50 --address {} --json -", free_address()));
    let runs: Vec<Run> =
        together(launcher(nodes, &gpulab)).into_iter().map(|run| run.exits(0)).collect();
    let rows = runs[0].rows();
    for row in rows.iter().filter(|row| row["source"] != "model") {
        assert_eq!(row["status"], "ok", "{row}");
        assert_eq!([&row["processes"], &row["nodes"]], [nodes.iter().sum(), nodes.len()], "{row}");
        assert_eq!(row["correctness_only"] == true, row["source"] == "shared-gpu", "{row}");
    }
    rows
}

fn races(launcher: Launcher) {
    // Ragged sizes, of which the last takes several slices between nodes.
    let sizes = if on_stand_in() { "-b 1004 -e 1004 --blocks 1" } else { "-b 1004 -e 100M -f 45" };
    for nodes in SHAPES {
        let race =
            |what: &str| rows(launcher, nodes, &format!("collective {what} {sizes} -n 1 -G 1"));
        let found = race("all-reduce --algo hierarchical,ring,tree,two-shot,nccl");
        assert_eq!(found.len(), 5 * 2 * if on_stand_in() { 1 } else { 4 });
        assert_eq!(found[0]["transport"], if nodes.len() == 1 { "peer" } else { "peer+nccl" });
        assert!(race("all --algo auto --place out").len() >= 9);
    }
}

#[test]
#[ignore = "needs a GPU and mpirun"]
fn collectives_are_right_under_mpirun() {
    races(mpirun);
}

#[test]
#[ignore = "needs a GPU and torchrun"]
fn collectives_are_right_under_torchrun() {
    races(torchrun);
}

#[test]
#[ignore = "needs a GPU and mpirun"]
fn mixed_calls_out_of_step_are_right_across_processes() {
    let options = if on_stand_in() { "--stress 10 -e 1K --blocks 1" } else { "--stress 300" };
    for nodes in SHAPES {
        let line = format!("collective all-reduce --algo auto,ring,tree,one-shot {options}");
        assert_eq!(rows(mpirun, nodes, &line).len(), 1);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_killed_rank_ends_the_other_in_our_kernels_and_in_nccl() {
    let line = "collective all-reduce -n 1 -G 1 --blocks 1";
    let all_reduce = |options: &str| common::command(&format!("{line} {options}"));
    for nodes in [[0, 0], [0, 1]] {
        let mut runs = signalled(launch::Launcher::Flags, &nodes, libc::SIGKILL, all_reduce);
        assert_eq!(runs.swap_remove(0).exits(3).rows()[0]["status"], "ok");
    }
}

fn trains(launcher: Launcher) {
    let (model, blocks) = match on_stand_in() {
        true => ("--width 8 --context 3 --steps 2 --depth 1", "--blocks 1"),
        false => ("--width 64 --context 32 --steps 5 --depth 2", ""),
    };
    let folder = tempfile::tempdir().expect("there is a temporary folder");
    let text = folder.path().join("text");
    let words = "Do not bodies act upon light? ".repeat(if on_stand_in() { 3 } else { 100 });
    std::fs::write(&text, words).expect("the folder is ours");
    let line =
        format!("train {model} --heads 2 --batch 4 --learning-rate 0.01 --text {}", text.display());
    let alone = Run::of(&mut common::command(&format!("{line} --backend host --ranks 1 --json -")));
    let alone = alone.exits(0).rows();
    for (nodes, strategy) in SHAPES.into_iter().zip(["tensor", "zero1", "ddp"]) {
        let line = format!("{line} --strategy {strategy} --algo auto,nccl {blocks}");
        training::assert_follows(&rows(launcher, nodes, &line), &alone, 1e-3);
    }
}

#[test]
#[ignore = "needs a GPU and mpirun"]
fn training_follows_one_rank_under_mpirun() {
    trains(mpirun);
}

#[test]
#[ignore = "needs a GPU and torchrun"]
fn training_follows_one_rank_under_torchrun() {
    trains(torchrun);
}
