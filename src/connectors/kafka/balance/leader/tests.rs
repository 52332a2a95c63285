//! Runs the leader against simulated workers, and checks how often its plans move partitions.

use std::collections::BTreeSet;

use super::*;
use crate::base::scheduler::seeded::seeds;
use crate::connectors::kafka::balance::messages::{decode, encode};

const SLOTS: i32 = 8;

/// A leader, and simulated workers that apply each plan at once.
struct SimulatedGroup {
    leader: Leader,
    plan: Option<SlotPlan>,
    ends: Vec<i64>,
    /// The lag of partition 0, in messages.
    lag: i64,
    seconds: u64,
}

impl SimulatedGroup {
    fn new(partitions: usize) -> Self {
        Self {
            leader: Leader::new(SLOTS, Duration::from_secs(60), Duration::ZERO),
            plan: None,
            ends: vec![0; partitions],
            lag: 0,
            seconds: 0,
        }
    }

    fn slots(worker: i32, workers: i32) -> BTreeSet<i32> {
        (0..SLOTS).filter(|slot| slot % workers == worker).collect()
    }

    fn held(&self, worker: i32, workers: i32) -> BTreeSet<i32> {
        self.plan
            .as_ref()
            .and_then(|plan| plan.partitions_of(&Self::slots(worker, workers)).remove("in"))
            .unwrap_or_default()
    }

    /// Simulates `seconds` of reports, and returns how many plans moved partitions.
    fn run(&mut self, seconds: u64, workers: i32, mut rate: impl FnMut(usize) -> i64) -> usize {
        let mut moves = 0;
        for _ in 0..seconds / 2 {
            self.seconds += 2;
            let now = Duration::from_secs(self.seconds);
            self.ends
                .iter_mut()
                .enumerate()
                .for_each(|(partition, end)| *end += 2 * rate(partition));
            for worker in 0..workers {
                let read = |&p: &i32| {
                    (
                        p,
                        ReportedProgress {
                            position: self.ends[p as usize] - if p == 0 { self.lag } else { 0 },
                            end: self.ends[p as usize],
                            size: Some(100),
                        },
                    )
                };
                let report = LoadReport {
                    worker: worker.to_string(),
                    slots: Self::slots(worker, workers),
                    follows: self.plan.as_ref().map_or(0, |plan| plan.number),
                    at_ms: self.seconds * 1000,
                    partitions: [(
                        "in".to_owned(),
                        self.held(worker, workers).iter().map(read).collect(),
                    )]
                    .into(),
                };
                self.leader.handle(report, now);
            }
            let topics = [("in".to_owned(), self.ends.len() as i32)].into();
            if let Some(plan) = self.leader.decide(self.plan.as_ref(), &topics, now) {
                moves += usize::from(!plan.moving.is_empty());
                self.plan = decode(&encode(&plan).unwrap()).unwrap();
            }
        }
        moves
    }
}

#[test]
fn noisy_loads_are_evened_out_once_and_again_when_a_worker_joins() {
    for seed in seeds(20) {
        let rng = &mut fastrand::Rng::with_seed(seed);
        let mut group = SimulatedGroup::new(60);
        let rates = Vec::from_iter((0..60).map(|_| 10 + (rng.f64().powi(3) * 5000.0) as i64));
        for workers in [3, 4] {
            let moves =
                group.run(3600, workers, |partition| rates[partition] * rng.i64(80..=120) / 100);
            assert!((1..=2).contains(&moves), "{moves} plans in an hour");
            let loads = (0..workers).map(|worker| {
                group.held(worker, workers).iter().map(|&p| rates[p as usize]).sum::<i64>()
            });
            let loads = Vec::from_iter(loads);
            let total = rates.iter().sum::<i64>();
            assert_eq!(loads.iter().sum::<i64>(), total, "a partition has no worker, or two");
            assert!(
                loads.iter().all(|load| load * i64::from(workers) * 100 <= total * 115),
                "{loads:?}"
            );
        }
    }
}

#[test]
fn a_new_leader_keeps_the_plan_and_new_partitions_get_a_slot() {
    let mut group = SimulatedGroup::new(8);
    group.run(60, 2, |_| 100);
    group.leader = Leader::new(SLOTS, Duration::from_secs(60), Duration::from_secs(group.seconds));
    assert_eq!(group.run(600, 2, |_| 100), 0);
    group.ends.push(0);
    group.run(2, 2, |_| 100);
    assert_eq!(group.held(0, 2).len() + group.held(1, 2).len(), 9);
}
