//! The offsets and the lag of one partition.
//!
//! The partition task records how far it has come, the topic coordinator records the committed
//! offset, and the worker records a stop. `sampler`, if it runs, asks the source for the partition's
//! end offset every few seconds, which is called a *look-up* here.
//!
//! The lag is not Kafka's consumer lag, which would count all records in open files. It counts from
//! the first of these offsets that applies:
//!
//! 1. While a commit is stalled, that of its first record. See `unpublished`.
//! 2. While the partition is not being read, the consumer group's offset. See `backlog`.
//! 3. The settled offset.
//!
//! The status, the rate limiter's priorities and the `is_idle` flag of ticks are derived from the
//! meter.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::backlog::Backlog;
use super::status::PartitionStatus;
use super::unpublished::UnpublishedRecords;
use crate::base::Error;
use crate::spi::source::FirstMessage;
use crate::tuple::memory::FeedControl;

/// How long an observation of a partition remains valid.
const FRESH_MS: i64 = 10_000;
/// While look-ups fail or get no answer, the lag is unknown once the end offset is this old.
const END_VALID_MS: i64 = 6_000;

/// What a partition's lag depends on, apart from the partition's own meter.
#[derive(Clone, Copy)]
pub(crate) struct LagConditions {
    pub now_ms: i64,
    /// Whether a look-up of any topic has been waiting for long, and so delays all others.
    pub is_source_slow: bool,
    /// Whether a two-phase sink is waiting for its server.
    pub is_sink_waiting: bool,
}

/// What is known of one partition's progress. Times are in milliseconds since the epoch.
#[derive(Clone, Default)]
pub(crate) struct PartitionMeter {
    /// All offsets below this are settled: fully processed, and ready to be committed. `None` until
    /// the partition's state is loaded.
    pub settled: Option<i64>,
    pub committed: Option<i64>,
    /// All offsets below this have been read.
    pub admitted: Option<i64>,
    /// The highest end offset that the worker has seen.
    pub end: Option<i64>,
    /// The time of the first record in flight.
    pub oldest_ms: Option<i64>,
    /// The time that the partition has reached. No unread record is known to be older.
    pub reached_ms: i64,
    /// When the partition was last found to have no lag.
    pub caught_up_ms: i64,
    /// Whether, at the latest look-up, the partition had been read up to the end offset of the
    /// look-up before.
    pub keeps_up: bool,
    /// `settled` at the latest look-up.
    pub last_settled: Option<i64>,
    /// When a look-up last found that the partition had advanced or was keeping up.
    pub last_moved_ms: i64,
    /// The end offset at the latest look-up.
    pub last_end: Option<i64>,
    /// When a look-up last succeeded, or else when the partition was assigned.
    pub end_known_ms: i64,
    /// The error of the latest look-up, if it failed.
    pub end_error: Option<Error>,
    pub unpublished: UnpublishedRecords,
    /// What the source says of the partition. It is used only while the partition is not read.
    pub backlog: Option<Backlog>,
    /// The control of the partition's feed, which knows whether reading is paused.
    pub feed: Weak<FeedControl>,
    /// The error that stopped the partition, if it is stopped.
    pub stopped: Option<Error>,
}

impl PartitionMeter {
    /// Returns the number of offsets that are not settled, as of the latest look-up.
    pub fn lag(&self) -> Option<u64> {
        Some((self.end? - self.settled?).max(0) as u64)
    }

    /// Whether the partition is loading, or has stopped with no record in flight. The meter then
    /// cannot know the time of the next record.
    pub fn is_unread(&self) -> bool {
        self.settled.is_none() || (self.stopped.is_some() && self.oldest_ms.is_none())
    }

    /// Whether the end offset is too old to say anything about the lag.
    pub fn is_end_stale(&self, conditions: LagConditions) -> bool {
        let is_failing = conditions.is_source_slow || self.end_error.is_some();
        is_failing && conditions.now_ms - self.end_known_ms > END_VALID_MS
    }

    pub fn status(
        &self,
        topic: &str,
        partition: i32,
        conditions: LagConditions,
    ) -> PartitionStatus {
        let now_ms = conditions.now_ms;
        let age = |time_ms: i64| (now_ms - time_ms).max(0) as f64 / 1000.0;
        let is_current =
            |backlog: &Backlog| self.is_unread() && self.settled <= Some(backlog.committed);
        let backlog = self.backlog.filter(is_current);
        let end = self.end.max(backlog.map(|backlog| backlog.end));
        let end = end.filter(|_| !self.is_end_stale(conditions));

        let unpublished = self.unpublished.oldest();
        let is_stalled = conditions.is_sink_waiting
            || self.stopped.is_some()
            || self.unpublished.is_stalled(now_ms);
        // The offset from which the lag counts, and the time of the record there.
        let (offset, time_ms) = match (unpublished.filter(|_| is_stalled), backlog) {
            (Some(first), _) => (Some(first.offset), Some(first.time_ms)),
            (None, Some(Backlog { committed, first, .. })) => match first {
                Some(FirstMessage::At(time_ms)) => (Some(committed), Some(time_ms)),
                Some(FirstMessage::None) => (end, None),
                None => (Some(committed), None),
            },
            (None, None) => {
                let unread_ms =
                    (self.settled.is_some() && end.is_some()).then_some(self.reached_ms);
                let is_caught_up = self.lag() == Some(0);
                (self.settled, self.oldest_ms.or(unread_ms.filter(|_| !is_caught_up)))
            }
        };
        let lag_records = end.zip(offset).map(|(end, offset)| (end - offset).max(0) as u64);
        let lag_seconds = time_ms.map(age).or((lag_records == Some(0)).then_some(0.0));

        PartitionStatus {
            topic: topic.to_owned(),
            partition,
            settled: self.settled,
            committed: self.committed.or(backlog.map(|backlog| backlog.committed)),
            end,
            lag_records,
            lag_seconds,
            freshness_seconds: unpublished.map(|first| age(first.time_ms)).or(lag_seconds),
            is_memory_full: self.feed.upgrade().is_some_and(|feed| feed.is_full()),
            paused: self.why_paused().map(str::to_owned),
            stopped: self.stopped.as_ref().map(Error::to_string),
        }
    }

    /// Records the result of a look-up of the end offset.
    pub fn note_end(&mut self, end: i64, now_ms: i64) {
        self.end = self.end.max(Some(end));
        if self.lag() == Some(0) {
            self.reached_ms = now_ms;
            self.caught_up_ms = now_ms;
        }
        let last_end = self.last_end.replace(end).unwrap_or(end);
        self.note_progress(self.admitted >= Some(last_end), now_ms);
    }

    /// Records a look-up that succeeded: whether the partition keeps up, and whether it has advanced
    /// since the last call.
    pub fn note_progress(&mut self, keeps_up: bool, now_ms: i64) {
        self.end_known_ms = now_ms;
        self.end_error = None;
        self.keeps_up = keeps_up;
        if self.last_settled != self.settled || self.keeps_up {
            self.last_settled = self.settled;
            self.last_moved_ms = now_ms;
        }
    }

    /// Returns why the partition is not being read at the moment, if it is paused.
    fn why_paused(&self) -> Option<&'static str> {
        let feed = self.feed.upgrade().filter(|_| self.stopped.is_none())?;
        let is_outranked = feed.waits_for_priority() && self.lag() != Some(0);
        let outranked = is_outranked.then_some("a topic before it in `worker.priority` is behind");
        feed.is_full()
            .then_some(
                "the partition's share of `worker.memory` is full of records that are not done",
            )
            .or(outranked)
    }

    /// Returns how full the partition's share of memory is, from 0 to 1.
    pub fn fill(&self) -> f64 {
        self.feed.upgrade().map_or(0.0, |feed| feed.fill())
    }

    /// Whether the partition has no lag, according to a recent look-up.
    pub fn is_idle(&self, now_ms: i64) -> bool {
        self.lag() == Some(0) && now_ms - self.caught_up_ms < FRESH_MS
    }

    /// Whether the partition lags and could use more of the worker's capacity. A partition that is
    /// not advancing at all could not.
    pub fn is_behind(&self, now_ms: i64) -> bool {
        !self.keeps_up && self.stopped.is_none() && now_ms - self.last_moved_ms < FRESH_MS
    }
}

pub(crate) type SharedMeter = Arc<Mutex<PartitionMeter>>;

/// The meters of the worker's assigned partitions, keyed by topic and partition.
pub(crate) type PartitionMeters = BTreeMap<String, BTreeMap<i32, SharedMeter>>;

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::observe::unpublished::TimedOffset;

    /// Returns the lag in records, the lag in seconds and the freshness.
    fn figures(meter: &PartitionMeter, second: i64, is_sink_waiting: bool) -> [Option<f64>; 3] {
        let conditions =
            LagConditions { now_ms: second * 1000, is_source_slow: false, is_sink_waiting };
        let status = meter.status("t", 0, conditions);
        [
            status.lag_records.map(|records| records as f64),
            status.lag_seconds,
            status.freshness_seconds,
        ]
    }

    #[test]
    fn staged_records_count_as_lag_only_while_their_commit_is_stalled() {
        let mut meter = PartitionMeter { settled: Some(50), ..PartitionMeter::default() };
        meter.note_end(50, 0);
        let first = TimedOffset { offset: 10, time_ms: 0, is_tick: false };
        meter.unpublished.note_staged(first, 300_000);
        assert_eq!(figures(&meter, 200, false), [0.0, 0.0, 200.0].map(Some));
        assert_eq!(figures(&meter, 200, true), [40.0, 200.0, 200.0].map(Some));
        assert_eq!(figures(&meter, 340, false), [40.0, 340.0, 340.0].map(Some));

        // Staging the records again after a failure does not end the lag. Publishing them does.
        meter.unpublished.note_failure();
        meter.unpublished.note_staged(first, 700_000);
        meter
            .unpublished
            .note_staged(TimedOffset { offset: 45, time_ms: 390_000, ..first }, 700_000);
        assert_eq!(figures(&meter, 400, false), [40.0, 400.0, 400.0].map(Some));
        meter.unpublished.note_published(45);
        assert_eq!(figures(&meter, 400, false), [0.0, 0.0, 10.0].map(Some));
    }

    #[test]
    fn the_output_of_a_tick_is_published_although_the_offset_stays() {
        let mut meter = PartitionMeter { settled: Some(50), ..PartitionMeter::default() };
        meter.note_end(50, 0);
        let tick = |time_ms| TimedOffset { offset: 50, time_ms, is_tick: true };
        meter.unpublished.note_staged(tick(0), 10_000);
        meter.unpublished.note_rolling();
        meter.unpublished.note_staged(tick(11_000), 21_000);
        meter.unpublished.note_published(50);
        assert_eq!(figures(&meter, 15, false), [0.0, 0.0, 4.0].map(Some));
        meter.unpublished.note_rolling();
        meter.unpublished.note_published(50);
        assert_eq!(figures(&meter, 100, false), [Some(0.0); 3]);
    }

    #[test]
    fn the_lag_is_unknown_before_the_first_look_up_and_while_look_ups_fail() {
        let mut meter = PartitionMeter::default();
        assert_eq!(figures(&meter, 60, false), [None; 3]);
        let first = Some(FirstMessage::At(20_000));
        meter.backlog = Some(Backlog { committed: 5, end: 8, first });
        assert_eq!(figures(&meter, 60, false), [3.0, 40.0, 40.0].map(Some));

        meter.settled = Some(8);
        meter.note_end(8, 60_000);
        meter.end_error = Some(Error::unavailable("down"));
        assert_eq!(figures(&meter, 62, false), [Some(0.0); 3]);
        assert_eq!(figures(&meter, 70, false), [None; 3]);
    }
}
