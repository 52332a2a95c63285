use std::any::TypeId;
use std::marker::PhantomData;

use super::builder::{NodeSpec, StreamSpec};
use super::graph::NodeKind;
use super::{Builder, KeepsPartitions, Ungrouped, asynchronous, manual, operator, stateful};
use crate::api::{AsyncBolt, Bolt, ManualBolt, Output, Sink};
use crate::base::Result;
use crate::spi::erase_sink;
use crate::state::StatefulBolt;
use crate::tuple::Record;
use crate::tuple::emitted::Port;

/// The output of a component. It is `Copy`: use it twice, and both branches get every record.
///
/// Bolts are given as factories, such as `|| Split` or `Count::default`. Each partition gets a
/// bolt of its own, unless a grouping such as [`shuffle`](Self::shuffle) comes first. The factory
/// is also called after a panic, and once to ask the bolt about itself, so leave costly work to
/// the bolt's `open`.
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
    wire: usize,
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
        self.add(name, manual::part(name, factory))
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

    /// Adds a stateful bolt. Its state is stored under `name`, so a new name means empty state.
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

    /// Ends this branch in a [`Sink`], a [`FileBolt`](crate::FileBolt) or a
    /// [`CassandraBolt`](crate::CassandraBolt).
    pub fn sink<Which>(self, name: &str, sink: impl IntoSink<T, Which>)
    where
        G: KeepsPartitions,
    {
        sink.attach(name, self.ungrouped(), Seal);
    }

    /// The same for a sink whose settings may be wrong. Their error comes from [`Builder::build`].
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
        Stream::new(self.builder, self.wire)
    }

    pub(super) fn new(builder: &'a Builder, wire: usize) -> Self {
        Self { builder, wire, types: PhantomData }
    }

    pub(super) fn wire(self) -> StreamSpec {
        self.builder.wire(self.wire)
    }

    pub(crate) fn is_behind_repartition(self) -> bool {
        self.wire().inputs.iter().any(|&(node, _)| self.builder.is_behind_repartition(node))
    }

    pub(super) fn rewire<U: Record, H>(self, wire: StreamSpec) -> Stream<'a, U, H> {
        Stream::new(self.builder, self.builder.add_wire(wire))
    }

    pub(crate) fn add<Out: Record>(
        self,
        name: &str,
        part: Result<impl Into<NodeSpec>>,
    ) -> Stream<'a, Out> {
        let is_end = TypeId::of::<Out>() == TypeId::of::<()>();
        Stream::new(self.builder, self.builder.add(name, self.wire(), part.map(Into::into), is_end))
    }
}

impl<'a, T: Record> Stream<'a, T> {
    /// One stream with the records of both. To merge two types, map each into one enum first.
    pub fn merge(self, other: Self) -> Self {
        if !std::ptr::eq(self.builder, other.builder) {
            self.builder
                .record_error("a stream of another topology cannot be merged into this one");
            return self;
        }
        let mut wire = self.wire();
        for input in other.wire().inputs {
            if wire.inputs.contains(&input) {
                let name = self.builder.with_node(input.0, |node| node.name.clone());
                self.builder.record_error(format!("the output of `{name}` is merged with itself"));
            }
            wire.inputs.push(input);
        }
        self.rewire(wire)
    }

    /// An extra [`Output`] of the bolt that this stream comes from.
    pub fn output<U: Record>(self, output: Output<U>) -> Stream<'a, U> {
        let port = output.port();
        let inputs = self.wire().inputs;
        let (node, _) = inputs[0];
        let refusal = self.builder.with_node(node, |node| {
            let clashes = node.outputs.iter().any(|o| o.port.name == port.name && o.port != port);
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
        self.rewire(StreamSpec { inputs: vec![(node, port)], grouping: None })
    }

    /// Says that these records need go nowhere. Without it, a stream that nothing takes is an
    /// error, unless it is of `()` or comes from a stateful bolt.
    pub fn discard(self) {
        let end = |&(node, port): &(_, Port)| {
            self.builder.with_node(node, |node| node.output_mut(port).may_end = true);
        };
        self.wire().inputs.iter().for_each(end);
    }
}

/// What [`Stream::sink`] takes. `Which` is inferred, and only keeps the implementations apart.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a sink for a stream of `{T}`",
    label = "this stream carries `{T}`",
    note = "`FileBolt` and `CassandraBolt` take any record with `#[derive(serde::Serialize)]`"
)]
pub trait IntoSink<T, Which> {
    #[doc(hidden)]
    fn attach(self, name: &str, stream: Stream<'_, T>, _: Seal);
}

/// Users cannot name it, and so cannot implement [`IntoSink`].
pub struct Seal;

pub enum AnyUserSink {}

impl<T: Record, S: Sink<T>> IntoSink<T, AnyUserSink> for S {
    fn attach(self, name: &str, stream: Stream<'_, T>, _: Seal) {
        stream.try_sink(name, Ok(self));
    }
}
