//! Keeps the anchor links of the trees that wait for roots of one partition task.
//!
//! A manual bolt, such as a join, may anchor a tuple to several roots. Such a tuple travels in the
//! tree of the earliest root, the *leader*. The trees of the other roots are *waiting trees*, each
//! kept open by an [`AnchorLink`]. The leader's task keeps those links here, and releases them when
//! the leader fails or is sealed, which means that none of its tuples can fail any more. There is one
//! exception: if the tuple goes to a two-phase sink or a repartition, a link from another partition
//! waits until the leader is settled, and is then passed to the coordinator. See
//! [`crate::engine::anchor_link`].

use std::collections::BTreeMap;

use super::PartitionTaskId;
use crate::engine::anchor_link::{AnchorLink, AnchorOutcome, MultiAnchoredTuple};
use crate::topology::{Node, Topology};
use crate::tracking::{InFlightBlock, NodeId, RejectedRoot, RootAtNode, TupleTracker};
use crate::tuple::batch::Batch;

/// The links of the waiting trees whose leaders are roots of this task.
#[derive(Default)]
pub(super) struct AnchorLinks {
    /// Links whose leader is not sealed, by the leader's stage and root.
    open: BTreeMap<(usize, u64), Vec<AnchorLink>>,
    /// Links of other partitions whose leader is sealed, by the leader's root. They wait until the
    /// leader's output is staged in a sink with two-phase commit.
    sealed: BTreeMap<u64, Vec<AnchorLink>>,
}

impl AnchorLinks {
    /// Makes the earliest anchor of `tuples` their leader, and keeps the other links. Returns the
    /// leader's link, and the tuples as a batch in the leader's tree.
    ///
    /// If the attempt of the earliest anchor has failed, the tuples are sent on to the next anchor.
    pub fn lead(
        &mut self,
        mut tuples: MultiAnchoredTuple,
        tracker: &mut TupleTracker,
    ) -> Option<(AnchorLink, Batch)> {
        let leader = tuples.links.pop_front()?;
        let anchor = &leader.anchor;
        let item = anchor.items[0];
        if !tracker.is_live(anchor, item) {
            tuples.send();
            return None;
        }
        let batch = tuples.in_tree_of(anchor);
        let tree = (anchor.stage, anchor.block.root(item.root));
        self.open.entry(tree).or_default().extend(tuples.links);
        Some((leader, batch))
    }

    /// Has the trees that wait for a failed leader replayed, after the back-off for that many
    /// `failures`.
    pub fn fail_waiting_trees(&mut self, stage: usize, root: u64, failures: u32) {
        for link in self.open.remove(&(stage, root)).unwrap_or_default() {
            link.release(AnchorOutcome::Replay { failures });
        }
    }

    /// Seals the finished trees of every stage, and releases the trees that wait for them.
    /// `own_task` is the id of the task that owns the tracker.
    pub fn release_sealed(
        &mut self,
        own_task: PartitionTaskId,
        tracker: &mut TupleTracker,
        topology: &Topology,
    ) {
        for stage in 0..tracker.stages.len() {
            let sealed_trees = (stage, 0)..(stage, tracker.stages[stage].seal());
            let leaders: Vec<_> = self.open.extract_if(sealed_trees, |_, _| true).collect();
            for ((_, root), links) in leaders {
                let in_flight = tracker.blocks.containing(root);
                for link in links {
                    if let Some(outcome) = outcome_of_rejects(in_flight, root, link.bolt, topology)
                    {
                        link.release(outcome);
                    } else if link.partition.id != own_task && feeds_encoder(link.bolt, topology) {
                        self.sealed.entry(root).or_default().push(link);
                    } else {
                        link.release(AnchorOutcome::Succeeded);
                    }
                }
            }
        }
    }

    /// Returns the waiting links of the leaders below `end`, for the coordinator to release.
    pub fn take_settled(&mut self, end: u64) -> Vec<AnchorLink> {
        let later = self.sealed.split_off(&end);
        let settled = std::mem::replace(&mut self.sealed, later);
        settled.into_values().flatten().collect()
    }
}

/// Returns whether a bolt's output reaches a node that buffers encoded records until they settle.
fn feeds_encoder(bolt: NodeId, topology: &Topology) -> bool {
    topology.nodes.iter().any(|node: &Node| node.encodes() && node.upstream.contains(&bolt))
}

/// Returns what the rejects in a leader's tree mean for a waiting tree that `bolt` anchored, if
/// anything. A replay takes precedence over a reject.
fn outcome_of_rejects(
    in_flight: &InFlightBlock,
    leader: u64,
    bolt: NodeId,
    topology: &Topology,
) -> Option<AnchorOutcome> {
    let outcome_of = |(at, rejected): (&RootAtNode, &RejectedRoot)| {
        let rejecting_node = rejected.anchored_by.unwrap_or(at.node);
        if rejecting_node != bolt && topology.is_downstream(rejecting_node, bolt) {
            Some(AnchorOutcome::Rejected(at.node, rejected.error.clone()))
        } else if rejected.discards_tuples() && topology.is_downstream(bolt, at.node) {
            // Another tuple of the leader was rejected, which discards the multi-anchored tuple too.
            Some(AnchorOutcome::Replay { failures: 1 })
        } else {
            None
        }
    };
    let index = in_flight.block.index(leader);
    let outcomes = in_flight.rejections(index..index + 1).filter_map(outcome_of);
    outcomes.min_by_key(|outcome| matches!(outcome, AnchorOutcome::Rejected(..)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::partition::PartitionEvent;
    use crate::engine::partition::fixtures::{FakeWorker, try_receive};
    use crate::engine::runners::executor::ExecutorCommand;
    use crate::testing::topologies::spout_only;
    use crate::tracking::fixtures::{batch, block};

    /// Returns links in which root 1 follows root 0, whose one anchored tuple is returned too.
    fn follow_first_root(worker: &FakeWorker, tracker: &mut TupleTracker) -> (AnchorLinks, Batch) {
        let block = tracker.admit(block(0..2));
        let leader = batch(&block, [0]);
        tracker.anchor(&leader);
        let link = AnchorLink::new(worker.handle.clone(), batch(&block, [1]), 0);
        let open = [((0, 0), vec![link])].into();
        (AnchorLinks { open, ..AnchorLinks::default() }, leader)
    }

    fn released_outcome(worker: &mut FakeWorker) -> Option<AnchorOutcome> {
        loop {
            let command = try_receive(&mut worker.executor_mailbox)?;
            if let ExecutorCommand::Event(_, PartitionEvent::LinkReleased { outcome, .. }) = command
            {
                return Some(outcome);
            }
        }
    }

    #[test]
    fn a_waiting_tree_succeeds_when_its_leader_is_sealed() {
        let mut worker = FakeWorker::new(spout_only());
        let mut tracker = TupleTracker::new(1);
        let (mut links, mut leader) = follow_first_root(&worker, &mut tracker);

        links.release_sealed(worker.handle.id, &mut tracker, &worker.topology);
        assert!(released_outcome(&mut worker).is_none());

        tracker.ack(&mut leader);
        links.release_sealed(worker.handle.id, &mut tracker, &worker.topology);
        assert!(matches!(released_outcome(&mut worker), Some(AnchorOutcome::Succeeded)));
    }

    #[test]
    fn a_waiting_tree_is_replayed_with_its_leader() {
        let mut worker = FakeWorker::new(spout_only());
        let (mut links, _) = follow_first_root(&worker, &mut TupleTracker::new(1));

        links.fail_waiting_trees(0, 0, 3);
        assert!(matches!(
            released_outcome(&mut worker),
            Some(AnchorOutcome::Replay { failures: 3 })
        ));
    }
}
