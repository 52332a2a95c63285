//! [`Record`] and [`Tuple`]: what bolts and sinks receive.
//!
//! A tuple is a borrowed view into a batch. It pairs a record with the message at the root of its
//! tuple tree.

use std::num::NonZeroU32;
use std::ops::Deref;
use std::sync::Arc;

use super::Message;
use super::batch::{Block, Item};

/// Any type that can travel on a stream. It does not need `Clone`, because bolts receive records by
/// reference.
pub trait Record: Send + Sync + 'static {}

impl<T: Send + Sync + 'static> Record for T {}

/// A record together with the message that it was derived from. It dereferences to the record.
pub struct Tuple<'a, T> {
    record: &'a T,
    block: &'a Block,
    /// The index of the message in `block`.
    root: u32,
    element: Option<NonZeroU32>,
}

impl<'a, T> Tuple<'a, T> {
    pub(crate) fn new(record: &'a T, block: &'a Block, root: u32) -> Self {
        Self { record, block, root, element: None }
    }

    #[inline]
    pub(crate) fn of_item(record: &'a T, block: &'a Block, item: Item) -> Self {
        Self { element: item.element_number(), ..Self::new(record, block, item.root) }
    }

    /// Returns the number of the message's element that the record derives from, counted from 1.
    pub(crate) fn element(self) -> Option<NonZeroU32> {
        self.element
    }

    /// Returns the record.
    pub fn record(self) -> &'a T {
        self.record
    }

    /// Returns a tuple of the same message with another record, such as a part of this one.
    pub(crate) fn with_record<U>(self, record: &'a U) -> Tuple<'a, U> {
        Tuple { record, block: self.block, root: self.root, element: self.element }
    }

    /// Returns the message that the spout read, with its key, headers, offset and timestamp.
    pub fn message(self) -> &'a Message {
        &self.block.visible_messages()[self.root as usize]
    }

    /// Returns the topic, partition and message that this worker read, by which a commit knows
    /// the record. Behind a repartition they belong to the repartition's topic, whereas the public
    /// methods report the original.
    pub(crate) fn as_read(self) -> (&'a str, i32, &'a Message) {
        (&self.block.topic, self.block.partition, &self.block.messages[self.root as usize])
    }

    /// Returns the offset at which the message was read, or `None` for a tick.
    pub(crate) fn root_offset(self) -> Option<i64> {
        self.block.offset_of(self.root)
    }

    /// Returns the topic of the message.
    pub fn topic(self) -> &'a str {
        self.block.origin_of(self.root).0
    }

    pub(crate) fn shared_topic(self) -> Arc<str> {
        self.block.origin_of(self.root).0.clone()
    }

    /// Returns the partition of the message.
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
