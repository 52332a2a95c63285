//! Stateful bolts as holders: they act on sealed trees only, in offset order.

use std::collections::BTreeSet;

use super::claims::ClaimContext;
use super::failure::Sentence;
use super::settle::KEY_MARK;
use super::{BoltInstance, PartitionEvent, PartitionTask};
use crate::base::scheduler::backoff;
use crate::base::{Error, Result, call_tracker};
use crate::engine::Engine;
use crate::engine::runners::executor::ExecutorContext;
use crate::state::changelog::{PartitionLog, WholeChain};
use crate::state::{Changes, PartitionState};
use crate::topology::stateful::StatefulOutcome;
use crate::topology::{NodeRole, SpoutId};
use crate::tracking::{KeyMark, Mark, NodeId, Rejected};
use crate::tuple::batch::{Batch, Item};

/// One stateful bolt in one lane.
pub(crate) struct Holder {
    pub node: NodeId,
    /// The stages that it waits for. None if this lane does not reach it.
    inputs: BTreeSet<usize>,
    pub state: Box<dyn PartitionState>,
    pub unwritten: Changes,
    /// It waits out a back-off, and later roots wait with it.
    pub parked: bool,
    outages: u32,
}

/// What a partition's changelog holds.
pub(crate) struct LoadedState {
    pub(super) holders: Vec<Holder>,
    /// What the chain costs to load.
    pub(super) chain_bytes: usize,
    /// The key mark that was stored with the chain's last write.
    pub key_mark: Option<KeyMark>,
}

impl LoadedState {
    pub async fn load(
        engine: &Engine,
        spout: SpoutId,
        log: &PartitionLog,
        chain: WholeChain,
    ) -> Result<Self> {
        let topology = &engine.topology;
        let mut holders = Vec::from_iter(topology.stateful().map(|(node, bolt)| Holder {
            node,
            inputs: topology.stages_at(node, spout),
            state: bolt.new_state(&engine.local_state),
            unwritten: Changes::default(),
            parked: false,
            outages: 0,
        }));
        let mut key_mark = None;
        let mut orphans = BTreeSet::new();
        let restore = |name: &str, changes: &[u8]| {
            match holders.iter_mut().find(|holder| engine.name(holder.node) == name) {
                Some(holder) => {
                    holder.state.restore(changes).map_err(|e| e.context(format!("`{name}`")))?
                }
                None if name == KEY_MARK => key_mark = postcard::from_bytes(changes).ok(),
                None => drop(orphans.insert(name.to_owned())),
            }
            Ok(())
        };
        let chain_bytes = log.load(chain, restore).await?;
        for name in orphans {
            tracing::warn!("there is state for `{name}`, but no such bolt; it will be let go");
        }
        Ok(Self { holders, chain_bytes, key_mark })
    }
}

impl PartitionTask {
    /// Lets one holder act on all that is sealed before it.
    pub(super) fn act(&mut self, index: usize, workshop: &mut ExecutorContext) {
        let engine = workshop.engine.clone();
        let sealed = self.holders[index].inputs.iter().map(|&stage| self.trees[stage].seal()).min();
        let sealed = sealed.unwrap_or(self.trees[0].end());
        loop {
            let next = self.trees[index + 1].end();
            let stop = self.writer.snapshot_stop(index, &self.holders[index], next, &engine);
            let end = sealed.min(stop);
            if self.holders[index].parked || next >= end || self.is_halted || self.is_loading() {
                return;
            }
            match self.holders[index].state.make_room() {
                Ok(()) => self.act_within_block(index, next..end, workshop),
                Err(full_disk) => self.wait_out(index, &full_disk, workshop),
            }
        }
    }

    /// Parks a holder that has met an outage.
    fn wait_out(&mut self, index: usize, cause: &Error, workshop: &mut ExecutorContext) {
        let holder = &mut self.holders[index];
        workshop.outages[holder.node].note(cause);
        holder.outages = holder.outages.saturating_add(1);
        holder.parked = true;
        workshop.park(
            backoff(holder.outages),
            self.link.id,
            PartitionEvent::Wake { stage: index + 1 },
        );
    }

    /// Notes what a holder has dropped in the block of `root`, and starts the trees of what it has emitted.
    pub(super) fn emit(
        &mut self,
        index: usize,
        root: u64,
        acted: StatefulOutcome,
        workshop: &mut ExecutorContext,
    ) {
        let Holder { node, ref inputs, .. } = self.holders[index];
        // These belong to no tree of their own stage, which a replay would forget.
        let stage = inputs.first().copied().unwrap_or(0);
        let slab = self.roots.slab(root);
        slab.dropped.extend(acted.dropped.iter().map(|&root| Mark { root, stage, node }));
        slab.keep_seeds(&acted.emitted);
        self.pass_on(node, acted.emitted, workshop);
    }

    fn act_within_block(
        &mut self,
        index: usize,
        roots: std::ops::Range<u64>,
        workshop: &mut ExecutorContext,
    ) {
        let holder = &mut self.holders[index];
        let stage = index + 1;
        let node = holder.node;
        let slab = self.roots.slab(roots.start);
        let block = slab.block.clone();
        let roots = block.index(roots.start)..block.index(roots.end);
        let topology = &workshop.engine.topology;
        let mut inputs = slab.held(node, roots.clone(), |by| topology.is_downstream(node, by));
        if topology.nodes[node].role() == Some(NodeRole::Gather)
            && (block.tick.is_none() || !inputs.is_empty())
        {
            let rejecters = slab
                .rejections(roots.clone())
                .filter(|(mark, _)| topology.is_downstream(node, mark.node));
            let rejected = BTreeSet::from_iter(rejecters.map(|(mark, _)| mark.root));
            let whole = roots.clone().filter(|root| {
                !rejected.contains(root) && !block.messages[*root as usize].is_tombstone()
            });
            let items = whole.map(|root| Item { root, record: root, attempt: 0 }).collect();
            inputs.insert(
                0,
                Batch {
                    block: block.clone(),
                    stage: 0,
                    records: block.visible_messages().clone(),
                    items,
                    lineage: self.lineage.clone(),
                    charge: None,
                },
            );
        }
        let engine = &workshop.engine;
        let working = engine.live.work(node);
        let mut acted = match (&mut self.instances[node], &self.time) {
            (BoltInstance::Stateful(operator), _) => {
                call_tracker::in_component(node, Some(self.link.id), || {
                    operator.process_sealed(
                        &inputs,
                        stage,
                        &mut *holder.state,
                        &mut holder.unwritten,
                    )
                })
            }
            (BoltInstance::Dedup(claimer), Some(time)) => {
                let now_ms = engine.scheduler.wall_ms();
                let has_letters = engine.joins_live_keys();
                let lane = ClaimContext { topic_id: &self.topic_id, time, now_ms, has_letters };
                let failure = call_tracker::in_component(node, Some(self.link.id), || {
                    claimer.claim(inputs, &lane)
                });
                self.trees[stage].first_withheld = claimer.verdicts.first_undecided_root();
                StatefulOutcome { failure, ..StatefulOutcome::default() }
            }
            _ => return self.trees[stage].plant_to(block.root(roots.end)),
        };
        drop(working);
        if let Some(damage) = holder.state.damage() {
            return self.halt(damage);
        }

        let failure = acted.failure.take();
        let end = failure.as_ref().map_or(roots.end, |&(root, _)| root);
        self.trees[stage].plant_to(block.root(end));
        self.emit(index, block.root(roots.start), acted, workshop);
        let Some((root, error)) = failure else {
            self.start_tick(&block, stage, 0, workshop);
            self.holders[index].outages = 0;
            return workshop.outages[node].end();
        };
        if error.is_unavailable() {
            return self.wait_out(index, &error, workshop);
        }
        let mark = Mark { root, stage, node };
        match self.judge(&block, mark, error, workshop) {
            Sentence::Retry(failures) => {
                self.holders[index].parked = true;
                workshop.park(backoff(failures), self.id(), PartitionEvent::Wake { stage });
            }
            Sentence::Stop => self.holders[index].parked = true,
            Sentence::Reject(error) => {
                self.trees[stage].plant_to(block.root(root) + 1);
                self.reject(
                    &block,
                    mark,
                    0,
                    Rejected { error, via: None, is_alone: false },
                    workshop,
                );
            }
        }
    }
}
