use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::dedup::DedupSpec;
use super::grouping::Grouping;
use super::manual::ManualOperator;
use super::operator::Operator;
use super::repartitions::RepartitionSpec;
use super::stateful::StatefulOperator;
use super::two_phase::TwoPhaseNode;
use crate::api::metrics::Metrics;
use crate::api::{Context, OnOldRecord, Placement, RunMode, TaskIdentity};
use crate::base::Clock;
use crate::records::fields::FieldRules;
use crate::spi::AnySink;
use crate::spi::source::{Connector, SpoutSpec};
use crate::state::local::LocalState;
use crate::state::{NoState, PartitionState};
use crate::tracking::NodeId;
use crate::tuple::emitted::Port;

/// A spout's index among the spouts.
pub(crate) type SpoutId = usize;

pub(crate) type Factory<T> = Arc<dyn Fn(Context) -> Box<T> + Send + Sync>;

/// Spouts, bolts and sinks, wired and checked. Make one with [`Topology::builder`].
pub struct Topology {
    /// What its group, its ledger and its internal topics are named after.
    pub(crate) name: String,
    /// The name that people see, if `renamed_from` has set another for those.
    pub(crate) new_name: Option<String>,
    pub(crate) spouts: Vec<(NodeId, SpoutSpec)>,
    /// Each comes after its inputs.
    pub(crate) nodes: Vec<Node>,
    pub(crate) repartitions: Vec<RepartitionSpec>,
    pub(crate) metrics: Arc<Metrics>,
    pub(crate) tap_serializers: super::TapSerializers,
    /// The field rules of the settings file that the topology was built from.
    pub(crate) rules: Arc<FieldRules>,
}

pub(crate) struct Node {
    pub name: Arc<str>,
    pub inputs: Vec<(NodeId, Port)>,
    /// Without one, each partition has a copy of the bolt.
    pub grouping: Option<Grouping>,
    pub outputs: Vec<NodeOutput>,
    /// The spouts and the stateful bolts that start the trees of its inputs.
    pub origins: BTreeSet<NodeId>,
    /// Itself, and all that feeds it.
    pub upstream: BTreeSet<NodeId>,
    pub tick: Option<Duration>,
    /// Whether it drops records by the clock, so that a replay has to ask the ledger.
    pub expires: bool,
    pub kind: NodeKind,
}

pub(crate) struct NodeOutput {
    pub port: Port,
    pub subscribers: Vec<NodeId>,
    /// Whether it may do without takers.
    pub may_end: bool,
}

pub(crate) enum NodeKind {
    Spout,
    Bolt(Factory<dyn Operator>),
    Async(Box<dyn AnySink>),
    Manual(ManualNode),
    Stateful(StatefulNode),
    Sink(Box<dyn AnySink>),
    TwoPhaseSink(Box<TwoPhaseNode>),
    /// The sending end of a repartition. Its operator makes parcels.
    Repartition(Factory<dyn Operator>),
}

pub(crate) struct ManualNode {
    pub operator: Factory<dyn ManualOperator>,
    /// Whether it may anchor one output to several roots.
    pub joins: bool,
}

pub(crate) struct StatefulNode {
    pub logic: StatefulLogic,
    /// The stage that its output starts.
    pub stage: usize,
    /// The limit that the user has set for each partition.
    pub max_keys: Option<usize>,
    pub role: NodeRole,
}

pub(crate) type StateFactory =
    Arc<dyn Fn(&Arc<LocalState>) -> Box<dyn PartitionState> + Send + Sync>;

pub(crate) enum StatefulLogic {
    /// A bolt that acts on the state of its own partition.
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

    /// The empty state that the partition's changelog is restored into.
    pub fn new_state(&self, local: &Arc<LocalState>) -> Box<dyn PartitionState> {
        match &self.logic {
            StatefulLogic::Bolt { state, .. } => state(local),
            StatefulLogic::Dedup(_) => Box::new(NoState),
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum NodeRole {
    Keyed,
    /// What it drops counts as duplicates.
    Dedup,
    /// It drops what a repartition has sent twice.
    RepartitionFilter,
    /// It only waits for whole trees, and has no state.
    Gather,
}

impl NodeKind {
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

    /// Whether the clock has a part in what it emits.
    pub fn ticks(&self) -> bool {
        self.tick.is_some_and(|period| period != Duration::MAX)
    }

    pub fn role(&self) -> Option<NodeRole> {
        if let NodeKind::Stateful(bolt) = &self.kind { Some(bolt.role) } else { None }
    }

    pub fn is_dedup(&self) -> bool {
        self.role() == Some(NodeRole::Dedup)
    }

    /// Whether its output is held for the engine to write.
    pub fn encodes(&self) -> bool {
        matches!(self.kind, NodeKind::TwoPhaseSink(_) | NodeKind::Repartition(_))
    }

    /// Whether it may anchor one output to several roots.
    pub fn joins(&self) -> bool {
        matches!(&self.kind, NodeKind::Manual(manual) if manual.joins)
    }

    pub(super) fn output_mut(&mut self, port: Port) -> &mut NodeOutput {
        let index =
            self.outputs.iter().position(|outlet| outlet.port == port).unwrap_or_else(|| {
                self.outputs.push(NodeOutput { port, subscribers: Vec::new(), may_end: false });
                self.outputs.len() - 1
            });
        &mut self.outputs[index]
    }
}

impl Topology {
    pub(crate) fn context(&self, mode: RunMode, clock: Clock) -> Context {
        Context::new(&self.name, self.metrics.clone(), mode, clock)
    }

    /// That of the node's first task.
    pub(crate) fn task_identity(&self, node: NodeId) -> TaskIdentity {
        let Node { name, grouping, .. } = &self.nodes[node];
        let tasks = grouping.as_ref().map_or(1, |grouping| grouping.tasks);
        TaskIdentity { node, name: name.clone(), task: 0, tasks, ..TaskIdentity::default() }
    }

    pub(crate) fn find(&self, name: &str) -> Option<NodeId> {
        self.nodes.iter().position(|node| &*node.name == name)
    }

    /// The spouts that read a broker, and so can be given input.
    pub(crate) fn input_spouts(&self) -> impl Iterator<Item = (SpoutId, &dyn Connector)> {
        let connectors = self.spouts.iter().map(|(_, spout)| &*spout.connector);
        connectors.enumerate().filter(|&(spout, connector)| {
            !connector.is_user_code() && self.repartition_into(spout).is_none()
        })
    }

    /// The name that reports, metrics and `submit` use.
    pub(crate) fn shown_name(&self) -> &str {
        self.new_name.as_ref().unwrap_or(&self.name)
    }

    /// The spouts that bring input and store how far they have come.
    pub(crate) fn resuming_spouts(&self) -> impl Iterator<Item = SpoutId> {
        let resumes =
            |&spout: &SpoutId| self.repartition_into(spout).is_none() && !self.is_transient(spout);
        (0..self.spouts.len()).filter(resumes)
    }

    pub(crate) fn has_user_spout(&self) -> bool {
        self.spouts.iter().any(|(_, spout)| spout.connector.is_user_code())
    }

    /// The first spout that would read a topic.
    pub(crate) fn reader_of(&self, topic: &str) -> Option<SpoutId> {
        self.spouts.iter().position(|(_, spout)| spout.connector.reads(topic))
    }

    /// Stateful bolts, in the order of the stages that they start.
    pub(crate) fn stateful(&self) -> impl Iterator<Item = (NodeId, &StatefulNode)> {
        self.nodes.iter().enumerate().filter_map(|(id, node)| match &node.kind {
            NodeKind::Stateful(stateful) => Some((id, stateful)),
            _ => None,
        })
    }

    /// The stages in which a spout's roots come to a node, in rising order.
    pub(crate) fn stages_at(&self, node: NodeId, spout: SpoutId) -> BTreeSet<usize> {
        let origins = self.nodes[node].origins.iter();
        let reached = origins.filter(|&&origin| self.is_downstream(origin, self.spouts[spout].0));
        let stage = |&origin: &NodeId| match &self.nodes[origin].kind {
            NodeKind::Stateful(stateful) => stateful.stage,
            _ => 0,
        };
        reached.map(stage).collect()
    }

    pub(crate) fn has_state(&self, spout: SpoutId) -> bool {
        self.has_changelog(spout) || self.dedups_of(spout).next().is_some()
    }

    /// Whether a spout feeds bolts that keep their state in its topics' changelogs.
    pub(crate) fn has_changelog(&self, spout: SpoutId) -> bool {
        self.stateful().any(|(id, bolt)| {
            matches!(bolt.role, NodeRole::Keyed | NodeRole::RepartitionFilter)
                && self.is_downstream(id, self.spouts[spout].0)
        })
    }

    /// Whether someone waits for each of its messages to be done.
    pub(crate) fn has_waiting_senders(&self, spout: SpoutId) -> bool {
        self.spouts[spout].1.connector.spout_options().placement == Placement::EveryWorker
    }

    /// The spout whose requests a node works on, if it answers them itself.
    pub(super) fn requester(&self, node: NodeId) -> Option<&str> {
        let answers = |&(spout, (id, spec)): &(_, &(NodeId, SpoutSpec))| {
            self.has_waiting_senders(spout)
                && spec.connector.spout_options().takes_rejects
                && self.is_downstream(node, *id)
        };
        self.spouts.iter().enumerate().find(answers).map(|(_, (id, _))| &*self.nodes[*id].name)
    }

    /// Whether it leaves nothing that another worker would have to go on from.
    pub(crate) fn is_transient(&self, spout: SpoutId) -> bool {
        let feeds_two_phase_sink =
            || self.two_phase_sinks().any(|(id, _)| self.is_downstream(id, self.spouts[spout].0));
        self.has_waiting_senders(spout) && !self.has_state(spout) && !feeds_two_phase_sink()
    }

    /// A spout that cannot share its topology with other workers.
    pub(super) fn lone_spout(&self) -> Option<SpoutId> {
        (0..self.spouts.len()).find(|&spout| {
            let connector = &self.spouts[spout].1.connector;
            connector.is_user_code()
                && connector.spout_options().placement != Placement::FailsOver
                && !self.is_transient(spout)
        })
    }

    /// Whether `node` is `from`, or is fed by it.
    pub(crate) fn is_downstream(&self, node: NodeId, from: NodeId) -> bool {
        self.nodes[node].upstream.contains(&from)
    }

    /// The node itself, and all that feeds it.
    pub(crate) fn upstream(&self, node: NodeId) -> impl Iterator<Item = &Node> {
        self.nodes[node].upstream.iter().map(|&id| &self.nodes[id])
    }

    /// Whether tuples of one root can reach a node in another order than they were emitted in.
    pub(crate) fn can_reorder(&self) -> bool {
        self.nodes.iter().any(|node| {
            let waits = matches!(node.kind, NodeKind::Async(_) | NodeKind::Manual(_));
            waits || node.grouping.is_some() || node.inputs.len() > 1
        })
    }

    /// Those of the spout that balances by load. At most one does.
    pub(crate) fn slots(&self) -> Option<u32> {
        self.spouts.iter().find_map(|(_, spout)| spout.connector.slots())
    }

    /// Why it must not run on two workers at once.
    pub(crate) fn needs_one_worker(&self) -> Option<String> {
        if let Some(spout) = self.lone_spout() {
            let why =
                if self.has_waiting_senders(spout) { "feeds files or state, and so " } else { "" };
            return Some(format!(
                "the spout `{}` {why}is read by one worker",
                self.nodes[self.spouts[spout].0].name
            ));
        }
        self.nodes.iter().enumerate().find_map(|(id, node)| {
            if matches!(&node.kind, NodeKind::Sink(sink) if sink.options().needs_one_worker) {
                return Some(format!(
                    "the sink `{}` must get the tuples of all partitions",
                    node.name
                ));
            }
            let grouping = node
                .grouping
                .as_ref()
                .filter(|grouping| grouping.needs_one_worker && self.requester(id).is_none())?;
            Some(format!(
                "the {} grouping of `{}` holds only within one worker, and has no `.per_worker()`",
                grouping.name, node.name
            ))
        })
    }

    /// The sinks in which the highest write timestamp wins.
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

    /// Why a node may get a record twice even if it is a holder.
    pub(crate) fn repeats(&self, node: NodeId) -> Option<String> {
        let mut queues = self.spouts.iter().filter(|(_, spout)| !spout.has_positions);
        if let Some((queue, _)) = queues.find(|(id, _)| self.is_downstream(node, *id)) {
            return Some(format!("`{}` has no positions", self.nodes[*queue].name));
        }
        if let Some(why) =
            self.repartitions_before(node).find_map(|repartition| self.repeats(repartition.sender))
        {
            return Some(why);
        }
        let joiner = self.upstream(node).find(|node| node.joins())?;
        Some(format!("`{}` may anchor to several messages", joiner.name))
    }
}
