//! Each pair's route, with its limiting link and its ceiling.

use std::collections::HashMap;

use gpulab_results::view::{number, ranges, rate};
use gpulab_topology::{Bisection, Link, LinkKind, Node, NvLinkPath, Path, Route, Topology};
use itertools::Itertools;
use serde::Serialize;

/// The results list every pair's route for up to this many GPUs, which is the largest NVLink rack.
const MOST_LISTED: usize = 72;
const PAIRS_A_LINE: usize = 14;
/// A group's pairs are listed up to those of 16 GPUs.
const MOST_PAIRS: usize = 120;
const MOST_GROUPS: usize = 64;

/// One ordered pair, for the results.
#[derive(Serialize)]
pub struct Listed {
    from: usize,
    to: usize,
    via: Vec<String>,
    staged: bool,
    limit: Option<String>,
    ceiling_gbps: Option<f64>,
    peer_access: Option<bool>,
    atomics: Option<bool>,
}

pub fn listed(topology: &Topology) -> Option<Vec<Listed>> {
    let count = topology.gpus.len();
    let pairs = (0..count).cartesian_product(0..count).filter(|(from, to)| from != to);
    let list = pairs.map(|(from, to)| {
        let (route, ceiling_gbps) = (topology.route(from, to), topology.ceiling(from, to));
        Listed {
            from,
            to,
            via: route.links.iter().skip(1).map(|link| topology.label(link.from)).collect(),
            staged: route.staged,
            limit: route
                .limit()
                .filter(|_| ceiling_gbps.is_some())
                .map(|link| link.kind.to_string()),
            ceiling_gbps,
            peer_access: topology.peer_access(from, to),
            atomics: topology.peer_atomics(from, to),
        }
    });
    (count <= MOST_LISTED).then(|| list.collect())
}

/// What pairs have in common if one entry can describe them all.
#[derive(PartialEq, Eq, Hash)]
struct Likeness {
    path: Path,
    links: Vec<(LinkKind, Option<u64>)>,
    nvlink_unknown: bool,
    access: Option<bool>,
    atomics: Option<bool>,
}

fn likeness(topology: &Topology, from: usize, to: usize) -> Likeness {
    let links = topology.route(from, to).links.into_iter();
    // Sorted, so that a route is like its own reverse.
    let links =
        links.map(|link| (link.kind, link.gbps.map(f64::to_bits))).sorted_by_key(|link| link.1);
    Likeness {
        path: topology.paths[from][to],
        links: links.collect(),
        nvlink_unknown: topology.nvlink(from, to) == NvLinkPath::Unknown,
        access: topology.peer_access(from, to),
        atomics: topology.peer_atomics(from, to),
    }
}

/// A pair, and whether its entry holds in one direction only.
type Pair = (usize, usize, bool);

/// Every pair, in groups that are alike.
pub fn describe(topology: &Topology) -> String {
    let mut groups: HashMap<Likeness, Vec<Pair>> = HashMap::new();
    for (a, b) in (0..topology.gpus.len()).tuple_combinations() {
        let offers = |from, to| (topology.peer_access(from, to), topology.peer_atomics(from, to));
        let one_way = offers(a, b) != offers(b, a);
        for (from, to) in [(a, b), (b, a)].into_iter().take(1 + usize::from(one_way)) {
            groups.entry(likeness(topology, from, to)).or_default().push((from, to, one_way));
        }
    }
    let groups = groups.into_iter().sorted_by_key(|(like, pairs)| (like.path, pairs[0]));
    let more = groups.len().saturating_sub(MOST_GROUPS);
    let mut text = String::from("Routes");
    for (like, pairs) in groups.take(MOST_GROUPS) {
        text += &entry(topology, &like, &pairs);
    }
    if more > 0 {
        text += &format!("\n  ... and {more} more kinds of route");
    }
    text
}

fn entry(topology: &Topology, like: &Likeness, pairs: &[Pair]) -> String {
    let route = topology.route(pairs[0].0, pairs[0].1);
    let word =
        |answer: Option<bool>| answer.map_or("unknown", |yes| if yes { "yes" } else { "no" });
    let mut lines = vec![
        verdict(topology, &route, like.nvlink_unknown),
        format!("peer access {}, atomics {}", word(like.access), word(like.atomics)),
    ];
    let stops = route.links.iter().map(|link| topology.label(link.to));
    let stops = route.links.first().map(|link| topology.label(link.from)).into_iter().chain(stops);
    let staged = if route.staged { ", by way of host memory" } else { "" };
    let route_lines =
        stops.chunks(5).into_iter().map(|mut line| line.join(" > ")).join(" >\n              ");
    lines.push(format!("route {route_lines}{staged}"));

    let number = |gpu: usize| number(topology, gpu);
    let pair = |&(a, b, one_way): &Pair| {
        format!("{}{}{}", number(a), if one_way { ">" } else { "-" }, number(b))
    };
    let count = topology.gpus.len();
    if pairs.len() > 1 && pairs.iter().filter(|pair| !pair.2).count() == count * (count - 1) / 2 {
        lines.push(format!("and likewise all {} pairs", pairs.len()));
    } else if pairs.len() > MOST_PAIRS {
        lines.push(format!("and likewise {} more pairs", pairs.len() - 1));
    } else {
        lines.extend(
            pairs
                .chunks(PAIRS_A_LINE)
                .map(|line| format!("pairs {}", line.iter().map(pair).join(" "))),
        );
    }
    format!("\n  {:<6}{}", like.path, lines.join("\n        "))
}

fn verdict(topology: &Topology, route: &Route, nvlink_unknown: bool) -> String {
    let Some(limit) = route.limit() else {
        let kinds = route.links.iter().map(|link| link.kind).unique().join(", ");
        return format!("ceiling unknown, over {kinds}");
    };
    let (gbps, link) = (rate(limit.gbps), place(topology, route, limit));
    let unrated = |link: &Link| link.gbps.is_none() && link.kind != LinkKind::Cpu;
    match route.links.iter().find(|link| unrated(link)) {
        _ if nvlink_unknown => {
            format!("ceiling unknown, as NVLink is; without it {gbps} GB/s, {link}")
        }
        Some(Link { kind: LinkKind::Socket, .. }) => {
            format!("at most {gbps} GB/s, {link}; the link between NUMA nodes may be slower")
        }
        Some(_) => format!("at most {gbps} GB/s, {link}; some links' rates are unknown"),
        None => format!("{gbps} GB/s, {link}"),
    }
}

/// The limiting link, and where it is if it is not simply a GPU's own.
fn place(topology: &Topology, route: &Route, limit: &Link) -> String {
    if route.links.iter().all(|link| link.gbps.is_none() || link.gbps == limit.gbps) {
        return format!("limited by {}", limit.kind);
    }
    let below = match (limit.from, limit.to) {
        (Node::Hub(a), Node::Hub(b)) => Node::Hub(a.max(b)),
        (Node::Hub(_) | Node::NvSwitch, device) | (device, _) => device,
    };
    format!("limited by {} at {}", limit.kind, topology.label(below))
}

/// One line on the bisection bandwidth.
pub fn bisection(topology: &Topology, bisection: Option<&Bisection>) -> String {
    let Some(cut) = bisection else {
        return "\nBisection: unknown, since some links or their rates are.".into();
    };
    format!(
        "\nBisection: {}{} GB/s each way{}, between GPU {} and the rest.",
        if cut.exact { "" } else { "at most " },
        rate(Some(cut.gbps)),
        if cut.nvlink_only { " over NVLink" } else { "" },
        ranges(cut.half.iter().map(|&gpu| number(topology, gpu))),
    )
}
