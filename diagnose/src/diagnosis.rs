//! All that a command has to say, as a value: tables, findings and rows, in the order to show them.

use std::collections::HashSet;

use gpulab_results::{Finding, Row, Severity};
use gpulab_topology::Topology;

/// Warnings that describe a sound machine or a short run, and so leave a figure normal.
const NO_DOUBT: [&str; 5] =
    ["still-rising", "peer-access-off", "route-through-cpu", "pcie-slot", "gpu-unlike"];

#[derive(Debug, Default)]
pub struct Diagnosis {
    pub parts: Vec<Part>,
    /// The messages and the codes of the findings so far.
    said: [HashSet<String>; 2],
    pub rows: Vec<Row>,
    /// The machine that it is about, for the results.
    pub topology: Option<Topology>,
}

#[derive(Debug)]
pub enum Part {
    Text(String),
    Finding(Finding),
    /// A finding that is only recorded, since a table has shown it or there are too many.
    Unshown(Finding),
}

/// The verdict on a figure that is what it should be. [`Diagnosis::judge`] may yet withhold the word.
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

impl Diagnosis {
    pub fn say(&mut self, text: impl ToString) {
        self.parts.push(Part::Text(text.to_string()));
    }

    pub fn find(&mut self, finding: Finding) {
        let [messages, codes] = &mut self.said;
        messages.insert(finding.message.clone());
        codes.insert(finding.code.clone());
        self.parts.push(Part::Finding(finding));
    }

    pub fn record(&mut self, findings: impl IntoIterator<Item = Finding>) {
        self.parts.extend(findings.into_iter().map(Part::Unshown));
    }

    /// Adds findings that need not be made twice in the same words.
    pub fn once(&mut self, findings: impl IntoIterator<Item = Finding>) {
        for finding in findings {
            if !self.said[0].contains(&finding.message) {
                self.find(finding);
            }
        }
    }

    /// Adds findings of which one example is enough.
    pub fn teach(&mut self, findings: impl IntoIterator<Item = Finding>) {
        for finding in findings {
            if !self.said[1].contains(&finding.code) {
                self.find(finding);
            }
        }
    }

    /// Adds the findings of one run. It is normal only if none of them casts doubt on it, and
    /// nothing else has, as `doubted` says.
    pub fn judge(&mut self, findings: Vec<Finding>, doubted: bool) {
        let doubted = doubted || findings.iter().any(casts_doubt);
        for finding in findings {
            match finding.message.strip_prefix("Normal: ") {
                Some(text) if doubted => {
                    let message = format!("This much is as expected: {text}");
                    self.find(Finding::new(Severity::Info, "as-expected", message))
                }
                _ if finding.code.ends_with("-assumed") => self.once([finding]),
                _ => self.find(finding),
            }
        }
    }
}
