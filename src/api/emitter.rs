//! What bolts emit, and how it becomes batches.

use std::any::{Any, TypeId};
use std::marker::PhantomData;
use std::sync::Arc;

use crate::tuple::Record;
use crate::tuple::batch::Batch;
use crate::tuple::emitted::{Emitted, OutputRecords, Port};
use crate::tuple::lineage::LineageStep;

/// The name and the type of an extra output of a bolt: Storm's named stream.
///
/// The bolt calls [`Emitter::emit_to`], and the topology takes the records with
/// [`Stream::output`](crate::Stream::output). Emitting to an output that nothing takes stops the
/// worker, so that no record is lost unnoticed.
///
/// ```
/// use rainband::{Output, Stream};
///
/// const ODD: Output<u64> = Output::new("odd");
///
/// fn split(numbers: Stream<u64>) -> (Stream<u64>, Stream<u64>) {
///     let even = numbers.bolt_fn("split", |number, out| {
///         if *number % 2 == 0 { out.emit(*number) } else { out.emit_to(ODD, *number) }
///         Ok(())
///     });
///     (even, even.output(ODD))
/// }
/// ```
pub struct Output<T> {
    name: &'static str,
    record: PhantomData<fn(T) -> T>,
}

impl<T: Record> Output<T> {
    /// The name need only differ from those of the same bolt's other outputs.
    pub const fn new(name: &'static str) -> Self {
        Self { name, record: PhantomData }
    }

    pub(crate) fn port(self) -> Port {
        Port { name: self.name, record: Some(TypeId::of::<T>()) }
    }
}

impl<T> Clone for Output<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Output<T> {}

/// Takes what a bolt emits, and anchors it to the tuple in hand.
pub struct Emitter<T> {
    records: Vec<T>,
    /// By record that is kept, the index of its input.
    sources: Vec<u32>,
    targets: Vec<(u32, usize)>,
    extras: Vec<ExtraOutput>,
}

struct ExtraOutput {
    port: Port,
    records: Box<dyn AnyRecords>,
    sources: Vec<u32>,
}

/// A `Vec` with its type hidden.
trait AnyRecords: Any + Send + Sync {
    fn count(&self) -> usize;
    fn cut_to(&mut self, count: usize);

    fn share(self: Box<Self>) -> Arc<dyn Any + Send + Sync>;
}

impl<T: Record> AnyRecords for Vec<T> {
    fn count(&self) -> usize {
        self.len()
    }

    fn cut_to(&mut self, count: usize) {
        self.truncate(count);
    }

    fn share(self: Box<Self>) -> Arc<dyn Any + Send + Sync> {
        Arc::new(*self)
    }
}

impl<T: Record> Emitter<T> {
    /// Sends a record downstream.
    pub fn emit(&mut self, record: T) {
        self.records.push(record);
    }

    /// Sends a record to an extra [`Output`].
    pub fn emit_to<U: Record>(&mut self, output: Output<U>, record: U) {
        let port = output.port();
        let Some(extra) = self.extras.iter_mut().find(|extra| extra.port == port) else {
            let records = Box::new(vec![record]);
            return self.extras.push(ExtraOutput { port, records, sources: Vec::new() });
        };
        let records: &mut dyn Any = &mut *extra.records;
        records.downcast_mut::<Vec<U>>().expect("a port has one type").push(record);
    }

    /// Sends a record to one task, counted from 0, of a bolt with the
    /// [`direct`](crate::Stream::direct) grouping. Other bolts get it as they get any record.
    pub fn emit_direct(&mut self, task: usize, record: T) {
        self.targets.push((self.records.len() as u32, task));
        self.records.push(record);
    }

    pub(crate) fn with_capacity(capacity: usize) -> Self {
        let records = Vec::with_capacity(capacity);
        let sources = Vec::with_capacity(capacity);
        Self { records, sources, targets: Vec::new(), extras: Vec::new() }
    }

    /// Credits what is new to the input at `source`. Says whether there was any.
    #[inline]
    pub(crate) fn keep(&mut self, source: usize) -> bool {
        let credit = |sources: &mut Vec<u32>, count: usize| {
            let before = sources.len();
            (before..count).for_each(|_| sources.push(source as u32));
            count > before
        };
        let mut any = credit(&mut self.sources, self.records.len());
        for extra in &mut self.extras {
            any |= credit(&mut extra.sources, extra.records.count());
        }
        any
    }

    /// What is new on the main output.
    #[inline]
    pub(crate) fn new_records(&self) -> &[T] {
        &self.records[self.sources.len()..]
    }

    /// Takes back what is new.
    pub(crate) fn discard(&mut self) {
        self.records.truncate(self.sources.len());
        self.targets.retain(|&(record, _)| (record as usize) < self.sources.len());
        self.extras.iter_mut().for_each(|extra| extra.records.cut_to(extra.sources.len()));
    }

    pub(crate) fn into_outputs(self) -> impl Iterator<Item = OutputRecords> {
        let main = OutputRecords {
            port: Port::MAIN,
            records: Arc::new(self.records),
            sources: self.sources,
            targets: self.targets.into(),
        };
        let extras = self.extras.into_iter().map(|ExtraOutput { port, records, sources }| {
            OutputRecords { port, records: records.share(), sources, targets: Arc::default() }
        });
        std::iter::once(main).chain(extras).filter(|column| !column.sources.is_empty())
    }

    /// For sources that are indexes into `input`.
    pub(crate) fn into_batches(self, input: &Batch, step: LineageStep) -> Emitted {
        self.into_outputs().map(|column| column.into_batch(input, step)).collect()
    }
}
