//! Claims a topic's assigned partitions, at the start of a writer session and after each rebalance.
//!
//! The steps are: survey the topic, claim and recover in the two-phase sink, check each offset against
//! the log, commit those offsets to the consumer group, load state, and only then read.

use std::collections::BTreeMap;

use super::committer::{ClaimedTopic, Committer};
use super::session::{PartitionReader, WriterSession};
use super::survey::TopicSurvey;
use super::{TopicCoordinator, offset_was_moved};
use crate::base::scheduler::rule::SafetyRule;
use crate::base::{Error, Result};
use crate::engine::OffsetMetadata;
use crate::spi::changelog::ChangelogId;
use crate::spi::source::OPEN_END;
use crate::tracking::Position;

impl TopicCoordinator {
    /// Claims all assigned partitions, and starts to read those that have no task yet.
    /// No roll is running, and the pending commit is empty.
    pub(super) async fn claim(&mut self, session: &mut WriterSession) -> Result<()> {
        let Some(committer) = &mut session.committer else { return Ok(()) };
        self.engine().topology.check_taken(self.spout, &self.topic).map_err(Error::fatal)?;
        self.check_is_only_worker().await?;

        let mut survey = self.survey().await?;
        let claimed = self.claim_partitions(committer, &mut survey).await?;
        if let Some(sink_claim) = claimed.sink {
            let is_topic_shared = self.assigned.len() < survey.info.partitions as usize;
            session.pending.begin_transaction(sink_claim, is_topic_shared);
        }

        let to_start = self
            .partitions_to_start(committer, &survey, &claimed.positions, &session.readers)
            .await?;
        committer.commit_to_group().await?;

        let mut tasks = Vec::new();
        for (partition, position) in to_start {
            match self.load_task(committer, &survey, partition, position).await {
                Ok(task) => tasks.push((partition, task)),
                Err(error) => self.stop_unless_outage(partition, error)?,
            }
        }
        session.next_idle_roll = committer.next_idle_roll();

        // Every partition gets its share of memory before any of them is read.
        let group = committer.group_offsets().clone();
        let mut feeds = Vec::new();
        for (partition, task) in tasks {
            feeds.push(self.start_task(session, &group, &survey, partition, task));
        }
        for feed in feeds {
            self.connection().source.read(feed);
        }

        self.report_backlog(session);
        // A claim can succeed while every write fails. After repeated failures, only a commit shows
        // that the outage is over.
        if self.failures <= 1 {
            self.outage.end();
        } else {
            self.outage.clear_cause();
        }
        tracing::info!("reading `{}`, partitions {:?}", self.topic, session.readers.keys());
        Ok(())
    }

    /// Prepares the topic's internal logs, and makes the claim. Replaces the survey's topic id with
    /// the id under which the topic was first read.
    async fn claim_partitions(
        &self,
        committer: &mut Committer,
        survey: &mut TopicSurvey,
    ) -> Result<ClaimedTopic> {
        let topology = &self.engine().topology;
        let identity = committer.reconcile(&survey.stored, &survey.info.id, &self.assigned).await?;
        survey.info.id.clone_from(&identity.id);

        let known = committer.known_partitions();
        let first_partitions = survey.first_partitions(&known);
        let starts = self.start_positions(survey, &known, first_partitions).await?;

        let partitions = survey.info.partitions;
        if topology.has_changelog(self.spout) {
            let changelog = ChangelogId::State { topic: self.topic.clone() };
            self.connection().changelog.prepare(&changelog, partitions).await?;
        }
        self.resources.key_logs.prepare(self.spout, &self.topic, partitions).await?;

        let log_url = committer.commit_log_url();
        let metadata = OffsetMetadata::new(&topology.name, &identity, first_partitions, log_url);
        committer.claim(metadata, &self.assigned, starts).await
    }

    /// Returns the assigned partitions that need a task, each with the position to read from.
    /// Fails if a partition that is being read is not where the commit log has it.
    async fn partitions_to_start(
        &mut self,
        committer: &mut Committer,
        survey: &TopicSurvey,
        positions: &BTreeMap<i32, Position>,
        readers: &BTreeMap<i32, PartitionReader>,
    ) -> Result<Vec<(i32, Position)>> {
        let mut to_start = Vec::new();
        for partition in &self.assigned - &self.stopped {
            let Some(&committed) = positions.get(&partition) else {
                let why = format!("the source does not show partition {partition} yet");
                return Err(Error::unavailable(why));
            };
            if let Some(reader) = readers.get(&partition) {
                let has_moved = reader.settled.offset != committed.offset
                    || reader.settled.checkpoint.seeks != committed.checkpoint.seeks;
                if committer.has_commit_log() && has_moved && SafetyRule::From.holds() {
                    return Err(offset_was_moved(partition));
                }
                continue;
            }
            match self.resume_position(committer, survey, partition, committed).await {
                Ok(position) => to_start.push((partition, position)),
                Err(error) => self.stop_unless_outage(partition, error)?,
            }
        }
        Ok(to_start)
    }

    /// An outage ends the whole session. Any other error stops only its own partition.
    fn stop_unless_outage(&mut self, partition: i32, error: Error) -> Result<()> {
        if error.is_unavailable() {
            return Err(error);
        }
        self.stop_partitions([partition].into(), &error);
        Ok(())
    }

    /// Fails if the topology must see all partitions, and another worker is in the consumer group.
    /// Each worker checks that before it joins, but two that start at the same moment both pass.
    async fn check_is_only_worker(&self) -> Result<()> {
        let engine = self.engine();
        let topology = &engine.topology;
        let Some(why) = topology.needs_one_worker().filter(|_| !engine.is_replay()) else {
            return Ok(());
        };

        // Each of a worker's spouts is a member of its own.
        let (_, own_spout) = &topology.spouts[self.spout];
        let group = own_spout.connector.group().unwrap_or(&topology.name);
        let connectors = topology.spouts.iter().map(|(_, spout)| &spout.connector);
        let own_members = connectors
            .filter(|connector| !connector.is_user_code())
            .filter(|connector| connector.group().unwrap_or(&topology.name) == group)
            .count();
        if self.connection().source.members(None).await? > own_members {
            return Err(Error::unavailable(format!(
                "another worker is in the group, and {why}. Stop all but one"
            )));
        }
        Ok(())
    }

    /// With `--until-end`, reports how many offsets are left, for the progress bar. The records in a
    /// live repartition's topic have already been counted as input.
    fn report_backlog(&self, session: &WriterSession) {
        let is_input = !self.is_repartition() || self.engine().is_replay();
        if self.resources.ends.is_some() && is_input {
            let bounded = session.readers.values().filter(|reader| reader.until != OPEN_END);
            let left = bounded.map(|reader| (reader.until - reader.feed.position()).max(0) as u64);
            self.engine().progress.set_backlog(&self.topic, left.sum());
        }
    }
}
