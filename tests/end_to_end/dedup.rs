//! Tests of the rules of dedup on real Kafka, with default settings: which copies are dropped, when
//! keys expire, and how scopes and replays behave. The simulation covers the races between workers.

use std::ops::Range;
use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde_json::{Value, json};

use crate::support::cassandra::{CASSANDRA, job_with_table};
use crate::support::kafka::Topic;
use crate::support::submitted::SHORT_SESSION;
use crate::support::{FileTree, HDFS, Job, json, under_load, wait_until};

const SECOND: i64 = 1000;
const MINUTE: i64 = 60 * SECOND;
const HOUR: i64 = 60 * MINUTE;
const DAY: i64 = 24 * HOUR;

fn now() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis() as i64
}

/// Returns a job that dedups by `id`, and its topic. `settings` are appended inside `[dedup]`.
fn job_and_topic(settings: &str, partitions: i32) -> (Job, Topic) {
    let job =
        Job::new(&format!("[files]\nurl = 'file://./lake'\n[dedup]\nkey = ['id']\n{settings}"));
    let topic = Topic::create_with(&job.name, partitions, &[("retention.ms", "-1")]);
    (job, topic)
}

fn written_files(job: &Job) -> FileTree {
    FileTree::read(&job.path("lake"))
}

/// What a record's Kafka key is. With the scope `auto`, only records without a key are compared
/// across partitions.
#[derive(Clone, Copy)]
enum KafkaKey {
    Id,
    None,
}

/// Sends each record with its timestamp.
fn send(topic: &Topic, partition: i32, key: KafkaKey, records: impl Iterator<Item = (i64, Value)>) {
    let records = records.map(|(time, value)| (time, value["id"].to_string(), value.to_string()));
    for records in Vec::from_iter(records).chunks(50_000) {
        topic.send_records(records.iter().map(|(time, id, value)| {
            let record = topic.record(partition, value.as_bytes()).timestamp(*time);
            match key {
                KafkaKey::Id => record.key(id.as_bytes()),
                KafkaKey::None => record,
            }
        }));
    }
}

fn ids_at(time: i64, ids: Range<i64>) -> impl Iterator<Item = (i64, Value)> {
    ids.map(move |id| (time, json!({ "id": id })))
}

/// Starts a worker, waits for an expiry pass of the key log `NAME.key_log`, calls `send`, and returns
/// the worker's report once it has no lag.
fn run_after_expiry(job: &Job, topic: &Topic, key_log: &str, send: impl FnOnce()) -> Value {
    let log_filter = ("RAINBAND_LOG", Path::new("rainband=info,rainband::dedup=debug"));
    let mut worker = job.start_with("run --json --set files.roll_age=1s", &[log_filter]);
    worker.await_log("reading");
    worker.await_log(&format!("finished an expiry pass of the key log {}.{key_log}", job.name));
    send();
    wait_until("the lag is zero", || topic.has_no_lag(&job.name));
    worker.terminate()
}

#[test]
fn a_backfill_after_a_record_of_today_is_written_whole() {
    let (job, topic) = job_and_topic("", 1);
    let days = (0..10).flat_map(|day| ids_at(now() - (20 - day) * DAY, 0..100));
    send(&topic, 0, KafkaKey::Id, ids_at(now(), 1000..1001).chain(days));
    assert_eq!(job.run_to_end()["duplicates"], 0);
    assert_eq!(written_files(&job).lines().len(), 1001);
}

#[test]
fn after_the_key_changes_no_old_entry_matches() {
    let (job, topic) = job_and_topic("", 1);
    topic.send_ids(0, 0..1000);
    job.run_to_end();
    topic
        .send(0, (0..1000).chain(0..10).map(|order| json!({ "id": 1000 + order, "order": order })));
    assert_eq!(job.report("run --until-end --set dedup.key=order")["duplicates"], 10);
    assert_eq!(written_files(&job).ids(), Vec::from_iter(0..2000));
}

#[test]
fn records_that_the_sink_rejected_land_when_they_are_sent_again_corrected() {
    for key in [KafkaKey::Id, KafkaKey::None] {
        let (job, topic) = job_and_topic("", 1);
        let with_time = |at| (0..100).map(move |id| (now(), json!({ "id": id, "at": at })));
        let times = ["yesterday", "2030-01-01T00:00:00Z", "2030-01-02T00:00:00Z"];
        send(&topic, 0, key, times.into_iter().flat_map(with_time));
        let summary = job.report("run --until-end --set files.time_field=at");
        assert_eq!([&summary["dead_letters"], &summary["duplicates"]], [100, 100]);
        let tree = written_files(&job);
        assert_eq!(tree.ids(), Vec::from_iter(0..100));
        assert!(tree.data().all(|(path, _)| path.contains("2030-01-01")));
    }
}

#[test]
fn repeats_are_dropped_after_over_a_million_keys_in_one_partition() {
    let (job, topic) = job_and_topic("", 1);
    send(&topic, 0, KafkaKey::Id, ids_at(now(), 0..1_001_000).chain(ids_at(now(), 0..1000)));
    let summary = job.run_to_end();
    assert_eq!([&summary["duplicates"], &summary["evicted_keys"]], [1000, 0]);
    assert_eq!(written_files(&job).lines().len(), 1_001_000);
}

#[test]
fn a_producer_without_keys_may_send_its_copies_to_any_partition() {
    let (job, topic) = job_and_topic("", 4);
    let mut rng = fastrand::Rng::with_seed(1);
    let partitions = Vec::from_iter((0..20_000).map(|_| rng.i32(0..4)));
    for partition in 0..4 {
        let own = (0..20_000).filter(|&index| partitions[index] == partition);
        topic.send(partition, own.map(|index| json!({ "id": index % 10_000 })));
    }
    for mut worker in [(); 2].map(|()| job.start("run --until-end --json")) {
        worker.report();
    }
    assert_eq!(written_files(&job).ids(), Vec::from_iter(0..10_000));
    assert_eq!(job.report("audit --deep")["topics"][0]["dropped"]["dedup"], 10_000);
}

#[test]
fn a_record_from_the_future_makes_no_key_expire() {
    for (start, ahead) in [(now(), 11 * MINUTE), (now() - DAY, 2 * HOUR)] {
        let (job, topic) = job_and_topic("window = '10m'", 1);
        // With this many records, the partition's time advances both before and after the record
        // from the future.
        let from_future = ids_at(start + ahead, 1500..1501);
        let records = ids_at(start, 0..1500).chain(from_future).chain(ids_at(start, 1501..2048));
        send(&topic, 0, KafkaKey::Id, records);
        job.run_to_end();
        let copies = || send(&topic, 0, KafkaKey::Id, ids_at(start + SECOND, 0..100));
        let key_log = format!("{}.dedup-keys.changelog:1", job.name);
        assert_eq!(run_after_expiry(&job, &topic, &key_log, copies)["duplicates"], 100);
        assert_eq!(written_files(&job).ids(), Vec::from_iter(0..2048));
    }
}

#[test]
fn a_days_backlog_has_its_copies_dropped_whichever_partition_is_read_first() {
    let (job, topic) = job_and_topic("scope = 'global'", 2);
    let start = now() - 2 * DAY;
    let send_ids = |partition: i32, ids: Range<i64>| {
        let time = |id| start + id * DAY / 100_000 + i64::from(partition) * SECOND;
        send(&topic, partition, KafkaKey::Id, ids.map(|id| (time(id), json!({ "id": id }))));
    };
    send_ids(0, 0..100_000);
    send_ids(1, 0..30_000);
    assert_eq!(job.run_to_end()["duplicates"], 30_000);
    // The first partition is committed 17 hours further than the second.
    let copies = || send_ids(1, 30_000..100_000);
    let report = run_after_expiry(&job, &topic, "dedup-global-keys.changelog:0", copies);
    assert_eq!(report["duplicates"], 70_000);
    assert!(written_files(&job).ids() == Vec::from_iter(0..100_000));
}

#[test]
fn replayed_dead_letters_are_checked_against_the_live_keys_and_add_their_own() {
    for has_worker in [false, true] {
        let (job, topic) = job_and_topic("[filter]\nkeep = 'record.amount > 0'", 2);
        let with_amount = |id| json!({ "id": id, "amount": 1 });
        topic.send_ids(0, 0..110);
        topic.send(1, (0..100).map(with_amount));
        assert_eq!(
            job.report("run --until-end --set dead_letters.max_share=100%")["dead_letters"],
            110
        );
        let worker = has_worker.then(|| {
            let mut worker = job.start("run --json --set files.roll_age=1s");
            worker.await_log("reading");
            worker
        });

        let replay = job.report("replay --dead-letters --set filter.keep=record.id>=0");
        assert_eq!(replay["jobs"][0]["written"]["files"], 10);
        topic.send(1, (100..111).map(with_amount));
        let summary = match worker {
            Some(worker) => {
                wait_until("the lag is zero", || topic.has_no_lag(&job.name));
                worker.terminate()
            }
            None => job.run_to_end(),
        };
        assert_eq!(summary["duplicates"], 10);
        assert_eq!(written_files(&job).ids(), Vec::from_iter(0..111));
        job.report("audit --deep");
    }
}

#[test]
fn keyed_messages_are_compared_within_their_partition_and_only_global_crosses_topics() {
    for (scope, written) in [("partition", 8), ("auto", 6), ("global", 2)] {
        let (job, first) = job_and_topic(&format!("scope = '{scope}'"), 2);
        for topic in [first, Topic::create(&format!("{}-b", job.name), 2)] {
            for partition in [0, 1, 0, 1] {
                send(&topic, partition, KafkaKey::Id, ids_at(now(), 1..2));
                send(&topic, partition, KafkaKey::None, ids_at(now(), 2..3));
            }
        }
        job.report("run --until-end --set kafka.topics=NAME,NAME-b");
        assert_eq!(written_files(&job).lines().len(), written, "{scope}");
    }
}

#[test]
fn markers_and_tombstones_work_with_dedup_across_partitions() {
    let files = "[files]\nurl = 'file://./lake'\npath = '{time:%F}'\nsuccess_after = '0s'";
    let job =
        job_with_table("id int PRIMARY KEY", &format!("on_tombstone = 'delete'\n[dedup]\n{files}"));
    let topic = Topic::create_with(&job.name, 2, &[("retention.ms", "-1")]);
    let first_of_2020 = 1_577_836_800_000;
    send(&topic, 0, KafkaKey::None, ids_at(first_of_2020, 1..3));
    send(&topic, 1, KafkaKey::None, ids_at(first_of_2020, 1..4));
    topic.send_records([topic.tombstone("1")]);
    let mut worker = job.start("run --json --set files.roll_age=1s");
    worker.await_log("2020-01-01 is complete");
    wait_until("the lag is zero", || topic.has_no_lag(&job.name));
    assert_eq!(worker.terminate()["duplicates"], 2);
    assert_eq!(written_files(&job).ids(), [1, 2, 3]);
    assert_eq!(CASSANDRA.rows(&job, "id"), [json!({ "id": 2 }), json!({ "id": 3 })]);
}

#[test]
fn dedup_across_partitions_is_exact_under_kills_and_can_be_audited_traced_and_repaired() {
    let seed = fastrand::u64(..);
    println!("seed {seed}");
    let mut rng = fastrand::Rng::with_seed(seed);
    let job =
        Job::new(&format!("[dedup]\n{HDFS}roll_age = '1s'\nprovenance = true\n{SHORT_SESSION}"));
    let topic = Topic::create(&job.name, 3);
    topic.send(0, [r#"{"id":-1}"#, r#"{"id":-1}"#, "{}"]);
    let send = |round: i64| {
        (0..3).for_each(|partition| topic.send_ids(partition, round * 20..round * 20 + 20))
    };
    let mut workers = [(); 2].map(|()| job.start("run --json"));
    let rounds = under_load(Duration::from_millis(100), send, || {
        for kill in 0..4 {
            workers.iter_mut().for_each(|worker| worker.await_log("reading"));
            std::thread::sleep(Duration::from_millis(rng.u64(..2500)));
            workers[kill % 2] = job.start("run --json");
        }
    });
    drop(workers);
    topic.send_ids(2, rounds * 20..rounds * 20 + 500);
    for mut worker in [(); 2].map(|()| job.start("run --until-end --json")) {
        worker.report();
    }

    let tree = job.hdfs();
    let ids = Vec::from_iter(-1..rounds * 20 + 500);
    assert!(tree.ids() == ids, "{} lines for {rounds} rounds", tree.lines().len());
    tree.assert_in_offset_order(3);
    assert_eq!(job.report("audit --deep")["topics"][0]["dropped"]["dedup"], rounds * 40 + 1);
    assert!(job.text("trace NAME:0:0").contains("`files` has it in line"));
    assert!(job.text("trace NAME:0:1").contains("`dedup` dropped it"));
    assert_eq!(job.report("dead-letters")["groups"][0]["error"], "the dedup key `id` is missing");

    let root = format!("/tests/{0}/{0}", job.name);
    crate::support::stack(&["hdfs", "-rm", "-r", &root]);
    job.report("replay --missing --execute");
    let sorted_lines = |tree: &FileTree| {
        let mut lines = Vec::from_iter(tree.lines().into_iter().map(json));
        lines.sort_by_key(|line| line["id"].as_i64());
        lines
    };
    assert!(sorted_lines(&job.hdfs()) == sorted_lines(&tree), "the rebuilt files differ");
}

#[test]
fn local_mode_goes_across_partitions_and_validate_names_the_key_log() {
    let job = Job::new("[dedup]\nscope = 'global'\n[files]\nurl = 'file://./lake'");
    let lines = [(0, 1), (1, 1), (1, 2)]
        .map(|(partition, id)| json!({ "partition": partition, "value": { "id": id } }));
    let report = job.local("--envelope", &lines);
    assert_eq!(
        [&report["read"], &report["duplicates"], &report["written"]],
        [&json!(3), &json!(1), &json!({ "files": 2 })]
    );
    let text = job.text("validate --offline");
    assert!(text.contains("NAME.dedup-global-keys.changelog"), "{text}");
}
