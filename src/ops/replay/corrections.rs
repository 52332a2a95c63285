//! Messages that a person has corrected, which a replay takes in place of their dead letters.

use std::collections::BTreeMap;

use bytes::Bytes;

use crate::api::replay_hooks::PartitionOffset;
use crate::ops::dead_letters::ParsedDeadLetter;

/// By the topic, the partition and the offset of the record.
pub(crate) type Corrections = BTreeMap<(String, PartitionOffset), Correction>;

/// `None` leaves the key or the headers as the letter has them.
#[derive(Clone, PartialEq)]
pub(crate) struct Correction {
    pub value: Option<Bytes>,
    pub key: Option<Option<Bytes>>,
    pub headers: Option<Vec<(String, Option<Vec<u8>>)>>,
}

impl Correction {
    pub(super) fn apply(&self, letter: &mut ParsedDeadLetter) {
        let Self { value, key, headers } = self.clone();
        let message = &mut letter.message;
        message.value = value;
        message.key = key.unwrap_or(message.key.take());
        message.headers = headers.unwrap_or(std::mem::take(&mut message.headers));
        letter.omitted_bytes = None;
        letter.redacted_paths = None;
    }
}
