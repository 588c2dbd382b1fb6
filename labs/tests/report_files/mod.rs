//! Result files for the report's tests. Their figures are made up, or the stand-in's.

#![allow(dead_code, reason = "each test program uses its own part of this")]

use std::path::PathBuf;
use std::process::Command;

use itertools::{Itertools, iproduct};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::common::{self, Run};
use crate::stand_in::{Fault, Machine, Wiring, on};

/// Text that would end an attribute, a script or a picture, and then run.
pub const HOSTILE: &str =
    "\"'></title></svg></script><img src=x onerror=\"document.title='run'\"><!-- & $(x)";

/// A folder in which commands run.
pub struct Desk(TempDir);

impl Desk {
    pub fn new() -> Self {
        Self(TempDir::with_prefix("report-").expect("there is a temporary folder"))
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn command(&self, line: &str) -> Command {
        let mut command = common::without_gpu(line);
        command.current_dir(self.0.path());
        command
    }

    pub fn run(&self, line: &str) -> Run {
        Run::of(&mut self.command(line))
    }

    /// The results of a command that needs no GPU.
    pub fn results(&self, line: &str) -> Value {
        Run::of(self.command(line).args(["--json", "-"])).json()
    }

    /// Saves the files as `0.json` and so on, and gives their page, which is left in `page.html`.
    #[track_caller]
    pub fn page(&self, files: &[Value]) -> String {
        let names = (0..files.len()).map(|index| format!("{index}.json")).collect_vec();
        for (name, file) in names.iter().zip(files) {
            std::fs::write(self.path(name), file.to_string()).expect("the folder takes files");
        }
        self.run(&format!("report {} --out page.html", names.join(" "))).exits(0);
        std::fs::read_to_string(self.path("page.html")).expect("the page is there")
    }
}

/// A row: `ok` unless `fields` says otherwise.
pub fn row([lab, case, variant, source]: [&str; 4], fields: Value) -> Value {
    let mut row =
        json!({"lab": lab, "case": case, "variant": variant, "source": source, "status": "ok"});
    for (key, value) in fields.as_object().expect("fields are an object") {
        row[key] = value.clone();
    }
    row
}

pub fn file(command: &str, topology: &Value, rows: impl IntoIterator<Item = Value>) -> Value {
    json!({
        "format": 1,
        "machine": {"command": command.split(' ').collect_vec()},
        "topology": topology,
        "results": rows.into_iter().collect_vec(),
        "findings": [],
    })
}

pub fn preset(name: &str) -> Value {
    Desk::new().results(&format!("topology --topo {name}"))["topology"].take()
}

/// One sweep on eight GPUs, 8 bytes to 8 GiB. Each variant takes `n` times as long as the first.
pub fn sweep(case: &str, variants: &[&str], source: &str, in_place: bool) -> Vec<Value> {
    let point = |((index, variant), power): ((usize, &&str), u32)| {
        let bytes = 1u64 << power;
        let us = (index + 1) as f64 * (4.0 + bytes as f64 / 220e3);
        let fields = json!({
            "ranks": 8, "bytes": bytes, "time_us": us, "spread": 0.01, "unit": "GB/s",
            "value": 1.75 * bytes as f64 / us / 1e3, "ceiling": (source == "gpu").then_some(450.0),
            "in_place": in_place, "type": "float", "op": "sum", "transport": "auto",
            "buffers": "ordinary",
        });
        row(["collective", case, variant, source], fields)
    };
    iproduct!(variants.iter().enumerate(), 3..=33).map(point).collect()
}

pub fn kernels() -> Value {
    let limit = |name, value: f64, unit| {
        row(["kernel", "roofline", name, "gpu"], json!({"value": value, "unit": unit}))
    };
    let limits = [
        limit("memory", 3000.0, "GB/s"),
        limit("f32", 60.0, "TFLOP/s"),
        limit("bf16", 900.0, "TFLOP/s"),
    ];
    let streams = ["map", "transpose", "reduce", "histogram", "scan", "stencil", "convolution"];
    let ladders = streams.map(|case| (case, 3000.0, "GB/s", "1024")).into_iter().chain([
        ("matmul", 60.0, "TFLOP/s", "4096 x 4096 x 4096"),
        ("matmul-bf16", 900.0, "TFLOP/s", "4096 x 4096 x 4096"),
    ]);
    let rungs = [("plain", 0.02), ("tiled", 0.3), ("pipelined", 0.8), ("quads", 0.9)];
    let rungs = iproduct!(ladders, rungs).map(|((case, roof, unit, size), (rung, share))| {
        let fields = json!({
            "time_us": 100.0 / share, "value": share * roof, "unit": unit, "ceiling": roof,
            "size": size, "roof": "from a test",
        });
        row(["kernel", case, rung, "gpu"], fields)
    });
    file("gpulab kernel all", &Value::Null, limits.into_iter().chain(rungs))
}

pub fn training() -> Value {
    let row = |case, variant, source, fields| row(["train", case, variant, source], fields);
    let mut rows =
        vec![row("bigram-loss", "ddp/ring", "gpu", json!({"value": 2.5, "unit": "nats/byte"}))];
    for (variant, pace) in [("ddp/ring", 1.0), ("ddp/nccl", 1.1)] {
        let loss = |step: u32| {
            let value = 2.0 + 3.5 * (-f64::from(step) / 150.0 / pace).exp();
            json!({"step": step, "value": value, "unit": "nats/byte"})
        };
        let step = |bucket: u64| {
            let us = 2e4 * pace + 1e9 / bucket as f64;
            json!({
                "time_us": us, "value": 1e10 / us, "unit": "tokens/s", "bucket_bytes": bucket,
                "compute_us": 1.8e4, "hidden_us": 5e3, "exposed_us": us - 1.8e4,
            })
        };
        rows.extend((0..1000).map(|step| row("loss", variant, "gpu", loss(step))));
        rows.push(row("held-out-loss", variant, "gpu", loss(999)));
        rows.extend(["gpu", "model"].map(|source| row("step", variant, source, step(1 << 20))));
        rows.extend((16..26).map(|power| row("bucket", variant, "gpu", step(1 << power))));
        let span = |name: &str, lane, start: u32, time: u32| json!({"name": name, "lane": lane, "start_us": start, "time_us": time});
        let layers = (0..12).flat_map(|layer| {
            [
                span(&format!("forward {layer}"), "compute", 500 * layer, 500),
                span(&format!("backward {layer}"), "compute", 6000 + 1000 * layer, 1000),
                span(&format!("all-reduce {layer}"), "communication", 7000 + 1000 * layer, 600),
            ]
        });
        let spans = layers.chain([span("AdamW", "compute", 18_600, 1400)]).collect_vec();
        let timeline = |rank| json!({"rank": rank, "spans": spans});
        rows.extend((0..8).map(|rank| row("timeline", variant, "gpu", timeline(rank))));
    }
    file("gpulab train", &Value::Null, rows)
}

/// Every lab on eight GPUs, one pair of which is slow: all nine collectives, in and out of place.
pub fn full_run() -> Vec<Value> {
    let machine = || Machine::new(Wiring::NvSwitch, 8).with(Fault::SlowPair { from: 2, to: 5 });
    let labs = ["topology", "dma --size 64K", "p2p --size 64K", "doctor"];
    let mut files = labs.map(|lab| on(machine(), &format!("{lab} --json -")).json()).to_vec();
    let cases =
        "all-reduce reduce-scatter all-gather broadcast reduce all-to-all gather scatter send-recv";
    let variants = "auto nccl ring tree two-shot nccl-ring nccl-tree nccl-nvls nccl-symmetric";
    let variants = variants.split(' ').collect_vec();
    let sweeps = iproduct!(cases.split(' '), [false, true]);
    let rows = sweeps.flat_map(|(case, in_place)| sweep(case, &variants, "gpu", in_place));
    files.push(file("gpulab collective all", &files[0]["topology"], rows));
    files.extend([kernels(), training()]);
    files
}

/// Files in which every text that is free to be anything is [`HOSTILE`].
pub fn hostile() -> Vec<Value> {
    let mut node = preset("hgx-h100");
    node["gpus"][0]["name"] = HOSTILE.into();
    node["nics"][0]["name"] = HOSTILE.into();
    let figures =
        json!({"value": 1.0, "unit": HOSTILE, "time_us": 1.0, "step": 1, HOSTILE: HOSTILE});
    let span = json!({"name": HOSTILE, "lane": HOSTILE, "start_us": 0, "time_us": 1});
    let rows = sweep(HOSTILE, &[HOSTILE], "gpu", false).into_iter().chain([
        row([HOSTILE, HOSTILE, HOSTILE, "gpu"], figures.clone()),
        row([HOSTILE, HOSTILE, HOSTILE, "gpu"], json!({"status": "wrong", "reason": HOSTILE})),
        row(["p2p", HOSTILE, &format!("GPU0,GPU1 {HOSTILE}"), "imported"], figures.clone()),
        row(["dma", HOSTILE, "host->GPU0", "gpu"], figures.clone()),
        row(["kernel", HOSTILE, HOSTILE, "gpu"], figures.clone()),
        row(["kernel", "map", HOSTILE, "gpu"], json!({"value": 1.0, "unit": "GB/s"})),
        row(["train", "loss", HOSTILE, "gpu"], figures.clone()),
        row(["train", "step", HOSTILE, "gpu"], figures),
        row(["train", "timeline", HOSTILE, "gpu"], json!({"rank": HOSTILE, "spans": [span]})),
    ]);
    let mut file = file("", &node, rows);
    file["machine"] =
        json!({"command": ["gpulab", HOSTILE], "environment": {"NCCL_X": HOSTILE}, HOSTILE: 1});
    file["findings"] = json!([{"code": HOSTILE, "severity": "problem", "message": HOSTILE}]);
    vec![file]
}
