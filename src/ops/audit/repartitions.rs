//! Compares what one side of a repartition has sent with what the other has taken in.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use xxhash_rust::xxh3::xxh3_64;

use super::{AuditReport, FaultKind};
use crate::base::Result;
use crate::lake::ledger::LedgerEntry;
use crate::ops::AdminContext;
use crate::repartition::stamp::ProducerId;
use crate::topology::RepartitionSpec;
use crate::tracking::Offsets;

/// Records of the topics that feed a repartition.
#[derive(Debug, Default, Serialize)]
pub(crate) struct RepartitionTally {
    pub repartition: String,
    pub arrived: u64,
    /// In commits that the other side has not wholly committed yet.
    pub on_the_way: u64,
}

/// A set of offsets as its count and a sum of hashes, which takes no memory.
#[derive(Clone, Copy, Default, PartialEq)]
struct OffsetDigest(u64, u64);

impl OffsetDigest {
    fn add(&mut self, offset: i64) {
        *self = Self(self.0 + 1, self.1.wrapping_add(xxh3_64(&offset.to_le_bytes())));
    }
}

#[derive(Default)]
struct Comparison {
    /// The offsets of the commits that are compared.
    covered: Offsets,
    sent: OffsetDigest,
    arrived: OffsetDigest,
}

/// For a repartition whose own ledger is tallied already.
pub(super) async fn follow(
    admin: &AdminContext,
    repartition: &RepartitionSpec,
    audit: &mut AuditReport,
) -> Result<()> {
    let topology = &admin.topology;
    let own = admin.topology.topic_of(repartition);
    let name = &*topology.nodes[repartition.sender].name;
    let (Some(tally), Some(mut history)) =
        (audit.topics.iter().find(|tally| tally.topic == own), admin.history(own)?)
    else {
        return Ok(());
    };
    let position = |partition: &i32| tally.partitions.get(partition).and_then(|own| own.position);
    let mut doubt = topology.repeats(repartition.sender);
    if tally.partitions.values().any(|own| own.start > Some(0)) {
        doubt = Some("its topic is older than its ledger".to_owned());
    }
    let mut crossed =
        RepartitionTally { repartition: name.to_owned(), ..RepartitionTally::default() };
    let (mut producers, mut unfinished) = (BTreeMap::<String, Comparison>::new(), BTreeSet::new());
    for topic in audit
        .topics
        .iter()
        .map(|tally| &*tally.topic)
        .filter(|topic| topology.sends_to(topic, repartition))
    {
        let Some(mut history) = admin.history(topic)? else { continue };
        while let Some(page) = history.next().await? {
            let LedgerEntry::Commit(commit) = &page.entry else { continue };
            let Some(ends) = commit.sent.get(name) else { continue };
            let is_there = ends.iter().all(|(partition, &end)| position(partition) >= Some(end));
            for (&partition, span) in &commit.partitions {
                let Some(sent) = span.stored.get(name) else { continue };
                let producer = ProducerId {
                    topic,
                    topic_id: &page.topic_id,
                    partition,
                    seeks: span.checkpoint.seeks,
                    replay: None,
                }
                .name();
                if !is_there || unfinished.contains(&producer) {
                    crossed.on_the_way += sent.count();
                    unfinished.insert(producer);
                    continue;
                }
                let comparison = producers.entry(producer).or_default();
                comparison.covered.push_range(span.from..span.to);
                sent.ranges().flatten().for_each(|offset| comparison.sent.add(offset));
            }
        }
    }
    while let Some(page) = history.next().await? {
        match &page.entry {
            LedgerEntry::Commit(commit) => {
                for (producer, arrivals) in
                    commit.partitions.values().flat_map(|span| &span.arrivals)
                {
                    let Some(Comparison { covered, arrived, .. }) = producers.get_mut(producer)
                    else {
                        continue;
                    };
                    let counted = arrivals.iter().filter(|arrival| {
                        arrival.is_first_of_root && covered.contains(arrival.from)
                    });
                    counted.for_each(|arrival| arrived.add(arrival.from));
                }
            }
            LedgerEntry::Gap(_) | LedgerEntry::Seek(_) | LedgerEntry::Adopt(_) => {
                doubt = Some("its topic has had a gap or a seek".to_owned())
            }
            LedgerEntry::Claim(_) | LedgerEntry::Repair(_) | LedgerEntry::Removal(_) => {}
        }
    }
    if let Some(why) = doubt {
        audit.notes.push(format!("the two sides of `{name}` are not compared: {why}"));
        return Ok(());
    }
    for (producer, Comparison { sent, arrived, .. }) in &producers {
        crossed.arrived += arrived.0;
        if let Some(ProducerId { topic, partition, .. }) =
            ProducerId::parse(producer).filter(|_| sent != arrived)
        {
            let (kind, which) = if arrived.0 > sent.0 {
                (FaultKind::Overlap, "")
            } else {
                (FaultKind::Hole, if arrived.0 == sent.0 { ", but not the same" } else { "" })
            };
            audit.fault(kind, topic, format!(
                "{topic}:{partition}: `{name}` has sent {} records, and {} have arrived{which}. Is a bolt before it not deterministic?",
                sent.0, arrived.0
            ));
        }
    }
    audit.repartitions.push(crossed);
    Ok(())
}
