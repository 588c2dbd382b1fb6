//! One of our JSON documents among other lines, as when it was pasted from a terminal or a page, or
//! caught in a batch job's output.

use anyhow::{Context, Result, anyhow, bail, ensure};
use gpulab_topology::paste;
use serde::de::DeserializeOwned;

use crate::pattern;

/// A kind of document. Each is an object with a `format`.
pub struct Kind {
    /// What one is called.
    pub name: &'static str,
    /// What to tell a user whose text is not one.
    pub expected: &'static str,
}

impl Kind {
    /// Reads the only document in `text`.
    pub fn read<T: DeserializeOwned>(&self, text: &str) -> Result<T> {
        let Self { name, expected } = *self;
        ensure!(!text.trim().is_empty(), "it is empty; {expected}");
        let opening = pattern!(r#"(?m)^[ \t]*\{\s*""#);
        // Prefixes are taken off only where there must be some, since lists look like them.
        let text = if opening.is_match(text) { text } else { &paste::bare(text) };
        let start = opening.find(text).context(expected)?.start();
        let line_at = |offset| 1 + text[..offset].matches('\n').count();

        let mut values = serde_json::Deserializer::from_str(&text[start..]).into_iter();
        let value = values.next().context(expected)?.map_err(|error| {
            let line = line_at(start) + error.line().saturating_sub(1);
            let cause = error.to_string();
            let cause = cause.rsplit_once(" at line ").map_or(&*cause, |(cause, _)| cause);
            match error.is_eof() {
                true => anyhow!("it is cut off at line {line}; copy it again, whole"),
                false => anyhow!("line {line}: {cause}; {expected}"),
            }
        })?;
        let end = start + values.byte_offset();
        if let Some(second) = pattern!(r#""format"\s*:"#).find_at(text, end) {
            let line = line_at(second.start());
            bail!("a second {name} begins near line {line}; keep each in a file of its own");
        }
        Ok(value)
    }
}
