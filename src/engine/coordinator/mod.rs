//! One task for each topic: it claims the worker's partitions, writes what their lanes settle
//! into open files, rolls, and lets partitions go.

pub(crate) mod commit;
mod group;

mod start;
mod survey;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::Duration;

use futures::future::{Either, select};
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use self::commit::Committer;
pub(crate) use self::group::GroupOffsets;
use crate::lake::writer::pending_commit::{PendingCommit, Publication};

use super::anchor_link::{AnchorLink, AnchorOutcome};
use super::key_logs::KeyLogs;
use super::partition::{PartitionEvent, PartitionHandle, PartitionTaskId, SettledRecords};
use super::poison::Suspects;
use super::runners::executor::ExecutorCommand;
use super::{Engine, worker};
use crate::base::scheduler::{Mailbox, Outage, Sender, Task, backoff};
use crate::base::{Error, Result};
use crate::lake::ledger::LedgerStores;
use crate::lake::writer::roll_scheduler::RollScheduler;
use crate::spi::source::{Connection, OPEN_END, RevokeGuard};
use crate::topology::SpoutId;
use crate::tracking::Position;
use crate::tuple::memory::{FeedControl, MemoryBudget};
use crate::tuple::rate_limiter::RateLimiter;

pub(crate) enum CoordinatorEvent {
    Assigned(TopicAssignment),
    /// Drop everything and commit nothing: others may have the partitions already.
    Lost,
    Settled(Box<SettledRecords>),
    /// A lane that is at its end, or was told to drain, has nothing left in flight.
    Drained(PartitionTaskId),
    /// Commit nothing more before these files of another topic are published.
    After(Arc<Publication>),
    /// Roll now: whatever is open, or just these files.
    Roll(Option<Arc<Publication>>),
    /// The topic is that of a repartition, and its ends are known now.
    EndsKnown,
    /// A lane's feed has ended. Without an error, the position is no longer in the log.
    Interrupted(PartitionTaskId, Option<Error>),
    /// A lane can no longer trust its state, and has to begin again from its checkpoint.
    Restart(PartitionTaskId, Error),
}

pub(crate) struct TopicAssignment {
    pub partitions: BTreeSet<i32>,
    /// Until when records in flight on the other partitions may finish.
    pub drain_until: Duration,
    pub release: RevokeGuard,
}

/// What the topics of one worker share.
pub(crate) struct WorkerResources {
    pub engine: Arc<Engine>,
    pub executors: Vec<Sender<ExecutorCommand>>,
    pub stores: Option<LedgerStores>,
    pub key_logs: KeyLogs,
    /// With `--until-end`, where each partition ends.
    pub ends: Option<Mutex<BTreeMap<String, Vec<i64>>>>,
    pub tuple_memory: Arc<MemoryBudget>,
    /// In KiB.
    pub upload_memory: Arc<Semaphore>,
    pub small_uploads: Semaphore,
    /// The bytes that all cuts hold.
    pub file_memory: Arc<AtomicUsize>,
    pub rota: Arc<RollScheduler>,
    pub valve: Option<Arc<RateLimiter>>,
    pub next_task_id: AtomicU64,
}

/// A partition that is being read. Dropping it abandons what is in flight.
struct PartitionReader {
    link: PartitionHandle,
    gate: Arc<FeedControl>,
    /// All before it is in a file, open or not.
    position: Position,
    until: i64,
    is_drained: bool,
    group: Arc<GroupOffsets>,
    engine: Arc<Engine>,
}

impl PartitionReader {
    /// Whether all that it has read is settled, and it reads no more.
    fn is_finished(&self) -> bool {
        self.is_drained && self.position.offset >= self.gate.position()
    }
}

impl Drop for PartitionReader {
    fn drop(&mut self) {
        self.gate.close();
        self.link.close();
        self.engine.partition_tasks.lock().remove(&self.link.id);
    }
}

/// All that is dropped when a commit is refused or a write fails.
struct WriterSession {
    /// It is away while a roll is going on.
    committer: Option<Committer>,
    rolling: Option<Task<(Committer, Result<()>)>>,
    /// Whether that has anything to commit.
    is_committing: bool,
    /// When to try the group again, or to look for seeks.
    recommit: Option<Duration>,
    cut: PendingCommit,
    readers: BTreeMap<i32, PartitionReader>,
    _member: crate::lake::writer::roll_scheduler::RollRegistration,
}

pub(crate) struct TopicCoordinator {
    commons: Arc<WorkerResources>,
    spout: SpoutId,
    name: Arc<str>,
    mailbox: Mailbox<CoordinatorEvent>,
    sender: Sender<CoordinatorEvent>,
    assigned: BTreeSet<i32>,
    /// Partitions that wait for a person. They are tried again when the assignment changes.
    stopped: BTreeSet<i32>,
    /// Partitions whose feed has ended, and the error to stop them with, if any.
    interrupted: BTreeMap<i32, Option<Error>>,
    /// By partition, a position that the source has refused since the last claim.
    out_of_range: BTreeMap<i32, i64>,
    /// A change of assignment that is not carried out yet.
    change: Option<PendingRebalance>,
    /// Tenures that have failed since a commit last succeeded.
    failures: u32,
    outage: Outage,
}

struct PendingRebalance {
    drain_until: Duration,
    releases: Vec<RevokeGuard>,
}

impl TopicCoordinator {
    pub fn new(
        commons: Arc<WorkerResources>,
        spout: SpoutId,
        name: &str,
        sender: Sender<CoordinatorEvent>,
        mailbox: Mailbox<CoordinatorEvent>,
    ) -> Self {
        Self {
            commons,
            spout,
            name: name.into(),
            mailbox,
            sender,
            assigned: BTreeSet::new(),
            stopped: BTreeSet::new(),
            interrupted: BTreeMap::new(),
            out_of_range: BTreeMap::new(),
            change: None,
            failures: 0,
            outage: Outage::new(format!("the topic `{name}`")),
        }
    }

    fn engine(&self) -> &Arc<Engine> {
        &self.commons.engine
    }

    fn connection(&self) -> &Connection {
        &self.engine().connections[self.spout]
    }

    fn is_repartition(&self) -> bool {
        self.engine().topology.repartition_into(self.spout).is_some()
    }

    fn end_of(&self, partition: i32) -> i64 {
        let Some(ends) = &self.commons.ends else { return OPEN_END };
        ends.lock()
            .get(&*self.name)
            .and_then(|ends| ends.get(partition as usize))
            .map_or(0, |&end| end)
    }

    pub async fn serve(mut self) {
        loop {
            while self.assigned.is_subset(&self.stopped) {
                self.outage.clear_cause();
                self.idle(None).await;
            }
            match self.hold_partitions().await {
                Ok(()) => {}
                Err(error) if error.is_unavailable() => {
                    self.outage.note(&error);
                    self.engine().live.note_error(format!("the topic `{}`: {error}", self.name));
                    self.failures = self.failures.saturating_add(1);
                    let until = self.engine().scheduler.now() + backoff(self.failures);
                    while self.idle(Some(until)).await {}
                }
                Err(error) => self.stop(self.assigned.clone(), &error),
            }
        }
    }

    /// Takes one event while nothing is in flight. Says whether one came in time.
    async fn idle(&mut self, until: Option<Duration>) -> bool {
        self.change = None;
        self.interrupted.clear();
        match self.commons.engine.scheduler.before(until, self.mailbox.next()).await {
            Some(CoordinatorEvent::Assigned(order)) => self.take_order(order),
            Some(CoordinatorEvent::Lost) => self.assigned.clear(),
            Some(_) => {}
            None => return false,
        }
        self.change = None;
        true
    }

    /// Ends when no partition is left.
    async fn hold_partitions(&mut self) -> Result<()> {
        let mut tenure = self.begin_tenure().await?;
        while !self.assigned.is_empty() {
            self.claim(&mut tenure).await?;
            while self.change.is_none() {
                self.step(&mut tenure, None).await?;
            }
            while let Some(change) = self.change.take() {
                self.let_go(&mut tenure, change).await?;
            }
        }
        Ok(())
    }

    fn take_order(&mut self, order: TopicAssignment) {
        self.assigned = order.partitions;
        self.stopped.clear();
        self.plan_change(order.drain_until).releases.push(order.release);
    }

    fn plan_change(&mut self, drain_until: Duration) -> &mut PendingRebalance {
        let change =
            self.change.get_or_insert(PendingRebalance { drain_until, releases: Vec::new() });
        change.drain_until = change.drain_until.min(drain_until);
        change
    }

    fn stop(&mut self, partitions: BTreeSet<i32>, error: &Error) {
        self.stopped.extend(&partitions);
        let topic = self.name.to_string();
        let error = error.clone();
        self.engine().worker.send(worker::WorkerEvent::Stopped { topic, partitions, error });
    }

    /// Rolls if that is due, then waits for one thing to happen, but not past `limit`.
    async fn step(&mut self, tenure: &mut WriterSession, limit: Option<Duration>) -> Result<()> {
        let scheduler = self.engine().scheduler.clone();
        let at_end = tenure.readers.values().all(|reader| reader.is_drained);
        let mut due = tenure.cut.due().map(|due| if at_end { Duration::ZERO } else { due });
        if tenure.cut.is_full() || due.is_some_and(|due| due <= scheduler.now()) {
            // The next files may grow during a roll, but once they are full, lanes must wait.
            if tenure.cut.is_full() {
                let engine = self.engine().clone();
                let _working =
                    engine.topology.file_sinks().next().map(|(sink, _)| engine.live.work(sink));
                self.finish_roll(tenure).await?;
            }
            self.begin_roll(tenure, true);
            due = None;
        } else if tenure.recommit.is_some_and(|time| time <= scheduler.now()) {
            self.begin_roll(tenure, false);
        }
        let recommit = tenure.recommit.filter(|_| tenure.rolling.is_none());
        let wake = [limit, due, recommit].into_iter().flatten().min();
        let event = Box::pin(scheduler.before(wake, self.mailbox.next()));
        let event = match &mut tenure.rolling {
            None => Either::Right(event.await),
            Some(rolling) => match select(rolling, event).await {
                Either::Left((rolled, _)) => Either::Left(rolled),
                Either::Right((event, _)) => Either::Right(event),
            },
        };
        match event {
            Either::Left(rolled) => self.end_roll(tenure, rolled),
            Either::Right(Some(event)) => self.take_event(tenure, event).await,
            Either::Right(None) => Ok(()),
        }
    }

    async fn take_event(
        &mut self,
        tenure: &mut WriterSession,
        event: CoordinatorEvent,
    ) -> Result<()> {
        match event {
            CoordinatorEvent::Assigned(order) => self.take_order(order),
            CoordinatorEvent::Lost => {
                self.assigned.clear();
                return Err(Error::unavailable("the group has taken its partitions away"));
            }
            CoordinatorEvent::Drained(task_id) => {
                let mut readers = tenure.readers.iter_mut();
                if let Some((&partition, reader)) =
                    readers.find(|(_, reader)| reader.link.id == task_id)
                {
                    reader.is_drained = true;
                    let topic = self.name.to_string();
                    self.engine().worker.send(worker::WorkerEvent::Drained { topic, partition });
                }
            }
            CoordinatorEvent::EndsKnown => {
                for (&partition, reader) in &mut tenure.readers {
                    reader.until = self.end_of(partition);
                    reader.link.send(PartitionEvent::EndsAt(reader.until));
                }
            }
            CoordinatorEvent::After(publication) => tenure.cut.follow(publication),
            CoordinatorEvent::Roll(publication) => tenure.cut.hurry(publication.as_ref()),
            CoordinatorEvent::Settled(mut settled) => {
                let reader = tenure.readers.get_mut(&settled.partition);
                if let Some(reader) = reader.filter(|reader| reader.link.id == settled.task_id) {
                    let from = std::mem::replace(&mut reader.position, settled.position);
                    let followers = std::mem::take(&mut settled.followers);
                    let passes =
                        |suspects: &mut Suspects| suspects.any_before(reader.position.offset);
                    let passes_suspect = reader.group.edit_suspects(settled.partition, passes);
                    tenure.cut.add(from.offset, *settled).await?;
                    // The next such record must not take this progress back.
                    if passes_suspect == Some(true)
                        || self.engine().topology.is_transient(self.spout)
                    {
                        tenure.cut.hurry(None);
                    }
                    self.release(followers, &mut tenure.cut);
                }
            }
            CoordinatorEvent::Restart(task_id, error) => {
                if tenure.readers.values().any(|reader| reader.link.id == task_id) {
                    return Err(error);
                }
            }
            CoordinatorEvent::Interrupted(task_id, error) => {
                let mut readers = tenure.readers.iter();
                if let Some((&partition, _)) = readers.find(|(_, reader)| reader.link.id == task_id)
                {
                    self.interrupted.insert(partition, error);
                    self.plan_change(self.engine().scheduler.now() + worker::REVOKE_DRAIN);
                }
            }
        }
        Ok(())
    }

    /// Those of this topic come into the same cut or a later one. Other topics have to wait for it.
    fn release(&self, followers: Vec<AnchorLink>, cut: &mut PendingCommit) {
        for anchor_link in followers {
            if anchor_link.anchor.block.topic != self.name {
                anchor_link
                    .partition
                    .coordinator
                    .send(CoordinatorEvent::After(cut.publication(&self.sender)));
            }
            anchor_link.release(AnchorOutcome::Succeeded);
        }
    }

    /// Does nothing while another roll is going on. Without `cut`, only the group is told again.
    fn begin_roll(&self, tenure: &mut WriterSession, cut: bool) {
        if let Some(mut committer) = tenure.committer.take() {
            let cut = cut.then(|| tenure.cut.take());
            tenure.recommit = None;
            tenure.is_committing = cut.as_ref().is_some_and(|cut| cut.due().is_some());
            tenure.rolling = Some(self.engine().scheduler.spawn(async move {
                let result = committer.roll(cut).await;
                (committer, result)
            }));
        }
    }

    async fn finish_roll(&mut self, tenure: &mut WriterSession) -> Result<()> {
        let Some(rolling) = &mut tenure.rolling else { return Ok(()) };
        let rolled = rolling.await;
        self.end_roll(tenure, rolled)
    }

    fn end_roll(
        &mut self,
        tenure: &mut WriterSession,
        rolled: (Committer, Result<()>),
    ) -> Result<()> {
        let (committer, result) = rolled;
        tenure.rolling = None;
        result?;
        if tenure.is_committing {
            self.failures = 0;
            self.outage.end();
        }
        tenure.recommit = committer.next_round();
        tenure.committer = Some(committer);
        Ok(())
    }

    /// Drains the partitions that have to go, and rolls. The others keep their lanes.
    async fn let_go(&mut self, tenure: &mut WriterSession, change: PendingRebalance) -> Result<()> {
        let interrupted = std::mem::take(&mut self.interrupted);
        let goes = |p: &i32| !self.assigned.contains(p) || interrupted.contains_key(p);
        let leaving: Vec<i32> = tenure.readers.keys().copied().filter(goes).collect();
        for reader in leaving.iter().map(|partition| &tenure.readers[partition]) {
            reader.gate.close();
            reader.link.send(PartitionEvent::Drain);
        }
        loop {
            let later = self.change.as_ref().map_or(Duration::MAX, |later| later.drain_until);
            let until = change.drain_until.min(later);
            if leaving.iter().all(|partition| tenure.readers[partition].is_finished())
                || self.engine().scheduler.now() >= until
            {
                break;
            }
            self.step(tenure, Some(until)).await?;
        }
        self.finish_roll(tenure).await?;
        self.begin_roll(tenure, true);
        self.finish_roll(tenure).await?;
        if let Some(committer) = &mut tenure.committer {
            let is_finished = |partition: &&i32| tenure.readers[*partition].is_finished();
            committer.release(&leaving.iter().filter(is_finished).copied().collect()).await;
            committer.let_go(&leaving, self.assigned.is_empty()).await;
        }

        for (partition, error) in interrupted {
            match error {
                Some(error) => self.stop([partition].into(), &error),
                None => self.out_of_range.extend(
                    tenure
                        .readers
                        .get(&partition)
                        .map(|reader| (partition, reader.gate.position())),
                ),
            }
        }
        tenure.readers.retain(|partition, _| !leaving.contains(partition));
        drop(change.releases);
        Ok(())
    }
}
