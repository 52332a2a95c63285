//! The clock of a key log's server, which is the same for all workers, however wrong theirs are.

use std::time::Duration;

use crate::base::scheduler::Scheduler;

/// The server stamps an append at some moment between the request and the answer, so its clock is
/// known only within two bounds. Keys arrive by the later bound, and expire by the earlier one.
pub(super) struct ServerClock {
    scheduler: Scheduler,
    /// `None` for a server that tells no time, such as a folder. The worker's clock stands in for it.
    reading: Option<Reading>,
}

struct Reading {
    server_ms: i64,
    sent: Duration,
    answered: Duration,
}

impl ServerClock {
    pub fn new(scheduler: Scheduler) -> Self {
        Self { scheduler, reading: None }
    }

    /// Takes the stamp of an append that has just been answered.
    pub fn set(&mut self, server_ms: i64, sent: Duration) {
        self.reading = Some(Reading { server_ms, sent, answered: self.scheduler.now() });
    }

    pub fn earliest_ms(&self) -> i64 {
        self.now_ms(|reading| reading.answered)
    }

    pub fn latest_ms(&self) -> i64 {
        self.now_ms(|reading| reading.sent)
    }

    fn now_ms(&self, stamped_at: impl Fn(&Reading) -> Duration) -> i64 {
        let Some(reading) = &self.reading else { return self.scheduler.wall_ms() };
        reading.server_ms + (self.scheduler.now() - stamped_at(reading)).as_millis() as i64
    }
}
