//! What is saved, and where: the tour's folder, `--json`, `--csv` and `--redact`.

mod common;
mod stand_in;

use common::{Folder, Run, host, mentions, without_gpu};
use serde_json::{Value, json};
use stand_in::{Fault, Machine, Rig, Wiring, lawful, on};

const SMALL: &str = "collective all-reduce --algo ring -e 1K";

#[test]
fn the_tour_saves_a_host_run_and_a_prediction() {
    let folder = Folder::new();
    let run = folder.run("--redact").exits(0).fits().says("source: host").says("8 x H100");
    let [name] = &folder.list("")[..] else { panic!("expected one folder") };
    run.says(&format!("{name}/report.html"));
    assert_eq!(folder.list(name), ["report.html", "results.csv", "results.json"]);
    for file in folder.list(name) {
        let text = folder.read(&format!("{name}/{file}"));
        assert!(["all-reduce", "host", "model"].iter().all(|word| mentions(&text, word)), "{file}");
    }
    assert!(!mentions(&folder.read(&format!("{name}/results.json")), &host()));
    folder.run(&format!("compare {name}/results.json {name}/results.json")).exits(0);
}

/// A tour that is soon over, since the race's kernels do not run on these GPUs.
fn short_tour(line: &str) -> (Rig, std::process::Command) {
    let rig = Rig::new(Machine::new(Wiring::Pascal, 1).memory(4 << 20));
    let command = rig.command(line);
    (rig, command)
}

#[test]
fn tours_never_overwrite_and_save_what_came_before_a_failure() {
    let folder = Folder::new();
    for _ in 0..2 {
        let (_rig, mut tour) = short_tour("--save-in runs/mine --json -");
        let run = lawful(tour.current_dir(folder.path(""))).says("runs/mine/gpulab-");
        assert_eq!(run.rows()[0]["lab"], "dma");
    }
    assert_eq!(folder.list("runs/mine").len(), 2);
    folder.run("--save-in /proc/none").exits(2).says("cannot save in /proc/none");
    folder.run("--save-in runs list").exits(2).says("is for the tour");
}

#[test]
fn the_tour_saves_elsewhere_from_a_read_only_folder() {
    let (folder, (_rig, mut tour)) = (Folder::new(), short_tour(""));
    let run = lawful(tour.current_dir("/proc").env("TMPDIR", folder.path("")));
    let [name] = &folder.list("")[..] else { panic!("expected one folder: {run:?}") };
    run.says("Cannot save in this folder").says(&format!("{name}/report.html"));
}

#[test]
fn records_what_a_reproduction_needs() {
    let rig = Rig::new(Machine::new(Wiring::Pcie, 2));
    let mut command = rig.command("dma --size 1M --seed 7 --json -");
    let run = lawful(command.env("NCCL_DEBUG", "WARN").env("TOKEN", "secret")).exits(0);
    let machine = &run.json()["machine"];
    assert_eq!(machine["gpulab"], env!("CARGO_PKG_VERSION"));
    assert_eq!(machine["command"].as_array().unwrap()[..3], ["gpulab", "dma", "--size"]);
    assert_eq!(
        machine["settings"],
        json!({ "list": false, "size": "1M", "full": false, "seed": "7" })
    );
    assert_eq!(
        (&machine["seed"], &machine["environment"]["NCCL_DEBUG"]),
        (&json!(7), &json!("WARN"))
    );
    assert!(machine["driver"].is_string() && machine["host"].is_string(), "{machine}");
    assert!(!run.out.contains("secret"));

    let defaults = Folder::new().run(&format!("{SMALL} --json -")).json();
    assert_eq!(defaults["machine"]["settings"]["op"], "sum");
}

#[test]
fn records_clocks_and_throttling_seen_during_a_run() {
    // The hang keeps a worker running for long enough to be sampled.
    let hot = Machine::new(Wiring::Pcie, 2).with(Fault::Throttled { gpu: 1, reasons: 0x40 });
    let line = "p2p --case memcpy_write_ce --size 64K --json -";
    let clocks = &on(hot.with(Fault::Hangs { from: 0, to: 1 }), line).json()["machine"]["clocks"];
    assert!(clocks[0]["sm_clock_mhz"]["max"].is_u64(), "{clocks}");
    assert_eq!(
        [0, 1].map(|gpu| clocks[gpu]["throttle"].as_array().map(Vec::len)),
        [Some(0), Some(1)]
    );
}

#[test]
fn a_spreadsheet_gets_the_same_rows_and_no_formula() {
    let folder = Folder::new();
    let mut schedule = folder.run("schedule export all-reduce --algo ring").json();
    schedule["name"] = json!("=SUM(1,\"2\")");
    folder.write("mine.json", schedule.to_string());
    let run = folder.run(&format!("{SMALL} --schedule mine.json --csv - --json r.json")).exits(0);
    let saved: Value = serde_json::from_str(&folder.read("r.json")).unwrap();
    let mut reader = csv::Reader::from_reader(run.out.as_bytes());
    let lines: Vec<std::collections::HashMap<String, String>> =
        reader.deserialize().map(Result::unwrap).collect();
    assert_eq!(lines.len(), 4);
    assert_eq!(lines[0]["variant"], "'=SUM(1,\"2\")");
    for (line, row) in lines.iter().zip(saved["results"].as_array().unwrap()) {
        for field in ["bytes", "in_place", "value", "time_us"] {
            assert_eq!(serde_json::from_str::<Value>(&line[field]).unwrap(), row[field]);
        }
    }
}

#[test]
fn a_saved_run_can_be_redacted_or_turned_into_csv_later() {
    let folder = Folder::new();
    let original = folder.run(&format!("{SMALL} --json -"));
    folder.write("a.json", &original.out).write("b.json", &original.out);
    let copy = folder.run("report a.json --out /dev/null --redact --json -").exits(0);
    assert_eq!(copy.rows().len(), original.rows().len());
    assert_eq!(copy.json()["machine"]["command"], original.json()["machine"]["command"]);
    assert!(!mentions(&copy.out, &host()));
    let both = folder.run("report a.json b.json --out /dev/null --csv -").exits(0).out;
    assert_eq!(both.lines().filter(|line| line.ends_with(",b.json")).count(), 2);
}

#[test]
fn no_output_costs_a_file() {
    let folder = Folder::new();
    let results = include_str!("fixtures/results/format-1.json");
    folder.write("a.json", results);
    folder.run("compare a.json a.json --json ./a.json").exits(2).says("would replace");
    folder.run("report a.json --out a.json").exits(2);
    folder.run(&format!("{SMALL} --json b --csv ./b")).exits(2).says("both write to");
    folder.run(&format!("{SMALL} --json - --csv -")).exits(2).says("both write to");
    folder.run(&format!("{SMALL} --csv none/b")).exits(2).says("cannot write none/b");
    folder.run(&format!("{SMALL} --json /dev/full")).exits(2).says("cannot write /dev/full");
    folder.run("dma --csv a.json").exits(2).says("would replace");
    assert_eq!((folder.list(""), folder.read("a.json")), (vec!["a.json".into()], results.into()));
}

#[test]
fn a_file_is_replaced_only_by_one_of_its_kind() {
    let folder = Folder::new();
    let log = include_str!("fixtures/explain/all-reduce.txt");
    folder.write("a.log", log).write("b.log", log).write("empty", "");
    let writes = [
        format!("{SMALL} --json a.json --csv a.csv"),
        format!("{SMALL} --json b.json --csv empty"),
        "report a.json --out a.html --json copy.json".into(),
        "explain a.log --json log.json".into(),
        "compare a.json a.json --json changes.json".into(),
        "train --width 32 --depth 1 --steps 1 --save weights --trace trace.json".into(),
    ];
    for line in writes.iter().chain(&writes) {
        folder.run(line).exits(0);
    }
    let all =
        || Vec::from_iter(folder.list("").iter().map(|it| std::fs::read(folder.path(it)).ok()));
    let before = all();
    for line in [
        "explain --json a.log b.log",
        "report --json a.json b.json --out new.html",
        "compare --json a.json b.json copy.json",
        "report a.json --out a.csv",
        "list --json trace.json",
        "list --csv a.html",
        "train --save a.json",
        "train --trace weights",
        &format!("{SMALL} --json a.log --csv a.csv"),
    ] {
        folder.run(line).exits(2).says("would replace");
    }
    assert!(all() == before);
}

#[test]
fn a_file_that_the_shell_has_opened_is_written_through() {
    for name in ["/dev/stdout", "/dev/stderr", "/dev/fd/2"] {
        let folder = Folder::new();
        let log = folder.write("log", "so far\n").path("log");
        let open = || std::fs::File::options().append(true).open(&log).unwrap();
        Run::of(without_gpu(&format!("list --json {name}")).stdout(open()).stderr(open())).exits(0);
        assert!(
            folder.read("log").starts_with("so far\n") && folder.read("log").contains("format")
        );
    }
}

#[test]
fn under_a_launcher_a_lab_that_works_alone_reports_on_every_rank() {
    let folder = Folder::new();
    let on_rank = |rank: &str, line: &str| {
        let place = [("SLURM_PROCID", rank), ("SLURM_STEP_NUM_TASKS", "4"), ("SLURM_LOCALID", "0")];
        Run::of(without_gpu(line).envs(place).current_dir(folder.path(""))).exits(0)
    };
    on_rank("2", "topology --topo hgx-h100 --json {host}-{rank}.json").says("NV18");
    on_rank("1", &format!("{SMALL} --world-size 1 --json alone.json")).says("CPU threads");
    for rank in ["3", "0", "3", "0"] {
        on_rank(rank, "topology --topo hgx-h100 --json one.json");
    }
    let named = folder.list("").into_iter().partition::<Vec<_>, _>(|it| it.ends_with("-2.json"));
    assert!(named.0[0].starts_with(&host()), "{named:?}");
    assert_eq!(named.1, ["alone.json", "one.json", "one.rank0.json"]);
}

#[test]
fn no_secret_of_the_environment_is_recorded() {
    let secrets = [
        ("NCCL_API_TOKEN", "hunter2"),
        ("CUDA_MIRROR", "https://ada:hunter2@example.org/"),
        ("NCCL_TOPO_FILE", "https://ada:hunter2@example.org/topo.xml"),
        ("NCCL_PIN", "91827364"),
    ];
    let harmless = [("NCCL_ALGO", "Ring,Tree"), ("NCCL_BUFFSIZE", "8388608"), ("NCCL_NEW", "1")];
    let run = Run::of(without_gpu("list --json -").envs(secrets).envs(harmless));
    assert!(!run.out.contains("hunter2") && !run.out.contains("91827364"), "{}", run.out);
    let mut file = run.json();
    for (name, value) in harmless {
        assert_eq!(file["machine"]["environment"][name], value);
    }

    // As an earlier version wrote it, on another's machine.
    file["machine"]["environment"]["NCCL_API_TOKEN"] = json!("hunter2");
    file["machine"]["environment"]["CUDA_HOME"] = json!("/scratch/grace/cuda");
    file["machine"]["command"] = json!(["gpulab", "train", "--text=../grace/my notes.txt"]);
    file["machine"]["nccl"] = json!({ "path": "/lustre/users/grace/lib/libnccl.so.2" });
    let folder = Folder::new();
    let copy = folder
        .write("a.json", file.to_string())
        .run("report a.json --redact --out a.html --json -");
    for text in [copy.exits(0).says("libnccl.so.2").says("Ring,Tree").out, folder.read("a.html")] {
        assert!(!text.contains("hunter2") && !text.contains("grace"), "{text}");
    }
}

#[test]
fn redaction_drops_what_a_model_has_read_and_spares_ordinary_words() {
    let folder = Folder::new();
    let line = "train --width 32 --depth 1 --steps 1 --strategy tensor --json a.json";
    assert!(
        folder.run(line).exits(0).out.contains("It wrote")
            && folder.read("a.json").contains(r#""text""#)
    );
    assert!(!folder.run(&format!("{line} --redact")).exits(0).out.contains("It wrote"));
    assert!(!folder.read("a.json").contains(r#""text""#));
    Run::of(without_gpu("dma --redact").env("HOSTNAME", "a")).says("Without a GPU");
}

#[test]
fn redacts_a_live_run_and_keeps_its_joins() {
    let (folder, rig) = (Folder::new(), Rig::new(Machine::new(Wiring::NvSwitch, 2)));
    let uuids = [0, 1].map(Machine::uuid);
    let mut command = rig.command(&format!("doctor --redact --json {}.json --csv r.csv", host()));
    command
        .env("CUDA_VISIBLE_DEVICES", uuids.join(","))
        .env("NCCL_COMM_ID", "head-3.lab.org:29400");
    let run =
        lawful(command.env("NCCL_TOPO_FILE", "/home/ada/head-3.xml").current_dir(folder.path("")));
    let saved = folder.read(&format!("{}.json", host()));
    for text in [&run.out, &run.err, &saved, &folder.read("r.csv")] {
        for secret in [&uuids[0][4..], &uuids[1][4..], &host(), "head-3", "lab.org", "ada"] {
            assert!(!mentions(text, secret), "{secret} in {text}");
        }
    }
    let saved: Value = serde_json::from_str(&saved).unwrap();
    let uuid = |section: &str, gpu: usize| saved[section]["gpus"][gpu]["uuid"].as_str().unwrap();
    assert_eq!(uuid("machine", 1), uuid("topology", 1));
    assert_ne!(uuid("machine", 0), uuid("machine", 1));
    folder.run(&format!("topology --topo {}.json", host())).exits(0).says("NV18");
}

#[test]
fn redacts_files_from_other_machines() {
    let folder = Folder::new();
    let log = regex::Regex::new(r" on +\S+ device").unwrap();
    let log = log.replace_all(include_str!("fixtures/explain/all-reduce.txt"), " on bigbox device");
    folder.write("bigbox.log", format!("{log}\nbigbox: Test NCCL failure at 10.2.3.4\n"));
    let mut run = on(Machine::new(Wiring::Pcie, 2), "topology --json -").json();
    run["machine"]["host"] = json!("bigbox.lab.org");
    run["machine"]["settings"]["address"] = json!("headnode:29400");
    run["findings"] = json!([{ "code": "x", "severity": "problem", "message": "bigbox is sick" }]);
    folder.write("run.json", run.to_string()).write("none.json", r#"{"format":1,"results":[]}"#);
    for line in [
        "explain bigbox.log",
        "explain bigbox.log --json -",
        "compare none.json run.json",
        "report run.json --out -",
    ] {
        let tells = |run: Run| {
            ["bigbox", "headnode", "10.2.3.4", "01000000-"].iter().any(|s| run.out.contains(s))
        };
        assert!(tells(folder.run(line)), "{line}");
        assert!(!tells(folder.run(&format!("{line} --redact"))), "{line}");
    }
}
