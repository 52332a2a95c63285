//! Handles the failure of a tuple that derives from one element of a message, so that it costs the
//! other elements as little as possible.
//!
//! - A reject is only noted. When the message's tree is done, each node's rejects get one dead
//!   letter, so a message is stored once for a node however many of its elements are bad.
//! - A sink that does not depend on the order of a message's elements gets a failed element again by
//!   itself. Any other retry replays the whole tree, which keeps the elements in order.

use super::{DispatchContext, Dispatcher};
use crate::api::{DeliveryOrder, OnOldRecord};
use crate::base::Error;
use crate::engine::partition::PartitionEvent;
use crate::engine::partition::failures::{FailureAction, reject_element};
use crate::topology::{Node, NodeKind};
use crate::tracking::{NodeId, RootAtNode};
use crate::tuple::batch::{Batch, Element, Item};

impl Dispatcher {
    /// Handles a live tuple of an element that has failed with an error other than an outage.
    pub(super) fn fail_element(
        &mut self,
        at: RootAtNode,
        batch: &Batch,
        (item, element): (Item, Element),
        error: Error,
        cx: &mut DispatchContext<'_>,
    ) {
        let node = at.node;
        let retried_element =
            Some(element).filter(|_| takes_any_order(&cx.worker.topology.nodes[node]));
        let block = &batch.block;
        match cx.failures.decide_for_element(
            block,
            (at, retried_element),
            error,
            cx.tracker,
            &cx.worker,
        ) {
            FailureAction::Retry { failures } if retried_element.is_some() => {
                let batch = batch.select(vec![item]);
                cx.tracker.anchor(&batch);
                self.send_after_backoff(failures, PartitionEvent::RetryElement { node, batch }, cx);
            }
            FailureAction::Retry { failures } => self.fail_tree(batch, item, Some(failures), cx),
            FailureAction::StopWorker => self.fail_tree(batch, item, None, cx),
            FailureAction::Reject(error) => {
                reject_element(block, at, (element, error), false, cx.tracker);
            }
        }
    }

    /// Sends an element to the sink `node` again.
    pub fn retry_element(&mut self, node: NodeId, mut batch: Batch, cx: &mut DispatchContext<'_>) {
        cx.tracker.ack(&mut batch);
        self.route_to_node(node, batch, cx);
    }

    /// Sends the dead letters for the rejected elements of each tree that is done.
    pub(super) fn send_element_dead_letters(&mut self, cx: &mut DispatchContext<'_>) {
        for stage in 0..cx.tracker.stages.len() {
            while let Some(root) = cx.tracker.stages[stage].take_awaiting_dead_letters() {
                let dead_letters =
                    cx.failures.element_dead_letters(stage, root, cx.tracker, &cx.worker);
                // A replay of the tree may have succeeded. No ack is then left to wake the task, which
                // has yet to seal the tree.
                if dead_letters.is_empty() {
                    self.handle.send(PartitionEvent::Continue);
                }
                for dead_letter in dead_letters {
                    self.deliver(self.dead_letter_node, dead_letter, false, cx);
                }
            }
        }
    }
}

/// Returns whether a node is a sink to which the order of one message's tuples means nothing.
fn takes_any_order(node: &Node) -> bool {
    let NodeKind::Sink(sink) = &node.kind else { return false };
    let options = sink.options();
    matches!(options.order, DeliveryOrder::Any | DeliveryOrder::ByMessageKey)
        && options.on_old_record != OnOldRecord::KeepsHighestTimestamp
}
