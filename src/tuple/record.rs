use std::ops::Deref;
use std::sync::Arc;

use super::Message;
use super::batch::Block;

/// Anything that can travel on a stream. It needs no `Clone`, since bolts get it by reference.
pub trait Record: Send + Sync + 'static {}

impl<T: Send + Sync + 'static> Record for T {}

/// A record together with the message that it stems from. It derefs to the record.
pub struct Tuple<'a, T> {
    record: &'a T,
    block: &'a Block,
    root: u32,
}

impl<'a, T> Tuple<'a, T> {
    pub(crate) fn new(record: &'a T, block: &'a Block, root: u32) -> Self {
        Self { record, block, root }
    }

    /// The record.
    pub fn record(self) -> &'a T {
        self.record
    }

    /// The message that the spout read, with its key, headers, offset and timestamp.
    pub fn message(self) -> &'a Message {
        &self.block.visible_messages()[self.root as usize]
    }

    /// The topic, partition and message that the ledger knows it by. Behind a repartition, those are the repartition's.
    pub(crate) fn as_read(self) -> (&'a str, i32, &'a Message) {
        (&self.block.topic, self.block.partition, &self.block.messages[self.root as usize])
    }

    pub(crate) fn root_offset(self) -> Option<i64> {
        self.block.offset_of(self.root)
    }

    /// The topic of the message.
    pub fn topic(self) -> &'a str {
        self.block.origin_of(self.root).0
    }

    pub(crate) fn shared_topic(self) -> Arc<str> {
        self.block.origin_of(self.root).0.clone()
    }

    /// The partition of the message.
    pub fn partition(self) -> i32 {
        self.block.origin_of(self.root).1
    }
}

impl<T> Clone for Tuple<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Tuple<'_, T> {}

impl<T> Deref for Tuple<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.record
    }
}
