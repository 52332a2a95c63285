//! The part of an audit that checks a repartition. The sending side's commits list the records that
//! were sent, and the receiving side's commits list the records that arrived. For each producer, which
//! is one source partition between two seeks, the two sets must be equal. The commits are read from
//! ledgers, so the check needs a file sink. Commits that the receiving side has not caught up with are
//! only counted. An audit with `--since` or `--until` skips the check.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use xxhash_rust::xxh3::xxh3_64;

use super::{AuditReport, FaultKind, TopicTally};
use crate::base::{Result, counted, counted_as};
use crate::lake::ledger::{History, LedgerEntry};
use crate::ops::AdminContext;
use crate::repartition::stamp::ProducerId;
use crate::topology::RepartitionSpec;
use crate::tracking::Offsets;

/// How many source records have crossed one repartition.
#[derive(Debug, Default, Serialize)]
pub(crate) struct RepartitionTally {
    pub repartition: String,
    pub arrived: u64,
    /// Records of commits that the receiving side has not fully committed yet.
    pub on_the_way: u64,
}

/// Identifies a set of offsets in constant memory, whatever order they are added in.
#[derive(Clone, Copy, Default, PartialEq)]
struct OffsetDigest {
    count: u64,
    hash_sum: u64,
}

impl OffsetDigest {
    fn add(&mut self, offset: i64) {
        self.count += 1;
        self.hash_sum = self.hash_sum.wrapping_add(xxh3_64(&offset.to_le_bytes()));
    }
}

/// What one producer has sent, and how much of that has arrived.
#[derive(Default)]
struct ProducerComparison {
    /// The source offsets of the commits that are compared. Arrivals from other offsets are
    /// ignored.
    covered: Offsets,
    sent: OffsetDigest,
    arrived: OffsetDigest,
}

/// The comparison for each producer id.
type Comparisons = BTreeMap<String, ProducerComparison>;

/// Compares the two sides of a repartition. `audit` must already have the tallies of all topics.
pub(super) async fn compare_sides(
    admin: &AdminContext,
    repartition: &RepartitionSpec,
    audit: &mut AuditReport,
) -> Result<()> {
    let topology = &admin.topology;
    let repartition_topic = topology.topic_of(repartition);
    let name = &*topology.nodes[repartition.sender].name;
    let receiver = audit.topics.iter().find(|tally| tally.topic == repartition_topic);
    let history = admin.history(repartition_topic)?;
    let (Some(receiver), Some(history)) = (receiver, history) else { return Ok(()) };

    let mut why_not_comparable = topology.why_repeats(repartition.sender);
    if receiver.partitions.values().any(|counts| counts.start > Some(0)) {
        why_not_comparable = Some("the repartition's topic is older than its ledger".to_owned());
    }
    let (mut comparisons, on_the_way) = read_sent(admin, repartition, receiver, audit).await?;
    let has_jumps = read_arrivals(history, &mut comparisons).await?;
    if has_jumps {
        why_not_comparable = Some("the repartition's topic has had a gap or a seek".to_owned());
    }
    if let Some(why) = why_not_comparable {
        audit.notes.push(format!("the two sides of `{name}` are not compared: {why}"));
        return Ok(());
    }

    let mut arrived = 0;
    for (producer, comparison) in &comparisons {
        arrived += comparison.arrived.count;
        report_difference(name, producer, comparison, audit);
    }
    audit.repartitions.push(RepartitionTally { repartition: name.to_owned(), arrived, on_the_way });
    Ok(())
}

/// Reads the ledgers of the audited topics that feed the repartition. Returns what each producer
/// has sent in commits that `receiver` has caught up with, and the count of records in later
/// commits.
async fn read_sent(
    admin: &AdminContext,
    repartition: &RepartitionSpec,
    receiver: &TopicTally,
    audit: &AuditReport,
) -> Result<(Comparisons, u64)> {
    let name = &*admin.topology.nodes[repartition.sender].name;
    let committed = |partition: &i32| receiver.partitions.get(partition)?.position;
    let mut comparisons = Comparisons::new();
    let mut on_the_way = 0;
    // After a producer's first commit that has not fully arrived, none of its commits is compared.
    let mut unfinished = BTreeSet::new();

    let topics = audit.topics.iter().map(|tally| &*tally.topic);
    for topic in topics.filter(|topic| admin.topology.sends_to(topic, repartition)) {
        let Some(mut history) = admin.history(topic)? else { continue };
        while let Some(history_entry) = history.next().await? {
            let LedgerEntry::Commit(commit) = &history_entry.entry else { continue };
            let Some(ends) = commit.sent.get(name) else { continue };
            let has_arrived =
                ends.iter().all(|(partition, &end)| committed(partition) >= Some(end));
            for (&partition, span) in &commit.partitions {
                let Some(sent) = span.stored.get(name) else { continue };
                let producer = ProducerId {
                    topic,
                    topic_id: &history_entry.topic_id,
                    partition,
                    seeks: span.checkpoint.seeks,
                    replay: None,
                }
                .name();
                if !has_arrived || unfinished.contains(&producer) {
                    on_the_way += sent.count();
                    unfinished.insert(producer);
                    continue;
                }
                let comparison = comparisons.entry(producer).or_default();
                comparison.covered.push_range(span.from..span.to);
                for offset in sent.ranges().flatten() {
                    comparison.sent.add(offset);
                }
            }
        }
    }
    Ok((comparisons, on_the_way))
}

/// Adds the arrivals in the receiving side's ledger to `comparisons`. Returns whether that ledger
/// has a gap, a seek or an adopt entry, any of which makes the comparison meaningless.
async fn read_arrivals(mut history: History, comparisons: &mut Comparisons) -> Result<bool> {
    let mut has_jumps = false;
    while let Some(history_entry) = history.next().await? {
        let commit = match &history_entry.entry {
            LedgerEntry::Commit(commit) => commit,
            LedgerEntry::Gap(_) | LedgerEntry::Seek(_) | LedgerEntry::Adopt(_) => {
                has_jumps = true;
                continue;
            }
            LedgerEntry::Claim(_) | LedgerEntry::Repair(_) | LedgerEntry::Removal(_) => continue,
        };
        for (producer, arrivals) in commit.partitions.values().flat_map(|span| &span.arrivals) {
            let Some(comparison) = comparisons.get_mut(producer) else { continue };
            for arrival in arrivals.iter() {
                // One source record may send several tuples, and counts once.
                if arrival.is_first_of_root && comparison.covered.contains(arrival.from) {
                    comparison.arrived.add(arrival.from);
                }
            }
        }
    }
    Ok(has_jumps)
}

/// Adds a fault if the records that arrived from a producer are not the records that it sent.
fn report_difference(
    name: &str,
    producer: &str,
    comparison: &ProducerComparison,
    audit: &mut AuditReport,
) {
    if comparison.sent == comparison.arrived {
        return;
    }
    let Some(ProducerId { topic, partition, .. }) = ProducerId::parse(producer) else { return };
    let sent = comparison.sent.count;
    let arrived = comparison.arrived.count;
    let kind = if arrived > sent { FaultKind::Overlap } else { FaultKind::Hole };
    let which = if arrived == sent { ", but not the same records" } else { "" };
    let message = format!(
        "{topic}:{partition}: `{name}` has sent {}, and {} arrived{which}. Check that every bolt before `{name}` is deterministic",
        counted(sent, "record"),
        counted_as(arrived, "has", "have")
    );
    audit.add_fault(kind, topic, message);
}
