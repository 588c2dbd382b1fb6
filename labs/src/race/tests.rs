//! The harness must pass what is right, for every type and operator, and catch what is not.

use gpulab_collectives::algorithms::Algorithm;
use gpulab_collectives::{Communicator, Config, Method};
use itertools::iproduct;
use strum::VariantArray;

use super::*;

const SUM: Case = Case {
    collective: Collective::AllReduce,
    data_type: DataType::Float,
    operator: Operator::Sum,
    root: 0,
    count: 1000,
    in_place: false,
};

/// Ranks spread over all the GPUs that there are.
fn on_gpus(ranks: usize) -> Config {
    let gpus = gpulab_runtime::gpus().unwrap().len();
    Config::gpus((0..ranks).map(|rank| rank % gpus))
}

fn quick() -> Settings {
    Settings { calls: Some(2), samples: 1, ..Settings::default() }
}

fn assert_right(communicator: &mut Communicator, harness: &Harness, spec: Spec, case: Case) {
    let plan = communicator.plan(spec).unwrap();
    let (outcome, _) = harness.race(communicator, &plan, case).unwrap();
    let choice = harness.choice(&plan, case);
    assert!(matches!(outcome, Outcome::Timed(_)), "{outcome:?} for {case:?} by {choice:?}");
}

fn every_type_and_operator(mut communicator: Communicator, counts: [usize; 2]) {
    let [ordinary, registered] = [false, true].map(|registered| {
        Harness::new(&mut communicator, 8 * counts[1], Settings { registered, ..quick() }).unwrap()
    });
    let ways = [
        (Algorithm::Ring, &ordinary),
        (Algorithm::TwoShot, &ordinary),
        (Algorithm::TwoShot, &registered),
    ];
    for (&data_type, &operator) in iproduct!(DataType::VARIANTS, Operator::VARIANTS) {
        for ((algorithm, harness), count) in iproduct!(ways, counts) {
            let case = Case { data_type, operator, count, in_place: count % 2 == 1, ..SUM };
            assert_right(&mut communicator, harness, case.spec().algorithm(algorithm), case);
        }
    }
}

#[test]
fn every_type_and_operator_is_right() {
    every_type_and_operator(Communicator::new(Config::host(3)).unwrap(), [16, 301]);
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_every_type_and_operator_is_right() {
    every_type_and_operator(Communicator::new(on_gpus(5)).unwrap(), [1024, 1_000_001]);
}

/// Races a plan whose last rank writes `bits` over one element after each call.
fn corrupted(config: Config, bits: impl Fn(f32) -> f32 + Sync) -> Outcome {
    let mut communicator = Communicator::new(config).unwrap();
    let settings = Settings { calls: Some(1), graph: false, ..quick() };
    let harness = Harness::new(&mut communicator, 4000, settings).unwrap();
    let plan = communicator.plan(SUM.spec()).unwrap();
    let outcome = harness.measure(&mut communicator, SUM, &|rank, operands| {
        rank.enqueue(&plan, operands, SUM.count)?;
        let victim = harness.output.at(4 * 777);
        let value = rank.read::<f32>(victim, 1)?[0];
        rank.write(victim, &[if rank.index() == 2 { bits(value) } else { value }])
    });
    outcome.unwrap().0
}

fn corruption_is_caught(config: Config) {
    assert!(matches!(corrupted(config.clone(), |value| value), Outcome::Timed(_)));
    assert_eq!(corrupted(config.clone(), f32::next_up), Outcome::Wrong(1));
    assert_eq!(corrupted(config, |_| f32::NAN), Outcome::Wrong(1));
}

#[test]
fn one_corrupt_element_is_wrong() {
    corruption_is_caught(Config::host(3));
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_one_corrupt_element_is_wrong() {
    corruption_is_caught(on_gpus(3));
}

#[test]
fn a_call_that_writes_nothing_is_wrong_everywhere() {
    // From three ranks on, all are checked against one answer.
    for ranks in [2, 3] {
        let mut communicator = Communicator::new(Config::host(ranks)).unwrap();
        let harness = Harness::new(&mut communicator, 4000, quick()).unwrap();
        // This leaves the right answer in place, which only the poison can undo.
        assert_right(&mut communicator, &harness, SUM.spec(), SUM);
        let (outcome, _) = harness.measure(&mut communicator, SUM, &|_, _| Ok(())).unwrap();
        assert_eq!(outcome, Outcome::Wrong(ranks as u64 * 2 * 1000), "each has two slots");
    }
}

fn survives_stress(mut communicator: Communicator, count: usize, calls: usize) {
    let mut specs = vec![SUM.spec(), SUM.spec().algorithm(Algorithm::TwoShot).method(Method::Pull)];
    for algorithm in [Algorithm::OneShot, Algorithm::TwoShot] {
        specs.push(SUM.spec().algorithm(algorithm).method(Method::Staged));
    }
    for &algorithm in Algorithm::VARIANTS {
        specs.push(SUM.spec().algorithm(algorithm));
        specs.push(SUM.spec().algorithm(algorithm).method(Method::Queues));
    }
    let plans: Vec<_> = specs.into_iter().map(|spec| communicator.plan(spec).unwrap()).collect();
    assert_eq!(
        stress(&mut communicator, &plans, Case { count, ..SUM }, calls, 1, true).unwrap(),
        0
    );
}

#[test]
fn mixed_calls_out_of_step_are_right() {
    survives_stress(Communicator::new(Config::host(3)).unwrap(), 2000, 400);
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_a_hundred_thousand_mixed_calls_out_of_step_are_right() {
    survives_stress(Communicator::new(on_gpus(4)).unwrap(), 1 << 19, 100_000);
    survives_stress(Communicator::new(on_gpus(8)).unwrap(), 1 << 18, 10_000);
}

#[test]
#[ignore = "needs a GPU with 12 GiB"]
fn gpu_more_than_two_to_the_31_elements_are_right() {
    let case = Case { data_type: DataType::Int8, count: (5 << 29) + 3, ..SUM };
    let mut communicator = Communicator::new(on_gpus(2)).unwrap();
    let settings = Settings { calls: Some(1), registered: true, ..quick() };
    let harness = Harness::new(&mut communicator, case.count, settings).unwrap();
    let two_shot = case.spec().algorithm(Algorithm::TwoShot);
    for spec in
        [case.spec().algorithm(Algorithm::Ring), two_shot.clone(), two_shot.method(Method::Staged)]
    {
        assert_right(&mut communicator, &harness, spec, case);
    }
}
