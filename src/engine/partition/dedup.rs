//! What a partition task tracks for its dedups, besides the claims. `claims` explains claims, key
//! logs and sessions.
//!
//! [`DedupProgress`] is dedup's part of a checkpoint: the partition's time, by which keys expire, and
//! the key mark, which names the task's session and counts its settled roots, and so tells the keys
//! of committed records from the others. [`finish_roots`] finds out whether a record that passed a
//! dedup was stored, and so keeps its key. The checkpointer owns the progress, and `stateful` calls
//! that function.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use super::PartitionStart;
use super::claims::dead_letter_marker;
use crate::api::replay_hooks::ElementNumber;
use crate::base::scheduler::Scheduler;
use crate::dedup::time::{PartitionTime, record_time_ms};
use crate::dedup::verdicts::Verdicts;
use crate::engine::Engine;
use crate::topology::{NodeRole, SpoutId, Topology};
use crate::tracking::{Checkpoint, InFlightBlock, KeyMark, NodeId, TupleTracker};
use crate::tuple::batch::Block;

/// The section of a changelog write that holds the key mark. No bolt can have this name.
pub(super) const KEY_MARK_SECTION: &str = ".keys";

/// How far a partition has come, as its dedups see it. The default is for a partition without dedup.
#[derive(Default)]
pub(super) struct DedupProgress {
    /// Set if the partition's records reach a dedup.
    time: Option<PartitionTime>,
    /// Names the task's session in the key logs. Set if the task has such a session.
    key_mark: Option<KeyMark>,
    /// The partition's end offset when the task began.
    end_at_start: i64,
}

impl DedupProgress {
    pub fn new(engine: &Engine, start: &PartitionStart, key_mark: Option<KeyMark>) -> Self {
        let time = engine.topology.feeds_dedup(start.spout).then(|| {
            let time_ms = start.position.checkpoint.time_ms.unwrap_or(0);
            PartitionTime::resuming_at(time_ms, engine.options.tuning.time_sample)
        });
        Self { time, key_mark, end_at_start: start.end }
    }

    /// Clears what a checkpoint has for a dedup that has been removed from the topology.
    pub fn remove_unused(
        checkpoint: &mut Checkpoint,
        topology: &Topology,
        spout: SpoutId,
        topic: &str,
    ) {
        if topology.dedups_of_topic(spout, topic).next().is_none() {
            checkpoint.keys = None;
        }
        if !topology.feeds_dedup(spout) {
            checkpoint.time_ms = None;
        }
    }

    pub fn time(&self) -> Option<&PartitionTime> {
        self.time.as_ref()
    }

    /// Moves the partition's time by the timestamps of a newly admitted block.
    pub fn observe(&mut self, block: &Block, scheduler: &Scheduler) {
        let Some(time) = &mut self.time else { return };
        let now_ms = scheduler.wall_ms();
        let messages = block.visible_messages();
        let is_new = messages.first().is_some_and(|first| first.offset() >= self.end_at_start);
        time.note_block(is_new, now_ms);
        for (root, message) in (block.first_root..).zip(messages.iter()) {
            time.observe(root, record_time_ms(message, now_ms), now_ms);
        }
    }

    /// Sets dedup's fields of a checkpoint, as they are after the roots below `end`.
    /// `uses_changelog` says whether any bolt of the partition keeps state in the changelog.
    pub fn update_checkpoint(&self, checkpoint: &mut Checkpoint, end: u64, uses_changelog: bool) {
        if let Some(time_ms) = self.time.as_ref().and_then(|time| time.before(end)) {
            checkpoint.time_ms = Some(time_ms);
        }
        // Keys that were imported from the changelog get a commit at once, even before any root has
        // settled, so that they are imported only once.
        let has_imported = checkpoint.keys.is_none() && checkpoint.changelog.is_some();
        if let Some(key_mark) = self.key_mark
            && (end > 0 || has_imported)
        {
            checkpoint.keys = Some(KeyMark { roots: end, ..key_mark });
            if !uses_changelog {
                checkpoint.changelog = None;
            }
        }
    }

    pub fn note_settled(&mut self, end: u64) {
        if let Some(time) = &mut self.time {
            time.note_settled(end);
        }
    }

    /// Returns whether all that the partition had when the task began is before `settled_offset`.
    pub fn has_caught_up(&self, settled_offset: i64) -> bool {
        settled_offset >= self.end_at_start
    }
}

/// Tells a dedup's verdicts that the roots below `end` have been through all nodes behind the dedup,
/// and which of them were rejected there. A rejected root keeps its key only if some node took a
/// tuple of it. The root then gets a marker, by which a replay of its dead letter knows its own key.
/// The same holds for each rejected element.
pub(super) fn finish_roots(
    dedup: NodeId,
    verdicts: &mut Verdicts,
    end: u64,
    topic_id: &str,
    tracker: &mut TupleTracker,
    topology: &Topology,
) {
    let mut next = verdicts.finished();
    while next < end {
        let in_flight = &*tracker.blocks.containing(next);
        let block = &in_flight.block;
        let roots = block.index(next)..block.index(end);
        for (root, rejected) in rejected_behind(dedup, in_flight, roots, topology) {
            let taken = taken_behind(dedup, in_flight, root, topology);
            let marker = |element| dead_letter_marker(block, root, element, topic_id);
            let is_whole = rejected.contains(&None);
            if is_whole {
                verdicts.note_rejected(block.root(root), (!taken.is_empty()).then(|| marker(None)));
            }
            for (tuple, number) in verdicts.passed_elements(block.root(root)) {
                let element = Some(number);
                if is_whole || rejected.contains(&element) {
                    let keeps_key = is_whole || taken.contains(&element);
                    verdicts.note_rejected_element(tuple, keeps_key.then(|| marker(element)));
                }
            }
        }
        next = block.end_root();
    }
    verdicts.finish(end);
}

/// Returns the roots that a node behind a dedup has rejected, each with its rejected elements.
/// `None` stands for the whole root.
fn rejected_behind(
    dedup: NodeId,
    in_flight: &InFlightBlock,
    roots: Range<u32>,
    topology: &Topology,
) -> BTreeMap<u32, BTreeSet<ElementNumber>> {
    let mut by_root = BTreeMap::<u32, BTreeSet<ElementNumber>>::new();
    for (at, rejected) in in_flight.rejections(roots) {
        if at.node != dedup && topology.is_downstream(at.node, dedup) {
            let elements = by_root.entry(at.root).or_default();
            elements.extend(rejected.is_whole().then_some(None));
            elements.extend(rejected.elements.keys().map(|element| Some(element.number)));
        }
    }
    by_root
}

/// Returns the element of each tuple of a root that a sink, a repartition or a bolt's state behind a
/// dedup has.
fn taken_behind(
    dedup: NodeId,
    in_flight: &InFlightBlock,
    root: u32,
    topology: &Topology,
) -> BTreeSet<ElementNumber> {
    let mut taken = BTreeSet::new();
    let behind =
        topology.nodes.iter().enumerate().filter(|&(id, _)| topology.is_downstream(id, dedup));
    for (id, node) in behind {
        if node.encodes() || node.role() == Some(NodeRole::Keyed) {
            for batch in in_flight.buffered(id, root..root + 1, |by| topology.is_downstream(id, by))
            {
                taken.extend(batch.items.iter().map(|item| item.element_number()));
            }
        } else if node.is_sink() {
            taken.extend(in_flight.stored_by(id, root));
        }
    }
    taken
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tracking::Chain;

    const KEY_MARK: KeyMark = KeyMark { session: 7, roots: 0, logs: 1 };

    fn progress() -> DedupProgress {
        DedupProgress { key_mark: Some(KEY_MARK), ..DedupProgress::default() }
    }

    #[test]
    fn a_checkpoint_names_the_session_once_a_root_has_settled() {
        let mut checkpoint = Checkpoint::default();
        progress().update_checkpoint(&mut checkpoint, 0, false);
        assert_eq!(checkpoint.keys, None);

        progress().update_checkpoint(&mut checkpoint, 3, false);
        assert_eq!(checkpoint.keys, Some(KeyMark { roots: 3, ..KEY_MARK }));
    }

    #[test]
    fn imported_keys_replace_the_chain_unless_another_bolt_uses_it() {
        for uses_changelog in [false, true] {
            let changelog = Some(Chain { first: 0, last: 4 });
            let mut checkpoint = Checkpoint { changelog, ..Checkpoint::default() };
            progress().update_checkpoint(&mut checkpoint, 0, uses_changelog);
            assert_eq!(checkpoint.keys, Some(KEY_MARK));
            assert_eq!(checkpoint.changelog.is_some(), uses_changelog);
        }
    }
}
