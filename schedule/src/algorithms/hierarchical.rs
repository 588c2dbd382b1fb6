//! Hierarchical: the fast links do most of the work, and every rank's network card an equal share.
//!
//! Each rank of a node sums one shard of the node's inputs. The ranks that hold the same shard, one
//! on each node, form a *rail* and all-reduce it round a ring. Then each hands its shard to the
//! rest of its node. On one node that leaves two-shot.

use itertools::iproduct;

use super::Wiring;
use crate::schedule::Place::{self, Input, Output};
use crate::schedule::Schedule;

pub(super) fn build(schedule: &mut Schedule, wiring: &Wiring) {
    let Some(nodes) = wiring.even_nodes() else { return };
    let (n, per_node) = (nodes.len(), nodes[0].len());
    // A shard is a chunk for each node.
    schedule.chunks = per_node * n;
    for (node, local) in iproduct!(0..n, 0..per_node) {
        let mut steps = schedule.lane(nodes[node][local], 0);
        let neighbour = |local: usize| Place::peer(nodes[node][local]);
        let others = (1..per_node).map(|hops| (local + hops) % per_node);
        let shard = local * n;

        for other in others.clone() {
            steps.wide_step(n, [Input(other * n)], [neighbour(other)]);
        }
        let contributions =
            (0..per_node).map(|s| if s == local { Input(shard) } else { neighbour(s) });
        steps.wide_step(n, contributions, [Output(shard)]);

        if n > 1 {
            let [previous, next] =
                [n - 1, 1].map(|hops| Place::peer(nodes[(node + hops) % n][local]));
            let chunk = |hops: usize| Output(shard + (node + n - hops) % n);
            steps.step([chunk(1)], [next]);
            for hops in 2..n {
                steps.step([chunk(hops), previous], [next]);
            }
            steps.step([chunk(0), previous], [chunk(0), next]);
            for hops in 1..n - 1 {
                steps.step([previous], [chunk(hops), next]);
            }
            steps.step([previous], [chunk(n - 1)]);
        }

        if per_node > 1 {
            steps.wide_step(n, [Output(shard)], others.clone().map(neighbour));
        }
        for other in others.rev() {
            steps.wide_step(n, [neighbour(other)], [Output(other * n)]);
        }
    }
}
