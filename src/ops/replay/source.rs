//! The source of a replay worker, which `run` puts in place of each live source. It delivers only
//! the records of a plan, with the write timestamps that they first had, from the live topic or
//! from dead letters. It assigns all partitions to its one worker, and keeps its offsets in the
//! replay's folder instead of in Kafka.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;

use super::ReplayPlan;
use super::original_run::OriginalRun;
use crate::api::replay_hooks::PartitionOffset;
use crate::base::Result;
use crate::base::scheduler::{Scheduler, Task, yield_now};
use crate::connectors::custom_spout::Storage;
use crate::ops::dead_letters::ParsedDeadLetter;
use crate::ops::scan::PartitionScan;
use crate::spi::feed::{Feed, FeedEvent};
use crate::spi::source::{GroupEvent, GroupListener, GroupOffset, LogPoint, Source, TopicInfo};
use crate::tuple::Message;
use crate::tuple::memory::MemoryBudget;
use crate::tuple::message::RawMessage;
use crate::tuple::write_clock::CLOCK_SKEW_MS;

/// A stretch of unwanted offsets that is longer than this is skipped with a new fetch. Shorter
/// stretches are faster to read through.
const MIN_OFFSETS_TO_SKIP: i64 = 10_000;

/// Where the messages of a replay come from.
pub(super) enum RecordSupply {
    /// The live topic, with the earliest offset of each partition.
    Log(Vec<i64>),
    /// The live topic, as with `Log`, but only the records that closely follow those of another
    /// plan.
    LogAfter(Vec<i64>, Box<ReplayPlan>),
    /// Dead letters that are already in memory.
    DeadLetters(BTreeMap<PartitionOffset, ParsedDeadLetter>),
    /// No messages. The spouts of the topology's other topics get this.
    Nothing,
}

/// Reads the records of a plan into the feeds of its partitions.
pub(super) struct PlanReader {
    pub topic: String,
    pub plan: ReplayPlan,
    pub supply: RecordSupply,
    pub original: Arc<OriginalRun>,
    /// The real source of the topic.
    pub live: Arc<dyn Source>,
    /// The memory for messages that are fetched from `live`, but not yet in a feed.
    pub read_ahead: Arc<MemoryBudget>,
}

/// Presents a [`PlanReader`] to the engine as a [`Source`].
pub(super) struct ReplaySource {
    pub records: Arc<PlanReader>,
    /// Where the replay's committed offsets are stored.
    pub storage: Arc<Storage>,
    pub scheduler: Scheduler,
    /// The task that fills each partition's feed. Dropping a task stops it.
    pub delivery_tasks: Mutex<BTreeMap<i32, Task<()>>>,
}

impl PlanReader {
    fn partitions(&self) -> i32 {
        self.plan.offsets.last_key_value().map_or(0, |(last, _)| last + 1)
    }

    /// Delivers all planned records of one partition.
    async fn deliver_partition(&self, feed: &mut Feed) -> Result<()> {
        let partition = feed.partition;
        let position = feed.position();
        match &self.supply {
            RecordSupply::Log(earliest) | RecordSupply::LogAfter(earliest, _) => {
                while !feed.is_over() {
                    self.read_stretch(feed, earliest.get(partition as usize).copied().unwrap_or(0))
                        .await?;
                }
            }
            RecordSupply::DeadLetters(dead_letters) => {
                let planned = dead_letters.range((partition, position)..(partition, i64::MAX));
                admit(feed, &Vec::from_iter(planned.map(|(_, dead_letter)| dead_letter))).await;
                // If the replay is resumed, its last dead letters may be gone. The feed must still
                // reach its end.
                feed.skip_to(feed.until);
            }
            RecordSupply::Nothing => {}
        }
        Ok(())
    }

    /// Reads the topic from the next planned offset, up to the end of the plan or to a long stretch
    /// of unwanted offsets.
    async fn read_stretch(&self, feed: &mut Feed, earliest: i64) -> Result<()> {
        let partition = feed.partition;
        let wanted_from = |offset| {
            self.plan.offsets.get(&partition).and_then(|planned| planned.first_from(offset))
        };
        feed.skip_to(wanted_from(feed.position()).unwrap_or(feed.until));
        let mut restorer =
            self.original.restorer(partition, feed.position(), feed.write_clock.last);
        let range = restorer.next_offset.max(earliest.min(feed.position()))..feed.until;
        let mut scan =
            PartitionScan::new(&*self.live, &self.read_ahead, (&self.topic, partition), range);
        let mut since_replayed = i64::MAX;
        while !feed.is_over()
            && let Some(block) = scan.next().await?
        {
            let timed = block.messages.iter().map(|message| {
                let (write_timestamp, is_valid) = restorer.time(message);
                TimedMessage { message, write_timestamp, is_valid }
            });
            let wanted = timed.filter(|timed| self.wants(partition, timed, &mut since_replayed));
            admit(feed, &Vec::from_iter(wanted)).await;
            feed.skip_to(block.end);
            if wanted_from(block.end).is_some_and(|next| {
                self.original.restorer(partition, next, 0).next_offset - block.end
                    > MIN_OFFSETS_TO_SKIP
            }) {
                break;
            }
        }
        Ok(())
    }

    /// Whether a message belongs to this replay. With [`RecordSupply::LogAfter`], `since_replayed`
    /// counts the messages since the last record of the other plan.
    fn wants(
        &self,
        partition: i32,
        TimedMessage { message, write_timestamp, .. }: &TimedMessage<'_>,
        since_replayed: &mut i64,
    ) -> bool {
        let partition_offset = (partition, message.offset());
        let time = message.timestamp().unwrap_or(write_timestamp / 1000);
        let RecordSupply::LogAfter(_, replayed) = &self.supply else {
            return self.plan.has_record(partition_offset, time);
        };
        *since_replayed = if replayed.has_record(partition_offset, time) {
            0
        } else {
            since_replayed.saturating_add(1)
        };
        let is_near = (1..=replayed.shift.unwrap_or(0)).contains(since_replayed);
        self.plan.has(partition_offset) && (is_near || !replayed.has(partition_offset))
    }
}

/// Puts messages into a feed, and waits whenever its memory is full.
async fn admit(feed: &mut Feed, mut messages: &[impl RawMessage]) {
    while !messages.is_empty() && feed.room().await {
        messages = &messages[feed.admit(messages, 0)..];
        yield_now().await;
    }
}

#[async_trait]
impl Source for ReplaySource {
    async fn topics(&self) -> Result<Vec<String>> {
        let has_records = !matches!(self.records.supply, RecordSupply::Nothing);
        Ok(Vec::from_iter(has_records.then(|| self.records.topic.clone())))
    }

    async fn describe(&self, _topic: &str) -> Result<Option<TopicInfo>> {
        Ok(Some(TopicInfo {
            id: self.records.plan.topic_id.clone(),
            partitions: self.records.partitions(),
        }))
    }

    async fn offsets(&self, _topic: &str, partitions: i32, point: LogPoint) -> Result<Vec<i64>> {
        let bounds = (0..partitions).map(|partition| self.records.plan.bounds(partition));
        Ok(bounds
            .map(|bounds| if point == LogPoint::Latest { bounds.end } else { bounds.start })
            .collect())
    }

    async fn committed(&self, _topic: &str, partitions: i32) -> Result<Vec<Option<GroupOffset>>> {
        let mut stored = self.storage.committed_offsets().await?;
        Ok((0..partitions).map(|partition| stored.remove(&partition)).collect())
    }

    async fn commit(&self, _topic: &str, offsets: BTreeMap<i32, GroupOffset>) -> Result<()> {
        self.storage.commit(offsets).await
    }

    fn join(&self, topics: Vec<String>, events: GroupListener) -> Result<()> {
        let all = |topic| (topic, (0..self.records.partitions()).collect());
        events(GroupEvent::Assigned(topics.into_iter().map(all).collect(), Arc::new(())));
        Ok(())
    }

    async fn leave(&self) -> Result<()> {
        Ok(())
    }

    async fn abandon(&self) {
        self.delivery_tasks.lock().clear();
    }

    fn read(&self, mut feed: Feed) {
        let records = self.records.clone();
        let partition = feed.partition;
        let delivery = async move {
            if let Err(error) = records.deliver_partition(&mut feed).await {
                feed.interrupt(FeedEvent::Broken(error));
            }
        };
        self.delivery_tasks.lock().insert(partition, self.scheduler.spawn(delivery));
    }
}

/// A message with the timing that it had in its first run.
struct TimedMessage<'a> {
    message: &'a Message,
    write_timestamp: i64,
    /// Whether the message's Kafka timestamp may be used as its record time.
    is_valid: bool,
}

impl RawMessage for TimedMessage<'_> {
    fn offset(&self) -> i64 {
        self.message.offset()
    }

    fn timestamp(&self) -> Option<i64> {
        self.message.timestamp()
    }

    fn key(&self) -> Option<&[u8]> {
        self.message.key()
    }

    fn value(&self) -> Option<&[u8]> {
        self.message.value()
    }

    fn for_each_header(&self, mut visit: impl FnMut(&[u8], Option<&[u8]>)) {
        self.message.headers().for_each(|(name, value)| visit(name, value));
    }

    fn original_timing(&self) -> Option<(i64, bool)> {
        Some((self.write_timestamp, self.is_valid))
    }
}

impl RawMessage for &ParsedDeadLetter {
    fn offset(&self) -> i64 {
        self.partition_offset.1
    }

    fn timestamp(&self) -> Option<i64> {
        self.message.timestamp
    }

    fn key(&self) -> Option<&[u8]> {
        self.message.key.as_deref()
    }

    fn value(&self) -> Option<&[u8]> {
        self.message.value.as_deref()
    }

    fn for_each_header(&self, mut visit: impl FnMut(&[u8], Option<&[u8]>)) {
        self.message
            .headers
            .iter()
            .for_each(|(name, value)| visit(name.as_bytes(), value.as_deref()));
    }

    /// A dead letter does not record whether its Kafka timestamp was usable as its record time. A
    /// timestamp that was too far ahead of the clock is equally far ahead of the write timestamp,
    /// and is recognized by that.
    fn original_timing(&self) -> Option<(i64, bool)> {
        let is_valid = self
            .message
            .timestamp
            .is_some_and(|time| time > 0 && time <= self.write_timestamp / 1000 + CLOCK_SKEW_MS);
        Some((self.write_timestamp, is_valid))
    }
}
