//! The bolt instances that belong to one partition.
//!
//! Unless a bolt is async or behind a grouping, each partition task has its own instance of the bolt
//! and calls it directly. The dispatcher calls basic and manual bolts, and `stateful` calls stateful
//! bolts and dedups. The operators that wrap the bolts catch their panics.

use std::sync::Arc;

use super::claims::KeyClaimer;
use super::{PartitionEvent, PartitionHandle, PartitionStart};
use crate::api::TaskIdentity;
use crate::engine::Engine;
use crate::engine::key_logs::PartitionSessions;
use crate::engine::runners::manual::ManualBoltRunner;
use crate::topology::operator::Operator;
use crate::topology::stateful::StatefulOperator;
use crate::topology::{NodeKind, StatefulLogic};
use crate::tracking::NodeId;

/// What a partition task runs for one node.
pub(super) enum PartitionBolt {
    /// The task runs nothing for a spout, a sink, an async bolt, a bolt behind a grouping, or a node
    /// that the partition's records do not reach.
    None,
    /// A basic bolt, or the encoder of a two-phase sink or a repartition.
    Basic(Box<dyn Operator>),
    Stateful(Box<dyn StatefulOperator>),
    Dedup(Box<KeyClaimer>),
    Manual(Box<ManualBoltRunner>),
}

impl PartitionBolt {
    /// Builds the partition's instance of a node. A dedup takes its sessions out of `sessions`.
    pub fn new(
        engine: &Arc<Engine>,
        node: NodeId,
        handle: &PartitionHandle,
        start: &PartitionStart,
        sessions: &mut PartitionSessions,
    ) -> Self {
        let context = engine.context.for_task(TaskIdentity {
            partition: Some((start.log.topic.clone(), start.log.partition)),
            seeks: start.position.checkpoint.seeks,
            ..engine.topology.task_identity(node)
        });
        match &engine.topology.nodes[node].kind {
            NodeKind::Bolt(bolt) | NodeKind::Repartition(bolt) => Self::Basic(bolt(context)),
            NodeKind::TwoPhaseSink(sink) => Self::Basic((sink.encoder)(context)),
            NodeKind::Stateful(bolt) => match &bolt.logic {
                StatefulLogic::Bolt { operator, .. } => Self::Stateful(operator(context)),
                StatefulLogic::Dedup(spec) => {
                    let openings = sessions.by_dedup.remove(&node).unwrap_or_default();
                    Self::Dedup(Box::new(KeyClaimer::new(node, spec, context, openings)))
                }
            },
            NodeKind::Manual(bolt) => {
                let handle = handle.clone();
                let wake = move || handle.send(PartitionEvent::ManualBoltAcked);
                Self::Manual(Box::new(ManualBoltRunner::new(engine, bolt, context, wake)))
            }
            NodeKind::Spout | NodeKind::Sink(_) | NodeKind::Async(_) => Self::None,
        }
    }
}

/// One partition's instance of each bolt.
pub(super) struct PartitionBolts {
    /// Indexed by [`NodeId`].
    pub by_node: Vec<PartitionBolt>,
    /// The nodes that have a [`PartitionBolt::Dedup`].
    dedups: Vec<NodeId>,
}

impl PartitionBolts {
    pub fn new(by_node: Vec<PartitionBolt>) -> Self {
        let is_dedup = |&node: &NodeId| matches!(by_node[node], PartitionBolt::Dedup(_));
        let dedups = (0..by_node.len()).filter(is_dedup).collect();
        Self { by_node, dedups }
    }

    /// Opens the bolts, in the order of their nodes.
    pub fn open(&mut self, engine: &Engine, handle: &PartitionHandle) {
        for (node, bolt) in self.by_node.iter_mut().enumerate() {
            match bolt {
                PartitionBolt::None => {}
                PartitionBolt::Basic(bolt) => engine.open(node, bolt.lifecycle()),
                PartitionBolt::Stateful(bolt) => engine.open(node, bolt.lifecycle()),
                PartitionBolt::Dedup(claimer) => claimer.open(handle),
                PartitionBolt::Manual(runner) => runner.open(),
            }
        }
    }

    /// Closes the bolts. An error stops the worker.
    pub fn close(&mut self, engine: &Engine) {
        for (node, bolt) in self.by_node.iter_mut().enumerate() {
            match bolt {
                PartitionBolt::None | PartitionBolt::Dedup(_) => {}
                PartitionBolt::Basic(bolt) => engine.fail_at(node, bolt.lifecycle().close()),
                PartitionBolt::Stateful(bolt) => engine.fail_at(node, bolt.lifecycle().close()),
                PartitionBolt::Manual(runner) => runner.close(),
            }
        }
    }

    pub fn manual_bolts(&mut self) -> impl Iterator<Item = &mut ManualBoltRunner> {
        self.by_node.iter_mut().filter_map(|bolt| match bolt {
            PartitionBolt::Manual(runner) => Some(&mut **runner),
            _ => None,
        })
    }

    /// Returns the claimer of `node`, if that node is a dedup that the partition reaches.
    pub fn claimer(&mut self, node: NodeId) -> Option<&mut KeyClaimer> {
        match &mut self.by_node[node] {
            PartitionBolt::Dedup(claimer) => Some(claimer),
            _ => None,
        }
    }

    fn claimers(&self) -> impl Iterator<Item = &KeyClaimer> {
        self.dedups.iter().filter_map(|&node| match &self.by_node[node] {
            PartitionBolt::Dedup(claimer) => Some(&**claimer),
            _ => None,
        })
    }

    /// Returns whether a dedup is still loading its keys. Nothing is settled meanwhile.
    pub fn is_loading_keys(&self) -> bool {
        !self.claimers().all(KeyClaimer::is_open)
    }

    /// Returns the first root whose resolutions are not yet durable in every key log. A resolution
    /// says whether a record has kept its dedup key (see `claims`). Without a dedup, returns
    /// `u64::MAX`.
    pub fn first_unresolved_root(&self) -> u64 {
        self.claimers().map(|claimer| claimer.verdicts.durable_root()).fold(u64::MAX, u64::min)
    }

    /// Tells the key logs that the partition has settled all that it had when the task began.
    pub fn note_caught_up(&mut self) {
        for &node in &self.dedups {
            if let PartitionBolt::Dedup(claimer) = &mut self.by_node[node] {
                claimer.note_caught_up();
            }
        }
    }
}
