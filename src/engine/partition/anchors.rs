//! A lane's part in tuples that are anchored to several roots. See [`crate::engine::anchor_link`].

use std::collections::BTreeMap;

use super::PartitionTask;
use crate::engine::Engine;
use crate::engine::anchor_link::{AnchorLink, AnchorOutcome, MultiAnchoredTuple};
use crate::engine::runners::executor::ExecutorContext;
use crate::topology::{Node, Topology};
use crate::tracking::{Mark, NodeId, Rejected};
use crate::tuple::batch::Batch;

/// The trees that follow this lane's roots.
#[derive(Default)]
pub(super) struct AnchorLinks {
    /// By the stage and the root of a leader that is not sealed.
    open: BTreeMap<(usize, u64), Vec<AnchorLink>>,
    /// By root, those of other lanes that have to wait until its lines are in a file.
    sealed: BTreeMap<u64, Vec<AnchorLink>>,
}

impl AnchorLinks {
    pub fn fail(&mut self, stage: usize, root: u64, failures: u32) {
        let followers = self.open.remove(&(stage, root)).into_iter().flatten();
        followers.for_each(|tie| tie.release(AnchorOutcome::Replay(failures)));
    }

    pub fn take_settled(&mut self, end: u64) -> Vec<AnchorLink> {
        let later = self.sealed.split_off(&end);
        std::mem::replace(&mut self.sealed, later).into_values().flatten().collect()
    }
}

/// What a rejection in a leader's tree means for the roots that the bolt `via` tied to it.
fn consequence(
    topology: &Topology,
    via: NodeId,
    mark: &Mark,
    rejected: &Rejected,
) -> Option<AnchorOutcome> {
    let is_after = |node| node != via && topology.is_downstream(node, via);
    if is_after(rejected.via.unwrap_or(mark.node)) {
        return Some(AnchorOutcome::Rejected(mark.node, rejected.error.clone()));
    }
    // Another tuple of the leader was bad, and takes the joint one down with it.
    (rejected.discards() && topology.is_downstream(via, mark.node))
        .then_some(AnchorOutcome::Replay(1))
}

impl PartitionTask {
    pub(super) fn lead(&mut self, mut joint: MultiAnchoredTuple, workshop: &mut ExecutorContext) {
        let Some(leader) = joint.ties.pop_front() else { return };
        let stage = leader.anchor.stage;
        let item = leader.anchor.items[0];
        let root = leader.anchor.block.root(item.root);
        if !self.trees[stage].is_live(root, item.attempt) {
            return joint.send();
        }
        let tuple = joint.under(&leader.anchor);
        self.ties.open.entry((stage, root)).or_default().extend(joint.ties);
        self.pass_on(leader.via, vec![(joint.port, tuple)], workshop);
        leader.release(AnchorOutcome::Leads);
    }

    pub(super) fn untie(
        &mut self,
        mut anchor: Batch,
        via: NodeId,
        fate: AnchorOutcome,
        workshop: &mut ExecutorContext,
    ) {
        let item = anchor.items[0];
        if !self.trees[anchor.stage].is_live(anchor.block.root(item.root), item.attempt) {
            return;
        }
        match fate {
            AnchorOutcome::Leads => {}
            // The ledger lists it with the records that left no line of their own.
            AnchorOutcome::Succeeded => self.note_dropped(via, &anchor, &[item]),
            AnchorOutcome::Replay(failures) => self.void(&anchor, item, Some(failures), workshop),
            AnchorOutcome::Rejected(node, error) => {
                let mark = Mark { root: item.root, stage: anchor.stage, node };
                let rejected = Rejected { error, via: Some(via), is_alone: false };
                self.reject(&anchor.block, mark, item.attempt, rejected, workshop);
            }
        }
        self.ack(&mut anchor);
    }

    /// Lets go of those that follow a tree that is sealed.
    pub(super) fn release_followers(&mut self, engine: &Engine) {
        let topology = &engine.topology;
        for stage in 0..self.trees.len() {
            let leaders = (stage, 0)..(stage, self.trees[stage].seal());
            let sealed: Vec<_> = self.ties.open.extract_if(leaders, |_, _| true).collect();
            for ((_, root), followers) in sealed {
                let slab = self.roots.slab(root);
                let index = slab.block.index(root);
                for tie in followers {
                    let fate = slab
                        .rejections(index..index + 1)
                        .filter_map(|(mark, rejected)| {
                            consequence(topology, tie.via, mark, rejected)
                        })
                        .min_by_key(|fate| matches!(fate, AnchorOutcome::Rejected(..)));
                    let feeds = |node: &Node| node.encodes() && node.upstream.contains(&tie.via);
                    let waits =
                        tie.partition.id != self.link.id && topology.nodes.iter().any(feeds);
                    match fate {
                        Some(fate) => tie.release(fate),
                        None if waits => self.ties.sealed.entry(root).or_default().push(tie),
                        None => tie.release(AnchorOutcome::Succeeded),
                    }
                }
            }
        }
    }
}
