//! Finding a matrix's rows in pasted text.
//!
//! Pastes lose their columns: tabs become spaces, names run together and long lines wrap. So this
//! looks only at words. A row is a name followed by path words, and then perhaps by affinities.

use itertools::Itertools;

use super::peer_matrix;
use crate::infer::Affinity;
use crate::{Error, MAX_GPUS, Path, Result};

/// The most columns, counting NICs.
const MAX_COLUMNS: usize = 2 * MAX_GPUS;
/// How many lines a header may lie above its first row.
const HEADER_REACH: usize = 4;

/// One device's row.
#[derive(Debug)]
pub struct Row<'a> {
    pub line: usize,
    pub name: &'a str,
    pub cells: Vec<Path>,
    /// The CPU and NUMA columns.
    pub tail: Vec<&'a str>,
    /// The word that ended the cells, if it is on the same line and no part of the tail.
    pub stray: Option<&'a str>,
    /// The GPU numbers in a header just above.
    pub header: Vec<usize>,
}

impl Row<'_> {
    /// The number of the GPU, if this is a GPU's row.
    pub fn gpu(&self) -> Option<usize> {
        self.name.strip_prefix("GPU")?.parse().ok()
    }

    pub fn affinity(&self) -> Affinity {
        let cpus = self.tail.first().filter(|&&cpus| cpus != "N/A").map(|&cpus| cpus.into());
        Affinity { numa: self.tail.get(1).and_then(|numa| numa.parse().ok()), cpus }
    }
}

/// Every row in `text`, and any sentence that happens to look like one.
pub fn rows(text: &str) -> impl Iterator<Item = Result<Row<'_>>> {
    let words = (1..).zip(text.lines()).flat_map(|(number, line)| {
        let words = line.split(|c: char| c.is_whitespace() || "|`*\"".contains(c));
        // A line of the legend, "SYS = Connection ...", must not add a cell to the row above.
        let legend =
            line.split_once('=').is_some_and(|(word, _)| word.trim().parse::<Path>().is_ok());
        words.filter(move |word| !word.is_empty() && !legend).map(move |word| (number, word))
    });
    let mut words = words.peekable();
    let (mut header, mut header_line) = (Vec::new(), 0);
    std::iter::from_fn(move || {
        loop {
            let (line, name) = words.next()?;
            if !words.peek().is_some_and(|&(next, word)| next == line && cell(word).is_some()) {
                for number in gpu_numbers(name) {
                    if header.last() >= Some(&number) || line > header_line + HEADER_REACH {
                        header.clear();
                    }
                    header.push(number);
                    header_line = line;
                }
                if header.len() > MAX_GPUS {
                    return Some(Err(Error::TooManyGpus));
                }
                continue;
            }
            let (mut cells, mut last) = (Vec::new(), line);
            while let Some((at, word)) = words.next_if(|(_, word)| cell(word).is_some()) {
                cells.extend(cell(word));
                last = at;
                if cells.len() > MAX_COLUMNS {
                    let cause =
                        format!("a row has more than {MAX_COLUMNS} cells, which is the limit");
                    return Some(Err(Error::at(line, cause)));
                }
            }
            let tail = words.peeking_take_while(|&(at, word)| at == last && is_affinity(word));
            let tail = tail.map(|(_, word)| word).take(3).collect_vec();
            let next = words.peek().filter(|&&(at, _)| at == last && tail.is_empty());
            let stray = next.map(|&(_, word)| word);
            let mut header = std::mem::take(&mut header);
            header.retain(|_| line <= header_line + HEADER_REACH);
            // The matrix of `nvidia-smi topo -p2p` looks the same until after its first `X`.
            let of_peers = |word| word == "U" || peer_matrix::WORDS.iter().any(|it| it.0 == word);
            if !stray.is_some_and(of_peers) {
                return Some(Ok(Row { line, name, cells, tail, stray, header }));
            }
        }
    })
}

fn cell(word: &str) -> Option<Path> {
    Path::from_word(word).filter(|&path| path != Path::Unknown)
}

fn is_affinity(word: &str) -> bool {
    word == "N/A" || word.split([',', '-']).all(|number| number.parse::<u32>().is_ok())
}

/// The numbers in a header word such as `GPU3`, `GPU9GPU10` or `GPU7mlx5_0`.
fn gpu_numbers(word: &str) -> impl Iterator<Item = usize> {
    let after_each = word.split("GPU").skip(1);
    after_each.filter_map(|rest| rest.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok())
}
