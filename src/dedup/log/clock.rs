//! Estimates the clock of the broker that stores a [key log](crate::dedup), from the timestamps of
//! appends. The key log's task uses this clock because it is the same for all workers, however wrong
//! their own clocks are. Until an append has returned a timestamp, the worker's own clock is used.

use std::time::Duration;

use crate::base::scheduler::Scheduler;

/// The server's clock, as a lower and an upper bound.
///
/// The server stamps an append at some moment between the request and the response. Keys arrive by
/// the upper bound and expire by the lower bound, so they never expire early.
pub(super) struct ServerClock {
    scheduler: Scheduler,
    /// `None` before the first append, and if the server reports no time, as with a folder. The
    /// worker's clock is then used.
    reading: Option<ClockReading>,
}

/// The server's timestamp of one append, with the local times of the request and the response.
struct ClockReading {
    server_ms: i64,
    sent: Duration,
    answered: Duration,
}

impl ServerClock {
    pub fn new(scheduler: Scheduler) -> Self {
        Self { scheduler, reading: None }
    }

    /// Records the timestamp of an append that has just been answered.
    pub fn set(&mut self, server_ms: i64, sent: Duration) {
        self.reading = Some(ClockReading { server_ms, sent, answered: self.scheduler.now() });
    }

    /// Returns the lower bound of the server's current time.
    pub fn earliest_ms(&self) -> i64 {
        self.now_ms(|reading| reading.answered)
    }

    /// Returns the upper bound of the server's current time.
    pub fn latest_ms(&self) -> i64 {
        self.now_ms(|reading| reading.sent)
    }

    fn now_ms(&self, stamped_at: impl Fn(&ClockReading) -> Duration) -> i64 {
        let Some(reading) = &self.reading else { return self.scheduler.wall_ms() };
        reading.server_ms + (self.scheduler.now() - stamped_at(reading)).as_millis() as i64
    }
}
