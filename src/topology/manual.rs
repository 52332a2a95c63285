//! Runs a [`ManualBolt`] with its record types erased.
//!
//! A manual bolt acks and anchors its tuples itself. Its runner, in `engine::runners::manual`, makes
//! one [`ManualBoltCall`] at a time, and gets back what the bolt emitted and which calls failed. Acks
//! are not part of that result: they can happen at any time, and go through the [`AckNotifier`].
//! `RestartableBolt` catches panics, which come back as failed calls.

use std::marker::PhantomData;
use std::ops::Range;
use std::sync::Arc;

use super::builder::NodeSpec;
use super::node::{ManualNode, NodeKind};
use super::restartable_bolt::{BoltFactory, Lifecycle, RestartableBolt};
use crate::api::{Collector, Flush, ManualBolt};
use crate::base::{Error, Result, call_tracker};
use crate::tuple::Record;
use crate::tuple::batch_call::{AckNotifier, Anchoring, BatchCall};
use crate::tuple::emitted::OutputRecords;

/// A manual bolt, without its record types.
pub(crate) trait ManualOperator: Send {
    fn handle(&mut self, bolt_call: ManualBoltCall, notifier: &AckNotifier) -> ManualOutcome;
    fn lifecycle(&mut self) -> &mut dyn Lifecycle;
}

/// What the engine asks a manual bolt to do.
pub(crate) enum ManualBoltCall {
    Tuples(Arc<BatchCall>),
    Flush(Flush),
    Tick,
}

/// What a manual bolt emitted during one [`ManualBoltCall`], and which of its calls failed.
#[derive(Default)]
pub(crate) struct ManualOutcome {
    pub outputs: Vec<OutputRecords>,
    pub anchoring: Anchoring,
    pub failures: Vec<FailedCall>,
}

/// A call that returned an error, or panicked.
pub(crate) struct FailedCall {
    pub error: Error,
    /// The index of the tuple that was passed to the call. `None` for a flush or a tick.
    pub input: Option<usize>,
    /// The entries that the call added to the notifier's queue: the tuples that it acked, failed or
    /// dropped.
    pub notifications: Range<usize>,
    /// Whether the bolt is gone after the call: it panicked, or could not be opened.
    pub panicked: bool,
}

/// The operator of a [`ManualBolt`].
struct ManualBoltOperator<B, In>(RestartableBolt<B>, PhantomData<fn(In)>);

/// Returns the node for a [`ManualBolt`].
pub(super) fn node_spec<In: Record, B: ManualBolt<In>>(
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
    /// Calls the bolt, and returns the failure if there is one.
    fn try_call(
        &mut self,
        notifier: &AckNotifier,
        input: Option<usize>,
        call: impl FnOnce(&mut B) -> Result<()>,
    ) -> Option<FailedCall> {
        let before = notifier.count();
        let error = self.0.call(call).err()?;
        let notifications = before..notifier.count();
        // Only a panic, or a failure to open, leaves the bolt unbuilt.
        let panicked = !self.0.is_built();
        Some(FailedCall { error, input, notifications, panicked })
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
                        self.try_call(notifier, Some(index), |bolt| bolt.process(input, &mut out)),
                    );
                }
            }
            ManualBoltCall::Flush(flush) => {
                failures.extend(self.try_call(notifier, None, |bolt| bolt.flush(&flush, &mut out)))
            }
            ManualBoltCall::Tick => {
                failures.extend(self.try_call(notifier, None, |bolt| bolt.tick(&mut out)))
            }
        }
        let (outputs, anchoring) = out.finish();
        ManualOutcome { outputs, anchoring, failures }
    }

    fn lifecycle(&mut self) -> &mut dyn Lifecycle {
        &mut self.0
    }
}
