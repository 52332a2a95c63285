//! What `audit --every` has found last, as metrics.

use std::net::SocketAddr;
use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::response::IntoResponse;
use axum::routing::get;
use parking_lot::Mutex;

use super::metrics::{MetricGroup, MetricsPage};
use crate::base::Result;
use crate::ops::audit::{Audit, FaultKind, PartitionTally};

#[derive(Default)]
pub(crate) struct AuditMetrics {
    topology: String,
    /// With when it ended, in seconds since the epoch.
    last: Mutex<Option<(Audit, i64)>>,
    failures: Mutex<u64>,
}

impl AuditMetrics {
    pub async fn serve(address: SocketAddr, topology: &str) -> Result<Arc<Self>> {
        let findings = Arc::new(Self { topology: topology.to_owned(), ..Self::default() });
        let routes =
            Router::new().route("/healthz", get(async || "ok\n")).route("/metrics", get(render));
        let address =
            super::listen(address, routes.with_state(findings.clone()), "Give another --http")
                .await?;
        tracing::info!("serving http://{address}/metrics");
        Ok(findings)
    }

    pub fn set(&self, audit: Audit) {
        *self.last.lock() = Some((audit, jiff::Timestamp::now().as_second()));
    }

    pub fn count_failure(&self) {
        *self.failures.lock() += 1;
    }
}

const RUNS: MetricGroup<AuditMetrics> = MetricGroup::new(
    &[],
    &[
        ("audit_failures_total", "Audits that could not be finished", |findings| {
            Some(*findings.failures.lock() as f64)
        }),
        ("audit_finished_timestamp_seconds", "When the last audit was finished", |findings| {
            Some(findings.last.lock().as_ref().map_or(0, |(_, ended)| *ended) as f64)
        }),
    ],
);
const FAULTS: MetricGroup<u64> =
    MetricGroup::new(&["kind"], &[("audit_faults", "What the last audit found", count)]);
const FATES: MetricGroup<u64> =
    MetricGroup::new(&["topic", "fate"], &[("audit_offsets", "What became of the offsets", count)]);
const FILES: MetricGroup<u64> =
    MetricGroup::new(&["topic"], &[("audit_files", "Files that the ledger names", count)]);

fn count(count: &u64) -> Option<f64> {
    Some(*count as f64)
}

#[cfg(test)]
pub(super) fn described() -> impl Iterator<Item = super::Described> {
    FAULTS.described().chain(FATES.described()).chain(FILES.described()).chain(RUNS.described())
}

async fn render(State(findings): State<Arc<AuditMetrics>>) -> impl IntoResponse {
    let page = MetricsPage::new(&findings.topology);
    page.add(&RUNS, &[], &findings);
    let Some((audit, _)) = &*findings.last.lock() else { return page.finish() };
    for kind in FaultKind::ALL {
        let count = audit.faults.iter().filter(|fault| fault.kind == kind).count();
        page.add(&FAULTS, &[kind.into()], &(count as u64));
    }
    for tally in &audit.topics {
        for (index, (fate, _)) in PartitionTally::default().fates().into_iter().enumerate() {
            let count = tally.partitions.values().map(|partition| partition.fates()[index].1).sum();
            page.add(&FATES, &[&tally.topic, fate], &count);
        }
        page.add(&FILES, &[&tally.topic], &tally.files);
    }
    page.finish()
}
