//! Runs basic bolts and filters on batches, with their record types erased.
//!
//! The engine makes one dynamic call of an [`Operator`] for a whole batch. The loop over the tuples
//! is compiled for each bolt's own types. The encoders of file sinks and repartitions are operators
//! too, and reuse [`run_each`].
//!
//! The partition task calls operators, and so do the tasks behind a grouping. User code runs inside
//! `RestartableBolt::call`, which turns a panic into that tuple's error. Operators retry nothing, and
//! only report what happened.

use std::any::{Any, TypeId};
use std::marker::PhantomData;
use std::sync::Arc;

use super::builder::NodeSpec;
use super::node::{Factory, NodeKind};
pub(crate) use super::restartable_bolt::Lifecycle;
use super::restartable_bolt::{BoltFactory, RestartableBolt};
use crate::api::{Bolt, Context, Emitter};
use crate::base::{Error, Result, call_tracker};
use crate::records::avro::Avro;
use crate::records::json::Json;
use crate::records::{Body, Parsed};
use crate::tuple::batch::{Batch, Item};
use crate::tuple::emitted::{Emitted, Port};
use crate::tuple::{Record, Tuple};

/// A synchronous component that handles each tuple on its own, without its record types.
pub(crate) trait Operator: Send {
    /// Processes a batch. Once the output exceeds `max_bytes`, it stops before the next root.
    fn run(&mut self, input: &Batch, max_bytes: usize) -> BatchOutcome;
    fn lifecycle(&mut self) -> &mut dyn Lifecycle;

    /// Runs the bolt's own `check` on a temporary instance, for the `validate` command.
    fn check(&self) -> Result<()> {
        Ok(())
    }
}

/// What happened to the tuples of a batch. A tuple that is not listed was acked.
#[derive(Default)]
pub(crate) struct BatchOutcome {
    pub emitted: Emitted,
    /// Tuples for which nothing was emitted.
    pub dropped: Vec<Item>,
    pub failed: Vec<(Item, Error)>,
    /// The elements that a parser could not read. Each item is the message's, with the element set.
    /// The message's own tuple is acked.
    pub rejected_elements: Vec<(Item, Error)>,
    /// The tuple that failed as `unavailable` and all tuples after it, with that error.
    pub waiting: Option<(Vec<Item>, Error)>,
    /// About how much memory the emitted records take.
    pub output_bytes: usize,
    /// The tuples that were not processed, because the output had reached its limit.
    pub unprocessed: Vec<Item>,
}

/// Returns a function for the heap memory that a record owns. That is known only for the built-in
/// record types, and is taken as 0 for others.
fn heap_size_of<T: Record>() -> fn(&T) -> usize {
    fn of<R: Any>(record: &dyn Any, size: impl Fn(&R) -> usize) -> usize {
        record.downcast_ref().map_or(0, size)
    }
    match TypeId::of::<T>() {
        id if id == TypeId::of::<Json>() => {
            |record| of(record, |json: &Json| json.as_bytes().len())
        }
        id if id == TypeId::of::<Avro>() => |record| of(record, |avro: &Avro| avro.bytes.len()),
        id if id == TypeId::of::<Parsed>() => |record| {
            of(record, |parsed: &Parsed| match &parsed.body {
                Body::Json(json) => json.as_bytes().len(),
                Body::Avro(avro) => avro.bytes.len(),
            })
        },
        id if id == TypeId::of::<String>() => |record| of(record, String::capacity),
        _ => |_| 0,
    }
}

/// Calls `process` for each tuple of a batch, and sorts the tuples by the result. The caller fills
/// in [`BatchOutcome::emitted`].
///
/// `process` receives the tuple's index, its item, and the running total of output bytes, which it
/// must update. It returns whether it emitted anything.
pub(crate) fn run_each(
    input: &Batch,
    max_bytes: usize,
    mut process: impl FnMut(usize, Item, &mut usize) -> Result<bool>,
) -> BatchOutcome {
    let mut outcome = BatchOutcome::default();
    for (index, &item) in input.items.iter().enumerate() {
        if outcome.output_bytes > max_bytes && input.items[index - 1].root != item.root {
            outcome.unprocessed = input.items[index..].to_vec();
            break;
        }
        call_tracker::begin_call(input.block.offset_of(item.root));
        match process(index, item, &mut outcome.output_bytes) {
            Ok(true) => {}
            Ok(false) => outcome.dropped.push(item),
            Err(error) if error.is_unavailable() => {
                outcome.waiting = Some((input.items[index..].to_vec(), error));
                break;
            }
            Err(error) => outcome.failed.push((item, error)),
        }
    }
    call_tracker::begin_call(None);
    outcome
}

/// The operator of a [`Bolt`].
struct BasicOperator<B, In>(RestartableBolt<B>, PhantomData<fn(In)>);

/// Returns the node for a [`Bolt`].
pub(super) fn basic<In: Record, B: Bolt<In>>(
    name: &str,
    factory: impl Fn() -> B + Send + Sync + 'static,
) -> Result<NodeSpec> {
    let bolt_factory =
        Arc::new(BoltFactory { factory: Box::new(factory), open: B::open, close: B::close });
    let tick = bolt_factory.ask(name, B::tick_every)?;
    let kind = NodeKind::Bolt(Arc::new(move |context| {
        Box::new(BasicOperator(RestartableBolt::new(&bolt_factory, context), PhantomData))
    }));
    Ok(NodeSpec { kind, tick })
}

impl<In: Record, B: Bolt<In>> BasicOperator<B, In> {
    fn run_with(
        &mut self,
        input: &Batch,
        max_bytes: usize,
        call: impl Fn(&mut B, Item, &mut Emitter<B::Out>) -> Result<()>,
    ) -> BatchOutcome {
        let mut out = Emitter::with_capacity(input.items.len()).with_elements();
        let mut rejected_elements = Vec::new();
        let heap_size = heap_size_of::<B::Out>();
        let outcome = run_each(input, max_bytes, |index, item, output_bytes| {
            self.0.call(|bolt| call(bolt, item, &mut out)).inspect_err(|_| out.discard())?;
            for record in out.new_records() {
                *output_bytes += size_of::<B::Out>() + heap_size(record);
            }
            let has_emitted = out.keep(index);
            let Some(rejected) = out.take_rejected_elements() else { return Ok(has_emitted) };
            for (element, error) in rejected {
                rejected_elements.push((Item { element: Some(element), ..item }, error));
            }
            Ok(true)
        });
        BatchOutcome {
            rejected_elements,
            emitted: out.into_batches(input, self.0.context.step(input.stage)),
            ..outcome
        }
    }
}

impl<In: Record, B: Bolt<In>> Operator for BasicOperator<B, In> {
    fn run(&mut self, input: &Batch, max_bytes: usize) -> BatchOutcome {
        if input.is_tick_for(self.0.context.step(input.stage).node) {
            return self.run_with(input, max_bytes, |bolt, _, out| bolt.tick(out));
        }
        let tuple = input.tuples::<In>();
        self.run_with(input, max_bytes, |bolt, item, out| bolt.process(tuple(item), out))
    }

    fn check(&self) -> Result<()> {
        self.0.ask(B::check)
    }

    fn lifecycle(&mut self) -> &mut dyn Lifecycle {
        &mut self.0
    }
}

/// The operator of a filter. Its output selects from the input's records, so none is copied.
struct FilterOperator<F, In>(RestartableBolt<Arc<F>>, PhantomData<fn(In)>);

pub(super) fn filter<In: Record>(
    keep: impl Fn(Tuple<'_, In>, &Context) -> bool + Send + Sync + 'static,
) -> Factory<dyn Operator> {
    let keep = Arc::new(keep);
    let bolt_factory = Arc::new(BoltFactory::without_hooks(move || keep.clone()));
    Arc::new(move |context| {
        Box::new(FilterOperator(RestartableBolt::new(&bolt_factory, context), PhantomData))
    })
}

impl<In: Record, F: Fn(Tuple<'_, In>, &Context) -> bool + Send + Sync> Operator
    for FilterOperator<F, In>
{
    fn run(&mut self, input: &Batch, max_bytes: usize) -> BatchOutcome {
        let tuple = input.tuples::<In>();
        let mut kept = Vec::with_capacity(input.items.len());
        let context = self.0.context.clone();
        let outcome = run_each(input, max_bytes, |_, item, _| {
            let keeps = self.0.call(|keep| Ok(keep(tuple(item), &context)))?;
            kept.extend(keeps.then_some(item));
            Ok(keeps)
        });
        let kept = input.pass_through(self.0.context.step(input.stage), kept);
        BatchOutcome { emitted: vec![(Port::MAIN, kept)], ..outcome }
    }

    fn lifecycle(&mut self) -> &mut dyn Lifecycle {
        &mut self.0
    }
}
