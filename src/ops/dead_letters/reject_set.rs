//! A set of rejects, each identified by a partition, a component and an offset. `rejects` computes with
//! these sets, and the plan of each round stores the set that the round takes. A round is one replay or
//! dismissal of dead letters. Plans are stored as JSON, so the set's serialized form must not change.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::ParsedDeadLetter;
use crate::api::replay_hooks::PartitionOffset;
use crate::tracking::Offsets;

/// A set of rejects: the rejected offsets, by partition and then by component. Replay plans store
/// it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(in crate::ops) struct RejectSet(pub BTreeMap<i32, BTreeMap<String, Offsets>>);

impl RejectSet {
    /// Returns the offsets that a component has rejected in a partition, for changing them.
    pub fn of(&mut self, partition: i32, component: &str) -> &mut Offsets {
        self.0.entry(partition).or_default().entry(component.to_owned()).or_default()
    }

    /// Returns each partition and component with its offsets.
    pub fn iter(&self) -> impl Iterator<Item = (i32, &str, &Offsets)> {
        self.0.iter().flat_map(|(&partition, sets)| {
            sets.iter().map(move |(name, set)| (partition, &**name, set))
        })
    }

    pub fn insert(&mut self, component: &str, (partition, offset): PartitionOffset) {
        self.of(partition, component).add(&(offset..offset + 1).into());
    }

    pub fn add(&mut self, others: &Self) {
        others.iter().for_each(|(partition, name, set)| self.of(partition, name).add(set));
    }

    pub fn remove(&mut self, others: &Self) {
        others.iter().for_each(|(partition, name, set)| self.of(partition, name).remove(set));
    }

    /// Counts the records and the ticks. A record counts once, however many components reject it.
    pub fn count_records(&self) -> u64 {
        let mut records = BTreeMap::<i32, Offsets>::new();
        let mut ticks = 0;
        for (partition, rejecter, offsets) in self.iter() {
            if rejecter.ends_with(ParsedDeadLetter::TICK_SUFFIX) {
                ticks += offsets.count();
            } else {
                records.entry(partition).or_default().add(offsets);
            }
        }
        ticks + records.values().map(Offsets::count).sum::<u64>()
    }

    /// Whether the set has no entry for any partition.
    pub fn has_no_partitions(&self) -> bool {
        self.0.is_empty()
    }

    /// Returns the components that have rejected a record.
    pub fn components(&self, (partition, offset): PartitionOffset) -> impl Iterator<Item = &str> {
        let sets = self.0.get(&partition).into_iter().flatten();
        sets.filter(move |(_, offsets)| offsets.contains(offset)).map(|(name, _)| &**name)
    }

    pub fn has(&self, component: &str, partition_offset: PartitionOffset) -> bool {
        self.components(partition_offset).any(|known| known == component)
    }
}
