//! The player: an all-reduce's real schedule, traced, for `player.js` to step through.

use std::f64::consts::TAU;

use anyhow::Result;
use gpulab_results::Source;
use gpulab_schedule::Collective;
use gpulab_schedule::algorithms::{Algorithm, Wiring};
use gpulab_schedule::schedule::Place;
use itertools::{Itertools, iproduct};
use maud::html;
use serde::Serialize;
use strum::VariantArray;

use super::draw;
use super::figure::{Credit, Figure};
use super::run::{Run, grouped};

const RANKS: std::ops::RangeInclusive<usize> = 3..=8;
const USUAL_RANKS: usize = 4;

/// One schedule.
#[derive(Serialize)]
struct Reel {
    algorithm: Algorithm,
    ranks: usize,
    chunks: usize,
    panels: Vec<Panel>,
    /// What arrives in each step.
    steps: Vec<Vec<Message>>,
}

/// A picture of all ranks with some of the chunks.
#[derive(Serialize)]
struct Panel {
    chunks: Vec<usize>,
    /// Where each rank stands, from 0 to 1 across and down.
    places: Vec<[f32; 2]>,
}

/// The sender, the receiver, the chunk, and how many ranks' inputs are in the chunk that is sent,
/// and in the receiver's afterwards.
#[derive(Serialize)]
struct Message(usize, usize, usize, usize, usize);

/// The player's ranks are on one node, where there is no hierarchy to see.
fn is_shown(algorithm: Algorithm) -> bool {
    algorithm.suits(Collective::AllReduce) && algorithm != Algorithm::Hierarchical
}

fn reel(algorithm: Algorithm, ranks: usize) -> Result<Reel> {
    let schedule = algorithm.schedule(Collective::AllReduce, 0, &Wiring::full(ranks))?.verify()?;
    let trace = schedule.trace(|_, chunk| (chunk, 1), |(chunk, a), (_, b)| (chunk, a + b));
    let messages = trace.moves.iter().flat_map(|it| {
        let step = &schedule.ranks[it.rank][it.lane][it.step];
        let received =
            step.from.iter().zip(&it.operands).filter_map(|(place, chunks)| match place {
                Place::Peer { rank, .. } => Some((*rank, chunks)),
                _ => None,
            });
        received.flat_map(move |(from, chunks)| {
            chunks.iter().zip(&it.result).map(move |(&(chunk, sent), &(_, held))| {
                (it.hop, Message(from, it.rank, chunk, sent, held))
            })
        })
    });
    let steps = grouped(messages).into_values().collect_vec();
    let chunks = schedule.chunks;
    let panels = match algorithm {
        Algorithm::Tree | Algorithm::Binomial | Algorithm::Collector => {
            (0..chunks).map(|chunk| tree(chunk, ranks, &steps)).collect()
        }
        _ => vec![Panel { chunks: (0..chunks).collect(), places: circle(ranks) }],
    };
    Ok(Reel { algorithm, ranks, chunks, panels, steps })
}

fn circle(ranks: usize) -> Vec<[f32; 2]> {
    let place = |rank| (TAU * rank as f64 / ranks as f64).sin_cos();
    (0..ranks)
        .map(place)
        .map(|(x, y)| [(1.0 + x) / 2.0, (1.0 - y) / 2.0].map(|it| it as f32))
        .collect()
}

/// A rank's parent is the one to which it sends its part of the sum.
fn tree(chunk: usize, ranks: usize, steps: &[Vec<Message>]) -> Panel {
    let mut parents = vec![None; ranks];
    for &Message(from, to, ..) in steps.iter().flatten().filter(|it| it.2 == chunk && it.3 < ranks)
    {
        parents[from] = Some(to);
    }
    let places = draw::places(&parents, |_| 1.0);
    let depth = places.iter().map(|&(depth, _)| depth).max().unwrap_or(0).max(1) as f64;
    let width = places.iter().map(|&(_, across)| across + 0.5).fold(1.0, f64::max);
    let place = |&(down, across): &(usize, f64)| {
        let across = if width > 1.0 { (across - 0.5) / (width - 1.0) } else { 0.5 };
        [across as f32, (down as f64 / depth) as f32]
    };
    Panel { chunks: vec![chunk], places: places.iter().map(place).collect() }
}

pub fn figure(runs: &[Run]) -> Result<Figure> {
    let algorithms = Algorithm::VARIANTS.iter().copied().filter(|&it| is_shown(it));
    let reels =
        iproduct!(algorithms.clone(), RANKS).map(|(algorithm, ranks)| reel(algorithm, ranks));
    let reels: Vec<_> = reels.try_collect()?;
    let rows = runs.iter().flat_map(|run| &run.file.results);
    let usual = rows.filter_map(|row| row.ranks).find(|ranks| RANKS.contains(ranks));
    let usual = usual.unwrap_or(USUAL_RANKS);
    // Without `autocomplete`, the browser's Back restores the menus and not the picture.
    let body = html! { div.player data-reels=(serde_json::to_string(&reels)?) {
        div.controls {
            label { "Algorithm " select name="algorithm" autocomplete="off" {
                @for algorithm in algorithms { option { (algorithm) } }
            } }
            label { "Ranks " select name="ranks" autocomplete="off" {
                @for ranks in RANKS { option selected[ranks == usual] { (ranks) } }
            } }
            span {
                button name="back" { "Back" } button name="play" { "Play" } button name="next" { "Next" }
            }
            input type="range" name="step" min="0" value="0" autocomplete="off" aria-label="Step";
        }
        p.story aria-live="polite" {}
        div.stage {}
        noscript { "The player needs JavaScript. The command below prints the same steps." }
    } };
    let meaning =
        "traced from the schedule that gpulab verifies, and runs where all pairs are linked";
    let command = format!("gpulab schedule show all-reduce --algo ring --ranks {usual}");
    let credit = Credit::new(Source::Model, meaning, Some(command));
    let note = "Each rank's buffer is cut into lettered chunks. A chunk fills up as the ranks' inputs \
                are added into it, and turns dark once it holds them all. Arrows show the next step.";
    Ok(Figure::new("An all-reduce, chunk by chunk", body, credit).noting([note]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_reel_ends_with_every_chunk_whole_on_every_rank() -> Result<()> {
        for (&algorithm, ranks) in
            iproduct!(Algorithm::VARIANTS.iter().filter(|&&it| is_shown(it)), RANKS)
        {
            let reel = reel(algorithm, ranks)?;
            let mut held = vec![vec![1; reel.chunks]; ranks];
            for &Message(_, to, chunk, _, after) in reel.steps.iter().flatten() {
                held[to][chunk] = after;
            }
            assert_eq!(held, vec![vec![ranks; reel.chunks]; ranks], "{algorithm} on {ranks}");
            for panel in reel.panels {
                assert!(
                    panel.places.iter().map(|it| it.map(f32::to_bits)).all_unique(),
                    "{algorithm}"
                );
            }
        }
        assert_eq!(reel(Algorithm::Ring, 8)?.steps.len(), 14);
        Ok(())
    }
}
