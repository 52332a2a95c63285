//! Starts one claimed partition: loads its state, creates its task, and builds the feed that the
//! source reads into.
//!
//! The coordinator's claim first loads all new partitions, and then starts them together.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::committer::Committer;
use super::session::{PartitionReader, WriterSession};
use super::survey::TopicSurvey;
use super::{CoordinatorEvent, GroupOffsets, TopicCoordinator, offset_was_moved};
use crate::base::{Error, Result};
use crate::engine::key_logs::PartitionSessions;
use crate::engine::partition::{
    LoadedState, PartitionEvent, PartitionHandle, PartitionStart, PartitionTask,
};
use crate::engine::worker::WorkerEvent;
use crate::spi::changelog::ChangelogId;
use crate::spi::feed::{Feed, FeedEvent};
use crate::spi::source::OPEN_END;
use crate::state::changelog::{PartitionChangelog, WholeChain};
use crate::tracking::Position;
use crate::tuple::memory::FeedControl;
use crate::tuple::write_clock::WriteClock;

impl TopicCoordinator {
    /// Loads a partition's state as of its committed position, and returns its task, not yet running.
    pub(super) async fn load_task(
        &self,
        committer: &mut Committer,
        survey: &TopicSurvey,
        partition: i32,
        committed: Position,
    ) -> Result<PartitionTask> {
        let engine = self.engine();
        let log = PartitionChangelog {
            scheduler: engine.scheduler.clone(),
            changelog: self.connection().changelog.clone(),
            topic: self.topic.clone(),
            partition,
            part_size: engine.options.tuning.changelog_part,
        };
        let earliest = survey.earliest[partition as usize];
        let (mut position, chain) = self.find_state(&log, committed, earliest).await?;
        let state = LoadedState::load(engine, self.spout, &log, chain).await?;
        if position.checkpoint.changelog != committed.checkpoint.changelog {
            position.checkpoint.keys = state.key_mark;
        }
        if position != committed && !committer.has_commit_log() {
            committer.queue_for_group(partition, position);
        }

        let id = self.resources.next_task_id.fetch_add(1, Relaxed);
        let executors = &self.resources.executors;
        let executor = executors[id as usize % executors.len()].clone();
        let handle = PartitionHandle::new(id, self.sender.clone(), executor);
        let start = PartitionStart {
            spout: self.spout,
            topic_id: survey.info.id.as_str().into(),
            log,
            position,
            committed_offset: committed.offset,
            end: survey.latest[partition as usize],
        };

        // A replay also has tasks for partitions of which it has no records. They need no dedup.
        let has_no_records = engine.is_replay() && self.end_of(partition) <= position.offset;
        let sessions = if has_no_records {
            PartitionSessions::default()
        } else {
            self.resources.key_logs.sessions(&start).await?
        };
        Ok(PartitionTask::new(engine, handle, start, state, sessions))
    }

    /// Finds the changelog chain of a committed position. If the chain is broken and the topic has no
    /// commit log, returns another position to resume from, whose chain is whole.
    async fn find_state(
        &self,
        log: &PartitionChangelog,
        mut position: Position,
        earliest: i64,
    ) -> Result<(Position, WholeChain)> {
        let engine = self.engine();
        let topic = &self.topic;
        let partition = log.partition;
        if !engine.topology.has_state(self.spout) {
            position.checkpoint.changelog = None;
        } else if position.checkpoint.changelog.is_none() && position.checkpoint.keys.is_none() {
            tracing::info!(
                "{topic}:{partition}: there is no checkpoint, so the state starts empty"
            );
        }
        if position.offset >= earliest
            && let Some(chain) = log.find(position).await?
        {
            return Ok((position, chain));
        }

        // Another worker may have committed and trimmed since the checkpoint was read.
        let check_is_latest = |latest: Option<Position>| match latest {
            Some(latest) if latest.checkpoint != position.checkpoint => {
                Err(offset_was_moved(partition))
            }
            _ => Ok(()),
        };
        if let Some(sink) = engine.two_phase_sink_of(self.spout) {
            // Resuming from any other offset would repeat or lose the sink's output.
            let commit_log = sink.read_log(topic).await?;
            check_is_latest(commit_log.positions().get(&partition).copied())?;
        } else {
            let survey = self.survey().await?;
            check_is_latest(survey.stored.position(partition))?;
            let earliest = survey.earliest[partition as usize];
            if let Some((mut fallback, chain)) = log.find_first(earliest).await? {
                fallback.checkpoint.seeks = position.checkpoint.seeks;
                let offset = fallback.offset;
                tracing::warn!(
                    "{topic}:{partition}: the changelog lacks the state of the checkpoint; resuming from {offset}"
                );
                return Ok((fallback, chain));
            }
        }
        let changelog = ChangelogId::State { topic: topic.clone() };
        Err(log.lost_messages_error(&changelog.topic_name(&engine.topology.name)))
    }

    /// Runs a loaded task on its executor, and returns the feed for the source to read into.
    pub(super) fn start_task(
        &self,
        session: &mut WriterSession,
        group: &Arc<GroupOffsets>,
        survey: &TopicSurvey,
        partition: i32,
        mut task: PartitionTask,
    ) -> Feed {
        let engine = self.engine();
        let position = task.position();
        self.quarantine_suspects(&mut task, group, partition);
        engine.partition_tasks.lock().insert(task.id(), (group.clone(), partition));
        engine.worker.send(WorkerEvent::Opened { topic: self.topic.to_string(), partition });

        let until = self.end_of(partition);
        let control = FeedControl::new(&self.resources.tuple_memory, position.offset);
        if let Some(rate_limiter) = &self.resources.rate_limiter
            && !self.is_repartition()
        {
            control.limit_by(rate_limiter, engine.options.rank(&self.topic));
        }
        let handle = task.open(control.clone(), until);
        let reader = PartitionReader {
            task: handle.clone(),
            feed: control.clone(),
            settled: position,
            until,
            is_drained: false,
            group: group.clone(),
            engine: engine.clone(),
        };
        session.readers.insert(partition, reader);

        // In a repartition's topic, records of many partitions interleave, and their times differ.
        let first_unread =
            if self.is_repartition() { OPEN_END } else { survey.first_unread(partition, position) };
        let write_clock = WriteClock::new(position.checkpoint.write_timestamp, first_unread);
        Feed {
            topic: self.topic.clone(),
            partition,
            control,
            until,
            write_clock: write_clock.shifted_by(survey.last_rewrite),
            origin_decoder: engine.topology.origin_decoder(self.spout),
            deliver: Box::new(self.feed_listener(handle, partition)),
        }
    }

    /// Has the task reject the records that have ended the process too often, without running them.
    fn quarantine_suspects(&self, task: &mut PartitionTask, group: &GroupOffsets, partition: i32) {
        let suspects =
            group.edit_suspects(partition, |suspects| suspects.clone()).unwrap_or_default();
        for (offset, component, why) in suspects.poison_records() {
            tracing::warn!(
                "{}:{partition}:{offset} will be rejected without a call to `{component}`: {why}",
                self.topic
            );
            if let Some(node) = self.engine().topology.find(component) {
                task.quarantine(node, offset, Error::reject(why));
            }
        }
    }

    /// Returns the callback that passes on what the source reads.
    fn feed_listener(
        &self,
        task: PartitionHandle,
        partition: i32,
    ) -> impl Fn(FeedEvent) + Send + Sync + use<> {
        let topic = self.topic.clone();
        let worker = self.engine().worker.clone();
        move |event| match event {
            FeedEvent::Block(block) => task.send(PartitionEvent::Block(block)),
            FeedEvent::Ended(offset) => {
                task.send(PartitionEvent::End);
                worker.send(WorkerEvent::Ended { topic: topic.to_string(), partition, offset });
            }
            FeedEvent::OutOfRange => {
                task.coordinator.send(CoordinatorEvent::Interrupted(task.id, None));
            }
            FeedEvent::Broken(error) => {
                task.coordinator.send(CoordinatorEvent::Interrupted(task.id, Some(error)));
            }
        }
    }
}
