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
/// How many of the following messages tell the partition's time, at most and at least.
const MOST_FOLLOWERS: usize = 16;
const FEWEST_FOLLOWERS: usize = 3;

#[derive(Clone, Copy, Default)]
pub(crate) struct WriteTime {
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
    highest_sound_ms: i64,
    /// The first offset that no earlier worker can have given to a sink.
    first_unread: i64,
}

pub(crate) fn next_write_timestamp(previous: i64, timestamp_ms: Option<i64>) -> i64 {
    previous.saturating_add(1).max(timestamp_ms.unwrap_or(0).saturating_mul(1000))
}

impl WriteClock {
    pub fn new(last: i64, first_unread: i64) -> Self {
        Self { last, highest_sound_ms: last / 1000, first_unread }
    }

    /// Times `messages[index]`, which has this timestamp. The others were fetched with it.
    #[inline]
    pub fn time(
        &mut self,
        messages: &[impl RawMessage],
        index: usize,
        timestamp: Option<i64>,
        now_ms: i64,
    ) -> WriteTime {
        let timing = match messages[index].first_timing() {
            Some((write_timestamp, is_sound)) => {
                WriteTime { write_timestamp, is_sound, is_retimed: false }
            }
            None => {
                let latest = now_ms.max(self.highest_sound_ms) + CLOCK_SKEW_MS;
                let sound = timestamp.filter(|&time| time > 0 && time <= latest);
                self.highest_sound_ms = self.highest_sound_ms.max(sound.unwrap_or(0));
                let usual = next_write_timestamp(self.last, sound);
                let write_timestamp = match timestamp {
                    Some(time) if time - TOLERANCE_MS > self.last / 1000 => next_write_timestamp(
                        self.last,
                        self.judge_jump(messages, index, time, now_ms),
                    ),
                    _ => usual,
                };
                WriteTime {
                    write_timestamp,
                    is_sound: sound.is_some(),
                    is_retimed: write_timestamp != usual,
                }
            }
        };
        self.last = timing.write_timestamp;
        timing
    }

    /// The time to write a message at, whose own is well after its predecessor's. `None` stands for
    /// just after the predecessor.
    #[cold]
    fn judge_jump(
        &self,
        messages: &[impl RawMessage],
        index: usize,
        time: i64,
        now_ms: i64,
    ) -> Option<i64> {
        let is_in_future = |time: i64| time - TOLERANCE_MS > now_ms;
        if is_in_future(time)
            && index > 0
            && messages[index - 1].timestamp().is_some_and(is_in_future)
        {
            return None;
        }
        let followers = messages[index + 1..].iter().take(MOST_FOLLOWERS);
        let followers =
            Vec::from_iter(followers.filter_map(RawMessage::timestamp).filter(|&time| time > 0));
        let shortly_before = |time: i64| (time - MARGIN_MS) / 100 * 100;
        if is_in_future(time) {
            let next = followers.into_iter().find(|&time| !is_in_future(time));
            // A message that comes alone has found its partition idle, whose time is then the clock's.
            return next.or((index == 0).then_some(now_ms)).map(shortly_before);
        }
        let mut sorted = followers.clone();
        sorted.sort_unstable();
        // The partition goes on from where it was. Followers that are older still are late records.
        let goes_back =
            |median: &i64| (self.last / 1000 - TOLERANCE_MS..time - TOLERANCE_MS).contains(median);
        let is_stray = messages[index].offset() >= self.first_unread
            && sorted.len() >= FEWEST_FOLLOWERS
            && goes_back(&sorted[sorted.len() / 2]);
        if is_stray {
            followers.into_iter().find(goes_back).map(shortly_before)
        } else {
            Some(time)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::component::message::{OwnedMessage, Placed};

    const NOON: i64 = 1_930_824_000_000;
    const FIFTY_MINUTES: i64 = 3_000_000;

    /// Takes milliseconds after noon, and gives microseconds after noon.
    fn write_timestamps(times: &[i64], clock: i64, first_unread: i64) -> Vec<i64> {
        let message = |(offset, time)| {
            Placed(offset, OwnedMessage { timestamp: Some(NOON + time), ..Default::default() })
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
