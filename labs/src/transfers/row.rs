//! A measured cell as a row of the results.

use gpulab_p2p::{Fault, Memory, Place, Scope};
use gpulab_results::{Key, Row, Status};

use super::bench::{Bench, Point};

impl Bench {
    pub(super) fn row(&self, point: &Point) -> Row {
        let Point { case, cell, .. } = *point;
        let (from, to) = self.ends(point);
        let variant = match cell.blocks {
            Some(blocks) => format!("{from}->{to} x{blocks}"),
            None => format!("{from}->{to}"),
        };
        let mut row = Row::new(&case.lab().to_string(), &case.name, variant, self.source())
            .with(Key::From, from)
            .with(Key::To, to)
            .with(Key::Engine, case.engine().to_string());
        row.ranks = Some(cell.ranks);
        row.bytes = cell.bytes.map(|bytes| bytes as u64);
        if let Some(blocks) = cell.blocks {
            row = row.with(Key::Blocks, blocks);
        }
        match case.flows(cell)[0].host_memory() {
            Some(memory) => row = row.with(Key::Memory, memory.to_string()),
            None if case.scope == Scope::Pair => row = row.with(Key::Issuer, self.label(cell.rank)),
            None => {}
        }
        let figure = match &point.reading {
            Ok(figure) => figure,
            Err(fault) => return faulty(row, fault),
        };
        if case.scope != Scope::Rank {
            row = row.with(Key::Route, if figure.staged { "staged" } else { "direct" });
        }
        if let Some(reverse) = figure.reverse {
            row = row.with(Key::Reverse, reverse).with(Key::Total, figure.value + reverse);
        }
        let row = row.timed(figure.timing).valued(figure.value, case.unit());
        Row { bytes: figure.bytes, ceiling: point.ceiling, ..row }
    }

    /// Where the counted data comes from, and where it goes.
    pub(super) fn ends(&self, point: &Point) -> (String, String) {
        let Point { case, cell, .. } = *point;
        let name = |place: Place| match case.scope {
            _ if place.memory != Memory::Device => "host".into(),
            Scope::Node => "all".into(),
            Scope::Fan if place.rank != cell.rank => "peers".into(),
            _ => self.label(place.rank),
        };
        let flow = case.flows(cell)[0];
        (name(flow.from), name(flow.to))
    }
}

/// Marks `row` with why it has no figure.
pub fn faulty(row: Row, fault: &Fault) -> Row {
    let status = match fault {
        Fault::Skipped(_) => Status::Skipped,
        Fault::Wrong(_) => Status::Wrong,
        Fault::Timeout(_) => Status::Timeout,
    };
    row.failed(status, fault)
}
