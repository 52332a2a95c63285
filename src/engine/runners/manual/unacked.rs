//! The tuples that a manual bolt has received and that are not yet reported to their partition tasks.
//!
//! The bolt's runner adds the tuples of each call, resolves each tuple when it is acked, fails or times
//! out, and then drains one report for each call in which something has changed.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use crate::base::Result;
use crate::engine::partition::{PartitionHandle, RunnerReport};
use crate::topology::operator::BatchOutcome;
use crate::tracking::NodeId;
use crate::tuple::batch::{Batch, Item};
use crate::tuple::batch_call::{AckOutcome, BatchCall, TupleId};
use crate::tuple::emitted::Port;

/// The unacked tuples of one instance of a manual bolt. The maps are keyed by the id of a call.
pub(super) struct UnackedTuples {
    calls: BTreeMap<u64, OpenCall>,
    /// For each call, a time that is no later than the next timeout among its tuples.
    deadlines: BTreeSet<(Duration, u64)>,
    /// What has happened to each call's tuples since the last report.
    reports: BTreeMap<u64, PendingReport>,
    message_timeout: Duration,
}

/// A call of the bolt that has unresolved tuples.
pub(super) struct OpenCall {
    /// The task that the tuples came from.
    pub partition: PartitionHandle,
    pub call: Arc<BatchCall>,
    /// The time from which the tuples' timeouts count.
    timeouts_from: Duration,
    /// The time of the call's entry in `deadlines`.
    deadline: Duration,
    /// The state of each tuple, in the order of the call's batch.
    tuples: Vec<TupleState>,
    unresolved: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum TupleState {
    /// The bolt has anchored no output to the tuple. If it is acked so, it counts as dropped.
    Unused,
    /// The bolt has anchored output to the tuple.
    Anchor,
    /// The tuple was acked, failed or timed out.
    Resolved,
}

#[derive(Default)]
struct PendingReport {
    acked: Vec<Item>,
    outcome: BatchOutcome,
}

impl UnackedTuples {
    pub fn new(message_timeout: Duration) -> Self {
        Self {
            calls: BTreeMap::new(),
            deadlines: BTreeSet::new(),
            reports: BTreeMap::new(),
            message_timeout,
        }
    }

    /// Adds the tuples of a call. Their timeouts count from `now`.
    pub fn insert(
        &mut self,
        id: u64,
        partition: PartitionHandle,
        call: Arc<BatchCall>,
        now: Duration,
    ) {
        let deadline = now.saturating_add(self.message_timeout);
        let unresolved = call.batch.items.len();
        let tuples = vec![TupleState::Unused; unresolved];
        let open = OpenCall { partition, call, timeouts_from: now, deadline, tuples, unresolved };
        self.calls.insert(id, open);
        self.deadlines.insert((deadline, id));
    }

    /// Returns a call that has unresolved tuples.
    pub fn call(&self, id: u64) -> &OpenCall {
        &self.calls[&id]
    }

    /// Returns what the bolt has done with a tuple, or `None` if it still keeps the tuple or the
    /// tuple's call is over.
    pub fn outcome(&self, tuple: TupleId) -> Option<AckOutcome> {
        self.calls.get(&tuple.call)?.call.outcome(tuple.index)
    }

    /// Notes that the bolt has anchored output to a tuple. Returns false if the tuple can be no
    /// anchor, because it is resolved or its partition was revoked.
    pub fn mark_as_anchor(&mut self, tuple: TupleId) -> bool {
        let Some(open) = self.calls.get_mut(&tuple.call) else { return false };
        let state = &mut open.tuples[tuple.index];
        let is_live = !open.partition.is_closed() && *state != TupleState::Resolved;
        if is_live {
            *state = TupleState::Anchor;
        }
        is_live
    }

    /// Adds output to the next report of the call that has its anchors.
    pub fn add_output(&mut self, call_id: u64, port: Port, batch: Batch) {
        self.reports.entry(call_id).or_default().outcome.emitted.push((port, batch));
    }

    /// Acks or fails a tuple in the next report. Only the first result for a tuple counts.
    pub fn resolve(&mut self, tuple: TupleId, result: Result<()>) {
        let Some(open) = self.calls.get_mut(&tuple.call) else { return };
        let state = std::mem::replace(&mut open.tuples[tuple.index], TupleState::Resolved);
        if state == TupleState::Resolved {
            return;
        }
        open.unresolved -= 1;

        let report = self.reports.entry(tuple.call).or_default();
        let item = open.call.batch.items[tuple.index];
        match result {
            Err(error) => report.outcome.failed.push((item, error)),
            Ok(()) => {
                report.acked.push(item);
                if state == TupleState::Unused {
                    report.outcome.dropped.push(item);
                }
            }
        }
    }

    /// Passes each pending report of the bolt `node` to `send`, and forgets the calls that are over.
    pub fn drain_reports(
        &mut self,
        node: NodeId,
        mut send: impl FnMut(&PartitionHandle, RunnerReport),
    ) {
        for (id, PendingReport { acked, outcome }) in std::mem::take(&mut self.reports) {
            let open = &self.calls[&id];
            send(&open.partition, RunnerReport::new(node, open.call.batch.select(acked), outcome));
            if open.unresolved == 0 {
                self.deadlines.remove(&(open.deadline, id));
                self.calls.remove(&id);
            }
        }
    }

    /// Makes the timeouts of all tuples count from `time`.
    pub fn restart_timeouts(&mut self, time: Duration) {
        for open in self.calls.values_mut() {
            open.timeouts_from = time;
        }
    }

    /// Returns a time that is no later than the next timeout.
    pub fn next_deadline(&self) -> Option<Duration> {
        self.deadlines.first().map(|&(deadline, _)| deadline)
    }

    /// Checks the next call whose deadline has passed, and returns its tuples that have timed out.
    /// The list is empty if their timeouts were extended. Returns `None` if no deadline has passed.
    pub fn take_overdue(&mut self, now: Duration) -> Option<Vec<TupleId>> {
        if self.next_deadline()? > now {
            return None;
        }
        let (_, id) = self.deadlines.pop_first()?;
        let Some(open) = self.calls.get_mut(&id) else { return Some(Vec::new()) };

        let mut overdue = Vec::new();
        open.deadline = Duration::MAX;
        for (index, state) in open.tuples.iter().enumerate() {
            if *state == TupleState::Resolved {
                continue;
            }
            let deadline = open.call.deadline(index, open.timeouts_from, self.message_timeout);
            if deadline <= now {
                overdue.push(TupleId { call: id, index });
            } else {
                open.deadline = open.deadline.min(deadline);
            }
        }
        self.deadlines.insert((open.deadline, id));
        open.call.expired.lock().extend(overdue.iter().map(|tuple| tuple.index));
        Some(overdue)
    }
}
