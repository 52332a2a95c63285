use std::time::Duration;

use super::{Outage, Scheduler};
use crate::base::Result;

const FIRST: Duration = Duration::from_millis(100);
const LONGEST: Duration = Duration::from_secs(5);

/// How long to wait after this many failures in a row.
pub(crate) fn backoff(failures: u32) -> Duration {
    FIRST.saturating_mul(2u32.saturating_pow(failures.saturating_sub(1))).min(LONGEST)
}

impl Scheduler {
    /// Repeats `call` for as long as it fails as `unavailable`.
    pub async fn retry_while_unavailable<T, F: Future<Output = Result<T>>>(
        &self,
        what: &str,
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
