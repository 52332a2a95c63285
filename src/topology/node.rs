//! The nodes of a topology's graph: one for each spout, bolt and sink.
//!
//! The builder creates them with their record types erased. The engine looks at a node's
//! [`NodeKind`] to decide how to run it.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::dedup::DedupSpec;
use super::grouping::Grouping;
use super::manual::ManualOperator;
use super::operator::Operator;
use super::stateful::StatefulOperator;
use super::two_phase::TwoPhaseNode;
use crate::api::Context;
use crate::base::TopicSet;
use crate::spi::AnySink;
use crate::state::local::LocalState;
use crate::state::{NoState, PartitionState};
use crate::tracking::NodeId;
use crate::tuple::emitted::Port;

/// Creates the operator for one instance of a component.
pub(crate) type Factory<T> = Arc<dyn Fn(Context) -> Box<T> + Send + Sync>;

/// One component, and its connections in the graph.
pub(crate) struct Node {
    pub name: Arc<str>,
    /// The outputs that the node subscribes to.
    pub inputs: Vec<(NodeId, Port)>,
    /// How tuples are divided among the bolt's tasks. Without a grouping, each partition has its
    /// own instance of the bolt.
    pub grouping: Option<Grouping>,
    pub outputs: Vec<NodeOutput>,
    /// The nearest spouts and stateful nodes before this node. They start the tuple trees that its
    /// inputs belong to.
    pub origins: BTreeSet<NodeId>,
    /// The node itself and every node that feeds it, with no repartition in between.
    pub upstream: BTreeSet<NodeId>,
    /// How often the bolt's `tick` is called.
    pub tick: Option<Duration>,
    /// Whether the node drops records by their age. A replay must then look up in the commit log what
    /// was dropped, because the clock has moved on.
    pub expires: bool,
    /// The topics to which the node applies. The records of others [skip it](super::topic_steps).
    pub topics: TopicSet,
    pub kind: NodeKind,
}

/// One output of a node, and the nodes that receive its tuples.
pub(crate) struct NodeOutput {
    pub port: Port,
    pub subscribers: Vec<NodeId>,
    /// Whether the output is allowed to have no subscribers.
    pub may_end: bool,
}

/// What a node is, with the type-erased code that runs it.
pub(crate) enum NodeKind {
    Spout,
    Bolt(Factory<dyn Operator>),
    Async(Box<dyn AnySink>),
    Manual(ManualNode),
    Stateful(StatefulNode),
    Sink(Box<dyn AnySink>),
    TwoPhaseSink(Box<TwoPhaseNode>),
    /// The sending end of a repartition. Its operator encodes each tuple for the topic.
    Repartition(Factory<dyn Operator>),
}

/// The node of a [`ManualBolt`](crate::ManualBolt).
pub(crate) struct ManualNode {
    pub operator: Factory<dyn ManualOperator>,
    /// Whether the bolt may anchor one output to several roots.
    pub joins: bool,
}

/// A node that buffers tuples until their tree is sealed, which means that nothing else in the tree
/// can still fail. Failures elsewhere therefore never repeat its input, which comes in offset order.
/// `Topology::repeats` lists the exceptions. Not all such nodes have state: see `NodeRole`.
pub(crate) struct StatefulNode {
    pub logic: StatefulLogic,
    /// The [stage](crate::tuple::batch::Batch::stage) that the node's output starts. The builder
    /// assigns it.
    pub stage: usize,
    /// The user's limit on the keys in each partition's state.
    pub max_keys: Option<usize>,
    pub role: NodeRole,
}

/// Creates the empty state of one partition.
pub(crate) type StateFactory =
    Arc<dyn Fn(&Arc<LocalState>) -> Box<dyn PartitionState> + Send + Sync>;

/// The code behind a [`StatefulNode`].
pub(crate) enum StatefulLogic {
    /// A bolt that works on the state of its own partition.
    Bolt { operator: Factory<dyn StatefulOperator>, state: StateFactory },
    /// A dedup, whose keys are in key logs that partitions may share.
    Dedup(DedupSpec),
}

impl StatefulNode {
    pub fn bolt(
        role: NodeRole,
        operator: Factory<dyn StatefulOperator>,
        state: StateFactory,
    ) -> Self {
        Self { logic: StatefulLogic::Bolt { operator, state }, stage: 0, max_keys: None, role }
    }

    /// Returns the empty state that a partition's changelog is restored into.
    pub fn new_state(&self, local: &Arc<LocalState>) -> Box<dyn PartitionState> {
        match &self.logic {
            StatefulLogic::Bolt { state, .. } => state(local),
            StatefulLogic::Dedup(_) => Box::new(NoState),
        }
    }
}

/// What a [`StatefulNode`] is for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum NodeRole {
    /// A [`StatefulBolt`](crate::StatefulBolt), with state by key.
    Keyed,
    /// A dedup. The records that it drops are counted as duplicates.
    Dedup,
    /// Drops the tuples that a repartition has sent twice.
    RepartitionFilter,
    /// Only waits for whole trees, and has no state.
    Gather,
}

impl NodeKind {
    /// Returns the name of the kind, as reports show it.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Spout => "spout",
            Self::Bolt(_) => "bolt",
            Self::Async(_) => "async",
            Self::Manual(_) => "manual",
            Self::Stateful(bolt) if bolt.role == NodeRole::Gather => "gather",
            Self::Stateful(_) => "stateful",
            Self::Sink(_) | Self::TwoPhaseSink(_) => "sink",
            Self::Repartition(_) => "repartition",
        }
    }
}

impl Node {
    pub fn takes_topic(&self, topic: &str) -> bool {
        match &self.kind {
            NodeKind::Sink(sink) => sink.takes_topic(topic),
            NodeKind::TwoPhaseSink(sink) => sink.spec.takes_topic(topic),
            _ => true,
        }
    }

    pub fn is_sink(&self) -> bool {
        matches!(self.kind, NodeKind::Sink(_) | NodeKind::TwoPhaseSink(_))
    }

    /// Returns whether the bolt ticks periodically, so that its output depends on the clock. A
    /// period of `Duration::MAX` asks only for the final tick.
    pub fn ticks(&self) -> bool {
        self.tick.is_some_and(|period| period != Duration::MAX)
    }

    pub fn role(&self) -> Option<NodeRole> {
        if let NodeKind::Stateful(bolt) = &self.kind { Some(bolt.role) } else { None }
    }

    pub fn is_dedup(&self) -> bool {
        self.role() == Some(NodeRole::Dedup)
    }

    /// Returns whether the node only encodes tuples, which the engine buffers and then writes.
    pub fn encodes(&self) -> bool {
        matches!(self.kind, NodeKind::TwoPhaseSink(_) | NodeKind::Repartition(_))
    }

    /// Returns whether the node may anchor one output to several roots.
    pub fn joins(&self) -> bool {
        matches!(&self.kind, NodeKind::Manual(manual) if manual.joins)
    }

    /// Returns the output with this port, and adds it if it is new.
    pub(super) fn output_mut(&mut self, port: Port) -> &mut NodeOutput {
        let existing = self.outputs.iter().position(|output| output.port == port);
        let index = existing.unwrap_or_else(|| {
            self.outputs.push(NodeOutput { port, subscribers: Vec::new(), may_end: false });
            self.outputs.len() - 1
        });
        &mut self.outputs[index]
    }
}
