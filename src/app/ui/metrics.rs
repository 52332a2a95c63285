//! Renders a worker's `Status` in the Prometheus text format, for `/metrics`.
//!
//! Each metric is a row in one of the tables here. `audit_metrics` reuses `MetricGroup` and
//! `MetricsPage` for its own tables, and docs/reference/metrics.md is generated from both. Nothing
//! is counted here: `worker_routes` passes a fresh status for each scrape.

use axum::http::header;
use axum::response::IntoResponse;
use metrics::{Key, Label, Level, Metadata, Recorder};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusRecorder};

use crate::engine::Status;
use crate::engine::observe::status::{
    BottleneckKind, ComponentStatus, LagTotals, PartitionStatus, WorkerPhase,
};

/// Metrics that have the same labels and are read from the same `T`.
pub(super) struct MetricGroup<T: 'static> {
    labels: &'static [&'static str],
    metrics: &'static [Metric<T>],
}

/// A metric's name without `rainband_`, its help text, and a function that reads its value. A
/// metric whose value is `None` is left out. A name that ends in `_total` makes it a counter.
type Metric<T> = (&'static str, &'static str, fn(&T) -> Option<f64>);

impl<T> MetricGroup<T> {
    pub const fn new(labels: &'static [&'static str], metrics: &'static [Metric<T>]) -> Self {
        Self { labels, metrics }
    }

    #[cfg(test)]
    pub fn described(&self) -> impl Iterator<Item = super::Described> {
        self.metrics.iter().map(|&(name, help, _)| (name, self.labels, help))
    }
}

const BUILD: MetricGroup<()> = MetricGroup::new(
    &["version"],
    &[("build_info", "Always 1; the label has the version of rainband", |()| Some(1.0))],
);

const WORKER: MetricGroup<Status> = MetricGroup::new(
    &[],
    &[
        ("ready", "1 if the worker is reading all of its partitions, otherwise 0", |status| {
            Some(status.unready.is_none().into())
        }),
        (
            "running",
            "1 if the worker is reading all of its partitions that are not stopped, otherwise 0",
            |status| Some((status.phase == Some(WorkerPhase::Running)).into()),
        ),
        ("uptime_seconds", "Time since the worker started", |status| Some(status.uptime_seconds)),
        ("partitions", "Partitions assigned to the worker", |status| {
            Some(status.partitions.len() as f64)
        }),
        (
            "broken_holdups",
            "The current number of server outages, hung components, reasons for stopped partitions, and components that reject most records",
            |status| {
                Some(status.bottlenecks.iter().filter(|bottleneck| bottleneck.broken).count() as f64)
            },
        ),
        ("files_total", "Files published", |status| Some(status.files as f64)),
        (
            "gap_offsets_total",
            "Offsets that Kafka's retention deleted before they were read",
            |status| Some(status.gap_offsets as f64),
        ),
        (
            "late_records_total",
            "Records that arrived after their time folder was complete",
            |status| Some(status.late_records as f64),
        ),
        (
            "evicted_keys_total",
            "Dedup keys evicted before the end of their window because of `max_keys`",
            |status| Some(status.evicted_keys as f64),
        ),
    ],
);

// The autoscaler leaves out `waiting="true"`, because more workers do not help during an outage.
const WORKER_LAG: MetricGroup<Status> = MetricGroup::new(
    &["waiting"],
    &[(
        "worker_lag_seconds",
        "The highest lag among the worker's partitions, leaving out stopped ones; absent while unknown. `waiting` is `true` while the worker waits for a server",
        |status| {
            let running = status.partitions.iter().filter(|partition| partition.stopped.is_none());
            LagTotals::of(running).seconds.filter(|_| status.has_joined())
        },
    )],
);

const COMPONENT: MetricGroup<ComponentStatus> = MetricGroup::new(
    &["component"],
    &[
        ("received_total", "Tuples that the component received, including replays", |component| {
            Some(component.received as f64)
        }),
        ("emitted_total", "Tuples that the bolt emitted, including replays", |component| {
            (component.kind != "spout" && !is_sink(component)).then_some(component.emitted as f64)
        }),
        ("failures_total", "Tuples that the component failed or rejected", |component| {
            Some(component.failures as f64)
        }),
        ("read_total", "Records that the spout read, counted when committed", |component| {
            (component.kind == "spout").then_some(component.read as f64)
        }),
        ("written_total", "Tuples that the sink stored, counted when committed", |component| {
            is_sink(component).then_some(component.written as f64)
        }),
        (
            "dropped_total",
            "Records for which the component emitted nothing, including duplicates, counted when committed",
            |component| Some(component.dropped as f64),
        ),
        (
            "dead_letters_total",
            "Records that the component rejected, counted when committed",
            |component| Some(component.dead_letters as f64),
        ),
        (
            "busy_ratio",
            "The fraction of the last 10 s in which the component was working",
            |component| Some(component.busy_ratio),
        ),
        (
            "queue_ratio",
            "How full the component's queue is, from 0 to 1; absent if the queue is unbounded",
            |component| component.queue_ratio,
        ),
        (
            "latency_seconds",
            "The mean time of a tuple in the component and its queue; absent if none arrived in the last 10 s",
            |component| component.latency_seconds,
        ),
        (
            "waiting",
            "1 if the component is waiting for a server that is down, otherwise 0",
            |component| Some(component.waiting.into()),
        ),
    ],
);

const REJECTS: MetricGroup<bool> = MetricGroup::new(
    &["component"],
    &[(
        "rejecting",
        "1 if the component rejects most records of a topic, otherwise 0",
        |&is_rejecting| Some(is_rejecting.into()),
    )],
);

const TOPIC: MetricGroup<i32> = MetricGroup::new(
    &["topic"],
    &[(
        "topic_partitions",
        "The partitions of a Kafka topic, whether or not this worker has them",
        |&count| Some(count.into()),
    )],
);

/// A repartition counts as a sink, because it writes its tuples to a topic.
fn is_sink(component: &ComponentStatus) -> bool {
    matches!(&*component.kind, "sink" | "repartition")
}

const PARTITION: MetricGroup<PartitionStatus> = MetricGroup::new(
    &["topic", "partition"],
    &[
        (
            "lag_seconds",
            "The age of the partition's first record that is not fully processed, or not published while its commit is stalled; absent while unknown",
            |partition| partition.lag_seconds,
        ),
        (
            "freshness_seconds",
            "The age of the partition's oldest record that readers cannot see yet; absent while unknown",
            |partition| partition.freshness_seconds,
        ),
        (
            "lag_records",
            "Offsets that count as lag, up to an end offset that is fetched every 2 s; absent while unknown",
            |partition| Some(partition.lag_records? as f64),
        ),
        (
            "uncommitted_records",
            "Offsets that are not committed, which Kafka's tools call consumer lag",
            |partition| Some((partition.end? - partition.committed?).max(0) as f64),
        ),
        (
            "committed_offset",
            "The committed offset, from which a restart would read",
            |partition| Some(partition.committed? as f64),
        ),
        (
            "partition_stopped",
            "1 if the partition is stopped until an operator acts, otherwise 0",
            |partition| Some(partition.stopped.is_some().into()),
        ),
    ],
);

const PATH: MetricGroup<()> = MetricGroup::new(
    &["setting", "path", "nearest"],
    &[(
        "unmatched_path",
        "1 for each field path in the settings that has matched no record on this worker",
        |()| Some(1.0),
    )],
);

// A user's metric has its name in a label, so the name may be any text and cannot clash with a
// built-in metric.
const COUNTER: MetricGroup<u64> = MetricGroup::new(
    &["name"],
    &[("user_total", "The counters that the topology's code defines", |&count| Some(count as f64))],
);
const GAUGE: MetricGroup<Option<f64>> = MetricGroup::new(
    &["name"],
    &[("user_gauge", "The gauges that the topology's code defines", |level| {
        level.or(Some(f64::NAN))
    })],
);

#[cfg(test)]
pub(super) fn described() -> impl Iterator<Item = super::Described> {
    let parts = TOPIC.described().chain(PARTITION.described());
    let parts = parts.chain(COMPONENT.described()).chain(REJECTS.described());
    let user = COUNTER.described().chain(GAUGE.described());
    let worker = WORKER.described().chain(WORKER_LAG.described());
    worker.chain(BUILD.described()).chain(parts).chain(PATH.described()).chain(user)
}

/// The response to one scrape. A new recorder is used each time, so the metrics of a revoked
/// partition disappear.
pub(super) struct MetricsPage(PrometheusRecorder);

const METADATA: Metadata<'static> = Metadata::new("rainband", Level::INFO, None);

impl MetricsPage {
    pub fn new(topology: &str) -> Self {
        Self(PrometheusBuilder::new().add_global_label("topology", topology).build_recorder())
    }

    /// Adds the metrics of `group`, read from `source`. `label_values` are in the order of the
    /// group's labels.
    pub fn add<T>(&self, group: &MetricGroup<T>, label_values: &[&str], source: &T) {
        let labels = group.labels.iter().zip(label_values);
        let labels =
            Vec::from_iter(labels.map(|(&name, &value)| Label::new(name, value.to_owned())));
        for &(name, help, read) in group.metrics {
            let Some(value) = read(source) else { continue };
            let name = format!("rainband_{name}");
            let key = Key::from_parts(name.clone(), labels.clone());
            if name.ends_with("_total") {
                self.0.describe_counter(name.into(), None, help.into());
                self.0.register_counter(&key, &METADATA).absolute(value as u64);
            } else {
                self.0.describe_gauge(name.into(), None, help.into());
                self.0.register_gauge(&key, &METADATA).set(value);
            }
        }
    }

    pub fn finish(self) -> impl IntoResponse {
        let kind = "text/plain; version=0.0.4; charset=utf-8";
        ([(header::CONTENT_TYPE, kind)], self.0.handle().render())
    }
}

pub(super) fn render(status: &Status) -> impl IntoResponse + use<> {
    let page = MetricsPage::new(&status.name);
    page.add(&BUILD, &[env!("CARGO_PKG_VERSION")], &());
    page.add(&WORKER, &[], status);
    let is_waiting =
        status.bottlenecks.iter().any(|bottleneck| bottleneck.kind == BottleneckKind::Outage);
    page.add(&WORKER_LAG, &[&is_waiting.to_string()], status);
    for component in &status.components {
        page.add(&COMPONENT, &[&component.name], component);
        let is_rejecting = status.bottlenecks.iter().any(|bottleneck| {
            bottleneck.kind.is_rejecting() && bottleneck.component.as_ref() == Some(&component.name)
        });
        page.add(&REJECTS, &[&component.name], &is_rejecting);
    }
    status.partition_counts.iter().for_each(|(topic, count)| page.add(&TOPIC, &[topic], count));
    for partition in &status.partitions {
        page.add(&PARTITION, &[&partition.topic, &partition.partition.to_string()], partition);
    }
    for path in &status.unmatched_paths {
        page.add(
            &PATH,
            &[&path.setting, &path.path, path.nearest.as_deref().unwrap_or_default()],
            &(),
        );
    }
    status.counters.iter().for_each(|(name, count)| page.add(&COUNTER, &[name], count));
    status.gauges.iter().for_each(|(name, level)| page.add(&GAUGE, &[name], level));
    page.finish()
}
