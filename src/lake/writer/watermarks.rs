//! Works out each partition's watermark: the time up to which its records are taken to be committed. An
//! older record may still arrive, and is then written as a late record. Only a topic with a sink that
//! writes `_SUCCESS` has watermarks.
//!
//! The lake's committer stores the watermarks in its commits, as `reached_ms`, and the `_SUCCESS`
//! follower marks the folders that all of them have passed. A commit's watermark for a partition is:
//!
//! - the present, if the commit reaches the end of the partition;
//! - otherwise the later of two times: when the partition was seen to end at an offset that this commit
//!   reaches, and the earliest time among the commit's lines. The second is capped at the present, and
//!   at the time of the partition's last committed message.

use std::collections::{BTreeMap, BTreeSet};

use super::LakeTopic;
use super::transaction::EarliestTimes;
use crate::base::scheduler::rule::SafetyRule;
use crate::lake::ledger::{LedgerState, PartitionSpan};
use crate::spi::two_phase::PartitionAdvance;

/// Stands for the end of a partition that the source has not reported.
const UNKNOWN_END: i64 = i64::MAX;

/// The watermarks of one topic.
pub(super) struct Watermarks {
    topic: LakeTopic,
    seen_ends: SeenEnds,
}

/// For each partition, an end that was seen earlier, and is kept until a commit reaches it. This lets
/// the watermark of a busy partition advance, although no commit ever reaches its current end.
#[derive(Default)]
struct SeenEnds(BTreeMap<i32, SeenEnd>);

/// All that a partition held at `time_ms` lies below `offset`.
#[derive(Clone, Copy)]
struct SeenEnd {
    time_ms: i64,
    offset: i64,
}

/// The end of each partition of a topic, at or after `time_ms`.
struct TopicEnds {
    time_ms: i64,
    /// Indexed by partition. Empty if the source did not answer.
    offsets: Vec<i64>,
}

impl SeenEnds {
    /// Returns the time of the partition's remembered end, if a commit up to `offset` reaches that
    /// end. Remembers `current` instead, unless the older end is still ahead.
    fn pass(&mut self, partition: i32, offset: i64, current: SeenEnd) -> Option<i64> {
        if self.0.get(&partition).is_some_and(|seen| offset < seen.offset) {
            return None;
        }
        let passed = self.0.remove(&partition);
        if current.offset != UNKNOWN_END {
            self.0.insert(partition, current);
        }
        passed.map(|seen| seen.time_ms)
    }
}

impl Watermarks {
    pub fn new(topic: LakeTopic) -> Self {
        Self { topic, seen_ends: SeenEnds::default() }
    }

    /// Returns the watermark that each partition has once this commit is published.
    pub async fn for_commit(
        &mut self,
        partitions: &BTreeMap<i32, PartitionAdvance>,
        earliest_ms: &EarliestTimes,
    ) -> BTreeMap<i32, i64> {
        let ends = self.read_ends().await;
        let mut watermarks = BTreeMap::new();
        for (&partition, advance) in partitions {
            let offset = ends.offsets.get(partition as usize).copied().unwrap_or(UNKNOWN_END);
            let end = SeenEnd { time_ms: ends.time_ms, offset };
            let by_earlier_end = self.seen_ends.pass(partition, advance.to.offset, end);

            let watermark = if advance.to.offset >= end.offset {
                Some(end.time_ms)
            } else {
                let kafka_time_ms = advance.to.checkpoint.write_timestamp / 1000;
                let by_lines = self.earliest_line_ms(partition, earliest_ms);
                by_earlier_end.max(by_lines.map(|time| time.min(kafka_time_ms).min(end.time_ms)))
            };
            if let Some(watermark) = watermark {
                watermarks.insert(partition, watermark);
            }
        }
        watermarks
    }

    /// Returns the earliest time among a partition's lines, if each marking sink has got a line.
    /// The latest time would let one record with a wrong time speak for a whole backlog.
    fn earliest_line_ms(&self, partition: i32, earliest_ms: &EarliestTimes) -> Option<i64> {
        let by_sink =
            self.topic.success_marker_sinks().map(|sink| earliest_ms.get(&(partition, sink.node)));
        // `None` sorts first, so a sink without lines makes the result `None`.
        by_sink.min().flatten().copied()
    }

    /// Returns an empty span with the present as its watermark for each of the `claimed` partitions
    /// that is committed to its end, but only where that watermark completes a time folder.
    pub async fn for_idle_partitions(
        &self,
        state: &LedgerState,
        claimed: &BTreeSet<i32>,
    ) -> BTreeMap<i32, PartitionSpan> {
        let now_ms = self.now_ms();
        let is_outdated = |partition: &i32| match state.reached_ms.get(partition) {
            Some(&watermark_ms) => self.completes_a_folder(watermark_ms, now_ms),
            None => true,
        };
        let outdated: Vec<i32> = claimed.iter().copied().filter(is_outdated).collect();
        let mut spans = BTreeMap::new();
        if outdated.is_empty() {
            return spans;
        }

        let ends = self.read_ends().await;
        for partition in outdated {
            let Some(position) = state.positions.get(&partition) else { continue };
            let Some(&end) = ends.offsets.get(partition as usize) else { continue };
            if position.offset >= end || !SafetyRule::CaughtUp.holds() {
                let span = PartitionSpan {
                    from: position.offset,
                    to: position.offset,
                    checkpoint: position.checkpoint,
                    reached_ms: Some(ends.time_ms),
                    ..PartitionSpan::default()
                };
                spans.insert(partition, span);
            }
        }
        spans
    }

    /// Whether moving a watermark from `from_ms` to `to_ms` passes the due time of a time folder.
    fn completes_a_folder(&self, from_ms: i64, to_ms: i64) -> bool {
        self.topic.lake.file_sinks.sinks.values().any(|sink| {
            let Some(rule) = &sink.spec.completeness else { return false };
            // Where folders are shared, other topics wait for this one at periods of their own.
            let waits_for_topic = rule.is_shared
                || self.topic.success_marker_sinks().any(|own| own.node == sink.node);
            let folder_end_ms = || (rule.end_of)(from_ms.saturating_sub(rule.grace_ms));
            waits_for_topic && folder_end_ms() <= to_ms.saturating_sub(rule.grace_ms)
        })
    }

    /// The present, by the worker's clock or the broker's, whichever is behind.
    fn now_ms(&self) -> i64 {
        let broker_ms = self.topic.sources[self.topic.spout].server_time_ms();
        self.topic.lake.scheduler.wall_ms().min(broker_ms.unwrap_or(i64::MAX))
    }

    async fn read_ends(&self) -> TopicEnds {
        let LakeTopic { name, sources, spout, .. } = &self.topic;
        let source = &sources[*spout];
        // The clock is read first, so that the offsets cover all that was written by then.
        let time_ms = self.now_ms();
        let offsets = match source.describe(name).await {
            Ok(Some(info)) => source.written_ends(name, info.partitions).await,
            Ok(None) => Ok(Vec::new()),
            Err(error) => Err(error),
        };
        TopicEnds { time_ms, offsets: self.topic.or_try_later(offsets) }
    }
}

#[test]
fn an_end_is_remembered_until_a_commit_reaches_it() {
    let mut seen = SeenEnds::default();
    let end = |time_ms, offset| SeenEnd { time_ms, offset };
    assert_eq!(seen.pass(0, 10, end(1000, 50)), None);
    assert_eq!(seen.pass(0, 40, end(2000, 90)), None);
    assert_eq!(seen.pass(0, 60, end(3000, 130)), Some(1000));
    assert_eq!(seen.pass(0, 130, end(4000, UNKNOWN_END)), Some(3000));
    assert_eq!(seen.pass(0, 200, end(5000, 250)), None);
}
