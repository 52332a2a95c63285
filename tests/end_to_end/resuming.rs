//! Tests of where a topology resumes after its consumer group, its name, its folder or its topic's
//! id has changed. It must either go on without loss or duplicates, or stop and name the fix.

use std::fs;

use rdkafka::Message;
use serde_json::json;

use crate::support::kafka::{Topic, delete_group, header, read_dead_letters};
use crate::support::{FileTree, HDFS, Job, json, wait_until};

const ON_DISK: &str = "[files]\nurl = 'file://./data'\n";

/// Returns the sorted ids of the messages in a sink's topic.
fn sent_ids(topic: &Topic) -> Vec<i64> {
    let id = |value| json(str::from_utf8(value).unwrap())["id"].as_i64().unwrap();
    let messages = topic.messages();
    let mut ids = Vec::from_iter(messages.iter().map(|message| id(message.payload().unwrap())));
    ids.sort();
    ids
}

#[test]
fn without_a_file_sink_offsets_and_state_outlive_the_consumer_group() {
    for start in ["earliest", "latest"] {
        let job = Job::new(&format!(
            "start = '{start}'\n[dedup]\nscope = 'partition'\n[kafka_out]\ntopic = 'NAME-out'"
        ));
        let topic = Topic::create(&job.name, 2);
        let out = Topic::create(&format!("{}-out", job.name), 1);
        job.run_to_end();
        topic.send_ids(0, 0..1000);
        job.run_to_end();

        delete_group(&job.name);
        topic.send_ids(0, 990..1500);
        topic.send_ids(1, 1500..2000);
        assert_eq!(job.run_to_end()["duplicates"], 10);
        assert_eq!(sent_ids(&out), Vec::from_iter(0..2000));
    }
}

#[test]
fn a_second_job_of_one_name_is_refused_and_an_update_is_not() {
    let job = Job::new("[kafka_out]\ntopic = 'NAME-a'\npartitions = 1");
    let topic = Topic::create(&job.name, 4);
    let mut first = job.start("run --json");
    first.await_log("reading");
    let copied = "--set kafka_out.topic=NAME-b";
    for command in ["run", "validate"] {
        job.start(&format!("{command} {copied}")).exits(1, &["belongs to a job", "another `name`"]);
    }
    job.start(&format!("adopt --execute {copied}")).exits(1, &["Stop all workers first"]);
    (0..4).for_each(|p| topic.send_ids(p as i32, p * 2500..(p + 1) * 2500));
    wait_until("the lag is zero", || topic.has_no_lag(&job.name));
    assert_eq!(first.terminate()["read"], 10_000);

    topic.send_ids(0, 10_000..10_001);
    job.report("run --until-end --set files.url=file://./data");
    assert_eq!(FileTree::read(&job.path("data")).ids(), [10_000]);

    topic.send_ids(0, 10_001..10_002);
    job.report(&format!("adopt --execute {copied}"));
    job.report(&format!("run --until-end {copied}"));
    let out = |suffix| sent_ids(&Topic::existing(&format!("{}-{suffix}", job.name)));
    assert_eq!((out("a"), out("b")), (Vec::from_iter(0..10_001), vec![10_001]));
}

#[test]
fn a_changed_url_or_an_emptied_folder_stops_the_worker_until_either_form_of_adopt() {
    let cases = [
        ("moved", "", 1000),
        ("moved", "--start-again", 0),
        ("data", "", 1000),
        ("data", "--start-again", 0),
    ];
    for (folder, way, first_id) in cases {
        let job = Job::new(ON_DISK);
        let topic = Topic::create(&job.name, 1);
        topic.send_ids(0, 0..1000);
        job.run_to_end();
        if folder == "data" {
            fs::remove_dir_all(job.path("data")).unwrap();
        }
        topic.send_ids(0, 1000..1100);

        let url = format!("--set files.url=file://./{folder}");
        let run = format!("run --until-end {url}");
        assert!(job.text(&format!("adopt {way} {url}")).contains("add --execute"));
        job.start(&run).exits(1, &["`adopt --execute`", "`adopt --start-again --execute`"]);
        job.failure(&format!("audit {url}"));
        job.report(&format!("adopt {way} {url} --execute"));
        job.report(&run);
        assert_eq!(FileTree::read(&job.path(folder)).ids(), Vec::from_iter(first_id..1100));
        job.report(&format!("audit --deep {url}"));
    }
}

#[test]
fn a_renamed_job_is_refused_until_it_takes_over_the_old_ledger() {
    let job = Job::new(&format!("[dedup]\n{HDFS}"));
    let topic = Topic::create(&job.name, 1);
    topic.send_ids(0, 0..1000);
    job.run_to_end();
    topic.send_ids(0, 990..1100);

    let advice = format!("renamed_from = \"{}\"", job.name);
    job.start("run --until-end --set name=NAME-new").exits(1, &[&advice]);
    let renamed = "--set name=NAME-new --set renamed_from=NAME";
    job.report(&format!("run --until-end {renamed}"));
    assert_eq!(job.hdfs().ids(), Vec::from_iter(0..1100));
    job.report(&format!("audit --deep {renamed}"));
}

/// Kafka 2.7 has no topic ids, but the test broker does. So the test itself writes the ledger entry
/// and the offset that a worker on Kafka 2.7 would have stored.
#[test]
fn a_topic_id_of_zeros_is_unknown_and_the_first_real_one_is_adopted() {
    let job = Job::new(ON_DISK);
    let topic = Topic::create(&job.name, 1);
    topic.send_ids(0, 0..1000);
    let zeros = "0".repeat(32);
    let checkpoint = json!({ "changelog": null, "write_timestamp": 0, "seeks": 0 });
    let starts = json!({ "0": { "offset": 400, "checkpoint": checkpoint } });
    let claim = json!({ "writer": "w", "topic_id": zeros, "partitions": [0], "starts": starts });
    let entry = json!({ "version": 1, "number": 1, "token": "t", "written_ms": 0, "body": { "claim": claim } });
    fs::create_dir_all(job.path(&format!("data/_ledger/{0}/{0}", job.name))).unwrap();
    job.write(&format!("data/_ledger/{0}/{0}/{1:020}.json", job.name, 1), &format!("{entry}\n"));
    let mark = json!({ "rainband": 1, "topology": job.name, "topic_id": zeros, "first_partitions": 1, "checkpoint": checkpoint });
    topic.commit_with_metadata(&job.name, [(400, mark.to_string())].into_iter());

    job.run_to_end();
    assert_eq!(FileTree::read(&job.path("data")).ids(), Vec::from_iter(400..1000));
    job.report("audit --deep");
    topic.delete();
    Topic::create(&job.name, 1).send_ids(0, 0..2000);
    job.start("run --until-end").exits(1, &["deleted and recreated"]);
}

#[test]
fn a_record_too_large_for_the_dead_letter_topic_gets_a_dead_letter_that_points_to_it() {
    let job = Job::new(ON_DISK);
    let topic = Topic::create(&job.name, 1);
    Topic::create_with(&format!("{}.dead-letters", job.name), 1, &[("max.message.bytes", "5000")]);
    let noise = String::from_iter(std::iter::repeat_with(fastrand::alphabetic).take(50_000));
    topic.send(0, [r#"{"id":0}"#, &noise, "small", r#"{"id":1}"#]);
    assert_eq!(job.run_to_end()["dead_letters"], 2);
    assert_eq!(FileTree::read(&job.path("data")).ids(), [0, 1]);

    let dead_letters = read_dead_letters(&job.name);
    assert_eq!(
        (dead_letters[&1].payload(), dead_letters[&2].payload()),
        (None, Some(&b"small"[..]))
    );
    let pointer = ["version", "topic", "omitted_bytes"]
        .map(|name| header(&dead_letters[&1], &format!("rainband.{name}")));
    assert_eq!(pointer, ["2", &job.name, "50000"]);
    job.report("replay --dead-letters --set parse.format=text");
    let expected = json!({ "value": noise }).to_string();
    assert!(FileTree::read(&job.path("data")).lines().contains(&&*expected));
}

#[test]
fn another_path_is_refused_beside_running_workers_and_is_an_update_after_them() {
    let job = Job::new(&format!("{ON_DISK}path = 'a'"));
    let topic = Topic::create(&job.name, 2);
    let mut first = job.start("run --json");
    first.await_log("reading");
    job.start("run --set files.path=b").exits(1, &["another `files.path`"]);
    first.terminate();
    topic.send_ids(0, 0..1);
    job.report("run --until-end --set files.path=b");
    assert_eq!(FileTree::read(&job.path("data")).folders()[&0], "b");
}

#[test]
fn a_seek_holds_for_a_job_that_has_just_got_its_first_file_sink() {
    let job = Job::new("[kafka_out]\ntopic = 'NAME-out'\npartitions = 1");
    Topic::create(&job.name, 1).send_ids(0, 0..10);
    job.report("seek --to 2 --execute");
    job.run_to_end();
    let files = "--set files.url=file://./data";
    assert_eq!(
        job.report(&format!("seek --to earliest --execute {files}"))["moves"][0]["from"],
        10
    );
    job.report(&format!("run --until-end {files}"));
    assert_eq!(FileTree::read(&job.path("data")).ids(), Vec::from_iter(0..10));
    job.report(&format!("audit {files}"));
}

#[test]
fn after_the_topic_and_the_folder_are_both_recreated_the_advised_commands_recover() {
    for (folder, commands) in [
        ("data", &["seek --to earliest"][..]),
        ("moved", &["adopt", "seek --to earliest"]),
        ("moved", &["adopt --start-again"]),
    ] {
        let job = Job::new(ON_DISK);
        let topic = Topic::create(&job.name, 1);
        topic.send_ids(0, 0..10);
        job.run_to_end();
        topic.delete();
        fs::remove_dir_all(job.path("data")).unwrap();
        Topic::create(&job.name, 1).send_ids(0, 100..105);

        let url = format!("--set files.url=file://./{folder}");
        for command in commands {
            let advice = command.split(' ').next().unwrap();
            job.start(&format!("run --until-end {url}")).exits(1, &[&format!("run `{advice} ")]);
            job.report(&format!("{command} --execute {url}"));
        }
        job.report(&format!("run --until-end {url}"));
        assert_eq!(FileTree::read(&job.path(folder)).ids(), Vec::from_iter(100..105));
    }
}

#[test]
fn returning_to_an_earlier_consumer_group_does_not_rewind_the_topology() {
    let job = Job::new("[kafka_out]\ntopic = 'NAME-out'\npartitions = 1");
    let topic = Topic::create(&job.name, 1);
    for (id, flags) in (0..).zip(["", "--set kafka.group=NAME-b", ""]) {
        topic.send_ids(0, id..id + 1);
        job.report(&format!("run --until-end {flags}"));
    }
    assert_eq!(sent_ids(&Topic::existing(&format!("{}-out", job.name))), [0, 1, 2]);
    job.start("run --set name=NAME-c --set renamed_from=NAME-d").exits(1, &["very first name"]);
}

#[test]
fn moving_a_second_file_sink_stops_the_worker_and_open_dead_letters_outlive_an_adopt() {
    let sink = |name: &str| format!("[[files]]\nname = '{name}'\nurl = 'file://./{name}'\n");
    let job = Job::new(&format!("{}ledger = true\n{}", sink("a"), sink("b")));
    Topic::create(&job.name, 1).send(0, [r#"{"id":0}"#, "text"]);
    job.run_to_end();
    let moved = "--set files.b.url=file://./b2";
    job.start(&format!("run {moved}")).exits(1, &["`url` has changed"]);
    job.start(&format!("adopt --start-again --execute {moved}")).exits(1, &["records twice"]);

    let moved = format!("{moved} --set files.a.url=file://./a2");
    job.report(&format!("adopt --execute {moved}"));
    job.report(&format!("replay --dead-letters --set parse.format=text {moved}"));
    assert_eq!(FileTree::read(&job.path("b2")).lines(), [r#"{"value":"text"}"#]);
    job.report(&format!("audit --deep {moved}"));
}
