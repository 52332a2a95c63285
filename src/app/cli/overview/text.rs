//! A status as text.

use std::collections::BTreeMap;
use std::time::Duration;

use indicatif::HumanCount;

use crate::app::cli::report;
use crate::app::cli::report::{or_dash, table};
use crate::app::deploy::{Overview, WorkerOverview};
use crate::engine::observe::status::{Bottleneck, ComponentStatus, LastError};
use crate::spi::source::PlanStatus;

/// The text shows those that are furthest behind. JSON has them all.
const SHOWN_PARTITIONS: usize = 20;

pub(in crate::app::cli) fn describe(overview: &Overview) -> String {
    let Overview { name, state, ready_workers, wanted_workers, autoscale, .. } = overview;
    let most = autoscale.as_ref().map_or(String::new(), |scale| format!("..{}", scale.max_workers));
    if overview.workers.is_empty() && overview.bottlenecks.is_empty() || *state == "failed" {
        return format!("`{name}` is {state}; see `topology history {name}`");
    }
    let version = overview.version.map_or(String::new(), |version| format!("version {version}, "));
    let mut lines = vec![format!(
        "`{name}` is {state}: {version}{ready_workers} of {wanted_workers}{most} workers ready"
    )];
    if let (Some(rate), Some(records), Some(seconds)) =
        (overview.records_per_second, overview.lag_records, overview.lag_seconds)
    {
        lines.push(format!(
            "It is {}keeping up: {} records/s, and {} records or {:.1} s behind",
            if overview.keeping_up == Some(true) { "" } else { "NOT " },
            whole(rate),
            HumanCount(records),
            seconds
        ));
    }
    if let Some(PlanStatus { number, reason, isolated, .. }) = &overview.plan {
        lines.push(report::plain(&format!("Plan {number}: {reason}")));
        lines.extend(
            (!isolated.is_empty()).then(|| {
                report::plain(&format!("On workers of their own: {}", isolated.join(", ")))
            }),
        );
    }
    for Bottleneck { component, reason, .. } in &overview.bottlenecks {
        let named =
            component.as_ref().map(|name| (name, reason.strip_prefix(&format!("`{name}` "))));
        lines.push(report::plain(&match named {
            Some((name, Some(rest))) => format!("Held up by `{name}`, which {rest}"),
            Some((name, None)) => format!("Held up by `{name}`: {reason}"),
            None => format!("Held up: {reason}"),
        }));
    }
    lines.extend(
        overview.unmatched_paths.iter().map(|path| report::plain(&format!("Warning: {path}"))),
    );
    let is_news = |error: &&LastError| {
        overview.bottlenecks.iter().all(|bottleneck| !bottleneck.reason.ends_with(&error.message))
    };
    if let Some(LastError { at, message }) = overview.last_error.as_ref().filter(is_news) {
        lines.push(report::plain(&format!("Last error, at {at}: {message}")));
    }
    for worker in overview.workers.iter().filter(|worker| worker.unready.is_none()) {
        let notes =
            [("last ended so", &worker.state.error), ("cannot be asked", &worker.unreachable)];
        for (what, why) in notes {
            lines
                .extend(why.iter().map(|why| {
                    report::plain(&format!("Worker {} {what}: {why}", worker.state.id))
                }));
        }
    }
    let tables = [worker_table(overview), component_table(overview), partition_table(overview)];
    [lines.join("\n")]
        .into_iter()
        .chain(tables.into_iter().filter(|t| t.contains('\n')))
        .collect::<Vec<_>>()
        .join("\n\n")
}

fn worker_table(overview: &Overview) -> String {
    let row = |WorkerOverview { state, status, partition_count, .. }: &WorkerOverview| {
        [
            state.id.clone(),
            state.version.to_string(),
            state.state.replace('_', " "),
            state.restarts.to_string(),
            or_dash(*partition_count),
            or_dash(status.as_ref().map(|status| whole(status.records_per_second))),
            or_dash(state.pid),
            or_dash(state.address.as_ref().filter(|_| state.pid.is_some())),
        ]
    };
    table(
        ["WORKER", "VERSION", "STATE", "RESTARTS", "PARTITIONS", "RECORDS/S", "PID", "HTTP"],
        overview.workers.iter().map(row),
    )
}

fn component_table(overview: &Overview) -> String {
    let row = |c: &ComponentStatus| {
        let bottleneck = overview
            .bottlenecks
            .iter()
            .find(|bottleneck| bottleneck.component.as_ref() == Some(&c.name));
        [
            c.name.clone(),
            whole(c.received_per_second),
            percent(c.busy_ratio),
            or_dash(c.queue_ratio.map(percent)),
            or_dash(
                c.latency_seconds
                    .and_then(|time| Duration::try_from_secs_f64(time).ok())
                    .map(|time| format!("{time:.1?}")),
            ),
            HumanCount(c.failures).to_string(),
            HumanCount(c.dead_letters).to_string(),
            bottleneck
                .map_or("", |bottleneck| if bottleneck.broken { "<- stuck" } else { "<- slowest" })
                .to_owned(),
        ]
    };
    table(
        ["COMPONENT", "TUPLES/S", "BUSY", "QUEUE", "LATENCY", "FAILURES", "DEAD LETTERS", ""],
        overview.components.iter().map(row),
    )
}

fn partition_table(overview: &Overview) -> String {
    let mut all = Vec::new();
    for WorkerOverview { state, status, .. } in &overview.workers {
        all.extend(status.iter().flat_map(|status| &status.partitions).map(|p| (p, &state.id)));
    }
    all.sort_by(|(a, _), (b, _)| b.lag_seconds.total_cmp(&a.lag_seconds));
    let hidden = all.len().saturating_sub(SHOWN_PARTITIONS);
    let rows = all.into_iter().take(SHOWN_PARTITIONS).map(|(p, worker)| {
        let note = if p.stopped.is_some() {
            "stopped"
        } else if p.paused.is_some() {
            "paused"
        } else {
            ""
        };
        let place = format!("{}:{}", p.topic, p.partition);
        let lag = or_dash(p.lag_records.map(HumanCount));
        let row = [
            place,
            worker.clone(),
            or_dash(p.settled),
            or_dash(p.committed),
            lag,
            format!("{:.1}", p.lag_seconds),
            note.to_owned(),
        ];
        ((&p.topic, p.partition, worker), row)
    });
    let rows = BTreeMap::from_iter(rows).into_values();
    let text = table(["PARTITION", "WORKER", "SETTLED", "COMMITTED", "LAG", "LAG (S)", ""], rows);
    if hidden == 0 {
        text
    } else {
        format!("{text}\nand {hidden} that are less far behind; --json has them all")
    }
}

fn percent(share: f64) -> String {
    format!("{:.0}%", share * 100.0)
}

pub(super) fn whole(number: f64) -> String {
    HumanCount(number.round() as u64).to_string()
}
