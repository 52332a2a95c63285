//! Starts one claimed partition: loads its state, creates its task, and builds the feed that the
//! source reads into.
//!
//! The coordinator's claim first loads all new partitions, and then starts them together. A task's
//! state always belongs to the offset that it reads from. Without a two-phase sink's commit log, that
//! offset may differ from the committed offset: see `find_state`.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::committer::Committer;
use super::find_state::find_state;
use super::session::{PartitionReader, WriterSession};
use super::start_offsets::TopicOffsets;
use super::{CoordinatorEvent, GroupOffsets, TopicCoordinator};
use crate::base::scheduler::Sender;
use crate::base::{Error, Result};
use crate::engine::key_logs::PartitionSessions;
use crate::engine::partition::{
    LoadedState, PartitionEvent, PartitionHandle, PartitionStart, PartitionTask,
};
use crate::engine::worker::WorkerEvent;
use crate::spi::feed::{Feed, FeedEvent};
use crate::spi::source::OPEN_END;
use crate::state::changelog::PartitionChangelog;
use crate::topology::Topology;
use crate::tracking::Position;
use crate::tuple::memory::FeedControl;
use crate::tuple::write_clock::WriteClock;

impl TopicCoordinator {
    /// Loads a partition's state as of its committed position, and returns its task, not yet running.
    pub(super) async fn load_task(
        &self,
        committer: &mut Committer,
        offsets: &TopicOffsets,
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
        let earliest = offsets.earliest[partition as usize];
        let (mut position, chain) =
            find_state(engine, self.spout, &log, committed, earliest).await?;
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
            topic_id: offsets.info.id.as_str().into(),
            log,
            position,
            committed_offset: committed.offset,
            end: offsets.latest[partition as usize],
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

    /// Runs a loaded task on its executor, and returns the feed for the source to read into.
    pub(super) fn start_task(
        &self,
        session: &mut WriterSession,
        group: &Arc<GroupOffsets>,
        offsets: &TopicOffsets,
        partition: i32,
        mut task: PartitionTask,
    ) -> Feed {
        let engine = self.engine();
        let position = task.position();
        quarantine_suspects(&engine.topology, &mut task, group, partition);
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
        let first_unread = if self.is_repartition() {
            OPEN_END
        } else {
            offsets.first_unread(partition, position)
        };
        let write_clock = WriteClock::new(position.checkpoint.write_timestamp, first_unread);
        let format =
            engine.topology.rules.format_of(&self.topic).filter(|_| !self.is_repartition());
        Feed {
            topic: self.topic.clone(),
            partition,
            control,
            until,
            write_clock: write_clock.shifted_by(offsets.last_rewrite),
            origin_decoder: engine.topology.origin_decoder(self.spout),
            tombstone_test: format.and_then(|format| format.tombstone_test),
            deliver: Box::new(feed_listener(
                engine.worker.clone(),
                handle,
                self.topic.clone(),
                partition,
            )),
        }
    }
}

/// Has the task reject the records that have ended the process too often, without running them.
fn quarantine_suspects(
    topology: &Topology,
    task: &mut PartitionTask,
    group: &GroupOffsets,
    partition: i32,
) {
    let suspects = group.edit_suspects(partition, |suspects| suspects.clone()).unwrap_or_default();
    for (offset, component, why) in suspects.poison_records() {
        tracing::warn!(
            "{}:{partition}:{offset} will be rejected without a call to `{component}`: {why}",
            group.topic
        );
        if let Some(node) = topology.find(component) {
            task.quarantine(node, offset, Error::reject(why));
        }
    }
}

/// Returns the callback that passes on what the source reads.
fn feed_listener(
    worker: Sender<WorkerEvent>,
    task: PartitionHandle,
    topic: Arc<str>,
    partition: i32,
) -> impl Fn(FeedEvent) + Send + Sync {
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
