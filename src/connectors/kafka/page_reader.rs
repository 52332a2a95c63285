//! Reads pages of a changelog or a key log.

use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use bytes::Bytes;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::{Offset, TopicPartitionList};

use super::cluster::{Cluster, DEADLINE, Detached};
use super::native::Queue;
use crate::component::Result;
use crate::component::changelog::{PAGE_BYTES, Page};
use crate::component::message::RawMessage;

/// A reader that follows a log passes over at most this many messages, which are its worker's own.
const LONGEST_SKIP: i64 = 100;

pub(super) struct PageReader {
    consumer: Detached<BaseConsumer>,
    /// While it follows a partition, the offset of the next message that it will get.
    following: Option<i64>,
}

impl PageReader {
    pub fn new(cluster: &Cluster) -> Result<Self> {
        let consumer = cluster.consumer(&[
            ("fetch.wait.max.ms", "20".to_owned()),
            ("fetch.queue.backoff.ms", "5".to_owned()),
            ("queued.max.messages.kbytes", "4096".to_owned()),
        ])?;
        Ok(Self { consumer: Detached::new(consumer), following: None })
    }

    /// With `follows` it goes on fetching for the next read, which must be of the same partition.
    /// librdkafka takes up to a second to start fetching after an assignment.
    pub fn read(
        &mut self,
        topic: &str,
        partition: i32,
        offsets: RangeInclusive<i64>,
        follows: bool,
    ) -> KafkaResult<Page> {
        let (low, high) = self.consumer.fetch_watermarks(topic, partition, DEADLINE)?;
        let first = low.max(*offsets.start());
        let last = (high - 1).min(*offsets.end());
        if first > last {
            return Ok(Page::new());
        }
        let mut assignment = TopicPartitionList::new();
        assignment.add_partition_offset(topic, partition, Offset::Offset(first))?;
        let is_near = |next: i64| (low.max(first - LONGEST_SKIP)..=first).contains(&next);
        if !self.following.is_some_and(is_near) {
            if self.following.is_some() {
                self.consumer.incremental_unassign(&assignment)?;
            }
            self.consumer.incremental_assign(&assignment)?;
        }
        let page = self.take(first, last, follows)?;
        self.following = page.last().filter(|_| follows).map(|(offset, _)| offset + 1);
        if self.following.is_none() {
            self.consumer.incremental_unassign(&assignment)?;
        }
        Ok(page)
    }

    fn take(&self, first: i64, last: i64, follows: bool) -> KafkaResult<Page> {
        let queue = Queue::of(&self.consumer)?;
        let mut fetched = Vec::new();
        let mut heard = Instant::now();
        let mut page = Page::new();
        let mut bytes = 0;
        while page.last().is_none_or(|&(offset, _)| offset < last) && bytes < PAGE_BYTES {
            queue.take(1, Duration::from_millis(200), &mut fetched);
            let Some(message) = fetched.pop() else {
                if heard.elapsed() > 3 * DEADLINE {
                    return Err(KafkaError::MessageConsumption(Code::OperationTimedOut));
                }
                continue;
            };
            match message.error() {
                // A follower has reached the end many times before the messages that it is asked for.
                Some(Code::PartitionEOF) if follows => continue,
                Some(Code::PartitionEOF) => break,
                Some(code) => return Err(KafkaError::MessageConsumption(code)),
                None => heard = Instant::now(),
            }
            if message.offset() >= first {
                let value = message.value().unwrap_or_default();
                bytes += value.len();
                page.push((message.offset(), Bytes::copy_from_slice(value)));
            }
        }
        Ok(page)
    }
}
