//! [`Test::check_crashes`]: runs a topology once without faults and many times with crashes,
//! rebalances and network faults, and compares the outputs. `repeatable_outputs` collects what is
//! compared.

use std::collections::BTreeSet;
use std::time::Duration;

use super::repeatable_outputs::{Outputs, may_differ};
use super::worker::stopped;
use super::{Driver, Partition, Test, or_panic};
use crate::base::scheduler::seeded;
use crate::base::{Error, Result};
use crate::local::network::Network;
use crate::tuple::NewMessage;

/// How many crashes or rebalances a run has while its input arrives. As many again follow after
/// that.
const FAULTS: usize = 6;
/// The limit on the scheduler steps between two faults. A worker needs about half as many to start and
/// commit once.
const STEPS: u64 = 600;

impl Test {
    /// Checks that the topology's output does not depend on crashes.
    ///
    /// Runs the input once without faults, and then once for each of `seeds` seeds, with crashes,
    /// revoked partitions, replays and lost replies. Files, tables, state and dead letters must be
    /// the same in every run, apart from how partitions interleave. They will differ if a bolt is
    /// not deterministic: if it reads the clock, uses random numbers or the order of a `HashMap`,
    /// or counts outside a stateful bolt.
    ///
    /// Output that may differ by design is not compared:
    ///
    /// - everything downstream of a tick, of a [`QueueSpout`](crate::QueueSpout), or of a manual
    ///   bolt that may join messages
    /// - everything downstream of a repartition, where the order is not fixed (what is sent into
    ///   the repartition is compared)
    /// - sinks of your own
    ///
    /// In these runs each dedup checks only within a partition, and its keys never expire.
    /// Otherwise timing would decide which partition keeps a duplicate, and when a key expires.
    ///
    /// Returns a description of each output that was compared.
    ///
    /// # Panics
    /// At the first difference. The message has the seed, and `RAINBAND_SEEDS` repeats that run.
    /// Also panics if there is nothing to compare.
    #[track_caller]
    pub fn check_crashes(
        &self,
        seeds: u64,
        input: impl IntoIterator<Item = (impl Into<Partition>, impl Into<NewMessage>)>,
    ) -> Vec<String> {
        let with_timestamp = |mut message: NewMessage| {
            message.timestamp.get_or_insert(self.epoch_ms);
            message
        };
        let input: Vec<_> =
            input.into_iter().map(|(to, sent)| (to.into(), with_timestamp(sent.into()))).collect();
        let test = Self { has_repeatable_dedup: true, ..self.clone() };
        let mut clean = test.clone().seed(self.seed.unwrap_or(0)).start();
        for (partition, message) in input.clone() {
            clean.send(partition, message);
        }
        clean.finish();
        let expected = or_panic(clean.outputs());
        let causes =
            (0..clean.topology.nodes.len()).filter_map(|id| may_differ(&clean.topology, id));
        assert!(
            !expected.is_empty(),
            "the run without faults left no file, row, state or dead letter that must be the same in every run{}",
            String::from_iter(BTreeSet::from_iter(causes).iter().map(|why| format!("; {why}")))
        );
        for seed in seeded::seeds(seeds) {
            let found = test
                .clone()
                .seed(seed)
                .start()
                .run_with_faults(&input)
                .and_then(|found| compare(&expected, &found));
            if let Err(error) = found {
                panic!("{error}\nTo repeat this run, set RAINBAND_SEEDS={seed}");
            }
        }
        expected.into_keys().collect()
    }
}

/// Fails at the first line that differs between the run without faults and a run with faults.
fn compare(clean: &Outputs, faulty: &Outputs) -> Result<()> {
    for what in clean.keys().chain(faulty.keys()) {
        let clean = clean.get(what).map_or(&[][..], Vec::as_slice);
        let faulty = faulty.get(what).map_or(&[][..], Vec::as_slice);
        let mut indexes = 0..clean.len().max(faulty.len());
        let Some(index) = indexes.find(|&index| clean.get(index) != faulty.get(index)) else {
            continue;
        };

        let expected = clean.get(index).map_or("(nothing)", String::as_str);
        let found = faulty.get(index).map_or("(nothing)", String::as_str);
        return Err(Error::fatal(format!(
            "crashes change {what}, at line {}:\n  without crashes: {expected}\n  with crashes:    {found}\n\
             An upstream bolt is not deterministic. Check whether a bolt reads the clock, uses random \
             numbers or the order of a hash map or set, or remembers something outside its `State`.",
            index + 1
        )));
    }
    Ok(())
}

impl Driver {
    /// Sends the input in parts, with a crash or a rebalance after each. Then lets a new worker
    /// finish without faults, and returns the output.
    fn run_with_faults(mut self, input: &[(Partition, NewMessage)]) -> Result<Outputs> {
        self.network.set_faulty(true);
        let mut parts = input.chunks(input.len().div_ceil(FAULTS).max(1));
        for _ in 0..2 * FAULTS {
            for (partition, message) in parts.next().into_iter().flatten().cloned() {
                self.send(partition, message);
            }
            self.run_random_steps().and_then(|()| self.crash_or_rebalance()).map_err(stopped)?;
        }
        self.network.set_faulty(false);
        self.revoked.clear();
        // Calls that timed out may still take effect, so wait until none is pending.
        self.advance(2 * Network::LONGEST_DELAY);
        self.restart();
        self.try_finish()?;
        self.outputs()
    }

    /// Runs a random number of scheduler steps, so that the next fault can fall between any two.
    fn run_random_steps(&mut self) -> Result<()> {
        let scheduler = self.runner.scheduler();
        for _ in 0..scheduler.below(STEPS) {
            if !self.runner.step() && !self.sync_assignments()? {
                if scheduler.below(20) == 0 {
                    self.ask_to_publish();
                }
                self.runner.wait(scheduler.now() + Duration::from_millis(200));
            }
        }
        Ok(())
    }

    /// Revokes a partition, assigns all revoked partitions again, or crashes the worker.
    fn crash_or_rebalance(&mut self) -> Result<()> {
        let scheduler = self.runner.scheduler();
        let held = self.held();
        let chosen = held.get(scheduler.below(held.len().max(1) as u64) as usize);
        match (scheduler.below(4), chosen) {
            (0, Some((_, topic, number))) => {
                self.revoked.insert((topic.clone(), *number));
            }
            (1, _) if !self.revoked.is_empty() => self.revoked.clear(),
            _ => self.start_worker()?,
        }
        Ok(())
    }

    /// Returns the spout, topic and number of each partition that is assigned to the worker.
    pub(super) fn held(&self) -> Vec<(usize, String, i32)> {
        let mut held = Vec::new();
        for (spout, source) in self.worker.sources.iter().enumerate() {
            for (topic, partitions) in source.assigned.iter().flatten() {
                held.extend(partitions.iter().map(|&partition| (spout, topic.clone(), partition)));
            }
        }
        held
    }
}
