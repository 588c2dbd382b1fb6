//! A result file, as it is written and read back.

use std::path::Path;

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::outcome::{self, Outcome};
use crate::pasted::Kind;
use crate::{Finding, Key, Row, input, redact};

/// The version of the format that this program writes and reads.
pub const FORMAT: u32 = 1;
/// Above the largest file that one command can write.
pub const MOST_BYTES: u64 = 512 << 20;
const EXPECTED: &str = "expected a file that gpulab wrote with --json";
const RUN: Kind = Kind { name: "run", expected: EXPECTED };

/// A result file, ours or a peer program's.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Stored {
    /// What to call it: the name of its file.
    #[serde(skip)]
    pub name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub outcome: Option<Outcome>,
    /// The command that copied these results from other files, if one did.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub copied_by: Option<String>,
    #[serde(default)]
    pub machine: Value,
    #[serde(default)]
    pub topology: Value,
    pub results: Vec<Row>,
    #[serde(default)]
    pub findings: Vec<Finding>,
}

/// What is read first, since a newer format may give the rest any shape.
#[derive(Deserialize)]
struct Outline {
    format: Option<Value>,
}

impl Stored {
    /// Reads a file, or standard input for `-`. Under `--redact` it comes back redacted.
    pub fn read(path: &Path) -> Result<Self> {
        let name = path.display().to_string();
        let read = |text: &str| Self::parse(&name, text);
        input::with_text(path, MOST_BYTES, "measure fewer cases in each run", read)
            .with_context(|| format!("cannot read {name}"))
    }

    /// Reads the one document in `text`, which other lines may surround. A run that is unfinished
    /// or unchecked gets a finding that says so, which no reader can then pass over.
    pub fn parse(name: &str, text: &str) -> Result<Self> {
        let Outline { format } = RUN.read(text)?;
        match format.with_context(|| format!("it has no `format`; {EXPECTED}"))? {
            format if format == FORMAT => {}
            format if format.as_f64() > Some(FORMAT.into()) => {
                bail!("it has format {format}, which needs a newer gpulab; this one reads {FORMAT}")
            }
            format => bail!("its format is {format}, not {FORMAT}; {EXPECTED}"),
        }
        let mut run: Self = RUN.read(text)?;
        let mut doubts = outcome::findings(run.outcome.as_ref(), &run.results);
        doubts.retain(|doubt| !run.findings.iter().any(|known| known.code == doubt.code));
        run.findings.splice(0..0, doubts);
        run.redact();
        tracing::debug!(name, rows = run.results.len(), "read a result file");
        Ok(Self { name: redact::path(name), ..run })
    }

    /// Redacts it, if that was asked for.
    pub fn redact(&mut self) {
        let reason = self.outcome.iter_mut().flat_map(|outcome| &mut outcome.reason);
        let messages = self.findings.iter_mut().map(|finding| &mut finding.message);
        let texts = messages.chain(reason).collect();
        redact::run(&mut self.machine, &mut self.topology, &mut self.results, texts);
    }

    /// The text of its file.
    pub fn render(&self) -> serde_json::Result<String> {
        #[derive(Serialize)]
        struct File<'a> {
            format: u32,
            #[serde(flatten)]
            run: &'a Stored,
        }
        Ok(serde_json::to_string_pretty(&File { format: FORMAT, run: self })? + "\n")
    }

    /// The rows and findings of several runs, with no one machine.
    pub fn merge(runs: &[Self]) -> Self {
        let rows = runs.iter().flat_map(|run| {
            run.results.iter().map(|row| row.clone().with(Key::File, run.name.as_str()))
        });
        Self {
            name: String::new(),
            outcome: None,
            copied_by: None,
            machine: json!({}),
            topology: json!({ "gpus": [], "paths": [] }),
            results: rows.collect(),
            findings: runs.iter().flat_map(|run| run.findings.clone()).collect(),
        }
    }
}
