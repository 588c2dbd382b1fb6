//! The binomial tree: at each step half of the remaining ranks hand their sum to the other half.
//! The result goes back the same way, reaching twice as many ranks at each step.
//!
//! That is only log2(n) steps each way, but each moves the whole buffer.

use super::Wiring;
use super::rooted_tree::RootedTree;
use crate::Collective;
use crate::schedule::Place::{self, Input, Output};
use crate::schedule::Schedule;

pub(super) fn build(schedule: &mut Schedule, wiring: &Wiring) {
    // A position's parent is itself without its lowest bit, so the smallest subtree is the first child.
    let edges: Vec<_> =
        (1..wiring.ranks()).map(|position| (position, position & (position - 1))).collect();
    let collective = schedule.collective;
    let root = collective.has_root().then_some(schedule.root);
    let tree = RootedTree::new(&edges, &wiring.embed(&edges, root));
    if collective == Collective::Reduce {
        // Only the root has an output to keep a running sum in, so children are added all at once.
        return tree.carry(schedule, 0, 0, 0);
    }
    for (rank, (parent, children)) in tree.parent.iter().zip(&tree.children).enumerate() {
        let mut steps = schedule.lane(rank, 0);
        let children = children.iter().copied().map(Place::peer);
        // The operands of the next step, which is written once its destination is known.
        let mut held = vec![Input(0)];
        if collective.reduces() {
            for child in children.clone() {
                if held.len() > 1 {
                    steps.step(std::mem::replace(&mut held, vec![Output(0)]), [Output(0)]);
                }
                held.push(child);
            }
        }
        if let Some(parent) = parent.map(Place::peer) {
            if collective.reduces() {
                steps.step(held, [parent]);
            }
            held = vec![parent];
        }
        let mut largest_first = children.rev();
        steps.step(held, [Output(0)].into_iter().chain(largest_first.next()));
        for child in largest_first {
            steps.step([Output(0)], [child]);
        }
    }
}
