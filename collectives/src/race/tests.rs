//! The harness must pass what is right, for every type and operator, and catch what is not.

use itertools::iproduct;
use strum::VariantArray;

use super::*;
use crate::algorithms::Algorithm;
use crate::tests::{emulated, on_gpus};
use crate::{Config, Method};

const SUM: Case = Case {
    collective: Collective::AllReduce,
    data_type: DataType::Float,
    operator: Operator::Sum,
    root: 0,
    count: 1000,
    in_place: false,
};

fn quick() -> Settings {
    Settings { calls: Some(2), samples: 1, ..Settings::default() }
}

fn assert_right(communicator: &mut Communicator, track: &Track, spec: Spec, case: Case) {
    let plan = communicator.plan(spec).unwrap();
    let contender = track.contender(communicator, &plan);
    let (outcome, choice) = (contender.race(case).unwrap(), contender.choice(case));
    assert!(matches!(outcome, Outcome::Timed(_)), "{outcome:?} for {case:?} by {choice:?}");
}

fn every_type_and_operator(mut communicator: Communicator, counts: [usize; 2]) {
    let [ordinary, registered] = [false, true].map(|registered| {
        Track::new(&mut communicator, 8 * counts[1], Settings { registered, ..quick() }).unwrap()
    });
    let ways = [
        (Algorithm::Ring, &ordinary),
        (Algorithm::TwoShot, &ordinary),
        (Algorithm::TwoShot, &registered),
    ];
    for (&data_type, &operator) in iproduct!(DataType::VARIANTS, Operator::VARIANTS) {
        for ((algorithm, track), count) in iproduct!(ways, counts) {
            let case = Case { data_type, operator, count, in_place: count % 2 == 1, ..SUM };
            assert_right(&mut communicator, track, case.spec().algorithm(algorithm), case);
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
    let track = Track::new(&mut communicator, 4000, settings).unwrap();
    let (plan, group) = (communicator.plan(SUM.spec()).unwrap(), &communicator.group);
    let outcome = track.measure(group, SUM, &|rank, operands| {
        plan.run(group, rank, operands, SUM.count)?;
        let victim = track.output.at(4 * 777);
        let value = group.read::<f32>(rank, victim, 1)?[0];
        group.write(rank, victim, &[if rank == 2 { bits(value) } else { value }])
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
        let track = Track::new(&mut communicator, 4000, quick()).unwrap();
        // This leaves the right answer in place, which only the poison can undo.
        assert_right(&mut communicator, &track, SUM.spec(), SUM);
        let (outcome, _) = track.measure(&communicator.group, SUM, &|_, _| Ok(())).unwrap();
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
    survives_stress(emulated(3), 2000, 400);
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
    let track = Track::new(&mut communicator, case.count, settings).unwrap();
    let two_shot = case.spec().algorithm(Algorithm::TwoShot);
    for spec in
        [case.spec().algorithm(Algorithm::Ring), two_shot.clone(), two_shot.method(Method::Staged)]
    {
        assert_right(&mut communicator, &track, spec, case);
    }
}
