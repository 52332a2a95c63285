//! A bolt that gets all tuples of a message at once. It is a holder with no state.

use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::sync::Arc;

use super::graph::{NodeKind, NodeRole, StatefulNode};
use super::restartable_bolt::{BoltFactory, Lifecycle, RestartableBolt};
use super::stateful::{StatefulOperator, StatefulOutcome};
use super::{KeepsPartitions, Stream};
use crate::api::Emitter;
use crate::base::{Result, call_tracker};
use crate::state::{Changes, NoState, PartitionState};
use crate::tuple::batch::Batch;
use crate::tuple::{Message, Record, Tuple};

struct GatherOperator<F, In, Out>(RestartableBolt<Arc<F>>, PhantomData<fn(In) -> Out>);

impl<In: Record, Out: Record, F> StatefulOperator for GatherOperator<F, In, Out>
where
    F: Fn(Tuple<'_, Message>, Vec<&In>) -> Result<Out> + Send + Sync,
{
    /// The first input has the messages themselves.
    fn process_sealed(
        &mut self,
        inputs: &[Batch],
        stage: usize,
        _: &mut dyn PartitionState,
        _: &mut Changes,
    ) -> StatefulOutcome {
        let (mut outcome, mut by_root) =
            (StatefulOutcome::default(), BTreeMap::<u32, Vec<&In>>::new());
        let [messages, inputs @ ..] = inputs else { return outcome };
        for input in inputs {
            let tuple = input.tuples::<In>();
            input
                .items
                .iter()
                .for_each(|&item| by_root.entry(item.root).or_default().push(tuple(item).record()));
        }
        let message = messages.tuples::<Message>();
        let mut out = Emitter::with_capacity(0);
        for (place, &item) in messages.items.iter().enumerate() {
            call_tracker::begin_call(messages.block.offset_of(item.root));
            let records = by_root.remove(&item.root).unwrap_or_default();
            match self.0.call(|gather| gather(message(item), records)) {
                Ok(record) => out.emit(record),
                Err(error) => {
                    outcome.failure = Some((item.root, error));
                    break;
                }
            }
            out.keep(place);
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
    /// Makes one record of all that stem from a message, once the bolts before it have finished with
    /// that message. It gets them in the order of emitting and each once, even if there are none. It
    /// is not called for a message that one of those bolts has rejected.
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
