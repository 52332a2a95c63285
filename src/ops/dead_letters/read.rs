//! Reads the dead letters of one spout from wherever they are kept: a Kafka topic, files under
//! `worker.storage` for a custom spout, or the output folder of local mode. The `dead-letters`,
//! `replay --dead-letters` and `trace` commands use it. It returns duplicates and closed dead letters
//! too, and `rejects` tells which ones count.

use std::collections::BTreeMap;
use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

use super::ParsedDeadLetter;
use crate::base::{Error, Result};
use crate::connectors::custom_spout::dead_letters;
use crate::connectors::envelope;
use crate::ops::AdminContext;
use crate::ops::scan::PartitionScan;
use crate::spi::source::LogPoint;
use crate::topology::SpoutId;
use crate::tuple::Message;
use crate::tuple::memory::MemoryBudget;
use crate::tuple::message::OwnedMessage;

/// A topic that delivers nothing for this long counts as unreachable.
const READ_TIMEOUT: Duration = Duration::from_secs(60);
/// The memory for messages that are fetched but not yet used.
pub(super) const READ_AHEAD: usize = 8 << 20;

/// A dead letter as it is stored, with all its headers.
pub(super) struct RawDeadLetter {
    pub message: OwnedMessage,
    /// The path under `worker.storage`, if the dead letter is a file.
    pub file: Option<String>,
}

/// Reads the dead letters that a spout had when the reader was opened. Within a partition they come
/// oldest first.
pub(in crate::ops) struct DeadLetterReader<'a> {
    admin: &'a AdminContext,
    spout: SpoutId,
    /// The dead letter topic, or the folder for a custom spout.
    pub name: String,
    /// The offsets that each partition of the topic had when the reader was opened.
    ranges: BTreeMap<i32, Range<i64>>,
    /// The entries of `ranges` that have not been read yet.
    unscanned: BTreeMap<i32, Range<i64>>,
    /// The partition that is being read.
    scan: Option<PartitionScan>,
    /// The names of a custom spout's dead letter files that have not been read yet.
    files: VecDeque<String>,
    /// Messages that have been read, but not returned yet.
    buffered: VecDeque<OwnedMessage>,
}

impl<'a> DeadLetterReader<'a> {
    pub async fn open(admin: &'a AdminContext, spout: SpoutId) -> Result<Self> {
        let name = admin.options.needs(&admin.topology, spout).dead_letter_topic;
        let mut reader = Self {
            admin,
            spout,
            name,
            ranges: BTreeMap::new(),
            unscanned: BTreeMap::new(),
            scan: None,
            files: VecDeque::new(),
            buffered: VecDeque::new(),
        };
        let connector = &admin.topology.spouts[spout].1.connector;
        let source = &admin.connections[spout].source;
        if let Some(out) = admin.context.local_dir() {
            let saved = std::fs::read(out.join(envelope::LOCAL_DEAD_LETTERS))?;
            reader.buffered = saved
                .split(|&byte| byte == b'\n')
                .filter_map(envelope::parse_dead_letter)
                .collect();
        } else if connector.is_user_code() {
            reader.name = dead_letters::folder(&admin.topology.name, &connector.topics()[0]);
            let mut names = (admin.open)(&admin.storage)?.list(&reader.name).await?;
            names.sort();
            reader.files = names.into_iter().filter(|name| !name.starts_with('.')).collect();
        } else if let Some(info) = source.describe(&reader.name).await? {
            let earliest =
                source.offsets(&reader.name, info.partitions, LogPoint::Earliest).await?;
            let latest = source.offsets(&reader.name, info.partitions, LogPoint::Latest).await?;
            reader.ranges =
                (0..).zip(earliest).zip(latest).map(|((p, from), to)| (p, from..to)).collect();
            reader.rewind();
        }
        Ok(reader)
    }

    /// Starts again at the first dead letter of the topic. Call it after reading to the end.
    pub(super) fn rewind(&mut self) {
        self.unscanned = self.ranges.clone();
    }

    /// Returns the offset of each partition's first dead letter.
    pub(super) fn starts(&self) -> BTreeMap<i32, i64> {
        self.ranges.iter().map(|(&partition, range)| (partition, range.start)).collect()
    }

    /// Returns the offset after each partition's last dead letter. The map is empty if the dead
    /// letters are not in Kafka.
    pub(super) fn ends(&self) -> BTreeMap<i32, i64> {
        self.ranges.iter().map(|(&partition, range)| (partition, range.end)).collect()
    }

    /// Returns how many messages are left to read. Transaction markers count too.
    pub(super) fn remaining(&self) -> u64 {
        let in_topic: i64 = self.unscanned.values().map(|range| range.end - range.start).sum();
        in_topic as u64 + (self.files.len() + self.buffered.len()) as u64
    }

    /// Returns the next dead letter, with masked and dropped values removed from its error. Skips
    /// messages that are not dead letters.
    pub async fn next(&mut self) -> Result<Option<ParsedDeadLetter>> {
        while let Some(stored) = self.next_stored().await? {
            if let Some(mut dead_letter) = ParsedDeadLetter::open(stored.message)? {
                dead_letter.scrub_error(&self.admin.topology.rules);
                return Ok(Some(dead_letter));
            }
        }
        Ok(None)
    }

    /// Returns the next message as it is stored.
    pub(super) async fn next_stored(&mut self) -> Result<Option<RawDeadLetter>> {
        let admin = self.admin;
        loop {
            if let Some(message) = self.buffered.pop_front() {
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
                        self.buffered.extend(block.messages.iter().map(owned));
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
                        "`worker.storage`: {path} is not a dead letter that this program can read. Unless a newer version wrote it, move it away"
                    ))
                };
                let message = envelope::parse_dead_letter(&line).ok_or_else(unreadable)?;
                return Ok(Some(RawDeadLetter { message, file: Some(path) }));
            } else {
                return Ok(None);
            }
        }
    }
}
