//! The sending side of repartitions, for one source partition.
//!
//! A repartition buffers its tuples until their trees are *sealed*, which means that no retry can
//! change them. The checkpointer then has the [`RepartitionSender`] turn them into stamped
//! messages, and [`send_all`] makes those durable before the roots can be committed. A root is a
//! source message, and a stamp is a header with the producer and the sequence. The stamps let the
//! receiving side drop what was sent twice, except for tuples that are not numbered: those of a
//! tick, or behind a queue or a bolt that joins messages.

use std::collections::BTreeMap;

use super::stamp::{HEADER, NO_SEQUENCE, OutboundTuple, ProducerId, RepartitionStamp};
use crate::base::Result;
use crate::base::scheduler::rule::SafetyRule;
use crate::base::scheduler::{OutageSubject, Scheduler};
use crate::spi::source::Connection;
use crate::topology::{RepartitionSpec, Topology};
use crate::tracking::{NodeId, SentOffsets, TupleTracker};
use crate::tuple::message::OwnedMessage;

/// Stamps the tuples that one source partition sends through repartitions.
#[derive(Default)]
pub(crate) struct RepartitionSender {
    /// The repartitions that the partition's records reach.
    repartitions: Vec<RepartitionSpec>,
    /// The partition's [`ProducerId`], as stamps spell it.
    producer: String,
}

/// The messages of one write to one repartition's topic, in the order of their sequences.
pub(crate) struct RepartitionWrite {
    repartition: RepartitionSpec,
    messages: Vec<OwnedMessage>,
}

impl RepartitionSender {
    /// `is_reached` says whether a node gets records of the partition.
    pub fn new(
        topology: &Topology,
        producer: &ProducerId<'_>,
        is_reached: impl Fn(NodeId) -> bool,
    ) -> Self {
        let repartitions = topology.repartitions.iter().copied();
        Self {
            repartitions: repartitions.filter(|spec| is_reached(spec.sender)).collect(),
            producer: producer.name(),
        }
    }

    /// Returns one write for each repartition that has tuples of the unsettled roots below `end`.
    /// The trees of those roots must be sealed.
    pub fn prepare(
        &self,
        end: u64,
        tracker: &TupleTracker,
        topology: &Topology,
    ) -> Vec<RepartitionWrite> {
        let mut writes = Vec::new();
        if end <= tracker.settled() {
            return writes;
        }
        for &repartition in &self.repartitions {
            let messages = self.stamp(repartition.sender, end, tracker, topology);
            if !messages.is_empty() {
                writes.push(RepartitionWrite { repartition, messages });
            }
        }
        writes
    }

    /// Turns the tuples that `node` has buffered for the roots below `end` into stamped messages.
    fn stamp(
        &self,
        node: NodeId,
        end: u64,
        tracker: &TupleTracker,
        topology: &Topology,
    ) -> Vec<OwnedMessage> {
        // A sequence identifies a tuple only if a replay of its root would emit the same tuples.
        let is_deterministic = topology.why_repeats(node).is_none();
        // For each partition of the repartition's topic, the last sequence of this write.
        let mut last_sequences = BTreeMap::new();
        let mut messages = Vec::new();

        for (in_flight, roots) in tracker.unsettled_below(end) {
            let block = &in_flight.block;
            let is_numbered = is_deterministic && block.tick.is_none();
            let mut sequence = NO_SEQUENCE;
            for batch in in_flight.buffered(node, roots, |by| topology.is_downstream(node, by)) {
                let tuples = batch.records::<Vec<OutboundTuple>>();
                for item in &batch.items {
                    let OutboundTuple { partition, value } = &tuples[item.record as usize];
                    let (_, offset) = block.partition_offset(item.root);
                    let (last_offset, last_index) = sequence;
                    sequence = (offset, if offset == last_offset { last_index + 1 } else { 0 });
                    let previous = match is_numbered {
                        true => last_sequences.insert(*partition, sequence).unwrap_or(NO_SEQUENCE),
                        false => NO_SEQUENCE,
                    };

                    let root = &block.visible_messages()[item.root as usize];
                    let (origin_topic, origin_partition) = block.origin_of(item.root);
                    let timestamp = match block.tick {
                        // A tick must not move the record time on the receiving side either.
                        Some(tick) => Some(tick.record_time / 1000).filter(|&time| time > 0),
                        None => root.timestamp(),
                    };
                    let stamp = RepartitionStamp {
                        producer: &self.producer,
                        sequence,
                        is_numbered,
                        previous,
                        origin: (origin_topic, origin_partition, root.offset()),
                        timestamp,
                        write_timestamp: root.write_timestamp(),
                    };

                    let mut message = match block.tick {
                        Some(_) => OwnedMessage::default(),
                        None => root.without_value(),
                    };
                    message.partition = Some(*partition);
                    message.value = Some(value.clone());
                    message.headers.push((HEADER.to_owned(), Some(stamp.encode())));
                    messages.push(message);
                }
            }
        }
        messages
    }
}

/// Makes the writes durable, one after the other. After an outage, a write is sent again whole.
///
/// `connections` is indexed by spout. `track_work` returns a guard that is kept while a node's write
/// is in flight, for the node's metrics.
pub(crate) async fn send_all<Guard>(
    writes: Vec<RepartitionWrite>,
    topology: &Topology,
    connections: &[Connection],
    scheduler: &Scheduler,
    track_work: impl Fn(NodeId) -> Guard,
) -> Result<SentOffsets> {
    let mut sent = SentOffsets::new();
    for RepartitionWrite { repartition, messages } in writes {
        let Some(log) = &connections[repartition.spout].repartition else { continue };
        let node = repartition.sender;
        let name = OutageSubject::component(&topology.nodes[node].name);
        let _working = track_work(node);

        let send = || async {
            match log.send(&messages).await {
                // Only tests turn a `SafetyRule` off. In a worker, no error is ignored here.
                Err(_) if !SafetyRule::SendFirst.holds() => Ok(BTreeMap::new()),
                result => result,
            }
        };
        let ends = scheduler.retry_while_unavailable(&name, send).await;
        for (partition, end) in ends.map_err(|error| error.context(&name))? {
            sent.insert((node, partition), end);
        }
    }
    Ok(sent)
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use bytes::Bytes;

    use super::*;
    use crate::testing::topologies::topology;
    use crate::tracking::fixtures::{batch, block};

    #[test]
    fn a_stamp_numbers_the_tuples_of_a_root_and_names_its_predecessor_in_the_same_partition() {
        let topology = topology(|messages| {
            messages.map("zero", |_| 0u32).repartition("moved", |number| number).discard();
        });
        let producer =
            ProducerId { topic: "in", topic_id: "a1", partition: 0, seeks: 0, replay: None };
        let sender = RepartitionSender::new(&topology, &producer, |_| true);

        // Offset 7 has a tuple for each of two partitions, and offset 8 has one for the first.
        let mut tracker = TupleTracker::new(1);
        let mut tuples = batch(&tracker.admit(block(7..9)), [0, 0, 1]);
        let outbound = [0, 1].map(|partition| OutboundTuple { partition, value: Bytes::new() });
        tuples.records = Arc::new(Vec::from(outbound));
        tuples.items[1].record = 1;
        tuples.items[2].record = 0;
        tracker.buffer(topology.repartitions[0].sender, tuples);

        assert!(sender.prepare(0, &tracker, &topology).is_empty());
        let writes = sender.prepare(2, &tracker, &topology);
        let sequences = |message: &OwnedMessage| {
            let (_, header) = message.headers.last().unwrap();
            let stamp = RepartitionStamp::decode(header.as_ref().unwrap()).unwrap();
            (stamp.sequence, stamp.previous)
        };
        assert_eq!(
            Vec::from_iter(writes[0].messages.iter().map(sequences)),
            [((7, 0), NO_SEQUENCE), ((7, 1), NO_SEQUENCE), ((8, 0), (7, 0))]
        );
    }
}
