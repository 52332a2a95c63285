//! Tests of `_SUCCESS` markers, which a time folder gets once every partition has passed its
//! period. These tests use real servers; the simulation covers the races between workers.

use rdkafka::producer::Producer;
use serde_json::json;

use crate::support::kafka::{TIMEOUT, Topic, client};
use crate::support::{FileTree, HDFS, Job, Process, get, json, wait_until};

/// A file sink on the local disk with a folder for each day.
const DAYS: &str = "[files]\nurl = 'file://./data'\npath = '{time:%F}'\ntime_field = 'at'\nsuccess_after = '0s'\nroll_age = '1s'\n";

/// Returns the folders that have a `_SUCCESS`.
fn marked(tree: &FileTree) -> Vec<&str> {
    tree.0.keys().filter_map(|path| path.strip_suffix("/_SUCCESS")).collect()
}

fn click(id: i64, day: &str) -> String {
    json!({ "id": id, "at": format!("{day}T12:00:00Z"), "k": id % 2 }).to_string()
}

/// Waits until the worker has stopped a partition, and has then had a full chance to write `_SUCCESS`
/// for the records of `partition`, which still runs.
///
/// A roll ends by marking the complete folders, and the rolls of a topic never overlap. So once the
/// second of two more commits is in the consumer group, the roll of the first has done its marking.
/// Tombstones cause those commits without adding a line to any file.
fn await_marking_round(job: &Job, worker: &mut Process, topic: &Topic, partition: i32) {
    let address = worker.http();
    wait_until("a partition has stopped", || {
        let status = json(&get(&address, "/status").1);
        let mut partitions = status["partitions"].as_array().into_iter().flatten();
        partitions.any(|partition| partition["stopped"].is_string())
    });

    let index = partition as usize;
    for _ in 0..2 {
        topic.send_records([topic.tombstone("k").partition(partition)]);
        let (_, end) = topic.watermarks()[index];
        wait_until("the tombstone is committed", || topic.committed(&job.name)[index] == end);
    }
}

#[test]
fn a_folder_is_marked_when_all_partitions_have_passed_it_and_late_records_are_counted() {
    let job = Job::new(&format!(
        "properties = {{ 'session.timeout.ms' = 3000 }}\n[worker]\nhttp = '127.0.0.1:0'\n{HDFS}\
         path = '{{time:%F}}/k={{field:k}}'\ntime_field = 'at'\nsuccess_after = '1h'\nroll_age = '1s'"
    ));
    let topic = Topic::create(&job.name, 3);
    // Retention has removed the committed offset of partition 0, so that partition stops. Partition
    // 2 stays empty.
    topic.commit(&job.name, &[0, 0, 0]);
    topic.send(0, [click(9, "2020-01-01"), click(0, "2020-01-01")]);
    topic.delete_records_below(1);
    topic.send(1, [click(1, "2020-01-01"), click(2, "2020-01-02"), click(3, "2200-01-01")]);
    let mut worker = job.start("run");
    wait_until("partition 1 is published", || topic.committed(&job.name)[1] == 3);
    await_marking_round(&job, &mut worker, &topic, 1);
    drop(worker);
    assert_eq!(marked(&job.hdfs()), [""; 0]);

    let mut worker = job.start("run --json --set kafka.on_gap=record");
    worker.await_log("2020-01-02 is complete");
    topic.send(2, [click(4, "2020-01-01"), click(5, "2200-01-01")]);
    let address = worker.http();
    let is_counted =
        |line: &str| line.starts_with("rainband_late_records_total") && line.ends_with(" 1");
    wait_until("the late record is counted", || {
        get(&address, "/metrics").1.lines().any(is_counted)
    });
    wait_until("the lag is zero", || topic.has_no_lag(&job.name));
    assert_eq!(worker.terminate()["late_records"], 1);
    let tree = job.hdfs();
    assert_eq!(
        (marked(&tree), tree.ids()),
        (vec!["2020-01-01", "2020-01-02"], Vec::from_iter(0..6))
    );
    assert_eq!(tree.folders()[&4], "2020-01-01/k=0");
    assert_eq!(job.report("audit --deep")["topics"][0]["late_records"], 1);
    job.report("replay --offsets NAME:1:0-1 --into file://./again");
    assert_eq!(marked(&FileTree::read(&job.path("again"))), [""; 0]);
}

#[test]
fn a_folder_that_topics_share_waits_for_all_of_them() {
    let job = Job::new(&format!("pattern = 'NAME-.'\n{DAYS}"));
    let [first, second] = ["a", "b"].map(|end| Topic::create(&format!("{}-{end}", job.name), 1));
    first.send(0, [click(0, "2020-01-01")]);
    second.commit(&job.name, &[0]);
    second.send(0, [click(9, "2020-01-01"), click(1, "2020-01-01")]);
    second.delete_records_below(1);
    let mut worker = job.start("run --set worker.http=0");
    wait_until("the first topic is published", || first.has_no_lag(&job.name));
    await_marking_round(&job, &mut worker, &first, 0);
    drop(worker);
    assert_eq!(marked(&FileTree::read(&job.path("data"))), [""; 0]);
    job.report("run --until-end --set kafka.on_gap=record");
    let tree = FileTree::read(&job.path("data"));
    assert_eq!((marked(&tree), tree.ids()), (vec!["2020-01-01"], vec![0, 1]));
}

#[test]
fn an_open_transaction_holds_a_folder_back() {
    let job = Job::new(DAYS);
    let mut topic = Topic::create(&job.name, 1);
    topic.send(0, [click(0, "2020-01-01")]);
    topic.producer = client(&[("transactional.id", &job.name)]);
    topic.producer.init_transactions(TIMEOUT).unwrap();
    topic.producer.begin_transaction().unwrap();
    topic.send(0, [click(1, "2020-01-01")]);
    job.run_to_end();
    assert_eq!(marked(&FileTree::read(&job.path("data"))), [""; 0]);
    topic.producer.commit_transaction(TIMEOUT).unwrap();
    job.start("run").await_log("2020-01-01 is complete");
    assert_eq!(FileTree::read(&job.path("data")).ids(), [0, 1]);
}

#[test]
fn a_wrong_time_or_another_sink_completes_no_folder_of_a_backlog() {
    let job = Job::new(&format!(
        "{}name = 'rare'\nroll_size = '1KiB'\nwhen = 'record.id % 500 < 50'\n\
         [[files]]\nname = 'raw'\nurl = 'file://./data'\npath = 'raw/{{time:%F}}'\nsuccess_after = '0s'\nroll_size = '1KiB'\n\
         [worker]\nmemory = '16MiB'",
        DAYS.replace("[files]", "[[files]]")
    ));
    let day = |id| {
        if id == 3 {
            "2200-01-01"
        } else if id < 10_000 {
            "2020-01-01"
        } else {
            "2020-01-02"
        }
    };
    let report = job.local("", &Vec::from_iter((0..20_000).map(|id| click(id, day(id)))));
    assert!(report["late_records"] == 0 && report["files"].as_u64() > Some(10), "{report}");
    assert_eq!(marked(&FileTree::read(&job.path("out/files"))), ["2020-01-01", "2020-01-02"]);
    job.start("validate --offline --set files.raw.path={time:%Y-%m-%d}/x")
        .exits(2, &["may write into folders that"]);
}
