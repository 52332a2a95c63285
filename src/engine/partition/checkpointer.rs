//! Takes a partition's roots from *sealed*, where no tuple can fail any more, to *settled*, where
//! they can be committed. See [`crate::tracking`].
//!
//! If sealed roots have sent tuples to a repartition or changed state, that must be durable first.
//! The checkpointer then returns a [`CheckpointWrite`], which the partition task runs in the
//! background. One write is in flight at a time, and later roots wait for it. Otherwise, roots that
//! need no write settle at once. The task offers a root only after its dedups have made their own
//! entries for it durable.
//!
//! Settling computes the next offset to commit with its checkpoint, and sums up what became of each
//! record. The task sends the result to the coordinator as [`SettledRecords`].

use std::ops::Range;

use super::PartitionTaskId;
use super::dedup::{DedupProgress, KEY_MARK_SECTION};
use super::failures::FailurePolicy;
use super::stateful::StateChanges;
use super::worker_view::WorkerView;
use crate::base::Result;
use crate::base::scheduler::Task;
use crate::engine::Engine;
use crate::engine::anchor_link::AnchorLink;
use crate::repartition::{
    RepartitionSender, RepartitionWrite, account_arrivals, account_sent, send_all,
};
use crate::state::changelog::{PartitionChangelog, Sections};
use crate::state::one_chunk;
use crate::topology::{NodeKind, SpoutId, Topology};
use crate::tracking::{
    Chain, Checkpoint, InFlightBlock, NodeId, OffsetAccount, Position, SentOffsets, TupleTracker,
};
use crate::tuple::batch::Batch;

/// Records that this task will not process again, on their way to the coordinator.
pub(crate) struct SettledRecords {
    pub task_id: PartitionTaskId,
    pub partition: i32,
    /// The offset after these records, with its checkpoint. A commit may end here.
    pub position: Position,
    pub account: OffsetAccount,
    /// What the sinks with two-phase commit have encoded, in offset order for each sink.
    pub encoded: Vec<(NodeId, Batch)>,
    /// The links that keep other partitions' trees open, because those trees share a tuple with
    /// these records. The coordinator releases the links once the encoded records are staged.
    pub waiting_trees: Vec<AnchorLink>,
}

/// What the partition task should do with its sealed roots.
pub(super) enum CheckpointStep {
    /// Nothing can be settled for now.
    Wait,
    Settle(SettlePoint),
    /// The roots settle once this write is durable.
    Write(CheckpointWrite),
}

/// A point up to which roots are ready to settle.
pub(super) struct SettlePoint {
    /// The roots below this number settle.
    pub end: u64,
    position: Position,
    sent: SentOffsets,
}

/// What must be durable before the roots below `end` can settle.
pub(super) struct CheckpointWrite {
    pub end: u64,
    position: Position,
    repartitions: Vec<RepartitionWrite>,
    /// The changes to state, for the changelog.
    sections: Sections,
}

/// The result of a [`CheckpointWrite`].
pub(crate) struct DurableWrite {
    /// The changelog chain that ends with the write, and the bytes that the write adds to it. `None`
    /// if no state changed.
    chain: Option<(Chain, usize)>,
    sent: SentOffsets,
}

impl CheckpointWrite {
    /// Sends the repartitioned tuples, and then appends to the changelog. The order matters: a
    /// partition may resume from any write in its changelog, and would not send those tuples again.
    pub async fn run(self, log: &PartitionChangelog, engine: &Engine) -> Result<DurableWrite> {
        let Engine { topology, connections, scheduler, live, .. } = engine;
        let track_work = |node| live.work(node);
        let sent =
            send_all(self.repartitions, topology, connections, scheduler, track_work).await?;
        let chain = match self.sections.is_empty() {
            true => None,
            false => Some(log.write(self.position, self.sections).await?),
        };
        Ok(DurableWrite { chain, sent })
    }
}

/// What became of roots that have just settled.
pub(super) struct Settlement {
    position: Position,
    account: OffsetAccount,
    pub encoded: Vec<(NodeId, Batch)>,
    /// False if the roots changed nothing, as with a tick that emitted nothing.
    pub needs_commit: bool,
}

impl Settlement {
    pub fn into_records(
        self,
        task_id: PartitionTaskId,
        partition: i32,
        waiting_trees: Vec<AnchorLink>,
    ) -> SettledRecords {
        let Self { position, account, encoded, .. } = self;
        SettledRecords { task_id, partition, position, account, encoded, waiting_trees }
    }
}

/// Keeps the checkpoint of one partition task.
pub(super) struct Checkpointer {
    spout: SpoutId,
    /// The offset and the checkpoint after the last settled root.
    position: Position,
    /// The bytes that loading the current changelog chain would read. A *chain* is a snapshot of the
    /// state, or an empty state, with all later writes. `None` if no bolt of the partition uses the
    /// changelog.
    chain_bytes: Option<usize>,
    /// Dedup's part of the checkpoint.
    pub dedup: DedupProgress,
    repartitions: RepartitionSender,
    /// The `end` of the write in flight, and its task. Dropping the task cancels the write.
    write_in_flight: Option<(u64, Task<()>)>,
}

impl Checkpointer {
    pub fn new(
        spout: SpoutId,
        position: Position,
        chain_bytes: Option<usize>,
        dedup: DedupProgress,
        repartitions: RepartitionSender,
    ) -> Self {
        Self { spout, position, chain_bytes, dedup, repartitions, write_in_flight: None }
    }

    pub fn position(&self) -> Position {
        self.position
    }

    pub fn is_writing(&self) -> bool {
        self.write_in_flight.is_some()
    }

    /// Returns whether the changelog chain has outgrown the state, so that a snapshot should start a
    /// new chain. A chain of up to `shortest_chain` bytes is never replaced.
    pub fn needs_snapshot(&self, state_bytes: usize, shortest_chain: usize) -> bool {
        self.chain_bytes.is_some_and(|bytes| bytes > 2 * state_bytes + shortest_chain)
    }

    /// Decides how the sealed roots below `changes.end` get settled. No write may be in flight.
    pub fn next_step(
        &mut self,
        changes: StateChanges,
        tracker: &TupleTracker,
        failures: &mut FailurePolicy,
        worker: &WorkerView<'_>,
    ) -> CheckpointStep {
        let StateChanges { end, mut sections, is_snapshot } = changes;
        let repartitions = self.repartitions.prepare(end, tracker, worker.topology);
        let mut position = self.position_at(end, tracker);
        if sections.is_empty() && repartitions.is_empty() {
            return match position != self.position || end > tracker.settled() {
                true => {
                    CheckpointStep::Settle(SettlePoint { end, position, sent: SentOffsets::new() })
                }
                false => CheckpointStep::Wait,
            };
        }

        // The limit is checked before anything is sent. Once later sequences have arrived, the
        // receiving side would drop the record that halted the task, even after it is fixed.
        if !repartitions.is_empty() && failures.check_reject_limit(end, tracker, worker).is_none() {
            return CheckpointStep::Wait;
        }
        if is_snapshot {
            position.checkpoint.changelog = None;
            self.chain_bytes = Some(0);
        }
        // A partition that has to resume from this write needs to know which dedup keys it had here.
        if !sections.is_empty()
            && let Some(key_mark) = position.checkpoint.keys
            && let Ok(encoded) = postcard::to_stdvec(&key_mark)
        {
            sections.push((KEY_MARK_SECTION.into(), one_chunk(encoded)));
        }
        CheckpointStep::Write(CheckpointWrite { end, position, repartitions, sections })
    }

    /// Keeps the task that runs the write for the roots below `end`.
    pub fn note_writing(&mut self, end: u64, task: Task<()>) {
        self.write_in_flight = Some((end, task));
    }

    /// Ends the write in flight, and returns the point up to which roots can settle.
    pub fn finish_write(
        &mut self,
        write: DurableWrite,
        tracker: &TupleTracker,
    ) -> Option<SettlePoint> {
        let (end, _) = self.write_in_flight.take()?;
        let mut position = self.position_at(end, tracker);
        if let Some((chain, bytes)) = write.chain {
            position.checkpoint.changelog = Some(chain);
            self.chain_bytes = self.chain_bytes.map(|before| before + bytes);
        }
        Some(SettlePoint { end, position, sent: write.sent })
    }

    /// Returns the offset and the checkpoint after the roots below `end`, without a new write.
    fn position_at(&self, end: u64, tracker: &TupleTracker) -> Position {
        let (offset, write_timestamp) = tracker.blocks.progress_at(end);
        let mut checkpoint = self.position.checkpoint;
        checkpoint.write_timestamp = write_timestamp.unwrap_or(checkpoint.write_timestamp);
        self.dedup.update_checkpoint(&mut checkpoint, end, self.chain_bytes.is_some());
        Position { offset: offset.unwrap_or(self.position.offset), checkpoint }
    }

    /// Settles the roots up to `point`, which frees their blocks. `reject_level` is the fill of the
    /// leaky bucket that limits rejects (see `RejectLimit`) after those roots, and goes into the
    /// checkpoint.
    pub fn settle(
        &mut self,
        point: SettlePoint,
        reject_level: u64,
        tracker: &mut TupleTracker,
        topology: &Topology,
    ) -> Settlement {
        let SettlePoint { end, mut position, sent } = point;
        position.checkpoint.rejects = reject_level;

        let mut account = OffsetAccount { next: self.position.offset, sent, ..Default::default() };
        let mut encoded = Vec::new();
        tracker.settle(end, |in_flight, roots| {
            in_flight.account(roots.clone(), &mut account);
            account_arrivals(topology, self.spout, &in_flight.block, roots.clone(), &mut account);
            collect_output(in_flight, roots, topology, &mut account, &mut encoded);
        });
        account.absent.push_range(account.next..position.offset);

        let has_output = !account.written.is_empty() || account.rejected_ticks > 0;
        let needs_commit = has_output || has_progressed(self.position, position);
        self.position = position;
        self.dedup.note_settled(end);
        Settlement { position, account, encoded, needs_commit }
    }
}

/// Adds what each sink and repartition got of `roots` to the account, and what the sinks with
/// two-phase commit have encoded to `encoded`.
fn collect_output(
    in_flight: &InFlightBlock,
    roots: Range<u32>,
    topology: &Topology,
    account: &mut OffsetAccount,
    encoded: &mut Vec<(NodeId, Batch)>,
) {
    for (id, node) in topology.nodes.iter().enumerate() {
        let count = if node.encodes() {
            let batches =
                in_flight.buffered(id, roots.clone(), |by| topology.is_downstream(id, by));
            let count = batches.iter().map(|batch| batch.items.len()).sum();
            if matches!(node.kind, NodeKind::TwoPhaseSink(_)) {
                encoded.extend(batches.into_iter().map(|batch| (id, batch)));
            } else {
                account_sent(id, &in_flight.block, &batches, account);
            }
            count
        } else if node.is_sink() {
            // What an ordinary sink has acked is written, even if a node then rejected the root.
            in_flight.account_stored(id, roots.clone(), account)
        } else {
            0
        };
        if count > 0 {
            *account.written.entry(id).or_default() += count as u64;
        }
    }
}

/// Returns whether `to` is worth a commit after `from`. Dedup's key mark counts settled roots, ticks
/// among them, so a later key mark alone is no progress.
fn has_progressed(from: Position, to: Position) -> bool {
    let keys = match (from.checkpoint.keys, to.checkpoint.keys) {
        (Some(earlier), Some(_)) => Some(earlier),
        (_, keys) => keys,
    };
    from != Position { checkpoint: Checkpoint { keys, ..to.checkpoint }, ..to }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::partition::fixtures::FakeWorker;
    use crate::testing::topologies::spout_only;
    use crate::tracking::Offsets;
    use crate::tracking::fixtures::block;

    fn checkpointer(chain_bytes: Option<usize>) -> Checkpointer {
        Checkpointer::new(0, Position::at(5), chain_bytes, Default::default(), Default::default())
    }

    #[test]
    fn roots_that_changed_no_state_settle_without_a_write() {
        let worker = FakeWorker::new(spout_only());
        let mut failures = worker.failure_policy(None);
        let mut checkpointer = checkpointer(None);
        let mut tracker = TupleTracker::new(1);
        tracker.admit(block([5, 8, 9]));
        let no_changes = || StateChanges { end: 2, sections: Vec::new(), is_snapshot: false };

        let step = checkpointer.next_step(no_changes(), &tracker, &mut failures, &worker.view());
        let CheckpointStep::Settle(point) = step else { panic!("the roots did not settle") };
        let settlement = checkpointer.settle(point, 0, &mut tracker, &worker.topology);
        assert!(settlement.needs_commit);
        assert_eq!(settlement.position.offset, 9);
        assert_eq!(settlement.account.read, 2);
        assert_eq!(settlement.account.absent, Offsets::from(6..8));

        let step = checkpointer.next_step(no_changes(), &tracker, &mut failures, &worker.view());
        assert!(matches!(step, CheckpointStep::Wait));
    }

    #[test]
    fn roots_that_changed_state_settle_with_the_chain_of_their_write() {
        let worker = FakeWorker::new(spout_only());
        let mut failures = worker.failure_policy(None);
        let mut checkpointer = checkpointer(Some(0));
        let mut tracker = TupleTracker::new(1);
        tracker.admit(block(5..7));
        let sections = vec![("count".into(), one_chunk("changes"))];
        let changes = StateChanges { end: 2, sections, is_snapshot: false };

        let step = checkpointer.next_step(changes, &tracker, &mut failures, &worker.view());
        let CheckpointStep::Write(write) = step else { panic!("the changes were not written") };
        checkpointer.note_writing(write.end, worker.view().scheduler.spawn(async {}));
        assert_eq!(checkpointer.position().offset, 5);

        let chain = Chain { first: 0, last: 0 };
        let durable = DurableWrite { chain: Some((chain, 300)), sent: SentOffsets::new() };
        let point = checkpointer.finish_write(durable, &tracker).unwrap();
        assert_eq!(point.position.offset, 7);
        assert_eq!(point.position.checkpoint.changelog, Some(chain));
        assert!(checkpointer.needs_snapshot(100, 99));
        assert!(!checkpointer.needs_snapshot(100, 100));
    }
}
