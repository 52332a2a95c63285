//! A lane's part in a repartition: what it sends across, and the account of what has arrived.

use std::collections::BTreeMap;
use std::ops::Range;

use super::PartitionTask;
use crate::base::Result;
use crate::base::scheduler::rule::SafetyRule;
use crate::engine::Engine;
use crate::repartition::stamp::{HEADER, NO_SEQUENCE, OutboundTuple, ProducerId, RepartitionStamp};
use crate::topology::RepartitionSpec;
use crate::tracking::{ArrivedTuple, NodeId, OffsetAccount};
use crate::tuple::batch::Block;
use crate::tuple::message::OwnedMessage;

/// The tuples of one write for one repartition, in the order of their turns.
pub(super) struct Shipment(RepartitionSpec, Vec<OwnedMessage>);

/// By repartition and partition of its topic, the offset after the last of them.
pub(crate) type Sent = BTreeMap<(NodeId, i32), i64>;

impl PartitionTask {
    /// What the repartitions hold of the sealed roots below `end`.
    pub(super) fn shipments(&self, end: u64, engine: &Engine) -> Vec<Shipment> {
        let repartitions = engine
            .topology
            .repartitions
            .iter()
            .filter(|repartition| self.takes[repartition.sender] && end > self.settled);
        repartitions
            .map(|&repartition| Shipment(repartition, self.stamp(repartition.sender, end, engine)))
            .filter(|all| !all.1.is_empty())
            .collect()
    }

    fn stamp(&self, sender: NodeId, end: u64, engine: &Engine) -> Vec<OwnedMessage> {
        let topology = &engine.topology;
        let log = &self.writer.log;
        let producer = &ProducerId {
            topic: &log.topic,
            topic_id: &self.topic_id,
            partition: log.partition,
            seeks: self.position.checkpoint.seeks,
            replay: engine.options.replay.as_ref().map(|job| &*job.id),
        }
        .name();
        let may_number = topology.repeats(sender).is_none();
        let mut lasts = BTreeMap::new();
        let mut messages = Vec::new();
        for (slab, roots) in self.roots.parts(self.settled..end) {
            let block = &slab.block;
            let mut sequence = NO_SEQUENCE;
            for batch in slab.held(sender, roots, |by| topology.is_downstream(sender, by)) {
                for item in &batch.items {
                    let OutboundTuple { partition, value } =
                        &batch.records::<Vec<OutboundTuple>>()[item.record as usize];
                    let offset = block.partition_offset(item.root).1;
                    let shown = &block.visible_messages()[item.root as usize];
                    let is_numbered = may_number && block.tick.is_none();
                    let (topic, source) = block.origin_of(item.root);
                    sequence = (offset, if sequence.0 == offset { sequence.1 + 1 } else { 0 });
                    let previous = is_numbered
                        .then(|| lasts.insert(*partition, sequence))
                        .flatten()
                        .unwrap_or(NO_SEQUENCE);
                    // A tick must not move the record time on the other side either.
                    let (mut message, timestamp) = match block.tick {
                        Some(tick) => (
                            OwnedMessage::default(),
                            Some(tick.record_time / 1000).filter(|&time| time > 0),
                        ),
                        None => (shown.without_value(), shown.timestamp()),
                    };
                    let origin = (&**topic, source, shown.offset());
                    let stamp = RepartitionStamp {
                        producer,
                        sequence,
                        is_numbered,
                        previous,
                        origin,
                        timestamp,
                        write_timestamp: shown.write_timestamp(),
                    };
                    message.headers.push((HEADER.to_owned(), Some(stamp.encode())));
                    messages.push(OwnedMessage {
                        partition: Some(*partition),
                        value: Some(value.clone()),
                        ..message
                    });
                }
            }
        }
        messages
    }
}

/// Waits out an outage, and sends all of a shipment again after one.
pub(super) async fn ship(engine: &Engine, shipments: Vec<Shipment>) -> Result<Sent> {
    let mut sent = Sent::new();
    for Shipment(repartition, messages) in shipments {
        let Some(log) = &engine.connections[repartition.spout].repartition else { continue };
        let what = format!("`{}`", engine.name(repartition.sender));
        let _working = engine.live.work(repartition.sender);
        let send = || async {
            log.send(&messages).await.or_else(|error| {
                if SafetyRule::SendFirst.holds() { Err(error) } else { Ok(BTreeMap::new()) }
            })
        };
        let ends = engine
            .scheduler
            .retry_while_unavailable(&what, send)
            .await
            .map_err(|error| error.context(&what))?;
        sent.extend(
            ends.into_iter().map(|(partition, end)| ((repartition.sender, partition), end)),
        );
    }
    Ok(sent)
}

/// For roots whose drops are in the account already.
pub(super) fn note_arrivals(
    block: &Block,
    roots: Range<u32>,
    gate: NodeId,
    account: &mut OffsetAccount,
) {
    let repeats = account.dropped.get(&gate);
    for message in &block.messages[roots.start as usize..roots.end as usize] {
        if !repeats.is_some_and(|repeats| repeats.contains(message.offset()))
            && let Ok(RepartitionStamp { producer, sequence: (from, index), is_numbered, .. }) =
                RepartitionStamp::of(message)
        {
            let arrival = ArrivedTuple {
                offset: message.offset(),
                from,
                is_first_of_root: is_numbered && index == 0,
            };
            match account.arrivals.get_mut(producer) {
                Some(arrivals) => arrivals.push(arrival),
                None => account.arrivals.entry(producer.to_owned()).or_default().push(arrival),
            }
        }
    }
}
