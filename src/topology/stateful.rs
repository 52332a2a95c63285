//! Stateful bolts with their types hidden. Each root is a transaction: all that its tuples
//! change and emit stands, or none of it.

use std::any::Any;
use std::marker::PhantomData;
use std::sync::Arc;

use super::builder::Part;
use super::graph::{Factory, Kind, StatefulNode};
use super::rebuilt::{Hooks, Rebuilt, Recipe};
use crate::component::batch::{Batch, Item};
use crate::component::emitter::{Emitted, Port};
use crate::component::{Emitter, Error, Record, Result, Tuple, whereabouts};
use crate::state::{Journal, PartitionState, State, StatefulBolt};

pub(crate) trait StatefulOperator: Send {
    /// Acts on tuples of one block in root order, up to the first root that fails. What it emits
    /// starts `stage`.
    fn act(
        &mut self,
        inputs: &[Batch],
        stage: usize,
        state: &mut dyn PartitionState,
        journal: &mut Journal,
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

/// What a stateful bolt does with one tuple.
pub(crate) trait Step<In>: Send + 'static {
    type State: PartitionState;
    type Out: Record;

    /// Whether the output is a selection of the input, which then needs no copy.
    const FILTERS: bool;

    /// A filter says whether the tuple goes on. Others emit.
    fn step(
        &mut self,
        input: Tuple<'_, In>,
        state: &mut Self::State,
        out: &mut Emitter<Self::Out>,
    ) -> Result<bool>;

    fn tick(&mut self, _state: &mut Self::State, _out: &mut Emitter<Self::Out>) -> Result<()> {
        Ok(())
    }
}

struct Stepper<S, In>(Rebuilt<S>, PhantomData<fn(In)>);

pub(crate) fn stepper<In: Record, S: Step<In>>(
    factory: impl Fn() -> S + Send + Sync + 'static,
) -> Factory<dyn StatefulOperator> {
    from_recipe(Recipe::without_hooks(factory))
}

fn from_recipe<In: Record, S: Step<In>>(recipe: Recipe<S>) -> Factory<dyn StatefulOperator> {
    let recipe = Arc::new(recipe);
    Arc::new(move |context| Box::new(Stepper(Rebuilt::new(&recipe, context), PhantomData)))
}

impl<In: Record, S: Step<In>> StatefulOperator for Stepper<S, In> {
    fn act(
        &mut self,
        inputs: &[Batch],
        stage: usize,
        state: &mut dyn PartitionState,
        journal: &mut Journal,
    ) -> Acted {
        let state: &mut S::State =
            (state as &mut dyn Any).downcast_mut().expect("a node makes its operator's state");
        let (mut acted, step) = (Acted::default(), self.0.context.step(stage));
        let rerun = self.0.context.rerun.clone().filter(|_| S::FILTERS);
        for (index, input) in inputs.iter().enumerate() {
            let tuple = (!input.is_tick_for(step.node)).then(|| input.tuples::<In>());
            let following = inputs.get(index + 1).and_then(|next| next.items.first());
            let mut out = Emitter::with_capacity(0);
            let mut passed = Vec::with_capacity(if S::FILTERS { input.items.len() } else { 0 });
            for (place, &item @ Item { root, .. }) in input.items.iter().enumerate() {
                whereabouts::take_up(input.block.suspect(root));
                let first_time =
                    rerun.as_ref().and_then(|r| r.passed(step.node, input.block.place(root)));
                let goes_on = self.0.call(|bolt| match &tuple {
                    Some(_) if first_time == Some(false) => Ok(false),
                    // Its key is still noted, for the records that have no verdict.
                    Some(tuple) if first_time == Some(true) => {
                        drop(bolt.step(tuple(item), state, &mut out));
                        Ok(true)
                    }
                    Some(tuple) => bolt.step(tuple(item), state, &mut out),
                    None => bolt.tick(state, &mut out).map(|()| false),
                });
                match goes_on {
                    Ok(true) => passed.push(item),
                    Ok(false) if out.keep(place) => {}
                    Ok(false) => acted.dropped.push(root),
                    Err(error) => {
                        out.discard();
                        acted.failure = Some((root, error));
                        break;
                    }
                }
                if input.items.get(place + 1).or(following).is_none_or(|next| next.root != root) {
                    journal.commit(input.block.root(root), state);
                }
            }
            if S::FILTERS {
                acted.emitted.push((Port::MAIN, input.pass(step, passed)));
            } else {
                acted.emitted.extend(out.into_batches(input, step));
            }
            if let Some((root, _)) = acted.failure {
                state.roll_back();
                acted.dropped.retain(|&dropped| dropped != root);
                for (_, batch) in &mut acted.emitted {
                    batch.items.retain(|item| item.root != root);
                }
                break;
            }
        }
        acted.emitted.retain(|(_, batch)| !batch.items.is_empty());
        for (_, batch) in &mut acted.emitted {
            batch.stage = stage;
            batch.items.iter_mut().for_each(|item| item.attempt = 0);
        }
        acted
    }

    fn hooks(&mut self) -> &mut dyn Hooks {
        &mut self.0
    }
}

struct Keyed<B>(B);

impl<In, B: StatefulBolt<In>> Step<In> for Keyed<B> {
    type State = State<B::Key, B::Value>;
    type Out = B::Out;

    const FILTERS: bool = false;

    fn step(
        &mut self,
        input: Tuple<'_, In>,
        state: &mut Self::State,
        out: &mut Emitter<B::Out>,
    ) -> Result<bool> {
        self.0.process(input, state, out).map(|()| false)
    }

    fn tick(&mut self, state: &mut Self::State, out: &mut Emitter<B::Out>) -> Result<()> {
        self.0.tick(state, out)
    }
}

pub(super) fn keyed<In: Record, B: StatefulBolt<In>>(
    name: &str,
    factory: impl Fn() -> B + Send + Sync + 'static,
) -> Result<Part> {
    let recipe = Recipe {
        factory: Box::new(move || Keyed(factory())),
        open: |bolt, context| bolt.0.open(context),
        close: |bolt| bolt.0.close(),
    };
    let (max_keys, tick) = recipe.ask(name, |bolt| (bolt.0.max_keys(), bolt.0.tick_every()))?;
    let node = StatefulNode {
        operator: from_recipe(recipe),
        state: Arc::new(move || Box::new(State::<B::Key, B::Value>::new(max_keys))),
        stage: 0,
        max_keys,
        max_bytes: None,
        is_dedup: false,
    };
    Ok(Part { kind: Kind::Stateful(node), tick })
}
