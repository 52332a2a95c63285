//! `list`, `status` and `history`.

use std::collections::BTreeMap;

use indicatif::HumanCount;
use serde::Serialize;
use serde_json::json;

use super::report::{self, table};
use crate::component::{Error, Result};
use crate::deploy::{Outcome, Platform, Standing, WorkerState};
use crate::runtime::Status;
use crate::runtime::status::{BEHIND_SECONDS, ComponentStatus, Holdup, LastError};

/// The text shows those that are furthest behind. JSON has them all.
const SHOWN_PARTITIONS: usize = 20;

#[derive(Serialize)]
struct Overview {
    name: String,
    /// `running`, `degraded`, `down`, `changing`, `deactivated` or `failed`.
    state: &'static str,
    version: Option<u64>,
    wanted_workers: u32,
    ready_workers: usize,
    /// These four are null where no worker could be asked.
    keeping_up: Option<bool>,
    records_per_second: Option<f64>,
    lag_records: Option<u64>,
    lag_seconds: Option<f64>,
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
            holdups,
            last_error: statuses()
                .filter_map(|s| s.last_error.clone())
                .max_by_key(|error| error.at.clone()),
            workers,
        }
    }

    fn describe(&self) -> String {
        let Self { name, state, ready_workers, wanted_workers, .. } = self;
        let Some(version) =
            self.version.filter(|_| !self.workers.is_empty() || !self.holdups.is_empty())
        else {
            return format!("`{name}` is {state}; see `topology history {name}`");
        };
        let mut lines = vec![format!(
            "`{name}` is {state}: version {version}, {ready_workers} of {wanted_workers} workers ready"
        )];
        if let (Some(rate), Some(records), Some(seconds)) =
            (self.records_per_second, self.lag_records, self.lag_seconds)
        {
            lines.push(format!(
                "It is {}keeping up: {} records/s, and {} records or {:.1} s behind",
                if self.keeping_up == Some(true) { "" } else { "NOT " },
                whole(rate),
                HumanCount(records),
                seconds
            ));
        }
        for Holdup { component, reason, .. } in &self.holdups {
            let by = component.as_ref().map_or(String::new(), |name| format!(" by `{name}`"));
            lines.push(report::plain(&format!("Held up{by}: {reason}")));
        }
        if let Some(LastError { at, message }) = &self.last_error {
            lines.push(report::plain(&format!("Last error, at {at}: {message}")));
        }
        for worker in self.workers.iter().filter(|worker| worker.unready.is_none()) {
            let notes =
                [("last ended so", &worker.state.error), ("cannot be asked", &worker.unreachable)];
            for (what, why) in notes {
                lines.extend(why.iter().map(|why| {
                    report::plain(&format!("Worker {} {what}: {why}", worker.state.id))
                }));
            }
        }
        let tables = [self.worker_table(), self.component_table(), self.partition_table()];
        [lines.join("\n")]
            .into_iter()
            .chain(tables.into_iter().filter(|t| t.contains('\n')))
            .collect::<Vec<_>>()
            .join("\n\n")
    }

    fn worker_table(&self) -> String {
        let row = |Worker { state, status, .. }: &Worker| {
            [
                state.id.clone(),
                state.version.to_string(),
                state.state.replace('_', " "),
                state.restarts.to_string(),
                or_dash(status.as_ref().map(|status| status.partitions.len())),
                or_dash(status.as_ref().map(|status| whole(status.records_per_second))),
                or_dash(state.pid),
                or_dash(state.address.as_ref().filter(|_| state.pid.is_some())),
            ]
        };
        table(
            ["WORKER", "VERSION", "STATE", "RESTARTS", "PARTITIONS", "RECORDS/S", "PID", "HTTP"],
            self.workers.iter().map(row),
        )
    }

    fn component_table(&self) -> String {
        let mut all: Vec<ComponentStatus> = Vec::new();
        for one in self
            .workers
            .iter()
            .filter_map(|worker| worker.status.as_ref())
            .flat_map(|s| &s.components)
        {
            match all.iter_mut().find(|sum| sum.name == one.name) {
                None => all.push(one.clone()),
                Some(sum) => {
                    sum.received_per_second += one.received_per_second;
                    sum.busy = sum.busy.max(one.busy);
                    sum.failures += one.failures;
                    sum.dead_letters += one.dead_letters;
                }
            }
        }
        let row = |c: ComponentStatus| {
            [
                c.name,
                whole(c.received_per_second),
                format!("{:.0}%", c.busy * 100.0),
                HumanCount(c.failures).to_string(),
                HumanCount(c.dead_letters).to_string(),
            ]
        };
        table(
            ["COMPONENT", "TUPLES/S", "BUSY", "FAILURES", "DEAD LETTERS"],
            all.into_iter().map(row),
        )
    }

    fn partition_table(&self) -> String {
        let mut all = Vec::new();
        for Worker { state, status, .. } in &self.workers {
            all.extend(status.iter().flat_map(|status| &status.partitions).map(|p| (p, &state.id)));
        }
        all.sort_by(|(a, _), (b, _)| b.lag_seconds.total_cmp(&a.lag_seconds));
        let hidden = all.len().saturating_sub(SHOWN_PARTITIONS);
        let rows = all.into_iter().take(SHOWN_PARTITIONS).map(|(p, worker)| {
            let note = if p.stopped.is_some() {
                "stopped"
            } else if p.paused {
                "paused"
            } else {
                ""
            };
            let (place, lag) =
                (format!("{}:{}", p.topic, p.partition), or_dash(p.lag_records.map(HumanCount)));
            let row = [
                place,
                worker.clone(),
                or_dash(p.position),
                or_dash(p.committed),
                lag,
                format!("{:.1}", p.lag_seconds),
                note.to_owned(),
            ];
            ((&p.topic, p.partition, worker), row)
        });
        let rows = BTreeMap::from_iter(rows).into_values();
        let text =
            table(["PARTITION", "WORKER", "POSITION", "COMMITTED", "LAG", "LAG (S)", ""], rows);
        if hidden == 0 {
            text
        } else {
            format!("{text}\nand {hidden} that are less far behind; --json has them all")
        }
    }
}

fn whole(number: f64) -> String {
    HumanCount(number.round() as u64).to_string()
}

fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or("-".to_owned(), |value| value.to_string())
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
