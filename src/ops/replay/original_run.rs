//! What the live ledger remembers of a replay's records: their timestamps, and dedup's verdicts.

use std::collections::BTreeMap;

use super::ReplayPlan;
use crate::api::replay_hooks::PartitionOffset;
use crate::lake::ledger::{CommitEntry, HistoryPage, LedgerEntry, PartitionSpan};
use crate::topology::Topology;
use crate::tracking::{NodeId, Offsets, Retimed};
use crate::tuple::Message;
use crate::tuple::write_clock::next_write_timestamp;

#[derive(Default)]
pub(super) struct OriginalRun {
    timelines: BTreeMap<i32, TimestampHistory>,
    /// By partition, where to begin reading for records that no commit covers, so that their write
    /// timestamps come out as they first did.
    pub lead_ins: BTreeMap<i32, i64>,
    /// By dedup and partition, the offsets that it only dropped, and those that it only let through.
    verdicts: BTreeMap<(NodeId, i32), (Offsets, Offsets)>,
}

#[derive(Default)]
struct TimestampHistory {
    /// By each commit's `from`: its `to`, and the write timestamp before it.
    commits: BTreeMap<i64, (i64, i64)>,
    untimed: Offsets,
    /// By each commit's `from`.
    retimed: BTreeMap<i64, Retimed>,
}

/// Gives messages the write timestamps that they first had.
pub(super) struct TimestampRestorer<'a> {
    timeline: Option<&'a TimestampHistory>,
    /// The next offset, and the write timestamp before it.
    pub next: (i64, i64),
}

impl OriginalRun {
    /// Takes in an entry. Verdicts are taken only if `trusts` the commit.
    pub fn learn(
        &mut self,
        topology: &Topology,
        plan: &ReplayPlan,
        page: &HistoryPage,
        trusts: impl Fn(&CommitEntry) -> bool,
    ) {
        let LedgerEntry::Commit(commit) = &page.entry else { return };
        for (&partition, span) in
            commit.partitions.iter().filter(|_| page.topic_id == plan.topic_id)
        {
            let wanted = plan.bounds(partition);
            if span.from.max(wanted.start) >= span.to.min(wanted.end) {
                continue;
            }
            // After a seek back, the latest pass counts.
            let timeline = self.timelines.entry(partition).or_default();
            let passed = Offsets::from(span.from..span.to);
            let before =
                page.before.get(&partition).map_or(0, |before| before.checkpoint.write_timestamp);
            timeline.commits.extract_if(span.from..span.to, |_, _| true).for_each(drop);
            timeline.commits.insert(span.from, (span.to, before));
            timeline.retimed.insert(span.from, span.retimed.clone());
            timeline.untimed.remove(&passed);
            timeline.untimed.add(&span.untimed);
            for (dedup, node) in topology
                .nodes
                .iter()
                .enumerate()
                .filter(|(_, node)| node.is_dedup() || node.expires)
            {
                let (dropped, through) = self.verdicts.entry((dedup, partition)).or_default();
                dropped.remove(&passed);
                through.remove(&passed);
                // The clock decided what expired, so that cannot be judged anew.
                if node.expires || trusts(commit) {
                    let beyond = seen_beyond(topology, dedup, commit, partition, span);
                    let drops = span.dropped.get(&*node.name).cloned().unwrap_or_default();
                    dropped.add(&drops.without(&beyond));
                    through.add(&beyond.without(&drops));
                }
            }
        }
    }

    pub fn has_verdicts(&self, dedup: NodeId) -> bool {
        self.verdicts.iter().any(|((own, _), (dropped, through))| {
            *own == dedup && !(dropped.is_empty() && through.is_empty())
        })
    }

    pub fn passed(&self, dedup: NodeId, (partition, offset): PartitionOffset) -> Option<bool> {
        let (dropped, through) = self.verdicts.get(&(dedup, partition))?;
        (dropped.contains(offset) || through.contains(offset)).then(|| through.contains(offset))
    }

    /// Each timestamp depends on the one before, so reading begins where the commit of `position`
    /// began. Without such a commit it begins at the lead-in, or else at `position`,
    /// after `write_timestamp`.
    pub fn restorer(
        &self,
        partition: i32,
        position: i64,
        write_timestamp: i64,
    ) -> TimestampRestorer<'_> {
        let timeline = self.timelines.get(&partition);
        TimestampRestorer {
            timeline,
            next: timeline
                .and_then(|timeline| timeline.commit_of(position))
                .or(self.lead_ins.get(&partition).map(|&offset| (offset, 0)))
                .unwrap_or((position, write_timestamp)),
        }
    }

    pub fn has_commit_of(&self, (partition, offset): PartitionOffset) -> bool {
        self.timelines.get(&partition).is_some_and(|timeline| timeline.commit_of(offset).is_some())
    }
}

/// The offsets that came to any component behind a dedup.
fn seen_beyond(
    topology: &Topology,
    dedup: NodeId,
    commit: &CommitEntry,
    partition: i32,
    span: &PartitionSpan,
) -> Offsets {
    let is_beyond = |name: &str| {
        topology.find(name).is_some_and(|node| node != dedup && topology.is_downstream(node, dedup))
    };
    let sets = [&span.stored, &span.dropped, &span.rejected].into_iter().flatten();
    let listed = sets.filter(|(name, _)| is_beyond(name)).flat_map(|(_, offsets)| offsets.ranges());
    let runs = commit.files.iter().filter(|file| is_beyond(&file.sink)).flat_map(|file| &file.runs);
    listed.chain(runs.filter(|run| run.0 == partition).map(|run| run.offsets())).collect()
}

impl TimestampHistory {
    fn commit_of(&self, offset: i64) -> Option<(i64, i64)> {
        let (&from, &(to, before)) = self.commits.range(..=offset).next_back()?;
        (offset < to).then_some((from, before))
    }
}

impl TimestampRestorer<'_> {
    /// The write timestamp of the next message, and whether its timestamp is sound.
    pub fn time(&mut self, message: &Message) -> (i64, bool) {
        let offset = message.offset();
        let commit = self.timeline.and_then(|own| Some((own, own.commit_of(offset)?)));
        let Some((timeline, (from, before))) = commit else {
            self.next = (offset + 1, message.write_timestamp().max(self.next.1 + 1));
            return (self.next.1, message.valid_timestamp().is_some());
        };
        // What was ahead of the clock then may be in the past now.
        let sound = message.timestamp().filter(|_| !timeline.untimed.contains(offset));
        let previous = if self.next.0 <= from { before } else { self.next.1 };
        let retimed = timeline.retimed.get(&from).and_then(|retimed| retimed.get(offset));
        self.next = (offset + 1, retimed.unwrap_or(next_write_timestamp(previous, sound)));
        (self.next.1, sound.is_some())
    }
}
