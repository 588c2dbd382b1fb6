//! A whole step under each strategy: when gradients travel, and who updates which weights.

use std::ops::Range;

use gpulab_collectives::Collective;
use gpulab_kernels::train::{Adam, Array, Rates};

use crate::Strategy;
use crate::layout::Layout;
use crate::model::Passes;
use crate::parcel::Parcel;
use crate::program::{Exchange, Program};

/// One rank's step.
pub(crate) fn step(layout: &Layout) -> Program {
    let Layout { settings, rank, ranks, weights, gradients, .. } = *layout;
    let mut passes = Passes::forward(layout);
    if ranks == 1 || settings.strategy == Strategy::Tensor {
        passes.backward(|_, _| ());
        passes.program.begin("AdamW", None);
        passes.program.push(adam(layout, weights, gradients, 0));
        return passes.program;
    }

    // The backward pass finishes the last weights first, so buckets are cut from that end.
    let (size, sharded) = (settings.bucket(ranks), settings.strategy == Strategy::Zero1);
    let ends = (1..=weights.len()).rev().step_by(size);
    let buckets: Vec<_> = ends.map(|end| end.saturating_sub(size)..end).collect();
    let parcel = |bucket: &Range<usize>| Parcel::new(layout, gradients, bucket.clone());
    let scatters = sharded && !settings.whole_buckets;
    let collective = if scatters { Collective::ReduceScatter } else { Collective::AllReduce };
    let mut sent = Vec::new();
    passes.backward(|program, finished| {
        while let Some(bucket) = buckets.get(sent.len()).filter(|b| b.start >= finished) {
            sent.push(parcel(bucket).send(program, collective, &format!("bucket {}", sent.len())));
        }
    });

    // Each bucket is updated as soon as it is in, while later ones still travel.
    let mut program = passes.program;
    let (share, shares) = if sharded { (rank, ranks) } else { (0, 1) };
    for (number, (bucket, summed)) in buckets.iter().zip(sent).enumerate() {
        let own = share * bucket.len() / shares..(share + 1) * bucket.len() / shares;
        let array = weights.part(bucket.clone());
        program.begin(format!("AdamW bucket {number}"), Some(summed));
        let gradients = parcel(bucket).unpack(&mut program, own.clone());
        program.push(adam(layout, array.part(own), gradients, bucket.start / shares));
        if sharded {
            let gather = Exchange { collective: Collective::AllGather, ..Exchange::sum(array) };
            program.exchange(format!("bucket {number}"), gather);
        }
    }
    program
}

/// Updates `weights`, whose state starts at `state`.
fn adam(layout: &Layout, weights: Array, gradients: Array, state: usize) -> Adam {
    let [means, squares] =
        [layout.means, layout.squares].map(|all| all.part(state..state + weights.len()));
    Adam { rates: layout.input.part(0..Rates::LEN), gradients, means, squares, weights }
}
