//! Whenever the assignment changes: claim, publish what is left staged, tell the group, load
//! state, and read from there.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::commit::Committer;
use super::survey::Survey;
use super::{CoordinatorEvent, GroupOffsets, PartitionReader, TopicCoordinator, WriterSession};
use crate::base::scheduler::rule::SafetyRule;
use crate::base::{Error, Result};
use crate::engine::key_logs::PartitionSessions;
use crate::engine::partition::{
    LoadedState, PartitionEvent, PartitionHandle, PartitionStart, PartitionTask,
};
use crate::engine::{Engine, OffsetMetadata, worker};
use crate::lake::writer::pending_commit::PendingCommit;
use crate::spi::changelog::ChangelogId;
use crate::spi::feed::{Feed, FeedEvent};
use crate::spi::source::OPEN_END;
use crate::state::changelog::{PartitionLog, WholeChain};
use crate::tracking::Position;
use crate::tuple::memory::FeedControl;
use crate::tuple::write_clock::WriteClock;

impl TopicCoordinator {
    pub(super) async fn begin_tenure(&mut self) -> Result<WriterSession> {
        self.connection().source.abandon().await;
        let member = self.commons.rota.join();
        let committer =
            Committer::open(self.commons.clone(), self.spout, self.name.clone()).await?;
        if let Some(tables) = committer.tables() {
            tables.load().await?;
        }
        Ok(WriterSession {
            committer: Some(committer),
            rolling: None,
            recommit: None,
            is_committing: false,
            cut: PendingCommit::new(self.commons.clone(), self.name.clone()),
            readers: BTreeMap::new(),
            _member: member,
        })
    }

    /// Claims all assigned partitions, and starts to read those that have no lane yet.
    /// No roll is going on, and no file is open.
    pub(super) async fn claim(&mut self, tenure: &mut WriterSession) -> Result<()> {
        let Some(committer) = &mut tenure.committer else { return Ok(()) };
        let engine = self.engine().clone();
        engine.topology.check_taken(self.spout, &self.name).map_err(Error::fatal)?;
        self.check_is_only_worker().await?;
        let mut survey = self.survey().await?;
        let identity = committer.reconcile(&survey.stored, &survey.info.id, &self.assigned).await?;
        survey.info.id.clone_from(&identity.id);
        let known = committer.known_partitions();
        let first_partitions = Self::first_partitions(&survey, &known);
        let starts = self.starts(&survey, &known, first_partitions).await?;
        if engine.topology.has_changelog(self.spout) {
            let changelog = ChangelogId::State { topic: self.name.clone() };
            self.connection().changelog.prepare(&changelog, survey.info.partitions).await?;
        }
        self.commons.key_logs.prepare(self.spout, &self.name, survey.info.partitions).await?;
        let mark = OffsetMetadata::new(
            &engine.topology.name,
            &identity,
            first_partitions,
            committer.ledger_url(),
        );
        let positions = committer.claim(mark, &self.assigned, starts).await?;
        tenure
            .cut
            .set_writer(committer.writer(), self.assigned.len() < survey.info.partitions as usize);

        let place = |position: Position| (position.offset, position.checkpoint.seeks);
        let mut opening = Vec::new();
        for partition in &self.assigned - &self.stopped {
            let position = positions.get(&partition).copied().ok_or_else(|| {
                Error::unavailable(format!("the source does not show partition {partition} yet"))
            })?;
            match tenure.readers.get(&partition) {
                Some(reader)
                    if committer.has_ledger()
                        && place(reader.position) != place(position)
                        && SafetyRule::From.holds() =>
                {
                    return Err(Error::unavailable(format!("partition {partition} was moved on")));
                }
                Some(_) => {}
                None => match self.admit(committer, &survey, partition, position).await {
                    Ok(position) => opening.push((partition, position)),
                    Err(error) if error.is_unavailable() => return Err(error),
                    Err(error) => self.stop([partition].into(), &error),
                },
            }
        }

        committer.tell_group().await?;

        let mut tasks = Vec::new();
        for (partition, position) in opening {
            match self.load_task(committer, &survey, partition, position).await {
                Ok(task) => tasks.push((partition, task)),
                Err(error) if error.is_unavailable() => return Err(error),
                Err(error) => self.stop([partition].into(), &error),
            }
        }
        tenure.recommit = committer.next_round();
        // Every partition has its share of memory before any is read.
        let group = committer.group.clone();
        let feeds: Vec<_> = tasks
            .into_iter()
            .map(|(p, task)| self.open_task(tenure, &group, &survey, p, task))
            .collect();
        feeds.into_iter().for_each(|feed| self.connection().source.read(feed));
        self.note_backlog(tenure);
        // A claim can succeed while every write fails. Only a commit shows that all is well.
        if self.failures <= 1 {
            self.outage.end()
        } else {
            self.outage.clear_cause()
        }
        tracing::info!("reading `{}`, partitions {:?}", self.name, tenure.readers.keys());
        Ok(())
    }

    /// For a topology that must see all partitions. Workers that start at the same moment have each
    /// found the group empty.
    async fn check_is_only_worker(&self) -> Result<()> {
        let Engine { topology, options, .. } = &**self.engine();
        let Some(why) = topology.needs_one_worker().filter(|_| options.replay.is_none()) else {
            return Ok(());
        };
        // Each of a worker's spouts is a member of its own.
        let group = topology.spouts[self.spout].1.connector.group().unwrap_or(&topology.name);
        let connectors = topology.spouts.iter().map(|(_, spout)| &spout.connector);
        let own_members = connectors
            .filter(|other| {
                !other.is_user_code() && other.group().unwrap_or(&topology.name) == group
            })
            .count();
        match self.connection().source.members(None).await? > own_members {
            true => Err(Error::unavailable(format!(
                "another worker is in the group, and {why}. Stop all but one"
            ))),
            false => Ok(()),
        }
    }

    fn note_backlog(&self, tenure: &WriterSession) {
        if self.commons.ends.is_some()
            && (!self.is_repartition() || self.engine().options.replay.is_some())
        {
            let left = tenure
                .readers
                .values()
                .filter(|r| r.until != OPEN_END)
                .map(|r| (r.until - r.gate.position()).max(0) as u64);
            self.engine().progress.set_backlog(&self.name, left.sum());
        }
    }

    async fn load_task(
        &self,
        committer: &mut Committer,
        survey: &Survey,
        partition: i32,
        committed: Position,
    ) -> Result<PartitionTask> {
        let engine = self.engine();
        let log = PartitionLog {
            scheduler: engine.scheduler.clone(),
            changelog: self.connection().changelog.clone(),
            topic: self.name.clone(),
            partition,
            part_size: engine.options.tuning.changelog_part,
        };
        let (mut position, chain) = self
            .find_state(
                &log,
                committed,
                survey.earliest[partition as usize],
                committer.has_ledger(),
            )
            .await?;
        let state = LoadedState::load(engine, self.spout, &log, chain).await?;
        if position.checkpoint.changelog != committed.checkpoint.changelog {
            position.checkpoint.keys = state.key_mark;
        }
        if position != committed && !committer.has_ledger() {
            committer.owe_group(partition, position);
        }
        let id = self.commons.next_task_id.fetch_add(1, Relaxed);
        let executors = &self.commons.executors;
        let link = PartitionHandle::new(
            id,
            self.sender.clone(),
            executors[id as usize % executors.len()].clone(),
        );
        let topic_id: Arc<str> = survey.info.id.as_str().into();
        let start = PartitionStart {
            spout: self.spout,
            topic_id,
            log,
            position,
            committed_offset: committed.offset,
            end: survey.latest[partition as usize],
        };
        // A replay has lanes for partitions of which it has no records.
        let is_unused =
            engine.options.replay.is_some() && self.end_of(partition) <= position.offset;
        let sessions = match is_unused {
            true => PartitionSessions::default(),
            false => self.commons.key_logs.sessions(&start).await?,
        };
        Ok(PartitionTask::new(engine, link, start, state, sessions))
    }

    fn open_task(
        &self,
        tenure: &mut WriterSession,
        group: &Arc<GroupOffsets>,
        survey: &Survey,
        partition: i32,
        mut task: PartitionTask,
    ) -> Feed {
        let position = task.position();
        let engine = self.engine().clone();
        let suspects =
            group.edit_suspects(partition, |suspects| suspects.clone()).unwrap_or_default();
        for (offset, component, why) in suspects.condemned() {
            tracing::warn!("{}:{partition}:{offset} is kept from `{component}`: {why}", self.name);
            if let Some(node) = engine.topology.find(component) {
                task.quarantine(node, offset, Error::reject(why));
            }
        }
        engine.partition_tasks.lock().insert(task.id(), (group.clone(), partition));
        engine.worker.send(worker::WorkerEvent::Opened { topic: self.name.to_string(), partition });
        let until = self.end_of(partition);
        let gate = FeedControl::new(&self.commons.tuple_memory, position.offset);
        if let Some(valve) = self.commons.valve.as_ref().filter(|_| !self.is_repartition()) {
            gate.limit_by(valve, engine.options.rank(&self.name));
        }
        let link = task.open(gate.clone(), until);
        let task = link.clone();
        let name = self.name.clone();
        let worker = self.engine().worker.clone();
        tenure.readers.insert(
            partition,
            PartitionReader {
                link,
                gate: gate.clone(),
                position,
                until,
                is_drained: false,
                group: group.clone(),
                engine,
            },
        );
        // In a repartition's topic, records of many partitions interleave, and their times differ.
        let first_unread =
            if self.is_repartition() { OPEN_END } else { survey.first_unread(partition, position) };
        Feed {
            topic: self.name.clone(),
            partition,
            control: gate,
            until,
            write_clock: WriteClock::new(position.checkpoint.write_timestamp, first_unread)
                .shifted_by(survey.last_rewrite),
            origin_decoder: self.engine().topology.origin_decoder(self.spout),

            deliver: Box::new(move |reading| match reading {
                FeedEvent::Block(block) => task.send(PartitionEvent::Block(block)),
                FeedEvent::Ended(offset) => {
                    task.send(PartitionEvent::End);
                    worker.send(worker::WorkerEvent::Ended {
                        topic: name.to_string(),
                        partition,
                        offset,
                    });
                }
                FeedEvent::OutOfRange => {
                    task.coordinator.send(CoordinatorEvent::Interrupted(task.id, None))
                }
                FeedEvent::Broken(error) => {
                    task.coordinator.send(CoordinatorEvent::Interrupted(task.id, Some(error)))
                }
            }),
        }
    }

    /// Finds the chain of a committed position. If that is broken, gives an earlier position where it may.
    async fn find_state(
        &self,
        log: &PartitionLog,
        mut position: Position,
        earliest: i64,
        has_ledger: bool,
    ) -> Result<(Position, WholeChain)> {
        let engine = self.engine();
        let name = &self.name;
        let partition = log.partition;
        if !engine.topology.has_state(self.spout) {
            position.checkpoint.changelog = None;
        } else if position.checkpoint.changelog.is_none() && position.checkpoint.keys.is_none() {
            tracing::info!("{name}:{partition}: no checkpoint, so its state starts empty");
        }
        if position.offset >= earliest
            && let Some(chain) = log.find(position).await?
        {
            return Ok((position, chain));
        }
        // Another worker may have committed and trimmed since the checkpoint was read.
        let survey = if has_ledger { None } else { Some(self.survey().await?) };
        let present = match &survey {
            Some(survey) => survey.stored.position(partition),
            None => Committer::open(self.commons.clone(), self.spout, name.clone())
                .await?
                .position(partition),
        };
        if present.is_some_and(|present| present.checkpoint != position.checkpoint) {
            return Err(Error::unavailable(format!("partition {partition} was moved on")));
        }
        let seeks = position.checkpoint.seeks;
        if let Some(survey) = survey
            && let Some((mut position, chain)) =
                log.find_first(survey.earliest[partition as usize]).await?
        {
            position.checkpoint.seeks = seeks;
            let offset = position.offset;
            tracing::warn!("{name}:{partition}: its checkpoint is broken; resuming from {offset}");
            return Ok((position, chain));
        }
        let changelog =
            ChangelogId::State { topic: name.clone() }.topic_name(&engine.topology.name);
        Err(log.lost_messages(&changelog))
    }
}
