//! A worker's status in Prometheus's text format. The manual's reference follows from these tables.

use axum::http::header;
use axum::response::IntoResponse;
use metrics::{Key, Label, Level, Metadata, Recorder};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusRecorder};

use crate::engine::Status;
use crate::engine::observe::status::{ComponentStatus, PartitionStatus};

/// Metrics that have the same labels, and are read from a `T`.
pub(super) struct MetricGroup<T: 'static> {
    labels: &'static [&'static str],
    metrics: &'static [Metric<T>],
}

/// Its name without `rainband_`, its help, and its value where it has one. Counters end in `_total`.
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
    &[("build_info", "1, with the version of rainband", |()| Some(1.0))],
);

const WORKER: MetricGroup<Status> = MetricGroup::new(
    &[],
    &[
        ("ready", "Whether the worker reads all its partitions", |s| {
            Some(s.unready.is_none().into())
        }),
        ("uptime_seconds", "The age of the worker", |s| Some(s.uptime_seconds)),
        ("partitions", "Partitions that the worker holds", |s| Some(s.partitions.len() as f64)),
        ("worker_lag_seconds", "The highest lag of its partitions that are not stopped", |s| {
            let running = s.partitions.iter().filter(|partition| partition.stopped.is_none());
            Some(running.map(|partition| partition.lag_seconds).fold(0.0, f64::max))
        }),
        ("broken_holdups", "Outages, hangs and stopped partitions at present", |s| {
            Some(s.holdups.iter().filter(|bottleneck| bottleneck.broken).count() as f64)
        }),
        ("files_total", "Files published", |s| Some(s.files as f64)),
        ("gap_offsets_total", "Offsets that retention removed unread", |s| {
            Some(s.gap_offsets as f64)
        }),
        ("late_records_total", "Records that came after their time folder was complete", |s| {
            Some(s.late_records as f64)
        }),
        ("evicted_keys_total", "Keys that dedup's `max_keys` evicted within their window", |s| {
            Some(s.evicted_keys as f64)
        }),
    ],
);

const COMPONENT: MetricGroup<ComponentStatus> = MetricGroup::new(
    &["component"],
    &[
        ("received_total", "Tuples that came to it, replays too", |c| Some(c.received as f64)),
        ("emitted_total", "Tuples that a bolt emitted, replays too", |c| {
            (c.kind != "spout" && !is_end(c)).then_some(c.emitted as f64)
        }),
        ("failures_total", "Tuples that it failed or rejected", |c| Some(c.failures as f64)),
        ("read_total", "Committed records of a spout", |c| {
            (c.kind == "spout").then_some(c.read as f64)
        }),
        ("written_total", "Committed tuples that a sink stored", |c| {
            is_end(c).then_some(c.written as f64)
        }),
        ("dropped_total", "Committed records that it emitted nothing for, duplicates too", |c| {
            Some(c.dropped as f64)
        }),
        ("dead_letters_total", "Committed records that it rejected", |c| {
            Some(c.dead_letters as f64)
        }),
        ("busy_ratio", "The share of the last 10 s that it was at work", |c| Some(c.busy_ratio)),
        ("queue_ratio", "How full its queue is, if that is bounded", |c| c.queue_ratio),
        ("latency_seconds", "How long a tuple was with it, if any came in the last 10 s", |c| {
            c.latency_seconds
        }),
        ("waiting", "Whether it waits for a server that is down", |c| Some(c.waiting.into())),
    ],
);

fn is_end(component: &ComponentStatus) -> bool {
    matches!(&*component.kind, "sink" | "repartition")
}

const PARTITION: MetricGroup<PartitionStatus> = MetricGroup::new(
    &["topic", "partition"],
    &[
        ("lag_seconds", "The age of the first record that is not settled", |p| Some(p.lag_seconds)),
        ("lag_records", "Offsets that are not settled. The end is looked up every 2 s", |p| {
            Some(p.lag_records? as f64)
        }),
        ("uncommitted_records", "Offsets that are not committed, which is Kafka's own lag", |p| {
            Some((p.end? - p.committed?).max(0) as f64)
        }),
        ("committed_offset", "The offset that a restart would read from", |p| {
            Some(p.committed? as f64)
        }),
        ("partition_stopped", "Whether it waits for a person", |p| {
            Some(p.stopped.is_some().into())
        }),
    ],
);

const PATH: MetricGroup<()> = MetricGroup::new(
    &["setting", "path", "nearest"],
    &[(
        "unmatched_path",
        "1 for a field path of the settings that has matched no record of this worker",
        |()| Some(1.0),
    )],
);

// The name is a label, so that it may be any text and can clash with none of the above.
const COUNTER: MetricGroup<u64> = MetricGroup::new(
    &["name"],
    &[("user_total", "The topology's own counters", |&count| Some(count as f64))],
);
const GAUGE: MetricGroup<Option<f64>> = MetricGroup::new(
    &["name"],
    &[("user_gauge", "The topology's own gauges", |level| level.or(Some(f64::NAN)))],
);

#[cfg(test)]
pub(super) fn described() -> impl Iterator<Item = super::Described> {
    let parts = PARTITION.described().chain(COMPONENT.described());
    let own = COUNTER.described().chain(GAUGE.described());
    WORKER.described().chain(BUILD.described()).chain(parts).chain(PATH.described()).chain(own)
}

/// It is made anew for each scrape, so a partition that has left is gone from the next.
pub(super) struct MetricsPage(PrometheusRecorder);

const ORIGIN: Metadata<'static> = Metadata::new("rainband", Level::INFO, None);

impl MetricsPage {
    pub fn new(topology: &str) -> Self {
        Self(PrometheusBuilder::new().add_global_label("topology", topology).build_recorder())
    }

    pub fn add<T>(&self, family: &MetricGroup<T>, label_values: &[&str], source: &T) {
        let labels = family.labels.iter().zip(label_values);
        let labels =
            Vec::from_iter(labels.map(|(&name, &value)| Label::new(name, value.to_owned())));
        for &(name, help, read) in family.metrics {
            let Some(value) = read(source) else { continue };
            let name = format!("rainband_{name}");
            let key = Key::from_parts(name.clone(), labels.clone());
            if name.ends_with("_total") {
                self.0.describe_counter(name.into(), None, help.into());
                self.0.register_counter(&key, &ORIGIN).absolute(value as u64);
            } else {
                self.0.describe_gauge(name.into(), None, help.into());
                self.0.register_gauge(&key, &ORIGIN).set(value);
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
    status.components.iter().for_each(|c| page.add(&COMPONENT, &[&c.name], c));
    for p in &status.partitions {
        page.add(&PARTITION, &[&p.topic, &p.partition.to_string()], p);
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
