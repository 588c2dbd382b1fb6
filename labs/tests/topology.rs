//! `gpulab topology`, on presets, files and stand-in machines.

mod common;
mod stand_in;
mod sysfs;

use std::path::Path;

use common::{Run, command};
use itertools::Itertools;
use serde_json::{Value, json};
use stand_in::{Fault, Machine, Rig, Wiring, lawful, on};

fn of_file(path: &Path) -> Run {
    Run::of(command("topology --json - --topo").arg(path))
}

#[track_caller]
fn graph(run: Run) -> Value {
    run.exits(0).json()["topology"].take()
}

fn first_row(topology: &Value) -> String {
    topology["paths"][0].as_array().into_iter().flatten().filter_map(Value::as_str).join(" ")
}

#[test]
fn every_preset_fits_the_screen_and_reads_back() {
    let folder = tempfile::tempdir().unwrap();
    let (json, text) = (folder.path().join("node.json"), folder.path().join("node.txt"));
    for preset in gpulab_topology::PRESETS {
        let line = format!("topology --topo {} --json", preset.name);
        let run = Run::of(command(&line).arg(&json)).exits(0).says("Bisection: ");
        assert!(run.out.lines().all(|line| line.chars().count() <= 100), "{}", run.out);
        let written: Value = serde_json::from_slice(&std::fs::read(&json).unwrap()).unwrap();
        assert_eq!(graph(of_file(&json)), written["topology"]);
        // UTF-16, as PowerShell saves a command's output.
        let wide =
            format!("\u{feff}{}", run.out).encode_utf16().flat_map(u16::to_le_bytes).collect_vec();
        std::fs::write(&text, wide).unwrap();
        assert_eq!(graph(of_file(&text))["paths"], written["topology"]["paths"]);
    }
}

#[test]
fn bad_input_is_named() {
    let large = tempfile::NamedTempFile::new().unwrap();
    large.as_file().set_len((64 << 20) + 1).unwrap();
    of_file(large.path()).exits(2).says("larger than 64 MiB");
    of_file(Path::new("Cargo.toml")).exits(2).says("expected the output of `nvidia-smi topo -m`");
    for (line, words) in [
        ("topology --topo hgx", "no such file, and the presets are dgx1-v100"),
        ("topology --topo desktop --gpu z9", "the GPU models are"),
        ("topology --topo hgx-h100 --gpu rtx4090", "needs NVLink"),
        ("topology --gpu h100", "needs --topo"),
    ] {
        Run::of(&mut command(line)).exits(2).says(words);
    }
}

#[test]
fn probes_each_kind_of_node() {
    for (wiring, gpus, row, ceiling, staged) in [
        (Wiring::NvSwitch, 4, "X NV18 NV18 NV18", 450.0, false),
        (Wiring::CubeMesh, 8, "X NV1 NV1 NV2 NV2 SYS SYS SYS", 25.0, false),
        (Wiring::Pcie, 5, "X PIX NODE NODE SYS", 32.0, false),
        (Wiring::NoPeerAccess, 2, "X PIX", 32.0, true),
    ] {
        let node = graph(on(Machine::new(wiring, gpus), "topology --json -"));
        let route = &node["routes"][0];
        assert_eq!(first_row(&node), row);
        assert_eq!(route["ceiling_gbps"].as_f64().map(f64::round), Some(ceiling));
        assert_eq!([&route["staged"], &route["peer_access"]], [staged, !staged]);
        assert_eq!(route["atomics"], row.contains("NV"));
    }
}

#[test]
fn cuda_is_joined_by_uuid_not_by_number() {
    let rig = Rig::new(Machine::new(Wiring::CubeMesh, 8));
    let node = graph(lawful(rig.command("topology --json -").env("CUDA_VISIBLE_DEVICES", "5,0,3")));
    let ordinals = node["gpus"].as_array().unwrap().iter().map(|gpu| &gpu["ordinal"]).collect_vec();
    assert_eq!(json!(ordinals), json!([1, null, null, 2, null, 0, null, null]));
    assert_eq!([&node["peer_access"][0][3], &node["peer_access"][0][5]], [true, false]);
}

#[test]
fn sysfs_gives_the_tree_and_the_limiting_link() {
    let rig = Rig::new(Machine::new(Wiring::Pcie, 4));
    sysfs::four_gpus(&rig);
    sysfs::set(&rig, sysfs::SWITCH, "current_link_width", "8");
    rig.run("topology")
        .exits(0)
        .says("GPU1  0000:2a:00.0  Gen1 x16 now, Gen4 x16 at best")
        .says("mlx5_0  0000:05:00.0  Gen4 x16  network 200 Gb/s")
        .says("limited by PCIe Gen4 x8 at PCIe switch 0");
}

#[test]
fn cuda_and_nvml_fail_independently() {
    let jetson = graph(on(Machine::new(Wiring::Jetson, 1), "topology --json -"));
    assert_eq!((&jetson["gpus"][0]["integrated"], first_row(&jetson)), (&json!(true), "X".into()));
    let waiting = Machine::new(Wiring::NvSwitch, 2).with(Fault::Init(802));
    on(waiting, "topology").exits(3).says("NV18").says("nvidia-fabricmanager");
    let empty = Machine::new(Wiring::Pcie, 2).with(Fault::Init(100));
    on(empty, "topology").exits(3).says("try --topo");
}
