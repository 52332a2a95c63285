//! Stateful bolts with their types hidden. Each root is a transaction: all that its tuples
//! change and emit stands, or none of it.

use std::any::Any;
use std::marker::PhantomData;
use std::sync::Arc;

use super::builder::Part;
use super::graph::{NodeKind, NodeRole, StatefulNode};
use super::rebuilt::{Hooks, Rebuilt, Recipe};
use crate::api::Emitter;
use crate::api::emitter::Emitted;
use crate::base::{Error, Result, call_tracker};
use crate::state::{Changes, PartitionState, State, StatefulBolt};
use crate::tuple::Record;
use crate::tuple::batch::{Batch, Item, Tick};

pub(crate) trait StatefulOperator: Send {
    /// Acts on tuples of one block in root order, up to the first root that fails. What it emits
    /// starts `stage`.
    fn act(
        &mut self,
        inputs: &[Batch],
        stage: usize,
        state: &mut dyn PartitionState,
        unwritten: &mut Changes,
    ) -> Acted;

    fn hooks(&mut self) -> &mut dyn Hooks;
}

#[derive(Default)]
pub(crate) struct Acted {
    /// The first tuples of new trees.
    pub emitted: Emitted,
    /// Roots with a tuple for which nothing was emitted.
    pub dropped: Vec<u32>,
    pub failure: Option<(u32, Error)>,
}

impl Acted {
    /// Takes back all of a root that failed, and makes the rest the first attempt at `stage`.
    pub fn conclude(mut self, stage: usize) -> Self {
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

pub(crate) fn own_state<S: PartitionState>(state: &mut dyn PartitionState) -> &mut S {
    (state as &mut dyn Any).downcast_mut().expect("a node makes its operator's state")
}

struct Keyed<B, In>(Rebuilt<B>, PhantomData<fn(In)>);

impl<In: Record, B: StatefulBolt<In>> StatefulOperator for Keyed<B, In> {
    fn act(
        &mut self,
        inputs: &[Batch],
        stage: usize,
        state: &mut dyn PartitionState,
        unwritten: &mut Changes,
    ) -> Acted {
        let state: &mut State<B::Key, B::Value> = own_state(state);
        let mut acted = Acted::default();
        let step = self.0.context.step(stage);
        for (index, input) in inputs.iter().enumerate() {
            let tuple = (!input.is_tick_for(step.node)).then(|| input.tuples::<In>());
            let following = inputs.get(index + 1).and_then(|next| next.items.first());
            let mut out = Emitter::with_capacity(0);
            for (place, &item @ Item { root, .. }) in input.items.iter().enumerate() {
                call_tracker::take_up(input.block.suspect(root));
                let called = self.0.call(|bolt| match &tuple {
                    Some(tuple) => bolt.process(tuple(item), state, &mut out),
                    None => match input.block.tick {
                        Some(Tick { number: None, .. }) => bolt.end(state, &mut out),
                        Some(Tick { is_idle: true, .. }) => bolt.idle(state, &mut out),
                        _ => bolt.tick(state, &mut out),
                    },
                });
                match called {
                    Ok(()) if out.keep(place) => {}
                    Ok(()) => acted.dropped.push(root),
                    Err(error) => {
                        out.discard();
                        acted.failure = Some((root, error));
                        break;
                    }
                }
                if input.items.get(place + 1).or(following).is_none_or(|next| next.root != root) {
                    state.commit(input.block.root(root), unwritten);
                }
            }
            acted.emitted.extend(out.into_batches(input, step));
            if acted.failure.is_some() {
                state.roll_back();
                break;
            }
        }
        acted.conclude(stage)
    }

    fn hooks(&mut self) -> &mut dyn Hooks {
        &mut self.0
    }
}

pub(super) fn keyed<In: Record, B: StatefulBolt<In>>(
    name: &str,
    factory: impl Fn() -> B + Send + Sync + 'static,
) -> Result<Part> {
    let recipe = Arc::new(Recipe { factory: Box::new(factory), open: B::open, close: B::close });
    let (max_keys, tick) = recipe.ask(name, |bolt| (bolt.max_keys(), bolt.tick_every()))?;
    let name = Arc::from(name);
    let mut node = StatefulNode::bolt(
        NodeRole::Keyed,
        Arc::new(move |context| Box::new(Keyed(Rebuilt::new(&recipe, context), PhantomData))),
        Arc::new(move |local| Box::new(State::<B::Key, B::Value>::new(&name, max_keys, local))),
    );
    node.max_keys = Some(max_keys).filter(|&limit| limit != usize::MAX);
    Ok(Part { kind: NodeKind::Stateful(node), tick })
}
