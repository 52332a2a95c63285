//! Decides when dedup may forget a key: once every partition that could bring a copy is committed a
//! whole window past the key's arrival in its [key log](super). A partition that is committed to its
//! end brings no new timestamps, so the log server's clock counts for it. The limit `max_keys` is
//! separate, and may evict a key sooner.
//!
//! `engine::key_logs` looks up each partition's progress. The key log's task combines that progress
//! into an [`ExpiryHorizon`], and passes it to the replica, which is the worker's copy of the log.

use serde::{Deserialize, Serialize};

use crate::base::scheduler::rule::SafetyRule;

/// When keys were added to a key log, on two time scales.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Arrival {
    /// The event time of the keys' partition, capped at `clock_ms`.
    pub partition_ms: i64,
    /// The time on the log server's clock.
    pub clock_ms: i64,
}

impl Arrival {
    /// Returns the later time on each scale.
    pub fn latest(self, other: Self) -> Self {
        Self {
            partition_ms: self.partition_ms.max(other.partition_ms),
            clock_ms: self.clock_ms.max(other.clock_ms),
        }
    }
}

/// How far one source partition is committed. Records that are read but not committed do not count,
/// because after a crash they are read again and need the keys that came before them.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct PartitionProgress {
    /// The partition's time in its checkpoint.
    pub time_ms: i64,
    /// When the partition was last found committed up to its end, on the log server's clock.
    pub idle_ms: i64,
}

/// The progress of every partition that could bring a copy of a key.
pub(crate) struct ExpiryHorizon {
    pub partitions: Vec<PartitionProgress>,
    pub now_ms: i64,
    pub window_ms: i64,
}

impl ExpiryHorizon {
    /// Whether keys with this arrival have expired. Without any partitions, nothing expires.
    ///
    /// An idle partition is compared with the arrival by the server's clock, not by event time.
    /// Otherwise a short pause in a backfill would make all of its keys expire at once.
    pub fn has_passed(&self, arrival: Arrival) -> bool {
        let is_past = |time: i64, arrived: i64| time.saturating_sub(arrived) >= self.window_ms;
        let has_passed = |partition: &PartitionProgress| {
            is_past(partition.time_ms.min(self.now_ms), arrival.partition_ms)
                || is_past(partition.idle_ms, arrival.clock_ms)
        };
        // The safety rule always holds outside tests, so this means: there is a partition, and all
        // partitions have passed.
        self.partitions.iter().any(has_passed)
            && (self.partitions.iter().all(has_passed) || !SafetyRule::SlowestPartition.holds())
    }
}

#[test]
fn a_key_expires_only_when_every_partition_is_a_window_past_it() {
    let has_passed = |partitions: &[(i64, i64)]| {
        let progress = |&(time_ms, idle_ms)| PartitionProgress { time_ms, idle_ms };
        let partitions = partitions.iter().map(progress).collect();
        ExpiryHorizon { partitions, now_ms: 9000, window_ms: 100 }
            .has_passed(Arrival { partition_ms: 1000, clock_ms: 5000 })
    };
    assert!(has_passed(&[(1100, 0), (0, 5100)]));
    assert!(!has_passed(&[(8000, 0), (1099, 0)]));
    assert!(!has_passed(&[(1100, 0), (0, 5099)]));
    assert!(!has_passed(&[]));
}
