//! The node as a diagram: its PCIe trees grow from the left, and its NVLinks stand on the right.

use gpulab_results::view::counted;
use gpulab_topology::{HubKind, Link, Node, NvLinkPath, PcieMode, Topology};
use itertools::{Itertools, chain};
use maud::{Markup, html};

use crate::draw;
use crate::draw::number;

const LEAF_WIDTH: f64 = 138.0;

/// How much room the diagram's columns get.
#[derive(Clone, Copy, PartialEq)]
pub struct Widths {
    hub: f64,
    gap: f64,
    /// For the NVSwitches and the links into them.
    switch: f64,
    /// For the curves of NVLinks that join two GPUs.
    mesh: f64,
}

impl Widths {
    pub const WIDE: Self = Self { hub: 88.0, gap: 20.0, switch: 120.0, mesh: 170.0 };
    /// For a phone. Hubs get short names, so that no text has to shrink.
    pub const NARROW: Self = Self { hub: 30.0, gap: 8.0, switch: 94.0, mesh: 90.0 };
}

/// A hub, a GPU or a card, at the middle of its left edge.
struct Part {
    node: Node,
    parent: Option<usize>,
    x: f64,
    y: f64,
}

pub struct Diagram<'a> {
    node: &'a Topology,
    widths: Widths,
    /// Hubs, then GPUs, then cards.
    parts: Vec<Part>,
    /// Where the GPUs' right edges are.
    right: f64,
}

/// A part's width and height.
fn size(node: Node, widths: Widths) -> (f64, f64) {
    match node {
        Node::Hub(_) => (widths.hub, 32.0),
        Node::Nic(_) => (LEAF_WIDTH, 18.0),
        _ => (LEAF_WIDTH, 34.0),
    }
}

fn rate(link: &Link) -> String {
    chain([link.kind.to_string()], link.gbps.map(|it| format!("{} GB/s", number(it)))).join(", ")
}

impl<'a> Diagram<'a> {
    pub fn new(node: &'a Topology, widths: Widths) -> Self {
        let hubs = node.hubs.iter().enumerate().map(|(i, hub)| (Node::Hub(i), hub.parent));
        let gpus = node.gpus.iter().enumerate().map(|(i, gpu)| (Node::Gpu(i), Some(gpu.hub)));
        let nics = node.nics.iter().enumerate().map(|(i, nic)| (Node::Nic(i), Some(nic.hub)));
        let (nodes, parents): (Vec<_>, Vec<_>) = chain!(hubs, gpus, nics).unzip();
        let children = parents.iter().counts();
        let places = draw::places(&parents, |part| match children[&parents[part]] {
            // A hub stands level with its only child, and needs its own room.
            1 => size(Node::Gpu(0), widths).1 + 7.0,
            _ => size(nodes[part], widths).1 + 7.0,
        });
        let columns = places[..node.hubs.len()].iter().map(|&(depth, _)| depth + 1).max();
        let left = |column: usize| 1.0 + column as f64 * (widths.hub + widths.gap);
        let leaves = left(columns.unwrap_or(0));
        let parts = itertools::izip!(nodes, parents, places).map(|(node, parent, (depth, y))| {
            let x = if matches!(node, Node::Hub(_)) { left(depth) } else { leaves };
            Part { node, parent, x, y }
        });
        Self { node, widths, parts: parts.collect(), right: leaves + LEAF_WIDTH }
    }

    fn is_narrow(&self) -> bool {
        self.widths == Widths::NARROW
    }

    fn gpu(&self, gpu: usize) -> &Part {
        &self.parts[self.node.hubs.len() + gpu]
    }

    pub fn draw(&self) -> Markup {
        let gpus = 0..self.node.gpus.len();
        let ports = gpus.clone().filter_map(|gpu| Some((gpu, self.node.switch_port(gpu)?)));
        let direct = gpus.tuple_combinations().filter_map(|(a, b)| match self.node.nvlink(a, b) {
            NvLinkPath::Direct(count) => {
                Some((a, b, count, self.node.nvlink_route(a, b)?.links[0]))
            }
            _ => None,
        });
        let (ports, direct) = (ports.collect_vec(), direct.collect_vec());
        let span = |a: usize, b: usize| (self.gpu(a).y - self.gpu(b).y).abs();
        let longest = direct.iter().map(|&(a, b, ..)| span(a, b)).fold(0.0, f64::max);
        let mesh = (0.8 * longest).min(self.widths.mesh);
        let width =
            self.right + (mesh + 3.0).max(if ports.is_empty() { 0.0 } else { self.widths.switch });
        let height = self.parts.iter().map(|part| part.y + 20.0).fold(0.0, f64::max);
        let roots = self.parts.iter().filter(|part| part.parent.is_none()).collect_vec();
        let thickness = |count: u32| (1.5 * f64::from(count)).min(5.0);
        let kinds = direct.iter().map(|(.., count, link)| (*count, rate(link))).sorted().dedup();
        html! {
            div.scroll { svg.diagram.narrow[self.is_narrow()] viewBox={ "0 0 " (width) " " (height) } role="img"
                aria-label="The node's links" style={ "max-width:" ((1.15 * width).round()) "px;min-width:" ((0.85 * width).round()) "px" } {
                @for (a, b) in roots.iter().tuple_windows() {
                    path.socket d={ "M" (a.x + self.widths.hub / 2.0) " " (a.y) "V" (b.y) } {}
                }
                @for part in &self.parts { @if let Some(hub) = part.parent.map(|hub| &self.parts[hub]) {
                    path.pcie d={ "M" (hub.x + self.widths.hub) " " (hub.y) "h" (self.widths.gap / 2.0) "V" (part.y) "H" (part.x) } {}
                } }
                @for (a, b, count, link) in &direct {
                    @let (from, to) = (self.gpu(*a).y, self.gpu(*b).y);
                    // A curve gets three quarters of the way to its control points.
                    @let reach = self.right + 1.28 * mesh * span(*a, *b) / longest;
                    path.nvlink stroke-width=(thickness(*count))
                        d=(format!("M{0} {from}C{reach:.0} {from} {reach:.0} {to} {0} {to}", self.right)) {
                        title { (self.node.label(Node::Gpu(*a))) " and " (self.node.label(Node::Gpu(*b))) ": " (rate(link)) }
                    }
                }
                (self.switch(&ports))
                @for part in &self.parts { (self.part(part)) }
            } }
            p.key {
                span { svg width="26" height="10" { path.pcie d="M0 5H26" {} } "towards the CPU" }
                @if roots.len() > 1 {
                    span { svg width="26" height="10" { path.socket d="M0 5H26" {} } "between NUMA nodes" }
                }
                @if self.is_narrow() { span { "HB is a host bridge, and SW a PCIe switch" } }
                @for (count, words) in kinds {
                    span { svg width="26" height="10" { path.nvlink d="M0 5H26" stroke-width=(thickness(count)) {} } (words) }
                }
            }
        }
    }

    /// The NVSwitches, as one, and each GPU's links into them.
    fn switch(&self, ports: &[(usize, Link)]) -> Markup {
        let heights = ports.iter().map(|&(gpu, _)| self.gpu(gpu).y);
        let Some((top, bottom)) = heights.minmax().into_option() else { return html! {} };
        let (left, middle) = (self.right + self.widths.switch - 30.0, top.midpoint(bottom));
        html! {
            @for (gpu, link) in ports {
                @let (x, y) = (self.right.midpoint(left), self.gpu(*gpu).y);
                path.nvlink stroke-width="3" d={ "M" (self.right) " " (y) "H" (left) } {}
                text.small.middle x=(x) y=(y - 5.0) { (link.kind) }
                @if let Some(gbs) = link.gbps { text.small.middle x=(x) y=(y + 13.0) { (number(gbs)) " GB/s" } }
            }
            rect.switch x=(left) y=(top - 17.0) width="28" height=(bottom - top + 34.0) rx="5" {}
            text.middle.strong transform={ "translate(" (left + 10.0) " " (middle) ")rotate(90)" } {
                (if ports.len() > 1 { "NVSwitch" } else { "NVS" })
            }
        }
    }

    fn part(&self, part: &Part) -> Markup {
        let ((width, height), mut name) =
            (size(part.node, self.widths), self.node.label(part.node));
        let mut down = 0;
        let (class, detail) = match part.node {
            Node::Gpu(gpu) => {
                down = self.node.gpus[gpu].nvlink.as_ref().map_or(0, |links| links.inactive.len());
                let link = self.node.host_route(gpu).links.first().map(rate);
                ("gpu", link.map(|link| link.replace("PCIe Gen", "Gen")))
            }
            Node::Nic(nic) => {
                name.extend(self.node.nics[nic].gbps.map(|it| format!(", {:.0} Gb/s", 8.0 * it)));
                ("nic", None)
            }
            Node::Hub(hub) => match &self.node.hubs[hub] {
                hub if hub.kind == HubKind::Numa => ("cpu", None),
                hub => {
                    let mode = Some(hub.pcie.busy()).filter(|&mode| mode != PcieMode::default());
                    ("hub", mode.map(|mode| mode.to_string()))
                }
            },
            _ => ("hub", None),
        };
        let (short, detail) = match (part.node, name.rsplit_once(' ')) {
            (Node::Hub(hub), Some((_, number))) if self.is_narrow() => {
                let kind = match self.node.hubs[hub].kind {
                    HubKind::Numa => "CPU",
                    HubKind::HostBridge => "HB",
                    _ => "SW",
                };
                (kind, Some(number.into()))
            }
            _ => (&*name, detail),
        };
        // An inner `svg` clips a name that is too long for its box.
        html! { svg.(class).narrow[self.is_narrow()] x=(part.x) y=(part.y - height / 2.0) width=(width) height=(height) {
            title { (name) }
            rect x="0.5" y="0.5" width=(width - 1.0) height=(height - 1.0) rx="4" {}
            text.middle x="50%" y=(if detail.is_some() { 14.0 } else { height / 2.0 + 4.0 }) {
                (short) @if down > 0 { tspan.down { " " (counted(down, "link")) " down" } }
            }
            @if let Some(detail) = detail { text.small.middle x="50%" y=(height - 6.0) { (detail) } }
        } }
    }
}
