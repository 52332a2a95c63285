//! Makes a topic's progress durable: first in the two-phase sink's commit log, if there is such a
//! sink, and then in the consumer group. The file sink is a two-phase sink, and its commit log is the
//! ledger. An outage of the consumer group does not fail a commit: the offsets stay queued.
//!
//! The coordinator calls [`Committer::claim`] after each rebalance, and [`Committer::roll`] for each
//! commit, and at intervals while the topic is idle. This file has the order of the steps. The sink,
//! the [`GroupCommitter`] and the [`Trimmer`] do the work.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use super::commit_observer::{CommitEvent, CommitObserver, TopicReporter};
use super::group_committer::GroupCommitter;
use super::pending_commit::{ClosedCommit, PendingCommit};
use super::roll_timer::RollScheduler;
use super::seek_detector::SeekDetector;
use super::trimmer::Trimmer;
use super::{GroupOffsets, WorkerResources};
use crate::base::Result;
use crate::base::scheduler::{Outage, OutageSubject, Scheduler};
use crate::engine::Engine;
use crate::engine::resume::{OffsetMetadata, StoredOffsets, recreated};
use crate::repartition::RepartitionTrimmer;
use crate::spi::source::{Source, TopicIdentity};
use crate::spi::two_phase::{CommitLogState, SinkClaim, SinkCommitter, SinkTopic};
use crate::topology::SpoutId;
use crate::tracking::Position;

/// How soon a failed commit to the consumer group is tried again.
const GROUP_RETRY: Duration = Duration::from_secs(1);
/// The most time that a worker spends on telling the consumer group of released partitions.
const RELEASE_TIMEOUT: Duration = Duration::from_secs(2);
/// The commit log of an idle topic is read at least this often, to notice seeks.
const SEEK_POLL: Duration = Duration::from_secs(15);

/// Commits one topic, for as long as one writer session lasts. After a failed roll, the coordinator
/// drops the committer and opens another.
pub(super) struct Committer {
    /// `None` if the topic commits to the consumer group alone.
    sink: Option<Box<dyn SinkCommitter>>,
    trimmer: Trimmer,
    observer: Box<dyn CommitObserver>,
    group: GroupCommitter,
    seeks: SeekDetector,
    /// Reports that the commit log cannot be read between two commits.
    log_outage: Outage,
    topic: Arc<str>,
    source: Arc<dyn Source>,
    scheduler: Scheduler,
    roll_scheduler: Arc<RollScheduler>,
    /// A replay's commit log is not compared with the stored offsets, and never adopts them.
    is_replay: bool,
    /// Whether the commit log may adopt offsets that were committed with a log under another URL.
    allows_new_url: bool,
}

/// The result of [`Committer::claim`].
pub(super) struct ClaimedTopic {
    /// The committed offset and checkpoint that each partition resumes from.
    pub positions: BTreeMap<i32, Position>,
    /// `None` without a two-phase sink.
    pub sink: Option<SinkClaim>,
}

impl Committer {
    /// Builds the committer of a worker's topic, and reads the topic's commit log if it has one.
    pub async fn open(
        resources: Arc<WorkerResources>,
        spout: SpoutId,
        topic: Arc<str>,
    ) -> Result<Self> {
        let engine = &resources.engine;
        let sink = match engine.two_phase_sink_of(spout) {
            Some(sink) => Some(sink.clone().open_topic(sink_topic(engine, spout, &topic)).await?),
            None => None,
        };

        let first_sink = engine.topology.two_phase_sinks().next();
        let sink_name = first_sink.map_or("", |(node, _)| engine.name(node));
        let connection = &engine.connections[spout];
        let changelog = engine.topology.has_changelog(spout).then(|| connection.changelog.clone());
        let repartition = RepartitionTrimmer::new(connection, engine.is_replay());
        Ok(Self {
            sink,
            trimmer: Trimmer::new(topic.clone(), changelog, repartition),
            group: GroupCommitter::new(spout, topic.clone(), connection.source.clone()),
            seeks: SeekDetector::default(),
            log_outage: Outage::new(OutageSubject::component(sink_name)),
            topic: topic.clone(),
            source: connection.source.clone(),
            scheduler: engine.scheduler.clone(),
            roll_scheduler: resources.roll_scheduler.clone(),
            is_replay: engine.is_replay(),
            allows_new_url: engine.options.allows_orphans,
            observer: Box::new(TopicReporter { resources, spout, topic }),
        })
    }

    /// Commits `pending`. With nothing to commit, only does the periodic work of an idle topic.
    pub async fn roll(&mut self, mut pending: Option<PendingCommit>) -> Result<()> {
        if let Some(pending) = &mut pending {
            pending.await_dependencies().await?;
        }
        let Some(mut pending) = pending.filter(|pending| !pending.is_empty()) else {
            return self.roll_idle().await;
        };
        let waiting_topics = pending.take_notifier();

        let commit = self.pre_commit(pending).await?;
        self.check_topic_was_not_recreated().await?;
        self.commit_to_sink(&commit).await?;
        self.log_outage.end();
        self.count_and_queue_offsets(&commit);
        self.publish(&commit).await?;
        if let Some(waiting_topics) = waiting_topics {
            // The waiting topics may have started again meanwhile.
            let _ = waiting_topics.send(());
        }
        self.commit_to_group().await?;
        self.maintain_sink().await?;
        if let Some(sink) = &mut self.sink {
            sink.trim().await;
        }
        Ok(())
    }

    /// Retries the consumer group, and reads what others have appended to the commit log.
    async fn roll_idle(&mut self) -> Result<()> {
        self.commit_to_group().await?;
        if let Some(sink) = &mut self.sink {
            match sink.catch_up().await {
                Ok(()) => self.log_outage.end(),
                // The staged output stays, since the outage may be over before the next commit.
                Err(error) if error.is_unavailable() => self.log_outage.note(&error),
                Err(error) => return Err(error),
            }
        }
        self.maintain_sink().await
    }

    /// The first phase: makes the staged output durable.
    async fn pre_commit(&mut self, pending: PendingCommit) -> Result<ClosedCommit> {
        let commit = pending.close().await?;
        if let (Some(sink), Some(output)) = (&mut self.sink, &commit.output) {
            sink.pre_commit(output).await?;
        }
        Ok(commit)
    }

    /// Offsets that were read from a recreated topic must not be committed as the old topic's.
    async fn check_topic_was_not_recreated(&mut self) -> Result<()> {
        let describe = || self.source.describe(&self.topic);
        match self.scheduler.retry_while_unavailable("checking the topic", describe).await? {
            Some(info) => self.check_topic_id(&info.id),
            None => Ok(()),
        }
    }

    fn check_topic_id(&mut self, reported_id: &str) -> Result<()> {
        let in_log = self.log().and_then(CommitLogState::topic);
        self.group.check_topic_id(reported_id, in_log.as_ref())
    }

    /// The second phase: from here on the output counts, even if the worker dies.
    async fn commit_to_sink(&mut self, commit: &ClosedCommit) -> Result<()> {
        if let (Some(sink), Some(output)) = (&mut self.sink, &commit.output) {
            let receipt = sink.commit(output, &commit.partitions).await?;
            self.observer.observe(CommitEvent::LateRecords(receipt.late_records));
        }
        Ok(())
    }

    /// Counts the records of the commit, and queues their offsets for the consumer group.
    fn count_and_queue_offsets(&mut self, commit: &ClosedCommit) {
        for (&partition, advance) in &commit.partitions {
            self.observer.observe(CommitEvent::Records(&advance.account));
            self.group.queue(partition, advance.to);
        }
    }

    async fn publish(&self, commit: &ClosedCommit) -> Result<()> {
        if let (Some(sink), Some(output)) = (&self.sink, &commit.output) {
            let outputs = &sink.publish(output).await?;
            self.observer
                .observe(CommitEvent::Published { outputs, partitions: &commit.partitions });
        }
        Ok(())
    }

    /// Commits the queued offsets to the consumer group, and trims the logs that they make obsolete.
    /// During an outage of the consumer group, the offsets stay queued.
    pub async fn commit_to_group(&mut self) -> Result<()> {
        let Some(committed) = self.group.commit().await? else { return Ok(()) };
        let mut offsets = BTreeMap::new();
        for (partition, position) in committed {
            self.observer.observe(CommitEvent::GroupOffset { partition, offset: position.offset });
            self.trimmer.trim_changelog(partition, position).await;
            offsets.insert(partition, position.offset);
        }
        self.trimmer.trim_repartition(&offsets).await;
        self.observer.observe(CommitEvent::GroupCommitted(offsets));
        Ok(())
    }

    /// Fails if a seek has moved a partition. Otherwise lets the sink do its follow-up work.
    async fn maintain_sink(&mut self) -> Result<()> {
        let Some(sink) = &mut self.sink else { return Ok(()) };
        self.seeks.check(sink.state().positions())?;
        sink.maintain(&self.seeks.partitions()).await
    }

    /// When the topic has to roll again even with nothing new. `None` if it never has to.
    pub fn next_idle_roll(&self) -> Option<Duration> {
        let pause = if self.group.has_queued() {
            GROUP_RETRY
        } else if self.has_commit_log() {
            SEEK_POLL - self.roll_scheduler.jitter(&self.topic, SEEK_POLL / 3)
        } else {
            return None;
        };
        let sink_interval = self.sink.as_ref().and_then(|sink| sink.maintenance_interval());
        let pause = pause.min(sink_interval.unwrap_or(Duration::MAX));
        Some(self.scheduler.now() + pause)
    }

    /// Checks that the commit log, the stored offsets and the topic that the source reports belong
    /// together, and returns the topic's identity. A new commit log then takes over the stored
    /// offsets. This comes before `partitions` are claimed.
    pub async fn reconcile(
        &mut self,
        stored: &StoredOffsets,
        reported_id: &str,
        partitions: &BTreeSet<i32>,
    ) -> Result<TopicIdentity> {
        if let Some(sink) = &mut self.sink {
            sink.catch_up().await?;
        }
        let identity = stored.identify(self.log(), reported_id);
        let identity = identity.ok_or_else(|| recreated(&self.topic))?;

        let Some(sink) = self.sink.as_mut().filter(|_| !self.is_replay) else {
            return Ok(identity);
        };
        stored.check_known_to(sink.state(), &self.topic, sink.url(), self.allows_new_url)?;
        if stored.is_first_read(sink.state()) {
            sink.check_first_read(&identity).await?;
        }

        // After an update that has added or moved the sink, other workers may still be reading their
        // own partitions with the old settings. Those are adopted only if the log does not know them.
        let to_adopt = |log: &dyn CommitLogState| {
            let mut ahead = stored.ahead_of(log);
            ahead.retain(|partition, _| {
                partitions.contains(partition) || !log.positions().contains_key(partition)
            });
            ahead
        };
        if !to_adopt(sink.state()).is_empty() {
            sink.adopt(&identity.id, &to_adopt).await?;
        }
        Ok(identity)
    }

    /// Becomes the writer of `partitions`, and recovers what earlier writers left. `starts` has the
    /// positions for the partitions that the commit log does not know.
    pub async fn claim(
        &mut self,
        metadata: OffsetMetadata,
        partitions: &BTreeSet<i32>,
        starts: BTreeMap<i32, Position>,
    ) -> Result<ClaimedTopic> {
        let identity = metadata.identity();
        self.group.set_metadata(metadata);
        let Some(sink) = &mut self.sink else {
            return Ok(ClaimedTopic { positions: starts, sink: None });
        };

        let claim = sink.claim(identity.clone(), partitions, starts).await?;
        // Another worker may have claimed first, with the id of another topic of this name.
        let real_id = identity.adopted_id.as_ref().unwrap_or(&identity.id);
        self.group.check_topic_id(real_id, sink.state().topic().as_ref())?;

        // Copied before recovery reads on: only what was true at the claim holds for this writer.
        let positions = sink.state().positions().clone();
        self.seeks = SeekDetector::new(&positions, partitions);
        sink.recover().await?;
        Ok(ClaimedTopic { positions, sink: Some(claim) })
    }

    /// Skips offsets that retention removed before they were read.
    pub async fn record_gap(&mut self, partition: i32, offsets: Range<i64>) -> Result<()> {
        let count = (offsets.end - offsets.start) as u64;
        if let Some(sink) = &mut self.sink {
            sink.record_gap(partition, offsets).await?;
        }
        self.observer.observe(CommitEvent::Gap(count));
        Ok(())
    }

    /// Tells the next reader of `partitions` that no sink has a record after their committed offsets.
    /// If that fails, the next reader only takes the same care as after a crash.
    pub async fn mark_released(&self, partitions: &BTreeSet<i32>) {
        self.scheduler.within(RELEASE_TIMEOUT, self.group.mark_released(partitions)).await;
    }

    /// Forgets partitions. If they are the worker's last, also clears away what dead writers left.
    pub async fn give_up(&mut self, partitions: &BTreeSet<i32>, are_last: bool) {
        self.seeks.forget(partitions);
        self.group.forget(partitions);
        if are_last && let Some(sink) = &mut self.sink {
            sink.clean_up().await;
        }
    }

    /// Queues a position that needs no commit in the sink for the next commit to the consumer group.
    pub fn queue_for_group(&mut self, partition: i32, position: Position) {
        self.group.queue(partition, position);
    }

    pub fn group_offsets(&self) -> &Arc<GroupOffsets> {
        self.group.offsets()
    }

    pub fn has_commit_log(&self) -> bool {
        self.sink.is_some()
    }

    pub fn commit_log_url(&self) -> Option<&str> {
        self.sink.as_ref().map(|sink| sink.url())
    }

    /// The partitions for which the commit log has an offset.
    pub fn known_partitions(&self) -> BTreeSet<i32> {
        self.log().iter().flat_map(|log| log.positions().keys()).copied().collect()
    }

    fn log(&self) -> Option<&dyn CommitLogState> {
        self.sink.as_ref().map(|sink| sink.state())
    }
}

fn sink_topic(engine: &Engine, spout: SpoutId, topic: &Arc<str>) -> SinkTopic {
    SinkTopic {
        name: topic.clone(),
        spout,
        sources: engine.connections.iter().map(|connection| connection.source.clone()).collect(),
        node_names: engine.nodes_and_dead_letters().map(|node| engine.name(node).into()).collect(),
    }
}
