//! Jobs that go wrong: every process must end, soon, and say why.

mod common;
mod launch;
mod stand_in;

use std::process::Command;

use launch::Launcher::*;
use launch::{job, signalled, together};
use stand_in::{Fault, Machine, Rig, Wiring, lawful};

fn node(gpus: usize) -> Machine {
    Machine::new(Wiring::NvSwitch, gpus).memory(512 << 20).interpreting()
}

fn all_reduce(rig: &Rig, options: &str) -> Command {
    let mut command = rig.command(&format!("collective all-reduce -n 1 -G 1 --blocks 1 {options}"));
    command.current_dir(rig.root()).env("XDG_CONFIG_HOME", rig.root());
    // A process that is killed leaves its temporary files behind.
    command.env("TMPDIR", rig.root());
    command
}

#[track_caller]
fn all_fail(commands: Vec<Command>, code: i32, words: &str) {
    for run in together(commands) {
        run.exits(code).says(words);
    }
}

#[test]
fn processes_that_disagree_all_say_on_what() {
    let (rig, older) =
        (Rig::new(node(3)).with_nccl(), Rig::new(node(3).with(Fault::OldNccl)).with_nccl());
    let sizes =
        job(OpenMpi, &[0; 3], |rank| all_reduce(&rig, if rank == 2 { "-e 2K" } else { "-e 1K" }));
    all_fail(sizes, 2, "disagree on -e (rank 0 has `1K`, and rank 2 has `2K`)");
    let versions = job(Slurm, &[0, 1], |rank| all_reduce([&rig, &older][rank], "-e 1K"));
    all_fail(versions, 2, "NCCL's version (rank 0 has `2.30.0`, and rank 1 has `2.28.0`)");
}

#[test]
fn two_jobs_on_one_port_do_not_mix() {
    let rig = Rig::new(node(2)).with_nccl();
    let line = "--algo ring -e 1K";
    for (launcher, name) in
        [(Slurm, "SLURM_JOB_ID"), (OpenMpi, "PMIX_NAMESPACE"), (Torchrun, "TORCHELASTIC_RUN_ID")]
    {
        let mut commands = job(launcher, &[0, 0], |_| all_reduce(&rig, line));
        for (command, id) in commands.iter_mut().zip(["7", "8"]) {
            command.env(name, id);
        }
        all_fail(commands, 2, "rank 1 is of another job");
    }
    let named = job(Flags, &[0, 0], |rank| all_reduce(&rig, &format!("{line} --job-id {rank}")));
    all_fail(named, 2, "rank 1 is of another job");
}

#[test]
fn schedule_files_of_one_name_must_hold_the_same() {
    let rigs = ["ring", "chain"].map(|algorithm| {
        let rig = Rig::new(node(2)).with_nccl();
        let schedule = rig.run(&format!("schedule export all-reduce --algo {algorithm} --ranks 2"));
        std::fs::write(rig.root().join("mine.json"), schedule.exits(0).out).unwrap();
        rig
    });
    let commands =
        job(Pmi, &[0, 0], |rank| all_reduce(&rigs[rank], "--schedule mine.json --algo ring -e 1K"));
    all_fail(commands, 2, "rank 0 would plan all-reduce of float");
}

#[test]
fn a_rank_that_never_joins_ends_the_others() {
    let rig = Rig::new(node(3)).with_nccl();
    for absent in [0, 2] {
        let mut commands = job(Torchrun, &[0; 3], |_| all_reduce(&rig, "--join-timeout 1"));
        commands.remove(absent);
        all_fail(commands, 3, "the 3 processes could not meet at 127.0.0.1:");
    }
}

#[test]
fn a_rank_that_is_killed_ends_the_others_and_rank_0_keeps_its_rows() {
    let rig = Rig::new(node(3)).with_nccl();
    let mut runs = signalled(Slurm, &[0; 3], libc::SIGKILL, |options| all_reduce(&rig, options));
    runs.pop().unwrap().exits(3).says("waited");
    let first = runs.swap_remove(0).exits(3).says("waited");
    assert_eq!(first.rows()[0]["status"], "ok");
}

#[test]
fn a_rank_that_its_launcher_ends_stops_another_nodes_nccl() {
    let rig = Rig::new(node(2)).with_nccl();
    let mut runs = signalled(Slurm, &[0, 1], libc::SIGTERM, |options| all_reduce(&rig, options));
    runs.pop().unwrap().exits(3).says("the launcher ended the job");
    assert_eq!(runs.pop().unwrap().exits(3).rows()[0]["status"], "ok");
}

#[test]
fn a_call_that_blocks_inside_nccl_is_ended_too() {
    let rig = Rig::new(node(2).with(Fault::NcclStalls { gpu: 1 })).with_nccl();
    let mut runs = together(job(Slurm, &[0, 1], |_| all_reduce(&rig, "--algo ring -e 1K -T 1")));
    runs.pop().unwrap().exits(3).says("NCCL waited 17s for another process");
    runs.pop().unwrap().exits(3).says("did not finish");
}

#[test]
fn what_one_rank_cannot_allocate_fails_on_all() {
    let (rig, small) =
        (Rig::new(node(2)).with_nccl(), Rig::new(node(2).memory(32 << 20)).with_nccl());
    let commands =
        job(OpenMpi, &[0, 0], |rank| all_reduce([&rig, &small][rank], "--algo ring -e 1K"));
    all_fail(commands, 2, "GPU 1 cannot allocate");
}

#[test]
fn a_job_that_cannot_run_says_what_to_do() {
    let alone = |rig: &Rig, options: &str| {
        lawful(&mut job(Torchrun, &[0, 0], |_| all_reduce(rig, options)).swap_remove(1))
    };
    let no_gpu = Rig::new(node(2).with(Fault::Init(100)));
    alone(&no_gpu, "")
        .exits(3)
        .says("rank 1 of 2 (torchrun)")
        .says("sees no GPU")
        .says("--world-size 1");
    alone(&no_gpu, "--backend host").exits(2).says("CPU threads cannot span processes");
    alone(&no_gpu, "--world-size 1 --algo ring -e 1K").exits(0).says("4 ranks on CPU threads");
    alone(&no_gpu, "--world-size 2 --rank 2").exits(2).says("not below --world-size");

    let rig = Rig::new(node(2)).with_nccl();
    all_fail(job(Slurm, &[0, 0], |_| all_reduce(&rig, "--ranks 4")), 2, "leave out --ranks");
    let old = Rig::new(node(1).with(Fault::OldNccl)).with_nccl();
    all_fail(job(Slurm, &[0, 0], |_| all_reduce(&old, "--nccl .")), 3, "2.28.0 cannot share a GPU");
}

#[test]
fn a_port_that_is_taken_is_named() {
    let rig = Rig::new(node(2)).with_nccl();
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let options = format!("--rank 0 --world-size 2 --address {}", taken.local_addr().unwrap());
    lawful(&mut all_reduce(&rig, &options)).exits(3).says("in use").says("another --address");
    let elsewise = lawful(all_reduce(&rig, &options).env("NCCL_NET", "absent")).exits(3);
    assert!(!elsewise.says("network absent").err.contains("--address"));
}
