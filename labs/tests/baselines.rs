//! NCCL as a contender: which library is taken, and that a row is what its name says.

mod common;
mod launch;
mod stand_in;

use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use common::{Folder, Run};
use itertools::Itertools;
use launch::{Launcher, job, leader, together};
use serde_json::Value;
use stand_in::{Fault, Machine, Rig, Wiring, lawful};

fn node(wiring: Wiring, gpus: usize) -> Rig {
    Rig::new(Machine::new(wiring, gpus).memory(512 << 20)).with_nccl()
}

/// The stand-in passes over the kernels that would check the results.
fn race(rig: &Rig, options: &str) -> Command {
    let line = format!("collective -n 1 -G 1 -c 0 -e 1K --blocks 1 --place out --json - {options}");
    let mut command = rig.command(&line);
    command.current_dir(rig.root()).env("HOME", rig.root()).env("XDG_CONFIG_HOME", rig.root());
    command
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or("-")
}

/// These fields of each row that `variant` measured.
fn measured(run: &Run, variant: &str, fields: &[&str]) -> String {
    let rows = run.rows().into_iter().filter(|row| row["variant"] == variant);
    let ran = rows.filter(|row| row["status"] == "ok");
    ran.map(|row| fields.iter().map(|field| text(&row[field])).join(" ")).join(", ")
}

#[track_caller]
fn skips(run: &Run, variant: &str, reason: &str) {
    let rows = run.rows().into_iter().filter(|row| row["variant"] == variant).collect_vec();
    let skipped = |row: &Value| row["status"] == "skipped" && text(&row["reason"]).contains(reason);
    assert!(!rows.is_empty() && rows.iter().all(skipped), "{rows:#?}");
}

#[test]
fn one_ranks_error_ends_the_others_and_is_the_one_reported() {
    let machine =
        Machine::new(Wiring::NvSwitch, 4).memory(512 << 20).with(Fault::NcclFails { gpu: 2 });
    let run = lawful(&mut race(&Rig::new(machine).with_nccl(), "all-reduce --algo nccl"));
    assert!(!run.exits(3).says("no space left in /dev/shm").err.contains("silence"));
}

#[test]
fn both_sides_get_one_kind_of_buffers_and_no_ratio_mixes_them() {
    let rig = node(Wiring::NvSwitch, 2);
    let kinds = |options: &str| {
        let line = format!("all-reduce --algo auto,nccl,nccl-ring,nccl-symmetric {options}");
        lawful(&mut race(&rig, &line))
            .rows()
            .iter()
            .map(|row| text(&row["buffers"]).to_owned())
            .join(" ")
    };
    assert_eq!(kinds(""), "ordinary ordinary ordinary registered");
    for options in ["--buffers registered", "-R 2", "--method pull"] {
        assert_eq!(kinds(options), ["registered"; 4].join(" "));
    }
    lawful(&mut race(&rig, "all-reduce --buffers ordinary -R 1")).exits(2).says("needs --buffers");

    let table = |options| {
        lawful(&mut rig.command(&format!(
            "collective all-reduce -c 0 -e 1K --algo auto,nccl-symmetric {options}"
        )))
    };
    assert!(!table("").exits(0).says("both on ordinary buffers").out.contains("vs its best"));
    table("--buffers registered").exits(0).says("vs its best");
}

#[test]
fn a_symmetric_row_ran_a_symmetric_kernel() {
    let rig = node(Wiring::NvSwitch, 2);
    let run = lawful(&mut race(&rig, "all --algo nccl-symmetric -d half,int32 -o sum,avg,max"));
    assert_eq!(
        measured(&run.exits(0), "nccl-symmetric", &["case", "type", "op"]),
        "all-reduce half sum, reduce-scatter half sum, reduce-scatter half avg, \
         all-gather half -, all-gather int32 -"
    );
    let both = "all-reduce --algo nccl,nccl-symmetric -R 2";
    let run = lawful(race(&rig, both).env("NCCL_WIN_ENABLE", "0")).exits(0);
    skips(&run, "nccl-symmetric", "no symmetric window");
    assert_eq!(measured(&run, "nccl", &["buffers"]), "ordinary");
    for (wiring, gpus) in [(Wiring::Pcie, 2), (Wiring::CubeMesh, 6)] {
        skips(&lawful(&mut race(&node(wiring, gpus), both)).exits(0), "nccl-symmetric", "NVLink");
    }
}

#[test]
fn a_forced_algorithm_names_only_the_calls_that_have_one() {
    let run = lawful(&mut race(&node(Wiring::Pcie, 2), "broadcast,all-to-all --algo nccl-ring"));
    assert_eq!(measured(&run.exits(0), "nccl-ring", &["case", "buffers"]), "broadcast ordinary");
}

#[test]
fn nvls_is_registered_only_between_processes() {
    let (rig, line) =
        (node(Wiring::NvSwitch, 3), "all-reduce --algo nccl-nvls --buffers registered");
    assert_eq!(measured(&lawful(&mut race(&rig, line)), "nccl-nvls", &["buffers"]), "ordinary");
    let run = leader(together(job(Launcher::Slurm, &[0; 3], |_| race(&rig, line))), 0);
    assert_eq!(measured(&run, "nccl-nvls", &["buffers"]), "registered");
}

#[test]
fn through_the_host_nccl_has_no_other_way_to_a_peer() {
    let line = "all-reduce --algo nccl,nccl-nvls --transport host";
    let run = lawful(&mut race(&node(Wiring::NvSwitch, 3), line)).exits(0);
    skips(&run, "nccl-nvls", "host memory");
    let settings = &run.rows()[0]["settings"];
    let found =
        ["P2P_DISABLE", "NVLS_ENABLE", "WIN_ENABLE"].map(|it| &settings[format!("NCCL_{it}")]);
    assert_eq!(found, ["1", "0", "0"]);
}

#[test]
fn what_the_switches_cannot_do_is_skipped_and_the_job_goes_on() {
    let rig = node(Wiring::NvSwitch, 3);
    let run = |options: &str, (name, value)| {
        let process = |_| {
            let mut command = race(&rig, &format!("all-reduce --algo nccl-nvls,nccl {options}"));
            command.env(name, value);
            command
        };
        leader(together(job(Launcher::OpenMpi, &[0; 3], process)), 0)
    };
    let all = run("-d int8,half,float -o all", ("NCCL_NVLS_ENABLE", "2"));
    let ran = measured(&all, "nccl-nvls", &["type", "op"]);
    assert_eq!(ran.split(", ").sorted().join(", "), "float sum, half max, half min, half sum");
    assert_eq!(all.rows().len(), 2 * 3 * 5);
    for (setting, reason) in
        [(("NCCL_NVLS_ENABLE", "0"), "NCCL_NVLS_ENABLE"), (("NCCL_PROTO", "LL"), "No algorithm")]
    {
        let run = run("", setting);
        skips(&run, "nccl-nvls", reason);
        assert_eq!(measured(&run, "nccl", &["case"]), "all-reduce");
    }
}

#[test]
fn an_nccl_that_is_there_and_fails_is_a_failure() {
    let rig = node(Wiring::Pcie, 2);
    let run = lawful(race(&rig, "all-reduce").env("NCCL_NET", "absent"));
    let run = run.exits(3).says("nccl failed").says("network absent not found");
    assert_eq!(measured(&run, "ring", &["case"]), "all-reduce");
}

#[test]
fn a_sites_choice_of_network_is_left_to_work() {
    let (rig, line) = (node(Wiring::Pcie, 2), "all-reduce --algo nccl");
    let disables = |run: Run| run.exits(0).rows()[0]["settings"]["NCCL_IB_DISABLE"] == "1";
    assert!(disables(lawful(&mut race(&rig, line))));
    assert!(!disables(lawful(race(&rig, line).env("NCCL_NET", "IB"))));
    std::fs::write(rig.root().join(".nccl.conf"), "# ours\nNCCL_NET=IB\n").unwrap();
    assert!(!disables(lawful(&mut race(&rig, line))));
}

#[test]
fn an_nccl_that_cannot_run_here_is_passed_over() {
    let (rig, first) = (node(Wiring::CubeMesh, 2), Folder::new());
    let source = "const char banner[] = \"NCCL version 2.30.1+cuda13.0\";
                  int ncclGetVersion(int *code) { *code = 23001; return 0; }";
    let compile = ["-shared", "-fPIC", "-o", "libnccl.so.2", "nccl.c"];
    let folder = first.write("nccl.c", source).path("");
    Run::of(Command::new("cc").args(compile).current_dir(&folder)).exits(0);
    let path = std::env::join_paths([folder.clone(), rig.root()]).unwrap();
    let run = lawful(race(&rig, "all-reduce --algo nccl").env("LD_LIBRARY_PATH", path)).exits(0);
    assert_eq!(run.json()["machine"]["nccl"]["version"], "2.30.0");
    let named = format!("all-reduce --nccl {}", folder.display());
    lawful(&mut race(&rig, &named)).exits(3).says("built for CUDA 13");
}

#[test]
fn the_script_fetches_a_build_that_has_code_for_every_gpu() {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../scripts/get-nccl.sh");
    for (driver, gpus, wheel) in
        [("13.0", "9.0 7.0", "cu12"), ("13.0", "7.5 10.0", "cu13"), ("12.8", "9.0", "cu12")]
    {
        let folder = Folder::new();
        let smi =
            format!("[ $# = 0 ] && echo '| CUDA Version: {driver} |' || printf '%s\\n' {gpus}");
        for (name, body) in [("nvidia-smi", &smi[..]), ("python3", "echo \"$@\"; exit 9")] {
            let path = folder.write(name, format!("#!/bin/sh\n{body}\n")).path(name);
            std::fs::set_permissions(path, PermissionsExt::from_mode(0o755)).unwrap();
        }
        let path = format!("{}:/usr/bin:/bin", folder.path("").display());
        Run::of(Command::new(script).env("PATH", path)).exits(9).says(&format!("nccl-{wheel}=="));
    }
}
