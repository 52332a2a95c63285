//! What follows an error: a replay, a dead letter, or the end of the worker.

use std::sync::Arc;

use super::{PartitionEvent, PartitionTask};
use crate::base::scheduler::backoff;
use crate::base::{Error, ErrorKind};
use crate::engine::Engine;
use crate::engine::observe::meters::add;
use crate::engine::runners::executor::ExecutorContext;
use crate::records::fields::DeadLetterContent;
use crate::spi::Rejection;
use crate::topology::{NodeRole, Topology};
use crate::tracking::{Mark, NodeId, Rejected};
use crate::tuple::batch::{Batch, Block, Item};

const LETTERS_BETWEEN_CHECKS: u64 = 64;

pub(super) enum Sentence {
    /// With the number of failures so far.
    Retry(u32),
    Reject(Error),
    Stop,
}

impl PartitionTask {
    /// Commits nothing more, and has the topic stop or restart the partition.
    pub(super) fn halt(&mut self, error: Error) {
        if !std::mem::replace(&mut self.is_halted, true) {
            self.link.report(error);
        }
    }

    /// The tuples that must not reach a component, because their records kept ending the process there.
    pub(super) fn condemned(
        &self,
        node: NodeId,
        batch: &Batch,
    ) -> impl Iterator<Item = (Item, Error)> {
        let items = if self.condemned.is_empty() { &[][..] } else { &batch.items };
        items.iter().filter_map(move |&item| {
            Some((item, self.condemned.get(&(node, batch.block.offset_of(item.root)?))?.clone()))
        })
    }

    pub(super) fn fail_all(
        &mut self,
        node: NodeId,
        batch: &Batch,
        error: &Error,
        workshop: &mut ExecutorContext,
    ) {
        batch.items.iter().for_each(|&item| self.fail(node, batch, item, error.clone(), workshop));
    }

    /// Does what the error asks for one tuple of `batch`.
    pub(super) fn fail(
        &mut self,
        node: NodeId,
        batch: &Batch,
        item: Item,
        error: Error,
        workshop: &mut ExecutorContext,
    ) {
        if !self.trees[batch.stage].is_live(batch.block.root(item.root), item.attempt) {
            return;
        }
        // The tuple cannot go on in place, since it may have emitted. But it is not to blame.
        if error.is_unavailable() {
            workshop.outages[node].note(&error);
            return self.void(batch, item, Some(item.attempt.saturating_add(1)), workshop);
        }
        let mark = Mark { root: item.root, stage: batch.stage, node };
        match self.judge(&batch.block, mark, error, workshop) {
            Sentence::Retry(failures) => self.void(batch, item, Some(failures), workshop),
            // The replay stays pending, so no commit passes the root.
            Sentence::Stop => self.void(batch, item, None, workshop),
            Sentence::Reject(error) => {
                let topology = &workshop.engine.topology;
                let is_alone = self.stems_from_state(batch.stage, topology);
                // The letter's message is only the one that came last. But serializing may be what
                // has ended the process.
                let quotes =
                    is_alone && self.condemned(node, batch).all(|(other, _)| other != item);
                let error =
                    match quotes.then(|| topology.tap_serializers.show(batch, item)).flatten() {
                        Some(Ok(tuple)) => Error::reject(format!(
                            "{error}{}{tuple:.1$}",
                            Rejection::TUPLE,
                            Rejection::LONGEST_ERROR
                        )),
                        _ => error,
                    };
                let rejected = Rejected { error, via: None, is_alone };
                self.reject(&batch.block, mark, item.attempt, rejected, workshop);
            }
        }
    }

    fn stems_from_state(&self, stage: usize, topology: &Topology) -> bool {
        let emitter = stage.checked_sub(1).map(|index| self.holders[index].node);
        emitter.is_some_and(|by| {
            topology.upstream(by).any(|node| node.role() == Some(NodeRole::Keyed))
        })
    }

    /// Ends a tuple's attempt, and replays its tree after the back-off for so many failures.
    pub(super) fn void(
        &mut self,
        batch: &Batch,
        item: Item,
        failures: Option<u32>,
        workshop: &mut ExecutorContext,
    ) {
        let stage = batch.stage;
        let root = batch.block.root(item.root);
        let Some(attempt) = self.trees[stage].fail(root, item.attempt) else { return };
        batch.block.attempts.lock().insert((stage, item.root), attempt);
        self.roots.slab(root).forget(stage, item.root);
        self.ties.fail(stage, root, failures.unwrap_or(u32::MAX));
        if let Some(failures) = failures {
            workshop.park(
                backoff(failures),
                self.id(),
                PartitionEvent::Replay { stage, root, attempt },
            );
        }
    }

    pub(super) fn replay(
        &mut self,
        stage: usize,
        root: u64,
        attempt: u32,
        workshop: &mut ExecutorContext,
    ) {
        if !self.trees[stage].ack(root, attempt) {
            return;
        }
        let slab = self.roots.slab(root);
        let block = slab.block.clone();
        let index = slab.block.index(root);
        if stage > 0 {
            let seeds = slab.seeds(stage, index, attempt);
            self.pass_on(self.holders[stage - 1].node, seeds, workshop);
        } else if block.tick.is_none() {
            self.spout(&block, index..index + 1, attempt, workshop);
        }
        self.start_tick(&block, stage, attempt, workshop);
    }

    /// Counts a failure against a root, for the component that reported it.
    pub(super) fn judge(
        &mut self,
        block: &Block,
        mark: Mark,
        error: Error,
        workshop: &ExecutorContext,
    ) -> Sentence {
        let engine = &workshop.engine;
        let error = without_hidden_values(error, block, mark.root, &engine.topology);
        let offset = block.messages[mark.root as usize].offset();
        let place = || {
            let name = engine.name(mark.node);
            format!("`{name}` failed on {}:{}:{offset}", block.topic, block.partition)
        };
        add(&engine.live.components[mark.node].failures, 1);
        engine.live.note_error(format!("{}: {error:.500}", place(), error = error.to_string()));
        match error.kind() {
            ErrorKind::Reject => Sentence::Reject(error),
            ErrorKind::Fatal => {
                engine.fail(error.context(place()));
                Sentence::Stop
            }
            ErrorKind::Retry | ErrorKind::Unavailable => {
                let slab = self.roots.slab(block.root(mark.root));
                let failures = slab.failures.entry(mark).or_default();
                *failures = failures.saturating_add(1);
                if *failures > engine.options.max_retries {
                    return Sentence::Reject(
                        error.context(format!("gave up after {failures} tries")),
                    );
                }
                tracing::debug!("{}, and will try again: {error}", place());
                Sentence::Retry(*failures)
            }
        }
    }

    /// The level of the limit on rejects once the roots below `end` are settled. If they are too
    /// many, the lane halts and its partition stops.
    pub(super) fn check_reject_limit(&mut self, end: u64, engine: &Engine) -> Option<u64> {
        let Some(limit) = engine
            .options
            .reject_limit
            .filter(|limit| limit.share < 1.0 && !engine.topology.has_waiting_senders(self.spout))
        else {
            return Some(0);
        };
        let mut level = self.position.checkpoint.rejects;
        let mut failure = None;
        for (slab, roots) in
            self.roots.parts(self.settled..end).filter(|(slab, _)| slab.block.tick.is_none())
        {
            let rejects = slab.rejections(roots.clone()).map(|(mark, _)| mark.root - roots.start);
            let root = match limit.pour(level, roots.len() as u32, rejects) {
                Ok(after) => {
                    level = after;
                    continue;
                }
                Err(index) => roots.start + index,
            };
            let causes = slab.rejections(root..root + 1).map(|(mark, rejected)| {
                format!("by `{}`: {:.300}", engine.name(mark.node), rejected.error.to_string())
            });
            let error = Error::fatal(format!(
                "more records are rejected than `dead_letters.max_share` allows. The last is offset {}, {}. \
                 Fix the cause or roll back. To let them go to the dead letters, run with `--set dead_letters.max_share=100%`",
                slab.block.partition_offset(root).1,
                Vec::from_iter(causes).join("; ")
            ));
            failure = Some(error);
            break;
        }
        let Some(error) = failure else { return Some(level) };
        self.halt(error);
        None
    }

    /// Adds a dead letter to the tree, which cannot seal until that is durable.
    pub(super) fn reject(
        &mut self,
        block: &Arc<Block>,
        mark: Mark,
        attempt: u32,
        rejected: Rejected,
        workshop: &ExecutorContext,
    ) {
        let topology = &workshop.engine.topology;
        let rejected = Rejected {
            error: without_hidden_values(rejected.error, block, mark.root, topology),
            ..rejected
        };
        let slab = self.roots.slab(block.root(mark.root));
        let Rejected { error, via, is_alone } = rejected.clone();
        let first = slab.rejected.get(&mark);
        let durable = slab.lettered.get(&mark);
        let has_letter = if is_alone {
            let text = error.to_string();
            first.is_some_and(|first| first.error.to_string() == text)
                || durable.is_some_and(|errors| errors.contains(&text))
        } else {
            first.is_some() || durable.is_some()
        };
        let known = slab.rejected.entry(mark).or_insert(rejected);
        known.via = known.via.zip(via).map(|(one, other)| one.max(other));
        known.is_alone |= is_alone;
        if has_letter {
            return;
        }
        // Each restart would otherwise write letters for all that fits in memory.
        self.rejects_so_far += 1;
        if self.rejects_so_far.is_multiple_of(LETTERS_BETWEEN_CHECKS) {
            self.check_reject_limit(block.root(mark.root) + 1, &workshop.engine);
        }
        if self.is_halted {
            return;
        }
        let component = topology.nodes[mark.node].name.clone();
        let letter = Batch {
            block: block.clone(),
            stage: mark.stage,
            records: Arc::new(vec![Rejection {
                node: mark.node,
                component,
                topic_id: self.topic_id.clone(),
                error,
                topology: topology.name.as_str().into(),
                content: dead_letter_content(block, mark.root, topology),
            }]),
            items: vec![Item { root: mark.root, record: 0, attempt }],
            lineage: None,
            charge: None,
        };
        self.deliver(workshop.engine.dead_letter_node(self.spout), letter, false, workshop);
    }
}

fn without_hidden_values(error: Error, block: &Block, root: u32, topology: &Topology) -> Error {
    if !topology.rules.hides_anything() {
        return error;
    }
    let message = block.visible_messages()[root as usize].to_owned();
    error.with_message(topology.rules.scrub_error(
        &error.to_string(),
        block.origin_of(root).0,
        &message,
    ))
}

fn dead_letter_content(block: &Block, root: u32, topology: &Topology) -> DeadLetterContent {
    let rules = &topology.rules;
    match rules.hides_anything() && !rules.keeps_originals {
        false => DeadLetterContent::default(),
        // Behind a repartition, the value is not in the format that the hidden paths speak of.
        true if block.origins.is_some() => {
            DeadLetterContent { has_hidden_values: true, ..DeadLetterContent::default() }
        }
        true => rules.dead_letter_content(&block.topic, &block.messages[root as usize].to_owned()),
    }
}
