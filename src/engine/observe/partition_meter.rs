//! The offsets and the lag of one partition.
//!
//! The partition task records how far it has come, the topic coordinator records the committed
//! offset, and the worker records a stop. `sampler`, if it runs, asks the source for the partition's
//! end offset every few seconds, which is called a *look-up* here.
//!
//! The status, the rate limiter's priorities and the `is_idle` flag of ticks are derived from the
//! meter.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use crate::base::Error;
use crate::tuple::memory::FeedControl;

/// How long an observation of a partition remains valid.
const FRESH_MS: i64 = 10_000;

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
    /// The control of the partition's feed, which knows whether reading is paused.
    pub feed: Weak<FeedControl>,
    /// The error that stopped the partition, if it is stopped.
    pub stopped: Option<Error>,
}

impl PartitionMeter {
    /// Returns the lag in offsets, if it is known.
    pub fn lag(&self) -> Option<u64> {
        Some((self.end? - self.settled?).max(0) as u64)
    }

    /// Returns how long the first unsettled record has waited.
    pub fn lag_ms(&self, now_ms: i64) -> i64 {
        let unread = (self.lag() != Some(0)).then_some(self.reached_ms);
        self.oldest_ms.or(unread).map_or(0, |time| (now_ms - time).max(0))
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

    /// Records whether the partition keeps up, and whether it has advanced since the last call.
    pub fn note_progress(&mut self, keeps_up: bool, now_ms: i64) {
        self.keeps_up = keeps_up;
        if self.last_settled != self.settled || self.keeps_up {
            self.last_settled = self.settled;
            self.last_moved_ms = now_ms;
        }
    }

    /// Returns why the partition is not being read at the moment, if it is paused.
    pub fn why_paused(&self) -> Option<&'static str> {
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
