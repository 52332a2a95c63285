//! Gives each message of a partition its write timestamp, which rises with the offset.
//!
//! That is the message's own timestamp, or one microsecond more than its predecessor's if that is
//! higher. So a single timestamp in the future would raise all that follow, and their rows would
//! beat newer ones from other partitions. Such a message gets its partition's time instead.
//!
//! A worker that reads a message again after a crash must not give it a lower write timestamp than
//! before, or rows from the first reading would beat later ones. A message can only cease to be
//! ahead of the clock, so that test always applies. Which messages follow it is known only once
//! they have come, so that test applies only to messages that no worker has read yet.

use super::message::RawMessage;

/// A timestamp further than this ahead of both the clock and its predecessor is no time at all: not
/// even folders and windows go by it.
pub(crate) const CLOCK_SKEW_MS: i64 = 3_600_000;
/// How far a timestamp may be ahead of its partition, and still become the write timestamp.
const TOLERANCE_MS: i64 = 10_000;
/// A message that is ahead is written this much before its partition's time, so that it raises no
/// message that was a moment on its way.
const MARGIN_MS: i64 = 1_000;
/// A message that is read later than this is part of a backlog, and tells nothing of its producer's delay.
const LONGEST_DELAY_MS: i64 = 600_000;
/// How many of the following messages tell the partition's time, at most and at least.
const MOST_FOLLOWERS: usize = 16;
const FEWEST_FOLLOWERS: usize = 3;

#[derive(Clone, Copy, Default)]
pub(crate) struct WriteTiming {
    /// Microseconds since the epoch.
    pub write_timestamp: i64,
    /// Whether its own timestamp counts as its record time.
    pub is_sound: bool,
    /// Whether the write timestamp differs from [`next_write_timestamp`]'s.
    pub is_retimed: bool,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct WriteClock {
    /// The write timestamp of the last message.
    pub last: i64,
    /// When the last message was read.
    last_read_ms: i64,
    highest_sound_ms: i64,
    /// The first offset that no earlier worker can have given to a sink.
    first_unread: i64,
    /// Microseconds that are added to each timestamp, so that rows which are written again after a seek
    /// replace the earlier ones.
    shift: i64,
}

pub(crate) fn next_write_timestamp(previous: i64, timestamp_ms: Option<i64>) -> i64 {
    previous.saturating_add(1).max(timestamp_ms.unwrap_or(0).saturating_mul(1000))
}

impl WriteClock {
    pub fn new(last: i64, first_unread: i64) -> Self {
        Self { last, shift: 0, last_read_ms: 0, highest_sound_ms: last / 1000, first_unread }
    }

    pub fn shifted_by(self, shift: i64) -> Self {
        Self { shift, ..self }
    }

    fn next(&self, timestamp_ms: Option<i64>) -> i64 {
        next_write_timestamp(self.last - self.shift, timestamp_ms).saturating_add(self.shift)
    }

    /// Times `messages[index]`, which has this timestamp. The others were fetched with it.
    #[inline]
    pub fn time(
        &mut self,
        messages: &[impl RawMessage],
        index: usize,
        timestamp: Option<i64>,
        now_ms: i64,
    ) -> WriteTiming {
        let timing = match messages[index].original_timing() {
            Some((write_timestamp, is_sound)) => {
                WriteTiming { write_timestamp, is_sound, is_retimed: false }
            }
            None => {
                let latest = now_ms.max(self.highest_sound_ms) + CLOCK_SKEW_MS;
                let sound = timestamp.filter(|&time| time > 0 && time <= latest);
                self.highest_sound_ms = self.highest_sound_ms.max(sound.unwrap_or(0));
                let usual = self.next(sound);
                let write_timestamp = match timestamp {
                    Some(time) if time - TOLERANCE_MS > self.last / 1000 => {
                        self.next(self.time_after_jump(messages, index, time, now_ms))
                    }
                    _ => usual,
                };
                WriteTiming {
                    write_timestamp,
                    is_sound: sound.is_some(),
                    is_retimed: write_timestamp != usual,
                }
            }
        };
        self.last = timing.write_timestamp;
        self.last_read_ms = now_ms;
        timing
    }

    /// The time to write a message at, whose own is well after its predecessor's. `None` stands for
    /// just after the predecessor.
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
        let followers = follower_times(messages, index);
        if may_have_been_read || followers.len() < FEWEST_FOLLOWERS {
            return Some(time);
        }
        // Followers that are older than the predecessor are late records, and tell nothing.
        let before_jump = self.last / 1000 - TOLERANCE_MS..time - TOLERANCE_MS;
        let mut sorted = followers.clone();
        sorted.sort_unstable();
        if !before_jump.contains(&sorted[sorted.len() / 2]) {
            return Some(time);
        }
        followers.into_iter().find(|time| before_jump.contains(time)).map(shortly_before)
    }

    /// Where the partition is in time, at a message whose own timestamp is in the future.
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
        // A crashed worker that began with this message alone has given it the clock's time.
        if self.last_read_ms == 0 && messages[index].offset() < self.first_unread {
            return Some(now_ms);
        }
        let next =
            follower_times(messages, index).into_iter().find(|&time| !is_in_future(time, now_ms));
        // A message that comes alone has found its partition idle, whose time then follows the clock.
        // The producers' usual delay is subtracted, or a second reading would give the message a lower time.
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

fn follower_times(messages: &[impl RawMessage], index: usize) -> Vec<i64> {
    let followers = messages[index + 1..].iter().take(MOST_FOLLOWERS);
    followers.filter_map(RawMessage::timestamp).filter(|&time| time > 0).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tuple::message::{MessageAtOffset, OwnedMessage};

    const NOON: i64 = 1_930_824_000_000;
    const FIFTY_MINUTES: i64 = 3_000_000;

    /// Takes milliseconds after noon, and gives microseconds after noon.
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
    fn after_a_pause_it_gets_the_time_of_the_next_message_or_of_the_clock() {
        assert_eq!(write_timestamps(&[FIFTY_MINUTES, 60_000], 90_000, 0), [59_000_000, 60_000_000]);
        assert_eq!(write_timestamps(&[FIFTY_MINUTES], 90_000, 0), [89_000_000]);
    }

    #[test]
    fn at_the_position_of_a_crashed_worker_it_gets_no_less_than_the_clock_gave_it() {
        assert_eq!(write_timestamps(&[FIFTY_MINUTES, 60_000], 95_000, 2), [94_000_000, 94_000_001]);
    }

    #[test]
    fn alone_it_keeps_the_delay_of_its_producers() {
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
    fn in_a_backlog_the_followers_tell_unless_a_crashed_worker_may_have_trusted_it() {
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
