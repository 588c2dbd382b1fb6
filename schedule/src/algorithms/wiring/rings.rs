//! Packing rings into a mesh, so that every link carries one in each direction.

use itertools::Itertools;

use super::{MOST_TRIES, Mesh};
use crate::schedule::{MAX_LANES, MAX_OPERANDS};

/// The most rings that fit on the direct links together, or none if there is no such ring.
pub(super) fn pack(mesh: &Mesh) -> Vec<Vec<usize>> {
    let n = mesh.len();
    if n < 3 {
        return Vec::new();
    }
    // A cycle is two rings, and a ring of all-reduce has under 6 operands for each rank.
    let most = (MAX_LANES / 2).min(MAX_OPERANDS / (12 * n)).max(1);
    let unit = mesh.iter().flatten().copied().fold(0, gcd);
    // Cycles may fit better if each takes half of a link: four ranks, all joined, hold one whole
    // cycle but three halves.
    let [whole, halves] = [1, 2].map(|shares| {
        let scale =
            |row: &Vec<u32>| row.iter().map(|l| (l / unit).saturating_mul(shares)).collect();
        let free: Mesh = mesh.iter().map(scale).collect();
        let room = |row: &Vec<u32>| row.iter().map(|&l| l as usize).sum::<usize>() / 2;
        let most = free.iter().map(room).fold(most, usize::min);
        let mut search = Search { free, most, tries: 0, cycles: Vec::new(), best: Vec::new() };
        search.extend(&mut vec![0]);
        search.best
    });
    let cycles = if halves.len() > 2 * whole.len() && !whole.is_empty() { halves } else { whole };
    cycles.into_iter().flat_map(|ring| [ring.clone(), ring.into_iter().rev().collect()]).collect()
}

fn gcd(a: u32, b: u32) -> u32 {
    if b == 0 { a } else { gcd(b, a % b) }
}

struct Search {
    /// The links that no cycle has taken.
    free: Mesh,
    /// No packing can have more cycles than this.
    most: usize,
    tries: usize,
    cycles: Vec<Vec<usize>>,
    best: Vec<Vec<usize>>,
}

impl Search {
    /// Grows `path` from rank 0 into a cycle in every way, and after each goes on to another cycle.
    fn extend(&mut self, path: &mut Vec<usize>) {
        let (n, last) = (self.free.len(), path[path.len() - 1]);
        let closes = path.len() == n;
        self.tries += n;
        let open = |&rank: &usize| self.free[last][rank] > 0;
        let allowed = |rank: &usize| if closes { *rank == 0 } else { !path.contains(rank) };
        let widest = |&rank: &usize| std::cmp::Reverse(self.free[last][rank]);
        for next in (0..n).filter(open).filter(allowed).sorted_by_key(widest) {
            if self.best.len() == self.most || self.tries > MOST_TRIES {
                return;
            }
            self.set(last, next, self.free[last][next] - 1);
            if closes {
                self.cycles.push(path.clone());
                if self.cycles.len() > self.best.len() {
                    self.best.clone_from(&self.cycles);
                }
                self.extend(&mut vec![0]);
                self.cycles.pop();
            } else {
                path.push(next);
                self.extend(path);
                path.pop();
            }
            self.set(last, next, self.free[last][next] + 1);
        }
    }

    fn set(&mut self, a: usize, b: usize, links: u32) {
        self.free[a][b] = links;
        self.free[b][a] = links;
    }
}
