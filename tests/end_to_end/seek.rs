//! Tests of `seek`, which moves a topology's committed offsets: to an offset, to a time, or to
//! where another consumer group or Kafka Connect has stopped.

use serde_json::json;

use crate::support::cassandra::{CASSANDRA, job_with_table};
use crate::support::kafka::Topic;
use crate::support::{FileTree, HDFS, Job, stack, wait_until};

const DISK: &str = "[files]\nurl = 'file://./data'\nroll_age = '200ms'\n";

#[test]
fn a_seek_is_previewed_then_recorded_and_a_running_worker_follows_it() {
    let job = Job::new(DISK);
    let topic = Topic::create(&job.name, 2);
    let values = Vec::from_iter((0..10).map(|id| json!({ "id": id }).to_string()));
    topic.send_records((0..).zip(&values).map(|(hour, value)| {
        topic.record(0, value.as_bytes()).timestamp(1_773_014_400_000 + hour * 3_600_000)
    }));
    let ids = || FileTree::read(&job.path("data")).ids();
    job.report("seek --to 2026-03-09T06:30:00Z --execute");
    let mut worker = job.start("run --json");
    worker.await_log("reading");
    wait_until("the lag is zero", || topic.has_no_lag(&job.name));
    assert_eq!(ids(), [7, 8, 9]);

    let preview = job.text("seek --to 8 --partition 0");
    assert!(
        preview.contains("10    8   repeats 2 offsets") && preview.contains("add --execute"),
        "{preview}"
    );
    job.report("seek --to 9 --partition 0 --reason drill --execute");
    worker.await_log("a seek has moved partition 0");
    wait_until("it has read on", || ids() == [7, 8, 9, 9]);
    worker.terminate();
    let audit = job.text("audit");
    assert!(
        audit.contains("NAME:0: a seek went back over offset 9, ") && audit.contains(": drill)"),
        "{audit}"
    );
    assert!(job.text("trace NAME:0:2").contains("before the offset at which the topology began"));
    job.start("seek --to 8 --execute").exits(1, &[":1 cannot go to offset 8"]);
    job.start("seek --to soon").exits(2, &["write earliest, latest"]);
}

#[test]
fn a_seek_takes_over_from_another_group_once_that_has_stopped() {
    let job = Job::new(DISK);
    let topic = Topic::create(&job.name, 2);
    topic.send_ids(0, 0..10);
    job.start("seek --from-group NAME-old").exits(1, &["has no offsets for"]);
    for protocol in ["classic", "consumer"] {
        let other = format!(
            "run --json --set name=NAME-old --set files.url=file://./old --set kafka.properties.group.protocol={protocol}"
        );
        let mut old = job.start(&other);
        old.await_log("reading");
        wait_until("the lag is zero", || topic.has_no_lag(&format!("{}-old", job.name)));
        job.start("seek --from-group NAME-old --execute").exits(1, &["has 1 member"]);
        old.terminate();
    }
    topic.send_ids(0, 10..15);
    topic.send_ids(1, 15..20);
    job.report("seek --from-group NAME-old --execute");
    job.report("run --until-end --set kafka.start=latest");
    assert_eq!(FileTree::read(&job.path("data")).ids(), Vec::from_iter(10..20));
}

#[test]
fn a_seek_takes_over_from_the_files_of_kafka_connect() {
    let job = Job::new(HDFS);
    let topic = Topic::create(&job.name, 3);
    (0..3).for_each(|partition| {
        topic.send_ids(partition, (partition * 100).into()..(partition * 100 + 20).into())
    });
    let names = [
        "NAME/day=1/NAME+0+0000000000+0000000016.avro",
        "NAME/day=2/hour=3/NAME+0+0000000003+0000000009.avro",
        "NAME/partition=1/NAME+1+0000000000+0000000018.snappy.parquet",
        "NAME/partition=2/_SUCCESS",
        "NAME-2/NAME-2+2+0000000000+0000000005.avro",
        "+tmp/NAME/day=2/4f9c_tmp.avro",
    ];
    for name in names.map(|name| job.path("topics").join(name.replace("NAME", &job.name))) {
        std::fs::create_dir_all(name.parent().unwrap())
            .and_then(|()| std::fs::write(name, ""))
            .unwrap();
    }
    job.start("seek --from-connect-dir file://./topics/NAME")
        .exits(1, &["has not committed +tmp/"]);
    std::fs::remove_file(job.path("topics").join(names[5].replace("NAME", &job.name))).unwrap();
    stack(&[
        "hdfs",
        "-put",
        job.path("topics").to_str().unwrap(),
        &format!("/{}-topics", job.name),
    ]);
    job.report("seek --from-connect-dir hdfs://127.0.0.1:8020/NAME-topics --execute");
    job.run_to_end();
    assert_eq!(job.hdfs().ids(), Vec::from_iter((17..20).chain(119..120).chain(200..220)));
}

#[test]
fn without_a_ledger_a_seek_waits_for_the_workers_to_stop() {
    let job = job_with_table("id int PRIMARY KEY", "");
    let topic = Topic::create(&job.name, 1);
    let mut worker = job.start("run --json");
    worker.await_log("reading");
    job.start("seek --to latest --execute").exits(1, &["the consumer group has 1 member"]);
    worker.terminate();
    topic.send_ids(0, 0..5);
    job.report("seek --to 3 --execute");
    job.run_to_end();
    assert_eq!(CASSANDRA.rows(&job, "id"), [json!({ "id": 3 }), json!({ "id": 4 })]);
}
