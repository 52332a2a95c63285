//! A load with copies, wrong clocks and bad records, and the rules of dedup as a plain judge of its output.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::DedupScope;
use crate::local::simulation::*;

pub(super) const WINDOW_MS: i64 = 30_000;
/// Each topic with one of its partitions.
pub(super) const PLACES: [(&str, i32); 4] = [("in", 0), ("in", 1), ("in", 2), ("other", 0)];

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Event {
    /// The event's index among all that were sent.
    pub serial: usize,
    pub id: u64,
    /// Whether the bolt behind dedup rejects it.
    pub is_bad: bool,
}

#[derive(Clone, Copy, Debug)]
struct Sent {
    event: Event,
    /// The index in `PLACES` of the event's topic and partition.
    place: usize,
    has_key: bool,
    timestamp: i64,
    /// What the timestamp would be if the producer's clock were right.
    true_time: i64,
}

pub(super) struct Load {
    world: World,
    scope: DedupScope,
    sent: Vec<Sent>,
    /// By place, the records since the last stray one.
    since_stray: [usize; PLACES.len()],
}

impl Load {
    pub fn new(world: &World, scope: DedupScope) -> Self {
        PLACES.iter().for_each(|&(topic, partition)| world.broker.with(topic, partition, |_| ()));
        Self { world: world.clone(), scope, sent: Vec::new(), since_stray: Default::default() }
    }

    /// Sends a new record or a recent one again. Every third id has a Kafka key, and so one partition.
    pub fn send(&mut self, true_time: i64) {
        let dice = &self.world.scheduler;
        let recent = self.sent.iter().rev().nth(dice.below(40) as usize).copied();
        let id = recent.map_or(self.sent.len() as u64, |recent| recent.event.id);
        let has_key = id.is_multiple_of(3);
        // The first partition gets most, so that backlogs are uneven.
        let place = match has_key {
            true => [(id / 3 % 3) as usize, 3][dice.below(2) as usize],
            false => [0, 0, 0, 1, 1, 2, 3][dice.below(7) as usize],
        };
        let id = if dice.below(2) == 0 { id } else { id + 9 * self.sent.len() as u64 };
        let is_stray = self.since_stray[place] >= 4 && dice.below(3) == 0;
        self.since_stray[place] = if is_stray { 0 } else { self.since_stray[place] + 1 };
        let errors = [2 * WINDOW_MS, -2 * WINDOW_MS, 7_200_000, -7_200_000, 86_400_000];
        let timestamp = true_time + if is_stray { errors[dice.below(5) as usize] } else { 0 };
        let event = Event { serial: self.sent.len(), id, is_bad: dice.below(8) == 0 };
        let (topic, partition) = PLACES[place];
        let message = OwnedMessage {
            topic: topic.into(),
            timestamp: Some(timestamp),
            key: has_key.then(|| id.to_string().into()),
            value: Some(serde_json::to_vec(&event).unwrap().into()),
            ..OwnedMessage::default()
        };
        self.world.broker.send(partition, message);
        self.sent.push(Sent { event, place, has_key, timestamp, true_time });
    }

    /// Rules 1 and 3.
    fn are_copies(&self, a: &Sent, b: &Sent) -> bool {
        let is_in_scope = match self.scope {
            DedupScope::Auto if !a.has_key => PLACES[a.place].0 == PLACES[b.place].0,
            DedupScope::Auto | DedupScope::Partition => a.place == b.place,
            DedupScope::Global => true,
        };
        is_in_scope && a.event.id == b.event.id && (a.timestamp - b.timestamp).abs() < WINDOW_MS
    }

    fn history(&self, id: u64, written: &BTreeSet<usize>) -> Vec<String> {
        let describe =
            |sent: &Sent| format!("{sent:?}, written: {}", written.contains(&sent.event.serial));
        self.sent.iter().filter(|sent| sent.event.id == id).map(describe).collect()
    }

    /// Judges what the sink has got, once all is read.
    pub fn judge(&self, written: &[Event]) {
        let serials = BTreeSet::from_iter(written.iter().map(|event| event.serial));
        assert_eq!(serials.len(), written.len(), "a record is written twice");
        let kept = Vec::from_iter(serials.iter().map(|&serial| &self.sent[serial]));
        for sent in &self.sent {
            let is_other = |other: &&&Sent| other.event.serial != sent.event.serial;
            let mut copies =
                kept.iter().filter(is_other).filter(|other| self.are_copies(sent, other));
            if serials.contains(&sent.event.serial) {
                // Rule 2: a key may be forgotten once its copy's partition is a window past it.
                let missed =
                    copies.find(|copy| (copy.true_time - sent.true_time).abs() < WINDOW_MS);
                assert!(missed.is_none(), "both {sent:?} and {missed:?} are written");
            } else {
                // Rule 4 is in this: a bad record is never written, so it is no reason for a drop.
                let is_first = |copy: &&&Sent| {
                    copy.place != sent.place || copy.event.serial < sent.event.serial
                };
                assert!(
                    sent.event.is_bad || copies.any(|copy| is_first(&copy)),
                    "{sent:?} is lost. Its id has {:#?}",
                    self.history(sent.event.id, &serials)
                );
            }
        }
        assert!(
            kept.len() < self.sent.len() * 7 / 8,
            "the load has too few copies to tell anything"
        );
    }
}
