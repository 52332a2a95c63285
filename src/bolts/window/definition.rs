use std::time::Duration;

/// A record is in no more windows than this.
const MAX_OVERLAP: i64 = 10_000;
const MAX_MILLIS: i64 = 1 << 50;

/// How records are grouped into windows: by record time, by the clock, or by count.
///
/// Windows end on multiples of their step, and are per partition. They are state, so each record counts
/// once through crashes, and none is kept pending. A window by record time closes when the newest
/// record is [`lateness`](Self::lateness) past its end. A record that belongs in a closed window is
/// late, and goes into none.
///
/// ```
/// use std::time::Duration;
/// use rainband::{Stream, Window, Windowed};
///
/// fn per_minute(pages: Stream<String>) -> Stream<Windowed<String, u64>> {
///     let minutes = Window::tumbling(Duration::from_secs(60)).lateness(Duration::from_secs(5));
///     pages.window("per-minute", minutes).key(String::clone).count()
/// }
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Window {
    pub(super) measure: Measure,
    /// In milliseconds or in records.
    pub(super) size: i64,
    pub(super) step: i64,
    pub(super) lateness: i64,
    pub(super) idle: Option<Duration>,
    pub(super) max_keys: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Measure {
    RecordTime,
    Clock,
    Count,
}

pub(super) fn millis(time: Duration) -> i64 {
    time.as_millis().min(MAX_MILLIS as u128) as i64
}

impl Window {
    fn new(measure: Measure, size: i64, step: i64) -> Self {
        Self {
            measure,
            size,
            step,
            lateness: 0,
            idle: Some(Duration::from_secs(60)),
            max_keys: usize::MAX,
        }
    }

    /// Windows of record time, one after the other.
    pub fn tumbling(size: Duration) -> Self {
        Self::sliding(size, size)
    }

    /// Windows of record time, of which one ends at each `step`.
    pub fn sliding(size: Duration, step: Duration) -> Self {
        Self::new(Measure::RecordTime, millis(size), millis(step))
    }

    /// Windows of so many records, one after the other.
    pub fn tumbling_count(size: u32) -> Self {
        Self::sliding_count(size, size)
    }

    /// After every `step` records, a window of the last `size`, or of all while there are fewer.
    pub fn sliding_count(size: u32, step: u32) -> Self {
        Self::new(Measure::Count, size.into(), step.into())
    }

    /// Goes by the clock, and not by record time. No record is late. After a crash, one may fall into a
    /// later window.
    pub fn by_clock(self) -> Self {
        if self.measure == Measure::Count { self } else { Self { measure: Measure::Clock, ..self } }
    }

    /// How long a window of record time waits for records that are out of order. The default is not at all.
    pub fn lateness(self, lateness: Duration) -> Self {
        Self { lateness: millis(lateness), ..self }
    }

    /// Once a partition is read to its end and has had no record for so long, its record time follows
    /// the clock at that distance. Behind a repartition, it is also how long a window waits for
    /// an input partition that has fallen silent. The default is a minute, which outlasts a failover.
    ///
    /// With `None` only records close windows, so that every run gives the same results. Behind a
    /// repartition, that is refused.
    pub fn idle(self, idle: impl Into<Option<Duration>>) -> Self {
        Self { idle: idle.into(), ..self }
    }

    /// The most aggregates in one partition: one for each key and step of the open windows. One more
    /// stops the worker. By default there is no limit.
    pub fn max_keys(self, max_keys: usize) -> Self {
        Self { max_keys, ..self }
    }

    pub(super) fn check(&self, is_behind_repartition: bool) -> Result<(), String> {
        if is_behind_repartition && self.measure == Measure::RecordTime && self.idle.is_none() {
            return Err("is behind a repartition, and needs an `idle` time to wait for its inputs"
                .to_owned());
        }
        if !(1..=self.size).contains(&self.step) {
            return Err("needs a step from 1 ms or 1 record up to its size".to_owned());
        }
        if self.size / self.step > MAX_OVERLAP {
            return Err(format!("is over {MAX_OVERLAP} steps long; give it a longer step"));
        }
        Ok(())
    }

    /// The last end of a window that is not after `time`.
    pub(super) fn end_before(&self, time: i64) -> i64 {
        time.saturating_sub(time.rem_euclid(self.step))
    }

    /// The end of the first window that has `time`.
    pub(super) fn end_after(&self, time: i64) -> i64 {
        self.end_before(time) + self.step
    }

    /// The last start or end of a window that is not after `time`.
    pub(super) fn pane_of(&self, time: i64) -> i64 {
        self.end_before(time).max(self.end_before(time + self.size) - self.size)
    }

    pub(super) fn tick_interval(&self) -> Option<Duration> {
        let most = match self.measure {
            Measure::RecordTime => self.idle? / 2,
            Measure::Clock => Duration::from_millis(self.step as u64 / 4),
            Measure::Count => return None,
        };
        Some(most.clamp(Duration::from_millis(10), Duration::from_secs(1)))
    }
}
