//! Tests that topologies with dedup resume from what commit 55acbe3 stored in Kafka and in their
//! ledgers.
//!
//! Each file in `tests/fixtures/kafka-1` has the topics, the consumer groups' offsets and the files
//! of one job. Both jobs have read the ids 1, 2, 1 and a record with no id in partition 0, and 3, 2
//! in partition 1. The job with global dedup was then killed while the ids 3, 4, 5, 4 waited in its
//! repartition topic.

use std::collections::BTreeMap;
use std::fs;

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::FutureRecord;
use serde::Deserialize;
use serde_json::json;

use crate::support::kafka::Topic;
use crate::support::{FileTree, Job, repository, stack};

/// The content of one fixture.
#[derive(Deserialize)]
struct StoredJob {
    name: String,
    /// The timestamp of all the job's records.
    timestamp: i64,
    topics: Vec<StoredTopic>,
    groups: Vec<StoredGroup>,
    files: BTreeMap<String, String>,
}

/// A topic in a fixture.
#[derive(Deserialize)]
struct StoredTopic {
    name: String,
    id: String,
    partitions: Vec<StoredPartition>,
}

/// A partition in a fixture. `start` is the offset of its first message.
#[derive(Deserialize)]
struct StoredPartition {
    start: i64,
    messages: Vec<StoredMessage>,
}

/// A message in a fixture. The value and the header values are Base64.
#[derive(Deserialize)]
struct StoredMessage {
    timestamp: i64,
    value: String,
    headers: Vec<(String, String)>,
}

/// A consumer group's offset and metadata for each partition of one topic.
#[derive(Deserialize)]
struct StoredGroup {
    name: String,
    topic: String,
    offsets: Vec<(i64, String)>,
}

/// Replaces the fixture's job name and topic ids with those of the new job. Each replacement has
/// the same length, so binary data stays valid.
struct Renaming(Vec<(String, String)>);

impl Renaming {
    fn text(&self, text: &str) -> String {
        self.0.iter().fold(text.to_owned(), |text, (old, new)| text.replace(old, new))
    }

    fn bytes(&self, base64: &str) -> Vec<u8> {
        let latin1 = BASE64_STANDARD.decode(base64).unwrap().into_iter().map(char::from);
        self.text(&String::from_iter(latin1)).chars().map(|char| char as u8).collect()
    }
}

/// Returns the id of each of the job's topics in hexadecimal, by the topic's name.
fn topic_ids(job: &Job) -> BTreeMap<String, String> {
    let pattern = format!("{}.*", job.name);
    let description = stack(&["kafka", "TopicCommand", "--describe", "--topic", &pattern]);
    let name_and_id = |line: &str| match Vec::from_iter(line.split_whitespace())[..] {
        ["Topic:", name, "TopicId:", id, ..] => {
            let id = BASE64_URL_SAFE_NO_PAD.decode(id).unwrap().try_into().unwrap();
            Some((name.to_owned(), format!("{:032x}", u128::from_be_bytes(id))))
        }
        _ => None,
    };
    description.lines().filter_map(name_and_id).collect()
}

fn fill(topic: &Topic, stored: &StoredTopic, renaming: &Renaming) {
    for (number, partition) in (0..).zip(&stored.partitions) {
        topic.send(number, (0..partition.start).map(|_| "trimmed"));
        for message in &partition.messages {
            let add = |headers: OwnedHeaders, (key, value): &(String, String)| {
                headers.insert(Header { key, value: Some(&renaming.bytes(value)) })
            };
            let headers = message.headers.iter().fold(OwnedHeaders::new(), add);
            let value = renaming.bytes(&message.value);
            let record: FutureRecord<_, _> = topic.record(number, &value);
            topic.send_records([record.timestamp(message.timestamp).headers(headers)]);
        }
    }
    topic.delete_records_below(stored.partitions[0].start);
}

/// A job whose topics, offsets and files are restored from a fixture.
struct RestoredJob {
    job: Job,
    timestamp: i64,
}

impl RestoredJob {
    fn restore(scope: &str) -> Self {
        let fixture = fs::read(repository(&format!("tests/fixtures/kafka-1/{scope}.json")));
        let stored: StoredJob = serde_json::from_slice(&fixture.unwrap()).unwrap();
        let job = Job::new("");
        let mut renaming = Renaming(vec![(stored.name, job.name.clone())]);
        let create = |topic: &StoredTopic| {
            let partitions = topic.partitions.len() as i32;
            Topic::create_with(&renaming.text(&topic.name), partitions, &[("retention.ms", "-1")])
        };
        let topics = Vec::from_iter(stored.topics.iter().map(create));
        let ids = topic_ids(&job);
        for (topic, old) in topics.iter().zip(&stored.topics) {
            renaming.0.push((old.id.clone(), ids[&topic.name].clone()));
        }
        topics.iter().zip(&stored.topics).for_each(|(topic, old)| fill(topic, old, &renaming));
        for group in &stored.groups {
            let offsets = group.offsets.iter().map(|(offset, mark)| (*offset, renaming.text(mark)));
            Topic::existing(&renaming.text(&group.topic))
                .commit_with_metadata(&renaming.text(&group.name), offsets);
        }
        for (name, content) in &stored.files {
            let path = job.path(&renaming.text(name));
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, renaming.text(content)).unwrap();
        }
        Self { job, timestamp: stored.timestamp }
    }

    /// Sends each `(partition, id)`, runs a worker to the end, and returns all ids in the files.
    fn run_with(&self, records: &[(i32, i64)]) -> Vec<i64> {
        let topic = Topic::existing(&self.job.name);
        for &(partition, id) in records {
            let value = json!({ "id": id }).to_string();
            topic.send_records([topic
                .record(partition, value.as_bytes())
                .timestamp(self.timestamp)]);
        }
        self.job.run_to_end();
        assert_eq!(self.job.report("audit --deep")["faults"], json!([]));
        FileTree::read(&self.job.path("lake")).ids()
    }

    fn delete(&self, topic: &str) {
        Topic::existing(&topic.replace("NAME", &self.job.name)).delete();
    }
}

#[test]
fn keys_that_were_stored_within_partitions_still_drop_their_repeats() {
    let upgraded = RestoredJob::restore("partition");
    assert_eq!(upgraded.run_with(&[(0, 1), (1, 3), (1, 6)]), [1, 2, 2, 3, 6]);
    upgraded.delete("NAME.NAME.changelog");
    assert_eq!(upgraded.run_with(&[(0, 2), (1, 3), (0, 6), (1, 7)]), [1, 2, 2, 3, 6, 7]);
}

#[test]
fn a_global_dedup_keeps_its_keys_its_waiting_records_and_its_dead_letters() {
    let upgraded = RestoredJob::restore("global");
    let job = &upgraded.job;
    assert_eq!(upgraded.run_with(&[(1, 1), (0, 5), (0, 6)]), [1, 2, 3, 4, 5, 6]);
    assert!(job.text("trace NAME:0:0").contains("`files` has it in line"));
    assert_eq!(job.report("dead-letters")["groups"][0]["component"], "by-key");
    assert_eq!(job.report("trace NAME:0:0")["verdict"]["fate"], "delivered");

    upgraded.delete("NAME.by-key.repartition");
    upgraded.delete("NAME.by-key.repartition.changelog");
    assert_eq!(upgraded.run_with(&[(0, 2), (1, 4), (1, 6), (1, 7)]), [1, 2, 3, 4, 5, 6, 7]);
    assert_eq!(job.report("trace NAME:0:0")["verdict"]["fate"], "unknown");
    assert_eq!(job.report("audit")["topics"][0]["repartitioned"], json!({ "by-key": 9 }));
}

#[test]
fn a_dead_letter_of_the_retired_repartition_is_replayed_through_dedup() {
    let RestoredJob { job, .. } = RestoredJob::restore("global");
    job.run_to_end();
    let replay = job.report("replay --dead-letters --set dedup.key=order");
    assert_eq!(replay["jobs"][0]["written"], json!({ "files": 1 }));
    assert!(FileTree::read(&job.path("lake")).lines().contains(&r#"{"order":7}"#));
}
