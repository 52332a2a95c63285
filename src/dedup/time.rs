//! How far in time a partition has come, and when a key may be forgotten.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use crate::base::scheduler::rule::SafetyRule;
use crate::tuple::Message;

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

/// A slow partition's sample ends after this long, if it has [`SMALLEST_SAMPLE`] records by then.
const LONGEST_SAMPLE_MS: i64 = 60_000;
const SMALLEST_SAMPLE: usize = 16;
/// A partition that has had no new message for this long has been idle.
const IDLE_MS: i64 = 1000;

/// Follows the bulk of a partition's recent timestamps, back as well as forth. It never passes the clock.
pub(crate) struct PartitionTime {
    /// The median of the last full sample.
    time_ms: i64,
    /// The highest that `time_ms` has been, or the clock when the partition was last idle.
    furthest_ms: i64,
    /// The clock when the last block of messages came.
    last_block_ms: i64,
    /// A sample has this many consecutive records.
    sample_size: usize,
    sample: Vec<i64>,
    /// The clock when the sample got its first record.
    sample_began_ms: i64,
    /// The highest timestamp of the last full sample, and of the one that is filling.
    highest_ms: [i64; 2],
    /// The roots that ended a sample and are not settled, each with the time that it brought.
    steps: VecDeque<(u64, i64)>,
}

impl PartitionTime {
    pub fn resuming_at(time_ms: i64, sample_size: usize) -> Self {
        Self {
            time_ms,
            furthest_ms: time_ms,
            last_block_ms: 0,
            sample_size,
            sample: Vec::new(),
            sample_began_ms: 0,
            highest_ms: [0; 2],
            steps: VecDeque::new(),
        }
    }

    /// `is_new` says whether the block was produced after reading began. An idle partition has
    /// followed the clock, so keys that come after a pause arrive now, however old their records are.
    pub fn note_block(&mut self, is_new: bool, now_ms: i64) {
        if is_new && now_ms - self.last_block_ms >= IDLE_MS {
            self.furthest_ms = self.furthest_ms.max(now_ms);
        }
        self.last_block_ms = now_ms;
    }

    #[inline]
    pub fn observe(&mut self, root: u64, timestamp_ms: i64, now_ms: i64) {
        if self.sample.is_empty() {
            self.sample_began_ms = now_ms;
        }
        self.sample.push(timestamp_ms);
        self.highest_ms[1] = self.highest_ms[1].max(timestamp_ms);
        let count = self.sample.len();
        let is_overdue =
            count >= SMALLEST_SAMPLE && now_ms - self.sample_began_ms >= LONGEST_SAMPLE_MS;
        if count == self.sample_size || is_overdue {
            let (_, &mut median, _) = self.sample.select_nth_unstable(count / 2 - 1);
            self.time_ms = median.min(now_ms);
            self.furthest_ms = self.furthest_ms.max(self.time_ms);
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

    /// The time to count a new key's window from. It is at least the highest recent timestamp, since
    /// the median lags behind. It does not follow a backfill back, whose keys would then expire with
    /// the next live records. If it is too high, keys only stay longer.
    pub fn arrival_ms(&self) -> i64 {
        self.furthest_ms.max(self.highest_ms[0]).max(self.highest_ms[1])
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
            && (self.partitions.iter().all(has_passed) || !SafetyRule::SlowestPartition.holds())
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
        assert_eq!((time.time_ms(), time.arrival_ms()), (2000, 9000));
        assert_eq!([1023, 1024, 2001].map(|end| time.before(end)), [None, Some(1000), Some(9000)]);
    }

    #[test]
    fn a_slow_partitions_time_moves_after_a_few_records() {
        let mut time = PartitionTime::resuming_at(0, SAMPLE);
        (1..=16).for_each(|index| time.observe(index as u64, index * 10_000, index * 10_000));
        assert_eq!(time.time_ms(), 80_000);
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
