//! What a worker has done, for the terminal, the closing summary and metrics.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use metrics::counter;
use parking_lot::Mutex;
use serde::Serialize;

use crate::component::metrics::Metrics;
use crate::topology::{Kind, SpoutId, Topology};
use crate::tracking::Account;

/// Counts of what is committed, so a replay adds nothing twice.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub(crate) struct Summary {
    pub read: u64,
    /// By sink.
    pub written: BTreeMap<String, u64>,
    pub duplicates: u64,
    /// Dropped on purpose by other bolts than dedup.
    pub dropped: u64,
    pub tombstones: u64,
    pub dead_letters: u64,
    pub files: u64,
    /// Offsets that retention removed before they were read.
    pub missed: u64,
    /// The topology's own metrics, which count replays too.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub counters: BTreeMap<String, u64>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub gauges: BTreeMap<String, f64>,
}

#[derive(Default)]
pub(crate) struct Progress {
    admitted: AtomicU64,
    /// With `--until-end`, the offsets that each topic had left when it was first claimed.
    backlog: Mutex<BTreeMap<String, u64>>,
    summary: Mutex<Summary>,
    metrics: OnceLock<Arc<Metrics>>,
}

impl Progress {
    pub fn summary(&self) -> Summary {
        let mut summary = self.summary.lock().clone();
        if let Some(metrics) = self.metrics.get() {
            (summary.counters, summary.gauges) = (metrics.counts(), metrics.levels());
        }
        summary
    }

    /// Records read so far, committed or not.
    pub fn admitted(&self) -> u64 {
        self.admitted.load(Relaxed)
    }

    pub fn backlog(&self) -> u64 {
        self.backlog.lock().values().sum()
    }

    pub(super) fn begin(&self, topology: &Topology) {
        self.metrics.get_or_init(|| topology.metrics.clone());
        let sinks = topology.nodes.iter().filter(|node| node.is_sink());
        self.summary.lock().written = sinks.map(|node| (node.name.to_string(), 0)).collect();
    }

    pub(super) fn admit(&self, records: usize) {
        self.admitted.fetch_add(records as u64, Relaxed);
    }

    pub(super) fn set_backlog(&self, topic: &str, offsets: u64) {
        self.backlog.lock().entry(topic.to_owned()).or_insert(offsets);
    }

    pub(super) fn miss(&self, offsets: u64) {
        self.summary.lock().missed += offsets;
        counter!("rainband_missed_offsets_total").increment(offsets);
    }

    pub(super) fn publish(&self, files: usize) {
        self.summary.lock().files += files as u64;
        counter!("rainband_files_total").increment(files as u64);
    }

    pub(super) fn commit(&self, topology: &Topology, spout: SpoutId, account: &Account) {
        let count = |metric: &'static str, node: usize, records: u64| {
            let component = topology.nodes[node].name.to_string();
            counter!(metric, "component" => component).increment(records);
            records
        };
        let (mut summary, (spout, _)) = (self.summary.lock(), &topology.spouts[spout]);
        summary.dead_letters += account.rejected_ticks;
        summary.read += count("rainband_read_total", *spout, account.read);
        summary.tombstones += count("rainband_tombstones_total", *spout, account.tombstones);
        for (&node, &records) in &account.written {
            let written = summary.written.entry(topology.nodes[node].name.to_string());
            *written.or_default() += count("rainband_written_total", node, records);
        }
        for (&node, offsets) in &account.rejected {
            summary.dead_letters += count("rainband_dead_letters_total", node, offsets.count());
        }
        for (&node, offsets) in &account.dropped {
            let records = count("rainband_dropped_total", node, offsets.count());
            match &topology.nodes[node].kind {
                Kind::Stateful(bolt) if bolt.is_dedup => summary.duplicates += records,
                // Most of these went on as a part of an earlier record's output.
                Kind::Manual(bolt) if bolt.joins => {}
                Kind::Stateful(_) | Kind::Bolt(_) | Kind::Async(_) | Kind::Manual(_) => {
                    summary.dropped += records
                }
                // Tombstones, and topics that are meant for other sinks.
                Kind::Spout | Kind::Sink(_) | Kind::Files(_) => {}
            }
        }
    }
}
