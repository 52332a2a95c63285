//! Keeps the list of ongoing outages, which the worker's status shows.
//!
//! Many tasks may wait for the same unavailable server. The outage is logged once with its cause
//! when the first task meets it, and once more when the last task recovers. Tasks share an outage
//! if they give the same `OutageSubject`, which names what is waiting and not the server.
//!
//! This module only reports. The callers do the retrying, and `engine::observe::outages` reads the
//! list.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;

use crate::base::Error;

/// The ongoing outages, by what is waiting. The map is global to the process, like the
/// log. It is only reported, and the engine decides nothing by it.
static ONGOING: Mutex<BTreeMap<OutageSubject, OngoingOutage>> = Mutex::new(BTreeMap::new());

/// What is waiting during an outage. A plain string converts to a subject that is not a component.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct OutageSubject {
    /// How the log and the status name the subject, such as "the ledger".
    text: String,
    /// The name of the topology's component that is waiting, which the status shows as a bottleneck.
    pub component: Option<String>,
}

impl OutageSubject {
    /// Returns the subject for the component called `name`.
    pub fn component(name: &str) -> Self {
        Self { text: format!("`{name}`"), component: Some(name.to_owned()) }
    }

    /// Returns the subject for the spout called `name`.
    pub fn spout(name: &str) -> Self {
        Self { text: format!("the spout `{name}`"), component: Some(name.to_owned()) }
    }
}

impl<T: AsRef<str>> From<T> for OutageSubject {
    fn from(text: T) -> Self {
        Self { text: text.as_ref().to_owned(), component: None }
    }
}

impl From<&OutageSubject> for OutageSubject {
    fn from(subject: &OutageSubject) -> Self {
        subject.clone()
    }
}

impl Display for OutageSubject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

/// An outage that at least one task is waiting on.
struct OngoingOutage {
    waiting_tasks: usize,
    /// The latest error, or `None` while the outage seems to be over.
    cause: Option<Error>,
}

/// Returns everything that is waiting at present, with the cause.
pub(crate) fn outages() -> Vec<(OutageSubject, Error)> {
    let ongoing = ONGOING.lock();
    ongoing
        .iter()
        .filter_map(|(what, outage)| Some((what.clone(), outage.cause.clone()?)))
        .collect()
}

/// One task's handle for reporting an outage. Dropping the handle withdraws the report.
pub(crate) struct Outage {
    /// Handles with the same subject report one outage.
    what: OutageSubject,
    /// Whether this handle is counted in [`OngoingOutage::waiting_tasks`].
    is_waiting: AtomicBool,
}

impl Outage {
    pub fn new(what: impl Into<OutageSubject>) -> Self {
        Self { what: what.into(), is_waiting: AtomicBool::new(false) }
    }

    /// Records a failure, and logs it if it starts a new outage.
    pub fn note(&self, cause: &Error) {
        let mut ongoing = ONGOING.lock();
        let outage = ongoing.entry(self.what.clone()).or_insert_with(|| {
            tracing::warn!("{} is waiting, and will try again: {cause}", self.what);
            OngoingOutage { waiting_tasks: 0, cause: None }
        });
        let was_waiting = self.is_waiting.swap(true, Relaxed);
        if !was_waiting {
            outage.waiting_tasks += 1;
        }
        outage.cause = Some(cause.clone());
    }

    /// Stops listing the outage, because it seems to be over. If another failure follows, the
    /// outage is listed again but not logged again.
    pub fn clear_cause(&self) {
        if self.is_waiting.load(Relaxed)
            && let Some(outage) = ONGOING.lock().get_mut(&self.what)
        {
            outage.cause = None;
        }
    }

    /// Records that this task has recovered, and logs the recovery if no other task is waiting.
    pub fn end(&self) {
        if self.is_waiting.load(Relaxed) && self.stop_waiting() {
            tracing::info!("{} is going on again", self.what);
        }
    }

    /// Returns whether this task was the last to wait, which ends the outage.
    fn stop_waiting(&self) -> bool {
        let mut ongoing = ONGOING.lock();
        let Some(outage) = ongoing.get_mut(&self.what) else { return false };
        let was_waiting = self.is_waiting.swap(false, Relaxed);
        if was_waiting {
            outage.waiting_tasks -= 1;
        }

        let is_over = outage.waiting_tasks == 0;
        if is_over {
            ongoing.remove(&self.what);
        }
        is_over
    }
}

impl Drop for Outage {
    fn drop(&mut self) {
        if *self.is_waiting.get_mut() {
            self.stop_waiting();
        }
    }
}
