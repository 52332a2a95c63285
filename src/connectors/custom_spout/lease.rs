//! Chooses the one worker that reads a spout which fails over. The lease holder's id is in the file
//! of committed offsets, so no other worker can commit. The holder rewrites that file every few
//! seconds. Another worker takes over when the file has not changed for [`LEASE_TIMEOUT`] by its own
//! clock, so the workers' clocks need not agree.
//!
//! `source` runs `compete` in each worker. A holder that is frozen may go on reading after a
//! takeover, but `Storage::commit` refuses its offsets. A worker that leaves gives the lease up, so
//! the next need not wait.

use std::time::Duration;

use super::Storage;
use crate::base::scheduler::{Outage, OutageSubject};
use crate::base::{Clock, Error, Result};

const RENEW_EVERY: Duration = Duration::from_secs(3);
/// The interval at which a worker without the lease checks it.
const CHECK_EVERY: Duration = Duration::from_secs(1);
const LEASE_TIMEOUT: Duration = Duration::from_secs(10);

/// Keeps trying to acquire or renew the lease. Calls `on_change` with whether this worker holds it,
/// at first and at each change. Returns only with an error that is not an outage.
pub(super) async fn compete(
    storage: &Storage,
    subject: OutageSubject,
    clock: Clock,
    on_change: impl Fn(bool),
) -> Error {
    let own_id = storage.candidate.get().cloned();
    let outage = Outage::new(subject);
    let mut reported = None;
    let mut seen_number = -1;
    let mut seen_at = Duration::ZERO;
    let mut renewed_at = Duration::ZERO;
    loop {
        let attempt = storage.rewrite(|file, number| {
            let now = clock.0.now();
            // Each rewrite of the file has a new number, so a change shows that the holder is alive.
            if seen_number != number {
                seen_number = number;
                seen_at = now;
            }
            let holder = std::mem::replace(&mut file.holder, own_id.clone());
            holder.is_none() || holder == own_id || now - seen_at >= LEASE_TIMEOUT
        });
        let holds = match attempt.await {
            Ok(holds) => {
                outage.end();
                renewed_at = clock.0.now();
                holds
            }
            Err(error) if error.is_unavailable() => {
                // Workers often lose a race for the file, so a brief failure is not reported.
                if clock.0.now() - renewed_at > RENEW_EVERY {
                    outage.note(&error);
                }
                reported == Some(true) && clock.0.now() - renewed_at < LEASE_TIMEOUT
            }
            Err(error) => return error,
        };
        if reported.replace(holds) != Some(holds) {
            on_change(holds);
        }
        clock.sleep(if holds { RENEW_EVERY } else { CHECK_EVERY }).await;
    }
}

/// Releases the lease, and returns whether this worker held it.
pub(super) async fn give_up(storage: &Storage) -> Result<bool> {
    storage.rewrite(|file, _| file.holder.take().as_ref() == storage.candidate.get()).await
}
