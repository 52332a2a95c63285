//! Exponential back-off, and the retry loop that waits out an unavailable server.
//!
//! The engine uses the same delays for replaying a failed record and for reconnecting. They have no
//! jitter. The loop has no limit on attempts, and returns any other kind of error at once.

use std::time::Duration;

use super::{Outage, OutageSubject, Scheduler};
use crate::base::Result;

const FIRST_DELAY: Duration = Duration::from_millis(100);
const LONGEST_DELAY: Duration = Duration::from_secs(5);

/// Returns the delay after this many consecutive failures: 100 ms, 200 ms, and so on up to 5 s.
pub(crate) fn backoff(failures: u32) -> Duration {
    let factor = 2u32.saturating_pow(failures.saturating_sub(1));
    FIRST_DELAY.saturating_mul(factor).min(LONGEST_DELAY)
}

impl Scheduler {
    /// Repeats `call` with back-off for as long as it fails as `unavailable`, and reports the
    /// outage with `what` as its subject.
    pub async fn retry_while_unavailable<T, F: Future<Output = Result<T>>>(
        &self,
        what: impl Into<OutageSubject>,
        mut call: impl FnMut() -> F,
    ) -> Result<T> {
        let outage = Outage::new(what);
        let mut failures = 0u32;
        loop {
            match call().await {
                Err(error) if error.is_unavailable() => outage.note(&error),
                result => return result.inspect(|_| outage.end()),
            }
            failures = failures.saturating_add(1);
            self.sleep(backoff(failures)).await;
        }
    }
}
