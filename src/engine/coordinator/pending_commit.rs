//! All that one topic has settled since its last roll (commit), and that the next roll will cover.
//! A record is settled once its tuple tree is finished and its offset may be committed.
//!
//! The coordinator adds settled records here. Their offsets are kept in memory. If the topic has a
//! two-phase sink, their encoded batches are staged in its transaction. A roll hands the whole to the
//! committer. Nothing here is committed yet: if the commit is dropped, its records are read again.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use futures::FutureExt;
use futures::channel::oneshot;
use futures::future::Shared;

use super::roll_timer::{RollScheduler, RollTimer};
use super::{CoordinatorEvent, WorkerResources};
use crate::base::scheduler::Sender;
use crate::base::{Error, Result};
use crate::engine::partition::SettledRecords;
use crate::spi::two_phase::{Committable, PartitionAdvance, SinkClaim, SinkTransaction};
use crate::tracking::{NodeId, OffsetAccount};

/// How long offsets wait for a commit without a two-phase sink, or while senders wait for it.
const SHORT_AGE: Duration = Duration::from_secs(1);
/// How long offsets wait for a commit if there is a two-phase sink, but it has got no record.
const AGE_WITHOUT_OUTPUT: Duration = Duration::from_secs(5);

/// The next commit of one topic.
pub(super) struct PendingCommit {
    limits: PendingLimits,
    /// `None` without a two-phase sink.
    transaction: Option<Box<dyn SinkTransaction>>,
    partitions: BTreeMap<i32, PartitionAdvance>,
    timer: RollTimer,
    /// The bytes that the accounts in `partitions` take.
    account_bytes: usize,
    reported_memory: ReportedMemory,
    /// Whether the commit takes too much memory even after its transaction has spilled.
    is_out_of_memory: bool,
    /// Set once another topic waits for this commit.
    awaited: Option<AwaitedCommit>,
    /// Commits of other topics that must be published first, because they have tuples which are
    /// also anchored to roots of this commit.
    dependencies: Vec<Arc<CommitHandle>>,
}

/// How long a pending commit may wait, and how much memory it may take.
#[derive(Clone)]
pub(super) struct PendingLimits {
    /// How long offsets wait for a commit while no output is staged.
    pub offsets_age: Duration,
    /// The bytes that the pending commits of all topics may hold together.
    pub memory_budget: usize,
    /// The bytes that the pending commits of all topics hold.
    pub memory_used: Arc<AtomicUsize>,
    /// Knows how many topics share the budget.
    pub roll_scheduler: Arc<RollScheduler>,
}

/// A commit whose output is durable, and which only has to be recorded.
pub(super) struct ClosedCommit {
    pub partitions: BTreeMap<i32, PartitionAdvance>,
    /// `None` without a two-phase sink.
    pub output: Option<Committable>,
}

/// Lets another topic hasten one commit, and wait until it is published.
pub(crate) struct CommitHandle {
    coordinator: Sender<CoordinatorEvent>,
    /// Fails if the commit is abandoned.
    published: Shared<oneshot::Receiver<()>>,
}

/// The committing topic's end of a [`CommitHandle`].
struct AwaitedCommit {
    notify: oneshot::Sender<()>,
    handle: Arc<CommitHandle>,
}

/// One commit's part of the worker's count of the memory in pending commits.
struct ReportedMemory {
    total: Arc<AtomicUsize>,
    own: usize,
}

impl ReportedMemory {
    /// Replaces this commit's part, and returns the new total.
    fn set(&mut self, bytes: usize) -> usize {
        let change = bytes.wrapping_sub(self.own);
        self.own = bytes;
        self.total.fetch_add(change, Relaxed).wrapping_add(change)
    }
}

impl Drop for ReportedMemory {
    fn drop(&mut self) {
        self.set(0);
    }
}

impl PendingCommit {
    /// Returns the first, empty commit of a writer session.
    pub fn for_topic(resources: &WorkerResources, topic: &str) -> Self {
        let engine = &resources.engine;
        let spout = engine.topology.reader_of(topic);
        let senders_wait = spout.is_some_and(|spout| engine.topology.has_waiting_senders(spout));
        let max_age = if senders_wait { SHORT_AGE } else { Duration::MAX };
        let roll_scheduler = resources.roll_scheduler.clone();
        let timer = RollTimer::new(engine.scheduler.clone(), roll_scheduler, max_age);

        let interval = engine.two_phase_sink.as_ref().and_then(|sink| sink.commit_interval());
        let limits = PendingLimits {
            offsets_age: interval.map_or(SHORT_AGE, |interval| interval.min(AGE_WITHOUT_OUTPUT)),
            // The other half is for the commits that are being rolled.
            memory_budget: engine.options.memory_quarter() / 2,
            memory_used: resources.pending_memory.clone(),
            roll_scheduler: resources.roll_scheduler.clone(),
        };
        Self::new(limits, timer)
    }

    pub fn new(limits: PendingLimits, timer: RollTimer) -> Self {
        Self {
            reported_memory: ReportedMemory { total: limits.memory_used.clone(), own: 0 },
            limits,
            transaction: None,
            partitions: BTreeMap::new(),
            timer,
            account_bytes: 0,
            is_out_of_memory: false,
            awaited: None,
            dependencies: Vec::new(),
        }
    }

    /// Begins the first transaction after a claim. The commit must be empty.
    pub fn begin_transaction(&mut self, claim: SinkClaim, is_topic_shared: bool) {
        if is_topic_shared {
            self.timer.stagger_by_writer(&claim.writer_id);
        }
        self.transaction = Some(claim.transaction);
    }

    /// Returns this commit, and leaves an empty one of the same writer in its place.
    pub fn take(&mut self) -> Self {
        let mut next = Self::new(self.limits.clone(), self.timer.next());
        next.transaction = self.transaction.as_ref().map(|current| current.begin_next());
        std::mem::replace(self, next)
    }

    /// Makes this commit roll within `age` of its first record. Later commits are not affected.
    pub fn limit_age(&mut self, age: Duration) {
        self.timer.limit_age(age);
    }

    /// When the commit should roll. `None` if it is empty.
    pub fn due(&self) -> Option<Duration> {
        self.timer.due()
    }

    pub fn is_empty(&self) -> bool {
        self.due().is_none()
    }

    /// Whether the commit has to roll before it takes more records.
    pub fn is_full(&self) -> bool {
        self.is_out_of_memory || self.transaction.as_ref().is_some_and(|open| open.is_full())
    }

    /// Makes the commit due at once, unless it is empty or `only` belongs to another commit.
    pub fn make_due(&mut self, only: Option<&Arc<CommitHandle>>) {
        let is_own =
            |handle| self.awaited.as_ref().is_some_and(|own| Arc::ptr_eq(&own.handle, handle));
        if only.is_none_or(is_own) {
            self.timer.make_due();
        }
    }

    /// Adds settled roots that begin at the offset `from`, and stages their encoded batches.
    /// `mark_busy` returns a guard that is held while a batch of that sink is staged.
    pub async fn add<Guard>(
        &mut self,
        from: i64,
        settled: SettledRecords,
        mark_busy: impl Fn(NodeId) -> Guard,
    ) -> Result<()> {
        self.account_bytes += settled.account.bytes();
        let advance = self.partitions.entry(settled.partition).or_insert_with(|| {
            PartitionAdvance { from, to: settled.position, account: OffsetAccount::default() }
        });
        advance.to = settled.position;
        advance.account.append(settled.account);

        if let Some(transaction) = &mut self.transaction {
            transaction.announce(settled.partition, &settled.encoded);
            for (node, batch) in settled.encoded {
                let _busy = mark_busy(node);
                transaction.stage(node, &batch, &mut self.timer).await?;
            }
        }

        if self.is_empty() {
            self.timer.commit_offsets_within(self.limits.offsets_age);
        }
        self.limit_memory().await
    }

    /// Has the transaction spill if the commit is over its share of memory. If that does not free
    /// enough, the commit counts as full.
    async fn limit_memory(&mut self) -> Result<()> {
        let budget = self.limits.memory_budget;
        let share = budget / self.limits.roll_scheduler.topic_count();

        // Topics are uneven, so one may exceed its share for as long as the total is within budget.
        let own = self.memory();
        let total = self.reported_memory.set(own);
        if total <= budget || own <= share {
            return Ok(());
        }

        if let Some(transaction) = &mut self.transaction {
            transaction.spill().await?;
        }
        let own = self.memory();
        let total = self.reported_memory.set(own);
        self.is_out_of_memory |= total > budget * 3 / 4 && own > share * 3 / 4;
        Ok(())
    }

    fn memory(&self) -> usize {
        self.account_bytes + self.transaction.as_ref().map_or(0, |open| open.memory())
    }

    /// Returns the handle by which another topic waits for this commit. `coordinator` is this topic's.
    pub fn handle(&mut self, coordinator: &Sender<CoordinatorEvent>) -> Arc<CommitHandle> {
        let awaited = self.awaited.get_or_insert_with(|| {
            let (notify, published) = oneshot::channel();
            let coordinator = coordinator.clone();
            let handle = Arc::new(CommitHandle { coordinator, published: published.shared() });
            AwaitedCommit { notify, handle }
        });
        awaited.handle.clone()
    }

    /// Returns the sender that tells waiting topics that this commit is published.
    pub fn take_notifier(&mut self) -> Option<oneshot::Sender<()>> {
        self.awaited.take().map(|awaited| awaited.notify)
    }

    /// Makes this commit wait for a commit of another topic.
    pub fn depend_on(&mut self, other: Arc<CommitHandle>) {
        if !self.dependencies.iter().any(|known| Arc::ptr_eq(known, &other)) {
            self.dependencies.push(other);
        }
    }

    /// Asks for the commits that must come first to roll, and waits until they are published.
    pub async fn await_dependencies(&mut self) -> Result<()> {
        for other in std::mem::take(&mut self.dependencies) {
            other.coordinator.send(CoordinatorEvent::Roll(Some(other.clone())));
            if other.published.clone().await.is_err() {
                return Err(Error::unavailable(
                    "another topic has failed to commit output that also derives from this topic",
                ));
            }
        }
        Ok(())
    }

    /// Makes the staged output durable. The commit's memory and its roll slot count until then.
    pub async fn close(self) -> Result<ClosedCommit> {
        let output = match self.transaction {
            Some(transaction) => Some(transaction.close().await?),
            None => None,
        };
        Ok(ClosedCommit { partitions: self.partitions, output })
    }
}

#[test]
fn the_total_of_pending_memory_follows_each_commit_until_it_is_dropped() {
    let total = Arc::new(AtomicUsize::new(0));
    let mut first = ReportedMemory { total: total.clone(), own: 0 };
    let mut second = ReportedMemory { total: total.clone(), own: 0 };
    assert_eq!(first.set(100), 100);
    assert_eq!(second.set(50), 150);
    assert_eq!(first.set(20), 70);
    drop(second);
    assert_eq!(total.load(Relaxed), 20);
}
