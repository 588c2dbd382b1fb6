//! Each node, as a diagram and as the matrix of its paths.

mod diagram;

use gpulab_results::view::{CEILINGS, WIDEST_MATRIX};
use gpulab_results::{Source, view};
use gpulab_topology::{Node, NvLinkPath, Origin, Path, Topology};
use itertools::Itertools;
use maud::{Markup, html};

use self::diagram::{Diagram, Widths};
use super::draw::{self, Cell, number};
use super::figure::{Credit, Figure};
use super::run::Run;

const MOST_DRAWN: usize = 72;

const WORDS: &str = "NV# is that many NVLinks; PIX and PXB cross one PCIe switch or several, PHB a \
                     host bridge, NODE two of them, and SYS the link between NUMA nodes.";

/// Each node once, however many files hold it.
pub fn figures(runs: &[Run]) -> Vec<Figure> {
    let figure = |(run, node, body): (&Run, &Result<Topology, String>, Markup)| {
        let title = run.hardware().unwrap_or_else(|| "The node".into());
        let mut credit =
            Credit { about: vec![format!("from {}", run.file.name)], ..Credit::of(run, &[]) };
        credit.sources.extend(node.as_ref().ok().map(source));
        Figure::new(title, body, credit).noting(node.iter().flat_map(caveats))
    };
    let drawn = runs.iter().filter_map(|run| {
        let node = run.node.as_ref()?;
        let unread = |why| html! { p { "It cannot be drawn: " (why) } };
        Some((run, node, node.as_ref().map_or_else(unread, pictures)))
    });
    drawn.unique_by(|(run, _, body)| (run.hardware(), body.0.clone())).map(figure).collect()
}

/// What the picture must not be taken to say.
fn caveats(node: &Topology) -> impl Iterator<Item = &'static str> {
    let mut pairs = (0..node.gpus.len()).tuple_combinations();
    let unknown = pairs.any(|(a, b)| node.nvlink(a, b) == NvLinkPath::Unknown);
    let tree = match node.origin {
        Origin::Matrix => Some("The PCIe tree is drawn as far as a matrix shows it."),
        Origin::NvlinkStatus => Some("The source says nothing of the PCIe tree."),
        _ => node.virtual_machine.then_some("The PCIe tree is as the virtual machine shows it."),
    };
    let unknown = unknown.then_some("There may be NVLinks that the source does not show.");
    [Some(CEILINGS), tree, unknown].into_iter().flatten()
}

fn source(node: &Topology) -> (Source, String) {
    let source = match node.origin {
        Origin::Probe => Source::Gpu,
        Origin::Preset => Source::Model,
        _ => Source::Imported,
    };
    (source, view::heading(node).trim_end_matches('.').into())
}

fn pictures(node: &Topology) -> Markup {
    let gpus = node.gpus.len();
    html! { div.node {
        @if gpus > MOST_DRAWN { p { "A node of more than " (MOST_DRAWN) " GPUs is not drawn." } }
        @else {
            div.roomy { (Diagram::new(node, Widths::WIDE).draw()) }
            div.cramped { (Diagram::new(node, Widths::NARROW).draw()) }
        }
        @if (2..=WIDEST_MATRIX).contains(&gpus) { div { (matrix(node)) p.note { (WORDS) } } }
    } }
}

fn matrix(node: &Topology) -> Markup {
    let gpus = 0..node.gpus.len();
    let names = gpus.clone().map(|gpu| node.label(Node::Gpu(gpu))).collect_vec();
    let pairs = gpus.clone().cartesian_product(gpus.clone());
    let most = pairs.filter_map(|(a, b)| node.ceiling(a, b)).fold(0.0, f64::max);
    let cell = |a: usize, b: usize| match node.paths[a][b] {
        Path::Same => Cell::default(),
        path => {
            let rate = node.ceiling(a, b);
            let (below, shade) = (rate.map(number), rate.map(|rate| rate / most));
            Cell { text: path.to_string(), below, shade, failed: false }
        }
    };
    let row = |a: usize| (names[a].clone(), gpus.clone().map(|b| cell(a, b)).collect());
    draw::heat(&names, gpus.clone().map(row).collect(), &format!("{} GB/s", number(most)))
}
