//! Claims a topic's assigned partitions, at the start of a writer session, after each rebalance, and
//! after a partition's feed was interrupted. `TopicCoordinator::run_session` calls this.
//!
//! A **claim** makes this worker the only one whose commits a two-phase sink accepts for those
//! partitions. Without such a sink the other steps still run, but nothing fences an earlier worker's
//! output. The steps are: read the topic's offsets, claim and recover in the sink if there is one,
//! check each offset against the topic, commit those offsets to the consumer group, load state, and
//! only then read.

use std::collections::BTreeMap;

use super::committer::{ClaimedTopic, Committer};
use super::session::{PartitionReader, WriterSession};
use super::start_offsets::{ResumeCheck, TopicOffsets};
use super::{TopicCoordinator, offset_was_moved};
use crate::base::scheduler::rule::SafetyRule;
use crate::base::{Error, Result};
use crate::engine::OffsetMetadata;
use crate::spi::changelog::ChangelogId;
use crate::spi::source::{OPEN_END, Source};
use crate::topology::{SpoutId, Topology};
use crate::tracking::Position;

impl TopicCoordinator {
    /// Claims all assigned partitions, and starts to read those that have no task yet.
    /// No roll is running, and the pending commit is empty.
    pub(super) async fn claim(&mut self, session: &mut WriterSession) -> Result<()> {
        let Some(committer) = &mut session.committer else { return Ok(()) };
        self.engine().topology.check_taken(self.spout, &self.topic).map_err(Error::fatal)?;
        if !self.engine().is_replay() {
            let source = &*self.connection().source;
            check_is_only_worker(&self.engine().topology, self.spout, source).await?;
        }

        let mut offsets = TopicOffsets::read(self.engine(), self.spout, &self.topic).await?;
        self.tell_sinks_of_topics(offsets.info.partitions).await?;
        let claimed = self.claim_partitions(committer, &mut offsets).await?;
        if let Some(sink_claim) = claimed.sink {
            let is_topic_shared = self.assigned.len() < offsets.info.partitions as usize;
            session.pending.begin_transaction(sink_claim, is_topic_shared);
        }

        let to_start = self
            .partitions_to_start(committer, &offsets, &claimed.positions, &session.readers)
            .await?;
        committer.commit_to_group().await?;

        let mut tasks = Vec::new();
        for (partition, position) in to_start {
            match self.load_task(committer, &offsets, partition, position).await {
                Ok(task) => tasks.push((partition, task)),
                Err(error) => self.stop_unless_outage(partition, error)?,
            }
        }
        session.next_idle_roll = committer.next_idle_roll();

        // Every partition gets its share of memory before any of them is read.
        let group = committer.group_offsets().clone();
        let mut feeds = Vec::new();
        for (partition, task) in tasks {
            feeds.push(self.start_task(session, &group, &offsets, partition, task));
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

    /// Tells the sinks that choose a table by topic about all topics of the spout, since another
    /// worker may be the only reader of a topic that would share this topic's table.
    async fn tell_sinks_of_topics(&self, partitions: i32) -> Result<()> {
        let topology = &self.engine().topology;
        if !topology.has_topic_tables() {
            return Ok(());
        }
        for topic in self.connection().source.topics().await? {
            topology.add_topic_to_tables(self.spout, &topic).map_err(Error::fatal)?;
        }
        for (_, tables) in topology.tables_taking(self.spout, &self.topic) {
            tables.set_partitions(&self.topic, partitions);
        }
        Ok(())
    }

    /// Prepares the topic's internal logs, and makes the claim. Replaces the topic id in `offsets` with
    /// the id under which the topic was first read.
    async fn claim_partitions(
        &self,
        committer: &mut Committer,
        offsets: &mut TopicOffsets,
    ) -> Result<ClaimedTopic> {
        let topology = &self.engine().topology;
        let identity =
            committer.reconcile(&offsets.stored, &offsets.info.id, &self.assigned).await?;
        offsets.info.id.clone_from(&identity.id);

        let known = committer.known_partitions();
        let first_partitions = offsets.first_partitions(&known);
        let (_, spout) = &topology.spouts[self.spout];
        let source = &*self.connection().source;
        let starts = offsets.start_positions(source, &self.topic, spout.start, &known).await?;

        let partitions = offsets.info.partitions;
        if topology.has_changelog(self.spout) {
            let changelog = ChangelogId::State { topic: self.topic.clone() };
            self.connection().changelog.prepare(&changelog, partitions).await?;
        }
        self.resources.key_logs.prepare(self.spout, &self.topic, partitions).await?;

        let log_url = committer.commit_log_url();
        let metadata = OffsetMetadata::new(&topology.name, &identity, first_partitions, log_url);
        committer.claim(metadata, &self.assigned, starts).await
    }

    /// Returns the assigned partitions that need a task, each with the position to read from. Fails
    /// if a partition that is being read is not where the two-phase sink's commit log has it.
    async fn partitions_to_start(
        &mut self,
        committer: &mut Committer,
        offsets: &TopicOffsets,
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
            let refused_offset = self.out_of_range.remove(&partition);
            let check = self.resume_check(offsets);
            match check.resume_position(committer, partition, committed, refused_offset).await {
                Ok(position) => to_start.push((partition, position)),
                Err(error) => self.stop_unless_outage(partition, error)?,
            }
        }
        Ok(to_start)
    }

    fn resume_check<'a>(&'a self, offsets: &'a TopicOffsets) -> ResumeCheck<'a> {
        let engine = self.engine();
        let (_, spout) = &engine.topology.spouts[self.spout];
        ResumeCheck {
            topic: &self.topic,
            source: &*self.connection().source,
            offsets,
            on_gap: spout.on_gap,
            is_repartition: self.is_repartition(),
            writer_info: &engine.options.writer_info,
        }
    }

    /// An outage ends the whole writer session. Any other error stops only its own partition.
    fn stop_unless_outage(&mut self, partition: i32, error: Error) -> Result<()> {
        if error.is_unavailable() {
            return Err(error);
        }
        self.stop_partitions([partition].into(), &error);
        Ok(())
    }

    /// With `--until-end`, reports how many offsets are left, for the progress bar. The records in a
    /// live repartition's topic have already been counted as input.
    fn report_backlog(&self, session: &WriterSession) {
        let is_input = !self.is_repartition() || self.engine().is_replay();
        if self.resources.ends.is_some() && is_input {
            let bounded = session.readers.values().filter(|reader| reader.until != OPEN_END);
            let left = bounded.map(|reader| (reader.until - reader.feed.position()).max(0) as u64);
            self.engine().progress.note_initial_backlog(&self.topic, left.sum());
        }
    }
}

/// Fails if the topology must see all partitions, and another worker is in the consumer group.
/// Each worker checks that before it joins, but two that start at the same moment both pass.
async fn check_is_only_worker(
    topology: &Topology,
    spout: SpoutId,
    source: &dyn Source,
) -> Result<()> {
    let Some(why) = topology.needs_one_worker() else { return Ok(()) };

    // Each of a worker's spouts is a member of its own.
    let (_, own_spout) = &topology.spouts[spout];
    let group = own_spout.connector.group().unwrap_or(&topology.name);
    let connectors = topology.spouts.iter().map(|(_, spout)| &spout.connector);
    let own_members = connectors
        .filter(|connector| !connector.is_user_code())
        .filter(|connector| connector.group().unwrap_or(&topology.name) == group)
        .count();
    if source.members(None).await? > own_members {
        return Err(Error::unavailable(format!(
            "another worker is in the group, and {why}. Stop all but one"
        )));
    }
    Ok(())
}
