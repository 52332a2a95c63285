//! The stateful node behind a repartition's spout, which drops tuples that were sent twice.
//!
//! The filter compares each message's stamp, a header with its producer and sequence, with
//! `LastSequences`. Tuples that are not numbered, such as those of a tick, always pass, and may so
//! arrive twice. In a replay, duplicates pass too. The filter runs no user code, because a failure
//! there would leave a hole in a producer's sequences.

use std::sync::Arc;

use super::sequences::LastSequences;
use super::stamp::RepartitionStamp;
use crate::state::{PartitionState, UnwrittenChanges};
use crate::topology::restartable_bolt::{BoltFactory, Lifecycle, RestartableBolt};
use crate::topology::stateful::{StatefulOperator, StatefulOutcome, downcast_state};
use crate::topology::{NodeKind, NodeRole, StatefulNode};
use crate::tuple::batch::Batch;
use crate::tuple::emitted::Port;

/// Returns the node of a duplicate filter.
pub(super) fn duplicate_filter() -> NodeKind {
    let bolt_factory = Arc::new(BoltFactory::without_hooks(|| ()));
    NodeKind::Stateful(StatefulNode::bolt(
        NodeRole::RepartitionFilter,
        Arc::new(move |context| {
            Box::new(DuplicateFilter { bolt: RestartableBolt::new(&bolt_factory, context) })
        }),
        Arc::new(|_| Box::<LastSequences>::default()),
    ))
}

/// The filter of one partition of a repartition's topic.
struct DuplicateFilter {
    /// An empty bolt, which provides the context and the lifecycle that every operator needs.
    bolt: RestartableBolt<()>,
}

impl StatefulOperator for DuplicateFilter {
    fn process_sealed(
        &mut self,
        inputs: &[Batch],
        stage: usize,
        state: &mut dyn PartitionState,
        unwritten: &mut UnwrittenChanges,
    ) -> StatefulOutcome {
        let sequences: &mut LastSequences = downcast_state(state);
        let context = &self.bolt.context;
        // A replay reads dead letters, and each of those has passed this filter before.
        let is_replay = context.replay_hooks.is_some();

        let mut outcome = StatefulOutcome::default();
        for input in inputs {
            let mut passed = Vec::with_capacity(input.items.len());
            for &item in &input.items {
                let stamp = match RepartitionStamp::of(&input.block.messages[item.root as usize]) {
                    Ok(stamp) => stamp,
                    Err(error) => {
                        outcome.failure = Some((item.root, error));
                        break;
                    }
                };
                let (is_new, change) = sequences.admit(&stamp, context.seeks());
                // Write the entry even if it is unchanged. The topic is trimmed to the committed
                // offset, so the changelog must have a write for each such offset.
                unwritten.push(input.block.root(item.root), &change);
                if is_new || is_replay {
                    passed.push(item);
                } else {
                    outcome.dropped.push(item.root);
                }
            }
            outcome.emitted.push((Port::MAIN, input.pass_through(context.step(stage), passed)));
            if outcome.failure.is_some() {
                break;
            }
        }
        outcome.finish(stage)
    }

    fn lifecycle(&mut self) -> &mut dyn Lifecycle {
        &mut self.bolt
    }
}
