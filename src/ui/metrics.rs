//! A worker's status in Prometheus's text format.

use axum::http::header;
use axum::response::IntoResponse;
use metrics::{Key, Label, Level, Metadata, Recorder};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusRecorder};

use crate::runtime::Status;

/// It is made anew for each scrape, so a partition that has left is gone from the next.
pub(super) struct Sheet(PrometheusRecorder);

const ORIGIN: Metadata<'static> = Metadata::new("rainband", Level::INFO, None);

impl Sheet {
    pub fn new(topology: &str) -> Self {
        Self(PrometheusBuilder::new().add_global_label("topology", topology).build_recorder())
    }

    pub fn finish(self) -> impl IntoResponse {
        (
            [(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")],
            self.0.handle().render(),
        )
    }

    pub fn counter(&self, name: &str, help: &'static str, labels: &[Label], value: u64) {
        let name = format!("rainband_{name}_total");
        self.0.describe_counter(name.clone().into(), None, help.into());
        self.0.register_counter(&Key::from_parts(name, labels.to_vec()), &ORIGIN).absolute(value);
    }

    pub fn gauge(&self, name: &str, help: &'static str, labels: &[Label], value: impl Into<f64>) {
        let name = format!("rainband_{name}");
        self.0.describe_gauge(name.clone().into(), None, help.into());
        self.0.register_gauge(&Key::from_parts(name, labels.to_vec()), &ORIGIN).set(value.into());
    }
}

pub(super) fn render(status: &Status) -> impl IntoResponse + use<> {
    let sheet = Sheet::new(&status.topology);
    let version = [Label::new("version", env!("CARGO_PKG_VERSION"))];
    sheet.gauge("build_info", "The version of rainband.", &version, 1);
    sheet.gauge(
        "ready",
        "Whether the worker reads all its partitions.",
        &[],
        status.unready.is_none(),
    );
    sheet.gauge("uptime_seconds", "The age of the worker.", &[], status.uptime_seconds);
    sheet.gauge(
        "partitions",
        "Partitions that the worker holds.",
        &[],
        status.partitions.len() as f64,
    );
    sheet.gauge(
        "worker_lag_seconds",
        "The highest `lag_seconds` of its partitions that are not stopped.",
        &[],
        status
            .partitions
            .iter()
            .filter(|p| p.stopped.is_none())
            .map(|p| p.lag_seconds)
            .fold(0.0, f64::max),
    );
    let outages = status.holdups.iter().filter(|holdup| holdup.fault).count();
    sheet.gauge("faults", "Outages, hangs and stopped partitions at present.", &[], outages as f64);
    sheet.counter("files", "Files published.", &[], status.files);
    sheet.counter(
        "missed_offsets",
        "Offsets that retention removed unread.",
        &[],
        status.missed_offsets,
    );
    let help = "Records filed after their topic had passed their time folder.";
    sheet.counter("late_records", help, &[], status.late_records);
    for c in &status.components {
        let labels = [Label::new("component", c.name.clone())];
        let counter = |name, help, value| sheet.counter(name, help, &labels, value);
        counter("received", "Tuples that came to a component, replays too.", c.received);
        counter("failures", "Tuples that a component failed or rejected.", c.failures);
        counter("dropped", "Committed records that it emitted nothing for.", c.dropped);
        counter("dead_letters", "Committed records that it rejected.", c.dead_letters);
        match &*c.kind {
            "spout" => counter("read", "Committed records of a spout.", c.committed_records),
            "sink" | "repartition" => {
                counter("written", "Committed tuples that a sink stored.", c.committed_records)
            }
            _ => counter("emitted", "Tuples that a bolt emitted, replays too.", c.emitted),
        }
        sheet.gauge(
            "busy_ratio",
            "The share of the last 10 s that it was at work.",
            &labels,
            c.busy,
        );
        sheet.gauge("waiting", "Whether it waits for a server that is down.", &labels, c.waiting);
        let gauge =
            |name, help, value: Option<f64>| value.map(|v| sheet.gauge(name, help, &labels, v));
        gauge("queue_ratio", "How full its queue is.", c.queue_fill);
        gauge(
            "latency_seconds",
            "How long a tuple was with it, in the last 10 s.",
            c.latency_seconds,
        );
    }
    for p in &status.partitions {
        let labels = [
            Label::new("topic", p.topic.clone()),
            Label::new("partition", p.partition.to_string()),
        ];
        let gauge =
            |name, help, value: Option<f64>| value.map(|v| sheet.gauge(name, help, &labels, v));
        gauge(
            "lag_seconds",
            "The age of the first record that is not settled.",
            Some(p.lag_seconds),
        );
        gauge("lag_records", "Offsets that are not settled.", p.lag_records.map(|lag| lag as f64));
        let uncommitted =
            p.end.zip(p.committed).map(|(end, committed)| (end - committed).max(0) as f64);
        gauge("uncommitted_records", "Offsets that are not committed.", uncommitted);
        gauge(
            "committed_offset",
            "The offset that a restart would read from.",
            p.committed.map(|o| o as f64),
        );
        gauge(
            "partition_stopped",
            "Whether it waits for a person.",
            Some(p.stopped.is_some().into()),
        );
    }
    // The name is a label, so that it may be any text and can clash with none of the above.
    for (name, &count) in &status.counters {
        sheet.counter(
            "user",
            "The topology's own counters.",
            &[Label::new("name", name.clone())],
            count,
        );
    }
    for (name, level) in &status.gauges {
        let labels = [Label::new("name", name.clone())];
        sheet.gauge("user_value", "The topology's own gauges.", &labels, level.unwrap_or(f64::NAN));
    }
    sheet.finish()
}
