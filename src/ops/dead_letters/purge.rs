//! Deletes the masked and dropped values that letters have kept for a replay, once none needs them.
//!
//! Kafka deletes only from the start of a partition. So all letters are first appended again, with those that
//! are closed as pointers without their messages, and then the old copies are deleted. A crash in between
//! leaves duplicates. They are harmless, since a letter is identified by its record's topic, partition and offset,
//! and the next purge begins anew.

use std::collections::BTreeMap;

use super::read::RawDeadLetter;
use super::{DeadLetterReader, ParsedDeadLetter, RejectStatus, TopicRejects};
use crate::base::Result;
use crate::ops::context::AdminContext;
use crate::spi::Rejection;
use crate::topology::SpoutId;
use crate::tuple::message::OwnedMessage;

const BATCH_BYTES: usize = 8 << 20;
/// What a letter takes in memory, besides its value.
const OVERHEAD: usize = 1024;

/// Gives how many letters it has taken values from.
pub(in crate::ops) async fn purge(admin: &AdminContext) -> Result<u64> {
    let mut purged = 0;
    let topics = admin.topics_and_repartitions(&[]).await?;
    for spout in 0..admin.topology.spouts.len() {
        // The end offsets of the letters are read first. The ledgers, read after them, then have every replay and
        // dismissal that came before one of these letters.
        let letters = DeadLetterReader::open(admin, spout).await?;
        let mut rejects = BTreeMap::new();
        for topic in &topics {
            if admin.spout(topic)? == spout {
                rejects.insert(topic.clone(), TopicRejects::read(admin, topic).await?);
            }
        }
        if admin.topology.rules.hides_anything()
            || rejects.values().any(|rejects| rejects.rounds > 0)
        {
            let run = Purge { admin, spout, letters, rejects }.run().await;
            purged += run.map_err(|error| {
                error.context("deleting the masked values of closed dead letters")
            })?;
        }
    }
    Ok(purged)
}

struct Purge<'a> {
    admin: &'a AdminContext,
    spout: SpoutId,
    letters: DeadLetterReader<'a>,
    rejects: BTreeMap<String, TopicRejects>,
}

impl Purge<'_> {
    async fn run(mut self) -> Result<u64> {
        let mut count = 0;
        while let Some(RawDeadLetter { message, file }) = self.letters.next_stored().await? {
            if self.letter_to_strip(&message)?.is_some() {
                count += 1;
                if let Some(path) = file {
                    (self.admin.open)(&self.admin.storage)?.delete(&path).await?;
                }
            }
        }
        if count > 0 && !self.letters.ends().is_empty() {
            self.rewrite_topic().await?;
        }
        Ok(count)
    }

    async fn rewrite_topic(&mut self) -> Result<()> {
        let source = &self.admin.connections[self.spout].source;
        // Deleting up to the first offset removes nothing, but fails if Kafka would refuse the real deletion.
        // Without this check, each failed purge would leave another copy of every letter.
        source.trim(&self.letters.name, self.letters.starts()).await?;
        let mut batch = Vec::new();
        let mut bytes = 0;
        self.letters.rewind();
        while let Some(RawDeadLetter { message, .. }) = self.letters.next_stored().await? {
            bytes += OVERHEAD + message.value.as_ref().map_or(0, |value| value.len());
            batch.push(match self.letter_to_strip(&message)? {
                Some(mut letter) => {
                    letter.scrub_error(&self.admin.topology.rules);
                    without_message(message, letter.error)
                }
                None => message,
            });
            if bytes >= BATCH_BYTES {
                source.append(&self.letters.name, std::mem::take(&mut batch)).await?;
                bytes = 0;
            }
        }
        source.append(&self.letters.name, batch).await?;
        source.trim(&self.letters.name, self.letters.ends()).await
    }

    /// The letter in a message, if it is this topology's and has hidden values that no replay will need.
    fn letter_to_strip(&self, message: &OwnedMessage) -> Result<Option<ParsedDeadLetter>> {
        let Some(letter) = ParsedDeadLetter::open(message.clone())? else { return Ok(None) };
        let is_closed =
            self.rejects.get(&letter.topic).is_some_and(|rejects| match rejects.status(&letter) {
                RejectStatus::Open => false,
                RejectStatus::Replayed | RejectStatus::Dismissed => true,
                RejectStatus::Unconfirmed => rejects.can_never_be_confirmed(&letter),
            });
        Ok((is_closed && self.has_hidden_values(&letter)).then_some(letter))
    }

    fn has_hidden_values(&self, letter: &ParsedDeadLetter) -> bool {
        let topology = &self.admin.topology;
        if let Some(owner) = &letter.owner_topology {
            return *owner == topology.name;
        }
        // A letter from before its field was hidden names no topology, so in a shared topic it may be another's.
        let is_own = self.admin.options.dead_letter_topic.is_none();
        is_own && topology.rules.hides_anything() && !topology.rules.keeps_originals && {
            let content = topology.rules.dead_letter_content(&letter.topic, &letter.message);
            let is_blank = content
                .value
                .as_ref()
                .is_none_or(|value| Some(value) == letter.message.value.as_ref());
            content.has_hidden_values || !is_blank
        }
    }
}

/// A letter that only points to its record, so that `trace` still has its error.
fn without_message(letter: OwnedMessage, error: String) -> OwnedMessage {
    let size = letter.key.iter().chain(&letter.value).map(|bytes| bytes.len()).sum::<usize>();
    let own_start =
        letter.headers.iter().rposition(|(name, _)| name == "rainband.version").unwrap_or(0);
    let is_kept = |name: &str| {
        !["rainband.version", "rainband.redacted", "rainband.sensitive", "rainband.error"]
            .contains(&name)
    };
    let header = |name: &str, value: String| (name.to_owned(), Some(value.into_bytes()));
    let mut headers = vec![header("rainband.version", Rejection::POINTER_VERSION.to_string())];
    headers.extend(letter.headers.into_iter().skip(own_start).filter(|(name, _)| is_kept(name)));
    headers.push(header("rainband.error", error));
    headers.push(header("rainband.omitted_bytes", size.to_string()));
    OwnedMessage { headers, partition: letter.partition, ..OwnedMessage::default() }
}
