//! Lets a manual bolt anchor one tuple to several roots, as a join does. A root is the source message
//! or tick from which a tuple tree grows.
//!
//! The tuple travels in the tree of its earliest root, the *leader*. Each other root is kept open by
//! an [`AnchorLink`] until no tuple of the leader's tree can fail, and shares that tree's failure.
//! `runners::manual` creates the links, and the leader's partition task releases them. The exception
//! is an anchor of another partition, if the bolt feeds a two-phase sink or a repartition: the
//! leader's coordinator releases that link, once the leader is in its pending commit.
//!
//! Roots are ordered by topic, partition and root number, and only ever wait for earlier roots. So
//! no two roots can wait for each other.

use std::any::Any;
use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use super::partition::{PartitionEvent, PartitionHandle};
use crate::base::Error;
use crate::tracking::NodeId;
use crate::tuple::batch::{Batch, Item};
use crate::tuple::emitted::Port;
use crate::tuple::lineage::{Lineage, LineageStep, Parents};

/// Keeps the tree of one anchor open. If the link is dropped without [`release`](Self::release), as
/// when the leader's partition is revoked, the anchor's tree is replayed.
pub(crate) struct AnchorLink {
    /// The task that tracks the anchor's tree.
    pub partition: PartitionHandle,
    /// The anchor, as a batch of one tuple.
    pub anchor: Batch,
    /// The manual bolt that anchored its output to this tuple.
    pub bolt: NodeId,
    /// What the task is told when the link is dropped.
    outcome: AnchorOutcome,
}

/// What became of a multi-anchored tuple, as it concerns one of its anchors.
#[derive(Clone)]
pub(crate) enum AnchorOutcome {
    /// This anchor is the leader, so the tuple has joined its tree.
    Leader,
    /// No tuple of the leader's tree can fail any more, so the anchor is acked.
    Succeeded,
    /// The anchor is replayed. `failures` is the leader's count, so that both have the same back-off.
    Replay { failures: u32 },
    /// This node rejected the tuple, so the anchor's root gets a dead letter too.
    Rejected(NodeId, Error),
}

impl AnchorLink {
    /// Creates a link, and has the anchor's task keep the tree open.
    pub fn new(partition: PartitionHandle, anchor: Batch, bolt: NodeId) -> Self {
        partition.send(PartitionEvent::LinkCreated(anchor.clone()));
        Self { partition, anchor, bolt, outcome: AnchorOutcome::Replay { failures: 1 } }
    }

    /// Drops the link, which sends `outcome` to the anchor's task.
    pub fn release(mut self, outcome: AnchorOutcome) {
        self.outcome = outcome;
    }
}

impl Drop for AnchorLink {
    fn drop(&mut self) {
        self.partition.send(PartitionEvent::LinkReleased {
            anchor: self.anchor.clone(),
            bolt: self.bolt,
            outcome: self.outcome.clone(),
        });
    }
}

/// Records that are anchored to the same several roots, on their way to the earliest live root.
pub(crate) struct MultiAnchoredTuple {
    /// The output on which the bolt emitted the records.
    pub port: Port,
    /// The bolt and its task, for the records' lineage.
    pub step: LineageStep,
    /// All records that one call of the bolt emitted on this output.
    pub records: Arc<dyn Any + Send + Sync>,
    /// Which of `records` have these anchors.
    pub indexes: Range<u32>,
    /// How many records the bolt had emitted before `records`.
    pub emitted_before: u64,
    /// For records that were emitted directly to a task, the record's index and that task.
    pub targets: Arc<[(u32, usize)]>,
    /// One link for each anchor, in the order of their roots.
    pub links: VecDeque<AnchorLink>,
}

impl MultiAnchoredTuple {
    /// Sends the records to the task of their earliest anchor. With no anchor left, drops them.
    pub fn send(self) {
        if let Some(partition) = self.links.front().map(|link| link.partition.clone()) {
            partition.send(PartitionEvent::MultiAnchored(self));
        }
    }

    /// Returns the records as tuples in the tree of `leader`, which is a batch of one tuple.
    pub fn in_tree_of(&self, leader: &Batch) -> Batch {
        let item = leader.items[0];
        let lineage = Lineage {
            parent: leader.lineage.clone(),
            step: LineageStep { stage: leader.stage, output: self.port.name, ..self.step },
            parents: Parents::One(item.record),
            first: self.emitted_before,
            targets: self.targets.clone(),
        };
        let items = self.indexes.clone().map(|record| Item { record, ..item }).collect();
        Batch {
            records: self.records.clone(),
            lineage: Some(Arc::new(lineage)),
            ..leader.select(items)
        }
    }
}
