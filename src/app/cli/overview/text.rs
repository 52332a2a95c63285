//! Formats a topology's `Overview` for `status` and `top`: a few summary lines, then tables of the
//! workers, the components and the partitions.

use std::time::Duration;

use indicatif::HumanCount;

use crate::app::cli::report;
use crate::app::cli::report::{or_dash, table};
use crate::app::deploy::{Overview, PartitionOverview, PartitionState, WorkerOverview, shell_line};
use crate::app::ui::DeadLetterCount;
use crate::base::counted;
use crate::engine::observe::status::{Bottleneck, BottleneckKind, ComponentStatus, LastError};
use crate::spi::source::PlanStatus;

/// The table shows this many partitions, the worst first. `--json` has all of them.
const SHOWN_PARTITIONS: usize = 20;

pub(in crate::app::cli) fn describe(overview: &Overview, dead_letters: &DeadLetterCount) -> String {
    let Overview { name, state, .. } = overview;
    let has_nothing_to_show = overview.workers.is_empty() && overview.bottlenecks.is_empty();
    if has_nothing_to_show || *state == "failed" {
        return format!("`{name}` is {state}; see `{}`", overview.commands.text("history"));
    }

    let mut lines = summary_lines(overview);
    lines.extend(problem_lines(overview).iter().map(|line| report::plain(line)));

    let mut sections = vec![lines.join("\n")];
    let tables = [
        worker_table(overview),
        component_table(overview, dead_letters),
        partition_table(overview),
    ];
    // A table of one line has only its header.
    sections.extend(tables.into_iter().filter(|table| table.contains('\n')));
    sections.join("\n\n")
}

/// Describes the state, the verdict, the throughput, the lag and the plan that assigns partitions.
fn summary_lines(overview: &Overview) -> Vec<String> {
    let Overview { name, state, running_workers, wanted_workers, autoscale, .. } = overview;
    let max = autoscale.as_ref().map_or(String::new(), |scale| format!("..{}", scale.max_workers));
    let version = overview.version.map_or(String::new(), |version| format!("version {version}, "));
    let mut lines = vec![format!(
        "`{name}` is {state}: {version}{running_workers} of {wanted_workers}{max} workers running"
    )];
    let mut verdict = report::plain(&overview.verdict.text);
    if let Some(rate) = overview.records_per_second {
        let lag = match (overview.lag_records, overview.lag_seconds) {
            (Some(records), Some(seconds)) => {
                format!("a lag of {} or {seconds:.1} s", counted(records, "record"))
            }
            (Some(records), None) => format!("a lag of {}", counted(records, "record")),
            (None, Some(seconds)) => format!("a lag of {seconds:.1} s"),
            (None, None) => "an unknown lag".to_owned(),
        };
        verdict += &format!(": {} records/s, with {lag}", whole(rate));
    }
    lines.push(verdict);
    if let Some(seconds) = overview.freshness_seconds.filter(|&seconds| seconds >= 1.0) {
        lines.push(format!(
            "Freshness: the oldest record that readers cannot see yet is {seconds:.1} s old"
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
    let reasons = overview.bottlenecks.iter().map(|bottleneck| &bottleneck.reason);
    let mut lines = Vec::from_iter(reasons.map(|reason| format!("Bottleneck: {reason}")));
    lines.extend(overview.unmatched_paths.iter().map(|path| format!("Warning: {path}")));
    if let Some(LastError { at, message }) = &overview.last_error
        && overview.verdict.error_is_current
    {
        lines.push(format!("Last error, at {at}: {message}"));
    }
    // A worker that is not running is listed as a bottleneck already.
    for worker in overview.workers.iter().filter(|worker| worker.not_running.is_none()) {
        let id = &worker.state.id;
        if let Some(error) = &worker.state.error {
            lines.push(format!("Worker {id} last exited with: {error}"));
        }
        if let Some(error) = &worker.unreachable {
            lines.push(format!("Worker {id} is unreachable: {error}"));
        }
    }
    lines.extend(
        overview.verdict.advice.as_ref().map(|words| format!("Next: {}", shell_line(words))),
    );
    lines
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

fn component_table(overview: &Overview, dead_letters: &DeadLetterCount) -> String {
    let or_more = if dead_letters.partial { "+" } else { "" };
    let row = |component: &ComponentStatus| {
        let bottleneck = overview
            .bottlenecks
            .iter()
            .find(|bottleneck| bottleneck.component.as_ref() == Some(&component.name));
        let open = dead_letters.of_component(&component.name).map(HumanCount);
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
            or_dash(open.map(|open| format!("{open}{or_more}"))),
            bottleneck.map_or("", marker).to_owned(),
        ]
    };
    table(
        ["COMPONENT", "TUPLES/S", "BUSY", "QUEUE", "LATENCY", "FAILURES", "DEAD LETTERS", ""],
        overview.components.iter().map(row),
    )
}

/// Returns the note beside a component that is a bottleneck.
fn marker(bottleneck: &Bottleneck) -> &'static str {
    match bottleneck.kind {
        kind if kind.is_rejecting() => "<- rejecting",
        BottleneckKind::Failing => "<- failing",
        BottleneckKind::UnknownLag => "<- lag unknown",
        _ if bottleneck.broken => "<- stuck",
        _ => "<- slowest",
    }
}

fn partition_table(overview: &Overview) -> String {
    let or_unknown = |figure: Option<String>| figure.unwrap_or("unknown".to_owned());
    let seconds = |time: Option<f64>| or_unknown(time.map(|time| format!("{time:.1}")));
    let row = |PartitionOverview { status, worker, state, .. }: &PartitionOverview| {
        [
            status.name(),
            or_dash(worker.as_ref()),
            or_dash(status.settled),
            or_dash(status.committed),
            or_unknown(status.lag_records.map(|records| HumanCount(records).to_string())),
            seconds(status.lag_seconds),
            seconds(status.freshness_seconds),
            if *state == PartitionState::Reading { "" } else { state.label() }.to_owned(),
        ]
    };
    let head =
        ["PARTITION", "WORKER", "SETTLED", "COMMITTED", "LAG", "LAG (S)", "FRESHNESS (S)", ""];
    let text = table(head, overview.partitions.iter().take(SHOWN_PARTITIONS).map(row));
    match overview.partitions.len().saturating_sub(SHOWN_PARTITIONS) {
        0 => text,
        omitted => format!("{text}\nand {omitted} more that are no worse; --json lists them all"),
    }
}

fn percent(share: f64) -> String {
    format!("{:.0}%", share * 100.0)
}

/// Rounds `number`, and formats it with thousands separators.
pub(super) fn whole(number: f64) -> String {
    HumanCount(number.round() as u64).to_string()
}
