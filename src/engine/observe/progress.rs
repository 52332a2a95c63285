//! [`WorkerProgress`], the handle through which the caller of a worker watches it.
//!
//! The topic coordinators add each commit to the totals here. Partition tasks count the records that
//! they read, and dedup counts the keys that it evicts. The terminal's progress line, the closing
//! summary and the UI read the totals and the status.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use futures::channel::{mpsc, oneshot};
use parking_lot::Mutex;
use serde::Serialize;

use super::backlog::BacklogRequest;
use super::live::LiveStatus;
use super::recent::RecentActivity;
use super::status::PartitionStatus;
use super::tap::Taps;
use crate::engine::Status;
use crate::records::json::PathReport;
use crate::spi::source::{Assignment, PlanStatus};
use crate::spi::two_phase::PublishedOutput;
use crate::topology::{NodeKind, NodeRole, SpoutId, Topology};
use crate::tracking::{OffsetAccount, Offsets};

/// How many requests for the lag of unread partitions may wait.
const MAX_BACKLOG_REQUESTS: usize = 8;

/// The totals of a worker's run. A record is counted when its offset is committed, so retries of its
/// tuple tree do not count.
///
/// With a two-phase sink, counting follows the sink's commit. Without such a sink, counting comes
/// just before the commit to the consumer group, and if that commit is lost, the records are read
/// and counted again.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub(crate) struct Summary {
    pub read: u64,
    /// The number of records that each sink has written.
    pub written: BTreeMap<String, u64>,
    pub duplicates: u64,
    /// Records that bolts other than dedup dropped on purpose.
    pub dropped: u64,
    pub tombstones: u64,
    /// The rejected records and ticks. A record that several components reject counts once.
    pub dead_letters: u64,
    /// The units of output that two-phase sinks have published, which for a file sink are files.
    pub files: u64,
    /// Offsets that retention removed before they were read.
    pub gap_offsets: u64,
    /// Records that a two-phase sink has put into a period, such as a time folder, which all
    /// partitions of their topic had already passed.
    pub late_records: u64,
    /// Keys that a dedup's `max_keys` has evicted before their window was over.
    pub evicted_keys: u64,
    /// The field paths of the settings that have matched no record.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unmatched_paths: Vec<PathReport>,
    /// The topology's own counters. Unlike the totals above, they count retried records again.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub counters: BTreeMap<String, u64>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub gauges: BTreeMap<String, f64>,
}

/// What a worker has done so far, shared between the worker and its observers.
#[derive(Default)]
pub(crate) struct WorkerProgress {
    pub taps: Arc<Taps>,
    pub recent: RecentActivity,
    admitted: AtomicU64,
    /// With `--until-end`, the number of offsets that each topic had left when it was first
    /// claimed.
    backlog: Mutex<BTreeMap<String, u64>>,
    summary: Mutex<Summary>,
    /// The plan of partitions, if workers balance by load.
    pub(crate) plan: Mutex<Option<PlanStatus>>,
    /// Set once the worker has started.
    pub(crate) live: OnceLock<Arc<LiveStatus>>,
    /// Where requests for the lag of other workers' partitions go, once the worker serves them.
    backlog_requests: Mutex<Option<mpsc::Sender<BacklogRequest>>>,
    /// The last status, once the run has ended.
    ended: OnceLock<Status>,
}

impl WorkerProgress {
    pub fn summary(&self) -> Summary {
        let mut summary = self.summary.lock().clone();
        if let Some(live) = self.live.get() {
            summary.counters = live.metrics.counter_values();
            summary.gauges = live.metrics.gauge_values();
            summary.unmatched_paths = live.rules.unmatched_paths();
        }
        summary
    }

    pub fn status(&self) -> Status {
        if let Some(ended) = self.ended.get() {
            return ended.clone();
        }
        let starting =
            Status { unready: Some("the worker is starting".to_owned()), ..Status::default() };
        let status = self.live.get().map_or(starting, |live| live.status());
        let Summary { files, gap_offsets, late_records, evicted_keys, counters, gauges, .. } =
            self.summary();
        let gauges = gauges.into_iter().map(|(name, level)| (name, Some(level))).collect();
        Status {
            files,
            gap_offsets,
            late_records,
            evicted_keys,
            plan: self.plan.lock().clone(),
            counters,
            gauges,
            ..status
        }
    }

    /// Records that the run has ended. The status stays as it is from then on, without its rates.
    pub fn end(&self) {
        let status = self.status().into_ended();
        self.ended.get_or_init(|| status);
    }

    /// Asks the source for the lag of partitions that no worker is reading. Returns only those whose
    /// lag is known, and nothing if the worker has not started or is busy with other such requests.
    pub async fn look_up_lag(&self, partitions: Assignment) -> Vec<PartitionStatus> {
        let (reply, answer) = oneshot::channel();
        if let Some(requests) = &mut *self.backlog_requests.lock() {
            // A request that is not queued is dropped, which ends the wait below.
            let _ = requests.try_send(BacklogRequest { partitions, reply });
        } else {
            drop(reply);
        }
        answer.await.unwrap_or_default()
    }

    /// Returns the requests of [`look_up_lag`](Self::look_up_lag), for the task that serves them.
    pub(super) fn take_backlog_requests(&self) -> mpsc::Receiver<BacklogRequest> {
        let (sender, requests) = mpsc::channel(MAX_BACKLOG_REQUESTS);
        *self.backlog_requests.lock() = Some(sender);
        requests
    }

    /// Returns the number of records read so far, whether or not they are committed.
    pub fn admitted(&self) -> u64 {
        self.admitted.load(Relaxed)
    }

    pub fn backlog(&self) -> u64 {
        self.backlog.lock().values().sum()
    }

    /// Attaches the meters of the worker that is starting.
    pub(crate) fn begin(&self, topology: &Topology, live: &Arc<LiveStatus>) {
        self.live.get_or_init(|| live.clone());
        let sinks = topology.nodes.iter().filter(|node| node.is_sink());
        self.summary.lock().written = sinks.map(|node| (node.name.to_string(), 0)).collect();
    }

    /// Counts records that have been read.
    pub(crate) fn note_admitted(&self, records: usize) {
        self.admitted.fetch_add(records as u64, Relaxed);
    }

    /// Records how many offsets a topic has left. Only the first call for a topic counts, because the
    /// progress bar's total must not shrink when a later claim finds less.
    pub(crate) fn note_initial_backlog(&self, topic: &str, offsets: u64) {
        self.backlog.lock().entry(topic.to_owned()).or_insert(offsets);
    }

    /// Counts offsets that retention removed before they were read.
    pub(crate) fn note_gap(&self, offsets: u64) {
        self.summary.lock().gap_offsets += offsets;
    }

    /// Counts keys that dedup evicted early. Returns whether they are the worker's first.
    pub(crate) fn note_evictions(&self, keys: u64) -> bool {
        let mut summary = self.summary.lock();
        summary.evicted_keys += keys;
        summary.evicted_keys == keys
    }

    pub(crate) fn note_late(&self, records: u64) {
        self.summary.lock().late_records += records;
    }

    /// Counts published output, and remembers it for the UI.
    pub(crate) fn note_published(&self, now_ms: i64, topic: &str, outputs: &[PublishedOutput]) {
        self.summary.lock().files += outputs.len() as u64;
        for output in outputs {
            self.recent.note_output(now_ms, topic, output);
        }
    }

    /// Adds what one commit covers of a partition to the totals and to the components' meters.
    pub(crate) fn note_commit(&self, topology: &Topology, spout: SpoutId, account: &OffsetAccount) {
        let Some(meters) = self.live.get().map(|live| &live.components) else { return };
        let count = |counter: &AtomicU64, records: u64| {
            counter.fetch_add(records, Relaxed);
            records
        };

        let mut summary = self.summary.lock();
        summary.dead_letters += account.rejected_ticks;
        let (spout_node, _) = topology.spouts[spout];
        let read = count(&meters[spout_node].committed, account.read);
        // The records in a repartition's topic were already counted when their sources were read.
        summary.read += if topology.repartition_into(spout).is_some() { 0 } else { read };
        summary.tombstones += account.tombstones;

        for (&node, &records) in &account.written {
            count(&meters[node].committed, records);
            summary
                .written
                .entry(topology.nodes[node].name.to_string())
                .and_modify(|all| *all += records);
        }
        let mut rejected = Offsets::default();
        for (&node, offsets) in &account.rejected {
            count(&meters[node].dead_letters, offsets.count());
            rejected.add(offsets);
        }
        summary.dead_letters += rejected.count();
        for (&node, offsets) in &account.dropped {
            let records = count(&meters[node].dropped, offsets.count());
            match &topology.nodes[node].kind {
                NodeKind::Stateful(bolt) if bolt.role == NodeRole::Dedup => {
                    summary.duplicates += records
                }
                // Most of these records were emitted as a part of an earlier record's output.
                NodeKind::Manual(bolt) if bolt.joins => {}
                NodeKind::Stateful(bolt) if bolt.role == NodeRole::RepartitionFilter => {}
                NodeKind::Stateful(_)
                | NodeKind::Bolt(_)
                | NodeKind::Async(_)
                | NodeKind::Manual(_) => summary.dropped += records,
                // These nodes drop only tombstones, and the records of topics that are meant for
                // other sinks.
                NodeKind::Spout
                | NodeKind::Sink(_)
                | NodeKind::TwoPhaseSink(_)
                | NodeKind::Repartition(_) => {}
            }
        }
    }
}
