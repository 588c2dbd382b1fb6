//! Seating ranks so that an algorithm's edges fall on links: a branch-and-bound search.

use itertools::Itertools;

use super::{Mesh, PATIENCE};

pub(super) fn best(mesh: &Mesh, edges: &[(usize, usize)], root: Option<usize>) -> Vec<usize> {
    let mut earlier = vec![Vec::new(); mesh.len()];
    for &(a, b) in edges {
        earlier[a.max(b)].push(a.min(b));
    }
    let widest = mesh.iter().flatten().copied().max().map_or(0, u64::from);
    let missing = widest * edges.len() as u64 + 1;
    let mut search = Search { mesh, earlier, root, widest, missing, tries: 0, best: None };
    search.extend(&mut Vec::new(), &(0..mesh.len()).collect_vec(), 0);
    search.best.map(|(_, seated)| seated).unwrap_or_default()
}

struct Search<'a> {
    mesh: &'a Mesh,
    /// For each seat, the earlier seats that it has an edge to.
    earlier: Vec<Vec<usize>>,
    root: Option<usize>,
    widest: u64,
    /// The cost of an edge with no link, which outweighs any number of narrow ones.
    missing: u64,
    tries: usize,
    /// The cheapest seating so far, and its cost.
    best: Option<(u64, Vec<usize>)>,
}

impl Search<'_> {
    fn extend(&mut self, seated: &mut Vec<usize>, standing: &[usize], cost: u64) {
        if standing.is_empty() {
            self.best = Some((cost, seated.clone()));
            return;
        }
        self.tries += standing.len();
        let allowed = |&&rank: &&usize| !seated.is_empty() || self.root.is_none_or(|r| r == rank);
        let priced = |&rank: &usize| (cost + self.price(seated, rank), rank);
        for (cost, rank) in standing.iter().filter(allowed).map(priced).sorted() {
            if self.best.as_ref().is_some_and(|(best, _)| cost >= *best || self.tries > PATIENCE) {
                return;
            }
            let others = standing.iter().copied().filter(|&other| other != rank).collect_vec();
            seated.push(rank);
            self.extend(seated, &others, cost);
            seated.pop();
        }
    }

    /// What it costs to give the next seat to `rank`.
    fn price(&self, seated: &[usize], rank: usize) -> u64 {
        let edge = |&seat: &usize| match self.mesh[seated[seat]][rank] {
            0 => self.missing,
            links => self.widest - u64::from(links),
        };
        self.earlier[seated.len()].iter().map(edge).sum()
    }
}
