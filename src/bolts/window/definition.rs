//! The public [`Window`], which defines a window's measure, size and step, and the arithmetic by
//! which the window bolt finds the bounds of windows and panes.
//!
//! A pane is the stretch between two neighbouring window bounds, starts or ends. Users pass a
//! `Window` to `Stream::window` or `Join::on`. The constructors accept any values, and
//! `Stream::window` checks them.

use std::time::Duration;

/// The most windows that one record may be in.
const MAX_OVERLAP: i64 = 10_000;
/// Durations are capped at this, so that adding them to times cannot overflow.
const MAX_MILLIS: i64 = 1 << 50;

/// How records are grouped into windows: by record time, by the clock, or by count.
///
/// - Each partition has its own windows, which end on multiples of the step.
/// - Open windows are stored as state. So each record counts once even after a crash, and no record
///   stays pending until its window closes.
/// - A window by record time closes when the newest record is [`lateness`](Self::lateness) past its
///   end.
/// - A record is late if any window that it belongs in is closed. It then goes into no window.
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
    /// The length of a window, in milliseconds or in records. `step` has the same unit.
    pub(super) size: i64,
    pub(super) step: i64,
    /// In milliseconds.
    pub(super) lateness: i64,
    pub(super) idle: Option<Duration>,
    pub(super) max_keys: usize,
}

/// What a window's size is measured in.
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

    /// Creates windows of record time that follow one another without overlap.
    pub fn tumbling(size: Duration) -> Self {
        Self::sliding(size, size)
    }

    /// Creates windows of record time that are `size` long. A window ends at every `step`.
    pub fn sliding(size: Duration, step: Duration) -> Self {
        Self::new(Measure::RecordTime, millis(size), millis(step))
    }

    /// Creates windows of `size` records that follow one another without overlap.
    pub fn tumbling_count(size: u32) -> Self {
        Self::sliding_count(size, size)
    }

    /// Creates a window of the last `size` records after every `step` records. The first windows
    /// may have fewer.
    pub fn sliding_count(size: u32, step: u32) -> Self {
        Self::new(Measure::Count, size.into(), step.into())
    }

    /// Uses the worker's clock (processing time) instead of record time. No record is then late,
    /// but after a crash a record may fall into a later window. This has no effect on a window by
    /// count.
    pub fn by_clock(self) -> Self {
        if self.measure == Measure::Count { self } else { Self { measure: Measure::Clock, ..self } }
    }

    /// Sets how long a window of record time waits for records that are out of order. The default
    /// is zero.
    pub fn lateness(self, lateness: Duration) -> Self {
        Self { lateness: millis(lateness), ..self }
    }

    /// Sets how long a partition may be silent before its windows close without new records. The
    /// default is a minute, which outlasts a failover.
    ///
    /// Once a partition is read to its end and has had no record for this long, its record time
    /// follows the clock, lagging by this duration. Behind a repartition, this is also how long a
    /// window waits for a silent input partition.
    ///
    /// With `None`, only records close windows, so every run has the same results. `None` is
    /// refused behind a repartition.
    pub fn idle(self, idle: impl Into<Option<Duration>>) -> Self {
        Self { idle: idle.into(), ..self }
    }

    /// Limits the number of aggregates in one partition. There is an aggregate for each key and
    /// step of the open windows. Exceeding the limit stops the worker. By default there is no
    /// limit.
    pub fn max_keys(self, max_keys: usize) -> Self {
        Self { max_keys, ..self }
    }

    /// Checks the window's settings. The error is a phrase to put after the window's name.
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

    /// Returns the latest window end that is at or before `time`.
    pub(super) fn end_before(&self, time: i64) -> i64 {
        time.saturating_sub(time.rem_euclid(self.step))
    }

    /// Returns the end of the first window that contains `time`.
    pub(super) fn end_after(&self, time: i64) -> i64 {
        self.end_before(time) + self.step
    }

    /// Returns the start of the pane that contains `time`: the latest window start or end that is
    /// at or before it.
    pub(super) fn pane_of(&self, time: i64) -> i64 {
        self.end_before(time).max(self.end_before(time + self.size) - self.size)
    }

    /// Returns how often the bolt must check the clock, or `None` if only records close windows.
    pub(super) fn tick_interval(&self) -> Option<Duration> {
        let interval = match self.measure {
            Measure::RecordTime => self.idle? / 2,
            Measure::Clock => Duration::from_millis(self.step as u64 / 4),
            Measure::Count => return None,
        };
        Some(interval.clamp(Duration::from_millis(10), Duration::from_secs(1)))
    }
}
