//! `dma`, `p2p` and `system` on made-up machines. The stand-in's rates follow its links, so they
//! show which link a figure went over, and nothing about hardware.

mod common;
mod stand_in;
mod sysfs;

use common::{Run, without_gpu};
use serde_json::Value;
use stand_in::{Fault, Machine, Rig, Wiring, lawful, on};

/// The one row of `case` that goes as `variant` says.
#[track_caller]
fn row<'a>(rows: &'a [Value], case: &str, variant: &str) -> &'a Value {
    let mut found = rows.iter().filter(|row| row["case"] == case && row["variant"] == variant);
    let first = found.next().unwrap_or_else(|| panic!("no {case} {variant}"));
    assert!(found.next().is_none(), "{case} {variant} is there twice");
    first
}

#[track_caller]
fn assert_near(value: &Value, expected: f64) {
    let value = value.as_f64().expect("it is a number");
    assert!((value / expected - 1.0).abs() < 0.06, "{value} is not near {expected}");
}

fn codes(run: &Run) -> Vec<String> {
    let findings = run.json()["findings"].as_array().cloned().unwrap_or_default();
    findings.iter().filter_map(|finding| finding["code"].as_str().map(Into::into)).collect()
}

#[test]
fn has_every_case_of_nvbandwidth() {
    let listed = |lab| Run::of(&mut without_gpu(&format!("{lab} --list"))).exits(0).out;
    let listing = listed("dma") + &listed("p2p");
    let names: Vec<_> = listing.lines().filter_map(|line| line.split_whitespace().next()).collect();
    let stems = "host_to_device_memcpy device_to_host_memcpy host_to_device_bidirectional_memcpy \
        device_to_host_bidirectional_memcpy device_to_device_memcpy_read \
        device_to_device_memcpy_write device_to_device_bidirectional_memcpy_read \
        device_to_device_bidirectional_memcpy_write all_to_host_memcpy \
        all_to_host_bidirectional_memcpy host_to_all_memcpy host_to_all_bidirectional_memcpy \
        all_to_one_write all_to_one_read one_to_all_write one_to_all_read";
    let copies = stems.split(' ').flat_map(|stem| [format!("{stem}_ce"), format!("{stem}_sm")]);
    let rest = ["host_device_latency_sm", "device_to_device_latency_sm", "device_local_copy"];
    let missing: Vec<_> =
        copies.chain(rest.map(Into::into)).filter(|name| !names.contains(&&**name)).collect();
    assert_eq!(missing, [""; 0]);
}

#[test]
fn every_case_runs_on_an_nvswitch_node() {
    let rig = Rig::new(Machine::new(Wiring::NvSwitch, 8));
    let dma = rig.run("dma --size 64K --json -").exits(0).rows();
    let p2p = rig.run("p2p --size 64K --json -").exits(0).rows();
    for row in dma.iter().chain(&p2p) {
        let remote = row["memory"] == "remote-pinned";
        assert_eq!(row["status"], if remote { "skipped" } else { "ok" }, "{row}");
    }
    let count = |case: &str| dma.iter().chain(&p2p).filter(|row| row["case"] == case).count();
    let cases = ["host_to_all_memcpy_sm", "flag_round_trip_sm", "all_to_one_read_ce"];
    assert_eq!(cases.map(count), [8, 56, 8]);

    let read = row(&p2p, "device_to_device_memcpy_read_sm", "GPU5->GPU2");
    assert_eq!([&read["issuer"], &read["engine"], &read["route"]], ["GPU2", "kernel", "direct"]);
    let both = row(&p2p, "device_to_device_bidirectional_memcpy_write_ce", "GPU0->GPU7");
    assert_near(&both["total"], 2.0 * both["value"].as_f64().unwrap());
    let staged = row(&p2p, "device_to_device_staged_ce", "GPU0->GPU1");
    assert_eq!(staged["route"], "staged");
    assert!(staged["value"].as_f64() < Some(0.5 * read["value"].as_f64().unwrap()));

    // Seven flows share one GPU's port, while all 56 have eight ports between them.
    assert_near(&read["ceiling"], 450.0);
    assert_near(&staged["ceiling"], 63.0);
    assert_near(&row(&p2p, "all_to_one_write_ce", "peers->GPU3")["ceiling"], 450.0);
    assert_near(&row(&p2p, "all_pairs_write_sm", "all->all")["ceiling"], 3600.0);
    let fit = row(&p2p, "device_to_device_write_by_size_ce_fit", "GPU0->GPU1");
    assert_near(&fit["value"], 0.85 * 450.0);
    assert_near(&fit["latency_us"], 0.5);
}

#[test]
fn tables_fit_100_columns_on_one_gpu_and_on_eight() {
    for (gpus, line) in [
        (1, "dma"),
        (8, "dma -t bidirectional_memcpy_ce"),
        (8, "p2p -t staged,one_to_all,by_size"),
        (2, "p2p -l"),
    ] {
        let run = on(Machine::new(Wiring::NvSwitch, gpus), &format!("{line} --size 64K")).exits(0);
        assert_eq!(run.out.lines().find(|line| line.chars().count() > 100), None);
    }
}

#[test]
fn a_partial_mesh_is_staged_where_it_has_no_link() {
    let run =
        on(Machine::new(Wiring::CubeMesh, 8), "p2p -t device_memcpy_write --size 1M --json -");
    let rows = run.exits(0).rows();
    let copy = |pair| row(&rows, "device_to_device_memcpy_write_ce", pair);
    assert_near(&copy("GPU0->GPU1")["value"], 0.85 * 25.0);
    assert_near(&copy("GPU0->GPU3")["value"], 0.85 * 50.0);
    assert_near(&copy("GPU0->GPU3")["ceiling"], 50.0);
    assert_eq!([&copy("GPU0->GPU3")["route"], &copy("GPU0->GPU5")["route"]], ["direct", "staged"]);
    let kernel = row(&rows, "device_to_device_memcpy_write_sm", "GPU0->GPU5");
    assert_eq!((&kernel["status"], &kernel["value"]), (&"skipped".into(), &Value::Null));
}

#[test]
fn without_peer_access_copies_are_staged_and_kernels_skipped() {
    let rig = Rig::new(Machine::new(Wiring::NoPeerAccess, 3));
    for row in rig.run("p2p --size 64K --json -").exits(0).rows() {
        match row["engine"].as_str() {
            Some("kernel") => assert!(row["reason"].to_string().contains("peer access"), "{row}"),
            Some(_) => assert_eq!(row["route"], "staged", "{row}"),
            None => assert_eq!(row["source"], "model", "{row}"),
        }
    }
    rig.run("p2p -t memcpy_write --size 64K").exits(0).says("*: staged through host memory");
}

#[test]
fn a_reordered_device_list_keeps_each_gpu_with_its_own_links() {
    let narrow = Fault::NarrowPcie { gpu: 3, width: 4 };
    let rig = Rig::new(Machine::new(Wiring::CubeMesh, 8).with(narrow));
    let visible = format!("3,{},0", Machine::uuid(1));
    let rows =
        |line| lawful(rig.command(line).env("CUDA_VISIBLE_DEVICES", &visible)).exits(0).rows();

    let dma = rows("dma -t host_to_device_memcpy_ce --json -");
    assert_near(&row(&dma, "host_to_device_memcpy_ce", "host->GPU0")["value"], 0.85 * 4.0);
    assert_near(&row(&dma, "host_to_device_memcpy_ce", "host->GPU2")["value"], 0.85 * 16.0);
    let p2p = rows("p2p -t device_memcpy_write_ce --json -");
    for (pair, links) in [("GPU0->GPU1", 1.0), ("GPU0->GPU2", 2.0), ("GPU1->GPU2", 1.0)] {
        let row = row(&p2p, "device_to_device_memcpy_write_ce", pair);
        assert_near(&row["ceiling"], 25.0 * links);
        assert_near(&row["value"], 0.85 * 25.0 * links);
    }
}

#[test]
fn the_verdict_names_a_slow_gpu() {
    let healthy = Machine::new(Wiring::Pcie, 2).memory(64 << 20);
    let line = "dma -t host_to_device_memcpy_ce";
    on(healthy.clone(), line).exits(0).says("which is normal");
    let slow = healthy.with(Fault::SlowGpu { gpu: 1 });
    on(slow, line).exits(0).says("warning: the weakest plain copy, host to GPU1, gets 29%");
}

#[test]
fn pairs_across_sockets_are_judged_by_each_other() {
    let verdict = |slow: &[(usize, usize)]| {
        let healthy = Machine::new(Wiring::Pcie, 4).memory(96 << 20);
        let slow = slow.iter().map(|&(from, to)| Fault::SlowPair { from, to });
        let rig = Rig::new(slow.fold(healthy, Machine::with));
        sysfs::four_gpus(&rig);
        rig.run("p2p --devices 0,1,2 -t device_to_device_memcpy_write_ce --size 16M").exits(0)
    };
    verdict(&[(0, 2), (2, 0), (1, 2), (2, 1)]).says("which is normal");
    verdict(&[(0, 2)]).says("warning: the weakest plain copy, GPU0 to GPU2, gets 33%");
    verdict(&[(0, 1)]).says("warning: the weakest plain copy, GPU0 to GPU1");
}

#[test]
fn one_wrong_bit_is_found_in_every_kind_of_memory() {
    let machine = Machine::new(Wiring::Pcie, 2).with(Fault::FlipsABit { gpu: 1 });
    let line =
        "dma -t device_memcpy,host_memcpy,pageable,combined,managed,local --size 64K --json -";
    for row in on(machine, line).exits(1).rows() {
        let faulty = row["variant"].to_string().contains("GPU1");
        if !row["case"].to_string().contains("all_to") {
            assert_eq!(row["status"], if faulty { "wrong" } else { "ok" }, "{row}");
            assert_eq!(row["value"].is_null(), faulty, "{row}");
        }
    }
}

#[test]
fn lost_stores_are_named_and_only_that_direction_is_left_out() {
    let machine = Machine::new(Wiring::Pcie, 3).with(Fault::LosesStores { from: 2, to: 0 });
    let run = on(machine, "p2p -t device_memcpy_write_sm --size 64K --json -").exits(1);
    assert_eq!(codes(&run), ["peer-loses-data", "peer-hangs"]);
    let run = run.says("a kernel store by GPU2 on GPU0's memory loses data").says("a flag by GPU2");
    let skipped: Vec<_> = run.rows().into_iter().filter(|row| row["status"] != "ok").collect();
    assert_eq!((skipped.len(), &skipped[0]["variant"]), (1, &"GPU2->GPU0".into()));
}

#[test]
fn a_pair_that_hangs_is_named_and_the_rest_are_measured() {
    let machine = Machine::new(Wiring::Pcie, 3).with(Fault::Hangs { from: 0, to: 2 });
    let run = on(machine, "p2p -t device_memcpy_read_ce --size 64K --json -").exits(1);
    assert_eq!(codes(&run), ["peer-hangs"]);
    let rows = run.says("a copy by GPU0 on GPU2's memory hangs").rows();
    assert_eq!(rows.iter().filter(|row| row["status"] == "ok").count(), 5);
}

#[test]
fn one_gpu_skips_pairs_or_says_that_ranks_share_it() {
    let rig = Rig::new(Machine::new(Wiring::HiddenNvLinks, 1));
    rig.run("p2p").exits(0).says("--ranks 2");
    let skipped = rig.run("p2p --json -").exits(0).rows();
    assert!(skipped.len() > 17 && skipped.iter().all(|row| row["status"] == "skipped"));
    let shared = rig.run("p2p --ranks 3 -t memcpy,flag --size 64K --json -").exits(0).rows();
    assert_eq!(shared.len(), 9 * 6);
    assert!(shared.iter().all(|row| row["source"] == "shared-gpu" && row["status"] == "ok"));
}

#[test]
fn old_and_integrated_gpus_run_what_they_can() {
    let pascal = Rig::new(Machine::new(Wiring::Pascal, 2));
    let rows = pascal.run("dma -t host_to_device_memcpy --size 64K --json -").exits(0).rows();
    assert_eq!(row(&rows, "host_to_device_memcpy_ce", "host->GPU1")["status"], "ok");
    let reason = row(&rows, "host_to_device_memcpy_sm", "host->GPU1")["reason"].to_string();
    assert!(reason.contains("compute capability 7.0"), "{reason}");
    pascal.run("system").exits(0).says("compute capability 7.0");

    let jetson = Rig::new(Machine::new(Wiring::Jetson, 1));
    let rows = jetson.run("dma --size 64K --json -").exits(0).rows();
    let copy = row(&rows, "host_to_device_memcpy_sm", "host->GPU0");
    assert_eq!((&copy["status"], &copy["ceiling"]), (&"ok".into(), &Value::Null));
    assert_eq!(row(&rows, "managed_prefetched_sm", "host->GPU0")["status"], "skipped");
}

#[test]
fn full_uses_the_sizes_of_nvbandwidth_and_defaults_shrink_to_fit() {
    let bytes = |memory, options| {
        let machine = Machine::new(Wiring::Pcie, 1).memory(memory);
        let line = format!("dma -t device_local_copy {options} --json -");
        on(machine, &line).exits(0).rows()[0]["bytes"].as_u64()
    };
    assert_eq!(bytes(5 << 20, ""), Some(1 << 20));
    assert_eq!(bytes(4 << 30, "--full"), Some(512 << 20));
}

#[test]
fn bad_input_is_refused_with_its_cause() {
    let rig = Rig::new(Machine::new(Wiring::Pcie, 2));
    for (line, code, words) in [
        ("dma --case nonsense", 2, "gpulab dma --list"),
        ("dma --case one_to_all_read_sm", 2, "is a case of `gpulab p2p`"),
        ("dma --size 0", 2, "multiple of 16"),
        ("dma --size 1001", 2, "multiple of 16"),
        ("dma --size 9G", 2, "the most is 8 GiB"),
        ("dma --size 8G", 2, "cannot allocate 8192 MiB"),
        ("p2p --size 12M", 2, "ask for a smaller size"),
        ("p2p --devices 1,1", 2, "twice"),
        ("p2p --ranks 1", 2, "--ranks"),
        ("p2p --devices 0 --ranks 9", 2, "at most 8 ranks"),
        ("p2p --devices 0,2", 3, "there is no GPU 2"),
        ("system --device 5", 3, "there is no GPU 5"),
    ] {
        rig.run(line).exits(code).says(words);
    }
}

#[test]
fn a_driver_that_does_not_start_is_explained() {
    for (code, words) in
        [(34, "stub"), (100, "sees no GPU"), (802, "fabricmanager"), (803, "differ in version")]
    {
        for lab in ["dma", "p2p", "system"] {
            on(Machine::new(Wiring::NvSwitch, 2).with(Fault::Init(code)), lab).exits(3).says(words);
        }
    }
}

#[test]
fn system_reads_the_device_and_runs_the_ring() {
    let rig = Rig::new(Machine::new(Wiring::Pcie, 2));
    let device = rig.root().join("sys/bus/pci/devices").join(Machine::pci(1));
    let group = rig.root().join("sys/kernel/iommu_groups/17");
    let header = [0x26b9_10de_u32, 0x0406, 0x0302_00a1, 0, 0xfb00_0000].map(u32::to_le_bytes);
    let config = [header.as_flattened(), &[0; 44]].concat();
    for (folder, file, contents) in [
        (&device, "config", &config[..]),
        (&device, "resource", b"0xfb000000 0xfbffffff 0x200\n"),
        (&group, "type", b"DMA-FQ\n"),
    ] {
        std::fs::create_dir_all(folder).unwrap();
        std::fs::write(folder.join(file), contents).unwrap();
    }
    std::os::unix::fs::symlink(group, device.join("iommu_group")).unwrap();

    let rows = rig.run("system --device 1 --json -").exits(0).rows();
    let facts = row(&rows, "device", "GPU1");
    assert_eq!(facts["bar0"], "16 MiB of 32-bit memory at 0xfb000000");
    assert_eq!(facts["iommu"], "group 17, translating every address");
    assert_eq!(facts["driver"], "unknown");
    assert_eq!(rows.iter().filter(|row| row["value"].is_number()).count(), 8 + 3 + 4 + 1);
}
