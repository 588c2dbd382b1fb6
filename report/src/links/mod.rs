//! Copies between the host and GPUs, and between GPUs.

mod maps;
mod sweeps;

use std::sync::LazyLock;

use gpulab_results::copies::Case;
use gpulab_results::{Row, Status};

use super::figure::Figure;
use super::run::Run;

pub fn figures(runs: &mut [Run]) -> Vec<Figure> {
    let mut all =
        |draw: fn(&mut Run) -> Vec<Figure>| runs.iter_mut().flat_map(draw).collect::<Vec<_>>();
    // The sweeps choose first, since the rows of their fits look like cells.
    let sweeps = all(sweeps::figures);
    [all(maps::of_pairs), all(maps::of_ranks), sweeps].into_iter().flatten().collect()
}

fn case(row: &Row) -> Option<&'static Case> {
    static CASES: LazyLock<Vec<Case>> = LazyLock::new(Case::all);
    CASES.iter().find(|case| case.name == row.case)
}

fn is_copy(row: &Row) -> bool {
    ["dma", "p2p", "doctor"].contains(&&*row.lab)
        && (row.status != Status::Ok || row.value.is_some())
}
