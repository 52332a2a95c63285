//! Routes the tuples that a manual bolt has anchored to several roots, as a join does.
//!
//! Such a tuple travels in the tree of its earliest root, the *leader*, and the trees of its other
//! roots wait for the outcome. [`crate::engine::anchor_link`] describes the protocol. The partition
//! task calls these methods for the events `MultiAnchored` and `LinkReleased`.

use super::{DispatchContext, Dispatcher};
use crate::engine::anchor_link::{AnchorOutcome, MultiAnchoredTuple};
use crate::tracking::{NodeId, RejectedRoot, RootAtNode};
use crate::tuple::batch::Batch;

impl Dispatcher {
    /// Emits tuples with several roots in the tree of the earliest, which is a root of this task.
    pub fn emit_multi_anchored(
        &mut self,
        tuples: MultiAnchoredTuple,
        cx: &mut DispatchContext<'_>,
    ) {
        let port = tuples.port;
        if let Some((leader, batch)) = cx.anchor_links.lead(tuples, cx.tracker) {
            self.emit(leader.bolt, vec![(port, batch)], cx);
            leader.release(AnchorOutcome::Leader);
        }
    }

    /// Applies the outcome of a multi-anchored tuple to one of its anchors, and acks that anchor.
    pub fn handle_released_link(
        &mut self,
        mut anchor: Batch,
        bolt: NodeId,
        outcome: AnchorOutcome,
        cx: &mut DispatchContext<'_>,
    ) {
        let item = anchor.items[0];
        if !cx.tracker.is_live(&anchor, item) {
            return;
        }
        match outcome {
            AnchorOutcome::Leader => {}
            // The output counts for the leader, so the commit lists this root as dropped by the bolt.
            AnchorOutcome::Succeeded => cx.tracker.note_dropped(bolt, &anchor, &[item]),
            AnchorOutcome::Replay { failures } => self.fail_tree(&anchor, item, Some(failures), cx),
            AnchorOutcome::Rejected(node, error) => {
                let at = RootAtNode { root: item.root, stage: anchor.stage, node };
                let rejected = RejectedRoot { anchored_by: Some(bolt), ..RejectedRoot::new(error) };
                self.reject(&anchor.block, at, item.attempt, rejected, cx);
            }
        }
        cx.tracker.ack(&mut anchor);
    }
}
