//! [`NewMessage`], which users build in their own spouts and tests.
//!
//! The engine copies it into a block, after which components see it as a
//! [`Message`](super::Message).

use serde::Serialize;

use super::message::{OwnedMessage, RawMessage};
use crate::base::{Error, Result};

/// A message that your own spout emits, or that a test sends. Strings and byte vectors convert into
/// one with `into()`.
///
/// ```
/// let message = rainband::NewMessage::new("hello").key("ann").timestamp(1_700_000_000_000);
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct NewMessage {
    pub(crate) timestamp: Option<i64>,
    key: Option<Vec<u8>>,
    value: Option<Vec<u8>>,
    headers: Vec<(String, Option<Vec<u8>>)>,
}

impl NewMessage {
    /// Creates a message with this value.
    pub fn new(value: impl Into<Vec<u8>>) -> Self {
        Self { timestamp: None, key: None, value: Some(value.into()), headers: Vec::new() }
    }

    /// Creates a message whose value is the record as JSON.
    pub fn json(record: &(impl Serialize + ?Sized)) -> Result<Self> {
        serde_json::to_vec(record).map(Self::new).map_err(Error::reject)
    }

    /// Creates a tombstone: a message with a key and no value, which deletes that key.
    pub fn tombstone(key: impl Into<Vec<u8>>) -> Self {
        Self { value: None, ..Self::new([]).key(key) }
    }

    /// Sets the key.
    pub fn key(mut self, key: impl Into<Vec<u8>>) -> Self {
        self.key = Some(key.into());
        self
    }

    /// Adds a header.
    pub fn header(mut self, name: impl Into<String>, value: impl Into<Vec<u8>>) -> Self {
        self.headers.push((name.into(), Some(value.into())));
        self
    }

    /// Sets the timestamp, in milliseconds since the epoch.
    ///
    /// The default is the time of reading. A message that is read again then gets another
    /// timestamp, and may go into another time folder.
    pub fn timestamp(mut self, millis: i64) -> Self {
        self.timestamp = Some(millis);
        self
    }

    pub(crate) fn for_topic(self, topic: &str) -> OwnedMessage {
        let Self { timestamp, key, value, headers } = self;
        let key = key.map(Into::into);
        let value = value.map(Into::into);
        OwnedMessage { topic: topic.into(), partition: None, timestamp, key, value, headers }
    }
}

/// A message with its offset, as a user's spout returns it.
impl RawMessage for (i64, NewMessage) {
    fn offset(&self) -> i64 {
        self.0
    }

    fn timestamp(&self) -> Option<i64> {
        self.1.timestamp
    }

    fn key(&self) -> Option<&[u8]> {
        self.1.key.as_deref()
    }

    fn value(&self) -> Option<&[u8]> {
        self.1.value.as_deref()
    }

    fn for_each_header(&self, mut visit: impl FnMut(&[u8], Option<&[u8]>)) {
        self.1.headers.iter().for_each(|(name, value)| visit(name.as_bytes(), value.as_deref()));
    }
}

impl From<&str> for NewMessage {
    fn from(value: &str) -> Self {
        Self::new(value)
    }
}

impl From<String> for NewMessage {
    fn from(value: String) -> Self {
        Self::new(value)
    }
}

impl From<Vec<u8>> for NewMessage {
    fn from(value: Vec<u8>) -> Self {
        Self::new(value)
    }
}
