//! Tests that each Cassandra row ends with its newest value, through kills, schema changes, wrong
//! timestamps, replays and seeks.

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
    // The open file delays the commit for an hour, so after the kill every record is written a
    // second time.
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
fn a_column_that_is_added_while_the_worker_runs_is_filled() {
    let job = job_with_table("id int PRIMARY KEY", "");
    let topic = Topic::create(&job.name, 1);
    let row = |id: i64| json!({ "id": id, "hue": "red" });
    topic.send(0, [row(0)]);
    let _worker = job.start("run");
    wait_until("the lag is zero", || topic.has_no_lag(&job.name));

    CASSANDRA.execute(&job, "ALTER TABLE NAME ADD hue text");
    // Gives the sink time to learn of the new column.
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
        // All records share one millisecond, so the newer write is only a microsecond after the
        // last old write.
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

#[test]
fn a_replay_deletes_what_a_field_that_is_now_dropped_has_written() {
    let job = job_with_table("id int PRIMARY KEY, card text, pins list<int>", "");
    let topic = Topic::create(&job.name, 1);
    let row = |id: i64| json!({ "id": id, "card": "4111", "pins": [1, 2] });
    topic.send(0, [row(0), row(1), json!({ "id": 2 })]);
    job.run_to_end();
    CASSANDRA.execute(&job, "UPDATE NAME SET card = 'newer' WHERE id = 1");
    CASSANDRA.execute(&job, "UPDATE NAME USING TIMESTAMP 1 SET card = 'not ours' WHERE id = 2");

    job.report("replay --offsets NAME:0:0-2 --set shape.drop=card,pins");
    let left = |id: i64, card: Option<&str>| json!({ "id": id, "card": card, "pins": null });
    assert_eq!(
        CASSANDRA.rows(&job, "*"),
        [left(0, None), left(1, Some("newer")), left(2, Some("not ours"))]
    );
}

#[test]
fn after_a_seek_back_rows_are_replaced_and_later_ones_still_win() {
    for files in ["", HDFS] {
        let job = job_with_table("id int PRIMARY KEY, card text", files);
        let topic = Topic::create(&job.name, 1);
        let row = |id: i64, card: &str| json!({ "id": id, "card": card });
        let then = jiff::Timestamp::now().as_millisecond() - 10 * MINUTE_MS;
        send_at(&topic, 0, then + 5000, row(0, "first"));
        send_at(&topic, 0, then, row(1, "4111"));
        job.run_to_end();

        job.report("seek --to 1 --execute");
        send_at(&topic, 0, then + 1000, row(0, "second"));
        job.report("run --until-end --set shape.mask=card");
        let rows = CASSANDRA.rows(&job, "id, card");
        assert_eq!(rows, [0, 1].map(|id| json!({ "id": id, "card": "***" })));
    }
}

#[test]
fn a_replay_writes_no_copy_that_dedup_dropped() {
    for files in ["", HDFS] {
        let job =
            job_with_table("id int PRIMARY KEY, hue text, card text", &format!("[dedup]\n{files}"));
        let row = |hue: &str, card: &str| json!({ "id": 1, "hue": hue, "card": card });
        Topic::create(&job.name, 1).send(0, [row("kept", "4111"), row("copy", "4111")]);
        job.run_to_end();
        let replay = |offsets: &str| {
            job.start(&format!(
                "replay --offsets NAME:0:{offsets} --sink cassandra --set shape.mask=card"
            ))
        };
        match files {
            "" => replay("1-1").exits(1, &["--dedup-anew"]),
            _ => replay("1-1").exits(0, &[]),
        }
        replay("0-1").exits(0, &[]);
        assert_eq!(CASSANDRA.rows(&job, "*"), [row("kept", "***")]);
    }
}
