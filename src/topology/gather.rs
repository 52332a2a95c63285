//! [`Stream::gather`]: a bolt that receives all tuples of a message at once.
//!
//! The bolt is a stateful node without state. The engine buffers tuples for a stateful node until no
//! other tuple of their message is in flight, and at that point all of them have arrived. The
//! partition task does that buffering, and leaves out tombstones and rejected messages. This file
//! only groups the tuples by message, and calls the closure.

use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::sync::Arc;

use super::node::{NodeKind, NodeRole, StatefulNode};
use super::restartable_bolt::{BoltFactory, Lifecycle, RestartableBolt};
use super::stateful::{StatefulOperator, StatefulOutcome};
use super::{KeepsPartitions, Stream};
use crate::api::Emitter;
use crate::base::{Result, call_tracker};
use crate::state::{NoState, PartitionState, UnwrittenChanges};
use crate::tuple::batch::Batch;
use crate::tuple::{Message, Record, Tuple};

/// Calls the user's closure once for each message.
struct GatherOperator<F, In, Out>(RestartableBolt<Arc<F>>, PhantomData<fn(In) -> Out>);

impl<In: Record, Out: Record, F> StatefulOperator for GatherOperator<F, In, Out>
where
    F: Fn(Tuple<'_, Message>, Vec<&In>) -> Result<Out> + Send + Sync,
{
    /// The first of `inputs` holds the messages themselves, so that a message without tuples is
    /// gathered too.
    fn process_sealed(
        &mut self,
        inputs: &[Batch],
        stage: usize,
        _: &mut dyn PartitionState,
        _: &mut UnwrittenChanges,
    ) -> StatefulOutcome {
        let mut outcome = StatefulOutcome::default();
        let [messages, inputs @ ..] = inputs else { return outcome };

        let mut by_root = BTreeMap::<u32, Vec<&In>>::new();
        for input in inputs {
            let tuple = input.tuples::<In>();
            for &item in &input.items {
                by_root.entry(item.root).or_default().push(tuple(item).record());
            }
        }
        let message = messages.tuples::<Message>();
        let mut out = Emitter::with_capacity(0);
        for (index, &item) in messages.items.iter().enumerate() {
            call_tracker::begin_call(messages.block.offset_of(item.root));
            let records = by_root.remove(&item.root).unwrap_or_default();
            match self.0.call(|gather| gather(message(item), records)) {
                Ok(record) => out.emit(record),
                Err(error) => {
                    outcome.failure = Some((item.root, error));
                    break;
                }
            }
            out.keep(index);
        }
        call_tracker::begin_call(None);
        outcome.emitted = out.into_batches(messages, self.0.context.step(stage));
        outcome.finish(stage)
    }

    fn lifecycle(&mut self) -> &mut dyn Lifecycle {
        &mut self.0
    }
}

impl<'a, T: Record, G> Stream<'a, T, G> {
    /// Combines all records that derive from one message into a single record.
    ///
    /// `gather` is called once the preceding bolts have finished with the message. It receives each
    /// record once, in the order in which they were emitted. It is called even if there are no
    /// records, but not if one of the preceding bolts has rejected the message, and not for a
    /// tombstone.
    ///
    /// ```
    /// fn longest(words: rainband::Stream<String>) -> rainband::Stream<usize> {
    ///     words.gather("longest", |_message, words| Ok(words.iter().map(|word| word.len()).max().unwrap_or(0)))
    /// }
    /// ```
    pub fn gather<Out: Record>(
        self,
        name: &str,
        gather: impl Fn(Tuple<'_, Message>, Vec<&T>) -> Result<Out> + Send + Sync + 'static,
    ) -> Stream<'a, Out>
    where
        G: KeepsPartitions,
    {
        let gather = Arc::new(gather);
        let bolt_factory = Arc::new(BoltFactory::without_hooks(move || gather.clone()));
        let node = StatefulNode::bolt(
            NodeRole::Gather,
            Arc::new(move |context| {
                Box::new(GatherOperator(RestartableBolt::new(&bolt_factory, context), PhantomData))
            }),
            Arc::new(|_| Box::new(NoState)),
        );
        self.add(name, Ok(NodeKind::Stateful(node)))
    }
}
