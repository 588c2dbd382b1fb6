//! `--csv`: the rows of a result file, with a column for each field that any of them has.

use anyhow::Result;
use itertools::Itertools;
use serde_json::Value;

use crate::Row;

/// The fields of every lab, which always have the same columns.
pub const COMMON: [&str; 13] = [
    "lab", "case", "variant", "source", "status", "reason", "ranks", "bytes", "time_us", "spread",
    "value", "unit", "ceiling",
];

pub fn render(rows: &[Row]) -> Result<Vec<u8>> {
    let more = rows.iter().flat_map(|row| row.more.0.keys()).map(String::as_str);
    let columns = COMMON.into_iter().chain(more).unique().collect_vec();
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record(columns.iter().map(|column| as_text(column)))?;
    for row in rows {
        let row = serde_json::to_value(row)?;
        writer.write_record(columns.iter().map(|&column| match &row[column] {
            Value::Null => String::new(),
            Value::String(text) => as_text(text),
            other => other.to_string(),
        }))?;
    }
    Ok(writer.into_inner()?)
}

/// Puts an apostrophe before what a spreadsheet would take for a formula.
fn as_text(text: &str) -> String {
    let is_formula = text.trim_start().starts_with(['=', '+', '-', '@']);
    if is_formula || text.starts_with(['\t', '\r']) { format!("'{text}") } else { text.into() }
}
