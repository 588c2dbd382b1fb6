//! Placing ranks so that an algorithm's edges fall on links: a branch-and-bound search.

use itertools::Itertools;

use super::{MOST_TRIES, Mesh};

pub(super) fn best(mesh: &Mesh, edges: &[(usize, usize)], root: Option<usize>) -> Vec<usize> {
    let mut earlier = vec![Vec::new(); mesh.len()];
    for &(a, b) in edges {
        earlier[a.max(b)].push(a.min(b));
    }
    let widest = mesh.iter().flatten().copied().max().map_or(0, u64::from);
    let missing = widest * edges.len() as u64 + 1;
    let mut search = Search { mesh, earlier, root, widest, missing, tries: 0, best: None };
    search.extend(&mut Vec::new(), &(0..mesh.len()).collect_vec(), 0);
    search.best.map(|(_, rank_at)| rank_at).unwrap_or_default()
}

struct Search<'a> {
    mesh: &'a Mesh,
    /// For each position, the earlier positions that it has an edge to.
    earlier: Vec<Vec<usize>>,
    root: Option<usize>,
    widest: u64,
    /// The cost of an edge with no link, which outweighs any number of narrow ones.
    missing: u64,
    tries: usize,
    /// The cheapest embedding so far, and its cost.
    best: Option<(u64, Vec<usize>)>,
}

impl Search<'_> {
    fn extend(&mut self, rank_at: &mut Vec<usize>, unplaced: &[usize], cost: u64) {
        if unplaced.is_empty() {
            self.best = Some((cost, rank_at.clone()));
            return;
        }
        self.tries += unplaced.len();
        let allowed = |&&rank: &&usize| !rank_at.is_empty() || self.root.is_none_or(|r| r == rank);
        let priced = |&rank: &usize| (cost + self.price(rank_at, rank), rank);
        for (cost, rank) in unplaced.iter().filter(allowed).map(priced).sorted() {
            if self.best.as_ref().is_some_and(|(best, _)| cost >= *best || self.tries > MOST_TRIES)
            {
                return;
            }
            let others = unplaced.iter().copied().filter(|&other| other != rank).collect_vec();
            rank_at.push(rank);
            self.extend(rank_at, &others, cost);
            rank_at.pop();
        }
    }

    /// What it costs to give the next position to `rank`.
    fn price(&self, rank_at: &[usize], rank: usize) -> u64 {
        let edge = |&position: &usize| match self.mesh[rank_at[position]][rank] {
            0 => self.missing,
            links => self.widest - u64::from(links),
        };
        self.earlier[rank_at.len()].iter().map(edge).sum()
    }
}
