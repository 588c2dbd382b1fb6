//! The library's own interface across processes. Each test starts this program again for each rank.

mod common;
mod launch;
mod stand_in;

use std::process::Command;
use std::time::Duration;

use gpulab_collectives::algorithms::Algorithm;
use gpulab_collectives::{Collective, Communicator, Config, DataType, Error, Process, Spec};
use launch::{Launcher, job, together};
use stand_in::{Machine, Rig, Wiring};

/// Runs `work` in a process for each of `nodes`, on GPUs of `mib` MiB.
fn in_processes(nodes: &[usize], mib: usize, work: fn(Process, Communicator) -> Result<(), Error>) {
    let number = |name| std::env::var(name).ok()?.parse().ok();
    if let Some(rank) = number("PMI_RANK").filter(|_| std::env::var_os(Machine::VARIABLE).is_some())
    {
        let timeout = Duration::from_secs(50);
        let process = Process::join(rank, nodes.len(), rank, timeout).expect("all come");
        let communicator = Communicator::new(Config::process(process).blocks(1).patience(timeout));
        communicator.and_then(|communicator| work(process, communicator)).expect("it works");
        return process.leave();
    }
    let rig =
        Rig::new(Machine::new(Wiring::NvSwitch, nodes.len()).memory(mib << 20).interpreting());
    std::os::unix::fs::symlink("libcuda.so", rig.root().join("libnccl.so")).expect("links work");
    let test = std::thread::current().name().expect("a test's thread has its name").to_string();
    let again = |_| {
        let mut command = Command::new(std::env::current_exe().expect("this program has a path"));
        command.args(["--exact", &test, "--nocapture"]).env("NCCL_SOCKET_IFNAME", "=lo");
        command.envs(rig.command("").get_envs().filter_map(|(name, value)| Some((name, value?))));
        command.env_remove("CUDA_VISIBLE_DEVICES");
        command
    };
    for run in together(job(Launcher::Pmi, nodes, again)) {
        run.exits(0).says("1 passed");
    }
}

/// All-reduces `count` numbers in place, and checks them and the one after.
fn sum(communicator: &mut Communicator, how: fn(Spec) -> Spec, count: usize) -> Result<(), Error> {
    let plan = communicator.plan(how(Spec::new(Collective::AllReduce, DataType::Float)))?;
    let (data, ranks) = (communicator.alloc(4 * (count + 1))?, communicator.ranks());
    let input = |rank: usize, i: usize| ((i + 7 * rank) % 100_003) as f32;
    let wrong = communicator.each_rank(|rank| -> Result<_, Error> {
        let own = rank.index();
        rank.write(data.at(0), &Vec::from_iter((0..=count).map(|i| input(own, i))))?;
        rank.run_in_place(&plan, data.at(0), count)?;
        let expected =
            |i| if i == count { input(own, i) } else { (0..ranks).map(|r| input(r, i)).sum() };
        Ok(rank
            .read::<f32>(data.at(0), count + 1)?
            .iter()
            .enumerate()
            .position(|(i, &got)| got != expected(i)))
    })?;
    assert_eq!(wrong, [None]);
    Ok(())
}

#[test]
fn one_communicator_runs_our_plans_and_nccls() {
    in_processes(&[0, 0, 1, 1], 512, |process, mut communicator| {
        assert_eq!(process.nodes(), [[0, 1], [2, 3]]);
        assert_eq!(communicator.local_ranks(), process.rank()..process.rank() + 1);
        for count in [1, 7, 1001] {
            sum(&mut communicator, |spec| spec.algorithm(Algorithm::Hierarchical), count)?;
        }
        sum(&mut communicator, Spec::nccl, 1001)
    });
}

#[test]
fn a_message_larger_than_the_staging_buffer_goes_in_slices() {
    // One-shot between three has two slots of 16 MiB.
    in_processes(&[0, 1, 2], 512, |_, mut communicator| {
        sum(&mut communicator, |spec| spec.algorithm(Algorithm::OneShot), (4 << 20) + 1001)
    });
}

#[test]
fn ranks_share_values_of_any_length() {
    in_processes(&[0, 0, 0], 512, |_, mut communicator| {
        let values =
            |rank: usize| Vec::from_iter((0..[0, 3, 20_000][rank]).map(|i| (i + rank) as f64));
        let shared = communicator.each_rank(|rank| rank.share(&values(rank.index())))?;
        assert_eq!(shared, [[values(0), values(1), values(2)]]);
        Ok(())
    });
}

#[test]
fn a_buffer_is_freed_once_every_process_has_dropped_it() {
    in_processes(&[0, 0], 80, |process, communicator| {
        // Only one of these fits beside the communicator's own memory.
        let first = communicator.alloc(24 << 20)?;
        let kept = (process.rank() == 1).then_some(first);
        assert!(communicator.alloc(24 << 20).unwrap_err().to_string().contains("cannot allocate"));
        drop(kept);
        (0..3).try_for_each(|_| communicator.alloc(24 << 20).map(drop))
    });
}

#[test]
fn processes_that_make_different_calls_are_told_so() {
    in_processes(&[0, 0], 512, |process, communicator| {
        let error = communicator.alloc(16 << process.rank()).unwrap_err().to_string();
        assert!(
            error.ends_with("would allocate 16 bytes, and rank 1 would allocate 32 bytes"),
            "{error}"
        );
        if process.rank() == 0 {
            assert_eq!(communicator.alloc(16).unwrap_err().to_string(), "rank 1 has left the job");
        }
        Ok(())
    });
}
