//! Records the rejects of a partition task, and builds their dead letters. The parent module decides
//! what is rejected.
//!
//! A message gets one dead letter for each node that rejects it. Its rejected elements are collected
//! until its tree is done, and `element_errors` combines their errors.

use std::sync::Arc;

use super::{FailurePolicy, element_errors, failed_on, without_hidden_values};
use crate::base::Error;
use crate::engine::partition::stateful::bolt_of_stage;
use crate::engine::partition::worker_view::WorkerView;
use crate::records::fields::DeadLetterContent;
use crate::spi::Rejection;
use crate::topology::{NodeRole, Topology};
use crate::tracking::{Elements, InFlightBlock, NodeId, RejectedRoot, RootAtNode, TupleTracker};
use crate::tuple::batch::{Batch, Block, Element, Item};

/// The limit on rejects is checked when roots settle, and also after this many dead letters.
/// Otherwise each restart would write dead letters for all records that fit in memory.
const DEAD_LETTERS_BETWEEN_CHECKS: u64 = 64;

impl FailurePolicy {
    /// Describes the reject of one tuple at `node`.
    ///
    /// If the tuple derives from a bolt's state, its dead letter holds only the message that came
    /// last, so the error quotes the tuple. A quarantined tuple is not quoted, because serializing
    /// it may be what ended the process.
    pub fn describe_reject(
        &self,
        node: NodeId,
        batch: &Batch,
        item: Item,
        mut error: Error,
        worker: &WorkerView<'_>,
    ) -> RejectedRoot {
        let topology = worker.topology;
        let derives_from_state = derives_from_state(batch.stage, topology);
        if derives_from_state
            && self.quarantine_of(node, batch, item).is_none()
            && let Some(Ok(tuple)) = topology.tap_serializers.show(batch, item)
        {
            let separator = Rejection::TUPLE;
            let max_length = Rejection::LONGEST_ERROR;
            error = Error::reject(format!("{error}{separator}{tuple:.max_length$}"));
        }
        RejectedRoot { derives_from_state, ..RejectedRoot::new(error) }
    }

    /// Records a reject, and returns its dead letter as a batch of one tuple. Returns `None` if the
    /// reject has a dead letter already, or if the task is halted.
    pub fn reject(
        &mut self,
        block: &Arc<Block>,
        at: RootAtNode,
        attempt: u32,
        mut rejected: RejectedRoot,
        tracker: &mut TupleTracker,
        worker: &WorkerView<'_>,
    ) -> Option<Batch> {
        let topology = worker.topology;
        let root = block.root(at.root);
        rejected.error = without_hidden_values(rejected.error, block, at.root, topology);

        let in_flight = tracker.blocks.containing(root);
        // A reject of the whole message includes those of its elements.
        if in_flight.rejected.get(&at).is_some_and(|known| !known.is_whole()) {
            in_flight.rejected.remove(&at);
        }
        let is_duplicate = has_dead_letter(in_flight, at, &rejected);
        let known = in_flight.rejected.entry(at).or_insert_with(|| rejected.clone());
        known.anchored_by = match (known.anchored_by, rejected.anchored_by) {
            (Some(one), Some(other)) => Some(one.max(other)),
            _ => None,
        };
        known.derives_from_state |= rejected.derives_from_state;
        if is_duplicate {
            return None;
        }
        self.dead_letter(block, (at, attempt), (rejected.error, None), tracker, worker)
    }

    /// Returns the dead letters for the rejected elements of a tree that is done: one for each node
    /// that rejected any.
    pub fn element_dead_letters(
        &mut self,
        stage: usize,
        root: u64,
        tracker: &mut TupleTracker,
        worker: &WorkerView<'_>,
    ) -> Vec<Batch> {
        let in_flight = tracker.blocks.containing(root);
        let block = in_flight.block.clone();
        let index = block.index(root);
        let attempt = block.attempts.lock().get(&(stage, index)).copied().unwrap_or(0);
        let scrub =
            |error: &Error| without_hidden_values(error.clone(), &block, index, worker.topology);

        let mut reasons = Vec::new();
        for (&at, rejected) in in_flight.rejected.range_mut(RootAtNode::all_of(index..index + 1)) {
            if at.stage != stage || rejected.is_whole() {
                continue;
            }
            rejected.error = element_errors::combine(&rejected.elements, scrub);
            let error = rejected.error.to_string();
            worker.live.note_error(format!("{}: {error:.500}", failed_on(&block, at, worker)));
            reasons.push((at, (rejected.error.clone(), rejected.element_set())));
        }
        let dead_letter =
            |(at, reason)| self.dead_letter(&block, (at, attempt), reason, tracker, worker);
        reasons.into_iter().filter_map(dead_letter).collect()
    }

    /// Returns a dead letter as a batch of one tuple, or `None` if the task is halted.
    fn dead_letter(
        &mut self,
        block: &Arc<Block>,
        (at, attempt): (RootAtNode, u32),
        (error, elements): (Error, Option<Elements>),
        tracker: &TupleTracker,
        worker: &WorkerView<'_>,
    ) -> Option<Batch> {
        let topology = worker.topology;
        self.dead_letters_so_far += 1;
        if self.dead_letters_so_far.is_multiple_of(DEAD_LETTERS_BETWEEN_CHECKS) {
            self.check_reject_limit(block.root(at.root) + 1, tracker, worker);
        }
        if self.is_halted {
            return None;
        }

        let rejection = Rejection {
            node: at.node,
            component: topology.nodes[at.node].name.clone(),
            topic_id: self.topic_id.clone(),
            error,
            elements,
            topology: topology.name.as_str().into(),
            content: dead_letter_content(block, at.root, topology),
        };
        Some(Batch {
            block: block.clone(),
            stage: at.stage,
            records: Arc::new(vec![rejection]),
            items: vec![Item::new(at.root, 0, attempt)],
            lineage: None,
            charge: None,
        })
    }
}

/// Records the reject of one element. Its dead letter follows when the tree is done.
/// `survives_replay` is for a dedup: see [`RejectedRoot::survives_replay`].
pub(in crate::engine::partition) fn reject_element(
    block: &Block,
    at: RootAtNode,
    (element, error): (Element, Error),
    survives_replay: bool,
    tracker: &mut TupleTracker,
) {
    let root = block.root(at.root);
    let rejects = &mut tracker.blocks.containing(root).rejected;
    // A reject of the whole message includes this one.
    if rejects.get(&at).is_some_and(RejectedRoot::is_whole) {
        return;
    }
    let first = || RejectedRoot { survives_replay, ..RejectedRoot::new(error.clone()) };
    rejects.entry(at).or_insert_with(first).elements.entry(element).or_insert(error);
    tracker.stages[at.stage].await_dead_letters(root);
}

/// Returns whether the tuples of a stage derive from a bolt's state, as a window's results do.
pub(in crate::engine::partition) fn derives_from_state(stage: usize, topology: &Topology) -> bool {
    bolt_of_stage(topology, stage).is_some_and(|bolt| {
        topology.upstream(bolt).any(|node| node.role() == Some(NodeRole::Keyed))
    })
}

/// Returns whether a reject has a dead letter already. A root gets one dead letter for each node
/// that rejects it, but tuples that derive from state get one for each distinct error.
fn has_dead_letter(in_flight: &InFlightBlock, at: RootAtNode, rejected: &RejectedRoot) -> bool {
    let first = in_flight.rejected.get(&at);
    let durable = in_flight.durable_dead_letters.get(&at);
    if !rejected.derives_from_state {
        return first.is_some() || durable.is_some();
    }
    let text = rejected.error.to_string();
    first.is_some_and(|first| first.error.to_string() == text)
        || durable.is_some_and(|errors| errors.contains(&text))
}

/// Returns how a root's dead letter differs from its message, because values are masked or dropped.
fn dead_letter_content(block: &Block, root: u32, topology: &Topology) -> DeadLetterContent {
    let rules = &topology.rules;
    if !rules.hides_anything() || rules.keeps_originals {
        return DeadLetterContent::default();
    }
    // Behind a repartition, the value is not in the format that the masked paths refer to.
    if block.origins.is_some() {
        return DeadLetterContent { has_hidden_values: true, ..DeadLetterContent::default() };
    }
    rules.dead_letter_content(&block.topic, &block.messages[root as usize].to_owned())
}
