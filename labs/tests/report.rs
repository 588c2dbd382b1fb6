//! `gpulab report`: what the page says. `report_browser.rs` checks how it behaves.

mod common;
mod report_files;
mod stand_in;

use std::process::Command;

use common::Run;
use itertools::Itertools;
use regex::Regex;
use report_files::{Desk, HOSTILE, file, preset, row, sweep};
use serde_json::{Value, json};
use stand_in::{Fault, Machine, Rig, Wiring, on};

/// What the group of `pattern` matches in `markup`, as a reader would see it.
fn texts(markup: &str, pattern: &str) -> Vec<String> {
    let tags = Regex::new("<[^>]*>").expect("the pattern is valid");
    let pattern = Regex::new(pattern).expect("the pattern is valid");
    let plain = |found: regex::Captures| {
        let text = tags.replace_all(&found[1], " ").split_whitespace().join(" ");
        text.replace("&quot;", "\"").replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")
    };
    pattern.captures_iter(markup).map(plain).collect()
}

#[track_caller]
fn figure<'a>(page: &'a str, title: &str) -> &'a str {
    let (_, rest) = page.split_once(&format!("<h3>{title}")).expect("there is such a figure");
    rest.split_once("</figure>").expect("it ends").0
}

fn legend(figure: &str) -> Vec<String> {
    texts(figure, "<label>(.*?)</label>")
}

fn lines(figure: &str) -> Vec<String> {
    texts(figure, "<tr>(.*?)</tr>")
}

fn commands(figure: &str) -> Vec<String> {
    texts(figure, "<code>(.*?)</code>")
}

#[test]
fn a_full_run_has_every_section_and_stays_under_3_mb() {
    let page = Desk::new().page(&report_files::full_run());
    assert!(page.len() < 3_000_000, "{} bytes", page.len());
    let sections = "verdict topology links collectives kernels training player machines";
    assert_eq!(texts(&page, r#"<section id="(\w+)""#).join(" ").replace(" tables", ""), sections);
    assert_eq!(texts(&page, "<h3>([a-z-]+), 8 ranks").len(), 18);
    assert_eq!(page.matches("<svg class=\"diagram\"").count(), 1, "the node is drawn once");
    assert_eq!(lines(figure(&page, "device_to_device_memcpy_write_ce")).len(), 9);
    assert_eq!(texts(figure(&page, "Timeline"), "<b>(rank .)</b>").len(), 2 * 16);
    assert_eq!(
        legend(figure(&page, "Host copies by size")).len(),
        9,
        "4 cases, their fits, a ceiling"
    );
    assert!(legend(figure(&page, "Loss")).contains(&"bigram model, 2.50".into()));
}

#[test]
fn the_verdict_follows_the_worst_row_or_finding() {
    let desk = Desk::new();
    for (source, status, severity, verdict) in [
        ("gpu", "ok", "info", "Nothing wrong was found"),
        ("host", "ok", "info", "Nothing wrong was found, but no GPU was measured"),
        ("gpu", "ok", "warning", "Nothing failed, but there are warnings"),
        ("gpu", "ok", "problem", "Something is wrong"),
        ("gpu", "wrong", "info", "Something is wrong"),
        ("gpu", "timeout", "warning", "Something timed out"),
        ("gpu", "skipped", "info", "Nothing was measured"),
        ("model", "ok", "info", "Nothing was measured: these are predictions"),
    ] {
        let fields = json!({"status": status, "value": 77.5, "unit": "owls", "reason": "a reason"});
        let mut file = file("gpulab", &Value::Null, [row(["new", "case", "it", source], fields)]);
        file["findings"] = json!([{"code": "c", "severity": severity, "message": "a message"}]);
        let page = desk.page(&[file]);
        assert_eq!(texts(&page, "<h2>(.*?)</h2>")[0], verdict);
        assert!(page.contains("a message"));
        match status {
            "ok" => assert_eq!(lines(&page)[1..], [format!("case it {source} 77.5 owls")]),
            _ => {
                let entry = format!("{status} a reason new ({source}), case: it");
                assert!(
                    texts(&page, "<li [^>]*>(.*?)</li>").contains(&entry) && !page.contains("owls")
                );
            }
        }
    }
}

#[test]
fn the_model_is_worked_out_for_a_measured_node_as_its_command_would() {
    let desk = Desk::new();
    let rows = sweep("all-reduce", &["ring", "nccl"], "gpu", false);
    let page = desk.page(&[file("gpulab collective all-reduce", &preset("dgx1-v100"), rows)]);
    let race = figure(&page, "all-reduce");
    assert_eq!(legend(race), ["ring", "nccl", "ring (model)", "nccl (model)", "ceiling, 450 GB/s"]);
    assert!(race.contains("ring runs at 2.00 times the speed"));

    let again = desk.page(&[desk.results(&commands(race)[1]["gpulab ".len()..])]);
    let (ours, theirs) = (lines(race), lines(figure(&again, "all-reduce")));
    assert_eq!(ours.len(), theirs.len());
    for (ours, theirs) in ours.iter().zip(&theirs).skip(4) {
        let predicted = theirs.splitn(3, ' ').last().expect("a size is two words");
        assert!(ours.ends_with(predicted), "{ours} against {theirs}");
    }
}

#[test]
fn no_ratio_sets_our_registered_buffers_against_nccls_ordinary_ones() {
    let mut rows = sweep("all-reduce", &["ring", "nccl", "nccl-symmetric"], "gpu", false);
    for row in rows.iter_mut().filter(|row| row["variant"] != "nccl") {
        row["buffers"] = "registered".into();
    }
    let page = Desk::new().page(&[file("gpulab collective", &preset("dgx1-v100"), rows)]);
    assert!(figure(&page, "all-reduce").contains("ring runs at 3.00 times the speed"));
}

#[test]
fn the_programs_own_race_has_ours_and_nccl_on_the_same_axes() {
    let line = "collective all-reduce --algo nccl,ring -e 1K -n 1 -G 1 --blocks 1 --place out";
    for (wiring, how) in [(Wiring::NvSwitch, ""), (Wiring::NoPeerAccess, ", transport host")] {
        let rig = Rig::new(Machine::new(wiring, 2).memory(1 << 30).interpreting()).with_nccl();
        let page = Desk::new().page(&[rig.run(&format!("{line} -T 50 --json -")).exits(0).json()]);
        let race = figure(&page, &format!("all-reduce, 2 ranks, float sum{how}<"));
        assert!(race.contains("Against NCCL") && page.matches("<h3>all-reduce").count() == 1);
    }
}

#[test]
fn a_prediction_joins_only_the_machine_that_it_is_of() {
    let desk = Desk::new();
    let model = desk.results("collective all-reduce --backend model --topo hgx-h100 --algo tree");
    for (source, node, joins) in [
        ("gpu", "hgx-h100", true),
        ("gpu", "hgx-a100", false),
        ("shared-gpu", "hgx-h100", false),
        ("host", "hgx-h100", false),
    ] {
        let measured = file("gpulab", &preset(node), sweep("all-reduce", &["ring"], source, false));
        let page = desk.page(&[measured, model.clone()]);
        let names = legend(figure(&page, "all-reduce"));
        assert_eq!(names.contains(&"tree (model)".into()), joins, "{source} {node}");
        assert_eq!(names.contains(&"ring (model)".into()), source == "gpu");
        assert_eq!(page.matches("<h3>all-reduce").count(), if joins { 1 } else { 2 });
    }
}

#[test]
fn processes_that_took_turns_on_a_gpu_are_not_raced() {
    let mut rows = sweep("all-reduce", &["ring", "nccl"], "shared-gpu", false);
    rows.iter_mut().for_each(|row| row["correctness_only"] = true.into());
    let mut file = file("gpulab", &Value::Null, rows);
    file["machine"]["launch"] = json!({"launcher": "mpirun", "nodes": [[0, 1]], "ranks": [{}, {}]});
    let page = Desk::new().page(&[file]);
    let race = figure(&page, "all-reduce");
    assert!(race.contains("correctness only") && !race.contains("times the speed"));
    assert!(race.contains("started by mpirun as 2 processes on 1 node"));
}

#[test]
fn imported_logs_are_plotted_one_by_one() {
    let desk = Desk::new();
    let logs = ["all-reduce.txt", "all-reduce.txt", "p2p-test.txt", "p2p-test.txt"];
    let mut explain = desk.command("explain --json -");
    explain.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/explain")).args(logs);
    let imported = Run::of(&mut explain).json();
    let page = desk.page(&[imported]);
    let titles = texts(&page, "<h3>(.*?)</h3>");
    let plotted = titles.iter().filter(|title| title.contains("ranks") || title.contains("p2p"));
    let counts = plotted.counts();
    assert!(counts.len() > 2 && counts.values().all(|&count| count == 2), "{titles:?}");
    let race = figure(&page, "all-reduce");
    assert_eq!(legend(race)[..2], ["nccl", "nccl (model)"]);
    assert_eq!(texts(race, r#"class="badge (\S+)""#), ["imported", "model"].repeat(2));
}

#[test]
fn a_heat_map_has_the_issuer_in_its_rows_and_shows_what_is_wrong() {
    let machine = Machine::new(Wiring::NvSwitch, 3).with(Fault::LosesStores { from: 0, to: 2 });
    let links = on(machine, "p2p -t device_memcpy_read_ce --size 64K --json -").json();
    let page = Desk::new().page(&[links]);
    let map = lines(figure(&page, "device_to_device_memcpy_read_ce"));
    let skipped = map.iter().filter(|line| line.contains("skipped")).collect_vec();
    assert!(
        matches!(skipped[..], [it] if it.starts_with("GPU0") && it.ends_with("skipped")),
        "{map:?}"
    );
    assert!(page.contains("loses data"));
}

#[test]
fn every_rung_stands_on_the_roofline_at_its_intensity() {
    let page = Desk::new().page(&[report_files::kernels()]);
    let points = texts(figure(&page, "Roofline"), "<use [^>]*><title>(.*?)</title>");
    assert_eq!(points.len(), 9 * 4);
    // 2700 GB/s at one addition for each four bytes.
    for point in ["reduce, quads: 0.68 TFLOP/s", "matmul, tiled: 18 TFLOP/s"] {
        assert!(points.contains(&point.into()), "{points:?}");
    }
}

#[test]
fn a_real_training_run_has_its_timeline_loss_and_step() {
    let desk = Desk::new();
    let run = desk.results("train --backend host --ranks 2 --steps 3 --contention");
    let rows = run["results"].as_array().expect("there are results");
    let spans: usize = rows.iter().filter_map(|row| row["spans"].as_array()).map(Vec::len).sum();
    let page = desk.page(std::slice::from_ref(&run));
    let timeline = figure(&page, "Timeline of a step: ddp/auto");
    assert_eq!(texts(timeline, "<b>(rank .)</b>").len(), 2 * 2);
    assert_eq!(timeline.matches(" title=").count(), spans);
    assert_eq!(texts(figure(&page, "Loss"), "<title>ddp/auto, (.*?)</title>").len(), 3);
    assert_eq!(texts(figure(&page, "Loss"), r"<tr><td>(\d)</td>"), ["0", "1", "2"]);
    assert!(figure(&page, "A step").contains("ddp/auto (model)"));
    assert_eq!(figure(&page, "Contention").matches("class=\"bar ").count(), 2);
}

#[test]
fn says_what_auto_ran_and_who_won_where() {
    let mut rows = sweep("all-reduce", &["auto", "nccl"], "gpu", false);
    for row in rows.iter_mut().filter(|row| row["variant"] == "auto") {
        let is_small = row["bytes"].as_u64() <= Some(1024);
        row["algorithm"] = json!(if is_small { "one-shot" } else { "ring" });
        if row["bytes"] == 1u64 << 33 {
            row["time_us"] = json!(1e6);
        }
    }
    let page = Desk::new().page(&[file("gpulab", &Value::Null, rows)]);
    let race = figure(&page, "all-reduce");
    for words in [
        "auto ran one-shot from 8 B to 1 KiB; ring from 2 KiB to 8 GiB.",
        "Fastest: one-shot from 8 B to 1 KiB; ring from 2 KiB to 4 GiB; nccl at 8 GiB.",
        "<title>auto, ring at 2 KiB",
    ] {
        assert!(race.contains(words), "{words}");
    }
    assert!(lines(race)[1].starts_with("8 B one-shot "));
}

#[test]
fn a_map_names_its_slowest_pair_and_that_pairs_ceiling() {
    let machine = Machine::new(Wiring::NvSwitch, 3).with(Fault::SlowPair { from: 2, to: 1 });
    let links = on(machine, "p2p -t device_memcpy_write_ce --size 64K --json -").json();
    let page = Desk::new().page(&[links]);
    let note =
        &texts(figure(&page, "device_to_device_memcpy_write_ce"), "<p class=\"note\">(.*?)</p>")[0];
    assert!(note.contains("slowest pair is row GPU2, column GPU1"), "{note}");
    assert!(note.contains("of its ceiling of 450 GB/s"), "{note}");
}

#[test]
fn a_timeline_aligns_its_ranks_and_lists_what_was_hidden() {
    let span = |name, lane, start: u32, time: u32| json!({"name": name, "lane": lane, "start_us": start, "time_us": time});
    // Rank 1 began 300 µs late, so rank 0 waited for it in the all-reduce.
    let rows = [(0, 500), (1, 200)].map(|(rank, all_reduce)| {
        let spans = [
            span("forward", "compute", 0, 100),
            span("all-reduce", "communication", 100, all_reduce),
            span("backward", "compute", 150, 50),
        ];
        row(["train", "timeline", "ddp/ring", "gpu"], json!({"rank": rank, "spans": spans}))
    });
    let page = Desk::new().page(&[file("gpulab train", &Value::Null, rows)]);
    let timeline = figure(&page, "Timeline");
    for line in [
        "rank 0 all-reduce 100 500 50 450",
        "rank 1 forward 300 100",
        "rank 1 all-reduce 400 200 50 150",
    ] {
        assert!(lines(timeline).contains(&line.into()), "{:?}", lines(timeline));
    }
    assert_eq!(timeline.matches("<u class=\"exposed\" style").count(), 4);
}

#[test]
fn every_preset_is_drawn_with_all_its_gpus() {
    for name in gpulab_topology::PRESETS.iter().map(|preset| preset.name) {
        let node = preset(name);
        let page = Desk::new().page(&[file("gpulab", &node, [])]);
        let gpus = node["gpus"].as_array().expect("there are GPUs").len();
        assert_eq!(page.matches("<svg class=\"gpu\"").count(), gpus, "{name}");
    }
}

#[test]
fn text_stays_text_and_a_command_survives_the_shell() {
    let page = Desk::new().page(&report_files::hostile());
    assert!(!page.contains("<img") && !page.contains("<!--"));
    let script =
        format!("gpulab() {{ printf '%s\\n' \"$NCCL_X\" \"$@\"; }}; {}", commands(&page)[0]);
    let echoed = Run::of(Command::new("bash").args(["-c", &script])).exits(0).out;
    assert_eq!(echoed, format!("{HOSTILE}\n{HOSTILE}\n"));
}

#[test]
fn a_command_has_the_runs_settings_but_not_its_containers_labels() {
    let mut file = file("gpulab dma", &Value::Null, sweep("reduce", &["a"], "host", false));
    file["machine"]["environment"] = json!({"NCCL_ALGO": "Ring", "NCCL_VERSION": "2.28.3-1"});
    let page = Desk::new().page(&[file]);
    assert_eq!(commands(figure(&page, "reduce")), ["NCCL_ALGO=Ring gpulab dma"]);
}

#[test]
fn a_command_leaves_out_the_files_that_it_would_replace() {
    let line = "gpulab --json a.json collective reduce --csv=a.csv --algo ring,tree";
    let page =
        Desk::new().page(&[file(line, &Value::Null, sweep("reduce", &["a"], "host", false))]);
    assert_eq!(commands(figure(&page, "reduce")), ["gpulab collective reduce --algo ring,tree"]);
}

#[test]
fn absurd_figures_leave_the_page_whole() {
    let numbers = [0.0, -1.0, 1e-300, 1e300, 5.0];
    let cases = [("collective", "reduce"), ("dma", "host_to_device_by_size_ce"), ("p2p", "x")];
    let cases = cases.into_iter().chain([("kernel", "map"), ("train", "loss"), ("train", "step")]);
    let files = numbers.map(|n| {
        let rows = cases.clone().cartesian_product([0, 3, u64::MAX]).map(|((lab, case), bytes)| {
            let fields = json!({
                "value": n, "time_us": n, "ceiling": n, "step": n, "unit": "GB/s", "bytes": bytes,
                "ranks": bytes,
            });
            row([lab, case, "GPU0->GPU1", "gpu"], fields)
        });
        file("gpulab", &json!({"gpus": [{"name": "x"}], "paths": []}), rows)
    });
    let page = Desk::new().page(&files);
    assert!(page.contains("It cannot be drawn"));
    assert_eq!(texts(&page, r"(.{0,80}\b(?:NaN|inf)\b)"), [""; 0]);
}

#[test]
fn no_result_is_ever_replaced_and_a_bad_input_writes_nothing() {
    let desk = Desk::new();
    let empty = file("gpulab", &Value::Null, []);
    let page = desk.page(&[empty.clone(), empty.clone()]);
    std::os::unix::fs::symlink("0.json", desk.path("link.html")).expect("links work");
    for out in ["0.json", "./0.json", "link.html", "1.json"] {
        desk.run(&format!("report 0.json --out {out}")).exits(2).says("would replace");
    }
    desk.run("report 0.json missing.json --out page.html").exits(2).says("missing.json");
    desk.run("report page.html --out other.html").exits(2).says("page.html");
    let read = |name| std::fs::read_to_string(desk.path(name)).ok();
    assert_eq!([read("0.json"), read("1.json")], [(); 2].map(|()| Some(empty.to_string())));
    assert_eq!((read("page.html"), read("other.html")), (Some(page.clone()), None));
    assert_eq!(desk.run("report 0.json 1.json --out -").exits(0).out, page);
}
