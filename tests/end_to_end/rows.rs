//! Cassandra rows through kills, schema changes, wrong clocks and replays.

use std::time::Duration;

use serde_json::json;

use crate::support::cassandra::{CASSANDRA, job_with_table};
use crate::support::kafka::Topic;
use crate::support::{HDFS, wait_until};

const MINUTE_MS: i64 = 60_000;

fn send_at(topic: &Topic, partition: i32, time_ms: i64, value: serde_json::Value) {
    topic.send_records([topic.record(partition, value.to_string().as_bytes()).timestamp(time_ms)]);
}

#[test]
fn lists_are_right_after_a_kill() {
    // The file's roll holds the commit back, so every record is written a second time.
    let settings =
        format!("{HDFS}roll_age = '1h'\n[kafka.properties]\n'group.instance.id' = 'one'");
    let job = job_with_table("id int PRIMARY KEY, tags list<text>, n list<int>", &settings);
    let row = |id: i64| json!({ "id": id, "tags": ["b", id.to_string(), "b"], "n": [id] });
    let topic = Topic::create(&job.name, 1);
    topic.send(0, [json!({ "id": 0, "tags": ["old"], "n": [9, 9] })]);
    topic.send(0, (0..5000).map(row));
    let mut worker = job.start("run");
    worker.await_log("reading");
    wait_until("all rows are there", || CASSANDRA.rows(&job, "id").len() == 5000);
    drop(worker);

    assert_eq!(job.run_to_end()["read"], 5001);
    assert!(CASSANDRA.rows(&job, "*") == Vec::from_iter((0..5000).map(row)));
}

#[test]
fn a_column_that_is_added_while_it_runs_is_filled() {
    let job = job_with_table("id int PRIMARY KEY", "");
    let topic = Topic::create(&job.name, 1);
    let row = |id: i64| json!({ "id": id, "hue": "red" });
    topic.send(0, [row(0)]);
    let _worker = job.start("run");
    wait_until("the lag is zero", || topic.has_no_lag(&job.name));

    CASSANDRA.execute(&job, "ALTER TABLE NAME ADD hue text");
    std::thread::sleep(Duration::from_secs(2));
    topic.send(0, (0..1000).map(row));
    wait_until("the lag is zero", || topic.has_no_lag(&job.name));
    assert!(CASSANDRA.rows(&job, "*") == Vec::from_iter((0..1000).map(row)));
}

#[test]
fn a_record_from_the_future_makes_no_row_beat_a_newer_one_or_a_delete() {
    // In the second case the clock has passed the wrong timestamp before any worker reads it.
    for age in [MINUTE_MS, 120 * MINUTE_MS] {
        let job = job_with_table("id int PRIMARY KEY, hue text", "");
        let topic = Topic::create(&job.name, 2);
        let then = jiff::Timestamp::now().as_millisecond() - age;
        let hue = |id: i64, hue: &str| json!({ "id": id, "hue": hue });
        send_at(&topic, 0, then, hue(0, "first"));
        send_at(&topic, 0, then + 50 * MINUTE_MS, hue(0, "ahead"));
        for id in 1..4 {
            send_at(&topic, 0, then + id, hue(id, "old"));
        }
        send_at(&topic, 0, then + 50 * MINUTE_MS, hue(4, "ahead"));
        for _ in 0..3 {
            send_at(&topic, 0, then + 10, hue(4, "last"));
        }
        send_at(&topic, 1, then + 1000, hue(1, "newer"));
        job.run_to_end();

        CASSANDRA.execute(&job, "DELETE FROM NAME WHERE id = 2");
        let rows = [hue(0, "ahead"), hue(1, "newer"), hue(3, "old"), hue(4, "last")];
        assert_eq!(CASSANDRA.rows(&job, "*"), rows);
    }
}

#[test]
fn a_replay_replaces_what_its_records_wrote_and_nothing_newer() {
    for files in ["", HDFS] {
        let job = job_with_table("id int PRIMARY KEY, card text", files);
        let topic = Topic::create(&job.name, 1);
        let row = |id: i64, card: &str| json!({ "id": id, "card": card });
        // All in one millisecond, so the newer write is only a microsecond ahead of the last old one.
        let records = (0..100).map(|id| row(id, "4111")).chain([row(99, "newer"), row(0, "newer")]);
        let values = Vec::from_iter(records.map(|record| record.to_string()));
        let time = jiff::Timestamp::now().as_millisecond() - MINUTE_MS;
        topic.send_records(
            values.iter().map(|value| topic.record(0, value.as_bytes()).timestamp(time)),
        );
        job.run_to_end();
        CASSANDRA.execute(&job, "DELETE FROM NAME WHERE id = 50");

        let replay = "replay --offsets NAME:0:0-99 --sink cassandra";
        for (flags, card) in
            [("--set shape.mask=card", "***"), ("", "4111"), ("--set shape.mask=card", "***")]
        {
            job.report(&format!("{replay} {flags}"));
            let expected = (0..100)
                .filter(|&id| id != 50)
                .map(|id| row(id, if id % 99 == 0 { "newer" } else { card }));
            assert_eq!(CASSANDRA.rows(&job, "*"), Vec::from_iter(expected));
        }
        send_at(&topic, 0, time + 1000, row(1, "live"));
        job.run_to_end();
        assert_eq!(CASSANDRA.rows(&job, "*")[1], row(1, "live"));
    }
}
