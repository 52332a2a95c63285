//! Manual bolts with their types hidden.

use std::marker::PhantomData;
use std::ops::Range;
use std::sync::Arc;

use super::builder::NodeSpec;
use super::graph::{ManualNode, NodeKind};
use super::restartable_bolt::{BoltFactory, Lifecycle, RestartableBolt};
use crate::api::{Collector, Flush, ManualBolt};
use crate::base::{Error, Result, call_tracker};
use crate::tuple::Record;
use crate::tuple::batch_call::{AckNotifier, Anchoring, BatchCall};
use crate::tuple::emitted::OutputRecords;

pub(crate) trait ManualOperator: Send {
    fn handle(&mut self, bolt_call: ManualBoltCall, notifier: &AckNotifier) -> ManualOutcome;
    fn lifecycle(&mut self) -> &mut dyn Lifecycle;
}

pub(crate) enum ManualBoltCall {
    Tuples(Arc<BatchCall>),
    Flush(Flush),
    Tick,
}

/// What a bolt did on one cue, but for its verdicts, which ring the bell.
#[derive(Default)]
pub(crate) struct ManualOutcome {
    pub outputs: Vec<OutputRecords>,
    pub anchoring: Anchoring,
    pub failures: Vec<FailedCall>,
}

/// A call that returned an error, or panicked.
pub(crate) struct FailedCall {
    pub error: Error,
    /// The index of the tuple in hand.
    pub input: Option<usize>,
    /// Which of the bell's tickets were rung during the call.
    pub notifications: Range<usize>,
    pub panicked: bool,
}

struct ManualBoltOperator<B, In>(RestartableBolt<B>, PhantomData<fn(In)>);

pub(super) fn part<In: Record, B: ManualBolt<In>>(
    name: &str,
    factory: impl Fn() -> B + Send + Sync + 'static,
) -> Result<NodeSpec> {
    let bolt_factory =
        Arc::new(BoltFactory { factory: Box::new(factory), open: B::open, close: B::close });
    let tick = bolt_factory.ask(name, B::tick_every)?;
    let node = ManualNode {
        operator: Arc::new(move |context| {
            Box::new(ManualBoltOperator(RestartableBolt::new(&bolt_factory, context), PhantomData))
        }),
        joins: !B::ONE_ROOT,
    };
    Ok(NodeSpec { kind: NodeKind::Manual(node), tick })
}

impl<B, In> ManualBoltOperator<B, In> {
    fn attempt(
        &mut self,
        notifier: &AckNotifier,
        input: Option<usize>,
        call: impl FnOnce(&mut B) -> Result<()>,
    ) -> Option<FailedCall> {
        let before = notifier.count();
        let error = self.0.call(call).err()?;
        Some(FailedCall {
            error,
            input,
            notifications: before..notifier.count(),
            panicked: !self.0.is_built(),
        })
    }
}

impl<In: Record, B: ManualBolt<In>> ManualOperator for ManualBoltOperator<B, In> {
    fn handle(&mut self, bolt_call: ManualBoltCall, notifier: &AckNotifier) -> ManualOutcome {
        let mut out = Collector::new();
        let mut failures = Vec::new();
        match bolt_call {
            ManualBoltCall::Tuples(call) => {
                for (index, input) in call.tuples::<In>().into_iter().enumerate() {
                    call_tracker::begin_call(input.tuple().root_offset());
                    failures.extend(
                        self.attempt(notifier, Some(index), |b| b.process(input, &mut out)),
                    );
                }
            }
            ManualBoltCall::Flush(flush) => {
                failures.extend(self.attempt(notifier, None, |b| b.flush(&flush, &mut out)))
            }
            ManualBoltCall::Tick => {
                failures.extend(self.attempt(notifier, None, |bolt| bolt.tick(&mut out)))
            }
        }
        let (outputs, anchoring) = out.finish();
        ManualOutcome { outputs, anchoring, failures }
    }

    fn lifecycle(&mut self) -> &mut dyn Lifecycle {
        &mut self.0
    }
}
