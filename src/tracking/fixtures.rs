//! Builds blocks and batches for the unit tests of the tracker, of a partition task's parts and of a
//! repartition's sender.

use std::sync::Arc;

use crate::tuple::NewMessage;
use crate::tuple::batch::{Batch, Block, Item};
use crate::tuple::message::copy_messages;
use crate::tuple::write_clock::WriteClock;

/// Returns a block of partition 0 of the topic `in`. The value of each message is its offset.
pub(crate) fn block(offsets: impl IntoIterator<Item = i64>) -> Block {
    let message = |offset: i64| (offset, NewMessage::new(offset.to_string()));
    let raw: Vec<_> = offsets.into_iter().map(message).collect();
    let messages = copy_messages(&raw, |_| true, &mut WriteClock::default(), 0);
    Block {
        topic: "in".into(),
        partition: 0,
        first_root: 0,
        end: messages.last().map_or(0, |last| last.offset() + 1),
        messages: Arc::new(messages),
        origins: None,
        tick: None,
        attempts: Default::default(),
        _charge: None,
    }
}

/// Returns the first attempt of the block's messages at these indexes, as the spout emits them.
pub(crate) fn batch(block: &Arc<Block>, roots: impl IntoIterator<Item = u32>) -> Batch {
    Batch {
        block: block.clone(),
        stage: 0,
        records: block.messages.clone(),
        items: roots.into_iter().map(|root| Item::new(root, root, 0)).collect(),
        lineage: None,
        charge: None,
    }
}
