//! A reference model of dedup, for the runs with faults in the parent module. It does not predict
//! which copy is kept, since that depends on timing. It generates input with duplicates, wrong
//! timestamps and bad records, and checks the output against these rules:
//!
//! 1. Two records are duplicates if they have the same key, and timestamps less than a window
//!    apart.
//! 2. A key may be forgotten once its duplicate's partition is a window past it.
//! 3. The scope decides which partitions are checked against each other.
//! 4. A rejected record does not keep its key until it is replayed.
//! 5. Keys of different definitions never match.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::testing::simulation::*;
use crate::topology::DedupScope;

pub(super) const WINDOW_MS: i64 = 30_000;
/// The topic and number of each input partition.
pub(super) const TOPIC_PARTITIONS: [(&str, i32); 4] =
    [("in", 0), ("in", 1), ("in", 2), ("other", 0)];

/// The value of a message. `id` is the dedup key.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct DedupEvent {
    /// The event's index among all that were sent.
    pub serial: usize,
    pub id: u64,
    /// Whether the bolt after dedup rejects the event, until its dead letter is replayed.
    pub is_bad: bool,
}

/// An event, with how it was sent.
#[derive(Clone, Copy, Debug)]
struct SentEvent {
    event: DedupEvent,
    /// The index in `TOPIC_PARTITIONS` of the event's topic and partition.
    partition_index: usize,
    /// Whether the message has a Kafka key.
    has_key: bool,
    timestamp: i64,
    /// What the timestamp would be if the producer's clock were right.
    true_time: i64,
    /// The version of dedup's key that was in force when dedup last judged the event.
    key_version: u32,
}

/// Sends events, and remembers them to check the output.
pub(super) struct DedupModel {
    world: SimWorld,
    scope: DedupScope,
    key_version: u32,
    sent: Vec<SentEvent>,
    /// For each partition, the number of records since the last with a wrong timestamp.
    since_wrong_time: [usize; TOPIC_PARTITIONS.len()],
}

impl DedupModel {
    pub fn new(world: &SimWorld, scope: DedupScope) -> Self {
        TOPIC_PARTITIONS
            .iter()
            .for_each(|&(topic, partition)| world.broker.with(topic, partition, |_| ()));
        Self {
            world: world.clone(),
            scope,
            key_version: 0,
            sent: Vec::new(),
            since_wrong_time: Default::default(),
        }
    }

    /// Notes that all events so far are committed, and that later ones get another definition of
    /// the key.
    pub fn change_key(&mut self) {
        self.key_version += 1;
    }

    /// Notes that the dead letters are replayed now, under the present definition, and accepted.
    pub fn replay_dead_letters(&mut self) {
        for dead_letter in self.sent.iter_mut().filter(|sent| sent.event.is_bad) {
            dead_letter.true_time = self.world.scheduler.wall_ms();
            dead_letter.key_version = self.key_version;
        }
    }

    /// Sends a new event, or a duplicate of a recent one. Every third id has a Kafka key, and so
    /// always goes to the same partition of a topic. Occasionally a message breaks that rule, by
    /// having or lacking a key.
    pub fn send(&mut self, true_time: i64) {
        let random = &self.world.scheduler;
        let recent = self.sent.iter().rev().nth(random.below(40) as usize).copied();
        let id = recent.map_or(self.sent.len() as u64, |recent| recent.event.id);
        let has_key = id.is_multiple_of(3);
        // The first partition gets the most records, so that backlogs are uneven.
        let partition_index = match has_key {
            true => [(id / 3 % 3) as usize, 3][random.below(2) as usize],
            false => [0, 0, 0, 1, 1, 2, 3][random.below(7) as usize],
        };
        let has_key = has_key != (random.below(8) == 0);
        let id = if random.below(2) == 0 { id } else { id + 9 * self.sent.len() as u64 };
        let has_wrong_time = self.since_wrong_time[partition_index] >= 4 && random.below(3) == 0;
        self.since_wrong_time[partition_index] =
            if has_wrong_time { 0 } else { self.since_wrong_time[partition_index] + 1 };
        let errors = [2 * WINDOW_MS, -2 * WINDOW_MS, 7_200_000, -7_200_000, 86_400_000];
        let timestamp =
            true_time + if has_wrong_time { errors[random.below(5) as usize] } else { 0 };
        let event = DedupEvent { serial: self.sent.len(), id, is_bad: random.below(8) == 0 };
        let (topic, partition) = TOPIC_PARTITIONS[partition_index];
        let message = OwnedMessage {
            topic: topic.into(),
            timestamp: Some(timestamp),
            key: has_key.then(|| id.to_string().into()),
            value: Some(serde_json::to_vec(&event).unwrap().into()),
            ..OwnedMessage::default()
        };
        self.world.broker.send(partition, message);
        let key_version = self.key_version;
        self.sent.push(SentEvent {
            event,
            partition_index,
            has_key,
            timestamp,
            true_time,
            key_version,
        });
    }

    /// Rule 3: whether two events are checked against each other.
    fn is_in_scope(&self, a: &SentEvent, b: &SentEvent) -> bool {
        match self.scope {
            DedupScope::Auto if !a.has_key && !b.has_key => {
                TOPIC_PARTITIONS[a.partition_index].0 == TOPIC_PARTITIONS[b.partition_index].0
            }
            DedupScope::Auto | DedupScope::Partition => a.partition_index == b.partition_index,
            DedupScope::Global => true,
        }
    }

    /// Whether the written event `kept` justifies dropping `sent`.
    fn accounts_for(&self, kept: &SentEvent, sent: &SentEvent) -> bool {
        // Rule 4: a bad record keeps no key until its replay, so it justifies dropping only other
        // bad records. Bad records pass dedup twice, under either definition of the key and in any
        // order.
        let is_first =
            kept.partition_index != sent.partition_index || kept.event.serial < sent.event.serial;
        let is_same_key = kept.key_version == sent.key_version;
        are_duplicates(kept, sent)
            && self.is_in_scope(sent, kept)
            && (sent.event.is_bad || !kept.event.is_bad && is_first && is_same_key)
    }

    /// Whether at most one of two events may be written. Rule 2 exempts events that were sent a
    /// window apart, and rule 5 those with different definitions of the key.
    fn must_be_deduplicated(&self, a: &SentEvent, b: &SentEvent) -> bool {
        are_duplicates(a, b)
            && self.is_in_scope(a, b)
            && (a.true_time - b.true_time).abs() < WINDOW_MS
            && a.key_version == b.key_version
    }

    /// Describes all events with an id, for a failure message.
    fn history(&self, id: u64, written: &BTreeSet<usize>) -> Vec<String> {
        let describe = |sent: &SentEvent| {
            format!("{sent:?}, written: {}", written.contains(&sent.event.serial))
        };
        self.sent.iter().filter(|sent| sent.event.id == id).map(describe).collect()
    }

    /// Asserts that no event is lost or duplicated. Call it when all input is read and the dead
    /// letters are replayed.
    pub fn check_output(&self, written: &[DedupEvent]) {
        let serials = BTreeSet::from_iter(written.iter().map(|event| event.serial));
        assert_eq!(serials.len(), written.len(), "a record is written twice");
        let kept = Vec::from_iter(serials.iter().map(|&serial| &self.sent[serial]));
        for sent in &self.sent {
            let mut others = kept.iter().filter(|other| other.event.serial != sent.event.serial);
            let fault = match serials.contains(&sent.event.serial) {
                true => others
                    .any(|other| self.must_be_deduplicated(sent, other))
                    .then_some("is doubled"),
                false => (!others.any(|other| self.accounts_for(other, sent))).then_some("is lost"),
            };
            if let Some(fault) = fault {
                panic!("{sent:?} {fault}. Its id has {:#?}", self.history(sent.event.id, &serials));
            }
        }
        assert!(
            kept.len() < self.sent.len() * 15 / 16,
            "the load has too few copies to tell anything"
        );
    }
}

/// Rule 1: whether two events are duplicates.
fn are_duplicates(a: &SentEvent, b: &SentEvent) -> bool {
    a.event.id == b.event.id && (a.timestamp - b.timestamp).abs() < WINDOW_MS
}
