//! The output of `nvidia-smi topo -p2p`: which pairs have peer access, and why the others do not.

use std::sync::LazyLock;

use itertools::Itertools;
use regex::Regex;

use super::{nvlink_status, pattern};
use crate::{Error, Gpu, MAX_GPUS, Origin, Result, Topology};

/// Its cells, with why each refuses. `X` and `U`, for unknown, say nothing.
pub const WORDS: [(&str, Option<&str>); 6] = [
    ("OK", None),
    ("NS", Some("NS, not supported")),
    ("CNS", Some("CNS, chipset not supported")),
    ("GNS", Some("GNS, GPU not supported")),
    ("TNS", Some("TNS, topology not supported")),
    ("DR", Some("DR, disabled by a registry key")),
];

/// The command, whose letter says what was asked: `r`, `w` and `p` are about peer access, but `n`
/// is about NVLink and `a` about atomics, which sound PCIe machines lack.
static COMMAND: LazyLock<Regex> = LazyLock::new(|| pattern(r"topo +-+p2p(?:status)? +([rwpna]+)"));

struct Row<'a> {
    line: usize,
    gpu: usize,
    cells: Vec<&'a str>,
}

pub fn read(text: &str) -> Result<Option<Topology>> {
    let mut matrices: Vec<(bool, Vec<Row>)> = Vec::new();
    let mut of_access = true;
    for (line, words) in (1..).zip(text.lines()) {
        if let Some(command) = words.contains("p2p").then(|| COMMAND.captures(words)).flatten() {
            of_access = command[1].contains(['r', 'w', 'p']);
        }
        match (Row::read(line, words), matrices.last_mut()) {
            (Some(row), Some((_, rows))) if row.cells[0] != "X" => rows.push(row),
            (Some(row), _) => matrices.push((of_access, vec![row])),
            (None, _) => {}
        }
    }
    let Some((_, first)) = matrices.first() else { return Ok(None) };
    matrices.iter().try_for_each(|(_, rows)| check(rows, first))?;

    let names = nvlink_status::names(text)?;
    let gpu = |(index, row): (usize, &Row)| {
        let name = names.get(&row.gpu).map_or(Gpu::UNNAMED, String::as_str).into();
        Gpu { name, number: (row.gpu != index).then_some(row.gpu), ..Gpu::under(0) }
    };
    let gpus = first.iter().enumerate().map(gpu).collect();
    let mut topology = Topology::unwired(Origin::PeerMatrix, gpus);
    topology.peer_access = vec![vec![None; first.len()]; first.len()];
    for (_, rows) in matrices.iter().filter(|(of_access, _)| *of_access) {
        for (from, to) in (0..rows.len()).cartesian_product(0..rows.len()) {
            let known = WORDS.iter().find(|(word, _)| *word == rows[from].cells[to]);
            let Some(&(_, refusal)) = known else { continue };
            let access = &mut topology.peer_access[from][to];
            *access = Some(access.unwrap_or(true) && refusal.is_none());
            topology.peer_refusal = topology.peer_refusal.or_else(|| refusal.map(String::from));
        }
    }
    if matrices.iter().all(|(of_access, _)| !of_access) {
        let warning =
            "this matrix is of NVLink or atomics; `nvidia-smi topo -p2p r` shows peer access";
        topology.warnings.push(warning.into());
    }
    Ok(Some(topology))
}

impl<'a> Row<'a> {
    fn read(line: usize, text: &'a str) -> Option<Self> {
        let words = text.split(|c: char| c.is_whitespace() || "|`*\"".contains(c));
        let mut words = words.filter(|word| !word.is_empty());
        let gpu = words.next()?.strip_prefix("GPU")?.parse().ok()?;
        let cells = words.collect_vec();
        let states = |cell: &&str| *cell == "U" || WORDS.iter().any(|(word, _)| word == cell);
        let is_row = cells.iter().any(states) && cells.iter().all(|it| *it == "X" || states(it));
        is_row.then_some(Self { line, gpu, cells })
    }
}

fn check(rows: &[Row], first: &[Row]) -> Result<()> {
    let columns = first[0].cells.len();
    if columns > MAX_GPUS {
        return Err(Error::TooManyGpus);
    }
    for (index, Row { line, gpu, cells }) in rows.iter().enumerate() {
        if cells.len() != columns || cells.get(index) != Some(&"X") {
            let cause = format!(
                "the row of GPU{gpu} must have {columns} cells, with X in column {}",
                index + 1
            );
            return Err(Error::at(*line, cause));
        }
    }
    if rows.len() < columns {
        let cause = format!("{columns} columns have only {} rows; is it cut short?", rows.len());
        return Err(Error::at(rows[rows.len() - 1].line, cause));
    }
    Ok(())
}

impl Topology {
    /// Takes peer access from a matrix of the same GPUs.
    pub(super) fn take_peer_access(&mut self, matrix: Self) {
        (self.peer_access, self.peer_refusal) = (matrix.peer_access, matrix.peer_refusal);
    }
}
