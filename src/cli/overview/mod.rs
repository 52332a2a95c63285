//! `list`, `status` and `history`.

mod text;

use serde::Serialize;
use serde_json::json;

use self::text::{or_dash, whole};
use super::report::{self, table};
use crate::component::source::PlanStatus;
use crate::component::{Error, Result};
use crate::deploy::{Autoscale, Outcome, Platform, Standing, WorkerState};
use crate::runtime::Status;
use crate::runtime::status::{BEHIND_SECONDS, Holdup, LastError};

#[derive(Serialize)]
struct Overview {
    name: String,
    /// `running`, `degraded`, `down`, `changing`, `deactivated` or `failed`.
    state: &'static str,
    version: Option<u64>,
    /// With an autoscaler, the least.
    wanted_workers: u32,
    autoscale: Option<Autoscale>,
    ready_workers: usize,
    /// These four are null where no worker could be asked.
    keeping_up: Option<bool>,
    records_per_second: Option<f64>,
    lag_records: Option<u64>,
    lag_seconds: Option<f64>,
    /// The newest that a worker follows.
    plan: Option<PlanStatus>,
    holdups: Vec<Holdup>,
    last_error: Option<LastError>,
    workers: Vec<Worker>,
}

#[derive(Serialize)]
struct Worker {
    #[serde(flatten)]
    state: WorkerState,
    /// Why it is not ready, if it is not.
    unready: Option<String>,
    /// Why there is no status, if there is none.
    unreachable: Option<String>,
    status: Option<Status>,
}

impl Worker {
    fn ask(platform: &dyn Platform, state: WorkerState) -> Self {
        let status = platform.status(&state);
        let unready = match (&*state.state, &status) {
            ("running", Ok(status)) => status.unready.clone(),
            // A firewall may keep the API server from a Pod that is well.
            ("running", Err(error)) => (!state.passes_probes).then(|| error.to_string()),
            ("cannot_start", _) => state.error.clone(),
            ("crash_loop", _) => Some(format!(
                "it is in a crash loop: {}",
                state.error.as_deref().unwrap_or_default()
            )),
            (other, _) => Some(
                state
                    .error
                    .as_ref()
                    .map_or(format!("it is {other}"), |e| format!("it is {other}: {e}")),
            ),
        };
        Self {
            state,
            unready,
            unreachable: status.as_ref().err().map(Error::to_string),
            status: status.ok(),
        }
    }
}

impl Overview {
    fn new(platform: &dyn Platform, name: &str, standing: Standing) -> Self {
        let Standing { goal, is_changing, unattended, workers } = standing;
        let workers = std::thread::scope(|scope| {
            let asked = Vec::from_iter(
                workers.into_iter().map(|w| scope.spawn(|| Worker::ask(platform, w))),
            );
            Vec::from_iter(asked.into_iter().filter_map(|asking| asking.join().ok()))
        });
        let statuses = || workers.iter().filter_map(|worker| worker.status.as_ref());
        let (wanted, is_active) = goal.map_or((0, false), |goal| (goal.workers, goal.active));
        let ready = workers.iter().filter(|worker| worker.unready.is_none()).count();
        let fault = |reason| Holdup { component: None, reason, fault: true };
        let mut holdups = Vec::from_iter(unattended.filter(|_| is_active).map(fault));
        let unready = |w: &Worker| {
            Some(format!("worker {} is not ready: {}", w.state.id, w.unready.as_ref()?))
        };
        holdups.extend(
            workers
                .iter()
                .filter_map(unready)
                .map(|why| Holdup { fault: !is_changing, ..fault(why) }),
        );
        for holdup in statuses().flat_map(|status| &status.holdups) {
            holdups.extend((!holdups.contains(holdup)).then(|| holdup.clone()));
        }
        let state = match goal {
            _ if is_changing => "changing",
            None => "failed",
            Some(_) if !is_active => "deactivated",
            Some(_) if ready == 0 => "down",
            Some(_) if ready < wanted as usize || holdups.iter().any(|h| h.fault) => "degraded",
            Some(_) => "running",
        };
        let lag_seconds = statuses().map(|status| status.lag_seconds).reduce(f64::max);
        let is_well = ready > 0 && !holdups.iter().any(|holdup| holdup.fault);
        Self {
            name: name.to_owned(),
            state,
            version: goal.map(|goal| goal.version),
            wanted_workers: wanted,
            autoscale: goal.and_then(|goal| goal.autoscale),
            ready_workers: ready,
            keeping_up: if is_well {
                lag_seconds.map(|lag| lag <= BEHIND_SECONDS)
            } else {
                Some(false)
            },
            records_per_second: statuses()
                .map(|status| status.records_per_second)
                .reduce(|a, b| a + b),
            lag_records: statuses().map(|status| status.lag_records).reduce(|a, b| a + b),
            lag_seconds,
            plan: statuses()
                .filter_map(|status| status.plan.clone())
                .max_by_key(|plan| plan.number),
            holdups,
            last_error: statuses()
                .filter_map(|s| s.last_error.clone())
                .max_by_key(|error| error.at.clone()),
            workers,
        }
    }
}

pub(super) fn status(platform: &dyn Platform, name: &str, json: bool) -> Result<()> {
    let standing = platform.standing(name)?.ok_or_else(|| platform.unknown(name))?;
    let overview = Overview::new(platform, name, standing);
    report::print(if json { serde_json::to_string(&overview)? } else { overview.describe() });
    match overview.state {
        state @ ("degraded" | "down" | "failed") => {
            Err(Error::fatal(format!("`{name}` is {state}")))
        }
        _ => Ok(()),
    }
}

/// One whose records are damaged hides no other.
pub(super) fn list(platform: &dyn Platform, json: bool) -> Result<()> {
    let (mut all, mut result) = (Vec::new(), Ok(()));
    for name in platform.names()? {
        match platform.standing(&name) {
            Ok(standing) => {
                all.extend(standing.map(|standing| Overview::new(platform, &name, standing)))
            }
            Err(error) => result = Err(error),
        }
    }
    let row = |o: &Overview| {
        [
            o.name.clone(),
            o.state.to_owned(),
            or_dash(o.version),
            format!("{}/{}", o.ready_workers, o.wanted_workers),
            or_dash(o.records_per_second.map(whole)),
            or_dash(o.lag_seconds.map(|lag| format!("{lag:.1}"))),
        ]
    };
    report::print(match json {
        true => json!({ "topologies": all }).to_string(),
        false if all.is_empty() => "No topology is submitted here".to_owned(),
        false => table(
            ["NAME", "STATE", "VERSION", "WORKERS", "RECORDS/S", "LAG (S)"],
            all.iter().map(row),
        ),
    });
    result
}

pub(super) fn history(platform: &dyn Platform, name: &str, json: bool) -> Result<()> {
    let goal = platform.standing(name)?.ok_or_else(|| platform.unknown(name))?.goal;
    let (history, mut entries, mut lines) = (platform.history(name)?, Vec::new(), Vec::new());
    for (index, (version, outcome)) in history.iter().enumerate() {
        // A failed version never was what the next one changed.
        let before = history[..index].iter().rev().find(|(_, outcome)| *outcome == Outcome::Ready);
        let changes = before.map(|(before, _)| version.changes_from(before)).unwrap_or_default();
        let (result, error) = match outcome {
            _ if goal.is_some_and(|goal| goal.version == version.number) => ("current", None),
            Outcome::Ready => ("replaced", None),
            Outcome::Unfinished => ("unfinished", None),
            Outcome::Failed(error) => ("failed", Some(error)),
        };
        let back =
            version.rollback_to.map_or(String::new(), |old| format!(", as a rollback to {old}"));
        lines.push(format!(
            "{}  {result:<10}  {} by {}{back}",
            version.number, version.at, version.by
        ));
        lines.extend(changes.iter().chain(error).map(|line| format!("    {line}")));
        entries.push(json!({
            "version": version.number, "state": result, "at": version.at, "by": version.by, "program": version.program,
            "rollback_to": version.rollback_to, "changes": changes, "error": error,
        }));
    }
    let text = Vec::from_iter(lines.iter().map(|line| report::plain(line))).join("\n");
    report::print(if json {
        json!({ "name": name, "versions": entries }).to_string()
    } else {
        text
    });
    Ok(())
}
