//! Restores the original topic, partition, offset and timestamps of repartitioned messages.
//!
//! The feed of a repartition's topic calls [`StampDecoder`] for each block that it admits, so that
//! the components behind the repartition see each message as the first spout read it. The
//! dispatcher applies a sink's `topics` setting to that original topic. The stamp is the header in
//! which the sender has put these. If a bolt with keyed state follows the repartition, the write
//! timestamps are not restored (see `TimestampMode`).

use std::sync::Arc;

use super::stamp::{HEADER, RepartitionStamp};
use crate::spi::feed::OriginDecoder;
use crate::topology::{Node, NodeRole, SpoutId, Topology};
use crate::tuple::Message;
use crate::tuple::batch::{Batch, Item, UpstreamOrigins};

/// Which write timestamps the components behind a repartition see.
#[derive(Clone, Copy, PartialEq)]
enum TimestampMode {
    /// The write timestamps from before the repartition. The highest offset of a source partition
    /// then wins in a sink, whichever partitions its records were sent to.
    Origin,
    /// The write timestamps of the repartition's own topic. The latest output of a stateful bolt
    /// then wins in a sink.
    Arrival,
}

/// Reads the origin of each repartitioned message from its stamp.
struct StampDecoder {
    mode: TimestampMode,
}

impl Topology {
    /// Returns the decoder for a spout's feeds, or `None` if the spout reads no repartition.
    pub(crate) fn origin_decoder(&self, spout: SpoutId) -> Option<Box<dyn OriginDecoder>> {
        let filter = self.repartition_into(spout)?.filter_node();
        let mut downstream = self.stateful().filter(|&(node, _)| self.is_downstream(node, filter));
        let aggregates = downstream.any(|(_, bolt)| bolt.role == NodeRole::Keyed);
        let mode = if aggregates { TimestampMode::Arrival } else { TimestampMode::Origin };
        Some(Box::new(StampDecoder { mode }))
    }
}

impl OriginDecoder for StampDecoder {
    /// The original timestamp travels in the stamp, because a broker may refuse a message whose own
    /// timestamp is far from its clock.
    fn timestamp(&self, header_name: &[u8], header_value: Option<&[u8]>) -> Option<i64> {
        match header_value {
            Some(stamp) if header_name == HEADER.as_bytes() => {
                RepartitionStamp::decode(stamp)?.timestamp
            }
            _ => None,
        }
    }

    fn origins(&self, messages: &[Message], topic: &Arc<str>, partition: i32) -> UpstreamOrigins {
        // Consecutive messages usually come from one topic, and share one allocation of its name.
        let mut last_topic = topic.clone();
        let restore = |message: &Message| match RepartitionStamp::of(message) {
            Ok(stamp) => {
                let (origin_topic, origin_partition, origin_offset) = stamp.origin;
                if *last_topic != *origin_topic {
                    last_topic = origin_topic.into();
                }
                let write_timestamp = match self.mode {
                    TimestampMode::Origin => Some(stamp.write_timestamp),
                    TimestampMode::Arrival => None,
                };
                // The 1 removes the last header, which is the stamp.
                let without_stamp = message.moved_to(origin_offset, write_timestamp, 1);
                (without_stamp, (last_topic.clone(), origin_partition))
            }
            // The duplicate filter reports the bad stamp. Until then the message stays as it is.
            Err(_) => (message.moved_to(message.offset(), None, 0), (topic.clone(), partition)),
        };
        let (messages, topic_partitions): (Vec<_>, _) = messages.iter().map(restore).unzip();
        UpstreamOrigins { messages: messages.into(), topic_partitions }
    }
}

/// Removes and returns the repartitioned tuples whose original topic `sink` does not take.
pub(crate) fn extract_other_topics(sink: &Node, batch: &mut Batch) -> Vec<Item> {
    // Neighbouring tuples usually share a topic, so the sink's last answer is reused.
    let mut last_answer: Option<(&Arc<str>, bool)> = None;
    let is_of_other_topic = |item: &mut Item| {
        let (topic, _) = batch.block.origin_of(item.root);
        let is_taken = match last_answer {
            Some((last_topic, is_taken)) if Arc::ptr_eq(last_topic, topic) => is_taken,
            _ => sink.takes_topic(topic),
        };
        last_answer = Some((topic, is_taken));
        !is_taken
    };
    batch.items.extract_if(.., is_of_other_topic).collect()
}
