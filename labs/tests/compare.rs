//! `gpulab compare`, and reading result files back.

mod common;
mod stand_in;

use common::{Folder, Run};
use serde_json::{Value, json};
use stand_in::{Fault, Machine, Wiring, on};

const FORMAT_1: &str = include_str!("fixtures/results/format-1.json");

/// A healthy row with `fields` changed. A null takes one away.
fn row(fields: &Value) -> Value {
    let mut row = json!({
        "lab": "collective", "case": "all-reduce", "variant": "ring", "source": "gpu",
        "status": "ok", "ranks": 8, "bytes": 1024, "value": 100.0, "unit": "GB/s", "spread": 0.01
    });
    let map = row.as_object_mut().expect("a row is an object");
    map.extend(fields.as_object().cloned().unwrap_or_default());
    map.retain(|_, value| !value.is_null());
    row
}

fn file(rows: &[Value]) -> String {
    json!({ "format": 1, "results": rows.iter().map(row).collect::<Vec<_>>() }).to_string()
}

fn compare(old: impl AsRef<[u8]>, new: impl AsRef<[u8]>, options: &str) -> Run {
    let folder = Folder::new();
    folder.write("old.json", old).write("new.json", new);
    folder.run(&format!("compare old.json new.json {options}"))
}

fn verdicts(run: &Run) -> Vec<Value> {
    run.rows().iter().map(|row| row["verdict"].clone()).collect()
}

#[test]
fn judges_each_kind_of_change() {
    let failed = |status| json!({ "status": status, "value": null, "reason": "why" });
    let to = |value: f64| json!({ "value": value });
    let memory = |mb: u32| json!({ "lab": "train", "case": "optimizer-memory", "value": mb, "bytes": mb * 1_000_000 });
    let rounding = |ulp: f64, same: bool| json!({ "numerics": { "max_error_ulp": ulp, "same_on_all_ranks": same } });
    for (both, change, verdict, code) in [
        (json!({}), to(96.0), "same", 0),
        (json!({}), to(90.0), "worse", 1),
        (json!({}), to(0.0), "worse", 1),
        (json!({}), to(110.0), "better", 0),
        (json!({ "spread": 0.1 }), to(90.0), "noisy", 0),
        (json!({ "spread": 0.1 }), to(70.0), "worse", 1),
        (json!({ "spread": 0.9 }), to(10.0), "worse", 1),
        (json!({}), json!({ "value": 10.0, "spread": 12.0 }), "worse", 1),
        (json!({ "spread": 12.0 }), to(10.0), "worse", 1),
        (rounding(0.5, true), rounding(0.501, true), "same", 0),
        (rounding(0.5, true), rounding(2.0, true), "numerics", 1),
        (rounding(0.5, true), rounding(0.5, false), "numerics", 1),
        (json!({ "spread": null }), to(93.0), "same", 0),
        (json!({ "spread": null }), to(85.0), "worse", 1),
        (json!({ "spread": null, "source": "model" }), to(93.0), "worse", 1),
        (json!({ "unit": "ns" }), to(120.0), "worse", 1),
        (json!({ "unit": "us" }), to(80.0), "better", 0),
        (json!({ "unit": "tokens/s" }), to(80.0), "worse", 1),
        (json!({ "unit": "nats/byte" }), to(120.0), "worse", 1),
        (json!({ "unit": "SMs" }), to(80.0), "changed", 0),
        (json!({ "value": 0.0, "time_us": 5.0 }), json!({ "time_us": 9.0 }), "worse", 1),
        (json!({ "source": "imported", "time_us": 5.0 }), to(50.0), "same", 0),
        (json!({ "lab": "kernel", "unit": "µs", "spread": null }), to(300.0), "changed", 0),
        (json!({ "unit": "wrong", "wrong_on_purpose": true }), to(9e3), "same", 0),
        (json!({ "correctness_only": true }), to(10.0), "changed", 0),
        (json!({}), json!({ "nodes": 1, "processes": 8 }), "same", 0),
        (memory(100), memory(200), "worse", 1),
        (json!({}), json!({ "unit": "MB/s" }), "missing", 1),
        (json!({}), failed("wrong"), "wrong", 1),
        (json!({}), failed("timeout"), "timeout", 1),
        (json!({}), failed("skipped"), "missing", 1),
    ] {
        let mut new = both.clone();
        new.as_object_mut().unwrap().extend(change.as_object().cloned().unwrap());
        let run = compare(file(std::slice::from_ref(&both)), file(&[new]), "--json -");
        assert_eq!(
            (verdicts(&run), run.code),
            (vec![json!(verdict)], Some(code)),
            "{both} {change}"
        );
    }
    compare(file(&[json!({})]), file(&[to(90.0)]), "--tolerance 15%").exits(0);
    compare(file(&[json!({})]), file(&[to(96.0)]), "--tolerance 1").exits(1).says("-4%");
    compare("", "", "--tolerance nan").exits(2).says("expected a percentage");
}

#[test]
fn pairs_rows_by_what_they_measure_in_any_order() {
    let train = |case, field: &str, n| json!({ "lab": "train", "case": case, field: n });
    let sweep =
        |bytes| json!({ "lab": "dma", "case": "host_to_device_by_size_ce", "bytes": bytes });
    let mut rows = vec![
        json!({ "bytes": 2048 }),
        json!({ "ranks": 4 }),
        json!({ "source": "model" }),
        json!({}),
        sweep(16),
        sweep(32),
    ];
    for n in [2, 3] {
        rows.extend(["type", "op", "root", "in_place", "nodes"].map(|field| json!({ field: n })));
        rows.extend([train("held-out-loss", "step", n), train("timeline", "rank", n)]);
        rows.extend([train("bucket", "bucket_bytes", n), train("contention", "blocks", n)]);
    }
    (0..).zip(&mut rows).for_each(|(power, row)| row["value"] = json!(1 << power));
    let old = file(&rows);
    rows.reverse();
    let run = compare(old, file(&rows), "--json -").exits(0);
    assert_eq!(verdicts(&run), vec!["same"; rows.len()]);
}

#[test]
fn a_gate_needs_every_row_and_no_wrong_one() {
    let (ring, tree) = (json!({}), json!({ "variant": "tree" }));
    let (both, one) = (file(&[ring.clone(), tree]), file(std::slice::from_ref(&ring)));
    compare(&both, &one, "").exits(1).says("no new figure for 1 of 2 rows").says("all-reduce tree");
    compare(&both, &one, "--allow-missing").exits(0).says("warning: no new figure");
    assert_eq!(verdicts(&compare(&one, &both, "--json -").exits(0)), ["same", "new"]);
    let wrong = file(&[ring, json!({ "variant": "tree", "status": "wrong", "value": null })]);
    compare(&one, &wrong, "--allow-missing").exits(1).says("a wrong result in 1");
    compare(&wrong, &wrong, "").exits(1);
    compare(&wrong, &both, "").exits(0);
}

#[test]
fn refuses_runs_that_are_not_alike() {
    let (model, shared) = (json!({ "source": "model" }), json!({ "source": "shared-gpu" }));
    let (old, new) = (file(&[json!({}), model.clone()]), file(&[shared, model]));
    let run =
        compare(&old, new, "--json -").exits(2).says("different sources").says("`shared-gpu`");
    assert_eq!(run.out, "");
    compare(&old, FORMAT_1, "").exits(2).says("no figure in common").says("4 ranks (source: host)");
    compare(&old, file(&[]), "--allow-missing").exits(2).says("new.json has none");
}

#[test]
fn finds_the_slow_link_and_what_differs() {
    let healthy = Machine::new(Wiring::Pcie, 4);
    let measure = |machine, size| {
        on(machine, &format!("dma -t host_to_device_memcpy_ce --size {size} --json -")).out
    };
    let old = measure(healthy.clone(), "1M");
    let again = compare(&old, measure(healthy.clone(), "1M"), "").exits(0).says("in 4 figures");
    assert!(!again.out.contains("topology.") && !again.out.contains("seed"), "{}", again.out);

    // A slow link's copies are smaller, and must pair all the same.
    let sick = measure(healthy.with(Fault::NarrowPcie { gpu: 2, width: 4 }), "512K");
    let run = compare(&old, &sick, "--tolerance 20 --json -").exits(1);
    assert_eq!(verdicts(&run), ["same", "same", "worse", "same"]);
    run.says("width was [2] 16, and is [2] 4").says("settings.size was 1M, and is 512K");
    compare(&old, &sick, "--all").fits().says("host->GPU2").says("bytes was 1 MiB, is 512 KiB");
}

#[test]
fn fails_on_a_new_problem_and_warns_of_an_old_one() {
    let with = |problems| {
        let problem =
            json!({ "code": "pcie-narrow", "severity": "problem", "message": "\u{1b}[2Jx4" });
        json!({ "format": 1, "results": [], "findings": vec![problem; problems] }).to_string()
    };
    let run = compare(with(0), with(1), "").exits(1).says("problem: in the new run");
    assert!(!run.out.contains('\u{1b}'));
    compare(with(1), with(1), "").exits(0).says("warning: as in the old run");
    compare(with(1), with(2), "").exits(1);
}

#[test]
fn the_same_fault_on_another_gpu_is_new() {
    let on = |who: &str, rate: u32| {
        let message = format!("{who}: a copy ran at {rate} GB/s.");
        let problem = json!({ "code": "slow", "severity": "problem", "message": message });
        json!({ "format": 1, "results": [], "findings": [problem] }).to_string()
    };
    for (old, new, code) in
        [("GPU2", "GPU2", 0), ("GPU2", "GPU5", 1), ("GPU2", "GPUs 2,5", 1), ("GPUs 1-3", "GPU2", 0)]
    {
        compare(on(old, 11), on(new, 12), "").exits(code);
    }
}

#[test]
fn a_node_that_has_lost_a_gpu_fails() {
    let [four, three] = [4, 3].map(|n| on(Machine::new(Wiring::Pcie, n), "topology --json -").out);
    compare(&four, &three, "").exits(1).says("GPUs of the node: 3, not 4");
    let switched = Machine::new(Wiring::NvSwitch, 2);
    let [whole, cut] = [switched.clone(), switched.with(Fault::InactiveNvLink { gpu: 1 })];
    let [whole, cut] = [whole, cut].map(|machine| on(machine, "topology --json -").out);
    compare(whole, cut, "--tolerance 10").exits(1).says("NVLinks GPU1: 17, not 18");
    compare(&four, &four, "").exits(0).says("the runs have no figures");
    compare(file(&[]), file(&[]), "").exits(2).says("nothing to compare");
}

#[test]
fn reads_format_1_however_it_was_saved() {
    let utf_16 = format!("\u{feff}{FORMAT_1}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let texts = [
        FORMAT_1.into(),
        format!("\u{feff}{}", FORMAT_1.replace('\n', "\r\n")),
        format!("$ gpulab --json -\n```json\n{FORMAT_1}```\nDone.\n"),
        FORMAT_1.replace("\"lab\"", "\"added_later\": [1], \"lab\""),
    ];
    for saved in texts.map(String::into_bytes).into_iter().chain([utf_16]) {
        assert_eq!(verdicts(&compare(FORMAT_1, saved, "--json -").exits(0)), ["same"; 4]);
    }
    let folder = Folder::new();
    folder.write("old.json", FORMAT_1);
    folder.run("collective all-reduce --algo ring,tree -b 64K -e 256K --place out --json new.json");
    let today = folder.run("compare old.json new.json --json -").rows();
    assert!(today.len() == 4 && today.iter().all(|row| row["new"].is_number()), "{today:?}");
}

#[test]
fn says_what_is_wrong_with_a_file() {
    for (text, words) in [
        (r#"{"results": {"all": "new"}, "format": 2}"#, "format 2, which needs a newer gpulab"),
        (r#"{"results": []}"#, "has no `format`"),
        ("", "it is empty"),
        ("lab,case\n", "expected a file that gpulab wrote with --json"),
        (&FORMAT_1[..FORMAT_1.len() / 2], "it is cut off at line"),
        (&FORMAT_1.repeat(2), "a second run begins"),
        (&FORMAT_1.replace("\"ok\"", "\"fine\""), "unknown variant `fine`"),
    ] {
        compare(FORMAT_1, text, "").exits(2).says("cannot read new.json").says(words);
    }
    let folder = Folder::new();
    std::fs::File::create(folder.path("huge")).unwrap().set_len(1 << 30).unwrap();
    folder.run("compare huge huge").exits(2).says("limit of 512 MiB");
}

#[test]
fn one_kind_of_buffers_is_never_set_against_the_other() {
    let of = |variant, buffers: Value| file(&[json!({ "variant": variant, "buffers": buffers })]);
    let pairs = |old, new| compare(old, new, "").code == Some(0);
    assert!(pairs(of("ring", json!("ordinary")), of("ring", json!("ordinary"))));
    assert!(pairs(of("ring", Value::Null), of("ring", json!("registered"))));
    assert!(pairs(of("nccl", Value::Null), of("nccl", json!("ordinary"))));
    for old in [json!("registered"), Value::Null] {
        assert!(!pairs(of("ring", old), of("ring", json!("ordinary"))));
    }
}
