//! [`Builder`]: collects the nodes of a topology as the user's code adds them.
//!
//! A [`Stream`] is a small `Copy` handle into the builder, so the builder keeps its [`Draft`] in a
//! `RefCell`. Errors are stored rather than returned, so that calls can be chained, and
//! [`Builder::build`] reports the first.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::Stream;
use super::graph::Topology;
use super::grouping::Grouping;
use super::node::{Node, NodeKind, NodeOutput};
use super::repartitions::RepartitionSpec;
use crate::api::metrics::Metrics;
use crate::api::{Counter, Gauge};
use crate::base::{Error, Result, TopicSet};
use crate::spi::source::SpoutSpec;
use crate::tracking::NodeId;
use crate::tuple::Message;
use crate::tuple::emitted::Port;

impl Topology {
    /// Starts building a topology. The name is the default consumer group, and is part of the names
    /// of the ledger and the internal topics.
    pub fn builder(name: impl Into<String>) -> Builder {
        Builder {
            name: name.into(),
            metrics: Arc::default(),
            draft: RefCell::default(),
            tap_serializers: RefCell::default(),
        }
    }
}

/// A topology under construction. Mistakes that the compiler cannot catch are reported by
/// [`build`](Self::build).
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
    pub(crate) name: String,
    metrics: Arc<Metrics>,
    pub(crate) draft: RefCell<Draft>,
    pub(super) tap_serializers: RefCell<super::TapSerializers>,
}

/// Everything that has been added to a builder so far.
#[derive(Default)]
pub(crate) struct Draft {
    pub spouts: Vec<(NodeId, SpoutSpec)>,
    pub nodes: Vec<Node>,
    pub repartitions: Vec<RepartitionSpec>,
    /// The definition of each [`Stream`], which holds only its index here.
    streams: Vec<StreamSpec>,
    /// How many stateful nodes there are. The output of each starts new tuple trees, which form a
    /// *stage*. Stages are numbered from 1 here, since stage 0 starts at the spouts.
    stages: usize,
    first_error: Option<Error>,
}

/// The definition of a [`Stream`]: the outputs that it merges, and the grouping for the next bolt.
#[derive(Clone, Default)]
pub(crate) struct StreamSpec {
    pub inputs: Vec<(NodeId, Port)>,
    pub grouping: Option<Grouping>,
}

/// A component that has not been connected to its inputs yet.
pub(crate) struct NodeSpec {
    pub kind: NodeKind,
    pub tick: Option<Duration>,
}

impl From<NodeKind> for NodeSpec {
    fn from(kind: NodeKind) -> Self {
        Self { kind, tick: None }
    }
}

/// Anything that [`Builder::spout`] accepts, such as a [`KafkaSpout`](crate::KafkaSpout), a
/// [`Spout`](crate::Spout) or a [`QueueSpout`](crate::QueueSpout). The compiler infers `Which`,
/// which only keeps the implementations from overlapping.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a spout",
    note = "use `KafkaSpout`, or implement `Spout` or `QueueSpout`"
)]
pub trait IntoSpout<Which> {
    #[doc(hidden)]
    fn into_spec(self, name: &str) -> Result<SpoutSpec>;
}

impl Builder {
    /// Adds a spout, and returns the stream of its messages. No two spouts may read the same topic.
    pub fn spout<Which>(&self, name: &str, spout: impl IntoSpout<Which>) -> Stream<'_, Message> {
        self.add_spout(name, spout.into_spec(name))
    }

    pub(crate) fn add_spout(&self, name: &str, spec: Result<SpoutSpec>) -> Stream<'_, Message> {
        let node_spec = spec.map(|spec| {
            let draft = &mut *self.draft.borrow_mut();
            draft.spouts.push((draft.nodes.len(), spec));
            NodeKind::Spout.into()
        });
        // `is_end` is false, because a spout's output needs a subscriber.
        Stream::new(self, self.add(name, StreamSpec::default(), node_spec, false))
    }

    /// Returns the topology's counter with this name, for a closure to capture. The summary at the
    /// end of a run shows it.
    pub fn counter(&self, name: &str) -> Counter {
        self.metrics.counter(name)
    }

    /// Returns the topology's gauge with this name, for a closure to capture. The summary at the
    /// end of a run shows it.
    pub fn gauge(&self, name: &str) -> Gauge {
        self.metrics.gauge(name)
    }

    /// Checks the wiring and the components' settings, and returns the topology or the first
    /// mistake.
    pub fn build(self) -> Result<Topology> {
        let Draft { spouts, nodes, repartitions, first_error, .. } = self.draft.into_inner();
        if let Some(error) = first_error {
            return Err(error);
        }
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

    /// Stores a settings error for [`build`](Self::build) to return, unless there is an earlier
    /// error.
    pub(crate) fn record_error(&self, why: impl std::fmt::Display) {
        self.draft.borrow_mut().first_error.get_or_insert(Error::settings(why));
    }

    /// Returns the topics that the spouts so far list. A spout with a pattern lists none.
    pub(crate) fn listed_topics(&self) -> Vec<String> {
        let draft = self.draft.borrow();
        draft.spouts.iter().flat_map(|(_, spout)| spout.connector.topics()).cloned().collect()
    }

    pub(super) fn stream_spec(&self, id: usize) -> StreamSpec {
        self.draft.borrow().streams[id].clone()
    }

    /// Stores the definition of a stream, and returns its index.
    pub(super) fn add_stream(&self, stream: StreamSpec) -> usize {
        let streams = &mut self.draft.borrow_mut().streams;
        streams.push(stream);
        streams.len() - 1
    }

    pub(super) fn with_node<R>(&self, id: NodeId, call: impl FnOnce(&mut Node) -> R) -> R {
        call(&mut self.draft.borrow_mut().nodes[id])
    }

    /// Adds a node that subscribes to `stream`, and returns the index of the stream of its main
    /// output. If `is_end` is true, that output needs no subscriber.
    pub(super) fn add(
        &self,
        name: &str,
        stream: StreamSpec,
        node_spec: Result<NodeSpec>,
        is_end: bool,
    ) -> usize {
        let mut draft = self.draft.borrow_mut();
        let id = draft.nodes.len();
        let NodeSpec { mut kind, tick } = node_spec.unwrap_or_else(|error| {
            draft.first_error.get_or_insert(error);
            // A placeholder, so that the user's remaining calls can run. `build` will fail.
            NodeKind::Spout.into()
        });
        if let NodeKind::Stateful(stateful) = &mut kind {
            draft.stages += 1;
            stateful.stage = draft.stages;
        }

        let mut origins = BTreeSet::new();
        let mut upstream = BTreeSet::from([id]);
        for &(from, port) in &stream.inputs {
            let input = &mut draft.nodes[from];
            input.output_mut(port).subscribers.push(id);
            upstream.extend(&input.upstream);
            match &input.kind {
                NodeKind::Spout | NodeKind::Stateful(_) => origins.extend([from]),
                _ => origins.extend(&input.origins),
            }
        }

        let main = NodeOutput { port: Port::MAIN, subscribers: Vec::new(), may_end: is_end };
        let StreamSpec { inputs, grouping } = stream;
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
            topics: TopicSet::default(),
            kind,
        });
        drop(draft);
        self.add_stream(StreamSpec { inputs: vec![(id, Port::MAIN)], grouping: None })
    }
}
