//! The messages of `replay --dead-letters --from FILE`. A user has corrected them, and the replay
//! runs them in place of the messages in their dead letters.

use std::collections::BTreeMap;

use bytes::Bytes;

use crate::api::replay_hooks::PartitionOffset;
use crate::ops::dead_letters::ParsedDeadLetter;

/// Corrections by the topic, partition and offset of the rejected record.
pub(crate) type Corrections = BTreeMap<(String, PartitionOffset), Correction>;

/// The corrected parts of one message.
#[derive(Clone, PartialEq)]
pub(crate) struct Correction {
    /// The new value. `None` is a tombstone.
    pub value: Option<Bytes>,
    /// The new key. `None` keeps the dead letter's key, and `Some(None)` removes it.
    pub key: Option<Option<Bytes>>,
    /// The new headers. `None` keeps the dead letter's headers.
    pub headers: Option<Vec<(String, Option<Vec<u8>>)>>,
}

impl Correction {
    /// Puts the corrected message into a dead letter, which then counts as complete.
    pub(super) fn apply(&self, dead_letter: &mut ParsedDeadLetter) {
        let Self { value, key, headers } = self.clone();
        let message = &mut dead_letter.message;
        message.value = value;
        message.key = key.unwrap_or(message.key.take());
        message.headers = headers.unwrap_or(std::mem::take(&mut message.headers));
        dead_letter.omitted_bytes = None;
        dead_letter.redacted_paths = None;
    }
}
