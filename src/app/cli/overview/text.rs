//! Formats a topology's `Overview` for `status` and `top`: a few summary lines, then tables of the
//! workers, the components and the partitions.

use std::collections::BTreeMap;
use std::time::Duration;

use indicatif::HumanCount;

use crate::app::cli::report;
use crate::app::cli::report::{or_dash, table};
use crate::app::deploy::{Overview, WorkerOverview};
use crate::engine::observe::status::{Bottleneck, ComponentStatus, LastError};
use crate::spi::source::PlanStatus;

/// The table shows this many partitions, those with the highest lag. `--json` has all of them.
const SHOWN_PARTITIONS: usize = 20;

pub(in crate::app::cli) fn describe(overview: &Overview) -> String {
    let Overview { name, state, .. } = overview;
    let has_nothing_to_show = overview.workers.is_empty() && overview.bottlenecks.is_empty();
    if has_nothing_to_show || *state == "failed" {
        return format!("`{name}` is {state}; see `{}`", overview.commands.text("history"));
    }

    let mut lines = summary_lines(overview);
    lines.extend(problem_lines(overview).iter().map(|line| report::plain(line)));

    let mut sections = vec![lines.join("\n")];
    let tables = [worker_table(overview), component_table(overview), partition_table(overview)];
    // A table of one line has only its header.
    sections.extend(tables.into_iter().filter(|table| table.contains('\n')));
    sections.join("\n\n")
}

/// Describes the state, the throughput, the lag and the plan that assigns partitions.
fn summary_lines(overview: &Overview) -> Vec<String> {
    let Overview { name, state, ready_workers, wanted_workers, autoscale, .. } = overview;
    let max = autoscale.as_ref().map_or(String::new(), |scale| format!("..{}", scale.max_workers));
    let version = overview.version.map_or(String::new(), |version| format!("version {version}, "));
    let mut lines = vec![format!(
        "`{name}` is {state}: {version}{ready_workers} of {wanted_workers}{max} workers ready"
    )];
    if let (Some(rate), Some(records), Some(seconds)) =
        (overview.records_per_second, overview.lag_records, overview.lag_seconds)
    {
        lines.push(format!(
            "It is {}keeping up: {} records/s, with a lag of {} records or {seconds:.1} s",
            if overview.keeping_up == Some(true) { "" } else { "NOT " },
            whole(rate),
            HumanCount(records),
        ));
    }
    if let Some(PlanStatus { number, reason, isolated, .. }) = &overview.plan {
        lines.push(report::plain(&format!("Plan {number}: {reason}")));
        if !isolated.is_empty() {
            lines.push(report::plain(&format!("On workers of their own: {}", isolated.join(", "))));
        }
    }
    lines
}

/// Describes bottlenecks, warnings and errors. The lines may quote a record, so the caller must
/// remove control characters.
fn problem_lines(overview: &Overview) -> Vec<String> {
    let mut lines = Vec::from_iter(overview.bottlenecks.iter().map(bottleneck_line));
    lines.extend(overview.unmatched_paths.iter().map(|path| format!("Warning: {path}")));
    if let Some(LastError { at, message }) = &overview.last_error {
        let is_shown = overview.bottlenecks.iter().any(|shown| shown.reason.ends_with(message));
        if !is_shown {
            lines.push(format!("Last error, at {at}: {message}"));
        }
    }
    // A worker that is not ready is listed as a bottleneck already.
    for worker in overview.workers.iter().filter(|worker| worker.unready.is_none()) {
        let id = &worker.state.id;
        if let Some(error) = &worker.state.error {
            lines.push(format!("Worker {id} last exited with: {error}"));
        }
        if let Some(error) = &worker.unreachable {
            lines.push(format!("Worker {id} is unreachable: {error}"));
        }
    }
    lines
}

fn bottleneck_line(Bottleneck { component, reason, .. }: &Bottleneck) -> String {
    match component {
        Some(name) if !reason.starts_with(&format!("`{name}` ")) => {
            format!("Bottleneck: `{name}`: {reason}")
        }
        _ => format!("Bottleneck: {reason}"),
    }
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
    let row = |component: &ComponentStatus| {
        let bottleneck = overview
            .bottlenecks
            .iter()
            .find(|bottleneck| bottleneck.component.as_ref() == Some(&component.name));
        [
            component.name.clone(),
            whole(component.received_per_second),
            percent(component.busy_ratio),
            or_dash(component.queue_ratio.map(percent)),
            or_dash(
                component
                    .latency_seconds
                    .and_then(|time| Duration::try_from_secs_f64(time).ok())
                    .map(|time| format!("{time:.1?}")),
            ),
            HumanCount(component.failures).to_string(),
            HumanCount(component.dead_letters).to_string(),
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
    let omitted = all.len().saturating_sub(SHOWN_PARTITIONS);
    let rows = all.into_iter().take(SHOWN_PARTITIONS).map(|(p, worker)| {
        let note = if p.stopped.is_some() {
            "stopped"
        } else if p.paused.is_some() {
            "paused"
        } else {
            ""
        };
        let name = format!("{}:{}", p.topic, p.partition);
        let lag = or_dash(p.lag_records.map(HumanCount));
        let row = [
            name,
            worker.clone(),
            or_dash(p.settled),
            or_dash(p.committed),
            lag,
            format!("{:.1}", p.lag_seconds),
            note.to_owned(),
        ];
        ((&p.topic, p.partition, worker), row)
    });
    // The rows were chosen by lag, but are shown in order of topic and partition.
    let rows = BTreeMap::from_iter(rows).into_values();
    let text = table(["PARTITION", "WORKER", "SETTLED", "COMMITTED", "LAG", "LAG (S)", ""], rows);
    if omitted == 0 {
        text
    } else {
        format!("{text}\nand {omitted} more with less lag; --json lists them all")
    }
}

fn percent(share: f64) -> String {
    format!("{:.0}%", share * 100.0)
}

/// Rounds `number`, and formats it with thousands separators.
pub(super) fn whole(number: f64) -> String {
    HumanCount(number.round() as u64).to_string()
}
