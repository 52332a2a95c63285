//! What `audit --every` has found last, as metrics.

use std::net::SocketAddr;
use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::response::IntoResponse;
use axum::routing::get;
use metrics::Label;
use parking_lot::Mutex;

use super::metrics::Sheet;
use crate::admin::audit::{Audit, FaultKind, PartitionTally};
use crate::component::Result;

#[derive(Default)]
pub(crate) struct Findings {
    topology: String,
    /// With when it ended, in seconds since the epoch.
    last: Mutex<Option<(Audit, i64)>>,
    failures: Mutex<u64>,
}

impl Findings {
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

async fn render(State(findings): State<Arc<Findings>>) -> impl IntoResponse {
    let (sheet, last) = (Sheet::new(&findings.topology), findings.last.lock());
    sheet.counter(
        "audit_failures",
        "Audits that could not be finished.",
        &[],
        *findings.failures.lock(),
    );
    let ended = last.as_ref().map_or(0, |(_, ended)| *ended);
    sheet.gauge("audit_timestamp_seconds", "When the last audit was finished.", &[], ended as f64);
    let Some((audit, _)) = &*last else { return sheet.finish() };
    for kind in FaultKind::ALL {
        let count = audit.faults.iter().filter(|fault| fault.kind == kind).count();
        sheet.gauge(
            "audit_faults",
            "What the last audit found.",
            &[Label::new("kind", <&str>::from(kind))],
            count as f64,
        );
    }
    for tally in &audit.topics {
        let topic = Label::new("topic", tally.topic.clone());
        for (index, (fate, _)) in PartitionTally::default().fates().into_iter().enumerate() {
            let count: u64 =
                tally.partitions.values().map(|partition| partition.fates()[index].1).sum();
            sheet.gauge(
                "audit_offsets",
                "What became of the offsets.",
                &[topic.clone(), Label::new("fate", fate)],
                count as f64,
            );
        }
        sheet.gauge("audit_files", "Files that the ledger names.", &[topic], tally.files as f64);
    }
    sheet.finish()
}
