//! How far in time a partition has come, and when a key may be forgotten.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use crate::component::Message;
use crate::scheduler::rule::Rule;

/// The time by which a record is compared with its copies: its own timestamp, however wrong that is.
/// Without one it is that of the records before it, and if none of them had one, the clock's.
#[inline]
pub(crate) fn record_time_ms(message: &Message, now_ms: i64) -> i64 {
    match message.timestamp() {
        Some(timestamp @ 1..) => timestamp,
        // Until a partition has had a timestamp, write timestamps only count its messages.
        _ if message.write_timestamp() > message.offset() + 1 => message.write_timestamp() / 1000,
        _ => now_ms,
    }
}

/// Follows the bulk of a partition's timestamps. It never goes back, and never passes the clock.
pub(crate) struct PartitionTime {
    time_ms: i64,
    /// The time is the median of this many consecutive records.
    sample_size: usize,
    sample: Vec<i64>,
    /// The highest timestamp of the last full sample, and of the one that is filling.
    highest_ms: [i64; 2],
    /// The roots that ended a sample and are not settled, each with the time that it brought.
    steps: VecDeque<(u64, i64)>,
}

impl PartitionTime {
    pub fn resuming_at(time_ms: i64, sample_size: usize) -> Self {
        Self {
            time_ms,
            sample_size,
            sample: Vec::new(),
            highest_ms: [0; 2],
            steps: VecDeque::new(),
        }
    }

    #[inline]
    pub fn observe(&mut self, root: u64, timestamp_ms: i64, now_ms: i64) {
        self.sample.push(timestamp_ms);
        self.highest_ms[1] = self.highest_ms[1].max(timestamp_ms);
        if self.sample.len() == self.sample_size {
            let (_, &mut median, _) = self.sample.select_nth_unstable(self.sample_size / 2 - 1);
            self.time_ms = self.time_ms.max(median.min(now_ms));
            self.highest_ms = [self.highest_ms[1], 0];
            self.sample.clear();
            self.steps.push_back((root, self.time_ms));
        }
    }

    /// The time for a checkpoint after the roots below `end`, if they have moved it.
    pub fn before(&self, end: u64) -> Option<i64> {
        let count = self.steps.partition_point(|&(root, _)| root < end);
        Some(self.steps[count.checked_sub(1)?].1)
    }

    pub fn note_settled(&mut self, end: u64) {
        while self.steps.pop_front_if(|(root, _)| *root < end).is_some() {}
    }

    pub fn time_ms(&self) -> i64 {
        self.time_ms
    }

    /// The time to count a new key's window from. The median lags behind the newest records, so
    /// this is the highest recent timestamp. A stray one only makes its neighbours' keys stay longer.
    pub fn arrival_ms(&self) -> i64 {
        self.time_ms.max(self.highest_ms[0]).max(self.highest_ms[1])
    }
}

/// When keys came into a key log.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Arrival {
    /// By the time of their partition. It is not after `clock_ms`.
    pub partition_ms: i64,
    /// By the clock of the log's server.
    pub clock_ms: i64,
}

impl Arrival {
    pub fn latest(self, other: Self) -> Self {
        Self {
            partition_ms: self.partition_ms.max(other.partition_ms),
            clock_ms: self.clock_ms.max(other.clock_ms),
        }
    }
}

/// How far one source partition is committed. What is only read does not count: after a crash it
/// is read again, and needs the keys that came before it.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct PartitionProgress {
    /// The partition's time in its checkpoint.
    pub time_ms: i64,
    /// When it was last found committed up to its end, by the clock of the log's server.
    pub idle_ms: i64,
}

/// The progress of every partition that could bring a copy of a key.
pub(crate) struct Horizon {
    pub partitions: Vec<PartitionProgress>,
    pub now_ms: i64,
    pub window_ms: i64,
}

impl Horizon {
    /// An idle partition is compared with the key's arrival by the clock. Otherwise a short pause
    /// in a backfill would make all of its keys expire at once.
    pub fn has_passed(&self, arrival: Arrival) -> bool {
        let is_past = |time: i64, arrived: i64| time.saturating_sub(arrived) >= self.window_ms;
        let has_passed = |partition: &PartitionProgress| {
            is_past(partition.time_ms.min(self.now_ms), arrival.partition_ms)
                || is_past(partition.idle_ms, arrival.clock_ms)
        };
        self.partitions.iter().any(has_passed)
            && (self.partitions.iter().all(has_passed) || !Rule::SlowestPartition.holds())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SAMPLE: usize = 1024;

    #[test]
    fn strays_do_not_move_the_time_and_the_bulk_does_not_pass_the_clock() {
        let mut time = PartitionTime::resuming_at(0, SAMPLE);
        for index in 0..SAMPLE as i64 {
            time.observe(index as u64, [1000, 1000, 1, i64::MAX][index as usize % 4], 9000);
            assert_eq!(time.time_ms(), if index + 1 == SAMPLE as i64 { 1000 } else { 0 });
        }
        (0..SAMPLE).for_each(|_| time.observe(2000, 50_000, 9000));
        assert_eq!((time.time_ms(), time.arrival_ms()), (9000, 50_000));
        (0..SAMPLE).for_each(|_| time.observe(3000, 2000, 9000));
        assert_eq!((time.time_ms(), time.arrival_ms()), (9000, 9000));
        assert_eq!([1023, 1024, 2001].map(|end| time.before(end)), [None, Some(1000), Some(9000)]);
    }

    #[test]
    fn a_key_expires_only_when_every_partition_is_a_window_past_it() {
        let has_passed = |partitions: &[(i64, i64)]| {
            let progress = |&(time_ms, idle_ms)| PartitionProgress { time_ms, idle_ms };
            let partitions = partitions.iter().map(progress).collect();
            Horizon { partitions, now_ms: 9000, window_ms: 100 }
                .has_passed(Arrival { partition_ms: 1000, clock_ms: 5000 })
        };
        assert!(has_passed(&[(1100, 0), (0, 5100)]));
        assert!(!has_passed(&[(8000, 0), (1099, 0)]));
        assert!(!has_passed(&[(1100, 0), (0, 5099)]));
        assert!(!has_passed(&[]));
    }
}
