//! A tuple that is anchored to several roots travels in the tree of the earliest, its leader. The
//! others are tied to that tree: they stay open until it is safe, and share its failure.
//!
//! Roots are ordered by topic, partition and number, and only ever wait for earlier ones. So no
//! two can wait for each other.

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

/// Keeps one tuple's tree open. If it is dropped before its fate is known, that tree is replayed.
pub(crate) struct AnchorLink {
    pub partition: PartitionHandle,
    /// A batch of the one tuple.
    pub anchor: Batch,
    /// The manual bolt.
    pub via: NodeId,
    fate: AnchorOutcome,
}

#[derive(Clone)]
pub(crate) enum AnchorOutcome {
    /// It is the leader itself.
    Leads,
    Succeeded,
    /// With the failures of the leader, so that they come back together.
    Replay(u32),
    Rejected(NodeId, Error),
}

impl AnchorLink {
    pub fn new(partition: PartitionHandle, anchor: Batch, via: NodeId) -> Self {
        partition.send(PartitionEvent::Tied(anchor.clone()));
        Self { partition, anchor, via, fate: AnchorOutcome::Replay(1) }
    }

    pub fn release(mut self, fate: AnchorOutcome) {
        self.fate = fate;
    }
}

impl Drop for AnchorLink {
    fn drop(&mut self) {
        let anchor = self.anchor.clone();
        let via = self.via;
        let fate = self.fate.clone();
        self.partition.send(PartitionEvent::Untied { anchor, via, fate });
    }
}

/// Records that are anchored to the same several roots, on their way to the earliest that is still live.
pub(crate) struct MultiAnchoredTuple {
    pub port: Port,
    pub step: LineageStep,
    pub records: Arc<dyn Any + Send + Sync>,
    pub chosen: Range<u32>,
    pub first: u64,
    pub targets: Arc<[(u32, usize)]>,
    /// In the order of their roots.
    pub ties: VecDeque<AnchorLink>,
}

impl MultiAnchoredTuple {
    pub fn send(self) {
        if let Some(partition) = self.ties.front().map(|tie| tie.partition.clone()) {
            partition.send(PartitionEvent::Joint(self));
        }
    }

    /// The records as tuples in the leader's tree.
    pub fn under(&self, leader: &Batch) -> Batch {
        let item = leader.items[0];
        let lineage = Lineage {
            parent: leader.lineage.clone(),
            step: LineageStep { stage: leader.stage, output: self.port.name, ..self.step },
            parents: Parents::One(item.record),
            first: self.first,
            targets: self.targets.clone(),
        };
        Batch {
            records: self.records.clone(),
            lineage: Some(Arc::new(lineage)),
            ..leader.select(self.chosen.clone().map(|record| Item { record, ..item }).collect())
        }
    }
}
