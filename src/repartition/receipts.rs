//! Records which records were sent through a repartition, and where the arriving tuples came from.
//!
//! The checkpointer calls this for the roots (source messages) that it makes ready to commit. The
//! result goes into the commit, so that `trace` and `audit` can follow a record after the topic is
//! trimmed. Only a ledger stores that result, so this needs a file sink.

use std::ops::Range;

use super::stamp::RepartitionStamp;
use crate::topology::{SpoutId, Topology};
use crate::tracking::{ArrivedTuple, NodeId, OffsetAccount};
use crate::tuple::batch::{Batch, Block};

/// Adds the roots of `batches` to the records that `sender` has sent. The roots are in `block`.
pub(crate) fn account_sent(
    sender: NodeId,
    block: &Block,
    batches: &[Batch],
    account: &mut OffsetAccount,
) {
    for batch in batches {
        for item in &batch.items {
            if let Some(offset) = block.offset_of(item.root) {
                account.stored.entry(sender).or_default().push(offset);
            }
        }
    }
}

/// If `spout` reads a repartition, adds `roots` to the account's arrivals, except the duplicates
/// that the filter has dropped. The drops of these roots must be in the account already.
pub(crate) fn account_arrivals(
    topology: &Topology,
    spout: SpoutId,
    block: &Block,
    roots: Range<u32>,
    account: &mut OffsetAccount,
) {
    let Some(repartition) = topology.repartition_into(spout) else { return };
    let duplicates = account.dropped.get(&repartition.filter_node());
    for message in &block.messages[roots.start as usize..roots.end as usize] {
        if duplicates.is_some_and(|duplicates| duplicates.contains(message.offset())) {
            continue;
        }
        let Ok(stamp) = RepartitionStamp::of(message) else { continue };
        let (from, index) = stamp.sequence;
        let is_first_of_root = stamp.is_numbered && index == 0;
        let arrived = ArrivedTuple { offset: message.offset(), from, is_first_of_root };

        // The lookup comes first, because `entry` would allocate the key for every tuple.
        match account.arrivals.get_mut(stamp.producer) {
            Some(arrivals) => arrivals.push(arrived),
            None => account.arrivals.entry(stamp.producer.to_owned()).or_default().push(arrived),
        }
    }
}
