//! A status as text.

use std::collections::BTreeMap;

use indicatif::HumanCount;

use super::{Overview, Worker};
use crate::cli::report::{self, table};
use crate::component::source::PlanStatus;
use crate::runtime::status::{ComponentStatus, Holdup, LastError};

/// The text shows those that are furthest behind. JSON has them all.
const SHOWN_PARTITIONS: usize = 20;

impl Overview {
    pub(super) fn describe(&self) -> String {
        let Self { name, state, ready_workers, wanted_workers, autoscale, .. } = self;
        let most = autoscale.map_or(String::new(), |scale| format!("..{}", scale.most));
        let Some(version) =
            self.version.filter(|_| !self.workers.is_empty() || !self.holdups.is_empty())
        else {
            return format!("`{name}` is {state}; see `topology history {name}`");
        };
        let mut lines = vec![format!(
            "`{name}` is {state}: version {version}, {ready_workers} of {wanted_workers}{most} workers ready"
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
        if let Some(PlanStatus { number, reason, isolated, .. }) = &self.plan {
            lines.push(report::plain(&format!("Plan {number}: {reason}")));
            lines.extend((!isolated.is_empty()).then(|| {
                report::plain(&format!("On workers of their own: {}", isolated.join(", ")))
            }));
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

pub(super) fn whole(number: f64) -> String {
    HumanCount(number.round() as u64).to_string()
}

pub(super) fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or("-".to_owned(), |value| value.to_string())
}
