//! Tests of `format = "bytes"`: that a topic can be rebuilt from its archive, and that tombstones
//! reach the files.

use rdkafka::Message;
use rdkafka::message::{Header, Headers, OwnedHeaders};
use serde_json::json;

use crate::support::cassandra::{CASSANDRA, job_with_table};
use crate::support::kafka::Topic;
use crate::support::{FileTree, Job, STATIC_MEMBER, json, wait_until};

const ARCHIVE: &str = "[parse]\nformat = 'bytes'\n[files]\nurl = 'file://./data'\npath = 'all'\n";

/// Returns all that a consumer sees of a topic's messages.
fn content(topic: &Topic) -> Vec<String> {
    let mut messages = topic.messages();
    messages.sort_by_key(|message| (message.partition(), message.offset()));
    let describe = |message: &rdkafka::message::OwnedMessage| {
        let headers = Vec::from_iter(message.headers().into_iter().flat_map(Headers::iter));
        let place = (message.partition(), message.offset(), message.timestamp());
        format!("{:?}", (place, message.key(), message.payload(), headers))
    };
    messages.iter().map(describe).collect()
}

#[test]
fn a_topic_is_rebuilt_from_its_archive_after_a_kill() {
    let job = Job::new(&format!("{STATIC_MEMBER}{ARCHIVE}roll_age = '1s'\n"));
    let topic = Topic::create(&job.name, 2);
    let headers = [("a", Some(&b"\xff"[..])), ("b", None), ("a", Some(&b""[..]))];
    let headers = headers
        .into_iter()
        .fold(OwnedHeaders::new(), |all, (key, value)| all.insert(Header { key, value }));
    let send = || {
        topic.send_records([
            topic.tombstone("first").partition(0),
            topic.record(0, b"\0\xff\n").key(b"\x80").headers(headers.clone()),
            topic.tombstone("gone").partition(1).headers(headers.clone()),
            topic.record(1, b"").key(b""),
            topic.record(1, b"{\"id\": 1} "),
        ]);
    };
    send();
    let mut worker = job.start("run");
    wait_until("the first messages are committed", || topic.has_no_lag(&job.name));
    send();
    worker.signal("KILL");
    worker.status();
    job.run_to_end();
    job.report("audit");
    let trace = job.text("trace NAME:1:0");
    assert!(trace.contains(".jsonl") && !trace.contains("skips all bolts"), "{trace}");

    let restore = Job::new(ARCHIVE);
    let copy = Topic::create(&restore.name, 2);
    let files = FileTree::read(&job.path("data"));
    restore.write("archive.jsonl", &files.lines().join("\n"));
    restore.report("produce --envelope --topic NAME --input archive.jsonl");
    assert_eq!(content(&copy).len(), 10);
    assert_eq!(content(&copy), content(&topic));
}

#[test]
fn only_an_archived_topic_stores_its_tombstones() {
    let job = Job::new(
        "pattern = 'raw|parsed'\n[[parse]]\ntopics = 'raw'\nformat = 'bytes'\n\
         [files]\nurl = 'file://./data'\npath = 'all'\n",
    );
    let tombstone = |topic| json!({ "topic": topic, "key": "k", "value": null, "timestamp": 1 });
    let report = job.local("--envelope", &["raw", "parsed"].map(tombstone));
    assert_eq!([&report["tombstones"], &report["written"]["files"]], [2, 1]);
    assert_eq!(
        Vec::from_iter(FileTree::read(&job.path("out/files")).lines().into_iter().map(json)),
        [json!({
            "topic": "raw", "partition": 0, "offset": 0, "timestamp": "1970-01-01T00:00:00.001Z",
            "key": "aw==", "value": null, "headers": []
        })]
    );

    // A mask for all topics could not hold in the archive.
    let masked = "local --envelope --input input.jsonl --out out --set shape.mask=email";
    job.start(masked).exits(2, &["`email` in the topic `raw`"]);
}

#[test]
fn a_table_deletes_or_stores_an_archived_tombstone_as_it_is_told() {
    for (on_tombstone, rows) in [
        ("delete", json!([{ "id": "b" }])),
        ("skip", json!([{ "id": "a" }, { "id": "b" }, { "id": "c" }])),
    ] {
        let job = job_with_table(
            "id text PRIMARY KEY, value blob",
            &format!("on_tombstone = '{on_tombstone}'\ncolumns.id = '$key'\n{ARCHIVE}"),
        );
        let topic = Topic::create(&job.name, 1);
        let record = |key: &'static str| topic.record(0, b"v").key(key.as_bytes());
        topic.send_records([topic.tombstone("c"), record("a"), record("b"), topic.tombstone("a")]);
        assert_eq!(job.run_to_end()["written"]["files"], 4);
        assert_eq!(json!(CASSANDRA.rows(&job, "id")), rows);
    }
}
