//! Deletes the masked and dropped values that dead letters keep for a replay, once their rejects
//! are closed. It runs after each dismissal and each replay of dead letters.
//!
//! Kafka deletes only from the start of a partition. So the purge appends all dead letters again,
//! the closed ones without their messages, and then deletes the old copies. A crash in between
//! leaves duplicates. Those are harmless, since a dead letter is identified by its record's topic,
//! partition and offset, and the next purge starts over.
//!
//! A reject is closed once it is replayed or dismissed, or if no commit can confirm it any more. The
//! dead letters of a custom spout are files, and a closed one with such values is deleted whole.

use std::collections::BTreeMap;

use super::read::RawDeadLetter;
use super::{DeadLetterReader, ParsedDeadLetter, RejectStatus, TopicRejects};
use crate::base::Result;
use crate::ops::context::AdminContext;
use crate::spi::Rejection;
use crate::topology::SpoutId;
use crate::tuple::message::OwnedMessage;

/// How many bytes of dead letters are appended at a time.
const BATCH_BYTES: usize = 8 << 20;
/// The estimated memory of a dead letter, apart from its value.
const OVERHEAD: usize = 1024;

/// Purges the dead letters of all spouts. Returns how many had values deleted.
pub(in crate::ops) async fn purge(admin: &AdminContext) -> Result<u64> {
    let mut purged = 0;
    let topics = admin.topics_and_repartitions(&[]).await?;
    for spout in 0..admin.topology.spouts.len() {
        // The end offsets of the dead letters are read before the ledgers. The ledgers then include
        // every replay and dismissal that came before any of these dead letters.
        let dead_letters = DeadLetterReader::open(admin, spout).await?;
        let mut rejects = BTreeMap::new();
        for topic in &topics {
            if admin.spout(topic)? == spout {
                rejects.insert(topic.clone(), TopicRejects::read(admin, topic).await?);
            }
        }
        if admin.topology.rules.hides_anything()
            || rejects.values().any(|rejects| rejects.rounds > 0)
        {
            let run = Purge { admin, spout, dead_letters, rejects }.run().await;
            purged += run.map_err(|error| {
                error.context("deleting the masked values of closed dead letters")
            })?;
        }
    }
    Ok(purged)
}

/// The purge of one spout's dead letters.
struct Purge<'a> {
    admin: &'a AdminContext,
    spout: SpoutId,
    dead_letters: DeadLetterReader<'a>,
    /// The rejects of each of the spout's topics.
    rejects: BTreeMap<String, TopicRejects>,
}

impl Purge<'_> {
    /// Deletes closed dead letters that are files, or rewrites the topic if it has any to strip.
    /// Returns how many dead letters were affected.
    async fn run(mut self) -> Result<u64> {
        let mut count = 0;
        while let Some(RawDeadLetter { message, file }) = self.dead_letters.next_stored().await? {
            if self.dead_letter_to_strip(&message)?.is_some() {
                count += 1;
                if let Some(path) = file {
                    (self.admin.open)(&self.admin.storage)?.delete(&path).await?;
                }
            }
        }
        if count > 0 && !self.dead_letters.ends().is_empty() {
            self.rewrite_topic().await?;
        }
        Ok(count)
    }

    /// Appends every dead letter again, stripped if it is closed, and then deletes the originals.
    async fn rewrite_topic(&mut self) -> Result<()> {
        let source = &self.admin.connections[self.spout].source;
        // Deleting up to the first offset removes nothing, but fails if Kafka would refuse the real
        // deletion.
        // Without this check, each failed purge would leave another copy of every dead letter.
        source.trim(&self.dead_letters.name, self.dead_letters.starts()).await?;
        let mut batch = Vec::new();
        let mut bytes = 0;
        self.dead_letters.rewind();
        while let Some(RawDeadLetter { message, .. }) = self.dead_letters.next_stored().await? {
            bytes += OVERHEAD + message.value.as_ref().map_or(0, |value| value.len());
            batch.push(match self.dead_letter_to_strip(&message)? {
                Some(mut dead_letter) => {
                    dead_letter.scrub_error(&self.admin.topology.rules);
                    without_message(message, dead_letter.error, dead_letter.elements.is_some())
                }
                None => message,
            });
            if bytes >= BATCH_BYTES {
                source.append(&self.dead_letters.name, std::mem::take(&mut batch)).await?;
                bytes = 0;
            }
        }
        source.append(&self.dead_letters.name, batch).await?;
        source.trim(&self.dead_letters.name, self.dead_letters.ends()).await
    }

    /// Returns the dead letter in `message` if it belongs to this topology, is closed, and has
    /// masked or dropped values.
    fn dead_letter_to_strip(&self, message: &OwnedMessage) -> Result<Option<ParsedDeadLetter>> {
        let Some(dead_letter) = ParsedDeadLetter::open(message.clone())? else { return Ok(None) };
        let is_closed = self.rejects.get(&dead_letter.topic).is_some_and(|rejects| {
            match rejects.status(&dead_letter) {
                RejectStatus::Open | RejectStatus::Uncommitted => false,
                RejectStatus::Replayed | RejectStatus::Dismissed => true,
                RejectStatus::Unconfirmed => rejects.can_never_be_confirmed(&dead_letter),
            }
        });
        Ok((is_closed && self.has_hidden_values(&dead_letter)).then_some(dead_letter))
    }

    /// Whether a dead letter belongs to this topology and may hold masked or dropped values.
    fn has_hidden_values(&self, dead_letter: &ParsedDeadLetter) -> bool {
        let topology = &self.admin.topology;
        // Only a dead letter with hidden values has the header that names its owner.
        if let Some(owner) = &dead_letter.owner_topology {
            return *owner == topology.name;
        }
        // A dead letter that was written before its field was masked names no topology. In a shared
        // topic it may belong to another topology, so it is left alone.
        let is_topic_shared = self.admin.options.dead_letter_topic.is_some();
        let rules = &topology.rules;
        if is_topic_shared || !rules.hides_anything() || rules.keeps_originals {
            return false;
        }
        let content = rules.dead_letter_content(&dead_letter.topic, &dead_letter.message);
        let masking_changes_value = content
            .value
            .as_ref()
            .is_some_and(|value| Some(value) != dead_letter.message.value.as_ref());
        content.has_hidden_values || masking_changes_value
    }
}

/// Turns a dead letter into a pointer to its record, which keeps the error for `trace`.
fn without_message(dead_letter: OwnedMessage, error: String, has_elements: bool) -> OwnedMessage {
    let size =
        dead_letter.key.iter().chain(&dead_letter.value).map(|bytes| bytes.len()).sum::<usize>();

    // The dead letter's own headers follow those of the original message, and begin with its
    // version.
    let own_start =
        dead_letter.headers.iter().rposition(|(name, _)| name == "rainband.version").unwrap_or(0);
    let is_kept = |name: &str| {
        !["rainband.version", "rainband.redacted", "rainband.sensitive", "rainband.error"]
            .contains(&name)
    };
    let header = |name: &str, value: String| (name.to_owned(), Some(value.into_bytes()));
    let version =
        if has_elements { Rejection::ELEMENTS_VERSION } else { Rejection::POINTER_VERSION };
    let mut headers = vec![header("rainband.version", version.to_string())];
    headers
        .extend(dead_letter.headers.into_iter().skip(own_start).filter(|(name, _)| is_kept(name)));
    headers.push(header("rainband.error", error));
    headers.push(header("rainband.omitted_bytes", size.to_string()));
    OwnedMessage { headers, partition: dead_letter.partition, ..OwnedMessage::default() }
}
