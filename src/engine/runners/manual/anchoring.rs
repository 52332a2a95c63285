//! Puts what a manual bolt emits into the tuple trees of its anchors. A record's *anchors* are the
//! input tuples that the bolt says it derives from. The bolt's runner calls this after each call.
//!
//! A record whose anchors are all in one tree goes to that tree's partition task with the next
//! report. A record with anchors in several trees becomes a [`MultiAnchoredTuple`]. A record with no
//! live anchor is discarded.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::unacked::{OpenCall, UnackedTuples};
use crate::base::{Error, Result};
use crate::engine::anchor_link::{AnchorLink, MultiAnchoredTuple};
use crate::engine::partition::PartitionTaskId;
use crate::tuple::batch::{Batch, Item};
use crate::tuple::batch_call::{Anchoring, TupleId};
use crate::tuple::emitted::OutputRecords;
use crate::tuple::lineage::{Lineage, LineageStep, Parents};

/// Routes the output of one instance of a manual bolt.
pub(super) struct OutputRouter {
    /// The bolt and its task, for the lineage of its output.
    step: LineageStep,
    /// Whether the bolt may anchor one record to several roots.
    may_join: bool,
    emitted_so_far: u64,
}

/// Identifies a root across partitions. The order of the fields is the order in which roots may wait
/// for one another.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct RootKey<'a> {
    topic: &'a str,
    partition: i32,
    task_id: PartitionTaskId,
    root: u64,
}

/// Identifies one attempt of one of a root's trees.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct TreeKey<'a> {
    root: RootKey<'a>,
    stage: usize,
    attempt: u32,
}

impl<'a> TreeKey<'a> {
    fn of(tuple: TupleId, unacked: &'a UnackedTuples) -> Self {
        let open = unacked.call(tuple.call);
        let Batch { block, stage, items, .. } = &open.call.batch;
        let item = items[tuple.index];
        let root = RootKey {
            topic: &block.topic,
            partition: block.partition,
            task_id: open.partition.id,
            root: block.root(item.root),
        };
        Self { root, stage: *stage, attempt: item.attempt }
    }
}

impl OutputRouter {
    pub fn new(step: LineageStep, may_join: bool) -> Self {
        Self { step, may_join, emitted_so_far: 0 }
    }

    /// Routes the records that one call emitted on one output. An error must stop the worker.
    pub fn route(
        &mut self,
        output: OutputRecords,
        anchoring: &Anchoring,
        unacked: &mut UnackedTuples,
    ) -> Result<()> {
        let OutputRecords { port, records, sources, targets } = output;
        let step = LineageStep { output: port.name, ..self.step };
        let emitted_before = self.emitted_so_far;
        self.emitted_so_far += sources.len() as u64;

        // For each record with a single anchor, the index of the anchor's record.
        let mut parents = vec![0; sources.len()];
        let mut items_by_call = BTreeMap::<u64, Vec<Item>>::new();
        let mut next_record = 0;
        // Consecutive records with the same source have the same anchors.
        for run in sources.chunk_by(|one, other| one == other) {
            let indexes = next_record..next_record + run.len() as u32;
            next_record = indexes.end;
            match self.live_anchors(anchoring.of(run[0]), unacked)?[..] {
                [] => {}
                [TupleId { call, index }] => {
                    let anchor = unacked.call(call).call.batch.items[index];
                    parents[indexes.start as usize..indexes.end as usize].fill(anchor.record);
                    let items = indexes.map(|record| Item { record, ..anchor });
                    items_by_call.entry(call).or_default().extend(items);
                }
                ref several => {
                    let tuples = MultiAnchoredTuple {
                        port,
                        step,
                        records: records.clone(),
                        indexes,
                        emitted_before,
                        targets: targets.clone(),
                        links: several.iter().map(|&anchor| self.link(anchor, unacked)).collect(),
                    };
                    tuples.send();
                }
            }
        }

        let parents: Arc<[u32]> = parents.into();
        for (call, mut items) in items_by_call {
            items.sort_by_key(|item| item.root);
            let input = &unacked.call(call).call.batch;
            let lineage = Some(Arc::new(Lineage {
                parent: input.lineage.clone(),
                step: LineageStep { stage: input.stage, ..step },
                parents: Parents::Each(parents.clone()),
                first: emitted_before,
                targets: targets.clone(),
            }));
            let batch = Batch { records: records.clone(), lineage, ..input.select(items) };
            unacked.add_output(call, port, batch);
        }
        Ok(())
    }

    /// Returns one anchor for each tree, earliest first. Anchors that have timed out or were revoked
    /// are left out, because their roots are processed again.
    fn live_anchors(
        &self,
        anchors: &[TupleId],
        unacked: &mut UnackedTuples,
    ) -> Result<Vec<TupleId>> {
        if anchors.is_empty() {
            return Err(Error::fatal(
                "the bolt emitted a record with no anchor; give `anchored` a tuple",
            ));
        }
        let mut live = Vec::with_capacity(anchors.len());
        for &anchor in anchors {
            if unacked.mark_as_anchor(anchor) {
                live.push(anchor);
            }
        }
        let has_lost_anchors = live.len() < anchors.len();

        let tree = |anchor: TupleId| TreeKey::of(anchor, unacked);
        live.sort_by_key(|&anchor| tree(anchor));
        live.dedup_by_key(|anchor| tree(*anchor));
        if self.may_join {
            return Ok(live);
        }

        if live.windows(2).any(|pair| tree(pair[0]).root != tree(pair[1]).root) {
            return Err(Error::fatal(
                "the bolt anchored one record to several messages; take out its `ONE_ROOT`",
            ));
        }
        // Two distinct trees of one root and one stage are two attempts.
        let mixes_attempts = live.windows(2).any(|pair| tree(pair[0]).stage == tree(pair[1]).stage);
        if has_lost_anchors || mixes_attempts {
            let why = "the bolt anchored one record to tuples from two attempts of a message; \
                 drop the tuples for which `is_live` is false";
            for anchor in live.drain(..) {
                unacked.resolve(anchor, Err(Error::retry(why)));
            }
        }
        Ok(live)
    }

    fn link(&self, anchor: TupleId, unacked: &UnackedTuples) -> AnchorLink {
        let OpenCall { partition, call, .. } = unacked.call(anchor.call);
        let anchor = call.batch.select(vec![call.batch.items[anchor.index]]);
        AnchorLink::new(partition.clone(), anchor, self.step.node)
    }
}
