//! Follows a traced record across repartitions, to its tuples in their topics.
//!
//! The ledger of a repartition's topic lists where each tuple came from. Before that commit, or
//! without a ledger, only a dead letter shows a tuple: its message still has the sender's stamp.

use std::collections::BTreeMap;

use super::read_trace;
use super::report::{OnwardTuple, Trace, TraceEvent};
use crate::api::replay_hooks::PartitionOffset;
use crate::base::Result;
use crate::lake::ledger::{HistoryEntry, LedgerEntry};
use crate::ops::AdminContext;
use crate::ops::dead_letters::{DeadLetterReader, ParsedDeadLetter};
use crate::repartition::stamp::{HEADER, ProducerId, RepartitionStamp};
use crate::topology::RepartitionSpec;

/// The record whose tuples are looked for.
#[derive(Clone, Copy)]
pub(super) struct SourceRecord<'a> {
    pub topic: &'a str,
    pub topic_id: Option<&'a str>,
    pub partition: i32,
    pub offset: i64,
}

impl SourceRecord<'_> {
    fn is_sent_by(&self, producer: &str) -> bool {
        ProducerId::parse(producer).is_some_and(|producer| {
            producer.topic == self.topic
                && Some(producer.topic_id) == self.topic_id
                && producer.partition == self.partition
        })
    }

    /// Whether a dead letter behind a repartition is of one of this record's tuples.
    fn is_origin_of(&self, dead_letter: &ParsedDeadLetter) -> bool {
        let header = dead_letter.message.headers.iter().rfind(|(name, _)| name == HEADER);
        let stamp = header.and_then(|(_, value)| RepartitionStamp::decode(value.as_deref()?));
        let Some(stamp) = stamp.filter(|_| !dead_letter.is_tick) else { return false };
        // Only the producer of the first repartition tells a recreated topic from its predecessor.
        let is_of_earlier_topic = ProducerId::parse(stamp.producer).is_some_and(|producer| {
            producer.topic == self.topic && self.topic_id.is_some_and(|id| id != producer.topic_id)
        });
        stamp.origin == (self.topic, self.partition, self.offset) && !is_of_earlier_topic
    }
}

/// If this entry commits the message in a repartition topic, returns the source record that sent
/// it.
pub(super) fn find_sender(
    history_entry: &HistoryEntry,
    (partition, offset): PartitionOffset,
) -> Option<String> {
    let LedgerEntry::Commit(commit) = &history_entry.entry else { return None };
    let span =
        commit.partitions.get(&partition).filter(|span| (span.from..span.to).contains(&offset))?;
    span.arrivals.iter().find_map(|(producer, arrivals)| {
        let from = arrivals.iter().find(|arrival| arrival.offset == offset)?.from;
        let producer = ProducerId::parse(producer)?;
        Some(format!("{}:{}:{from}", producer.topic, producer.partition))
    })
}

/// Finds the record's tuples in the ledgers of the repartitions that it may have been sent through,
/// and traces each.
pub(super) async fn add_committed_tuples(
    admin: &AdminContext,
    source: SourceRecord<'_>,
    trace: &mut Trace,
) -> Result<()> {
    let topology = &admin.topology;
    let is_unrecorded = trace.current_events().any(TraceEvent::is_unrecorded);
    let sent = trace.current_events().flat_map(|event| event.sent.clone());
    let mut sent = BTreeMap::from_iter(sent);
    for repartition in &topology.repartitions {
        let name = topology.nodes[repartition.sender].name.to_string();
        // A tick's tuples have the offset of the next record, which may itself have sent none.
        let may_have_sent = is_unrecorded || sent.contains_key(&name);
        if !may_have_sent || !topology.sends_to(source.topic, repartition) {
            continue;
        }
        let Some(mut history) = admin.history(topology.topic_of(repartition))? else { continue };
        let mut tuples = Vec::new();
        while let Some(history_entry) = history.next().await? {
            tuples.extend(arrivals_of(source, &history_entry));
        }
        let ends = sent.remove(&name);
        if let Some(ends) = ends.filter(|_| tuples.is_empty()) {
            let positions = &history.state().positions;
            let is_behind = |(partition, &end): (&i32, &i64)| {
                positions.get(partition).is_none_or(|position| position.offset < end)
            };
            let is_on_the_way = ends.iter().any(is_behind);
            trace.onward.push(OnwardTuple::not_found(name, is_on_the_way));
        }
        for tuple in tuples {
            trace.onward.push(trace_tuple(admin, repartition, tuple).await?);
        }
    }
    // What is left was sent through repartitions that have no ledger, or that the topology has lost.
    trace.onward.extend(sent.into_keys().map(|name| OnwardTuple::not_found(name, false)));
    Ok(())
}

/// Returns the record's tuples that an entry of a repartition's ledger commits.
fn arrivals_of(source: SourceRecord<'_>, history_entry: &HistoryEntry) -> Vec<PartitionOffset> {
    let LedgerEntry::Commit(commit) = &history_entry.entry else { return Vec::new() };
    let mut tuples = Vec::new();
    for (&partition, span) in &commit.partitions {
        let of_producer = span.arrivals.iter().filter(|(producer, _)| source.is_sent_by(producer));
        let arrivals = of_producer.flat_map(|(_, arrivals)| arrivals.iter());
        let of_record = arrivals.filter(|arrival| arrival.from == source.offset);
        tuples.extend(of_record.map(|arrival| (partition, arrival.offset)));
    }
    tuples
}

/// Traces the record's tuples that no ledger lists, but that have a dead letter behind any
/// repartition.
pub(super) async fn add_rejected_tuples(
    admin: &AdminContext,
    source: SourceRecord<'_>,
    trace: &mut Trace,
) -> Result<()> {
    let topology = &admin.topology;
    let is_open_ended = |hop: &&Trace| {
        hop.current_events().any(TraceEvent::is_unrecorded)
            || hop.onward.iter().any(|onward| onward.trace.is_none())
    };
    if !trace.hops().iter().any(is_open_ended) {
        return Ok(());
    }
    let spout_node = topology.spout_node(admin.spout(source.topic)?);
    for repartition in &topology.repartitions {
        if !topology.is_fed_by(repartition.sender, spout_node) {
            continue;
        }
        let topic = topology.topic_of(repartition);
        let mut dead_letters = DeadLetterReader::open(admin, repartition.spout).await?;
        while let Some(dead_letter) = dead_letters.next().await? {
            if dead_letter.topic != topic || !source.is_origin_of(&dead_letter) {
                continue;
            }
            let (partition, offset) = dead_letter.partition_offset;
            let record = format!("{topic}:{partition}:{offset}");
            if trace.hops().iter().all(|hop| hop.record != record) {
                let tuple = trace_tuple(admin, repartition, dead_letter.partition_offset).await?;
                trace.onward.retain(|known| {
                    known.trace.is_some() || known.repartition != tuple.repartition
                });
                trace.onward.push(tuple);
            }
        }
    }
    Ok(())
}

async fn trace_tuple(
    admin: &AdminContext,
    repartition: &RepartitionSpec,
    tuple: PartitionOffset,
) -> Result<OnwardTuple> {
    let topic = admin.topology.topic_of(repartition);
    let trace = Box::pin(read_trace(admin, topic, tuple)).await?;
    Ok(OnwardTuple {
        repartition: admin.topology.nodes[repartition.sender].name.to_string(),
        record: Some(trace.record.clone()),
        trace: Some(trace),
        is_on_the_way: false,
    })
}
