//! One conclusion.

use serde::{Deserialize, Serialize};

/// How much a finding matters. Any `Problem` makes the exit status 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[derive(strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Severity {
    Info,
    Warning,
    Problem,
}

/// A conclusion, with its evidence and what to do about it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Finding {
    pub code: String,
    pub severity: Severity,
    pub message: String,
}

impl Finding {
    pub fn new(severity: Severity, code: &str, message: impl ToString) -> Self {
        Self { code: code.into(), severity, message: message.to_string() }
    }
}
