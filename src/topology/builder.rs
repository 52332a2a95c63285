use std::cell::RefCell;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::Stream;
use super::graph::{Node, NodeKind, NodeOutput, Topology};
use super::grouping::Grouping;
use super::repartitions::RepartitionSpec;
use crate::api::metrics::Metrics;
use crate::api::{Counter, Gauge};
use crate::base::{Error, Result};
use crate::spi::source::{LogPoint, SpoutSpec, Start};
use crate::tracking::NodeId;
use crate::tuple::Message;
use crate::tuple::emitted::Port;

impl Topology {
    /// Begins a topology. Its name is the default consumer group, and a part of the names of its
    /// ledger and its internal topics.
    pub fn builder(name: impl Into<String>) -> Builder {
        Builder {
            name: name.into(),
            metrics: Arc::default(),
            draft: RefCell::default(),
            tap_serializers: RefCell::default(),
        }
    }
}

/// A topology in the making. Mistakes that types cannot catch are kept for [`build`](Self::build).
///
/// ```
/// use rainband::{Config, FileBolt, KafkaSpout, ParseText, Result, Topology};
///
/// fn shout(config: &Config) -> Result<Topology> {
///     let t = Topology::builder("shout");
///     t.spout("kafka", KafkaSpout::new(config.section("kafka")?))
///         .bolt("text", ParseText::new)
///         .map("upper", |line| line.to_uppercase())
///         .sink("files", FileBolt::new(config.section("files")?));
///     t.build()
/// }
/// ```
pub struct Builder {
    name: String,
    metrics: Arc<Metrics>,
    draft: RefCell<Draft>,
    pub(super) tap_serializers: RefCell<super::TapSerializers>,
}

#[derive(Default)]
struct Draft {
    spouts: Vec<(NodeId, SpoutSpec)>,
    nodes: Vec<Node>,
    repartitions: Vec<RepartitionSpec>,
    wires: Vec<StreamSpec>,
    stages: usize,
    first_error: Option<Error>,
}

/// What a [`Stream`] stands for.
#[derive(Clone, Default)]
pub(super) struct StreamSpec {
    pub inputs: Vec<(NodeId, Port)>,
    pub grouping: Option<Grouping>,
}

/// A component before it is wired.
pub(crate) struct NodeSpec {
    pub kind: NodeKind,
    pub tick: Option<Duration>,
}

impl From<NodeKind> for NodeSpec {
    fn from(kind: NodeKind) -> Self {
        Self { kind, tick: None }
    }
}

/// What [`Builder::spout`] takes: a [`KafkaSpout`](crate::KafkaSpout), a [`Spout`](crate::Spout)
/// or a [`QueueSpout`](crate::QueueSpout). `Which` is inferred, and only keeps those apart.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a spout",
    note = "use `KafkaSpout`, or implement `Spout` or `QueueSpout`"
)]
pub trait IntoSpout<Which> {
    #[doc(hidden)]
    fn into_spec(self, name: &str) -> Result<SpoutSpec>;
}

impl Builder {
    /// Adds a spout, and gives the stream of its messages. No two spouts may read one topic.
    pub fn spout<Which>(&self, name: &str, spout: impl IntoSpout<Which>) -> Stream<'_, Message> {
        self.add_spout(name, spout.into_spec(name))
    }

    fn add_spout(&self, name: &str, spec: Result<SpoutSpec>) -> Stream<'_, Message> {
        let part = spec.map(|spec| {
            let draft = &mut *self.draft.borrow_mut();
            draft.spouts.push((draft.nodes.len(), spec));
            NodeKind::Spout.into()
        });
        Stream::new(self, self.add(name, StreamSpec::default(), part, false))
    }

    /// Adds the spout that reads what the last node sends.
    pub(crate) fn add_repartition(&self, name: &str, partitions: i32) -> Stream<'_, Message> {
        let mut draft = self.draft.borrow_mut();
        let found = draft.spouts.iter().enumerate().find_map(|(host, (_, spec))| {
            let connector = spec.connector.repartition(&self.name, name, partitions)?;
            let start = Start::At(LogPoint::Earliest);
            Some((host, SpoutSpec { start, on_gap: spec.on_gap, has_positions: true, connector }))
        });
        let sender = draft.nodes.len() - 1;
        let spout = draft.spouts.len();
        draft.repartitions.extend(found.iter().map(|&(host, _)| RepartitionSpec {
            sender,
            spout,
            host,
            partitions,
            is_retired: false,
        }));
        drop(draft);
        let none = || {
            Error::settings(format!(
                "the repartition `{name}` goes through Kafka; add a `KafkaSpout` before it"
            ))
        };
        self.add_spout(&format!("{name}-in"), found.map(|(_, spec)| spec).ok_or_else(none))
    }

    pub(crate) fn retire_last_repartition(&self) {
        if let Some(last) = self.draft.borrow_mut().repartitions.last_mut() {
            last.is_retired = true;
        }
    }

    /// The topology's counter of this name, for a closure to capture. The closing summary shows it.
    pub fn counter(&self, name: &str) -> Counter {
        self.metrics.counter(name)
    }

    /// The topology's gauge of this name, for a closure to capture. The closing summary shows it.
    pub fn gauge(&self, name: &str) -> Gauge {
        self.metrics.gauge(name)
    }

    /// Checks the wiring and the components' settings.
    pub fn build(self) -> Result<Topology> {
        let Draft { spouts, nodes, repartitions, first_error, .. } = self.draft.into_inner();
        first_error.map_or(Ok(()), Err)?;
        let topology = Topology {
            new_name: None,
            name: self.name,
            spouts,
            nodes,
            repartitions,
            metrics: self.metrics,
            tap_serializers: self.tap_serializers.into_inner(),
            rules: Arc::default(),
        };
        topology.check()?;
        Ok(topology)
    }

    pub(crate) fn record_error(&self, why: impl std::fmt::Display) {
        self.draft.borrow_mut().first_error.get_or_insert(Error::settings(why));
    }

    pub(super) fn wire(&self, id: usize) -> StreamSpec {
        self.draft.borrow().wires[id].clone()
    }

    pub(super) fn is_behind_repartition(&self, node: NodeId) -> bool {
        let Draft { spouts, nodes, repartitions, .. } = &*self.draft.borrow();
        repartitions
            .iter()
            .any(|repartition| nodes[node].upstream.contains(&spouts[repartition.spout].0))
    }

    pub(super) fn add_wire(&self, wire: StreamSpec) -> usize {
        let wires = &mut self.draft.borrow_mut().wires;
        wires.push(wire);
        wires.len() - 1
    }

    pub(super) fn with_node<R>(&self, id: NodeId, call: impl FnOnce(&mut Node) -> R) -> R {
        call(&mut self.draft.borrow_mut().nodes[id])
    }

    /// Adds a node at the end of a wire, and gives the wire of its main output.
    pub(super) fn add(
        &self,
        name: &str,
        wire: StreamSpec,
        part: Result<NodeSpec>,
        is_end: bool,
    ) -> usize {
        let mut draft = self.draft.borrow_mut();
        let id = draft.nodes.len();
        let NodeSpec { mut kind, tick } = part.unwrap_or_else(|error| {
            draft.first_error.get_or_insert(error);
            NodeKind::Spout.into()
        });
        if let NodeKind::Stateful(stateful) = &mut kind {
            draft.stages += 1;
            stateful.stage = draft.stages;
        }
        let mut origins = BTreeSet::new();
        let mut upstream = BTreeSet::from([id]);
        for &(from, port) in &wire.inputs {
            let input = &mut draft.nodes[from];
            input.output_mut(port).subscribers.push(id);
            upstream.extend(&input.upstream);
            match &input.kind {
                NodeKind::Spout | NodeKind::Stateful(_) => origins.extend([from]),
                _ => origins.extend(&input.origins),
            }
        }
        let main = NodeOutput { port: Port::MAIN, subscribers: Vec::new(), may_end: is_end };
        let StreamSpec { inputs, grouping } = wire;
        let name = name.into();
        let outputs = vec![main];
        draft.nodes.push(Node {
            name,
            inputs,
            grouping,
            outputs,
            origins,
            upstream,
            tick,
            expires: false,
            kind,
        });
        drop(draft);
        self.add_wire(StreamSpec { inputs: vec![(id, Port::MAIN)], grouping: None })
    }
}
