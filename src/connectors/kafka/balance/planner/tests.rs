//! Tests the planner on seeded random loads: quality, stability and isolation.

use fastrand::Rng;

use super::*;
use crate::base::scheduler::seeded::seeds;

const AFTER: Duration = Duration::from_secs(60);

fn skewed(rng: &mut Rng, partitions: usize, workers: usize) -> Vec<Load> {
    let skew = rng.i32(0..8);
    let crowded = rng.usize(1..=workers);
    let load = |index| Load {
        topic: index / 20,
        weight: 1000 + (rng.f64().powi(skew) * 1e7) as u64,
        lag: Duration::ZERO,
        backlog: 0,
        worker: rng.usize(..crowded),
        is_isolated: false,
    };
    (0..partitions).map(load).collect()
}

fn totals(loads: &[Load], workers: usize) -> Vec<u64> {
    let mut totals = vec![0; workers];
    loads.iter().for_each(|load| totals[load.worker] += load.weight);
    totals
}

fn busiest(loads: &[Load], workers: usize) -> u64 {
    totals(loads, workers).into_iter().max().unwrap()
}

fn moves(before: &[Load], after: &[Load]) -> usize {
    before.iter().zip(after).filter(|(before, after)| before.worker != after.worker).count()
}

/// Returns the lowest possible weight of the busiest worker, by trying every placement.
fn best_possible(weights: &[u64], totals: &mut [u64], mut best: u64) -> u64 {
    let Some((weight, rest)) = weights.split_first() else { return *totals.iter().max().unwrap() };
    for worker in 0..totals.len() {
        if totals[worker] + weight < best && !totals[..worker].contains(&totals[worker]) {
            totals[worker] += weight;
            best = best.min(best_possible(rest, totals, best));
            totals[worker] -= weight;
        }
    }
    best
}

#[test]
fn a_plan_is_near_the_best_possible_and_is_not_changed_again() {
    for seed in seeds(500) {
        let rng = &mut Rng::with_seed(seed);
        let workers = rng.usize(1..=5);
        let is_small = seed % 2 == 0;
        let partitions = if is_small { rng.usize(1..=10) } else { rng.usize(50..300) };
        let mut loads = skewed(rng, partitions, workers);
        let before = busiest(&loads, workers);
        plan(&mut loads, workers, AFTER, true);
        let weights = Vec::from_iter(loads.iter().map(|load| load.weight));
        let best = match is_small {
            true => best_possible(&weights, &mut vec![0; workers], u64::MAX),
            false => WorkerPlacement::new(&loads, workers).lower_bound,
        };
        let after = busiest(&loads, workers);
        assert!(after <= before && after * 100 <= best * 115, "{after} for {best}: {loads:?}");
        assert_eq!(plan(&mut loads, workers, AFTER, true), None);
    }
}

#[test]
fn noise_moves_nothing_and_a_change_moves_few() {
    for seed in seeds(100) {
        let rng = &mut Rng::with_seed(seed);
        let mut loads = skewed(rng, 400, 1);
        plan(&mut loads, 8, AFTER, true).unwrap();
        for _ in 0..10 {
            let noisy =
                |load: &Load| Load { weight: load.weight * rng.u64(97..=103) / 100, ..*load };
            assert_eq!(plan(&mut Vec::from_iter(loads.iter().map(noisy)), 8, AFTER, true), None);
        }
        let before = loads.clone();
        assert!(matches!(plan(&mut loads, 9, AFTER, true), Some(Reason::Evens(..))));
        assert!(moves(&before, &loads) <= 400 / 6, "{}", moves(&before, &loads));
    }
}

#[test]
fn topics_stay_together_where_they_fit() {
    let even = |load: Load| Load { weight: 1000, ..load };
    let mut loads = Vec::from_iter(skewed(&mut Rng::with_seed(0), 2000, 1).into_iter().map(even));
    plan(&mut loads, 10, AFTER, true).unwrap();
    let places = BTreeSet::from_iter(loads.iter().map(|load| (load.topic, load.worker)));
    assert!(places.len() <= 120, "100 topics are in {} places", places.len());
}

#[test]
fn a_lagging_partition_has_a_worker_to_itself_until_it_has_caught_up() {
    for seed in seeds(100) {
        let rng = &mut Rng::with_seed(seed);
        let workers = rng.usize(2..8);
        let lagging = rng.usize(..100);
        let mut loads = skewed(rng, 100, 1);
        plan(&mut loads, workers, AFTER, true);
        let home = loads[lagging].worker;
        let is_alone =
            |loads: &[Load]| loads.iter().filter(|load| load.worker == home).eq([&loads[lagging]]);
        loads.iter_mut().filter(|load| load.worker == home).for_each(|load| load.lag = AFTER * 2);
        loads[lagging].backlog = 1;
        assert_eq!(plan(&mut loads, workers, AFTER, false), Some(Reason::Isolates(lagging)));
        assert!(is_alone(&loads));

        loads.iter_mut().for_each(|load| load.lag = AFTER / 2);
        assert_eq!(plan(&mut loads, workers, AFTER, true), None);
        loads[(lagging + 1) % 100].worker = home;
        assert_eq!(plan(&mut loads, workers, AFTER, false), Some(Reason::Crowded(lagging)));
        assert!(is_alone(&loads));

        loads[lagging].lag = Duration::ZERO;
        assert_eq!(plan(&mut loads, workers, AFTER, false), Some(Reason::Returns(lagging)));
        assert!(
            busiest(&loads, workers) * 100
                <= WorkerPlacement::new(&loads, workers).lower_bound * 115
        );
        loads.iter_mut().for_each(|load| load.lag = AFTER * 2);
        assert_eq!(plan(&mut loads, workers, AFTER, true), None, "all are behind");
    }
}

/// `scripts/bench models` runs it.
#[test]
#[ignore = "it is a benchmark"]
fn model_of_fifty_thousand_partitions_on_five_hundred_workers() {
    let times = (0..20).map(|seed| {
        let mut loads = skewed(&mut Rng::with_seed(seed), 50_000, 500);
        if seed == 0 {
            loads.iter_mut().for_each(|load| load.worker = 0);
        }
        let began = std::time::Instant::now();
        plan(&mut loads, 500, AFTER, true).unwrap();
        let time = began.elapsed();
        assert!(busiest(&loads, 500) * 100 <= WorkerPlacement::new(&loads, 500).lower_bound * 115);
        time
    });
    println!("\nThe slowest of 20 plans took {:.0?}", times.max().unwrap());
}
