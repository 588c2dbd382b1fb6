//! The calls that a program made, from the files that the library left in each of its processes.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::Result;
use gpulab_results::units::size;
use gpulab_results::{Key, Row, Source, table};
use itertools::Itertools;
use serde::Deserialize;

use crate::session::Session;

/// A record is a count of calls, and then in JSON what they were.
const RECORD_BYTES: usize = 512;
/// The most lines in the table.
const MOST_LINES: usize = 40;

/// One kind of call, by one rank.
#[derive(Deserialize)]
struct Record {
    #[serde(flatten)]
    kind: Kind,
    rank: usize,
    gpu: Option<String>,
}

#[derive(Deserialize, PartialEq, Eq, PartialOrd, Ord)]
struct Kind {
    case: String,
    #[serde(rename = "type")]
    data_type: String,
    op: Option<String>,
    ranks: usize,
    bytes: u64,
    algorithm: Option<String>,
    method: Option<String>,
    /// Why the real NCCL took it, if it did.
    reason: Option<String>,
}

/// A row for each kind of call, with the most calls that any one rank made.
pub fn rows(folder: &Path) -> Result<Vec<Row>> {
    let (mut kinds, mut places) = (BTreeMap::<_, BTreeMap<_, u64>>::new(), BTreeSet::new());
    for entry in folder.read_dir()? {
        let path = entry?.path();
        if path.extension().is_none_or(|it| it != "calls") {
            continue;
        }
        for record in std::fs::read(&path)?.as_chunks::<RECORD_BYTES>().0 {
            let Some((calls, words)) = record.split_first_chunk() else { continue };
            let Record { kind, rank, gpu } = serde_json::from_slice(words)?;
            places.insert((kind.ranks, gpu.clone(), rank));
            *kinds.entry(kind).or_default().entry((gpu, rank)).or_default() +=
                u64::from_le_bytes(*calls);
        }
    }
    let shared = places.iter().any(|(ranks, ..)| {
        let of_size = places.iter().filter(|it| it.0 == *ranks);
        of_size.clone().unique_by(|it| &it.1).count() < of_size.unique_by(|it| it.2).count()
    });
    let source = if shared { Source::SharedGpu } else { Source::Gpu };
    let most = |by_rank: BTreeMap<_, u64>| by_rank.into_values().max().unwrap_or(0);
    Ok(kinds.into_iter().map(|(kind, by_rank)| row(kind, most(by_rank), source)).collect())
}

fn row(kind: Kind, calls: u64, source: Source) -> Row {
    let Kind { case, data_type, op, ranks, bytes, algorithm, method, reason } = kind;
    let served_by = if reason.is_some() { "nccl" } else { "gpulab" };
    let row = Row::new("run", case, algorithm.as_deref().unwrap_or(served_by), source);
    let row = Row { ranks: Some(ranks), bytes: Some(bytes), reason, ..row }
        .with(Key::Type, data_type)
        .with(Key::Calls, calls)
        .with(Key::TotalBytes, bytes.saturating_mul(calls))
        .with(Key::ServedBy, served_by);
    let optional = [(Key::Op, op), (Key::Algorithm, algorithm), (Key::Method, method)];
    optional
        .into_iter()
        .filter_map(|(key, it)| Some((key, it?)))
        .fold(row, |row, (key, it)| row.with(key, it))
}

pub fn show(rows: &[Row], session: &Session) {
    if rows.is_empty() {
        return session.remark(
            "The program made no NCCL call that reached gpulab. One that has NCCL linked in \
             statically cannot be served.",
        );
    }
    let number = |row: &Row, key| row.more[key].as_u64().unwrap_or(0);
    let word = |row: &Row, key| row.text(key).map(String::from);
    let largest =
        (0..rows.len()).sorted_by_key(|&i| std::cmp::Reverse(number(&rows[i], Key::TotalBytes)));
    let lines = largest.take(MOST_LINES).sorted().map(|i| {
        let row = &rows[i];
        let by = match &row.reason {
            Some(why) => format!("NCCL: {why}"),
            None => {
                [Some(row.variant.clone()), word(row, Key::Method)].into_iter().flatten().join(", ")
            }
        };
        let kind = [word(row, Key::Type), word(row, Key::Op)].into_iter().flatten().join(" ");
        let [ranks, calls] =
            [row.ranks.unwrap_or(0) as u64, number(row, Key::Calls)].map(|it| it.to_string());
        let [each, all] = [row.bytes.unwrap_or(0), number(row, Key::TotalBytes)].map(size);
        vec![row.case.clone(), kind, by, ranks, each, calls, all]
    });
    let header = ["collective", "type", "served by", "ranks", "size", "calls", "in all"];
    session.say(format_args!("\n{}", table::render(header, lines, 3)));
    if rows.len() > MOST_LINES {
        session.say(format_args!(
            "{} smaller kinds of call are left out; --json has all.",
            rows.len() - MOST_LINES
        ));
    }
    let calls = |forwarded| {
        rows.iter()
            .filter(|row| row.reason.is_some() == forwarded)
            .map(|row| number(row, Key::Calls))
            .sum::<u64>()
    };
    session.say(format_args!(
        "\ngpulab served {} calls, and NCCL {}. Calls are counted for one rank, and a graph's only \
         when it is captured.",
        calls(false),
        calls(true)
    ));
}
