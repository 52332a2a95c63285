//! The HTTP server of `audit --every`, which serves the results of the latest audit as Prometheus
//! metrics.
//!
//! The loop in `cli::ops::audit` stores each result here, and a scrape starts no audit. An audit
//! that ends in an error is only counted, so the previous results stay. The server asks for no
//! token.

use std::net::SocketAddr;
use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::response::IntoResponse;
use axum::routing::get;
use parking_lot::Mutex;

use super::metrics::{MetricGroup, MetricsPage};
use crate::base::Result;
use crate::ops::audit::{AuditReport, FaultKind, PartitionTally};

/// The latest results, shared by the audit loop and the HTTP handler.
#[derive(Default)]
pub(crate) struct AuditMetrics {
    topology: String,
    /// The latest audit and when it finished, in seconds since the epoch.
    last: Mutex<Option<(AuditReport, i64)>>,
    /// The number of audits that ended in an error.
    failures: Mutex<u64>,
}

impl AuditMetrics {
    /// Starts serving `/metrics` and `/healthz` at `address`.
    pub async fn serve(address: SocketAddr, topology: &str) -> Result<Arc<Self>> {
        let metrics = Arc::new(Self { topology: topology.to_owned(), ..Self::default() });
        let routes =
            Router::new().route("/healthz", get(async || "ok\n")).route("/metrics", get(render));
        let address =
            super::listen(address, routes.with_state(metrics.clone()), "Give another --http")
                .await?;
        tracing::info!("serving http://{address}/metrics");
        Ok(metrics)
    }

    pub fn set(&self, audit: AuditReport) {
        *self.last.lock() = Some((audit, jiff::Timestamp::now().as_second()));
    }

    pub fn count_failure(&self) {
        *self.failures.lock() += 1;
    }
}

const RUNS: MetricGroup<AuditMetrics> = MetricGroup::new(
    &[],
    &[
        ("audit_failures_total", "Audits that failed before they finished", |metrics| {
            Some(*metrics.failures.lock() as f64)
        }),
        (
            "audit_finished_timestamp_seconds",
            "When the latest audit finished, in seconds since the epoch",
            |metrics| Some(metrics.last.lock().as_ref().map_or(0, |(_, ended)| *ended) as f64),
        ),
    ],
);
const FAULTS: MetricGroup<u64> = MetricGroup::new(
    &["kind"],
    &[("audit_faults", "Faults that the latest audit found, by kind", count)],
);
const OUTCOMES: MetricGroup<u64> = MetricGroup::new(
    &["topic", "fate"],
    &[("audit_offsets", "Offsets by what happened to them, as of the latest audit", count)],
);
const FILES: MetricGroup<u64> = MetricGroup::new(
    &["topic"],
    &[("audit_files", "Files that the ledger lists, as of the latest audit", count)],
);

fn count(count: &u64) -> Option<f64> {
    Some(*count as f64)
}

#[cfg(test)]
pub(super) fn described() -> impl Iterator<Item = super::Described> {
    FAULTS.described().chain(OUTCOMES.described()).chain(FILES.described()).chain(RUNS.described())
}

async fn render(State(metrics): State<Arc<AuditMetrics>>) -> impl IntoResponse {
    let page = MetricsPage::new(&metrics.topology);
    page.add(&RUNS, &[], &metrics);
    let Some((audit, _)) = &*metrics.last.lock() else { return page.finish() };
    for kind in FaultKind::ALL {
        let count = audit.faults.iter().filter(|fault| fault.kind == kind).count();
        page.add(&FAULTS, &[kind.into()], &(count as u64));
    }
    for tally in &audit.topics {
        for (index, (outcome, _)) in PartitionTally::default().outcomes().into_iter().enumerate() {
            let count =
                tally.partitions.values().map(|partition| partition.outcomes()[index].1).sum();
            page.add(&OUTCOMES, &[&tally.topic, outcome], &count);
        }
        page.add(&FILES, &[&tally.topic], &tally.files);
    }
    page.finish()
}
