//! The follower that writes `_SUCCESS` into each time folder that all partitions have passed, unless
//! a committed file of the folder is missing. A folder that several topics share waits for all of
//! them. Late records may still add files to a marked folder.
//!
//! The lake's committer runs this follower. Commits record each file's time folder, and each
//! partition's *watermark*: the time up to which its records count as complete (see
//! `writer/watermarks.rs`). This follower goes only by the ledger, so any worker can mark a folder,
//! and no marker promises more than is published. Its cursor is the ledger's set of unmarked folders:
//! a commit of a file adds its folder to the set, and an empty commit that lists the folder as
//! `marked` removes it.

use std::collections::BTreeMap;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;

use super::{FollowerCursor, LedgerFollower};
use crate::base::Result;
use crate::base::scheduler::rule::SafetyRule;
use crate::lake::ledger::{CommitEntry, FolderState, Ledger, LedgerState, TimeFolder};
use crate::lake::writer::{LakeTopic, LedgerWriter};
use crate::topology::SpoutId;

const MARKER: &str = "_SUCCESS";
const MIN_POLL_INTERVAL: Duration = Duration::from_secs(1);
/// The shortest pause before a folder that has lost a file is checked again.
const MIN_RECHECK: Duration = Duration::from_secs(5);
/// The longest pause before a folder that has lost a file is checked again.
const MAX_RECHECK: Duration = Duration::from_secs(300);

/// Marks the complete time folders of one topic.
pub(super) struct SuccessMarker {
    topic: LakeTopic,
    /// The folders that cannot be marked because a committed file is missing.
    damaged: BTreeMap<TimeFolder, DamagedFolder>,
}

/// The back-off for checking a folder that has lost a file.
struct DamagedFolder {
    found_at: Duration,
    next_check: Duration,
}

/// The other topics that write into the shared time folders under one URL.
struct OtherTopics {
    /// The lowest of their published watermarks. `None` if one of them has no watermark yet.
    watermark_ms: Option<i64>,
    ledgers: Vec<Ledger>,
}

#[async_trait]
impl LedgerFollower for SuccessMarker {
    /// Snapshots keep the unmarked folders, and their files can be read from the archive.
    fn cursor(&self) -> FollowerCursor {
        FollowerCursor::InLedgerState
    }

    async fn advance(&mut self, writer: &mut LedgerWriter) -> Result<()> {
        if !has_due_folder(writer.state()) {
            return Ok(());
        }
        let result = self.mark_due_folders(writer.ledger_mut()).await;
        let marked = self.topic.or_try_later(result);
        if !marked.is_empty() {
            writer.append_commit(CommitEntry { marked, ..writer.empty_commit() }).await?;
        }
        Ok(())
    }

    /// Marking lists folders and reads other ledgers, which would delay reading after a rebalance.
    /// The folders that earlier writers left unmarked wait for the first commit or poll instead.
    async fn after_recovery(&mut self, _: &mut LedgerWriter) -> Result<()> {
        Ok(())
    }

    fn poll_interval(&self) -> Duration {
        let roll_ages = self.topic.success_marker_sinks().map(|sink| sink.spec.roll_age);
        roll_ages.min().unwrap_or(Duration::MAX).max(MIN_POLL_INTERVAL)
    }
}

/// Whether all partitions that the ledger knows have passed the earliest unmarked folder.
fn has_due_folder(state: &LedgerState) -> bool {
    let Some(earliest) = state.unmarked.first() else { return false };
    let watermark_ms = state.reached_by(state.positions.keys().copied());
    Some(earliest.due_ms) <= watermark_ms
}

impl SuccessMarker {
    pub fn new(topic: LakeTopic) -> Self {
        Self { topic, damaged: BTreeMap::new() }
    }

    /// Marks what is complete, and returns the folders that need no more attention.
    async fn mark_due_folders(&mut self, ledger: &mut Ledger) -> Result<Vec<TimeFolder>> {
        let lake = self.topic.lake.clone();
        let stores = &lake.stores;
        // Copied before the ledger is read further, so that the folders and the watermark come from
        // the same state of the ledger.
        let unmarked = ledger.state().unmarked.clone();
        let watermark_ms =
            self.published_watermark(self.topic.spout, &self.topic.name, ledger).await?;
        let now = lake.scheduler.now();
        self.damaged.retain(|folder, _| unmarked.contains(folder));

        let mut done = Vec::new();
        let mut due_by_url: BTreeMap<String, Vec<TimeFolder>> = BTreeMap::new();
        for folder in unmarked {
            let is_postponed =
                self.damaged.get(&folder).is_some_and(|damaged| damaged.next_check > now);
            if Some(folder.due_ms) > watermark_ms || is_postponed {
                continue;
            }
            let url = folder.url.as_ref().unwrap_or(&stores.home);
            if stores.urls.contains(url) {
                due_by_url.entry(url.clone()).or_default().push(folder);
            } else {
                // The settings have dropped this URL, so its folders are left as they are.
                done.push(folder);
            }
        }

        for url in &stores.urls {
            let due = due_by_url.remove(url).unwrap_or_default();
            for (folder, state) in self.check_folders(url, due, ledger).await? {
                match state {
                    FolderState::Whole => {
                        let marker = format!("{}/{MARKER}", folder.path);
                        (stores.open)(url)?.create(&marker, Bytes::new()).await?;
                        tracing::info!("{url}/{} is complete", folder.path);
                        done.push(folder);
                    }
                    FolderState::Expired => done.push(folder),
                    FolderState::Lost(file) => self.postpone(folder, &format!("{url}/{file}"), now),
                }
            }
        }
        Ok(done)
    }

    /// Finds out whether each folder still has all its committed files. Leaves out the shared
    /// folders that another topic has not passed yet.
    async fn check_folders(
        &self,
        url: &str,
        mut folders: Vec<TimeFolder>,
        ledger: &Ledger,
    ) -> Result<Vec<(TimeFolder, FolderState)>> {
        let mut other_ledgers = Vec::new();
        if folders.iter().any(|folder| folder.is_shared) {
            let others = self.other_topics(url).await?;
            folders
                .retain(|folder| !folder.is_shared || Some(folder.due_ms) <= others.watermark_ms);
            other_ledgers = others.ledgers;
        }

        let mut states = ledger.folder_states(&folders).await?;
        for other in &other_ledgers {
            let other_states = other.folder_states(&folders).await?;
            // The worse state of a folder counts.
            states = states.into_iter().zip(other_states).map(|(a, b)| a.max(b)).collect();
        }
        Ok(folders.into_iter().zip(states).collect())
    }

    /// Schedules the next check of a folder that has lost a file. The checks get rarer, since each
    /// reads the ledger.
    fn postpone(&mut self, folder: TimeFolder, lost_file: &str, now: Duration) {
        let damaged = self.damaged.entry(folder).or_insert_with(|| {
            tracing::error!(
                "{lost_file} is missing, so its folder gets no {MARKER}. Run `replay --missing`, or \
                 `mark-removed` if it was removed on purpose"
            );
            DamagedFolder { found_at: now, next_check: now }
        });
        damaged.next_check = now + (now - damaged.found_at).clamp(MIN_RECHECK, MAX_RECHECK);
    }

    /// Returns the time up to which all records of a topic are visible to readers.
    async fn published_watermark(
        &self,
        spout: SpoutId,
        topic: &str,
        ledger: &mut Ledger,
    ) -> Result<Option<i64>> {
        // The ledger learns of a new partition only from the next claim, so ask the source.
        let Some(info) = self.topic.sources[spout].describe(topic).await? else { return Ok(None) };
        let state = ledger.state();
        if !state.identity().is_some_and(|known| known.matches(&info.id)) {
            return Ok(None);
        }
        let watermark_ms = state.reached_by(0..info.partitions);

        // Another worker may have died between its commit and its renames.
        if watermark_ms.is_some() && SafetyRule::PublishFirst.holds() {
            ledger.clean_up().await?;
        }
        Ok(watermark_ms)
    }

    /// Opens the ledgers of the other topics that can write into the shared folders under `url`.
    /// Stops at the first topic without a watermark, since no shared folder is complete then.
    async fn other_topics(&self, url: &str) -> Result<OtherTopics> {
        let lake = &self.topic.lake;
        let mut others = OtherTopics { watermark_ms: Some(i64::MAX), ledgers: Vec::new() };
        for (spout, listed) in lake.file_sinks.spouts.iter().enumerate() {
            let topics = match &listed.topics[..] {
                [] => self.topic.sources[spout].topics().await?,
                topics => topics.to_vec(),
            };
            for topic in topics {
                let shares_folders = lake
                    .file_sinks
                    .success_marker_sinks_of(spout, &topic)
                    .any(|(sink, rule)| rule.is_shared && sink.spec.url == url);
                if *topic != *self.topic.name && shares_folders && others.watermark_ms.is_some() {
                    let mut ledger = lake.open_ledger(lake.layout(&topic)).await?;
                    let watermark_ms = self.published_watermark(spout, &topic, &mut ledger).await?;
                    others.watermark_ms = others.watermark_ms.min(watermark_ms);
                    others.ledgers.push(ledger);
                }
            }
        }
        Ok(others)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tracking::Position;

    #[test]
    fn a_folder_is_due_only_once_every_partition_has_passed_it() {
        let mut state = LedgerState::default();
        state.positions.extend([(0, Position::at(5)), (1, Position::at(5))]);
        state.reached_ms.insert(0, 2000);
        assert!(!has_due_folder(&state));

        let path = "in/hour=0".to_owned();
        state.unmarked.insert(TimeFolder { due_ms: 1000, url: None, path, is_shared: false });
        assert!(!has_due_folder(&state));
        state.reached_ms.insert(1, 999);
        assert!(!has_due_folder(&state));
        state.reached_ms.insert(1, 1000);
        assert!(has_due_folder(&state));
    }
}
