//! Records where the tuples in a repartition's topic came from.
//!
//! The checkpointer on the receiving side calls this for the roots that it settles. The result goes
//! into the commit, so that `trace` and `audit` can follow a record after the topic is trimmed.

use std::ops::Range;

use super::stamp::RepartitionStamp;
use crate::tracking::{ArrivedTuple, NodeId, OffsetAccount};
use crate::tuple::batch::Block;

/// Adds `roots` to the account's arrivals, except the duplicates that `filter_node` has dropped.
/// The drops of these roots must be in the account already.
pub(crate) fn account_arrivals(
    block: &Block,
    roots: Range<u32>,
    filter_node: NodeId,
    account: &mut OffsetAccount,
) {
    let duplicates = account.dropped.get(&filter_node);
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
