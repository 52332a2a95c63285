//! Chooses the worker that reads a spout which fails over. The holder's name is in the file of
//! positions, so no other can commit. It writes that anew every few seconds, and the others time
//! its silence by their own clocks.

use std::time::Duration;

use super::Storage;
use crate::base::scheduler::{Outage, OutageSubject};
use crate::base::{Clock, Error, Result};

const RENEW: Duration = Duration::from_secs(3);
const WATCH: Duration = Duration::from_secs(1);
const SILENCE: Duration = Duration::from_secs(10);

/// Tells whether this worker holds the lease, at first and at each change. It ends only with a failure.
pub(super) async fn compete(
    storage: &Storage,
    subject: OutageSubject,
    clock: Clock,
    tell: impl Fn(bool),
) -> Error {
    let own = storage.candidate.get().cloned();
    let outage = Outage::new(subject);
    let mut told = None;
    let mut seen = (-1, Duration::ZERO);
    let mut renewed = Duration::ZERO;
    loop {
        let attempt = storage.rewrite(|positions, number| {
            let now = clock.0.now();
            if seen.0 != number {
                seen = (number, now);
            }
            let holder = std::mem::replace(&mut positions.holder, own.clone());
            holder.is_none() || holder == own || now - seen.1 >= SILENCE
        });
        let holds = match attempt.await {
            Ok(holds) => {
                outage.end();
                renewed = clock.0.now();
                holds
            }
            Err(error) if error.is_unavailable() => {
                // Those who wait lose races all the time.
                if clock.0.now() - renewed > RENEW {
                    outage.note(&error);
                }
                told == Some(true) && clock.0.now() - renewed < SILENCE
            }
            Err(error) => return error,
        };
        if told.replace(holds) != Some(holds) {
            tell(holds);
        }
        clock.sleep(if holds { RENEW } else { WATCH }).await;
    }
}

pub(super) async fn give_up(storage: &Storage) -> Result<bool> {
    storage
        .rewrite(|positions, _| positions.holder.take().as_ref() == storage.candidate.get())
        .await
}
