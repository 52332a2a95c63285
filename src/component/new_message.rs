use serde::Serialize;

use super::message::OwnedMessage;
use super::{Error, Result};

/// A message that a spout of your own emits, or a test sends. Text and bytes convert into one.
///
/// ```
/// let message = rainband::NewMessage::new("hello").key("ann").timestamp(1_700_000_000_000);
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct NewMessage(pub(crate) OwnedMessage);

impl NewMessage {
    /// With this value.
    pub fn new(value: impl Into<Vec<u8>>) -> Self {
        Self(OwnedMessage { value: Some(value.into().into()), ..OwnedMessage::default() })
    }

    /// With the JSON of a record as its value.
    pub fn json(record: &(impl Serialize + ?Sized)) -> Result<Self> {
        serde_json::to_vec(record).map(Self::new).map_err(Error::reject)
    }

    /// With a key and no value, which deletes that key.
    pub fn tombstone(key: impl Into<Vec<u8>>) -> Self {
        Self(OwnedMessage::default()).key(key)
    }

    /// Sets the key.
    pub fn key(mut self, key: impl Into<Vec<u8>>) -> Self {
        self.0.key = Some(key.into().into());
        self
    }

    /// Adds a header.
    pub fn header(mut self, name: impl Into<String>, value: impl Into<Vec<u8>>) -> Self {
        self.0.headers.push((name.into(), Some(value.into())));
        self
    }

    /// Sets the time, in milliseconds since the epoch. By default it is the time of reading, so
    /// it differs when the message is read again, and so do the folders that are named after it.
    pub fn timestamp(mut self, millis: i64) -> Self {
        self.0.timestamp = Some(millis);
        self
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
