//! Stateful bolts as holders: they act on sealed trees only, in offset order.

use std::collections::BTreeSet;

use super::failure::Sentence;
use super::{Instance, Lane, News};
use crate::component::batch::{Batch, Item};
use crate::component::{Result, whereabouts};
use crate::runtime::executor::Workshop;
use crate::scheduler::backoff;
use crate::state::changelog::Sections;
use crate::state::{Changes, PartitionState};
use crate::topology::{Role, SpoutId, Topology};
use crate::tracking::{Mark, NodeId, Rejected};

/// One stateful bolt in one lane.
pub(super) struct Holder {
    pub node: NodeId,
    /// The stages that it waits for. None if this lane does not reach it.
    inputs: BTreeSet<usize>,
    pub state: Box<dyn PartitionState>,
    pub unwritten: Changes,
    /// It waits out a back-off, and later roots wait with it.
    pub parked: bool,
    outages: u32,
}

impl Holder {
    pub fn restore_all(
        topology: &Topology,
        spout: SpoutId,
        sections: &Sections,
    ) -> Result<Vec<Self>> {
        let mut holders = Vec::new();
        let mut orphans: BTreeSet<&str> = sections.iter().map(|(name, _)| &**name).collect();
        for (node, bolt) in topology.stateful() {
            let name = &topology.nodes[node].name;
            orphans.remove(&**name);
            let mut state = (bolt.state)();
            for (_, changes) in sections.iter().filter(|(owner, _)| owner == name) {
                state.restore(changes).map_err(|error| error.context(format!("`{name}`")))?;
            }
            let (inputs, unwritten) = (topology.stages_at(node, spout), Changes::default());
            holders.push(Self { node, inputs, state, unwritten, parked: false, outages: 0 });
        }
        for name in orphans {
            tracing::warn!("there is state for `{name}`, but no such bolt; it will be let go");
        }
        Ok(holders)
    }
}

impl Lane {
    /// Lets one holder act on all that is sealed before it.
    pub(super) fn act(&mut self, index: usize, workshop: &mut Workshop) {
        let engine = workshop.engine.clone();
        let sealed = self.holders[index].inputs.iter().map(|&stage| self.trees[stage].seal()).min();
        let sealed = sealed.unwrap_or(self.trees[0].end());
        loop {
            let next = self.trees[index + 1].end();
            let stop = self.writer.snapshot_stop(index, &self.holders[index], next, &engine);
            let end = sealed.min(stop);
            if self.holders[index].parked || next >= end {
                return;
            }
            self.act_within_block(index, next..end, workshop);
        }
    }

    fn act_within_block(
        &mut self,
        index: usize,
        roots: std::ops::Range<u64>,
        workshop: &mut Workshop,
    ) {
        let (holder, stage) = (&mut self.holders[index], index + 1);
        let node = holder.node;
        let slab = self.roots.slab(roots.start);
        let block = slab.block.clone();
        let roots = block.index(roots.start)..block.index(roots.end);
        let topology = &workshop.engine.topology;
        let mut inputs = slab.held(node, roots.clone(), |by| topology.is_downstream(node, by));
        if topology.nodes[node].role() == Some(Role::Gather)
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
                    records: block.shown().clone(),
                    items,
                    lineage: self.lineage.clone(),
                },
            );
        }
        let Instance::Stateful(operator) = &mut self.instances[node] else {
            return self.trees[stage].plant_to(block.root(roots.end));
        };
        let working = workshop.engine.live.work(node);
        let acted = whereabouts::visit(node, Some(self.link.id), || {
            operator.act(&inputs, stage, &mut *holder.state, &mut holder.unwritten)
        });
        drop(working);
        // These belong to no tree of their own stage, which a replay would forget.
        let input_stage = holder.inputs.first().copied().unwrap_or(0);
        slab.dropped.extend(acted.dropped.iter().map(|&root| Mark {
            root,
            stage: input_stage,
            node,
        }));

        let end = acted.failure.as_ref().map_or(roots.end, |&(root, _)| root);
        self.trees[stage].plant_to(block.root(end));
        slab.keep_seeds(&acted.emitted);
        self.pass_on(node, acted.emitted, workshop);
        if acted.failure.is_none() {
            self.start_tick(&block, stage, 0, workshop);
        }

        let holder = &mut self.holders[index];
        let failures = match acted.failure {
            Some((_, cause)) if cause.is_unavailable() => {
                workshop.outages[node].note(&cause);
                holder.outages = holder.outages.saturating_add(1);
                holder.outages
            }
            None => {
                holder.outages = 0;
                return workshop.outages[node].end();
            }
            Some((root, error)) => {
                let mark = Mark { root, stage, node };
                match self.judge(&block, mark, error, workshop) {
                    Sentence::Retry(failures) => failures,
                    Sentence::Stop => return self.holders[index].parked = true,
                    Sentence::Reject(error) => {
                        self.trees[stage].plant_to(block.root(root) + 1);
                        return self.reject(
                            &block,
                            mark,
                            0,
                            Rejected { error, via: None, is_alone: false },
                            workshop,
                        );
                    }
                }
            }
        };
        self.holders[index].parked = true;
        workshop.park(backoff(failures), self.id(), News::Wake { stage });
    }
}
