//! [`Stream`]: the typed handle with which users connect components.
//!
//! Its type parameter `T` lets the compiler check that each bolt and sink accepts the records before
//! it. `G` is `Grouped` right after a grouping such as `shuffle`, and otherwise `Ungrouped`. Only
//! `Ungrouped` implements `KeepsPartitions`, so a method with that bound cannot follow a grouping.
//!
//! The methods only add to the builder. They run no tuples, and `Builder::build` reports their
//! errors. `closures`, `grouping` and the modules of the built-in bolts add further methods.

use std::any::TypeId;
use std::marker::PhantomData;

use super::builder::{NodeSpec, StreamSpec};
use super::node::NodeKind;
use super::{Builder, KeepsPartitions, Ungrouped, asynchronous, manual, operator, stateful};
use crate::api::{AsyncBolt, Bolt, ManualBolt, Output, Sink};
use crate::base::Result;
use crate::spi::erase_sink;
use crate::state::StatefulBolt;
use crate::tracking::NodeId;
use crate::tuple::Record;

/// The output of a component. A stream is `Copy`: if you use it twice, both branches receive every
/// record. `T` is the record type, and `G` says whether a grouping applies to the next bolt.
///
/// Bolts are passed as factories, such as `|| Split` or `Count::default`. Each partition gets its own
/// instance of a bolt, unless a grouping such as [`shuffle`](Self::shuffle) comes first. Async bolts
/// are the exception, with one instance in each worker. The factory is also called after a panic, and
/// once while building to read options such as `tick_every`. So leave costly work to the bolt's
/// `open`.
///
/// ```
/// use rainband::Stream;
///
/// fn short_and_long(lines: Stream<String>) -> Stream<String> {
///     let short = lines.filter("short", |line| line.len() < 10);
///     let long = lines.filter("long", |line| line.len() > 1000);
///     short.merge(long.map("cut", |line| line.chars().take(1000).collect()))
/// }
/// ```
pub struct Stream<'a, T, G = Ungrouped> {
    pub(crate) builder: &'a Builder,
    /// The index of the stream's definition in the builder.
    index: usize,
    types: PhantomData<fn() -> (T, G)>,
}

impl<T, G> Clone for Stream<'_, T, G> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T, G> Copy for Stream<'_, T, G> {}

impl<'a, T: Record, G> Stream<'a, T, G> {
    /// Adds a basic bolt.
    pub fn bolt<B: Bolt<T>>(
        self,
        name: &str,
        factory: impl Fn() -> B + Send + Sync + 'static,
    ) -> Stream<'a, B::Out> {
        self.add(name, operator::basic(name, factory))
    }

    /// Adds a manual bolt.
    pub fn manual_bolt<B: ManualBolt<T>>(
        self,
        name: &str,
        factory: impl Fn() -> B + Send + Sync + 'static,
    ) -> Stream<'a, B::Out> {
        self.add(name, manual::node_spec(name, factory))
    }

    /// Adds an async bolt, which works on up to `concurrency` tuples at a time.
    pub fn async_bolt<B: AsyncBolt<T>>(
        self,
        name: &str,
        concurrency: u32,
        factory: impl Fn() -> B + Send + Sync + 'static,
    ) -> Stream<'a, B::Out>
    where
        G: KeepsPartitions,
    {
        if concurrency == 0 {
            self.builder
                .record_error(format!("`{name}` has a concurrency of 0; give it 1 or more"));
        }
        self.add(name, Ok(NodeKind::Async(asynchronous::erase(concurrency, factory))))
    }

    /// Adds a stateful bolt. Its state is stored under `name`, so a renamed bolt starts with empty
    /// state.
    pub fn stateful_bolt<B: StatefulBolt<T>>(
        self,
        name: &str,
        factory: impl Fn() -> B + Send + Sync + 'static,
    ) -> Stream<'a, B::Out>
    where
        G: KeepsPartitions,
    {
        self.add(name, stateful::keyed(name, factory))
    }

    /// Ends this branch in a sink: your own [`Sink`], or a built-in one such as
    /// [`FileBolt`](crate::FileBolt) or [`CassandraBolt`](crate::CassandraBolt).
    pub fn sink<Which>(self, name: &str, sink: impl IntoSink<T, Which>)
    where
        G: KeepsPartitions,
    {
        sink.attach(name, self.ungrouped(), Seal);
    }

    /// Adds a sink whose settings may be wrong. [`Builder::build`] returns the error.
    pub(crate) fn try_sink(self, name: &str, sink: Result<impl Sink<T>>)
    where
        G: KeepsPartitions,
    {
        self.add::<()>(name, sink.map(|sink| NodeKind::Sink(erase_sink(sink))));
    }

    pub(crate) fn ungrouped(self) -> Stream<'a, T>
    where
        G: KeepsPartitions,
    {
        Stream::new(self.builder, self.index)
    }

    pub(super) fn new(builder: &'a Builder, index: usize) -> Self {
        Self { builder, index, types: PhantomData }
    }

    /// Returns the node that emits the stream, or the first of them if the stream is merged.
    pub(crate) fn node(self) -> NodeId {
        let (node, _) = self.spec().inputs[0];
        node
    }

    pub(crate) fn spec(self) -> StreamSpec {
        self.builder.stream_spec(self.index)
    }

    /// Returns a new stream of the same builder.
    pub(super) fn with_spec<U: Record, H>(self, spec: StreamSpec) -> Stream<'a, U, H> {
        Stream::new(self.builder, self.builder.add_stream(spec))
    }

    /// Adds a node that subscribes to this stream, and returns the node's main output.
    pub(crate) fn add<Out: Record>(
        self,
        name: &str,
        node_spec: Result<impl Into<NodeSpec>>,
    ) -> Stream<'a, Out> {
        let is_end = TypeId::of::<Out>() == TypeId::of::<()>();
        let index = self.builder.add(name, self.spec(), node_spec.map(Into::into), is_end);
        Stream::new(self.builder, index)
    }
}

impl<'a, T: Record> Stream<'a, T> {
    /// Returns one stream with the records of both. To merge streams of different types, first map
    /// each to a common enum.
    pub fn merge(self, other: Self) -> Self {
        if !std::ptr::eq(self.builder, other.builder) {
            self.builder
                .record_error("a stream of another topology cannot be merged into this one");
            return self;
        }
        let mut spec = self.spec();
        for input in other.spec().inputs {
            if spec.inputs.contains(&input) {
                let name = self.builder.with_node(input.0, |node| node.name.clone());
                self.builder.record_error(format!("the output of `{name}` is merged with itself"));
            }
            spec.inputs.push(input);
        }
        self.with_spec(spec)
    }

    /// Returns an extra [`Output`] of the bolt that this stream comes from.
    pub fn output<U: Record>(self, output: Output<U>) -> Stream<'a, U> {
        let port = output.port();
        let inputs = self.spec().inputs;
        let (node, _) = inputs[0];
        let refusal = self.builder.with_node(node, |node| {
            let clashes =
                node.outputs.iter().any(|other| other.port.name == port.name && other.port != port);
            node.output_mut(port);
            if inputs.len() > 1 || matches!(node.kind, NodeKind::Spout) {
                Some(format!(
                    "take it straight from the bolt that emits it, not from `{}`",
                    node.name
                ))
            } else {
                clashes.then(|| format!("`{}` has another of that name; rename one", node.name))
            }
        });
        if let Some(why) = refusal {
            self.builder.record_error(format!("the output {:?} cannot be taken; {why}", port.name));
        }
        self.with_spec(StreamSpec { inputs: vec![(node, port)], grouping: None })
    }

    /// Declares that this stream's records are not needed. Without this, a stream with no
    /// subscriber is an error, unless its type is `()` or it comes from a stateful bolt.
    pub fn discard(self) {
        for (node, port) in self.spec().inputs {
            self.builder.with_node(node, |node| node.output_mut(port).may_end = true);
        }
    }
}

/// Anything that [`Stream::sink`] accepts. The compiler infers `Which`, which only keeps the
/// implementations from overlapping.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a sink for a stream of `{T}`",
    label = "this stream carries `{T}`",
    note = "`FileBolt` and `CassandraBolt` take any record with `#[derive(serde::Serialize)]`"
)]
pub trait IntoSink<T, Which> {
    #[doc(hidden)]
    fn attach(self, name: &str, stream: Stream<'_, T>, _: Seal);
}

/// An argument that users cannot name, which keeps them from implementing [`IntoSink`]. The name
/// comes from Rust's sealed traits, and has nothing to do with sealed tuple trees.
pub struct Seal;

/// The `Which` of every type that implements [`Sink`].
pub enum AnyUserSink {}

impl<T: Record, S: Sink<T>> IntoSink<T, AnyUserSink> for S {
    fn attach(self, name: &str, stream: Stream<'_, T>, _: Seal) {
        stream.try_sink(name, Ok(self));
    }
}
