//! One worker as an overview shows it: what its platform knows about its process, together with
//! the status that it reports.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::app::deploy::WorkerState;
use crate::base::{Error, Result};
use crate::engine::Status;
use crate::engine::observe::status::{Bottleneck, BottleneckKind, WorkerPhase};

/// A crash loop is over once the process is reading, and has been up for this many seconds.
const RECOVERED_SECONDS: f64 = 5.0;

/// One worker's process state, together with the status that it reports.
#[derive(Clone, Serialize)]
pub(crate) struct WorkerOverview {
    #[serde(flatten)]
    pub state: WorkerState,
    /// Why the worker is not ready. `None` if it is ready.
    pub unready: Option<String>,
    /// Why the worker is not running. Unlike `unready`, this is `None` for a worker that has a
    /// stopped partition or is loading one beside others that it reads, and it repeats no bottleneck.
    pub not_running: Option<String>,
    /// The error from fetching `status`, if that failed.
    pub unreachable: Option<String>,
    pub partition_count: Option<usize>,
    pub status: Option<Status>,
}

impl WorkerOverview {
    pub(super) fn new(mut state: WorkerState, status: Result<Status>) -> Self {
        // A supervisor sees only exits, and cannot tell that the cause has been fixed.
        let has_recovered = status
            .as_ref()
            .is_ok_and(|status| is_running(status) && status.uptime_seconds >= RECOVERED_SECONDS);
        if state.state == "crash_loop" && has_recovered {
            state.state = "running".to_owned();
        }

        let unready = match (&*state.state, &status) {
            ("running", Ok(status)) => status.unready.clone(),
            // A firewall may block the API server from a healthy Pod, so trust the probes.
            ("running", Err(error)) => (!state.passes_probes).then(|| error.to_string()),
            ("cannot_start", _) => state.error.clone(),
            ("crash_loop", _) => Some(format!(
                "the process is in a crash loop: {}",
                state.error.as_deref().unwrap_or_default()
            )),
            (other, _) => match &state.error {
                Some(error) => Some(format!("the process is {other}: {error}")),
                None => Some(format!("the process is {other}")),
            },
        };
        let not_running = match (&*state.state, &status) {
            ("running", Ok(status)) if is_running(status) || is_taking_over(status) => None,
            ("running", Ok(Status { phase: Some(phase), .. })) => {
                Some(format!("the worker is {}", phase.activity()))
            }
            _ => unready.clone(),
        };
        Self {
            state,
            unready,
            not_running,
            unreachable: status.as_ref().err().map(Error::to_string),
            partition_count: status.as_ref().ok().map(|status| status.partitions.len()),
            status: status.ok(),
        }
    }

    /// Whether the worker seems to be reading, although its status cannot be fetched.
    pub(super) fn is_running_unseen(&self) -> bool {
        self.not_running.is_none() && self.status.is_none()
    }
}

fn is_running(status: &Status) -> bool {
    status.unready.is_none() || status.phase == Some(WorkerPhase::Running)
}

/// Whether a worker is loading partitions that it has just been given, and reads its others. A new
/// topic or a new plan of partitions causes that in a healthy topology.
fn is_taking_over(status: &Status) -> bool {
    status.phase == Some(WorkerPhase::Loading)
        && status.partitions.iter().any(|partition| partition.settled.is_some())
}

/// Describes the workers that are not running, each reason once. During an update that is normal.
pub(super) fn bottlenecks(workers: &[WorkerOverview], is_changing: bool) -> Vec<Bottleneck> {
    let mut ids_by_reason: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
    for worker in workers {
        if let Some(reason) = &worker.not_running {
            ids_by_reason.entry(reason).or_default().push(&worker.state.id);
        }
    }
    let describe = |(reason, ids): (&str, Vec<&str>)| {
        let reason = match ids[..] {
            [id] => format!("worker {id} is not ready: {reason}"),
            _ => format!("workers {} are not ready: {reason}", ids.join(", ")),
        };
        Bottleneck { broken: !is_changing, ..Bottleneck::broken(BottleneckKind::Worker, reason) }
    };
    ids_by_reason.into_iter().map(describe).collect()
}
