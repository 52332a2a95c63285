//! Assigns each message of a partition a write timestamp, which rises with the offset. Sinks such as
//! Cassandra store it, so that the latest update of a row wins. A feed calls this as it admits
//! messages. A message that `replay` reads again brings its write timestamp with it, and skips the
//! rules below.
//!
//! The write timestamp is normally the message's own timestamp in microseconds, or one more than
//! its predecessor's if that is higher. A single timestamp in the future would then raise all that
//! follow, and their rows would beat newer rows from other partitions. So a message is retimed to
//! its partition's time if it is far ahead of either:
//!
//! - the clock, or
//! - its successors, which are the next messages of the partition.
//!
//! A worker that reads a message again after a crash must not assign a lower write timestamp than
//! before, or rows from the first reading would beat later ones. The test against the clock always
//! applies, because a message can only stop being ahead of the clock. The successors may not have
//! existed at the first reading, so that test applies only to messages that no worker has read yet.
//! It never applies in a repartition's topic, where the times of many partitions interleave.

use super::message::RawMessage;

/// A timestamp is invalid if it is more than this ahead of both the clock and all earlier valid
/// timestamps. Not even time folders and windows use an invalid timestamp.
pub(crate) const CLOCK_SKEW_MS: i64 = 3_600_000;
/// How far a timestamp may be ahead of its partition's time and still become the write timestamp.
const TOLERANCE_MS: i64 = 10_000;
/// A retimed message is placed this much before its partition's time, so that it does not raise the
/// write timestamps of messages that were briefly delayed.
const MARGIN_MS: i64 = 1_000;
/// A message that is read this long after its timestamp is part of a backlog, and does not show its
/// producer's delay.
const LONGEST_DELAY_MS: i64 = 600_000;
/// How many successors are examined to find the partition's time.
const MAX_SUCCESSORS: usize = 16;
/// With fewer successors than this, a message is not compared with them.
const MIN_SUCCESSORS: usize = 3;

/// What the [`WriteClock`] has decided for one message.
#[derive(Clone, Copy, Default)]
pub(crate) struct WriteTiming {
    /// Microseconds since the epoch.
    pub write_timestamp: i64,
    /// Whether the message's own timestamp may be used as its record time.
    pub is_valid: bool,
    /// Whether the write timestamp differs from what [`next_write_timestamp`] would return.
    pub is_retimed: bool,
}

/// Assigns the write timestamps of one partition, in offset order.
#[derive(Clone, Copy, Default)]
pub(crate) struct WriteClock {
    /// The write timestamp of the last message.
    pub last: i64,
    /// When the last message was read, or 0 before the first.
    last_read_ms: i64,
    /// The highest valid timestamp so far.
    highest_valid_ms: i64,
    /// The first offset that no earlier worker can have passed to a sink.
    first_unread: i64,
    /// Microseconds that are added to each write timestamp, so that rows written again after a seek
    /// replace the earlier rows.
    shift: i64,
}

/// Returns the write timestamp of a message that is not retimed, given that of its predecessor.
pub(crate) fn next_write_timestamp(previous: i64, timestamp_ms: Option<i64>) -> i64 {
    previous.saturating_add(1).max(timestamp_ms.unwrap_or(0).saturating_mul(1000))
}

impl WriteClock {
    /// Continues after the write timestamp `last`, which comes from the partition's checkpoint.
    pub fn new(last: i64, first_unread: i64) -> Self {
        Self { last, shift: 0, last_read_ms: 0, highest_valid_ms: last / 1000, first_unread }
    }

    pub fn shifted_by(self, shift: i64) -> Self {
        Self { shift, ..self }
    }

    fn next(&self, timestamp_ms: Option<i64>) -> i64 {
        next_write_timestamp(self.last - self.shift, timestamp_ms).saturating_add(self.shift)
    }

    /// Assigns the write timestamp of `messages[index]`, whose own timestamp is `timestamp`. The
    /// other messages were fetched together with it.
    #[inline]
    pub fn time(
        &mut self,
        messages: &[impl RawMessage],
        index: usize,
        timestamp: Option<i64>,
        now_ms: i64,
    ) -> WriteTiming {
        let timing = match messages[index].original_timing() {
            Some((write_timestamp, is_valid)) => {
                WriteTiming { write_timestamp, is_valid, is_retimed: false }
            }
            None => {
                let latest = now_ms.max(self.highest_valid_ms) + CLOCK_SKEW_MS;
                let valid = timestamp.filter(|&time| time > 0 && time <= latest);
                self.highest_valid_ms = self.highest_valid_ms.max(valid.unwrap_or(0));
                let usual = self.next(valid);
                let write_timestamp = match timestamp {
                    Some(time) if time - TOLERANCE_MS > self.last / 1000 => {
                        self.next(self.time_after_jump(messages, index, time, now_ms))
                    }
                    _ => usual,
                };
                WriteTiming {
                    write_timestamp,
                    is_valid: valid.is_some(),
                    is_retimed: write_timestamp != usual,
                }
            }
        };
        self.last = timing.write_timestamp;
        self.last_read_ms = now_ms;
        timing
    }

    /// Returns the time in milliseconds at which to write a message whose timestamp, `time`, is
    /// well after its predecessor's. `None` means just after the predecessor.
    #[cold]
    fn time_after_jump(
        &self,
        messages: &[impl RawMessage],
        index: usize,
        time: i64,
        now_ms: i64,
    ) -> Option<i64> {
        if is_in_future(time, now_ms) {
            return self.partition_time(messages, index, now_ms).map(shortly_before);
        }
        let may_have_been_read = messages[index].offset() < self.first_unread;
        let successors = successor_times(messages, index);
        if may_have_been_read || successors.len() < MIN_SUCCESSORS {
            return Some(time);
        }

        // The message is an outlier if the median successor returns to the time before the jump.
        // Successors that are older than the predecessor are late records, and prove nothing.
        let before_jump = self.last / 1000 - TOLERANCE_MS..time - TOLERANCE_MS;
        let mut sorted = successors.clone();
        sorted.sort_unstable();
        if !before_jump.contains(&sorted[sorted.len() / 2]) {
            return Some(time);
        }
        successors.into_iter().find(|time| before_jump.contains(time)).map(shortly_before)
    }

    /// Estimates the partition's time at a message whose own timestamp is in the future. `None`
    /// means just after the predecessor.
    fn partition_time(
        &self,
        messages: &[impl RawMessage],
        index: usize,
        now_ms: i64,
    ) -> Option<i64> {
        let previous = index.checked_sub(1).and_then(|previous| messages[previous].timestamp());
        if previous.is_some_and(|time| is_in_future(time, now_ms)) {
            return None;
        }

        // A crashed worker may have read this message alone, and assigned it the clock's time.
        if self.last_read_ms == 0 && messages[index].offset() < self.first_unread {
            return Some(now_ms);
        }
        let next =
            successor_times(messages, index).into_iter().find(|&time| !is_in_future(time, now_ms));

        // A message that arrives alone is in an idle partition, whose time follows the clock.
        // Subtract the producers' usual delay, or a second reading would assign a lower time.
        let delay = Some(self.last_read_ms - self.last / 1000)
            .filter(|delay| (0..LONGEST_DELAY_MS).contains(delay));
        next.or((index == 0).then_some(now_ms - delay.unwrap_or(0)))
    }
}

fn is_in_future(time_ms: i64, now_ms: i64) -> bool {
    time_ms - TOLERANCE_MS > now_ms
}

fn shortly_before(time_ms: i64) -> i64 {
    (time_ms - MARGIN_MS) / 100 * 100
}

/// Returns the timestamps of the messages that follow `messages[index]`.
fn successor_times(messages: &[impl RawMessage], index: usize) -> Vec<i64> {
    let successors = messages[index + 1..].iter().take(MAX_SUCCESSORS);
    successors.filter_map(RawMessage::timestamp).filter(|&time| time > 0).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tuple::message::{MessageAtOffset, OwnedMessage};

    const NOON: i64 = 1_930_824_000_000;
    const FIFTY_MINUTES: i64 = 3_000_000;

    /// Takes timestamps in milliseconds after noon, and returns write timestamps in microseconds
    /// after noon.
    fn write_timestamps(times: &[i64], clock: i64, first_unread: i64) -> Vec<i64> {
        let message = |(offset, time)| {
            MessageAtOffset(
                offset,
                OwnedMessage { timestamp: Some(NOON + time), ..Default::default() },
            )
        };
        let messages = Vec::from_iter((0..).zip(times).map(message));
        let mut write_clock = WriteClock::new(NOON * 1000, first_unread);
        let time = |index: usize| {
            let timing =
                write_clock.time(&messages, index, messages[index].timestamp(), NOON + clock);
            timing.write_timestamp - NOON * 1000
        };
        (0..times.len()).map(time).collect()
    }

    #[test]
    fn a_timestamp_ahead_of_the_clock_raises_no_other() {
        for ahead in [FIFTY_MINUTES, 2 * CLOCK_SKEW_MS, i64::MAX - NOON] {
            assert_eq!(
                write_timestamps(&[5, ahead, ahead, 9], 10, i64::MAX),
                [5000, 5001, 5002, 9000]
            );
        }
    }

    #[test]
    fn a_future_message_after_a_pause_gets_the_time_of_its_successor_or_of_the_clock() {
        assert_eq!(write_timestamps(&[FIFTY_MINUTES, 60_000], 90_000, 0), [59_000_000, 60_000_000]);
        assert_eq!(write_timestamps(&[FIFTY_MINUTES], 90_000, 0), [89_000_000]);
    }

    #[test]
    fn a_future_message_that_is_read_again_after_a_crash_gets_no_lower_time() {
        assert_eq!(write_timestamps(&[FIFTY_MINUTES, 60_000], 95_000, 2), [94_000_000, 94_000_001]);
    }

    #[test]
    fn a_future_message_that_arrives_alone_keeps_the_delay_of_its_producers() {
        let mut write_clock = WriteClock::new(0, 0);
        let mut time = |timestamp: i64, clock: i64| {
            let message = OwnedMessage { timestamp: Some(NOON + timestamp), ..Default::default() };
            let timing = write_clock.time(
                &[MessageAtOffset(0, message)],
                0,
                Some(NOON + timestamp),
                NOON + clock,
            );
            timing.write_timestamp / 1000 - NOON
        };
        let times = [time(0, 60_000), time(FIFTY_MINUTES, 65_000), time(6000, 66_000)];
        assert_eq!(times, [0, 4000, 6000]);
    }

    #[test]
    fn an_outlier_in_a_backlog_is_retimed_unless_a_crashed_worker_may_have_read_it() {
        let times = [5, FIFTY_MINUTES, 7, 8, 9];
        let tomorrow = 24 * CLOCK_SKEW_MS;
        assert_eq!(write_timestamps(&times, tomorrow, 0), [5000, 5001, 7000, 8000, 9000]);
        assert_eq!(write_timestamps(&times, tomorrow, 5)[2], FIFTY_MINUTES * 1000 + 1);
    }

    #[test]
    fn a_pause_and_late_records_leave_a_timestamp_as_it_is() {
        let after_pause = [FIFTY_MINUTES, FIFTY_MINUTES + 1, 7, FIFTY_MINUTES + 2];
        let before_backfill = [FIFTY_MINUTES, -90_000, -90_000, -90_000];
        for times in [after_pause, before_backfill] {
            assert_eq!(write_timestamps(&times, FIFTY_MINUTES, 0)[0], FIFTY_MINUTES * 1000);
        }
    }

    #[test]
    fn a_slow_clock_changes_nothing_while_messages_keep_coming() {
        assert_eq!(write_timestamps(&[5, 9000], -30 * CLOCK_SKEW_MS, 0), [5000, 9_000_000]);
    }
}
