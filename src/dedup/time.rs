//! A partition's event time, which is derived from its records' timestamps.
//!
//! If a partition's records reach a dedup, its task feeds each timestamp to [`PartitionTime`], and
//! stores the time in its checkpoint. [`expiry`](super::expiry) compares the committed times with the
//! arrival of keys. A root is a source message, numbered in the order of reading.

use std::collections::VecDeque;

use crate::tuple::Message;

/// Returns the time by which a record is compared with its copies. The first that exists is used:
///
/// 1. The record's own timestamp, however wrong it is.
/// 2. The time of the records before it, which its write timestamp carries on.
/// 3. The clock.
#[inline]
pub(crate) fn record_time_ms(message: &Message, now_ms: i64) -> i64 {
    match message.timestamp() {
        Some(timestamp @ 1..) => timestamp,
        // Until a partition has had a timestamp, write timestamps only count its messages.
        _ if message.write_timestamp() > message.offset() + 1 => message.write_timestamp() / 1000,
        _ => now_ms,
    }
}

/// A slow partition's sample ends after this long, provided that it has [`MIN_SAMPLE_SIZE`]
/// records.
const MAX_SAMPLE_MS: i64 = 60_000;
const MIN_SAMPLE_SIZE: usize = 16;
/// A partition that has had no new message for this long counts as idle.
const IDLE_MS: i64 = 1000;

/// A partition's event time: the median timestamp of its last sample of records, capped at the
/// clock.
///
/// The median ignores outliers. The time moves backwards as well as forwards.
pub(crate) struct PartitionTime {
    /// The median of the last full sample.
    time_ms: i64,
    /// The highest that `time_ms` has been, or the clock when the partition was last idle.
    furthest_ms: i64,
    /// The clock when the last block of messages arrived.
    last_block_ms: i64,
    /// The number of consecutive records in a full sample.
    sample_size: usize,
    sample: Vec<i64>,
    /// The clock when the sample got its first record.
    sample_began_ms: i64,
    /// The highest timestamp of the last full sample, and of the current sample.
    highest_ms: [i64; 2],
    /// Each root that completed a sample and is not settled (fully processed) yet, with the
    /// partition's time after that sample.
    steps: VecDeque<(u64, i64)>,
}

impl PartitionTime {
    /// Starts from the time in a checkpoint.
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

    /// Records the arrival of a block of messages. `is_new` is whether the block was produced after
    /// reading began.
    ///
    /// An idle partition follows the clock. So keys that come after a pause arrive at the current
    /// time, however old their records are.
    pub fn note_block(&mut self, is_new: bool, now_ms: i64) {
        if is_new && now_ms - self.last_block_ms >= IDLE_MS {
            self.furthest_ms = self.furthest_ms.max(now_ms);
        }
        self.last_block_ms = now_ms;
    }

    /// Adds a record's timestamp to the sample, and updates the time if the sample is complete.
    #[inline]
    pub fn observe(&mut self, root: u64, timestamp_ms: i64, now_ms: i64) {
        if self.sample.is_empty() {
            self.sample_began_ms = now_ms;
        }
        self.sample.push(timestamp_ms);
        self.highest_ms[1] = self.highest_ms[1].max(timestamp_ms);
        let count = self.sample.len();
        let is_overdue = count >= MIN_SAMPLE_SIZE && now_ms - self.sample_began_ms >= MAX_SAMPLE_MS;
        if count == self.sample_size || is_overdue {
            let (_, &mut median, _) = self.sample.select_nth_unstable(count / 2 - 1);
            self.time_ms = median.min(now_ms);
            self.furthest_ms = self.furthest_ms.max(self.time_ms);
            self.highest_ms = [self.highest_ms[1], 0];
            self.sample.clear();
            self.steps.push_back((root, self.time_ms));
        }
    }

    /// Returns the time for a checkpoint that covers the roots below `end`, or `None` if no
    /// unsettled root below `end` completed a sample.
    pub fn before(&self, end: u64) -> Option<i64> {
        let count = self.steps.partition_point(|&(root, _)| root < end);
        Some(self.steps[count.checked_sub(1)?].1)
    }

    /// Forgets the times of the roots below `end`, which are settled.
    pub fn note_settled(&mut self, end: u64) {
        while self.steps.pop_front_if(|(root, _)| *root < end).is_some() {}
    }

    pub fn time_ms(&self) -> i64 {
        self.time_ms
    }

    /// Returns the time from which a new key's window is counted. A value that is too high only
    /// keeps keys longer.
    ///
    /// The time is at least the highest recent timestamp, because the median lags. It does not move
    /// back for a backfill, because the backfill's keys would then expire with the next live
    /// records.
    pub fn arrival_ms(&self) -> i64 {
        self.furthest_ms.max(self.highest_ms[0]).max(self.highest_ms[1])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SAMPLE: usize = 1024;

    #[test]
    fn outliers_do_not_move_the_time_and_the_median_does_not_pass_the_clock() {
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
}
