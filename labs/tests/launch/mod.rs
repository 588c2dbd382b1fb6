//! Starting the processes of a job, with the variables that a launcher would set.

#![allow(dead_code, reason = "each test program uses its own part of this")]

use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::process::{Command, Stdio};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use crate::common::Run;

#[derive(Clone, Copy, Debug)]
pub enum Launcher {
    Torchrun,
    OpenMpi,
    Pmi,
    Slurm,
    Flags,
}

/// An address on loopback that is free, and that Linux does not hand out by itself.
pub fn free_address() -> String {
    static TRIED: AtomicU32 = AtomicU32::new(0);
    let next = || 10_000 + (std::process::id() * 101 + TRIED.fetch_add(1, Relaxed)) % 10_000;
    let mut addresses = std::iter::repeat_with(|| format!("127.0.0.1:{}", next())).take(1000);
    addresses.find(|address| TcpListener::bind(address).is_ok()).expect("some port is free")
}

/// A command for each rank. `nodes` holds each one's node, for which `NCCL_HOSTID` stands. On one
/// host they must still have a GPU each, so a local rank is a rank.
pub fn job(
    launcher: Launcher,
    nodes: &[usize],
    command: impl Fn(usize) -> Command,
) -> Vec<Command> {
    let (address, size) = (free_address(), nodes.len());
    let process = |(rank, node): (usize, &usize)| {
        let local_size = nodes.iter().filter(|other| *other == node).count();
        let names = match launcher {
            Launcher::Torchrun => "RANK WORLD_SIZE LOCAL_RANK LOCAL_WORLD_SIZE",
            Launcher::OpenMpi => {
                "OMPI_COMM_WORLD_RANK OMPI_COMM_WORLD_SIZE OMPI_COMM_WORLD_LOCAL_RANK \
                 OMPI_COMM_WORLD_LOCAL_SIZE"
            }
            Launcher::Pmi => "PMI_RANK PMI_SIZE MPI_LOCALRANKID MPI_LOCALNRANKS",
            Launcher::Slurm => {
                "SLURM_PROCID SLURM_STEP_NUM_TASKS SLURM_LOCALID SLURM_STEP_TASKS_PER_NODE"
            }
            Launcher::Flags => "",
        };
        let (mut command, values) =
            (command(rank), [rank, size, rank, local_size].map(|n| n.to_string()));
        if names.is_empty() {
            command.args(["--rank", &values[0], "--world-size", &values[1], "--address", &address]);
        } else {
            command.envs(names.split_whitespace().zip(values)).env("NCCL_COMM_ID", &address);
        }
        command
            .env("NCCL_HOSTID", format!("node{node}"))
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        command
    };
    nodes.iter().enumerate().map(process).collect()
}

/// Runs the commands at once, and asserts that none broke a rule of the stand-in.
#[track_caller]
pub fn together(mut commands: Vec<Command>) -> Vec<Run> {
    let runs: Vec<Run> = std::thread::scope(|scope| {
        let threads = Vec::from_iter(commands.iter_mut().map(|it| scope.spawn(|| Run::of(it))));
        threads.into_iter().map(|thread| thread.join().expect("it has run")).collect()
    });
    for run in &runs {
        assert!(!run.err.contains(gpulab_stand_in::BROKEN_RULE), "{}", run.err);
    }
    runs
}

/// Rank 0's run, given that all ranks ended with `code` and that no other printed anything.
#[track_caller]
pub fn leader(runs: Vec<Run>, code: i32) -> Run {
    assert!(runs.iter().all(|run| run.code == Some(code)), "{runs:#?}");
    assert!(runs[1..].iter().all(|run| run.out.is_empty()), "{runs:#?}");
    runs.into_iter().next().expect("a job has ranks")
}

/// Sends `signal` to rank 1 once a long race is under way, and gives what each rank left.
/// `all_reduce` adds options to that command.
pub fn signalled(
    launcher: Launcher,
    nodes: &[usize],
    signal: i32,
    all_reduce: impl Fn(&str) -> Command,
) -> Vec<Run> {
    let options = "--algo ring -b 16 -e 64K -i 16 --place out -T 3 -v --json -";
    let mut commands = job(launcher, nodes, |_| all_reduce(options));
    let mut victim = commands.remove(1).spawn().expect("gpulab starts");
    std::thread::scope(|scope| {
        let others = scope.spawn(|| together(commands));
        let mut log = BufReader::new(victim.stderr.take().expect("it is piped"))
            .lines()
            .map_while(Result::ok);
        assert!(log.any(|line| line.contains("by ring, 48 B")), "the race began");
        // SAFETY: takes no pointers.
        unsafe { libc::kill(victim.id() as i32, signal) };
        let signalled = Instant::now();
        let err = log.collect();
        let mut runs = others.join().expect("they broke no rule");
        // The deadline is 21 s. A busy machine gets some more, but not the workers' 120 s.
        assert!(signalled.elapsed() < Duration::from_secs(60));
        runs.insert(
            1,
            Run { code: victim.wait().expect("it has ended").code(), out: String::new(), err },
        );
        runs
    })
}
