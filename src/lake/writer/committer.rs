//! The lake's [`SinkCommitter`]: it commits the files of one topic to that topic's ledger.
//!
//! The engine's committer calls the steps in order. Each step here only joins the parts that do the
//! work: the ledger writer, the builder of commit entries, the watermarks and the followers.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use super::columns::TopicTables;
use super::commit_entry::CommitEntryBuilder;
use super::transaction::{ClosedFiles, FileTransaction};
use super::watermarks::Watermarks;
use super::{LakeTopic, LedgerWriter};
use crate::base::Result;
use crate::lake::followers::{self, LedgerFollower};
use crate::lake::ledger::{CommitEntry, FileRecord, LedgerState};
use crate::lake::recovery::check_not_written_by_another;
use crate::spi::source::TopicIdentity;
use crate::spi::two_phase::{
    CommitLogState, CommitReceipt, Committable, PartitionAdvance, PublishedOutput, SelectPositions,
    SinkClaim, SinkCommitter,
};
use crate::tracking::Position;

/// Commits one topic, for as long as the engine's writer session lasts.
pub(super) struct LakeCommitter {
    topic: LakeTopic,
    writer: LedgerWriter,
    entry_builder: CommitEntryBuilder,
    /// Set if a sink of the topic writes `_SUCCESS`.
    watermarks: Option<Watermarks>,
    followers: Vec<Box<dyn LedgerFollower>>,
}

impl LakeCommitter {
    /// Reads the topic's ledger, and the columns of its tables.
    pub async fn open(topic: LakeTopic, node_names: Vec<Arc<str>>) -> Result<Self> {
        let lake = &topic.lake;
        let ledger = lake.open_ledger(lake.layout(&topic.name)).await?;
        TopicTables(&topic).load().await?;

        let is_replay = lake.replay_name.is_some();
        let scheduler = lake.scheduler.clone();
        let writer_info = lake.writer_info.clone();
        Ok(Self {
            writer: LedgerWriter::new(ledger, scheduler, &topic.name, writer_info, is_replay),
            entry_builder: CommitEntryBuilder { node_names },
            watermarks: topic.has_marking_sink().then(|| Watermarks::new(topic.clone())),
            followers: followers::for_topic(&topic),
            topic,
        })
    }

    /// Advances the watermarks of partitions that have no new records, with an empty commit.
    async fn commit_idle_watermarks(&mut self, claimed: &BTreeSet<i32>) -> Result<()> {
        let Some(watermarks) = &self.watermarks else { return Ok(()) };
        let partitions = watermarks.for_idle_partitions(self.writer.state(), claimed).await;
        if !partitions.is_empty() {
            let commit = CommitEntry { partitions, ..self.writer.empty_commit() };
            self.writer.append_commit(commit).await?;
            self.trim().await;
        }
        Ok(())
    }
}

#[async_trait]
impl SinkCommitter for LakeCommitter {
    fn url(&self) -> &str {
        &self.topic.lake.stores.home
    }

    fn state(&self) -> &dyn CommitLogState {
        self.writer.state()
    }

    async fn catch_up(&mut self) -> Result<()> {
        self.writer.ledger_mut().catch_up().await
    }

    async fn check_first_read(&self, identity: &TopicIdentity) -> Result<()> {
        let LakeTopic { lake, name, .. } = &self.topic;
        check_not_written_by_another(&lake.catalog, &lake.stores.open, name, identity).await
    }

    async fn adopt(&mut self, topic_id: &str, select: &SelectPositions<'_>) -> Result<()> {
        self.writer.adopt(topic_id, select).await
    }

    async fn claim(
        &mut self,
        identity: TopicIdentity,
        partitions: &BTreeSet<i32>,
        starts: BTreeMap<i32, Position>,
    ) -> Result<SinkClaim> {
        let writer = self.writer.claim(identity, partitions, starts).await?;
        let writer_id = writer.id.clone();
        let LakeTopic { lake, name, .. } = &self.topic;
        let transaction = FileTransaction::new(lake.clone(), name.clone(), writer);
        Ok(SinkClaim { writer_id, transaction: Box::new(transaction) })
    }

    async fn recover(&mut self) -> Result<()> {
        self.writer.recover().await?;
        for follower in &mut self.followers {
            follower.after_recovery(&mut self.writer).await?;
        }
        Ok(())
    }

    async fn record_gap(&mut self, partition: i32, offsets: Range<i64>) -> Result<()> {
        self.writer.record_gap(partition, offsets).await
    }

    async fn pre_commit(&mut self, output: &Committable) -> Result<()> {
        TopicTables(&self.topic).save().await?;
        if let Some(observe) = &self.topic.lake.file_observer {
            observe(&self.topic.name, &ClosedFiles::of(output).files);
        }
        Ok(())
    }

    async fn commit(
        &mut self,
        output: &Committable,
        partitions: &BTreeMap<i32, PartitionAdvance>,
    ) -> Result<CommitReceipt> {
        let ClosedFiles { files, earliest_ms } = ClosedFiles::of(output);
        let watermarks_ms = match &mut self.watermarks {
            Some(watermarks) => watermarks.for_commit(partitions, earliest_ms).await,
            None => BTreeMap::new(),
        };

        let commit = CommitEntry {
            partitions: self.entry_builder.spans(partitions, &watermarks_ms),
            sent: self.entry_builder.repartition_ends(partitions),
            files: files.clone(),
            ..self.writer.empty_commit()
        };
        let late_records = self.writer.append_commit(commit).await?;
        Ok(CommitReceipt { late_records })
    }

    async fn publish(&self, output: &Committable) -> Result<Vec<PublishedOutput>> {
        let files = &ClosedFiles::of(output).files;
        self.writer.ledger().publish(files).await?;

        let describe = |file: &FileRecord| PublishedOutput {
            sink: file.sink.clone(),
            name: file.name.clone(),
            bytes: file.size,
            records: file.lines(),
        };
        Ok(files.iter().map(describe).collect())
    }

    async fn maintain(&mut self, claimed: &BTreeSet<i32>) -> Result<()> {
        self.commit_idle_watermarks(claimed).await?;
        for follower in &mut self.followers {
            follower.advance(&mut self.writer).await?;
        }
        Ok(())
    }

    fn maintenance_interval(&self) -> Option<Duration> {
        self.followers.iter().map(|follower| follower.poll_interval()).min()
    }

    async fn trim(&mut self) {
        let state = self.writer.state();
        let limit = self.followers.iter().map(|follower| follower.trim_limit(state)).min();
        self.writer.trim(limit.unwrap_or(u64::MAX)).await;
    }

    async fn clean_up(&mut self) {
        self.writer.clean_up().await;
    }
}

impl CommitLogState for LedgerState {
    fn topic(&self) -> Option<TopicIdentity> {
        self.identity()
    }

    fn positions(&self) -> &BTreeMap<i32, Position> {
        &self.positions
    }
}
