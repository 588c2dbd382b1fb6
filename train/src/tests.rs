//! The arithmetic, on the host: gradients, strategies, replicas and decoding.

use gpulab_collectives::algorithms::Algorithm;
use gpulab_collectives::{Communicator, Config, DataType, Spec};
use itertools::Itertools;

use crate::Strategy::{Ddp, Tensor, Zero1};
use crate::trainer::load;
use crate::{AdamW, Footprint, Precision, Settings, Shape, Strategy, Text, Trainer, Weights};

const TEXT: &[u8] =
    b"Each rank works out the gradients of its own sequences, and then all of them \
    add those up. While one bucket travels, the backward pass goes on with the next; so the links \
    and the processors are both kept busy, and only the last bucket has nothing to hide behind.";

/// No side divides evenly among 3 or 4 ranks, and the last bucket is short.
fn small(strategy: Strategy) -> Settings {
    Settings {
        shape: Shape { width: 40, depth: 2, heads: 5, context: 9 },
        batch: 7,
        strategy,
        gradients: DataType::Float,
        bucket_bytes: 30_000,
        whole_buckets: false,
        precision: Precision::Float,
        own_products: false,
        optimizer: AdamW::new(4e-3),
    }
}

fn with_trainer<T>(
    settings: Settings,
    (ranks, algorithm): (usize, Option<Algorithm>),
    work: impl FnOnce(&mut Trainer, Text) -> T,
) -> T {
    let text = Text::new(TEXT, &settings).unwrap();
    let mut communicator = Communicator::new(Config::host(ranks)).unwrap();
    let choose = |collective, data_type| {
        let suited = algorithm.into_iter().filter(|algorithm| algorithm.suits(collective));
        Ok(suited.fold(Spec::new(collective, data_type), Spec::algorithm))
    };
    let weights = Weights::random(settings.shape, 1);
    work(&mut Trainer::new(&mut communicator, &settings, &choose, weights, text).unwrap(), text)
}

/// The losses of 25 steps, and the weights after them.
fn train(settings: Settings, ranks: (usize, Option<Algorithm>)) -> (Vec<f64>, Vec<f32>) {
    with_trainer(settings, ranks, |trainer, text| {
        let losses = text.batches(2).take(25).map(|batch| trainer.step(&batch).unwrap().loss);
        let losses = losses.collect();
        assert_eq!(trainer.strays().unwrap(), [0; 0]);
        (losses, trainer.weights().unwrap().tensors.into_iter().flat_map(|t| t.1).collect())
    })
}

/// The largest difference, or NaN.
fn apart<T: Copy + Into<f64>>(a: &[T], b: &[T]) -> f64 {
    let differences = a.iter().zip_eq(b).map(|(&a, &b)| (a.into() - b.into()).abs());
    differences.max_by(f64::total_cmp).unwrap()
}

#[test]
fn every_tensor_s_gradient_matches_finite_differences() {
    for (strategy, ranks) in [(Ddp, 1), (Ddp, 2), (Tensor, 2)] {
        with_trainer(small(strategy), (ranks, None), |trainer, text| {
            // Gains of 1 and biases of 0 would hide mistakes, as would attention that is even.
            let mut random = fastrand::Rng::with_seed(3);
            let mut weights = trainer.weights().unwrap();
            let values = weights.tensors.iter_mut().flat_map(|(_, values)| values);
            values.for_each(|value| *value += 0.5 * (random.f32() - 0.5));
            load(&mut trainer.local, &weights).unwrap();
            let batch = text.batches(4).next().unwrap();
            trainer.step(&batch).unwrap();
            let gradients = trainer.gather(|layout| layout.gradients).unwrap();

            for (number, (tensor, gradient)) in gradients.tensors.iter().enumerate() {
                let sizes = gradient.iter().map(|value| value.abs());
                let steepest = sizes.position_max_by(f32::total_cmp).unwrap();
                for index in [steepest, random.usize(..gradient.len()), gradient.len() - 1] {
                    const NUDGE: f32 = 4e-3;
                    let [above, below] = [NUDGE, -NUDGE].map(|nudge| {
                        let mut nudged = weights.clone();
                        nudged.tensors[number].1[index] += nudge;
                        load(&mut trainer.local, &nudged).unwrap();
                        trainer.loss(&batch).unwrap()
                    });
                    let (slope, ours) = ((above - below) as f32 / (2.0 * NUDGE), gradient[index]);
                    let close = (slope - ours).abs() <= 3e-5 + 1e-3 * slope.abs();
                    assert!(close, "{strategy}: {}[{index}] is {ours}, not {slope}", tensor.name);
                    assert!(index != steepest || slope.abs() > 2e-3, "{} is flat", tensor.name);
                }
            }
        });
    }
}

#[test]
fn ranks_follow_one_rank_under_every_strategy_and_stay_identical() {
    let (losses, weights) = train(small(Ddp), (1, None));
    assert!(losses[24] < losses[0] - 1.5, "{losses:?}");
    let crews = [(2, None), (3, Some(Algorithm::Ring)), (5, Some(Algorithm::Tree))];
    for (strategy, local) in [Ddp, Zero1, Tensor].into_iter().cartesian_product(crews) {
        let whole_buckets = local.1 == Some(Algorithm::Tree);
        let theirs = train(Settings { whole_buckets, ..small(strategy) }, local);
        let errors = (apart(&losses, &theirs.0), apart(&weights, &theirs.1));
        assert!(errors.0 < 1e-5 && errors.1 < 1e-3, "{strategy} on {local:?}: {errors:?}");
    }
}

#[test]
fn bfloat16_gradients_round_and_no_more() {
    let (losses, _) = train(small(Ddp), (1, None));
    for strategy in [Ddp, Zero1, Tensor] {
        let settings = Settings { gradients: DataType::Bfloat16, ..small(strategy) };
        let [narrow, wide] = [settings, small(strategy)].map(|s| train(s, (3, None)).0);
        let (error, of_floats) = (apart(&losses, &narrow), apart(&losses, &wide));
        assert!(error > 4.0 * of_floats && error < 1e-2, "{strategy}: {error}, {of_floats}");
    }
}

#[test]
fn one_bit_makes_a_replica_stray() {
    with_trainer(small(Ddp), (3, None), |trainer, _| {
        let flip = trainer.local.each(|hand, replica| {
            let first = hand.read(replica.layout.weights)?[0].to_bits();
            let flipped = f32::from_bits(first ^ u32::from(replica.layout.rank == 2));
            hand.write(replica.layout.weights, &[flipped])
        });
        assert_eq!(flip.and_then(|()| trainer.strays()).unwrap(), [2]);
    });
}

#[test]
fn decoding_with_a_cache_gives_the_logits_of_a_whole_pass() {
    let [alone, split] = [1, 3].map(|ranks| {
        with_trainer(small(Tensor), (ranks, None), |trainer, _| trainer.decode(b'T', 5).unwrap())
    });
    assert!(alone.error < 1e-5 && split.error < 1e-5, "{alone:?} {split:?}");
    assert_eq!((alone.all_reduces, split.all_reduces), (0, 4));
    assert_eq!(alone.bytes, split.bytes);
    assert!(alone.bytes[0] == b'T' && alone.bytes.iter().unique().count() > 5, "{alone:?}");
}

#[test]
fn only_zero1_shards_the_optimizer_of_a_whole_model() {
    let state = |strategy, ranks| Footprint::of(&small(strategy), ranks).unwrap().optimizer_bytes;
    let whole = 8 * small(Ddp).shape.parameters();
    for ranks in 1..=7 {
        assert!((whole..whole + 64 * ranks).contains(&state(Ddp, ranks)));
        assert!((whole / ranks..=whole / ranks + 64).contains(&state(Zero1, ranks)));
    }
}

#[test]
fn a_bigram_model_knows_pairs_and_no_more() {
    let loss =
        |text: &str| Text::new(text.repeat(999).as_bytes(), &small(Ddp)).unwrap().bigram_loss();
    assert!(loss("abc") < 1e-3);
    // Half of the bytes follow an `a`, which leaves two choices.
    assert!((loss("abac") - 0.5 * 2f64.ln()).abs() < 0.02);
}
