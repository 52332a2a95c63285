//! [`Emitter`], to which a bolt sends its records, and [`Output`], which names an extra stream.
//!
//! For a basic or a stateful bolt, one emitter serves a whole batch. After each call of the bolt,
//! the operator either keeps the new records, which anchors them to that call's input, or discards
//! them because the call failed.
//!
//! A manual bolt's `Collector` also wraps an emitter. There, the index passed to `keep` names a set
//! of anchors and not an input.
//!
//! A parser that splits a message emits its records as elements, each of which may fail alone.

use std::any::{Any, TypeId};
use std::marker::PhantomData;
use std::sync::Arc;

use crate::base::{Error, Result};
use crate::tuple::Record;
use crate::tuple::batch::{Batch, Element};
use crate::tuple::emitted::{Emitted, OutputRecords, Port};
use crate::tuple::lineage::LineageStep;

/// The name and the record type of a bolt's extra output. Storm calls this a named stream.
///
/// The bolt sends records to it with [`Emitter::emit_to`], and the topology subscribes to it with
/// [`Stream::output`](crate::Stream::output). Emitting to an output that the topology has not taken
/// stops the worker, so that no record is lost unnoticed.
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
    /// Creates an output. The name must be unique among the outputs of one bolt.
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

/// Receives the records that a bolt emits, and anchors them to the bolt's current input. The
/// input's message is not done until those records are.
pub struct Emitter<T> {
    /// The records of the main output. Those beyond the length of `sources` are new: they have been
    /// neither kept nor discarded yet.
    records: Vec<T>,
    /// For each record that was kept, the index of its input.
    sources: Vec<u32>,
    /// The records sent with `emit_direct`, as pairs of record index and task.
    targets: Vec<(u32, usize)>,
    extras: Vec<ExtraOutput>,
    /// `None` unless the operator reports the rejects of single elements.
    elements: Option<EmittedElements>,
}

/// What was passed to [`Emitter::emit_element`].
#[derive(Default)]
struct EmittedElements {
    /// Pairs of an index into the main output's records and that record's element.
    of_records: Vec<(u32, Element)>,
    /// The elements of the current input that are rejected.
    rejected: Vec<(Element, Error)>,
}

/// The records of one named output. The fields mean the same as in [`Emitter`].
struct ExtraOutput {
    port: Port,
    records: Box<dyn AnyRecords>,
    sources: Vec<u32>,
}

/// A `Vec` of records whose type is erased.
trait AnyRecords: Any + Send + Sync {
    fn count(&self) -> usize;
    fn truncate_to(&mut self, count: usize);

    fn into_shared(self: Box<Self>) -> Arc<dyn Any + Send + Sync>;
}

impl<T: Record> AnyRecords for Vec<T> {
    fn count(&self) -> usize {
        self.len()
    }

    fn truncate_to(&mut self, count: usize) {
        self.truncate(count);
    }

    fn into_shared(self: Box<Self>) -> Arc<dyn Any + Send + Sync> {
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
            self.extras.push(ExtraOutput { port, records, sources: Vec::new() });
            return;
        };
        let records: &mut dyn Any = &mut *extra.records;
        records.downcast_mut::<Vec<U>>().expect("a port has one type").push(record);
    }

    /// Sends a record to one task of a bolt that has the [`direct`](crate::Stream::direct)
    /// grouping. Tasks are counted from 0. Bolts with another grouping receive it like any other
    /// record.
    pub fn emit_direct(&mut self, task: usize, record: T) {
        self.targets.push((self.records.len() as u32, task));
        self.records.push(record);
    }

    pub(crate) fn with_capacity(capacity: usize) -> Self {
        let records = Vec::with_capacity(capacity);
        let sources = Vec::with_capacity(capacity);
        Self { records, sources, targets: Vec::new(), extras: Vec::new(), elements: None }
    }

    /// Lets elements fail alone. The caller must take their rejects after each input.
    pub(crate) fn with_elements(self) -> Self {
        Self { elements: Some(EmittedElements::default()), ..self }
    }

    /// Sends one element of the current message downstream, or rejects that element alone. Where
    /// elements cannot fail alone, as in a manual bolt, returns the element's error.
    pub(crate) fn emit_element(&mut self, element: Element, record: Result<T>) -> Result<()> {
        let Some(elements) = &mut self.elements else { return record.map(|one| self.emit(one)) };
        match record {
            Ok(record) => {
                elements.of_records.push((self.records.len() as u32, element));
                self.records.push(record);
            }
            Err(error) => elements.rejected.push((element, error)),
        }
        Ok(())
    }

    /// Takes the rejected elements of the current input, if there are any.
    #[inline]
    pub(crate) fn take_rejected_elements(&mut self) -> Option<Vec<(Element, Error)>> {
        let rejected = &mut self.elements.as_mut()?.rejected;
        (!rejected.is_empty()).then(|| std::mem::take(rejected))
    }

    /// Anchors the new records to the input with the index `source`. Returns whether there were
    /// any.
    #[inline]
    pub(crate) fn keep(&mut self, source: usize) -> bool {
        let anchor = |sources: &mut Vec<u32>, count: usize| {
            let before = sources.len();
            (before..count).for_each(|_| sources.push(source as u32));
            count > before
        };
        let mut any = anchor(&mut self.sources, self.records.len());
        for extra in &mut self.extras {
            any |= anchor(&mut extra.sources, extra.records.count());
        }
        any
    }

    /// Returns the main output's records that have been neither kept nor discarded yet.
    #[inline]
    pub(crate) fn new_records(&self) -> &[T] {
        &self.records[self.sources.len()..]
    }

    /// Removes the new records from all outputs.
    pub(crate) fn discard(&mut self) {
        self.records.truncate(self.sources.len());
        self.targets.retain(|&(record, _)| (record as usize) < self.sources.len());
        self.extras.iter_mut().for_each(|extra| extra.records.truncate_to(extra.sources.len()));
        if let Some(EmittedElements { of_records, rejected }) = &mut self.elements {
            let kept = self.sources.len() as u32;
            of_records.truncate(of_records.partition_point(|&(record, _)| record < kept));
            rejected.clear();
        }
    }

    /// Returns the records of each output that has any.
    pub(crate) fn into_outputs(self) -> impl Iterator<Item = OutputRecords> {
        let main = OutputRecords {
            port: Port::MAIN,
            records: Arc::new(self.records),
            sources: self.sources,
            targets: self.targets.into(),
        };
        let extras = self.extras.into_iter().map(|ExtraOutput { port, records, sources }| {
            OutputRecords { port, records: records.into_shared(), sources, targets: Arc::default() }
        });
        std::iter::once(main).chain(extras).filter(|output| !output.sources.is_empty())
    }

    /// Returns a batch for each output. The indexes that were passed to `keep` must refer to the
    /// items of `input`.
    pub(crate) fn into_batches(mut self, input: &Batch, step: LineageStep) -> Emitted {
        let elements = self.elements.take().unwrap_or_default();
        let mut emitted =
            Emitted::from_iter(self.into_outputs().map(|output| output.into_batch(input, step)));
        // Elements are emitted to the main output, which comes first.
        for (record, element) in elements.of_records {
            emitted[0].1.items[record as usize].element = Some(element);
        }
        emitted
    }
}
