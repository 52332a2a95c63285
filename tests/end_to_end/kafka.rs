//! Tests of reading from Kafka: unusual messages, the start offset, patterns, transactions,
//! retention, recreated topics, internal topics, and the `produce` command.

use std::time::Duration;

use rdkafka::Message;
use rdkafka::message::{Header, Headers, OwnedHeaders};
use rdkafka::producer::Producer;
use serde_json::json;

use crate::support::cassandra::{CASSANDRA, job_with_table};
use crate::support::kafka::{TIMEOUT, Topic, client, delete_group, header, read_dead_letters};
use crate::support::{FileTree, HDFS, Job, stack, wait_until};

/// A file sink on the local disk, for tests that do not need HDFS.
const DISK: &str = "[files]\nurl = 'file://./lake'\n";

fn written_files(job: &Job) -> FileTree {
    FileTree::read(&job.path("lake"))
}

#[test]
fn each_message_keeps_its_own_headers_among_messages_of_other_sizes() {
    let job = Job::new(DISK);
    let topic = Topic::create(&job.name, 1);
    let mut rng = fastrand::Rng::with_seed(1);
    let mut pick = |choices: &[usize]| *rng.choice(choices).unwrap();
    // Each shape is a key's length, a value's length and a count of headers. No value is JSON, so
    // each message becomes a dead letter.
    let shapes = Vec::from_iter((0..600).map(|_| {
        (pick(&[0, 1, 2, 40]).checked_sub(1), pick(&[0, 1, 300]), pick(&[0, 0, 1, 2, 64]))
    }));
    topic.send_records(shapes.iter().map(|&(key, value, count)| {
        let add = |all: OwnedHeaders, _| all.insert(Header { key: "h", value: Some("") });
        let mut record = topic.record(0, &[0; 300][..value]);
        record.key = key.map(|length| &[0; 40][..length]);
        record.headers((0..count).fold(OwnedHeaders::new(), add))
    }));
    job.run_to_end();
    let dead_letters = read_dead_letters(&job.name);
    let found = dead_letters.values().map(|dead_letter| {
        let count =
            dead_letter.headers().unwrap().iter().filter(|header| header.key == "h").count();
        (dead_letter.key().map(<[u8]>::len), dead_letter.payload().unwrap().len(), count)
    });
    assert_eq!(Vec::from_iter(found), shapes);
}

#[test]
fn bad_values_are_dead_letters_with_their_bytes_and_tombstones_are_counted() {
    let job = Job::new(HDFS);
    let topic = Topic::create(&job.name, 1);
    let bad: [(&[u8], &str); 6] = [
        (b"", "is empty"),
        (b"null", "is JSON null"),
        (b"{\"id\":3}{\"id\":4}", "trailing characters"),
        (b"{\"name\":\"caf\xe9\"}", "not UTF-8"),
        (b"\xff\xfe{\0}\0", "not UTF-8"),
        (b"\0\0\0\0\x07\x02\x06ann", "is not JSON behind it"),
    ];
    let good = [r#"{"id":1}"#, r#"{"id":2,"mood":"😀"}"#];
    let headers = OwnedHeaders::new()
        .insert(Header { key: "trace", value: Some("abc") })
        .insert(Header { key: "empty", value: None::<&str> });
    topic.send(0, [good[0]]);
    topic.send_records([topic.tombstone("gone")]);
    let record = |value| topic.record(0, value).key(&b"\xffkey"[..]).timestamp(1_700_000_000_123);
    topic.send_records(bad.map(|(value, _)| record(value).headers(headers.clone())));
    topic.send(0, [good[1]]);

    let summary = job.run_to_end();
    assert_eq!([&summary["read"], &summary["tombstones"], &summary["dead_letters"]], [9, 1, 6]);
    assert_eq!(job.hdfs().lines(), good);
    let dead_letters = read_dead_letters(&job.name);
    assert_eq!(dead_letters.len(), bad.len());
    for (offset, (value, cause)) in (2..).zip(bad) {
        let dead_letter = &dead_letters[&offset];
        assert_eq!(
            (dead_letter.payload(), dead_letter.key()),
            (Some(value), Some(&b"\xffkey"[..]))
        );
        assert!(header(dead_letter, "rainband.error").contains(cause), "{offset}");
        let names = [
            "trace",
            "rainband.topic",
            "rainband.partition",
            "rainband.timestamp",
            "rainband.component",
        ];
        assert_eq!(
            names.map(|name| header(dead_letter, name)),
            ["abc", &job.name, "0", "1700000000123", "parse"]
        );
    }
}

#[test]
fn the_largest_message_of_the_source_can_be_a_dead_letter() {
    let job = Job::new(DISK);
    let topic = Topic::create_with(&job.name, 1, &[("max.message.bytes", "5000000")]);
    let noise: Vec<u8> = std::iter::repeat_with(|| fastrand::u8(..)).take(4_999_000).collect();
    topic.send_records([topic.record(0, &noise)]);
    assert_eq!(job.run_to_end()["dead_letters"], 1);
    assert!(read_dead_letters(&job.name)[&0].payload() == Some(&noise));
}

#[test]
fn every_compression_is_read() {
    let job = Job::new(DISK);
    let name = Topic::create(&job.name, 1).name;
    for (first, codec) in (0..).step_by(100).zip(["none", "gzip", "snappy", "lz4", "zstd"]) {
        let producer = client(&[("compression.type", codec), ("linger.ms", "100")]);
        Topic { name: name.clone(), producer }.send_ids(0, first..first + 100);
    }
    job.run_to_end();
    assert_eq!(written_files(&job).ids(), Vec::from_iter(0..500));
}

#[test]
fn start_applies_only_the_first_time_that_a_topic_is_read() {
    for (start, first) in
        [("earliest", 0), ("2023-11-14T22:13:22Z", 2), ("latest", 4), ("2099-01-01", 4)]
    {
        for has_ledger in [true, false] {
            let job = job_with_table("id int PRIMARY KEY", if has_ledger { DISK } else { "" });
            let topic = Topic::create(&job.name, 1);
            for id in 0..4 {
                let value = json!({ "id": id }).to_string();
                topic.send_records([topic
                    .record(0, value.as_bytes())
                    .timestamp(1_700_000_000_000 + id * 1000)]);
            }
            let run = format!("run --until-end --set kafka.start={start}");
            assert_eq!(job.report(&run)["read"], 4 - first);
            // A partition that is added later is read from its beginning.
            let topic = topic.grow(2);
            topic.send_ids(0, 4..6);
            topic.send_ids(1, 6..8);
            job.report(&run);
            let rows: Vec<_> = (first..8).map(|id| json!({ "id": id })).collect();
            assert_eq!(CASSANDRA.rows(&job, "id"), rows, "{start}");
        }
    }
}

#[test]
fn require_takes_over_from_another_consumer_or_says_that_there_is_no_offset() {
    let job = Job::new(&format!("start = 'require'\ngroup = 'NAME-old'\n{DISK}"));
    let topic = Topic::create(&job.name, 1);
    topic.send_ids(0, 0..10);
    job.start("run").exits(1, &["no offset for partition 0", "kafka.start"]);
    topic.commit(&format!("{}-old", job.name), &[7]);
    job.run_to_end();
    assert_eq!(written_files(&job).ids(), [7, 8, 9]);
}

#[test]
fn a_pattern_picks_up_new_topics_and_never_internal_ones() {
    let job = Job::new(&format!(
        "pattern = 'NAME.*'\n[dedup]\n{DISK}path = '{{topic}}'\nroll_age = '1s'"
    ));
    let [first, second] = ["a", "b"].map(|suffix| format!("{}-{suffix}", job.name));
    Topic::create(&first, 2).send(1, [r#"{"id":1}"#, "bad"]);
    let mut worker = job.start("run --json");
    worker.await_log("reading");
    let late = Topic::create(&second, 1);
    late.send_ids(0, 2..3);
    wait_until("the new topic is read", || late.has_no_lag(&job.name));
    assert_eq!(worker.terminate()["read"], 3);
    assert_eq!(written_files(&job).folders(), [(1, &*first), (2, &*second)].into());
}

#[test]
fn the_commit_passes_compacted_offsets_and_transaction_markers() {
    let job = Job::new(&format!("{HDFS}roll_age = '1s'"));
    let compact =
        [("cleanup.policy", "compact"), ("segment.ms", "100"), ("min.cleanable.dirty.ratio", "0")];
    let topic = Topic::create_with(&job.name, 1, &compact);
    let send = |topic: &Topic, key: &str, id: i64| {
        topic.send_records([topic
            .record(0, json!({ "id": id }).to_string().as_bytes())
            .key(key.as_bytes())]);
    };
    for id in 0..5 {
        send(&topic, if id == 0 || id == 4 { "kept" } else { "same" }, id);
        std::thread::sleep(Duration::from_millis(150));
    }
    send(&topic, "closes the segment", 5);
    wait_until("the topic is compacted", || {
        let dumped = stack(&[
            "kafka",
            "consumer.ConsoleConsumer",
            "--topic",
            &job.name,
            "--partition",
            "0",
            "--offset",
            "earliest",
            "--max-messages",
            "2",
        ]);
        dumped == "{\"id\":3}\n{\"id\":4}\n"
    });
    let writer =
        Topic { name: job.name.clone(), producer: client(&[("transactional.id", &job.name)]) };
    writer.producer.init_transactions(TIMEOUT).unwrap();
    let transact = |id: i64, commits: bool| {
        writer.producer.begin_transaction().unwrap();
        send(&writer, &id.to_string(), id);
        let producer = &writer.producer;
        if commits {
            producer.commit_transaction(TIMEOUT)
        } else {
            producer.abort_transaction(TIMEOUT)
        }
        .unwrap();
    };
    transact(6, false);
    transact(7, true);
    wait_until("both markers are written", || topic.watermarks()[0].1 == 10);
    job.run_to_end();
    assert_eq!(topic.committed(&job.name), [10]);
    let worker = job.start("run --json");
    transact(8, true);
    transact(9, false);
    wait_until("the commit reaches the end", || topic.committed(&job.name) == [14]);
    worker.terminate();
    assert_eq!(job.hdfs().ids(), [3, 4, 5, 7, 8]);
}

#[test]
fn a_recreated_topic_stops_the_worker_and_overwrites_nothing() {
    let job = Job::new(HDFS);
    let topic = Topic::create(&job.name, 1);
    topic.send_ids(0, 0..10);
    job.run_to_end();
    let before = job.hdfs();
    topic.delete();
    Topic::create(&job.name, 1).send_ids(0, 100..130);
    let advice = format!("seek --topic {} --to earliest", job.name);
    job.start("run").exits(1, &["was deleted and recreated", &advice]);
    assert!(job.hdfs().data().eq(before.data()));
    assert_eq!(job.failure("audit")["faults"][0]["kind"], "source");
    job.report(&format!("{advice} --execute"));
    job.run_to_end();
    job.report("audit");
    assert!(
        job.text("trace NAME:0:3")
            .contains("NAME:0:3 was written in an earlier topic of that name")
    );
    assert_eq!(job.hdfs().ids(), Vec::from_iter((0..10).chain(100..130)));
}

#[test]
fn a_topic_that_is_recreated_while_the_worker_is_frozen_is_noticed() {
    let job = Job::new(&format!("{DISK}roll_age = '1s'"));
    let topic = Topic::create(&job.name, 1);
    topic.send_ids(0, 0..10);
    let mut worker = job.start("run");
    wait_until("the old records are committed", || topic.has_no_lag(&job.name));
    worker.signal("STOP");
    topic.delete();
    Topic::create(&job.name, 1).send_ids(0, 100..130);
    worker.signal("CONT");
    worker.exits(1, &["was deleted and recreated"]);
    assert_eq!(written_files(&job).ids(), Vec::from_iter(0..10));
}

#[test]
fn what_retention_removed_stops_the_worker_or_is_recorded_as_a_gap() {
    let job = Job::new(HDFS);
    let topic = Topic::create(&job.name, 1);
    topic.send_ids(0, 0..100);
    job.run_to_end();
    topic.send_ids(0, 100..300);
    topic.delete_records_below(250);
    job.start("run").exits(1, &["offsets 100 to 249", "--set kafka.on_gap=record"]);
    assert_eq!(topic.committed(&job.name), [100]);
    let mut worker = job.start("run --until-end --json --set kafka.on_gap=record");
    assert_eq!(worker.report()["gap_offsets"], 150);
    assert!(worker.log().contains("offsets 100 to 249"));
    let tree = job.hdfs();
    assert_eq!(tree.ids(), Vec::from_iter((0..100).chain(250..300)));
    let entries =
        tree.0.iter().filter(|(path, _)| path.starts_with("_ledger") && path.ends_with(".json"));
    let bodies = entries.map(|(_, entry)| {
        serde_json::from_slice::<serde_json::Value>(entry).unwrap()["body"].take()
    });
    let gaps: Vec<_> = bodies
        .filter_map(|body| Some([body.get("gap")?["from"].clone(), body["gap"]["to"].clone()]))
        .collect();
    assert_eq!(gaps, [[100, 250]]);
}

#[test]
fn the_ledger_wins_over_offsets_that_were_rewound_or_have_expired() {
    let job = Job::new(&format!("[dedup]\n{HDFS}"));
    let topic = Topic::create(&job.name, 1);
    topic.send_ids(0, 0..10);
    job.run_to_end();
    for (end, group) in [(20, "offset 3"), (30, "no offset")] {
        if end == 20 {
            topic.commit(&job.name, &[3])
        } else {
            delete_group(&job.name)
        }
        topic.send_ids(0, end - 12..end);
        let mut worker = job.start("run --until-end --json");
        assert_eq!(worker.report()["duplicates"], 2);
        assert!(worker.log().contains(&format!("the group has {group}; the ledger wins")));
        assert!(topic.has_no_lag(&job.name));
    }
    assert_eq!(job.hdfs().ids(), Vec::from_iter(0..30));
}

#[test]
fn dedup_moves_with_its_partition_and_needs_no_ledger() {
    let job = job_with_table(
        "id int PRIMARY KEY, copy boolean",
        "[dedup]\n[kafka.properties]\nheartbeat.interval.ms = 300",
    );
    let topic = Topic::create(&job.name, 2);
    let send = |copy: bool| {
        (0..2).for_each(|p| {
            topic.send(p, (0..50).map(|n| json!({ "id": p * 50 + n, "copy": copy })))
        });
        wait_until("the lag is zero", || topic.has_no_lag(&job.name));
    };
    let first = job.start("run --json");
    send(false);
    let mut second = job.start("run --json");
    second.await_log("reading");
    send(true);
    assert_eq!(first.terminate()["duplicates"], 50);
    send(true);
    assert_eq!(second.terminate()["duplicates"], 150);
    let rows: Vec<_> = (0..100).map(|id| json!({ "id": id, "copy": false })).collect();
    assert_eq!(CASSANDRA.rows(&job, "*"), rows);
}

#[test]
fn a_key_log_keeps_everything_grows_with_its_topic_and_is_trimmed_below_evicted_keys() {
    let job = Job::new(&format!("[dedup]\nscope = 'partition'\nmax_keys = 1000\n{DISK}"));
    let topic = Topic::create(&job.name, 1);
    topic.send_ids(0, 0..90_000);
    let mut worker = job.start("run --json --set dedup.window=8s");
    worker.await_log("has evicted keys within their window");
    let changelog = Topic::existing(&format!("{0}.{0}.dedup-keys.changelog", job.name));
    wait_until("the key log is trimmed", || changelog.watermarks()[1].0 > 0);
    assert!(worker.terminate()["evicted_keys"].as_u64() > Some(0));
    job.run_to_end();
    assert_eq!(
        ["retention.ms", "retention.bytes", "cleanup.policy"].map(|key| changelog.config(key)),
        ["-1", "-1", "delete"]
    );
    let topic = topic.grow(3);
    topic.send_ids(0, 89_000..90_001);
    topic.send_ids(2, 0..1);
    let summary = job.run_to_end();
    assert_eq!(
        (changelog.partitions(), &summary["duplicates"], &summary["read"]),
        (4, &json!(1000), &json!(1002))
    );

    let job = Job::new(&format!("[dedup]\n{DISK}"));
    Topic::create(&job.name, 1);
    Topic::create(&format!("{0}.{0}.dedup-keys.changelog", job.name), 1);
    job.start("run").exits(1, &["could lose state", "--add-config retention.ms=-1"]);
}

#[test]
fn where_topics_may_not_be_created_the_error_says_what_to_create() {
    let job = Job::new(&format!("[dedup]\n{DISK}"));
    Topic::create(&job.name, 3).send_ids(0, 0..1);
    // This topic is created first, so that the worker lacks only the topics that are checked below.
    Topic::create_with(
        &format!("{}._offsets.changelog", job.name),
        2,
        &[("cleanup.policy", "compact")],
    );
    // The right to create is checked on the cluster first, and then on the topic.
    let internal = format!("{}.", job.name);
    for resource in
        [&["--cluster"][..], &["--topic", &internal, "--resource-pattern-type", "prefixed"]]
    {
        for rule in [["--allow-principal", "All"], ["--deny-principal", "Create"]] {
            stack(
                &[
                    &["kafka", "AclCommand", "--add", rule[0], "User:*", "--operation", rule[1]],
                    resource,
                ]
                .concat(),
            );
        }
    }
    let dead_letters = format!("--create --topic {}.dead-letters --partitions 1", job.name);
    job.start("run").exits(1, &["not permitted", &dead_letters]);
    let changelog =
        format!("--create --topic {0}.{0}.dedup-keys.changelog --partitions 4", job.name);
    job.start("run --set dead_letters.topic=NAME-letters")
        .exits(1, &[&changelog, "retention.ms=-1"]);
}

#[test]
fn produce_creates_the_topic_and_sends_lines_or_envelopes() {
    let job = Job::new(DISK);
    job.start("run").exits(1, &["does not exist"]);
    job.write("plain.jsonl", "{\"id\":1}\r\n\r\n{\"id\":2}");
    assert_eq!(job.report("produce --input plain.jsonl --partitions 2")["sent"], 2);
    let envelope = json!({ "partition": 1, "key": "k", "timestamp": 1_700_000_000_000u64, "headers": { "a": "b" }, "value_base64": "/w==" });
    job.write("envelopes.jsonl", &envelope.to_string());
    job.report("produce --input envelopes.jsonl --envelope");
    let mut messages = Topic::existing(&job.name).messages();
    messages.sort_by_key(|message| (message.partition(), message.offset()));
    let values: Vec<_> =
        messages.iter().map(|message| (message.partition(), message.payload().unwrap())).collect();
    assert_eq!(values, [(0, &b"{\"id\":1}"[..]), (0, b"{\"id\":2}"), (1, b"\xff")]);
    let last = &messages[2];
    assert_eq!(
        (last.key(), last.timestamp().to_millis(), &*header(last, "a")),
        (Some(&b"k"[..]), Some(1_700_000_000_000), "b")
    );
    assert_eq!(job.report("validate")["topics"][&job.name], 2);
}
