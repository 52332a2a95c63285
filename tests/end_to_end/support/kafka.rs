//! Blocking helpers with which tests create topics, produce records, and read or change the offsets
//! of consumer groups, on the broker that `scripts/stack` starts.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::{Duration, Instant};

use futures::executor::block_on;
use rdkafka::admin::{
    AdminClient, AdminOptions, NewPartitions, NewTopic, ResourceSpecifier, TopicReplication,
};
use rdkafka::client::DefaultClientContext;
use rdkafka::config::FromClientConfig;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::error::KafkaResult;
use rdkafka::message::{Headers, OwnedMessage};
use rdkafka::producer::{FutureProducer, FutureRecord};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};

use super::wait_until;

/// How long a request to the broker may take, including retries.
pub const TIMEOUT: Duration = Duration::from_secs(60);

pub fn client<T: FromClientConfig>(settings: &[(&str, &str)]) -> T {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", "127.0.0.1:9092");
    config.extend(settings.iter().map(|&(key, value)| (key.to_owned(), value.to_owned())));
    config.create().unwrap()
}

fn admin() -> AdminClient<DefaultClientContext> {
    client(&[])
}

fn consumer(group: &str) -> BaseConsumer {
    client(&[("group.id", group), ("enable.auto.commit", "false"), ("fetch.wait.max.ms", "10")])
}

#[track_caller]
fn with_retries<T>(request: impl Fn() -> KafkaResult<T>) -> T {
    let began = Instant::now();
    loop {
        match request() {
            Err(_) if began.elapsed() < TIMEOUT => std::thread::sleep(Duration::from_millis(200)),
            answer => return answer.unwrap(),
        }
    }
}

/// A topic on the test broker, with a producer for it.
pub struct Topic {
    pub name: String,
    pub producer: FutureProducer,
}

impl Topic {
    pub fn existing(name: &str) -> Self {
        let settings = [("enable.idempotence", "true"), ("message.max.bytes", "20000000")];
        Self { name: name.to_owned(), producer: client(&settings) }
    }

    pub fn create(name: &str, partitions: i32) -> Self {
        Self::create_with(name, partitions, &[])
    }

    pub fn create_with(name: &str, partitions: i32, config: &[(&str, &str)]) -> Self {
        let mut topic = NewTopic::new(name, partitions, TopicReplication::Fixed(1));
        topic.config = config.to_vec();
        let created = block_on(admin().create_topics([&topic], &AdminOptions::new()));
        created.expect("Kafka is down; run scripts/test").remove(0).unwrap();
        wait_until("the topic is there", || Self::existing(name).partitions() == partitions);
        Self::existing(name)
    }

    pub fn delete(self) {
        block_on(admin().delete_topics(&[&self.name], &AdminOptions::new()))
            .unwrap()
            .remove(0)
            .unwrap();
        wait_until("the topic is gone", || self.partitions() == 0);
    }

    /// Raises the number of partitions to `partitions`.
    pub fn grow(self, partitions: i32) -> Self {
        let more = NewPartitions::new(&self.name, partitions as usize);
        block_on(admin().create_partitions([&more], &AdminOptions::new()))
            .unwrap()
            .remove(0)
            .unwrap();
        wait_until("the topic has grown", || self.partitions() == partitions);
        Self::existing(&self.name)
    }

    pub fn partitions(&self) -> i32 {
        self.partitions_by(&consumer("x"))
    }

    fn partitions_by(&self, consumer: &BaseConsumer) -> i32 {
        let metadata = with_retries(|| consumer.fetch_metadata(Some(&self.name), TIMEOUT));
        metadata.topics()[0].partitions().len() as i32
    }

    pub fn config(&self, key: &str) -> String {
        let requested = block_on(
            admin().describe_configs([&ResourceSpecifier::Topic(&self.name)], &AdminOptions::new()),
        );
        requested.unwrap().remove(0).unwrap().get(key).unwrap().value.clone().unwrap()
    }

    pub fn record<'a>(&'a self, partition: i32, value: &'a [u8]) -> FutureRecord<'a, [u8], [u8]> {
        FutureRecord::to(&self.name).partition(partition).payload(value)
    }

    /// Returns a record with no value, for partition 0.
    pub fn tombstone<'a>(&'a self, key: &'a str) -> FutureRecord<'a, [u8], [u8]> {
        FutureRecord::to(&self.name).partition(0).key(key.as_bytes())
    }

    /// Sends the records, and waits until the broker has acknowledged each.
    pub fn send_records<'a>(
        &self,
        records: impl IntoIterator<Item = FutureRecord<'a, [u8], [u8]>>,
    ) {
        let sent: Vec<_> =
            records.into_iter().map(|r| self.producer.send_result(r).unwrap()).collect();
        for delivery in sent {
            block_on(delivery).unwrap().unwrap();
        }
    }

    pub fn send(&self, partition: i32, values: impl IntoIterator<Item = impl ToString>) {
        let values: Vec<String> = values.into_iter().map(|value| value.to_string()).collect();
        self.send_records(values.iter().map(|value| self.record(partition, value.as_bytes())));
    }

    /// Sends `{"id":N}` for each number.
    pub fn send_ids(&self, partition: i32, ids: Range<i64>) {
        self.send(partition, ids.map(|id| format!(r#"{{"id":{id}}}"#)));
    }

    /// Pairs the offsets with the partitions 0, 1, 2 and so on.
    fn list(&self, offsets: impl IntoIterator<Item = Offset>) -> TopicPartitionList {
        let mut list = TopicPartitionList::new();
        (0..)
            .zip(offsets)
            .for_each(|(p, offset)| list.add_partition_offset(&self.name, p, offset).unwrap());
        list
    }

    /// Returns the low and the high watermark of each partition.
    pub fn watermarks(&self) -> Vec<(i64, i64)> {
        let consumer = consumer("x");
        (0..self.partitions_by(&consumer))
            .map(|p| with_retries(|| consumer.fetch_watermarks(&self.name, p, TIMEOUT)))
            .collect()
    }

    /// Deletes the records of partition 0 below `offset`, as retention would.
    pub fn delete_records_below(&self, offset: i64) {
        block_on(
            admin().delete_records(&self.list([Offset::Offset(offset)]), &AdminOptions::new()),
        )
        .unwrap();
    }

    /// Returns the consumer group's committed offset for each partition, or -1 where it has none.
    pub fn committed(&self, group: &str) -> Vec<i64> {
        let consumer = consumer(group);
        let requested = self.list((0..self.partitions_by(&consumer)).map(|_| Offset::Invalid));
        // A broker that has just started is not the group's coordinator yet.
        let answer = with_retries(|| consumer.committed_offsets(requested.clone(), TIMEOUT));
        answer.elements().iter().map(|element| element.offset().to_raw().unwrap().max(-1)).collect()
    }

    pub fn commit(&self, group: &str, offsets: &[i64]) {
        let list = self.list(offsets.iter().map(|&offset| Offset::Offset(offset)));
        wait_until("the group takes a commit", || {
            consumer(group).commit(&list, CommitMode::Sync).is_ok()
        });
    }

    pub fn commit_with_metadata(&self, group: &str, offsets: impl Iterator<Item = (i64, String)>) {
        let mut list = TopicPartitionList::new();
        for (partition, (offset, metadata)) in (0..).zip(offsets) {
            let mut element = list.add_partition(&self.name, partition);
            element.set_offset(Offset::Offset(offset)).unwrap();
            element.set_metadata(metadata);
        }
        with_retries(|| consumer(group).commit(&list, CommitMode::Sync));
    }

    pub fn has_no_lag(&self, group: &str) -> bool {
        self.watermarks().iter().map(|watermarks| watermarks.1).eq(self.committed(group))
    }

    /// Reads all messages that the topic has.
    pub fn messages(&self) -> Vec<OwnedMessage> {
        let consumer = consumer("x");
        let count = self.watermarks().iter().map(|(low, high)| high - low).sum();
        consumer.assign(&self.list((0..self.partitions()).map(|_| Offset::Beginning))).unwrap();
        (0..count).map(|_| consumer.poll(TIMEOUT).unwrap().unwrap().detach()).collect()
    }
}

pub fn delete_group(group: &str) {
    block_on(admin().delete_groups(&[group], &AdminOptions::new())).unwrap().remove(0).unwrap();
}

pub fn header(message: &OwnedMessage, name: &str) -> String {
    let header = message.headers().unwrap().iter().find(|header| header.key == name).unwrap();
    String::from_utf8(header.value.unwrap().to_vec()).unwrap()
}

/// Returns a job's dead letters, by the offset of the rejected record.
pub fn read_dead_letters(job: &str) -> BTreeMap<i64, OwnedMessage> {
    let dead_letters = Topic::existing(&format!("{job}.dead-letters")).messages().into_iter();
    dead_letters
        .map(|dead_letter| (header(&dead_letter, "rainband.offset").parse().unwrap(), dead_letter))
        .collect()
}
