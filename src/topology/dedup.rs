//! A dedup as a node of the graph: its settings, and which key logs its partitions use.
//!
//! A key log is one partition of an internal topic. Each source partition appends a *claim* there for
//! each record that reaches the dedup: the hash of the record's key. The log's order decides which
//! copy is kept. The `dedup` module implements that protocol.

use std::sync::Arc;

use super::graph::{SpoutId, Topology};
use super::node::{Factory, StatefulLogic};
use crate::base::Error;
use crate::dedup::key::{KeyDefinition, KeyHash};
use crate::spi::changelog::ChangelogId;
use crate::tracking::NodeId;
use crate::tuple::batch::{Batch, Item};

/// Where a [`Dedup`](crate::Dedup) looks for duplicates of a record.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum DedupScope {
    /// A message with a Kafka key is checked within its partition, because a resent copy goes to
    /// the same partition. A message without a key is checked across all partitions of its topic.
    /// Behind a repartition, every record is checked within its partition of the repartition.
    #[default]
    Auto,
    /// Every record is checked in its own partition.
    Partition,
    /// Every record is checked across all partitions of all topics that reach the dedup.
    Global,
}

/// The settings of one dedup.
pub(crate) struct DedupSpec {
    pub hasher: Factory<dyn KeyHasher>,
    pub definition: KeyDefinition,
    /// Records with the same key are duplicates if their timestamps are less than this apart.
    pub window_ms: i64,
    pub scope: DedupScope,
}

impl DedupSpec {
    /// Returns what the dedup at `node` guarantees, as `validate` prints it.
    pub fn guarantee(&self, topology: &Topology, node: NodeId) -> String {
        let is_after_repartition = topology.repartitions_before(node).next().is_some();
        let scope = match self.scope {
            DedupScope::Global => "across all partitions and topics",
            DedupScope::Auto if !is_after_repartition => {
                "within a partition, or across a topic if there is no Kafka key"
            }
            DedupScope::Auto | DedupScope::Partition => "within a partition",
        };
        format!("drops duplicates {scope}")
    }
}

/// Computes the dedup keys of a batch, without its record type.
pub(crate) trait KeyHasher: Send {
    /// Appends the hash of each tuple's key to `hashes`, or `None` for a tuple that `needs_no_key`
    /// accepts. An element that has no key is moved from `input` to `rejected`. Stops at any other tuple whose
    /// key cannot be computed, and returns its root index and the error.
    fn hash(
        &mut self,
        input: &mut Batch,
        needs_no_key: &dyn Fn(Item) -> bool,
        hashes: &mut Vec<Option<KeyHash>>,
        rejected: &mut Vec<(Item, Error)>,
    ) -> Option<(u32, Error)>;
}

/// Identifies one key log. In a topic of key logs, partition 0 is the shared log, and partition `n +
/// 1` is source partition `n`'s own.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct KeyLogId {
    pub changelog: ChangelogId,
    pub partition: i32,
}

impl KeyLogId {
    /// Returns the source partition that owns the log, or `None` if several partitions share it.
    pub fn own_partition(&self) -> Option<i32> {
        (self.partition > 0).then(|| self.partition - 1)
    }
}

impl Topology {
    pub(crate) fn dedups(&self) -> impl Iterator<Item = (NodeId, &DedupSpec)> {
        self.stateful().filter_map(|(id, node)| match &node.logic {
            StatefulLogic::Dedup(spec) => Some((id, spec)),
            StatefulLogic::Bolt { .. } => None,
        })
    }

    /// Returns the dedups that a spout's messages reach with no repartition in between.
    pub(crate) fn dedups_of(&self, spout: SpoutId) -> impl Iterator<Item = (NodeId, &DedupSpec)> {
        self.dedups().filter(move |&(id, _)| self.is_downstream(id, self.spout_node(spout)))
    }

    /// Like [`dedups_of`](Self::dedups_of), without the dedups that a topic skips.
    pub(crate) fn dedups_of_topic(
        &self,
        spout: SpoutId,
        topic: &str,
    ) -> impl Iterator<Item = (NodeId, &DedupSpec)> {
        self.dedups_of(spout).filter(move |&(id, _)| !self.nodes[id].is_skipped_by(topic))
    }

    /// Returns whether a spout's records reach any dedup, even across a repartition.
    pub(crate) fn feeds_dedup(&self, spout: SpoutId) -> bool {
        self.dedups().any(|(id, _)| self.is_fed_by(id, self.spout_node(spout)))
    }

    /// Returns the spouts whose messages reach a node with no repartition in between.
    pub(crate) fn spouts_of(&self, node: NodeId) -> impl Iterator<Item = SpoutId> {
        (0..self.spouts.len())
            .filter(move |&spout| self.is_downstream(node, self.spout_node(spout)))
    }

    /// Returns the logs in which a partition claims a dedup's keys. If there are two, the first is
    /// for messages with Kafka keys, and the second for messages without.
    pub(crate) fn key_logs(
        &self,
        (dedup, spec): (NodeId, &DedupSpec),
        spout: SpoutId,
        topic: &Arc<str>,
        partition: i32,
    ) -> Vec<KeyLogId> {
        let dedup = &self.nodes[dedup].name;
        let of_topic = |partition| {
            let changelog = ChangelogId::Keys { topic: topic.clone(), dedup: dedup.clone() };
            KeyLogId { changelog, partition }
        };
        match spec.scope {
            DedupScope::Global => {
                let changelog = ChangelogId::GlobalKeys { dedup: dedup.clone() };
                vec![KeyLogId { changelog, partition: 0 }]
            }
            DedupScope::Auto if self.repartition_into(spout).is_none() => {
                vec![of_topic(partition + 1), of_topic(0)]
            }
            DedupScope::Auto | DedupScope::Partition => vec![of_topic(partition + 1)],
        }
    }

    /// Returns the spout whose servers store a key log that `spout` uses. All spouts of a global
    /// dedup choose the same host, and prefer a broker to a user's spout.
    pub(crate) fn key_log_host(&self, dedup: NodeId, log: &KeyLogId, spout: SpoutId) -> SpoutId {
        let is_user_code = |&spout: &SpoutId| self.spouts[spout].1.connector.is_user_code();
        match log.changelog {
            ChangelogId::GlobalKeys { .. } => {
                self.spouts_of(dedup).min_by_key(is_user_code).unwrap_or(spout)
            }
            _ => spout,
        }
    }

    /// Returns whether claims could wait for one another in a cycle.
    ///
    /// Within one log they cannot, because a claim waits only for earlier claims. But a second
    /// shared log has an order of its own, and a join makes one partition's records wait for
    /// another's.
    pub(crate) fn claims_may_deadlock(&self) -> bool {
        let shared = self.dedups().filter(|(_, spec)| spec.scope != DedupScope::Partition);
        // The dedups that are limited to some topics share no topic, so a record meets only one.
        let (for_all, for_some): (Vec<_>, Vec<_>) =
            shared.partition(|&(id, _)| self.nodes[id].topics.is_all());
        for_all.len() + for_some.len().min(1) > 1 || self.nodes.iter().any(|node| node.joins())
    }
}
