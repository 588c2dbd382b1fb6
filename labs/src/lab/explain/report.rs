//! All that `explain` has to say, as a value: tables, findings and rows, in the order to show them.

use crate::results::{Finding, Row, Severity};

/// Warnings that describe a sound machine or a short run, and so leave a figure normal.
const NO_DOUBT: [&str; 5] =
    ["still-rising", "peer-access-off", "route-through-cpu", "pcie-slot", "gpu-unlike"];

#[derive(Debug, Default)]
pub struct Report {
    pub parts: Vec<Part>,
    pub rows: Vec<Row>,
}

#[derive(Debug)]
pub enum Part {
    Text(String),
    Finding(Finding),
    /// A finding that need not be made twice in the same words.
    Once(Finding),
    /// A finding of which one example is enough.
    Lesson(Finding),
}

/// The verdict on a figure that is what it should be. [`Report::judge`] may yet withhold the word.
pub fn normal(text: impl AsRef<str>) -> Finding {
    Finding::new(Severity::Info, "normal", format!("Normal: {}", text.as_ref()))
}

pub fn casts_doubt(finding: &Finding) -> bool {
    match finding.severity {
        Severity::Info => false,
        Severity::Warning => !NO_DOUBT.contains(&&*finding.code),
        Severity::Problem => true,
    }
}

impl Report {
    pub fn say(&mut self, text: impl ToString) {
        self.parts.push(Part::Text(text.to_string()));
    }

    pub fn once(&mut self, findings: impl IntoIterator<Item = Finding>) {
        self.parts.extend(findings.into_iter().map(Part::Once));
    }

    pub fn teach(&mut self, findings: impl IntoIterator<Item = Finding>) {
        self.parts.extend(findings.into_iter().map(Part::Lesson));
    }

    /// Adds the findings of one run. It is normal only if none of them casts doubt on it, and
    /// nothing else has, as `doubted` says.
    pub fn judge(&mut self, findings: Vec<Finding>, doubted: bool) {
        let doubted = doubted || findings.iter().any(casts_doubt);
        for finding in findings {
            self.parts.push(match finding.message.strip_prefix("Normal: ") {
                Some(text) if doubted => {
                    let message = format!("This much is as expected: {text}");
                    Part::Finding(Finding::new(Severity::Info, "as-expected", message))
                }
                _ if finding.code.ends_with("-assumed") => Part::Once(finding),
                _ => Part::Finding(finding),
            });
        }
    }
}
