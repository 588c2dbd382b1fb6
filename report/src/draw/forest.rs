//! Where the nodes of some trees go: leaves side by side, and each parent amid its children.

use itertools::Itertools;

/// Each node's depth, and its place across. A leaf takes `room(leaf)`, and is placed in its middle.
pub fn places(parents: &[Option<usize>], room: impl Fn(usize) -> f64) -> Vec<(usize, f64)> {
    let children = (0..parents.len()).into_group_map_by(|&node| parents[node]);
    let below = |node| children.get(&node).map_or(&[][..], Vec::as_slice);
    let (mut places, mut order, mut used) = (vec![(0, 0.0); parents.len()], Vec::new(), 0.0);
    let mut stack = below(None).iter().rev().map(|&root| (root, 0)).collect_vec();
    while let Some((node, depth)) = stack.pop() {
        stack.extend(below(Some(node)).iter().rev().map(|&child| (child, depth + 1)));
        places[node] = (depth, used + room(node) / 2.0);
        used += if below(Some(node)).is_empty() { room(node) } else { 0.0 };
        order.push(node);
    }
    for node in order.into_iter().rev() {
        if let (Some(&first), Some(&last)) = (below(Some(node)).first(), below(Some(node)).last()) {
            places[node].1 = places[first].1.midpoint(places[last].1);
        }
    }
    places
}
