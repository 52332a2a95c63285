//! `--until-end`: finds out when every partition is committed up to the end that it had at the start.
//!
//! That includes the partitions of other workers, whose commits are read from the consumer group. The
//! end of a repartition's topic is fixed later, by [`final_ends`]. A source that has no end offsets
//! reports its end when it reaches it. The worker's event loop calls this module.

use std::collections::{BTreeMap, BTreeSet};

use super::EndOffsets;
use super::running::{RunningWorker, TopicPartition};
use crate::engine::coordinator::CoordinatorEvent;
use crate::repartition::{awaits_final_ends, final_ends};

/// Compares each partition's committed offset with its end.
pub(super) struct EndTracker {
    /// The end of each partition that no commit has reached yet.
    unfinished: BTreeMap<TopicPartition, i64>,
    /// The latest committed offsets. An end may become known after the commit that reaches it.
    committed: BTreeMap<TopicPartition, i64>,
}

impl EndTracker {
    pub fn new(ends: &EndOffsets) -> Self {
        let mut unfinished = BTreeMap::new();
        for (topic, ends) in ends {
            for (partition, &end) in (0..).zip(ends) {
                unfinished.insert((topic.clone(), partition), end);
            }
        }
        Self { unfinished, committed: BTreeMap::new() }
    }

    pub fn is_all_finished(&self) -> bool {
        self.unfinished.is_empty()
    }

    /// Sets the end of a partition whose end was open.
    pub fn set_end(&mut self, key: TopicPartition, offset: i64) {
        if let Some(end) = self.unfinished.get_mut(&key) {
            *end = offset;
        }
        if let Some(&committed) = self.committed.get(&key) {
            self.note_commit(key, committed);
        }
    }

    pub fn note_commit(&mut self, key: TopicPartition, offset: i64) {
        if self.unfinished.get(&key).is_some_and(|&end| offset >= end) {
            self.unfinished.remove(&key);
        }
        self.committed.insert(key, offset);
    }
}

impl RunningWorker {
    /// Whether this worker has done all that it can for now, so that its end depends on others.
    pub(super) fn has_only_others_to_wait_for(&self) -> bool {
        self.end_tracker.is_some()
            && self.has_joined()
            && self.assigned().all(|key| self.is_over(&key) || self.is_open_repartition(&key.0))
    }

    /// Reads how far other workers have committed. A failure only delays the end.
    pub(super) async fn poll_other_workers(&mut self) {
        let resources = self.resources.clone();
        let engine = &resources.engine;
        let Some(ends) = resources.ends.as_ref().map(|ends| ends.lock().clone()) else { return };
        for (topic, ends) in ends {
            let partitions = ends.len() as i32;
            if (0..partitions).all(|partition| self.is_over(&(topic.clone(), partition))) {
                continue;
            }
            let Some(spout) = engine.topology.reader_of(&topic) else { continue };
            let source = &engine.connections[spout].source;
            let Ok(committed) = source.committed(&topic, partitions).await else { continue };

            for (partition, committed) in (0..).zip(committed) {
                if let (Some(tracker), Some(committed)) = (&mut self.end_tracker, committed) {
                    tracker.note_commit((topic.clone(), partition), committed.offset);
                }
            }
        }
    }

    /// Fixes the ends of the repartitions that have got all their input. A failure only delays that.
    pub(super) async fn fix_ends_of_repartitions(&mut self) {
        let resources = self.resources.clone();
        let engine = &resources.engine;
        let Some(all_ends) = &resources.ends else { return };
        for repartition in &engine.topology.repartitions {
            let topic = engine.topology.topic_of(repartition);
            if !self.is_open_repartition(topic) {
                continue;
            }
            let busy_topics = self.busy_topics();
            let ends = final_ends(repartition, &busy_topics, &engine.topology, &engine.connections);
            let Some(ends) = ends.await else { continue };

            all_ends.lock().insert(topic.to_owned(), ends.clone());
            for coordinator in self.coordinators_of(repartition.spout) {
                coordinator.send(CoordinatorEvent::EndsKnown);
            }
            if let Some(tracker) = &mut self.end_tracker {
                for (partition, end) in (0..).zip(ends) {
                    tracker.set_end((topic.to_owned(), partition), end);
                }
            }
        }
    }

    /// Whether a partition is committed to its end, or has stopped.
    fn is_over(&self, key: &TopicPartition) -> bool {
        let is_finished = |tracker: &EndTracker| !tracker.unfinished.contains_key(key);
        self.end_tracker.as_ref().is_some_and(is_finished) || self.stopped.contains_key(key)
    }

    /// Whether `topic` is that of a repartition whose end is not fixed yet.
    fn is_open_repartition(&self, topic: &str) -> bool {
        let Some(ends) = &self.resources.ends else { return false };
        awaits_final_ends(&self.resources.engine.topology, &ends.lock(), topic)
    }

    /// Returns the topics that may still produce output. Such a topic has a partition that no worker
    /// has committed to its end, or whose last ticks this worker has not finished. Partitions that
    /// have stopped do not count.
    fn busy_topics(&self) -> BTreeSet<String> {
        let unfinished = self.end_tracker.iter().flat_map(|tracker| tracker.unfinished.keys());
        let undrained = self.assigned().filter(|key| !self.drained.contains(key));
        let busy = unfinished.cloned().chain(undrained);
        busy.filter(|key| !self.stopped.contains_key(key)).map(|(topic, _)| topic).collect()
    }
}

#[test]
fn a_partition_is_finished_whether_its_end_or_its_last_commit_is_known_first() {
    use crate::spi::source::OPEN_END;

    let key = |partition| ("in".to_owned(), partition);
    let mut tracker = EndTracker::new(&[("in".to_owned(), vec![5, OPEN_END])].into());
    tracker.note_commit(key(0), 5);
    tracker.note_commit(key(1), 8);
    assert!(!tracker.is_all_finished());
    tracker.set_end(key(1), 8);
    assert!(tracker.is_all_finished());
}
