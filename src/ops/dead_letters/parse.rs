//! Decodes a stored dead letter into the rejected message and the facts about its reject.
//! `spi::dead_letter` defines the headers and writes them. `read` and `purge` decode with this module.
//! For a replay or an export, it also fetches the message from the source topic if the dead letter
//! lacks it.

use std::str::FromStr;

use super::read::READ_AHEAD;
use crate::api::replay_hooks::PartitionOffset;
use crate::base::{Result, versioned};
#[cfg(test)]
use crate::connectors::envelope;
use crate::ops::AdminContext;
use crate::ops::scan::PartitionScan;
use crate::records::fields::FieldRules;
use crate::spi::Rejection;
use crate::tracking::Elements;
use crate::tuple::memory::MemoryBudget;
use crate::tuple::message::OwnedMessage;

/// A dead letter, decoded from the `rainband.*` headers that it is stored with.
pub(crate) struct ParsedDeadLetter {
    pub topic: String,
    pub topic_id: String,
    /// The partition and offset of the rejected record.
    pub partition_offset: PartitionOffset,
    /// The component that rejected the record.
    pub component: String,
    pub error: String,
    /// The rejected elements, unless the whole message was rejected.
    pub elements: Option<Elements>,
    /// The record's write timestamp in microseconds, which a replay uses again.
    pub write_timestamp: i64,
    /// Whether a tick was rejected, and not a record.
    pub is_tick: bool,
    /// The size of the message, if the dead letter is only a pointer to it. Only the source topic
    /// has the message then.
    pub omitted_bytes: Option<u64>,
    /// The field paths that were masked or dropped when the dead letter was written. `message` may
    /// lack their values.
    pub redacted_paths: Option<String>,
    /// The topology that wrote the dead letter. Set only if `message` may still have masked or
    /// dropped values.
    pub owner_topology: Option<String>,
    /// The message as the spout read it.
    pub message: OwnedMessage,
}

impl ParsedDeadLetter {
    /// What follows the component's name in the [`rejecter`](Self::rejecter) of a tick.
    pub const TICK_SUFFIX: &str = " tick";

    /// Decodes a stored message. Returns `None` if it is not a dead letter, and fails if a newer
    /// program wrote it.
    pub fn open(mut message: OwnedMessage) -> Result<Option<Self>> {
        match take_header::<u32>(&mut message, "version") {
            Some(version) if version > Rejection::ELEMENTS_VERSION => {
                Err(versioned::newer("a dead letter", version))
            }
            version => Ok(version.and_then(|version| Self::with_headers(message, version))),
        }
    }

    /// The component name under which this reject is closed. A tick gets a name of its own, since
    /// it has the offset of the next record, which the same component may reject too.
    pub fn rejecter(&self) -> String {
        self.component.clone() + if self.is_tick { Self::TICK_SUFFIX } else { "" }
    }

    /// Returns the error. Of several elements' errors, returns the first, without its elements.
    pub fn cause(&self) -> &str {
        if self.elements.is_none() {
            return &self.error;
        }
        let first = self.error.split(Rejection::NEXT_ELEMENTS).next().unwrap_or_default();
        first.split_once(": ").map_or(first, |(_, cause)| cause)
    }

    /// Removes from the error any values that were not masked or dropped when the dead letter was
    /// written, but are under `rules`.
    pub fn scrub_error(&mut self, rules: &FieldRules) {
        if rules.hides_anything() {
            let hidden_then = self.redacted_paths.as_deref();
            self.error =
                rules.scrub_stored_error(&self.error, &self.topic, &self.message, hidden_then);
        }
    }

    /// Whether a replay must read the message from its topic, because the dead letter is only a
    /// pointer, or lacks values that the topology needs.
    pub fn needs_source(&self, rules: &FieldRules) -> bool {
        let lacks_values =
            |paths: &String| !rules.dead_letter_has_needed_values(&self.topic, paths);
        self.omitted_bytes.is_some() || self.redacted_paths.as_ref().is_some_and(lacks_values)
    }

    /// Fetches the message from its topic if a replay needs that. Returns whether the dead letter
    /// can be replayed.
    pub async fn ensure_replayable(&mut self, admin: &AdminContext) -> Result<bool> {
        if !self.needs_source(&admin.topology.rules) {
            return Ok(true);
        }
        let (partition, offset) = self.partition_offset;
        let bounds = admin.bounds(&self.topic).await?;
        if !bounds.has_record(&self.topic_id, self.partition_offset) {
            return Ok(false);
        }
        let source = &**admin.source(&self.topic)?;
        let mut scan = PartitionScan::new(
            source,
            &MemoryBudget::new(READ_AHEAD),
            (&self.topic, partition),
            offset..offset + 1,
        );
        let block = scan.next().await?;
        let Some(message) = block.as_ref().and_then(|block| block.messages.first()) else {
            return Ok(false);
        };
        self.message = OwnedMessage { timestamp: self.message.timestamp, ..message.to_owned() };
        self.omitted_bytes = None;
        Ok(true)
    }

    /// Moves the dead letter's own headers out of `message` and into fields. Returns `None` if a
    /// required header is missing or invalid.
    fn with_headers(mut message: OwnedMessage, version: u32) -> Option<Self> {
        let timestamp: i64 = take_header(&mut message, "timestamp")?;
        message.timestamp = (timestamp >= 0).then_some(timestamp);
        let partition: i32 = take_header(&mut message, "partition")?;
        let offset: i64 = take_header(&mut message, "offset")?;
        if partition < 0 || !(0..i64::MAX).contains(&offset) {
            return None;
        }

        let mut dead_letter = Self {
            topic: take_header(&mut message, "topic")?,
            topic_id: take_header(&mut message, "topic_id")?,
            partition_offset: (partition, offset),
            component: take_header(&mut message, "component")?,
            error: take_header(&mut message, "error")?,
            write_timestamp: take_header(&mut message, "write_timestamp")?,
            is_tick: message.headers.iter().any(|(name, _)| name == "rainband.tick"),
            elements: None,
            omitted_bytes: None,
            redacted_paths: None,
            owner_topology: None,
            message,
        };
        let has_elements = version == Rejection::ELEMENTS_VERSION;
        if has_elements {
            let elements: String = take_header(&mut dead_letter.message, "elements")?;
            dead_letter.elements = Some(serde_json::from_str(&elements).ok()?);
        }
        // A message that has elements has a value, so only a pointer is without one.
        let is_pointer = has_elements && dead_letter.message.value.is_none();
        if version == Rejection::POINTER_VERSION || is_pointer {
            dead_letter.omitted_bytes = take_header(&mut dead_letter.message, "omitted_bytes");
        }
        if version == Rejection::REDACTED_VERSION || has_elements {
            dead_letter.redacted_paths = take_header(&mut dead_letter.message, "redacted");
            dead_letter.owner_topology = take_header(&mut dead_letter.message, "sensitive");
        }
        Some(dead_letter)
    }
}

/// Removes and parses the last header called `rainband.NAME`. The original message may have had
/// such a header too, but the dead letter's own comes after it.
fn take_header<T: FromStr>(message: &mut OwnedMessage, name: &str) -> Option<T> {
    let index = message
        .headers
        .iter()
        .rposition(|(header, _)| header.strip_prefix("rainband.") == Some(name))?;
    String::from_utf8(message.headers.remove(index).1?).ok()?.parse().ok()
}

#[test]
fn a_dead_letter_of_format_2_opens_whole() {
    let headers: Vec<(String, String)> =
        serde_json::from_slice(&versioned::fixture("dead-letter-2.json")).unwrap();
    let headers = headers.into_iter().map(|(name, value)| (name, Some(value.into()))).collect();
    let dead_letter =
        ParsedDeadLetter::open(OwnedMessage { headers, ..Default::default() }).unwrap().unwrap();
    assert_eq!(
        (&*dead_letter.topic, dead_letter.partition_offset, dead_letter.omitted_bytes),
        ("in", (3, 17), Some(50_000))
    );
    assert_eq!(
        (&*dead_letter.error, dead_letter.write_timestamp),
        ("no JSON", 1_930_824_000_000_004)
    );
}

#[test]
fn a_dead_letter_of_format_4_opens_whole() {
    let message = envelope::parse_dead_letter(&versioned::fixture("dead-letter-4.json")).unwrap();
    let dead_letter = ParsedDeadLetter::open(message).unwrap().unwrap();
    assert_eq!(dead_letter.elements.as_ref().unwrap().to_string(), "elements 1, 3 of 3");
    assert_eq!(dead_letter.cause(), "no time");
    assert_eq!(dead_letter.owner_topology.as_deref(), Some("shop"));
    assert!(dead_letter.omitted_bytes.is_none() && dead_letter.message.headers.is_empty());
}

#[test]
fn a_dead_letter_of_format_3_opens_whole_and_knows_what_it_lacks() {
    use crate::records::fields::{FieldRead, StepFields};

    let message = envelope::parse_dead_letter(&versioned::fixture("dead-letter-3.json")).unwrap();
    let dead_letter = ParsedDeadLetter::open(message).unwrap().unwrap();
    assert_eq!(
        (dead_letter.partition_offset, dead_letter.owner_topology.as_deref()),
        ((3, 17), Some("shop"))
    );
    assert_eq!(dead_letter.message.value.as_deref(), Some(&br#"{"card":"***","email":"a@b"}"#[..]));
    assert!(dead_letter.message.headers.is_empty());

    let can_replay = |masked: &[&str], read: &[&str]| {
        let paths =
            |names: &[&str]| Vec::from_iter(names.iter().map(|name| vec![name.to_string()]));
        let rules = FieldRules::default();
        let reads = paths(read).into_iter().map(|path| FieldRead { path, is_test: false });
        let step =
            StepFields { masked: paths(masked), reads: reads.collect(), ..StepFields::default() };
        rules.set_builtin_steps(vec![step], None);
        rules.dead_letter_has_needed_values("in", dead_letter.redacted_paths.as_ref().unwrap())
    };
    assert!(can_replay(&["card", "email"], &["email", "id"]) && can_replay(&["Card"], &[]));
    assert!(!can_replay(&["email"], &[]) && !can_replay(&["card", "email"], &["card"]));
}
