//! From sealed to settled: repartitioned tuples and then changes to state become durable,
//! and the roots leave the lane.

use std::sync::Arc;

use super::repartition::Sent;
use super::stateful::Holder;
use super::{PartitionEvent, PartitionTask, PartitionTaskId, repartition};
use crate::base::scheduler::Task;
use crate::engine::anchor_link::AnchorLink;
use crate::engine::{Engine, coordinator};
use crate::state::changelog::{PartitionLog, Sections};
use crate::state::{Chunks, one_chunk};
use crate::topology::NodeKind;
use crate::tracking::{Chain, Checkpoint, KeyMark, NodeId, OffsetAccount, Position};
use crate::tuple::batch::Batch;

/// The section of a write that has the key mark of its position. No bolt can have this name.
pub(crate) const KEY_MARK: &str = ".keys";

/// Roots that nothing but a crash can take back. A commit may fall at `position`.
pub(crate) struct SettledRecords {
    pub task_id: PartitionTaskId,
    pub partition: i32,
    pub position: Position,
    pub account: OffsetAccount,
    /// What file sinks hold of them, in offset order for each sink.
    pub lines: Vec<(NodeId, Batch)>,
    /// Trees of other lanes that may go on once those lines are in files.
    pub followers: Vec<AnchorLink>,
}

/// A lane's side of the changelog.
pub(crate) struct ChangelogWriter {
    pub log: PartitionLog,
    /// What the present chain costs to load. `None` if no bolt of the lane uses the changelog.
    chain_bytes: Option<usize>,
    /// The write in flight, and the roots below which it covers all changes.
    writing: Option<(u64, Task<()>)>,
    snapshot: Option<Snapshot>,
}

/// Holders run ahead of what is durable, and of one another. So each adds its part as it passes
/// `root`, and the snapshot is written once all trees below `root` are sealed.
struct Snapshot {
    root: u64,
    parts: Vec<Option<Chunks>>,
}

impl ChangelogWriter {
    pub fn new(log: PartitionLog, chain_bytes: Option<usize>) -> Self {
        Self { log, chain_bytes, writing: None, snapshot: None }
    }

    /// The root before which a holder that is at `next` has to stop. Takes its part of a planned
    /// snapshot if it is there.
    pub fn snapshot_stop(
        &mut self,
        index: usize,
        holder: &Holder,
        next: u64,
        engine: &Engine,
    ) -> u64 {
        let Some(snapshot) = &mut self.snapshot else { return u64::MAX };
        if snapshot.parts[index].is_none() && next == snapshot.root {
            match holder.state.snapshot() {
                Ok(part) => snapshot.parts[index] = Some(part),
                Err(error) => engine.fail(error.context(format!("`{}`", engine.name(holder.node)))),
            }
        }
        if snapshot.parts[index].is_none() { snapshot.root } else { u64::MAX }
    }
}

impl PartitionTask {
    pub(crate) fn settle_or_write(&mut self, engine: &Arc<Engine>) {
        let sealed = self.trees.iter_mut().map(|trees| trees.seal()).min().unwrap_or(0);
        let sealed =
            self.claimers().map(|dedup| dedup.verdicts.durable_root()).fold(sealed, u64::min);
        if self.writer.writing.is_some() || self.is_halted || self.is_loading() {
            return;
        }
        self.plan_snapshot(engine);
        let mut snapshot = self.writer.snapshot.take_if(|snapshot| {
            snapshot.root <= sealed && snapshot.parts.iter().all(Option::is_some)
        });
        let end = match (&snapshot, &self.writer.snapshot) {
            (Some(due), _) => due.root,
            (None, planned) => planned.as_ref().map_or(sealed, |later| later.root.min(sealed)),
        };
        let mut sections = Sections::new();
        for (index, holder) in self.holders.iter_mut().enumerate() {
            let changes = holder.unwritten.take_before(end);
            let part = snapshot.as_mut().and_then(|snapshot| snapshot.parts[index].take());
            if let Some(content) =
                part.or_else(|| (!changes.is_empty()).then(|| one_chunk(changes)))
            {
                sections.push((engine.topology.nodes[holder.node].name.clone(), content));
            }
        }
        let shipments = self.shipments(end, engine);
        if sections.is_empty() && shipments.is_empty() {
            return self.settle(end, engine);
        }
        // Once later turns have crossed, a record that halts the lane could not follow when it is mended.
        if !shipments.is_empty() && self.check_reject_limit(end, engine).is_none() {
            return;
        }
        let mut position = self.position_at(end);
        if snapshot.is_some() {
            position.checkpoint.changelog = None;
            self.writer.chain_bytes = Some(0);
        }
        // A partition that has to resume from this write needs to know its keys there.
        if let Some(mark) = position.checkpoint.keys.filter(|_| !sections.is_empty())
            && let Ok(mark) = postcard::to_stdvec(&mark)
        {
            sections.push((KEY_MARK.into(), one_chunk(mark)));
        }
        let log = self.writer.log.clone();
        let link = self.link.clone();
        let shared = engine.clone();
        let write = engine.scheduler.spawn(async move {
            let write = async {
                let sent = repartition::ship(&shared, shipments).await?;
                let chain = if sections.is_empty() {
                    None
                } else {
                    Some(log.write(position, sections).await?)
                };
                Ok(PartitionEvent::Durable(chain, sent))
            };
            match write.await {
                Ok(news) => link.send(news),
                Err(error) => link.report(error),
            }
        });
        self.writer.writing = Some((end, write));
    }

    /// Plans a snapshot once the chain has outgrown the state.
    fn plan_snapshot(&mut self, engine: &Engine) {
        let size: usize = self.holders.iter().map(|holder| holder.state.snapshot_size()).sum();
        let longest = 2 * size + engine.options.tuning.shortest_chain;
        if self.writer.snapshot.is_some() || self.writer.chain_bytes <= Some(longest) {
            return;
        }
        let root = self.trees[1..].iter().map(|trees| trees.end()).max().unwrap_or(0);
        self.writer.snapshot =
            Some(Snapshot { root, parts: self.holders.iter().map(|_| None).collect() });
        for (index, holder) in self.holders.iter().enumerate() {
            self.writer.snapshot_stop(index, holder, self.trees[index + 1].end(), engine);
        }
    }

    pub(crate) fn finish_write(
        &mut self,
        written: Option<(Chain, usize)>,
        sent: Sent,
        engine: &Engine,
    ) {
        if let Some((end, _)) = self.writer.writing.take() {
            let mut position = self.position_at(end);
            if let Some((chain, bytes)) = written {
                position.checkpoint.changelog = Some(chain);
                self.writer.chain_bytes = self.writer.chain_bytes.map(|before| before + bytes);
            }
            self.hand_over(end, position, sent, engine);
        }
    }

    fn position_at(&self, end: u64) -> Position {
        let (offset, write_timestamp) = self.roots.reach(end);
        let mut position = self.position;
        position.offset = offset.unwrap_or(position.offset);
        let checkpoint = &mut position.checkpoint;
        checkpoint.write_timestamp = write_timestamp.unwrap_or(checkpoint.write_timestamp);
        checkpoint.time_ms =
            self.time.as_ref().and_then(|time| time.before(end)).or(checkpoint.time_ms);
        // Keys that were imported from the chain get a commit at once, so that it is done only once.
        let has_imported = checkpoint.keys.is_none() && checkpoint.changelog.is_some();
        if let Some(mark) = self.key_mark.filter(|_| end > 0 || has_imported) {
            checkpoint.keys = Some(KeyMark { roots: end, ..mark });
            checkpoint.changelog.take_if(|_| self.writer.chain_bytes.is_none());
        }
        position
    }

    /// Settles roots that changed no state.
    fn settle(&mut self, end: u64, engine: &Engine) {
        let position = self.position_at(end);
        if position != self.position || end > self.settled {
            self.hand_over(end, position, Sent::new(), engine);
        }
    }

    fn hand_over(&mut self, end: u64, mut position: Position, sent: Sent, engine: &Engine) {
        let Some(level) = self.check_reject_limit(end, engine) else { return };
        position.checkpoint.rejects = level;
        let topology = &engine.topology;
        let mut account =
            OffsetAccount { next: self.position.offset, sent, ..OffsetAccount::default() };
        let mut lines = Vec::new();

        self.roots.settle(self.settled..end, |slab, roots| {
            slab.account(roots.clone(), &mut account);
            if let Some(repartition) = topology.repartition_into(self.spout) {
                repartition::note_arrivals(
                    &slab.block,
                    roots.clone(),
                    repartition.filter_node(),
                    &mut account,
                );
            }
            for (id, node) in
                topology.nodes.iter().enumerate().filter(|(_, n)| n.is_sink() || n.encodes())
            {
                // What another kind of sink has acked is written, whoever rejected the root.
                let count = if node.encodes() {
                    let held = slab.held(id, roots.clone(), |by| topology.is_downstream(id, by));
                    let count = held.iter().map(|batch| batch.items.len()).sum();
                    if matches!(node.kind, NodeKind::TwoPhaseSink(_)) {
                        lines.extend(held.into_iter().map(|batch| (id, batch)));
                    } else {
                        let sent = held
                            .iter()
                            .flat_map(|batch| &batch.items)
                            .filter_map(|item| slab.block.offset_of(item.root));
                        sent.for_each(|offset| account.stored.entry(id).or_default().push(offset));
                    }
                    count
                } else {
                    slab.account_stored(id, roots.clone(), &mut account)
                };
                if count > 0 {
                    *account.written.entry(id).or_default() += count as u64;
                }
            }
        });
        account.absent.push_range(account.next..position.offset);
        let followers = self.ties.take_settled(end);
        let has_moved = has_moved(std::mem::replace(&mut self.position, position), position);
        self.settled = end;
        self.check_caught_up();
        self.time.iter_mut().for_each(|time| time.note_settled(end));
        // A tick that left nothing behind is worth no commit.
        let has_output = !account.written.is_empty() || account.rejected_ticks > 0;
        if has_moved || has_output || !followers.is_empty() {
            let task_id = self.id();
            let partition = self.writer.log.partition;
            let settled =
                SettledRecords { task_id, partition, position, account, lines, followers };
            self.link.coordinator.send(coordinator::CoordinatorEvent::Settled(Box::new(settled)));
        }
    }
}

/// A key mark also counts ticks, so a later one alone is no progress.
fn has_moved(from: Position, to: Position) -> bool {
    let keys = to.checkpoint.keys.and(from.checkpoint.keys).or(to.checkpoint.keys);
    from != Position { checkpoint: Checkpoint { keys, ..to.checkpoint }, ..to }
}
