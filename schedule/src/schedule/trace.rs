//! Running a verified schedule on a little data, slowly enough to watch.

use super::{Place, Verified};

/// Everything that a schedule did with some inputs.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Trace<T> {
    /// Its steps, by hop and then by rank.
    pub moves: Vec<Move<T>>,
    /// Each rank's output chunks at the end. A rank that has no output leaves them `None`.
    pub outputs: Vec<Vec<Option<T>>>,
}

/// One step, with its data.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Move<T> {
    /// The longest chain of messages that comes before it. The last hop is what textbooks give as
    /// an algorithm's number of steps.
    pub hop: usize,
    /// The rank that ran it.
    pub rank: usize,
    /// The lane there.
    pub lane: usize,
    /// Its place in that lane.
    pub step: usize,
    /// The chunks that each `from` supplied.
    pub operands: Vec<Vec<T>>,
    /// The chunks that went to each `to`.
    pub result: Vec<T>,
}

impl Verified {
    /// Runs the schedule with one `T` for each chunk, from `input(rank, chunk)`.
    pub fn trace<T: Clone>(
        &self,
        input: impl Fn(usize, usize) -> T,
        reduce: impl Fn(T, T) -> T,
    ) -> Trace<T> {
        let mut outputs = vec![vec![None; self.output_chunks()]; self.ranks.len()];
        let mut hops: Vec<_> = self.ranks.iter().map(|lanes| vec![0; lanes.len()]).collect();
        let mut moves: Vec<Move<T>> = Vec::new();
        for event in &self.events {
            let (super::At { rank, lane, step }, what) = (event.at, self.step(event.at));
            let mut received = event.senders.iter().map(|&sender| &moves[sender]);
            let hop = received.clone().map(|sent| sent.hop + 1).fold(hops[rank][lane], usize::max);
            hops[rank][lane] = hop;

            let fetch = |&place: &Place| -> Vec<T> {
                match place {
                    Place::Input(c) => (c..c + what.count).map(|c| input(rank, c)).collect(),
                    Place::Output(c) => {
                        outputs[rank][c..c + what.count].iter().flatten().cloned().collect()
                    }
                    Place::Peer { .. } => received.next().map_or(vec![], |m| m.result.clone()),
                }
            };
            let operands: Vec<_> = what.from.iter().map(fetch).collect();
            let column = |k: usize| operands.iter().map(|chunks| chunks[k].clone()).reduce(&reduce);
            let result: Vec<_> = (0..what.count).filter_map(column).collect();
            for place in &what.to {
                if let Place::Output(first) = *place {
                    for (chunk, value) in outputs[rank][first..].iter_mut().zip(&result) {
                        *chunk = Some(value.clone());
                    }
                }
            }
            moves.push(Move { hop, rank, lane, step, operands, result });
        }
        moves.sort_by_key(|step| (step.hop, step.rank, step.lane));
        Trace { moves, outputs }
    }
}
