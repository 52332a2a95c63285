//! [`Topology`]: the finished graph, and the questions that the engine and the commands ask about
//! it.
//!
//! Nodes are identified by their index. A repartition splits the graph, because its topic is read by
//! a spout of its own. So "downstream" in this file never crosses a repartition, and `repartitions`
//! has the queries that do. Here, only `repeats` looks across.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::node::{Node, NodeKind, NodeRole, StatefulNode};
use super::repartitions::RepartitionSpec;
use crate::api::metrics::Metrics;
use crate::api::{Context, OnOldRecord, Placement, RunMode, TaskIdentity};
use crate::base::Clock;
use crate::records::fields::FieldRules;
use crate::spi::source::{Connector, SpoutSpec};
use crate::tracking::NodeId;

/// An index into [`Topology::spouts`]. It differs from the spout's `NodeId`.
pub(crate) type SpoutId = usize;

/// A checked graph of spouts, bolts and sinks, ready to run. Create one with [`Topology::builder`].
pub struct Topology {
    /// The name from which the consumer group, the ledger and the internal topics are named. For a
    /// renamed job, this is its original name.
    pub(crate) name: String,
    /// The name to show, if the setting `renamed_from` has put an earlier name into `name`.
    pub(crate) new_name: Option<String>,
    /// The node and the settings of each spout.
    pub(crate) spouts: Vec<(NodeId, SpoutSpec)>,
    /// All nodes, each after its inputs.
    pub(crate) nodes: Vec<Node>,
    pub(crate) repartitions: Vec<RepartitionSpec>,
    pub(crate) metrics: Arc<Metrics>,
    pub(crate) tap_serializers: super::TapSerializers,
    /// The field rules of the settings file that the topology was built from.
    pub(crate) rules: Arc<FieldRules>,
}

impl Topology {
    /// Returns the node of a spout.
    pub(crate) fn spout_node(&self, spout: SpoutId) -> NodeId {
        let (node, _) = self.spouts[spout];
        node
    }

    pub(crate) fn context(&self, mode: RunMode, clock: Clock) -> Context {
        Context::new(&self.name, self.metrics.clone(), mode, clock)
    }

    /// Returns the identity of a node's first task.
    pub(crate) fn task_identity(&self, node: NodeId) -> TaskIdentity {
        let Node { name, grouping, .. } = &self.nodes[node];
        let tasks = grouping.as_ref().map_or(1, |grouping| grouping.tasks);
        TaskIdentity { node, name: name.clone(), task: 0, tasks, ..TaskIdentity::default() }
    }

    pub(crate) fn find(&self, name: &str) -> Option<NodeId> {
        self.nodes.iter().position(|node| &*node.name == name)
    }

    /// Returns the spouts that read a broker's topics, to which `produce`, local mode and tests can
    /// send input.
    pub(crate) fn input_spouts(&self) -> impl Iterator<Item = (SpoutId, &dyn Connector)> {
        let connectors = self.spouts.iter().map(|(_, spout)| &*spout.connector);
        connectors.enumerate().filter(|&(spout, connector)| {
            !connector.is_user_code() && self.repartition_into(spout).is_none()
        })
    }

    /// Returns the name that reports, metrics and `submit` use.
    pub(crate) fn shown_name(&self) -> &str {
        self.new_name.as_ref().unwrap_or(&self.name)
    }

    /// Returns the spouts that read external input and store their offsets.
    pub(crate) fn resuming_spouts(&self) -> impl Iterator<Item = SpoutId> {
        let resumes =
            |&spout: &SpoutId| self.repartition_into(spout).is_none() && !self.is_transient(spout);
        (0..self.spouts.len()).filter(resumes)
    }

    pub(crate) fn has_user_spout(&self) -> bool {
        self.spouts.iter().any(|(_, spout)| spout.connector.is_user_code())
    }

    /// Returns the first spout that would read a topic.
    pub(crate) fn reader_of(&self, topic: &str) -> Option<SpoutId> {
        self.spouts.iter().position(|(_, spout)| spout.connector.reads(topic))
    }

    /// Returns the stateful nodes, in the order of the stages that they start.
    pub(crate) fn stateful(&self) -> impl Iterator<Item = (NodeId, &StatefulNode)> {
        self.nodes.iter().enumerate().filter_map(|(id, node)| match &node.kind {
            NodeKind::Stateful(stateful) => Some((id, stateful)),
            _ => None,
        })
    }

    /// Returns the stages in which tuples from a spout reach a node. A stage is the tuple trees that
    /// start at the spout (stage 0), or at one stateful node's output.
    pub(crate) fn stages_at(&self, node: NodeId, spout: SpoutId) -> BTreeSet<usize> {
        let origins = self.nodes[node].origins.iter();
        let reached = origins.filter(|&&origin| self.is_downstream(origin, self.spout_node(spout)));
        let stage = |&origin: &NodeId| match &self.nodes[origin].kind {
            NodeKind::Stateful(stateful) => stateful.stage,
            _ => 0,
        };
        reached.map(stage).collect()
    }

    /// Returns whether a spout feeds a bolt with state, or a dedup.
    pub(crate) fn has_state(&self, spout: SpoutId) -> bool {
        self.has_changelog(spout) || self.dedups_of(spout).next().is_some()
    }

    /// Like [`has_state`](Self::has_state), for one topic of the spout.
    pub(crate) fn has_state_of_topic(&self, spout: SpoutId, topic: &str) -> bool {
        self.has_changelog(spout) || self.dedups_of_topic(spout, topic).next().is_some()
    }

    /// Returns whether a spout feeds bolts that keep their state in its topics' changelogs.
    pub(crate) fn has_changelog(&self, spout: SpoutId) -> bool {
        self.stateful().any(|(id, bolt)| {
            matches!(bolt.role, NodeRole::Keyed | NodeRole::RepartitionFilter)
                && self.is_downstream(id, self.spout_node(spout))
        })
    }

    /// Returns whether the sender of each message waits for it to be done, as an HTTP client does.
    pub(crate) fn has_waiting_senders(&self, spout: SpoutId) -> bool {
        self.spouts[spout].1.connector.spout_options().placement == Placement::EveryWorker
    }

    /// Returns the name of the spout whose requests a node works on, if that spout answers both
    /// results and rejects itself, as a DRPC function does.
    pub(super) fn answering_spout(&self, node: NodeId) -> Option<&str> {
        let spout = (0..self.spouts.len()).find(|&spout| {
            let (spout_node, spec) = &self.spouts[spout];
            self.has_waiting_senders(spout)
                && spec.connector.spout_options().takes_rejects
                && self.is_downstream(node, *spout_node)
        })?;
        Some(&self.nodes[self.spout_node(spout)].name)
    }

    /// Returns whether a spout leaves no offsets, state or files that another worker would have to
    /// resume from.
    pub(crate) fn is_transient(&self, spout: SpoutId) -> bool {
        let feeds_two_phase_sink =
            || self.two_phase_sinks().any(|(id, _)| self.is_downstream(id, self.spout_node(spout)));
        self.has_waiting_senders(spout) && !self.has_state(spout) && !feeds_two_phase_sink()
    }

    /// Returns a spout that limits the topology to one worker.
    pub(super) fn single_worker_spout(&self) -> Option<SpoutId> {
        (0..self.spouts.len()).find(|&spout| {
            let connector = &self.spouts[spout].1.connector;
            connector.is_user_code()
                && connector.spout_options().placement != Placement::FailsOver
                && !self.is_transient(spout)
        })
    }

    /// Returns whether `node` is `from`, or is fed by `from` with no repartition in between.
    pub(crate) fn is_downstream(&self, node: NodeId, from: NodeId) -> bool {
        self.nodes[node].upstream.contains(&from)
    }

    /// Returns the node itself and every node that feeds it, with no repartition in between.
    pub(crate) fn upstream(&self, node: NodeId) -> impl Iterator<Item = &Node> {
        self.nodes[node].upstream.iter().map(|&id| &self.nodes[id])
    }

    /// Returns whether the tuples of one root can reach any node of this topology in a different
    /// order than they were emitted in.
    pub(crate) fn can_reorder(&self) -> bool {
        self.nodes.iter().any(|node| {
            let waits = matches!(node.kind, NodeKind::Async(_) | NodeKind::Manual(_));
            waits || node.grouping.is_some() || node.inputs.len() > 1
        })
    }

    /// Returns the slot count of the spout that balances by load. At most one spout does. A slot is a
    /// group of input partitions that the consumer group assigns as one.
    pub(crate) fn slots(&self) -> Option<u32> {
        self.spouts.iter().find_map(|(_, spout)| spout.connector.slots())
    }

    /// Returns the reason why the topology must not run on several workers, if there is one.
    pub(crate) fn needs_one_worker(&self) -> Option<String> {
        if let Some(spout) = self.single_worker_spout() {
            let why =
                if self.has_waiting_senders(spout) { "feeds files or state, and so " } else { "" };
            return Some(format!(
                "the spout `{}` {why}is read by one worker",
                self.nodes[self.spout_node(spout)].name
            ));
        }
        self.nodes.iter().enumerate().find_map(|(id, node)| {
            if matches!(&node.kind, NodeKind::Sink(sink) if sink.options().needs_one_worker) {
                return Some(format!(
                    "the sink `{}` must get the tuples of all partitions",
                    node.name
                ));
            }
            let grouping = node.grouping.as_ref()?;
            if !grouping.needs_one_worker || self.answering_spout(id).is_some() {
                return None;
            }
            Some(format!(
                "the {} grouping of `{}` holds only within one worker, and has no `.per_worker()`",
                grouping.name, node.name
            ))
        })
    }

    /// Returns the sinks in which the highest write timestamp wins.
    pub(crate) fn timestamped_sinks(&self) -> impl Iterator<Item = &Node> {
        self.nodes.iter().filter(|node| match &node.kind {
            NodeKind::Sink(sink) => {
                sink.options().on_old_record == OnOldRecord::KeepsHighestTimestamp
            }
            _ => false,
        })
    }

    pub(crate) fn is_renamed(&self) -> bool {
        self.shown_name() != self.name
    }

    /// Returns the reason why a node may receive a record twice, even if it waits for sealed trees as
    /// file sinks and stateful bolts do. `None` means exactly once for such a node. A sink without
    /// two-phase commit may repeat writes in any case.
    pub(crate) fn why_repeats(&self, node: NodeId) -> Option<String> {
        let mut queues = self.spouts.iter().filter(|(_, spout)| !spout.has_positions);
        if let Some((queue, _)) = queues.find(|(id, _)| self.is_downstream(node, *id)) {
            return Some(format!("`{}` has no positions", self.nodes[*queue].name));
        }
        for repartition in self.repartitions_before(node) {
            if let Some(why) = self.why_repeats(repartition.sender) {
                return Some(why);
            }
        }
        let joiner = self.upstream(node).find(|node| node.joins())?;
        Some(format!("`{}` may anchor to several messages", joiner.name))
    }
}
