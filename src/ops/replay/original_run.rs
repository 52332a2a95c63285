//! What the live ledger records about the original run of a replay's records. If a seek has made
//! the topology read them twice, the later reading counts.
//!
//! The ledger has their write timestamps, and which of them were dropped by dedup, or by an expiry,
//! which is a node that drops records by their age. `source` restores the timestamps from this, and
//! `route` the decisions, so that a replay writes what that run wrote. Without a file sink there is
//! no ledger, so no decisions are known, and the timestamps are computed again.

use std::collections::BTreeMap;

use super::ReplayPlan;
use crate::api::replay_hooks::{ElementNumber, PartitionOffset};
use crate::lake::ledger::{CommitEntry, HistoryEntry, LedgerEntry, PartitionSpan};
use crate::topology::Topology;
use crate::tracking::{Elements, NodeId, Offsets, Retimed};
use crate::tuple::Message;
use crate::tuple::write_clock::next_write_timestamp;

/// The facts from the live ledger that concern the records of one plan.
#[derive(Default)]
pub(super) struct OriginalRun {
    /// The timestamp history of each partition.
    timestamps: BTreeMap<i32, TimestampHistory>,
    /// For each partition whose first planned record is in no commit, the offset at which to begin
    /// reading so that write timestamps come out as they first did.
    pub lead_ins: BTreeMap<i32, i64>,
    /// The decisions of each dedup or expiry node in each partition.
    decisions: BTreeMap<(NodeId, i32), RecordedDecisions>,
    /// The messages whose elements did not all have the same outcome.
    split_messages: BTreeMap<PartitionOffset, ElementOutcomes>,
}

/// What happened to single elements of one message.
#[derive(Default)]
struct ElementOutcomes {
    rejected: BTreeMap<NodeId, Elements>,
    /// What each dedup dropped, if it passed other elements.
    dropped: BTreeMap<NodeId, Elements>,
    /// Whether a replay of a range repeats the decisions in `dropped`.
    repeats_dedup_decisions: bool,
}

/// The decisions of one node in one partition. A record that had some tuples dropped and others
/// passed is in neither set.
#[derive(Default)]
struct RecordedDecisions {
    dropped: Offsets,
    passed: Offsets,
}

/// What the commits of one partition record about write timestamps.
#[derive(Default)]
struct TimestampHistory {
    /// The commits, by their first offset.
    commits: BTreeMap<i64, CommitRange>,
    /// The offsets whose own Kafka timestamps did not count.
    untimed: Offsets,
    /// The write timestamps that each commit lists explicitly, by the commit's first offset.
    retimed: BTreeMap<i64, Retimed>,
}

/// The offsets of one commit in one partition.
#[derive(Clone, Copy)]
struct CommitRange {
    from: i64,
    to: i64,
    /// The write timestamp of the last message before `from`.
    previous_timestamp: i64,
}

/// Computes the write timestamps that a partition's messages first had. It must see every message
/// from `next_offset` on, in order.
pub(super) struct TimestampRestorer<'a> {
    history: Option<&'a TimestampHistory>,
    pub next_offset: i64,
    /// The write timestamp of the last message before `next_offset`.
    previous_timestamp: i64,
}

impl OriginalRun {
    /// Adds what a ledger entry says about the plan's records. Dedup's decisions are taken only
    /// from commits that `trusts` accepts.
    pub fn learn(
        &mut self,
        topology: &Topology,
        plan: &ReplayPlan,
        history_entry: &HistoryEntry,
        trusts: impl Fn(&CommitEntry) -> bool,
    ) {
        let LedgerEntry::Commit(commit) = &history_entry.entry else { return };
        if history_entry.topic_id != plan.topic_id {
            return;
        }
        for (&partition, span) in &commit.partitions {
            let wanted = plan.bounds(partition);
            if span.from.max(wanted.start) >= span.to.min(wanted.end) {
                continue;
            }
            let before = history_entry.before.get(&partition);
            let previous_timestamp = before.map_or(0, |before| before.checkpoint.write_timestamp);
            self.timestamps.entry(partition).or_default().add(span, previous_timestamp);

            self.learn_elements(topology, partition, span, trusts(commit));

            let committed = Offsets::from(span.from..span.to);
            for (id, node) in topology.nodes.iter().enumerate() {
                if !node.is_dedup() && !node.expires {
                    continue;
                }
                // After a seek back, an offset is committed twice, and the later commit counts.
                let decisions = self.decisions.entry((id, partition)).or_default();
                decisions.dropped.remove(&committed);
                decisions.passed.remove(&committed);
                // The clock decided which records expired, so that can never be decided again.
                if node.expires || trusts(commit) {
                    let passed = offsets_seen_downstream(topology, id, commit, partition, span);
                    let dropped = span.dropped.get(&*node.name).cloned().unwrap_or_default();
                    decisions.dropped.add(&dropped.without(&passed));
                    decisions.passed.add(&passed.without(&dropped));
                }
            }
        }
    }

    fn learn_elements(
        &mut self,
        topology: &Topology,
        partition: i32,
        span: &PartitionSpan,
        repeats_dedup_decisions: bool,
    ) {
        // After a seek back, an offset is committed twice, and the later commit counts.
        let committed = (partition, span.from)..(partition, span.to);
        self.split_messages.extract_if(committed, |_, _| true).for_each(drop);

        for (id, node) in topology.nodes.iter().enumerate() {
            for (&offset, elements) in span.rejected_elements.get(&*node.name).into_iter().flatten()
            {
                let outcomes = self.split_messages.entry((partition, offset)).or_default();
                outcomes.rejected.insert(id, elements.clone());
            }
            for (&offset, elements) in span.dropped_elements.get(&*node.name).into_iter().flatten()
            {
                let outcomes = self.split_messages.entry((partition, offset)).or_default();
                outcomes.dropped.insert(id, elements.clone());
                outcomes.repeats_dedup_decisions = repeats_dedup_decisions;
            }
        }
    }

    /// Returns the nodes that rejected an element by itself. There are none for a whole message.
    pub fn rejecters_of_element(
        &self,
        record: PartitionOffset,
        element: ElementNumber,
    ) -> impl Iterator<Item = NodeId> {
        let outcomes = element.and_then(|_| self.split_messages.get(&record));
        let rejects = outcomes.into_iter().flat_map(|outcomes| &outcomes.rejected);
        let has_element =
            move |elements: &Elements| element.is_some_and(|one| elements.contains(one));
        rejects.filter(move |(_, elements)| has_element(elements)).map(|(&node, _)| node)
    }

    /// Whether a dedup dropped an element, but not its whole message.
    pub fn has_dropped_element(
        &self,
        dedup: NodeId,
        record: PartitionOffset,
        element: ElementNumber,
    ) -> bool {
        let dropped =
            self.split_messages.get(&record).and_then(|outcomes| outcomes.dropped.get(&dedup));
        dropped.zip(element).is_some_and(|(dropped, number)| dropped.contains(number))
    }

    /// Whether any decision of a dedup or expiry node is known.
    pub fn has_decisions(&self, node: NodeId) -> bool {
        let has_dropped_some = |outcomes: &ElementOutcomes| {
            outcomes.repeats_dedup_decisions && outcomes.dropped.contains_key(&node)
        };
        self.split_messages.values().any(has_dropped_some)
            || self.decisions.iter().any(|(&(of_node, _), decisions)| {
                of_node == node && !(decisions.dropped.is_empty() && decisions.passed.is_empty())
            })
    }

    /// Whether a dedup or expiry node let a record pass, if that is known.
    pub fn passed(
        &self,
        node: NodeId,
        record: PartitionOffset,
        element: ElementNumber,
    ) -> Option<bool> {
        if let Some(number) = element
            && let Some(outcomes) = self.split_messages.get(&record)
            && let Some(dropped) = outcomes.dropped.get(&node)
        {
            return outcomes.repeats_dedup_decisions.then(|| !dropped.contains(number));
        }
        let (partition, offset) = record;
        let decisions = self.decisions.get(&(node, partition))?;
        if decisions.passed.contains(offset) {
            Some(true)
        } else if decisions.dropped.contains(offset) {
            Some(false)
        } else {
            None
        }
    }

    /// Returns a restorer for the messages from `offset` on.
    ///
    /// Each write timestamp depends on the one before it, so the restorer begins at the start of
    /// the commit that has `offset`. Without such a commit, it begins at the lead-in. Without
    /// either, it begins at `offset`, and continues from `previous_timestamp`.
    pub fn restorer(
        &self,
        partition: i32,
        offset: i64,
        previous_timestamp: i64,
    ) -> TimestampRestorer<'_> {
        let history = self.timestamps.get(&partition);
        let begin_at = |next_offset, previous_timestamp| TimestampRestorer {
            history,
            next_offset,
            previous_timestamp,
        };
        if let Some(commit) = history.and_then(|history| history.commit_of(offset)) {
            begin_at(commit.from, commit.previous_timestamp)
        } else if let Some(&lead_in) = self.lead_ins.get(&partition) {
            begin_at(lead_in, 0)
        } else {
            begin_at(offset, previous_timestamp)
        }
    }

    /// Whether a commit of the live ledger covers a record.
    pub fn has_commit_of(&self, (partition, offset): PartitionOffset) -> bool {
        self.timestamps.get(&partition).is_some_and(|history| history.commit_of(offset).is_some())
    }
}

/// Returns the offsets of a commit that reached any component downstream of `node`.
fn offsets_seen_downstream(
    topology: &Topology,
    node: NodeId,
    commit: &CommitEntry,
    partition: i32,
    span: &PartitionSpan,
) -> Offsets {
    let is_downstream = |name: &str| {
        topology
            .find(name)
            .is_some_and(|other| other != node && topology.is_downstream(other, node))
    };
    let mut ranges = Vec::new();
    for (component, offsets) in [&span.stored, &span.dropped, &span.rejected].into_iter().flatten()
    {
        if is_downstream(component) {
            ranges.extend(offsets.ranges());
        }
    }
    for file in commit.files.iter().filter(|file| is_downstream(&file.sink)) {
        for run in &file.runs {
            if run.partition == partition {
                ranges.push(run.offsets());
            }
        }
    }
    ranges.into_iter().collect()
}

impl TimestampHistory {
    /// Adds a commit. After a seek back, it replaces the earlier commits that begin within it.
    fn add(&mut self, span: &PartitionSpan, previous_timestamp: i64) {
        let PartitionSpan { from, to, .. } = *span;
        self.commits.extract_if(from..to, |_, _| true).for_each(drop);
        self.commits.insert(from, CommitRange { from, to, previous_timestamp });
        self.retimed.insert(from, span.retimed.clone());
        self.untimed.remove(&Offsets::from(from..to));
        self.untimed.add(&span.untimed);
    }

    fn commit_of(&self, offset: i64) -> Option<CommitRange> {
        let (_, &commit) = self.commits.range(..=offset).next_back()?;
        (offset < commit.to).then_some(commit)
    }
}

impl TimestampRestorer<'_> {
    /// Returns the write timestamp of the next message, and whether its Kafka timestamp counted.
    pub fn time(&mut self, message: &Message) -> (i64, bool) {
        let offset = message.offset();
        let write_timestamp;
        let is_valid;
        if let Some(history) = self.history
            && let Some(commit) = history.commit_of(offset)
        {
            // A timestamp that was ahead of the clock in the first run may be in the past by now,
            // so only the ledger knows whether it counted.
            let timestamp = message.timestamp().filter(|_| !history.untimed.contains(offset));
            let is_first_of_commit = self.next_offset <= commit.from;
            let previous = if is_first_of_commit {
                commit.previous_timestamp
            } else {
                self.previous_timestamp
            };
            let listed = history.retimed.get(&commit.from).and_then(|retimed| retimed.get(offset));
            write_timestamp = listed.unwrap_or(next_write_timestamp(previous, timestamp));
            is_valid = timestamp.is_some();
        } else {
            write_timestamp = message.write_timestamp().max(self.previous_timestamp + 1);
            is_valid = message.valid_timestamp().is_some();
        }
        self.next_offset = offset + 1;
        self.previous_timestamp = write_timestamp;
        (write_timestamp, is_valid)
    }
}
