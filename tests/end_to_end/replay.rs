//! Tests of `replay`, which processes committed records again: a range of offsets or times, the
//! records of missing files, or dead letters.

use serde_json::{Value, json};

use crate::support::cassandra::{CASSANDRA, job_with_table};
use crate::support::kafka::Topic;
use crate::support::{FileTree, HDFS, Job, json, stack, wait_until};

const NOON_MS: i64 = 1_773_057_600_000;

/// Sends each value with its timestamp in milliseconds.
fn send_at(topic: &Topic, partition: i32, records: impl IntoIterator<Item = (i64, Value)>) {
    let records =
        Vec::from_iter(records.into_iter().map(|(time, value)| (time, value.to_string())));
    topic.send_records(
        records
            .iter()
            .map(|(time, value)| topic.record(partition, value.as_bytes()).timestamp(*time)),
    );
}

#[test]
fn a_killed_replay_resumes_and_leaves_the_live_group_alone() {
    let job = Job::new(&format!("[dedup]\n{HDFS}roll_size = '64KiB'\n[worker]\nmemory = '16MiB'"));
    let topic = Topic::create(&job.name, 2);
    let record = |id: i64| json!({ "id": id, "pad": "x".repeat(500) });
    topic.send(0, (0..20_000).chain(0..100).chain(20_000..20_100).map(record));
    job.report("run --until-end --set files.roll_size=1GiB");
    let mut worker = job.start("run --json");
    worker.await_log("reading");

    let replay = "replay --offsets NAME:0:1000-20149 --into file://./again";
    let killed = job.start(&format!("{replay} --set worker.max_rate=500"));
    let folder = job.path("again").join(&job.name);
    wait_until("it has published a file", || folder.exists());
    drop(killed);
    assert!(FileTree::read(&folder).lines().len() < 19_050, "it was killed too late");
    for _ in 0..2 {
        let report = job.report(replay);
        assert_eq!(
            (&report["jobs"][0]["records"], &report["jobs"][0]["dropped"]["dedup"]),
            (&json!(19_050), &json!(100))
        );
        let tree = FileTree::read(&job.path("again"));
        assert!(
            tree.lines().iter().map(|line| json(line)["id"].as_i64().unwrap()).eq(1000..20_050)
        );
        assert_eq!(tree.staged(), Vec::<&String>::new());
    }
    assert_eq!(worker.log().matches("reading").count(), 1);
    assert_eq!(
        (worker.terminate()["read"].clone(), topic.committed(&job.name)),
        (json!(0), vec![20_200, 0])
    );

    let anew = job.report("replay --offsets NAME:0:20000-20199 --dedup-anew --into hdfs://127.0.0.1:8020/tests/NAME-2");
    assert_eq!(anew["jobs"][0]["records"], 200);
    job.start("replay --offsets NAME:0:5-1000 --into file://./again")
        .exits(1, &["has put offset 1000 of"]);
    job.start("replay --offsets NAME:0:5-20200 --into file://./other")
        .exits(1, &["lacks offset 20200:"]);
    job.start("replay --offsets NAME:0:5-6 --into hdfs://127.0.0.1:8020/tests/NAME/")
        .exits(2, &["twice"]);
    job.start("replay --offsets NAME:0:5-6 --into hdfs://localhost:8020/tests/NAME")
        .exits(2, &["twice"]);
    job.start("replay --offsets NAME:0:6-5 --into file://./other")
        .exits(2, &["first and last offset"]);
}

#[test]
fn replayed_rows_replace_no_newer_ones_unless_they_are_to_overwrite() {
    let job = job_with_table("id int PRIMARY KEY, hue text", HDFS);
    let topic = Topic::create(&job.name, 1);
    let hue = |id, hue| json!({ "id": id, "hue": hue });
    // The last record is out of order, so Kafka's time index does not lead to it.
    let records = [
        (0, hue(1, "a")),
        (0, hue(2, "z")),
        (0, hue(2, "b")),
        (5000, hue(1, "c")),
        (0, hue(3, "d")),
    ];
    send_at(&topic, 0, records.map(|(after, value)| (NOON_MS + after, value)));
    job.run_to_end();
    let rows = || CASSANDRA.rows(&job, "*");
    let first = rows();
    job.report("replay --offsets NAME:0:1-2 --into file://./by-offsets");
    job.report(&format!(
        "replay --since 2026-03-09T12:00:00Z --until {NOON_MS} --into file://./by-time"
    ));
    assert_eq!(
        (FileTree::read(&job.path("by-time")).ids(), rows()),
        (vec![1, 2, 2, 3], first.clone())
    );

    job.report("replay --offsets NAME:0:0-2 --overwrite --sink cassandra --into file://./over");
    assert_eq!(CASSANDRA.rows(&job, "*"), [hue(1, "a"), hue(2, "b"), hue(3, "d")]);
    assert!(FileTree::read(&job.path("over")).ids().is_empty());
    topic.send(0, [hue(1, "e")]);
    job.run_to_end();
    assert_eq!(CASSANDRA.rows(&job, "*")[0], hue(1, "e"));
}

#[test]
fn a_lost_file_is_rebuilt_unless_its_lines_would_differ() {
    let job = Job::new(&format!(
        "[dedup]\n{HDFS}path = 'all/{{field:kind}}'\ncompression = 'gzip'\nprovenance = true"
    ));
    let topic = Topic::create(&job.name, 3);
    for partition in 0..3 {
        let record = |n| json!({ "id": partition * 3000 + n % 2900, "kind": n % 2 });
        topic.send(partition, (0..3000).map(record));
    }
    job.run_to_end();
    let root = format!("/tests/{}", job.name);
    let lines = || {
        let mut lines = Vec::from_iter(
            stack(&["hdfs", "-text", &format!("{root}/all/*/*")]).lines().map(str::to_owned),
        );
        lines.sort();
        lines
    };
    let before = lines();
    stack(&["hdfs", "-rm", "-r", &format!("{root}/all")]);
    let refused = |flags: &str| {
        let refusal =
            job.failure(&format!("replay --missing --execute {flags}"))["refused"][0].take();
        assert!(refusal["what"].is_string(), "{refusal}");
        refusal["reason"].as_str().unwrap().to_owned()
    };
    assert!(refused("--set files.provenance=false").contains("the settings have changed"));
    assert_eq!(job.report("replay --missing --execute")["rebuilt"].as_array().unwrap().len(), 2);
    assert!(before.len() == 8700 && lines() == before && job.hdfs().staged().is_empty());
    job.report("audit --deep");
    assert!(job.text("trace NAME:1:5").contains("rebuilt by rainband"));
    assert_eq!(job.text("replay --missing --execute"), "There is nothing to replay.\n");

    stack(&["hdfs", "-rm", "-r", &format!("{root}/all/1")]);
    topic.delete_records_below(2);
    assert!(refused("").contains("retention has removed offset 1 of"));
}

#[test]
fn a_replay_into_sinks_behind_a_stateful_bolt_is_refused() {
    let job = Job::new("[files]\nurl = 'file://./data'");
    Topic::create(&job.name, 1).send(0, [r#"{"id":1}"#, "broken"]);
    assert_eq!(job.start_example("poison", "run --until-end --json").report()["dead_letters"], 1);
    std::fs::remove_dir_all(job.path("data").join(&job.name)).unwrap();
    for what in ["--missing", "--dead-letters", "--offsets NAME:0:0-1 --into file://./again"] {
        let mut replay = job.start_example("poison", &format!("replay {what}"));
        assert_eq!(replay.status(), Some(1));
        assert!((replay.output() + &replay.log()).contains("`stateful` has state"));
    }
    job.start_example(
        "poison",
        "replay --offsets NAME:0:0-1 --sink files --into file://./again --json",
    )
    .report();
    assert_eq!(FileTree::read(&job.path("again")).ids(), [1]);
}

#[test]
fn dead_letters_are_grouped_and_after_a_fix_go_where_they_are_missing() {
    let job = job_with_table("id int PRIMARY KEY, qty int", &format!("[dedup]\n{HDFS}"));
    let topic = Topic::create(&job.name, 1);
    let records = [
        json!({ "id": 1, "qty": 1 }),
        json!({ "id": 2, "qty": "two", "n": 2 }),
        json!({ "id": 3, "qty": "three", "n": 3 }),
        json!({ "qty": 4, "n": 4 }),
        json!([5]),
    ];
    send_at(&topic, 0, records.map(|value| (NOON_MS, value)));
    job.run_to_end();
    topic.delete_records_below(5);
    let groups =
        || {
            let listing = job.report("dead-letters");
            let groups = listing["groups"].as_array().unwrap().iter();
            Vec::from_iter(groups.map(|group| {
                format!("{} {}", group["count"], group["component"].as_str().unwrap())
            }))
        };
    let mut first = groups();
    first.sort();
    assert_eq!(first, ["1 dedup", "1 parse", "2 cassandra"]);
    let text = job.text("dead-letters --component cassandra");
    assert!(
        text.starts_with("2 by `cassandra`: ") && text.contains(r#"NAME:0:2  {"id":3,"#),
        "{text}"
    );

    job.start("replay --dead-letters --component pars").exits(2, &["no component `pars`"]);
    let fixed = "replay --dead-letters --set dedup.key=n --set cassandra.columns.qty=n";
    for written in [json!({ "cassandra": 2, "files": 1 }), json!({})] {
        assert_eq!(job.report(fixed)["jobs"][0]["written"], written);
        assert_eq!(job.hdfs().lines().len(), 4);
    }
    // The record without an id has passed dedup now, but it names no row.
    let mut left = groups();
    left.sort();
    assert_eq!(left, ["1 cassandra", "1 parse"]);
    job.report("replay --dead-letters --component cassandra --set cassandra.columns.id=n");
    let row = |id: i64| json!({ "id": id, "qty": id, "at": NOON_MS * 1000 + id - 1 });
    assert_eq!(CASSANDRA.rows(&job, "id, qty, writetime(qty) AS at"), [1, 2, 3, 4].map(row));
    assert_eq!((groups(), job.hdfs().lines().len()), (vec!["1 parse".to_owned()], 4));
    assert_eq!(job.report("audit --deep")["topics"][0]["replayed"], 3);
    let text = job.text("trace NAME:0:3");
    assert!(
        text.contains("`dedup` rejected it: the dedup key `id` is missing")
            && text.contains("has it in line 1 of"),
        "{text}"
    );
}

#[test]
fn without_a_file_sink_the_commands_say_what_they_cannot_know() {
    let job = job_with_table(
        "id int PRIMARY KEY, qty int",
        "[dead_letters]\nmax_share = '10%'\nburst = 2",
    );
    let topic = Topic::create(&job.name, 1);
    topic.send(0, [json!({ "id": 0, "qty": 0 }), json!({ "id": 1, "qty": "one" })]);
    job.run_to_end();
    assert!(job.text("audit").contains("without a file sink there is no ledger"));
    assert!(job.text("trace NAME:0:1").contains("`cassandra` rejected it"));
    job.start("replay --missing --execute").exits(2, &["no file sink"]);

    topic.send(0, (2..50).map(|id| json!({ "id": id, "qty": "many" })));
    job.start("run --until-end").exits(1, &["`dead_letters.max_share` allows", "by `cassandra`"]);
    assert!(topic.committed(&job.name) <= vec![3]);
    job.report("run --until-end --set dead_letters.max_share=100%");
    job.report("replay --dead-letters --set cassandra.columns.qty=id");
    assert_eq!(
        CASSANDRA.rows(&job, "*"),
        Vec::from_iter((0..50).map(|id| json!({ "id": id, "qty": id })))
    );
    assert_eq!(job.text("dead-letters"), "0 open dead letters; 49 have been replayed.\n");
    assert_eq!(job.text("replay --dead-letters"), "There is nothing to replay.\n");
}
