//! Running the real binary, as a user would.

#![allow(dead_code, reason = "each test program uses its own part of this")]

use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;

/// The `gpulab` under test: the one that cargo built, or a prebuilt one named by `GPULAB_BIN`.
pub fn command(line: &str) -> Command {
    let built = || env!("CARGO_BIN_EXE_gpulab").into();
    let mut command = Command::new(std::env::var_os("GPULAB_BIN").unwrap_or_else(built));
    command.args(line.split_whitespace());
    command
}

/// As [`command`], on a machine that seems to have no GPU.
pub fn without_gpu(line: &str) -> Command {
    let mut command = command(line);
    command.env("CUDA_VISIBLE_DEVICES", "");
    command
}

/// What a finished command left.
#[derive(Debug)]
pub struct Run {
    pub code: Option<i32>,
    pub out: String,
    pub err: String,
}

impl Run {
    pub fn of(command: &mut Command) -> Self {
        let output = command.output().expect("gpulab starts");
        let text = |bytes| String::from_utf8(bytes).expect("gpulab writes text");
        Self { code: output.status.code(), out: text(output.stdout), err: text(output.stderr) }
    }

    /// Asserts the exit status.
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{}\n{}", self.out, self.err);
        self
    }

    /// Asserts that either output holds `words`, wherever its lines break.
    #[track_caller]
    pub fn says(self, words: &str) -> Self {
        let joined = |text: &str| text.replace("\n    ", " ").replace("\n  ", " ");
        let holds = |text: &str| text.contains(words) || joined(text).contains(words);
        let said = holds(&self.out) || holds(&self.err);
        assert!(said, "expected {words:?} in:\n{}\n{}", self.out, self.err);
        self
    }

    /// Asserts that no line of standard output is over 100 columns.
    #[track_caller]
    pub fn fits(self) -> Self {
        let wide: Vec<_> = self.out.lines().filter(|line| line.chars().count() > 100).collect();
        assert!(wide.is_empty(), "too wide:\n{}", wide.join("\n"));
        self
    }

    /// The document that `--json -` wrote.
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.out).expect("standard output holds only JSON")
    }

    /// That document's rows.
    #[track_caller]
    pub fn rows(&self) -> Vec<Value> {
        self.json()["results"].as_array().expect("there are results").clone()
    }
}

/// A user's folder, in which commands run with no GPU.
pub struct Folder(tempfile::TempDir);

impl Folder {
    pub fn new() -> Self {
        Self(tempfile::tempdir().expect("there is a temporary folder"))
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> &Self {
        std::fs::write(self.path(name), contents).expect("the file can be written");
        self
    }

    #[track_caller]
    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).expect("the file is there")
    }

    /// The names in one of its folders, in order.
    pub fn list(&self, name: &str) -> Vec<String> {
        let entries = self.path(name).read_dir().expect("the folder is there").flatten();
        let mut names: Vec<_> = entries.map(|it| it.file_name().to_string_lossy().into()).collect();
        names.sort();
        names
    }

    pub fn run(&self, line: &str) -> Run {
        Run::of(without_gpu(line).current_dir(&self.0))
    }
}

/// This machine's name, without its domain.
pub fn host() -> String {
    let name = std::fs::read_to_string("/proc/sys/kernel/hostname").expect("this is Linux");
    name.trim().split('.').next().unwrap_or_default().into()
}

/// Whether `text` holds `name` as a whole word.
pub fn mentions(text: &str, name: &str) -> bool {
    let word = regex::Regex::new(&format!(r"\b{}\b", regex::escape(name)));
    word.expect("the name is escaped").is_match(text)
}
