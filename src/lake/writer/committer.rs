//! The lake's [`SinkCommitter`]: it commits the files of one topic to that topic's ledger.
//!
//! The engine's committer calls `claim` and `recover` when it gets partitions. For each roll it then
//! calls `pre_commit`, `commit`, `publish`, `maintain` and `trim`. The one ledger entry that `commit`
//! appends commits the files together with their offsets. Each step here only joins the parts that do
//! the work: the ledger writer, the builder of commit entries, the watermarks and the followers.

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
            watermarks: topic.writes_success_markers().then(|| Watermarks::new(topic.clone())),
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
        check_not_written_by_another(&lake.file_sinks, &lake.stores.open, name, identity).await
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

        let file_sinks = &self.topic.lake.file_sinks;
        let describe = |file: &FileRecord| PublishedOutput {
            sink: file.sink.clone(),
            name: file.name.clone(),
            public_name: file_sinks.public_path(&file.sink, &file.name).unwrap_or_default(),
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
        self.writer.trim(followers::trim_limit(&self.followers)).await;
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

    fn explain_missing_offset(&self, url: &str) -> String {
        format!(
            "the ledger under {url} does not know that: `url` has changed, or the folder was \
             emptied. Correct `url`, or restore the folder"
        )
    }
}

#[cfg(test)]
mod tests {
    use parking_lot::Mutex;

    use super::*;
    use crate::base::scheduler::{Outage, Scheduler, seeded};
    use crate::lake::file_sinks::{FileSinks, SpoutInfo};
    use crate::lake::followers::FollowerCursor;
    use crate::lake::ledger::{LedgerEntry, LedgerLayout, LedgerStores};
    use crate::lake::writer::Lake;
    use crate::lake::writer::upload::UploadPool;
    use crate::local::memory_store::MemoryStore;
    use crate::local::network::Network;
    use crate::spi::two_phase::{TwoPhaseContext, WriterInfo};
    use crate::stores::Store;
    use crate::tracking::OffsetAccount;

    /// A follower's destination, which outlives workers and stores the cursor together with the work.
    #[derive(Default)]
    struct FakeTable {
        /// The committed offset after each commit that was followed.
        offsets: Vec<i64>,
        cursor: u64,
        is_down: bool,
    }

    /// A follower whose cursor is an entry number.
    struct TableFollower {
        table: Arc<Mutex<FakeTable>>,
        cursor: u64,
    }

    #[async_trait]
    impl LedgerFollower for TableFollower {
        fn cursor(&self) -> FollowerCursor {
            FollowerCursor::AtEntry(self.cursor)
        }

        async fn advance(&mut self, writer: &mut LedgerWriter) -> Result<()> {
            if self.table.lock().is_down {
                return Ok(());
            }
            self.cursor = self.table.lock().cursor;
            for (number, entry) in writer.ledger().entries_after(self.cursor).await? {
                let mut table = self.table.lock();
                if let LedgerEntry::Commit(commit) = entry {
                    table.offsets.push(commit.partitions[&0].to);
                }
                table.cursor = number;
                self.cursor = number;
            }
            Ok(())
        }

        fn poll_interval(&self) -> Duration {
            Duration::from_secs(1)
        }
    }

    /// What the workers of a test share.
    struct Servers {
        scheduler: Scheduler,
        store: MemoryStore,
        table: Arc<Mutex<FakeTable>>,
    }

    impl Servers {
        fn new(scheduler: Scheduler) -> Self {
            let store = MemoryStore::new(Network::instant(scheduler.clone()));
            Self { scheduler, store, table: Arc::default() }
        }

        /// Returns a lake without sinks, whose ledgers are trimmed two entries at a time.
        fn lake(&self) -> Lake {
            let store = self.store.clone();
            let open = Arc::new(move |_: &str| Ok(Arc::new(store.clone()) as Arc<dyn Store>));
            let context = TwoPhaseContext {
                scheduler: self.scheduler.clone(),
                writer_info: WriterInfo::default(),
                replay: None,
                write_memory: 0,
                active_topics: Arc::default(),
                log_segment: 2,
            };
            Lake {
                file_sinks: FileSinks {
                    topology: "t".into(),
                    sinks: BTreeMap::new(),
                    spouts: vec![SpoutInfo { topics: Vec::new(), is_repartition: false }],
                    urls: vec!["home".into()],
                    ledger_url: Some("home".into()),
                },
                stores: LedgerStores { home: "home".into(), urls: vec!["home".into()], open },
                uploads: UploadPool::new(&context, 0),
                scheduler: context.scheduler,
                writer_info: context.writer_info,
                replay_name: None,
                ledger_segment: context.log_segment,
                file_observer: None,
            }
        }

        /// Returns the committer of a new worker, which has claimed partition 0 and recovered.
        async fn start_worker(&self) -> LakeCommitter {
            let topic = LakeTopic {
                lake: Arc::new(self.lake()),
                name: "in".into(),
                spout: 0,
                sources: Vec::new(),
                success_marker_outage: Outage::new("markers".to_owned()).into(),
            };
            let mut committer = LakeCommitter::open(topic, Vec::new()).await.unwrap();
            let follower = TableFollower { table: self.table.clone(), cursor: 0 };
            committer.followers.push(Box::new(follower));

            let starts = [(0, Position::at(0))].into();
            committer.claim(TopicIdentity::new("id"), &[0].into(), starts).await.unwrap();
            committer.recover().await.unwrap();
            committer
        }

        fn is_trimmed(&self, entry: u64) -> bool {
            !self.store.files().contains_key(&LedgerLayout::new("t", "in").entry(entry))
        }
    }

    /// Commits the one offset `from`.
    async fn commit(committer: &mut LakeCommitter, from: i64) {
        let output: Committable =
            Box::new(ClosedFiles { files: Vec::new(), earliest_ms: Default::default() });
        let to = Position::at(from + 1);
        let advance = PartitionAdvance { from, to, account: OffsetAccount::default() };
        committer.commit(&output, &[(0, advance)].into()).await.unwrap();
    }

    /// Does what the engine does after a commit.
    async fn follow_and_trim(committer: &mut LakeCommitter) {
        committer.maintain(&[0].into()).await.unwrap();
        committer.trim().await;
    }

    #[test]
    fn a_follower_sees_every_commit_once_even_if_the_worker_died_before_running_it() {
        seeded::run(0, async |scheduler| {
            let servers = Servers::new(scheduler);
            let mut first = servers.start_worker().await;
            commit(&mut first, 0).await;
            follow_and_trim(&mut first).await;
            commit(&mut first, 1).await;
            drop(first);
            assert_eq!(servers.table.lock().offsets, [1]);

            let mut second = servers.start_worker().await;
            assert_eq!(servers.table.lock().offsets, [1, 2]);
            commit(&mut second, 2).await;
            follow_and_trim(&mut second).await;
            assert_eq!(servers.table.lock().offsets, [1, 2, 3]);
        });
    }

    #[test]
    fn trimming_waits_for_a_follower_that_lags() {
        seeded::run(0, async |scheduler| {
            let servers = Servers::new(scheduler);
            let mut committer = servers.start_worker().await;
            // The claim is entry 1, so the follower stops at entry 4 of 10.
            for from in 0..9 {
                servers.table.lock().is_down = from >= 3;
                commit(&mut committer, from).await;
                follow_and_trim(&mut committer).await;
            }
            assert!(servers.is_trimmed(4) && !servers.is_trimmed(5));

            // A new worker cannot read the cursor while the table is down, and so trims nothing.
            let mut committer = servers.start_worker().await;
            follow_and_trim(&mut committer).await;
            assert!(!servers.is_trimmed(5));

            servers.table.lock().is_down = false;
            follow_and_trim(&mut committer).await;
            assert_eq!(servers.table.lock().offsets, Vec::from_iter(1..=9));
            assert!(servers.is_trimmed(8));
            assert!(committer.writer.ledger().entries_after(4).await.unwrap_err().is_unavailable());
        });
    }
}
