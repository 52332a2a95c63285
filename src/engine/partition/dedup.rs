//! A lane's part in dedup: it passes tuples on once they have their verdicts, and finds out whether
//! their sinks have taken them.

use std::ops::Range;

use super::claims::{Claimer, letter_marker};
use super::{BoltInstance, PartitionTask};
use crate::dedup::log::Notice;
use crate::dedup::time::record_time_ms;
use crate::dedup::verdicts::Decided;
use crate::engine::Engine;
use crate::engine::runners::executor::ExecutorContext;
use crate::topology::stateful::StatefulOutcome;
use crate::topology::{NodeRole, Topology};
use crate::tracking::{NodeId, Slab};
use crate::tuple::Message;
use crate::tuple::batch::Block;
use crate::tuple::emitted::Port;

impl PartitionTask {
    pub(super) fn claimers(&self) -> impl Iterator<Item = &Claimer> {
        self.holders.iter().filter_map(|holder| match &self.instances[holder.node] {
            BoltInstance::Dedup(claimer) => Some(&**claimer),
            _ => None,
        })
    }

    /// Whether a dedup is still loading its keys. Nothing is settled meanwhile.
    pub(super) fn is_loading(&self) -> bool {
        !self.claimers().all(Claimer::is_open)
    }

    pub(super) fn observe_time(&mut self, block: &Block, engine: &Engine) {
        let Some(time) = &mut self.time else { return };
        let now_ms = engine.scheduler.wall_ms();
        let is_new = |message: &Message| message.offset() >= self.end_at_start;
        time.note_block(block.visible_messages().first().is_some_and(is_new), now_ms);
        for (root, message) in (block.first_root..).zip(block.visible_messages().iter()) {
            time.observe(root, record_time_ms(message, now_ms), now_ms);
        }
    }

    pub(super) fn take_notice(&mut self, node: NodeId, log: usize, notice: Notice) {
        if let BoltInstance::Dedup(claimer) = &mut self.instances[node]
            && let Some(error) = claimer.take_notice(log, notice)
        {
            self.halt(error);
        }
        self.check_caught_up();
    }

    pub(super) fn check_caught_up(&mut self) {
        for holder in self.holders.iter().filter(|_| self.position.offset >= self.end_at_start) {
            if let BoltInstance::Dedup(claimer) = &mut self.instances[holder.node] {
                claimer.note_caught_up();
            }
        }
    }

    /// Lets the dedup at this index among the holders go as far as it can. Says whether any tuples
    /// got their verdicts, so that the holders behind it may have more to do.
    pub(super) fn advance_dedup(&mut self, index: usize, workshop: &mut ExecutorContext) -> bool {
        let node = self.holders[index].node;
        let stage = index + 1;
        let engine = workshop.engine.clone();
        let topology = &engine.topology;
        let BoltInstance::Dedup(claimer) = &mut self.instances[node] else { return false };

        let holders = self.holders.iter().zip(&mut self.trees[1..]);
        let behind = holders.filter(|(holder, _)| topology.is_downstream(holder.node, node));
        let finished = behind.map(|(_, trees)| trees.seal()).min().unwrap_or(0);
        let mut next = claimer.verdicts.finished();
        while next < finished {
            let slab = self.roots.slab(next);
            let roots = slab.block.index(next)..slab.block.index(finished);
            for root in rejected_behind(node, slab, roots, topology) {
                let is_taken = is_taken_behind(node, slab, root, topology);
                let marker = is_taken.then(|| letter_marker(&slab.block, root, &self.topic_id));
                claimer.verdicts.note_rejected(slab.block.root(root), marker);
            }
            next = slab.block.end_root();
        }
        claimer.verdicts.finish(finished);

        let decided = claimer.verdicts.take_decided();
        if decided.is_empty() {
            claimer.resolve();
            return false;
        }
        let step = claimer.context.step(stage);
        let first_withheld = claimer.verdicts.first_undecided_root();
        for Decided { input, passed, dropped } in decided {
            let Some(first) = input.items.first() else { continue };
            let acted = StatefulOutcome {
                emitted: vec![(Port::MAIN, input.pass_through(step, passed))],
                dropped: dropped.iter().map(|item| item.root).collect(),
                failure: None,
            };
            self.emit(index, input.block.root(first.root), acted.finish(stage), workshop);
        }
        self.trees[stage].first_withheld = first_withheld;
        true
    }
}

/// The roots that a component behind a dedup has rejected, each once.
fn rejected_behind(dedup: NodeId, slab: &Slab, roots: Range<u32>, topology: &Topology) -> Vec<u32> {
    let marks = slab.rejections(roots).map(|(mark, _)| mark);
    let behind =
        marks.filter(|mark| mark.node != dedup && topology.is_downstream(mark.node, dedup));
    let mut rejected = Vec::from_iter(behind.map(|mark| mark.root));
    rejected.dedup();
    rejected
}

/// Whether a sink, a repartition or a bolt's state behind a dedup has anything of a rejected root.
fn is_taken_behind(dedup: NodeId, slab: &Slab, root: u32, topology: &Topology) -> bool {
    let mut behind =
        topology.nodes.iter().enumerate().filter(|&(id, _)| topology.is_downstream(id, dedup));
    behind.any(|(id, node)| {
        if node.encodes() || node.role() == Some(NodeRole::Keyed) {
            !slab.held(id, root..root + 1, |by| topology.is_downstream(id, by)).is_empty()
        } else {
            node.is_sink() && slab.is_stored_by(id, root)
        }
    })
}
