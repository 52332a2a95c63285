//! Logs an outage once with its cause, and again when it ends, however many tasks meet it.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;

use crate::base::Error;

/// By what is waiting. It is the process's, as the log is, and nothing in the engine acts on it.
static ONGOING: Mutex<BTreeMap<String, Ongoing>> = Mutex::new(BTreeMap::new());

struct Ongoing {
    witnesses: usize,
    /// The latest, or none while it seems to be over.
    cause: Option<Error>,
}

/// What is waiting at present, and why.
pub(crate) fn outages() -> Vec<(String, Error)> {
    let ongoing = ONGOING.lock();
    ongoing
        .iter()
        .filter_map(|(what, outage)| Some((what.clone(), outage.cause.clone()?)))
        .collect()
}

/// One task's view of whether something is waiting.
pub(crate) struct Outage {
    what: String,
    is_witness: AtomicBool,
}

impl Outage {
    pub fn new(what: impl Into<String>) -> Self {
        Self { what: what.into(), is_witness: AtomicBool::new(false) }
    }

    /// For a call that has no answer yet. It is shown until it is dropped, and is not logged.
    pub fn for_pending_call(what: String, cause: Error) -> Self {
        let mut ongoing = ONGOING.lock();
        let outage = ongoing.entry(what.clone()).or_insert(Ongoing { witnesses: 0, cause: None });
        outage.witnesses += 1;
        outage.cause = Some(cause);
        Self { what, is_witness: AtomicBool::new(true) }
    }

    pub fn note(&self, cause: &Error) {
        let mut ongoing = ONGOING.lock();
        let outage = ongoing.entry(self.what.clone()).or_insert_with(|| {
            tracing::warn!("{} is waiting, and will try again: {cause}", self.what);
            Ongoing { witnesses: 0, cause: None }
        });
        outage.witnesses += usize::from(!self.is_witness.swap(true, Relaxed));
        outage.cause = Some(cause.clone());
    }

    /// It seems to be over. If it is not, it is not logged again.
    pub fn clear_cause(&self) {
        if let Some(outage) = ONGOING.lock().get_mut(&self.what) {
            outage.cause = None;
        }
    }

    pub fn end(&self) {
        if self.is_witness.load(Relaxed) && self.withdraw() {
            tracing::info!("{} is going on again", self.what);
        }
    }

    /// Says whether it was the last witness.
    fn withdraw(&self) -> bool {
        let mut ongoing = ONGOING.lock();
        let Some(outage) = ongoing.get_mut(&self.what) else { return false };
        outage.witnesses -= usize::from(self.is_witness.swap(false, Relaxed));
        outage.witnesses == 0 && ongoing.remove(&self.what).is_some()
    }
}

impl Drop for Outage {
    fn drop(&mut self) {
        if *self.is_witness.get_mut() {
            self.withdraw();
        }
    }
}
