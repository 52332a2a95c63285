//! Appends one writer's claims, commits, gaps and adopt entries to a topic's ledger.
//!
//! [`Ledger`] handles the races between writers. This module adds the writer's identity, and turns a
//! refused entry or a deleted ledger into the error that makes the engine claim again. In a replay, a
//! refused entry is fatal instead. The lake's committer and the followers call it.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::base::scheduler::{Outage, Scheduler};
use crate::base::{Error, Result};
use crate::lake::ledger::{
    AdoptEntry, AppendOutcome, ClaimEntry, CommitEntry, GapEntry, Ledger, LedgerEntry, LedgerState,
};
use crate::spi::source::TopicIdentity;
use crate::spi::two_phase::{SelectPositions, WriterInfo};
use crate::tracking::Position;

/// Identifies a writer. Each claim makes a new one, and the names of its files contain both fields.
#[derive(Clone)]
pub(super) struct WriterIdentity {
    pub id: String,
    /// The number of the claim's entry in the ledger.
    pub claim: u64,
}

/// A ledger, and the identity under which this worker writes to it.
pub(in crate::lake) struct LedgerWriter {
    ledger: Ledger,
    scheduler: Scheduler,
    /// The id of the latest claim. Empty before the first.
    writer_id: String,
    writer_info: WriterInfo,
    is_replay: bool,
    /// Reports failures of clean-up and trimming, which never stop the topic.
    upkeep_outage: Outage,
}

impl LedgerWriter {
    pub(super) fn new(
        ledger: Ledger,
        scheduler: Scheduler,
        topic: &str,
        writer_info: WriterInfo,
        is_replay: bool,
    ) -> Self {
        let upkeep_outage = Outage::new(format!("tidying up after `{topic}`"));
        Self { ledger, scheduler, writer_id: String::new(), writer_info, is_replay, upkeep_outage }
    }

    pub fn ledger(&self) -> &Ledger {
        &self.ledger
    }

    pub fn ledger_mut(&mut self) -> &mut Ledger {
        &mut self.ledger
    }

    pub fn state(&self) -> &LedgerState {
        self.ledger.state()
    }

    /// Takes over the offsets that `select` picks, after an update has added or moved the file sink.
    pub(super) async fn adopt(
        &mut self,
        topic_id: &str,
        select: &SelectPositions<'_>,
    ) -> Result<()> {
        let entry = |state: &LedgerState| {
            Ok(LedgerEntry::Adopt(AdoptEntry {
                topic_id: topic_id.to_owned(),
                positions: select(state),
                reason: "an update has added or moved the file sink".to_owned(),
            }))
        };
        self.ledger.append_with(entry).await?;
        Ok(())
    }

    /// Becomes a new writer, which fences all earlier writers of `partitions`.
    pub(super) async fn claim(
        &mut self,
        topic: TopicIdentity,
        partitions: &BTreeSet<i32>,
        starts: BTreeMap<i32, Position>,
    ) -> Result<WriterIdentity> {
        let id = self.scheduler.unique_id();
        let entry = LedgerEntry::Claim(ClaimEntry {
            writer: id.clone(),
            topic_id: topic.id,
            adopted_id: topic.adopted_id,
            partitions: partitions.clone(),
            starts,
        });
        let claim = self.append(&entry).await?;
        self.writer_id.clone_from(&id);
        Ok(WriterIdentity { id, claim })
    }

    /// Publishes the committed files that are still staged, and deletes those of fenced writers.
    /// A failure under a URL that the settings have dropped is only logged.
    pub(super) async fn recover(&mut self) -> Result<()> {
        self.ledger.clean_up().await?;
        if let Err(error) = self.ledger.clean_up_elsewhere().await {
            self.upkeep_outage.note(&error);
        }
        Ok(())
    }

    pub(super) async fn record_gap(&mut self, partition: i32, offsets: Range<i64>) -> Result<()> {
        let entry = LedgerEntry::Gap(GapEntry {
            writer: self.writer_id.clone(),
            partition,
            from: offsets.start,
            to: offsets.end,
            reason: "retention".to_owned(),
        });
        self.append(&entry).await?;
        Ok(())
    }

    /// Returns a commit of this writer that has no offsets and no files yet.
    pub fn empty_commit(&self) -> CommitEntry {
        let writer = self.writer_id.clone();
        CommitEntry { writer, by: self.writer_info.clone(), ..CommitEntry::default() }
    }

    /// Appends a commit, and returns how many of its records are in late files.
    pub async fn append_commit(&mut self, commit: CommitEntry) -> Result<u64> {
        self.check_ledger_exists().await?;

        // Whether a file is late depends on all earlier entries, so each attempt decides it anew.
        let late_records = AtomicU64::new(0);
        let entry = |state: &LedgerState| {
            let mut commit = commit.clone();
            late_records.store(flag_late_files(&mut commit, state), Relaxed);
            Ok(LedgerEntry::Commit(commit))
        };
        let outcome = self.ledger.append_with(entry).await?;
        self.entry_number(outcome)?;
        Ok(late_records.into_inner())
    }

    /// Archives old entries, but none with a number above `limit`. A failure is only logged.
    pub(super) async fn trim(&mut self, limit: u64) {
        if let Err(error) = self.ledger.trim(limit).await {
            self.upkeep_outage.note(&error);
        }
    }

    pub(super) async fn clean_up(&mut self) {
        if let Err(error) = self.ledger.clean_up().await {
            self.upkeep_outage.note(&error);
        }
    }

    /// Appends an entry, and returns its number.
    async fn append(&mut self, entry: &LedgerEntry) -> Result<u64> {
        self.check_ledger_exists().await?;
        let outcome = self.ledger.append(entry).await?;
        self.entry_number(outcome)
    }

    /// Fails as an outage if the ledger was deleted. The claim that follows reports how to recover.
    async fn check_ledger_exists(&self) -> Result<()> {
        let check = || self.ledger.is_in_place();
        if self.scheduler.retry_while_unavailable("the ledger", check).await? {
            Ok(())
        } else {
            Err(Error::unavailable("the ledger of the topic was deleted"))
        }
    }

    fn entry_number(&self, outcome: AppendOutcome) -> Result<u64> {
        match outcome {
            AppendOutcome::At(number) => Ok(number),
            // Two runs of one replay would take its partitions from each other for ever.
            AppendOutcome::Refused(_) if self.is_replay => {
                Err(Error::fatal("another run of this replay has taken over"))
            }
            AppendOutcome::Refused(why) => {
                Err(Error::unavailable(format!("the ledger has refused an entry: {why}")))
            }
        }
    }
}

/// Flags the files whose time folder the topic has already passed, and counts their records.
fn flag_late_files(commit: &mut CommitEntry, state: &LedgerState) -> u64 {
    let mut late_records = 0;
    for file in &mut commit.files {
        let due_ms = file.time_folder.as_ref().map(|folder| folder.due_ms);
        file.is_late = due_ms.is_some() && due_ms <= state.passed_ms;
        if file.is_late {
            late_records += file.lines();
        }
    }
    late_records
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::base::ErrorKind;
    use crate::base::scheduler::seeded;
    use crate::lake::ledger::{
        FileRecord, LedgerLayout, LedgerStores, OffsetRun, PartitionSpan, TimeFolder,
    };
    use crate::local::memory_store::MemoryStore;
    use crate::local::network::Network;
    use crate::stores::Store;

    fn with_store<F: Future<Output = ()> + Send + 'static>(
        test: impl FnOnce(Scheduler, MemoryStore) -> F,
    ) {
        seeded::run(0, |scheduler| {
            let store = MemoryStore::new(Network::instant(scheduler.clone()));
            test(scheduler, store)
        });
    }

    /// Returns a writer that has claimed partition 0.
    async fn claim(scheduler: &Scheduler, store: &MemoryStore, is_replay: bool) -> LedgerWriter {
        let store = store.clone();
        let open = Arc::new(move |_: &str| Ok(Arc::new(store.clone()) as Arc<dyn Store>));
        let stores = LedgerStores { home: "home".into(), urls: vec!["home".into()], open };
        let layout = LedgerLayout::new("t", "in");
        let ledger = Ledger::open(scheduler.clone(), stores, layout, 2).await.unwrap();

        let info = WriterInfo::default();
        let mut writer = LedgerWriter::new(ledger, scheduler.clone(), "in", info, is_replay);
        let starts = [(0, Position::at(0))].into();
        writer.claim(TopicIdentity::new("id"), &[0].into(), starts).await.unwrap();
        writer
    }

    fn commit_of(writer: &LedgerWriter, from: i64, to: i64) -> CommitEntry {
        let span = PartitionSpan { from, to, reached_ms: Some(1000), ..PartitionSpan::default() };
        CommitEntry { partitions: [(0, span)].into(), ..writer.empty_commit() }
    }

    #[test]
    fn a_fenced_writer_tries_again_unless_it_is_a_replay() {
        with_store(async |scheduler, store| {
            let mut live = claim(&scheduler, &store, false).await;
            let mut replay = claim(&scheduler, &store, true).await;
            let mut newest = claim(&scheduler, &store, false).await;

            let error = live.append_commit(commit_of(&live, 0, 5)).await.unwrap_err();
            assert!(error.is_unavailable());
            let error = replay.append_commit(commit_of(&replay, 0, 5)).await.unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Fatal);
            newest.append_commit(commit_of(&newest, 0, 5)).await.unwrap();
            assert_eq!(newest.state().positions[&0].offset, 5);
        });
    }

    #[test]
    fn nothing_is_appended_to_a_deleted_ledger() {
        with_store(async |scheduler, store| {
            let mut writer = claim(&scheduler, &store, false).await;
            store.edit(|files| files.clear());
            assert!(writer.record_gap(0, 0..5).await.unwrap_err().is_unavailable());
            assert!(store.files().is_empty());
        });
    }

    #[test]
    fn records_are_late_if_an_earlier_commit_has_passed_their_folder() {
        with_store(async |scheduler, store| {
            let mut writer = claim(&scheduler, &store, false).await;
            let folder = TimeFolder { due_ms: 1000, url: None, path: "a".into(), is_shared: false };
            for (from, expected) in [(0, 0), (3, 3)] {
                let file = FileRecord {
                    time_folder: Some(folder.clone()),
                    runs: vec![OffsetRun {
                        partition: 0,
                        first_offset: from,
                        count: 3,
                        repeats: 0,
                    }],
                    ..FileRecord::default()
                };
                let commit =
                    CommitEntry { files: vec![file], ..commit_of(&writer, from, from + 3) };
                assert_eq!(writer.append_commit(commit).await.unwrap(), expected);
            }
        });
    }

    #[test]
    fn trimming_stops_at_the_limit_of_the_followers() {
        with_store(async |scheduler, store| {
            let mut writer = claim(&scheduler, &store, false).await;
            for from in 0..9 {
                writer.append_commit(commit_of(&writer, from, from + 1)).await.unwrap();
            }
            let layout = LedgerLayout::new("t", "in");
            let has_entry = |number| store.files().contains_key(&layout.entry(number));

            writer.trim(5).await;
            assert!(!has_entry(4) && has_entry(5));
            writer.trim(u64::MAX).await;
            assert!(!has_entry(8) && has_entry(9));
        });
    }
}
