//! Manual bolts with their types hidden.

use std::marker::PhantomData;
use std::ops::Range;
use std::sync::Arc;

use super::builder::Part;
use super::graph::{ManualNode, NodeKind};
use super::rebuilt::{Hooks, Rebuilt, Recipe};
use crate::api::emitter::Column;
use crate::api::manual::Anchoring;
use crate::api::unacked::{AckNotifier, SinkCall};
use crate::api::{Collector, Flush, ManualBolt};
use crate::base::{Error, Result, call_tracker};
use crate::tuple::Record;

pub(crate) trait ManualOperator: Send {
    fn handle(&mut self, cue: ManualBoltCall, bell: &AckNotifier) -> Round;
    fn hooks(&mut self) -> &mut dyn Hooks;
}

pub(crate) enum ManualBoltCall {
    Tuples(Arc<SinkCall>),
    Flush(Flush),
    Tick,
}

/// What a bolt did on one cue, but for its verdicts, which ring the bell.
#[derive(Default)]
pub(crate) struct Round {
    pub columns: Vec<Column>,
    pub anchoring: Anchoring,
    pub faults: Vec<Fault>,
}

/// A call that returned an error, or panicked.
pub(crate) struct Fault {
    pub error: Error,
    /// The index of the tuple in hand.
    pub input: Option<usize>,
    /// Which of the bell's tickets were rung during the call.
    pub rings: Range<usize>,
    pub panicked: bool,
}

struct Manual<B, In>(Rebuilt<B>, PhantomData<fn(In)>);

pub(super) fn part<In: Record, B: ManualBolt<In>>(
    name: &str,
    factory: impl Fn() -> B + Send + Sync + 'static,
) -> Result<Part> {
    let recipe = Arc::new(Recipe { factory: Box::new(factory), open: B::open, close: B::close });
    let tick = recipe.ask(name, B::tick_every)?;
    let node = ManualNode {
        operator: Arc::new(move |context| {
            Box::new(Manual(Rebuilt::new(&recipe, context), PhantomData))
        }),
        joins: !B::ONE_ROOT,
    };
    Ok(Part { kind: NodeKind::Manual(node), tick })
}

impl<B, In> Manual<B, In> {
    fn attempt(
        &mut self,
        bell: &AckNotifier,
        input: Option<usize>,
        call: impl FnOnce(&mut B) -> Result<()>,
    ) -> Option<Fault> {
        let before = bell.count();
        let error = self.0.call(call).err()?;
        Some(Fault { error, input, rings: before..bell.count(), panicked: !self.0.is_built() })
    }
}

impl<In: Record, B: ManualBolt<In>> ManualOperator for Manual<B, In> {
    fn handle(&mut self, cue: ManualBoltCall, bell: &AckNotifier) -> Round {
        let mut out = Collector::new();
        let mut faults = Vec::new();
        match cue {
            ManualBoltCall::Tuples(call) => {
                for (index, input) in call.tuples::<In>().into_iter().enumerate() {
                    call_tracker::take_up(input.tuple().suspect());
                    faults.extend(self.attempt(bell, Some(index), |b| b.process(input, &mut out)));
                }
            }
            ManualBoltCall::Flush(flush) => {
                faults.extend(self.attempt(bell, None, |b| b.flush(&flush, &mut out)))
            }
            ManualBoltCall::Tick => {
                faults.extend(self.attempt(bell, None, |bolt| bolt.tick(&mut out)))
            }
        }
        let (columns, anchoring) = out.finish();
        Round { columns, anchoring, faults }
    }

    fn hooks(&mut self) -> &mut dyn Hooks {
        &mut self.0
    }
}
