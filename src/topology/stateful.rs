//! Runs a [`StatefulBolt`] on batches, with its record types erased.
//!
//! The partition task calls the operator with the tuples of sealed trees, in which nothing else can
//! still fail. Each root is a transaction: either all of its changes to state and all of its output
//! take effect, or none do. A root is one source message or tick, with the tuples that derive from
//! it. `State::commit` here only keeps the root's changes in memory, and the engine writes them to
//! the changelog later.
//!
//! `gather` and a repartition's duplicate filter implement `StatefulOperator` too. Dedup does not.

use std::any::Any;
use std::marker::PhantomData;
use std::sync::Arc;

use super::builder::NodeSpec;
use super::node::{NodeKind, NodeRole, StatefulNode};
use super::restartable_bolt::{BoltFactory, Lifecycle, RestartableBolt};
use crate::api::Emitter;
use crate::base::{Error, Result, call_tracker};
use crate::state::{PartitionState, State, StatefulBolt, UnwrittenChanges};
use crate::tuple::Record;
use crate::tuple::batch::{Batch, Item, Tick};
use crate::tuple::emitted::Emitted;

/// A stateful node's code, without its record types.
pub(crate) trait StatefulOperator: Send {
    /// Processes tuples of one block in root order, and stops at the first root that fails.
    ///
    /// The output starts the trees of `stage`. Changes to `state` are also added to `unwritten`,
    /// which goes to the changelog.
    fn process_sealed(
        &mut self,
        inputs: &[Batch],
        stage: usize,
        state: &mut dyn PartitionState,
        unwritten: &mut UnwrittenChanges,
    ) -> StatefulOutcome;

    fn lifecycle(&mut self) -> &mut dyn Lifecycle;
}

/// The result of one call of a [`StatefulOperator`].
#[derive(Default)]
pub(crate) struct StatefulOutcome {
    /// The first tuples of new trees.
    pub emitted: Emitted,
    /// The indexes of the roots that had a tuple for which nothing was emitted.
    pub dropped: Vec<u32>,
    /// The index of the root that failed, and its error. Later roots were not processed.
    pub failure: Option<(u32, Error)>,
}

impl StatefulOutcome {
    /// Removes everything that the failed root produced, and marks the remaining output as the
    /// first attempt of `stage`.
    pub fn finish(mut self, stage: usize) -> Self {
        if let Some((root, _)) = self.failure {
            self.dropped.retain(|&dropped| dropped != root);
            for (_, batch) in &mut self.emitted {
                batch.items.retain(|item| item.root != root);
            }
        }
        self.emitted.retain(|(_, batch)| !batch.items.is_empty());
        for (_, batch) in &mut self.emitted {
            batch.stage = stage;
            batch.items.iter_mut().for_each(|item| item.attempt = 0);
        }
        self
    }
}

/// Returns a partition's state as the type that the node's state factory created.
pub(crate) fn downcast_state<S: PartitionState>(state: &mut dyn PartitionState) -> &mut S {
    (state as &mut dyn Any).downcast_mut().expect("a node makes its operator's state")
}

/// The operator of a [`StatefulBolt`].
struct KeyedOperator<B, In>(RestartableBolt<B>, PhantomData<fn(In)>);

impl<In: Record, B: StatefulBolt<In>> StatefulOperator for KeyedOperator<B, In> {
    fn process_sealed(
        &mut self,
        inputs: &[Batch],
        stage: usize,
        state: &mut dyn PartitionState,
        unwritten: &mut UnwrittenChanges,
    ) -> StatefulOutcome {
        let state: &mut State<B::Key, B::Value> = downcast_state(state);
        let mut outcome = StatefulOutcome::default();
        let step = self.0.context.step(stage);
        for (index, input) in inputs.iter().enumerate() {
            let tuple = (!input.is_tick_for(step.node)).then(|| input.tuples::<In>());
            let next_input_item = inputs.get(index + 1).and_then(|next| next.items.first());
            let mut out = Emitter::with_capacity(0);
            for (position, &item @ Item { root, .. }) in input.items.iter().enumerate() {
                call_tracker::begin_call(input.block.offset_of(root));
                let called = self.0.call(|bolt| match &tuple {
                    Some(tuple) => bolt.process(tuple(item), state, &mut out),
                    None => match input.block.tick {
                        Some(Tick { number: None, .. }) => bolt.end(state, &mut out),
                        Some(Tick { is_idle: true, .. }) => bolt.idle(state, &mut out),
                        _ => bolt.tick(state, &mut out),
                    },
                });
                match called {
                    Ok(()) if out.keep(position) => {}
                    Ok(()) => outcome.dropped.push(root),
                    Err(error) => {
                        out.discard();
                        outcome.failure = Some((root, error));
                        break;
                    }
                }

                // Commit the root's changes after its last tuple, which may be in a later batch.
                let next_item = input.items.get(position + 1).or(next_input_item);
                if next_item.is_none_or(|next| next.root != root) {
                    state.commit(input.block.root(root), unwritten);
                }
            }
            outcome.emitted.extend(out.into_batches(input, step));
            if outcome.failure.is_some() {
                state.roll_back();
                break;
            }
        }
        outcome.finish(stage)
    }

    fn lifecycle(&mut self) -> &mut dyn Lifecycle {
        &mut self.0
    }
}

/// Returns the node for a [`StatefulBolt`].
pub(super) fn keyed<In: Record, B: StatefulBolt<In>>(
    name: &str,
    factory: impl Fn() -> B + Send + Sync + 'static,
) -> Result<NodeSpec> {
    let bolt_factory =
        Arc::new(BoltFactory { factory: Box::new(factory), open: B::open, close: B::close });
    let (max_keys, tick) = bolt_factory.ask(name, |bolt| (bolt.max_keys(), bolt.tick_every()))?;
    let name = Arc::from(name);
    let mut node = StatefulNode::bolt(
        NodeRole::Keyed,
        Arc::new(move |context| {
            Box::new(KeyedOperator(RestartableBolt::new(&bolt_factory, context), PhantomData))
        }),
        Arc::new(move |local| Box::new(State::<B::Key, B::Value>::new(&name, max_keys, local))),
    );
    node.max_keys = Some(max_keys).filter(|&limit| limit != usize::MAX);
    Ok(NodeSpec { kind: NodeKind::Stateful(node), tick })
}
