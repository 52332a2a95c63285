use std::collections::BTreeMap;
use std::collections::VecDeque;
use std::ops::Range;
use std::str::FromStr;
use std::time::Duration;

use crate::api::replay_hooks::PartitionOffset;
use crate::base::{Error, Result, versioned};
use crate::connectors::custom_spout::dead_letters;
use crate::connectors::envelope;
use crate::ops::AdminContext;
use crate::ops::scan::PartitionScan;
use crate::records::fields::FieldRules;
use crate::spi::Rejection;
use crate::spi::source::LogPoint;
use crate::topology::SpoutId;
use crate::tuple::Message;
use crate::tuple::memory::MemoryBudget;
use crate::tuple::message::OwnedMessage;

/// A topic that gives nothing for this long is out of reach.
const READ_TIMEOUT: Duration = Duration::from_secs(60);
const READ_AHEAD: usize = 8 << 20;

pub(crate) struct ParsedDeadLetter {
    pub topic: String,
    pub topic_id: String,
    pub place: PartitionOffset,
    pub component: String,
    pub error: String,
    pub write_timestamp: i64,
    /// Whether it is for a tick of the clock, and so for no record.
    pub is_tick: bool,
    /// Set if the message was too large for the letter, to its size. Only the source topic has it then.
    pub omitted_bytes: Option<u64>,
    /// The paths that were hidden when it was written, whose values `message` may lack.
    pub redacted_paths: Option<String>,
    /// Set if `message` may still have hidden values, to the topology that has written the letter.
    pub owner_topology: Option<String>,
    /// As the spout read it.
    pub message: OwnedMessage,
}

/// A message of the dead letters' topic, with all its headers, or of a file under `worker.storage`.
pub(super) struct RawDeadLetter {
    pub message: OwnedMessage,
    pub file: Option<String>,
}

impl ParsedDeadLetter {
    /// `None` for a message that is no dead letter.
    pub fn open(mut message: OwnedMessage) -> Result<Option<Self>> {
        match take::<u32>(&mut message, "version") {
            Some(version) if version > Rejection::REDACTED_VERSION => {
                Err(versioned::newer("a dead letter", version))
            }
            version => Ok(version.and_then(|version| Self::with_headers(message, version))),
        }
    }

    /// The name under which its reject is closed. A tick's letter has the offset of the next record, which
    /// that component may reject too.
    pub fn rejecter(&self) -> String {
        if self.is_tick { format!("{} tick", self.component) } else { self.component.clone() }
    }

    /// Takes out of its error the values that have been masked or dropped since it was written.
    pub fn scrub_error(&mut self, rules: &FieldRules) {
        if rules.hides_anything() {
            let hidden_then = self.redacted_paths.as_deref();
            self.error =
                rules.scrub_stored_error(&self.error, &self.topic, &self.message, hidden_then);
        }
    }

    /// Fetches the message from its topic, if the letter only points to it or lacks values that are needed
    /// now. Says whether the letter can be replayed.
    pub async fn ensure_replayable(&mut self, admin: &AdminContext) -> Result<bool> {
        let lacks_values = self
            .redacted_paths
            .as_ref()
            .is_some_and(|paths| !admin.topology.rules.dead_letter_has_needed_values(paths));
        if self.omitted_bytes.is_none() && !lacks_values {
            return Ok(true);
        }
        let (partition, offset) = self.place;
        let log = admin.bounds(&self.topic).await?;
        let has_offset = |(earliest, latest)| (earliest..latest).contains(&offset);
        if log.id != self.topic_id || !log.bounds(&self.topic, partition).is_ok_and(has_offset) {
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

    fn with_headers(mut message: OwnedMessage, version: u32) -> Option<Self> {
        let own = &mut message;
        own.timestamp = Some(take(own, "timestamp")?).filter(|&time| time >= 0);
        let place = (take(own, "partition")?, take(own, "offset")?);
        let is_place = place.0 >= 0 && (0..i64::MAX).contains(&place.1);
        is_place.then_some(Self {
            topic: take(own, "topic")?,
            topic_id: take(own, "topic_id")?,
            place,
            component: take(own, "component")?,
            error: take(own, "error")?,
            write_timestamp: take(own, "write_timestamp")?,
            omitted_bytes: (version == Rejection::POINTER_VERSION)
                .then(|| take(own, "omitted_bytes"))
                .flatten(),
            redacted_paths: (version == Rejection::REDACTED_VERSION)
                .then(|| take(own, "redacted"))
                .flatten(),
            owner_topology: (version == Rejection::REDACTED_VERSION)
                .then(|| take(own, "sensitive"))
                .flatten(),
            is_tick: own.headers.iter().any(|(name, _)| name == "rainband.tick"),
            message,
        })
    }
}

/// The message may have come with such a header too. The letter's own is the last.
fn take<T: FromStr>(message: &mut OwnedMessage, name: &str) -> Option<T> {
    let index =
        message.headers.iter().rposition(|(own, _)| own.strip_prefix("rainband.") == Some(name))?;
    String::from_utf8(message.headers.remove(index).1?).ok()?.parse().ok()
}

/// The dead letters of one spout that were there at the start, oldest first.
pub(in crate::ops) struct DeadLetterReader<'a> {
    admin: &'a AdminContext,
    spout: SpoutId,
    /// The topic, or for a spout of the user's own, the folder.
    pub name: String,
    /// By partition, the offsets that the topic had at the start.
    ranges: BTreeMap<i32, Range<i64>>,
    /// The entries of `ranges` that have not been read yet.
    unscanned: BTreeMap<i32, Range<i64>>,
    scan: Option<PartitionScan>,
    files: VecDeque<String>,
    read: VecDeque<OwnedMessage>,
}

impl<'a> DeadLetterReader<'a> {
    pub async fn open(admin: &'a AdminContext, spout: SpoutId) -> Result<Self> {
        let name = admin.options.needs(&admin.topology, spout).dead_letter_topic;
        let mut letters = Self {
            admin,
            spout,
            name,
            ranges: BTreeMap::new(),
            unscanned: BTreeMap::new(),
            scan: None,
            files: VecDeque::new(),
            read: VecDeque::new(),
        };
        let connector = &admin.topology.spouts[spout].1.connector;
        let source = &admin.connections[spout].source;
        if let Some(out) = admin.context.local_dir() {
            let saved = std::fs::read(out.join(envelope::LOCAL_LETTERS))?;
            letters.read =
                saved.split(|&byte| byte == b'\n').filter_map(envelope::open_letter).collect();
        } else if connector.is_user_code() {
            letters.name = dead_letters::folder(&admin.topology.name, &connector.topics()[0]);
            let mut names = (admin.open)(&admin.storage)?.list(&letters.name).await?;
            names.sort();
            letters.files = names.into_iter().filter(|name| !name.starts_with('.')).collect();
        } else if let Some(info) = source.describe(&letters.name).await? {
            let earliest =
                source.offsets(&letters.name, info.partitions, LogPoint::Earliest).await?;
            let latest = source.offsets(&letters.name, info.partitions, LogPoint::Latest).await?;
            letters.ranges =
                (0..).zip(earliest).zip(latest).map(|((p, from), to)| (p, from..to)).collect();
            letters.rewind();
        }
        Ok(letters)
    }

    /// Reads the same letters of the topic again.
    pub(super) fn rewind(&mut self) {
        self.unscanned = self.ranges.clone();
    }

    /// By partition, the offset of its first letter.
    pub(super) fn starts(&self) -> BTreeMap<i32, i64> {
        self.ranges.iter().map(|(&partition, range)| (partition, range.start)).collect()
    }

    /// By partition, the offset after its last letter. It is empty for letters that are not in Kafka.
    pub(super) fn ends(&self) -> BTreeMap<i32, i64> {
        self.ranges.iter().map(|(&partition, range)| (partition, range.end)).collect()
    }

    pub async fn next(&mut self) -> Result<Option<ParsedDeadLetter>> {
        while let Some(stored) = self.next_stored().await? {
            if let Some(mut letter) = ParsedDeadLetter::open(stored.message)? {
                letter.scrub_error(&self.admin.topology.rules);
                return Ok(Some(letter));
            }
        }
        Ok(None)
    }

    pub(super) async fn next_stored(&mut self) -> Result<Option<RawDeadLetter>> {
        let admin = self.admin;
        loop {
            if let Some(message) = self.read.pop_front() {
                return Ok(Some(RawDeadLetter { message, file: None }));
            } else if let Some(scan) = &mut self.scan {
                let silent = || {
                    Error::unavailable(format!("`{}` gave nothing for {READ_TIMEOUT:?}", self.name))
                };
                match admin
                    .scheduler
                    .within(READ_TIMEOUT, scan.next())
                    .await
                    .ok_or_else(silent)??
                {
                    Some(block) => {
                        let owned = |message: &Message| OwnedMessage {
                            partition: Some(block.partition),
                            ..message.to_owned()
                        };
                        self.read.extend(block.messages.iter().map(owned));
                    }
                    None => self.scan = None,
                }
            } else if let Some((partition, range)) = self.unscanned.pop_first() {
                let source = &*admin.connections[self.spout].source;
                self.scan = Some(PartitionScan::new(
                    source,
                    &MemoryBudget::new(READ_AHEAD),
                    (&self.name, partition),
                    range,
                ));
            } else if let Some(file) = self.files.pop_front() {
                let path = format!("{}/{file}", self.name);
                let Some(line) = (admin.open)(&admin.storage)?.read(&path).await? else { continue };
                let unreadable = || {
                    Error::fatal(format!(
                        "`worker.storage`: {path} is no dead letter that this program can read. If no newer one has written it, move it away"
                    ))
                };
                let message = envelope::open_letter(&line).ok_or_else(unreadable)?;
                return Ok(Some(RawDeadLetter { message, file: Some(path) }));
            } else {
                return Ok(None);
            }
        }
    }
}

#[test]
fn a_letter_of_format_2_opens_whole() {
    let headers: Vec<(String, String)> =
        serde_json::from_slice(&versioned::fixture("dead-letter-2.json")).unwrap();
    let headers = headers.into_iter().map(|(name, value)| (name, Some(value.into()))).collect();
    let letter =
        ParsedDeadLetter::open(OwnedMessage { headers, ..Default::default() }).unwrap().unwrap();
    assert_eq!((&*letter.topic, letter.place, letter.omitted_bytes), ("in", (3, 17), Some(50_000)));
    assert_eq!((&*letter.error, letter.write_timestamp), ("no JSON", 1_930_824_000_000_004));
}

#[test]
fn a_letter_of_format_3_opens_whole_and_knows_what_it_lacks() {
    let message = envelope::open_letter(&versioned::fixture("dead-letter-3.json")).unwrap();
    let letter = ParsedDeadLetter::open(message).unwrap().unwrap();
    assert_eq!((letter.place, letter.owner_topology.as_deref()), ((3, 17), Some("shop")));
    assert_eq!(letter.message.value.as_deref(), Some(&br#"{"card":"***","email":"a@b"}"#[..]));
    assert!(letter.message.headers.is_empty());

    let can_replay = |masked: &[&str], read: &[&str]| {
        let paths =
            |names: &[&str]| Vec::from_iter(names.iter().map(|name| vec![name.to_string()]));
        let rules = FieldRules::default();
        rules.register_hidden_paths(paths(masked), []);
        rules.set_builtin_reads(
            paths(read)
                .into_iter()
                .map(|path| crate::records::fields::FieldRead { path, is_test: false }),
        );
        rules.dead_letter_has_needed_values(letter.redacted_paths.as_ref().unwrap())
    };
    assert!(can_replay(&["card", "email"], &["email", "id"]) && can_replay(&["Card"], &[]));
    assert!(!can_replay(&["email"], &[]) && !can_replay(&["card", "email"], &["card"]));
}
