//! Measurements that give one figure each, and check their own results.

use std::fmt::Display;

use anyhow::Result;
use gpulab_results::{Key, Row, Source};

use super::{Bench, Event};
use crate::exit::Exit;
use crate::worker;

pub struct Trial {
    pub name: &'static str,
    /// What it measures, in a sentence that fits the table.
    pub idea: &'static str,
    measure: fn(&Bench) -> Result<Figure>,
}

impl Trial {
    pub const fn new(
        name: &'static str,
        idea: &'static str,
        measure: fn(&Bench) -> Result<Figure>,
    ) -> Self {
        Self { name, idea, measure }
    }

    pub(super) fn run(&self, bench: &Bench, row: Row) -> Result<Row> {
        worker::reply(&Event::Running);
        let Figure { value, unit, source, ceiling, note } = (self.measure)(bench)?;
        let row = Row { source, ceiling, ..row.valued(value, unit) };
        Ok(note.into_iter().fold(row, |row, note| row.with(Key::Note, note)))
    }
}

/// What a trial found.
pub struct Figure {
    value: f64,
    unit: &'static str,
    source: Source,
    ceiling: Option<f64>,
    note: Option<String>,
}

impl Figure {
    /// A figure that was measured on the GPU, or that it reported.
    pub fn new(value: impl Into<f64>, unit: &'static str) -> Self {
        Self { value: value.into(), unit, source: Source::Gpu, ceiling: None, note: None }
    }

    /// Says that it comes from elsewhere.
    pub fn from(self, source: Source) -> Self {
        Self { source, ..self }
    }

    /// Gives the most that it could be.
    pub fn out_of(self, ceiling: f64) -> Self {
        Self { ceiling: Some(ceiling), ..self }
    }

    /// Adds a line for under the table.
    pub fn noting(self, note: impl ToString) -> Self {
        Self { note: Some(note.to_string()), ..self }
    }
}

/// Makes the row `wrong`, for `otherwise`, unless its result `holds`.
pub fn verify(holds: bool, otherwise: impl Display) -> Result<()> {
    if holds { Ok(()) } else { Err(Exit::Wrong.because(otherwise)) }
}
