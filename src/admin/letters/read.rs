use std::collections::VecDeque;
use std::str::FromStr;
use std::time::Duration;

use crate::admin::Site;
use crate::admin::scan::Scan;
use crate::component::feed::Budget;
use crate::component::message::OwnedMessage;
use crate::component::rerun::Place;
use crate::component::source::Point;
use crate::component::{Error, Rejection, Result, versioned};
use crate::connectors::envelope;
use crate::connectors::own::dead_letters;
use crate::topology::SpoutId;

/// A topic that gives nothing for this long is out of reach.
const SILENCE: Duration = Duration::from_secs(60);
const READ_AHEAD: usize = 8 << 20;

pub(crate) struct Letter {
    pub topic: String,
    pub topic_id: String,
    pub place: Place,
    pub component: String,
    pub error: String,
    pub write_timestamp: i64,
    /// Whether it is for a tick of the clock, and so for no record.
    pub is_tick: bool,
    /// Set if the message was too large for the letter, to its size. Only the source topic has it then.
    pub omitted_bytes: Option<u64>,
    /// As the spout read it.
    pub message: OwnedMessage,
}

impl Letter {
    /// `None` for a message that is no dead letter.
    pub fn open(mut message: OwnedMessage) -> Result<Option<Self>> {
        match take::<u32>(&mut message, "version") {
            Some(version) if version > Rejection::POINTER_VERSION => {
                Err(versioned::newer("a dead letter", version))
            }
            version => Ok(version.and_then(|version| Self::with_headers(message, version))),
        }
    }

    /// Fetches the message of a letter that only points to it. Says whether the letter has it now.
    pub async fn fetch_message(&mut self, site: &Site) -> Result<bool> {
        if self.omitted_bytes.is_none() {
            return Ok(true);
        }
        let (partition, offset) = self.place;
        let log = site.log(&self.topic).await?;
        let has_offset = |(earliest, latest)| (earliest..latest).contains(&offset);
        if log.id != self.topic_id || !log.bounds(&self.topic, partition).is_ok_and(has_offset) {
            return Ok(false);
        }
        let source = &**site.source(&self.topic)?;
        let mut scan = Scan::new(
            source,
            &Budget::new(READ_AHEAD),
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
pub(in crate::admin) struct Letters<'a> {
    site: &'a Site,
    spout: SpoutId,
    /// The topic, or for a spout of the user's own, the folder.
    pub name: String,
    partitions: VecDeque<(i32, i64, i64)>,
    scan: Option<Scan>,
    files: VecDeque<String>,
    read: VecDeque<OwnedMessage>,
}

impl<'a> Letters<'a> {
    pub async fn open(site: &'a Site, spout: SpoutId) -> Result<Self> {
        let name = site.options.needs(&site.topology, spout).dead_letter_topic;
        let (partitions, files, read) = Default::default();
        let mut letters = Self { site, spout, name, partitions, scan: None, files, read };
        let (connector, source) =
            (&site.topology.spouts[spout].1.connector, &site.connections[spout].source);
        if let Some(out) = site.context.local_dir() {
            let saved = std::fs::read(out.join(envelope::LOCAL_LETTERS))?;
            letters.read =
                saved.split(|&byte| byte == b'\n').filter_map(envelope::open_letter).collect();
        } else if connector.is_own() {
            letters.name = dead_letters::folder(&site.topology.name, &connector.topics()[0]);
            let mut names = (site.open)(&site.storage)?.list(&letters.name).await?;
            names.sort();
            letters.files = names.into_iter().filter(|name| !name.starts_with('.')).collect();
        } else if let Some(info) = source.describe(&letters.name).await? {
            let earliest = source.offsets(&letters.name, info.partitions, Point::Earliest).await?;
            let latest = source.offsets(&letters.name, info.partitions, Point::Latest).await?;
            letters.partitions =
                (0..).zip(earliest).zip(latest).map(|((p, from), to)| (p, from, to)).collect();
        }
        Ok(letters)
    }

    pub async fn next(&mut self) -> Result<Option<Letter>> {
        let site = self.site;
        loop {
            if let Some(message) = self.read.pop_front() {
                if let Some(letter) = Letter::open(message)? {
                    return Ok(Some(letter));
                }
            } else if let Some(scan) = &mut self.scan {
                let silent =
                    || Error::unavailable(format!("`{}` gave nothing for {SILENCE:?}", self.name));
                match site.scheduler.within(SILENCE, scan.next()).await.ok_or_else(silent)?? {
                    Some(block) => {
                        self.read.extend(block.messages.iter().map(|message| message.to_owned()))
                    }
                    None => self.scan = None,
                }
            } else if let Some((partition, from, to)) = self.partitions.pop_front() {
                let source = &*site.connections[self.spout].source;
                self.scan = Some(Scan::new(
                    source,
                    &Budget::new(READ_AHEAD),
                    (&self.name, partition),
                    from..to,
                ));
            } else if let Some(file) = self.files.pop_front() {
                let path = format!("{}/{file}", self.name);
                let Some(line) = (site.open)(&site.storage)?.read(&path).await? else { continue };
                let unreadable = || {
                    Error::fatal(format!(
                        "`worker.storage`: {path} is no dead letter that this program can read. If no newer one has written it, move it away"
                    ))
                };
                self.read.push_back(envelope::open_letter(&line).ok_or_else(unreadable)?);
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
    let letter = Letter::open(OwnedMessage { headers, ..Default::default() }).unwrap().unwrap();
    assert_eq!((&*letter.topic, letter.place, letter.omitted_bytes), ("in", (3, 17), Some(50_000)));
    assert_eq!((&*letter.error, letter.write_timestamp), ("no JSON", 1_930_824_000_000_004));
}
