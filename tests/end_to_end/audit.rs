//! Tests of `audit` and `trace`, which read the ledger (the log of commits beside the files) to
//! account for every offset and to find where one record went.

use serde_json::{Value, json};

use crate::support::kafka::Topic;
use crate::support::{HDFS, Job, get, json, stack, wait_until};

/// Returns the kind of each fault in an audit's report.
fn kinds(report: &Value) -> Vec<&str> {
    report["faults"]
        .as_array()
        .unwrap()
        .iter()
        .map(|fault| fault["kind"].as_str().unwrap())
        .collect()
}

#[test]
fn the_audit_accounts_for_each_offset_and_trace_finds_its_line() {
    let job = Job::new(&format!("on_gap = 'record'\n[dedup]\n{HDFS}path = 'all'"));
    let topic = Topic::create(&job.name, 2);
    topic.send(0, [r#"{"id":0}"#, r#"{"id":0}"#, "broken", r#"{"id":1}"#]);
    topic.send_records([topic.tombstone("k")]);
    topic.send_ids(1, 100..110);
    job.run_to_end();
    topic.send_ids(0, 2..9);
    topic.delete_records_below(8);
    assert_eq!(kinds(&job.failure("audit")), ["source"]);
    job.run_to_end();
    topic.send_ids(0, 9..11);

    let report = job.report("audit --deep");
    let expected = json!({
        "partition": 0, "start": 0, "position": 12, "end": 14, "delivered": 6, "dropped": 2, "rejected": 1, "no_message": 0,
        "repartitioned": 0, "gap": 3, "skipped": 0, "unaccounted": 0, "uncommitted": 2,
    });
    let tally = &report["topics"][0];
    assert_eq!((&tally["partitions"][0], &tally["records"]), (&expected, &json!(16)));
    assert_eq!(tally["dropped"], json!({ "dedup": 1, "kafka": 1 }));
    let text = job.text("audit");
    assert!(
        text.contains("offsets 5-7 are a recorded gap")
            && text.ends_with("Every offset is accounted for.\n"),
        "{text}"
    );

    let tree = job.hdfs();
    for (record, id) in [("0:3", 1), ("1:7", 107), ("0:11", 8)] {
        let place = &job.report(&format!("trace NAME:{record}"))["passes"][0]["files"][0];
        let name = place["file"].as_str().unwrap().split_once(&format!("{}/", job.name)).unwrap().1;
        let line = str::from_utf8(&tree.0[name])
            .unwrap()
            .lines()
            .nth(place["lines"][0].as_u64().unwrap() as usize - 1);
        assert_eq!(json(line.unwrap())["id"], id);
    }
    for (offset, expected_text) in [
        (0, concat!("by rainband ", env!("CARGO_PKG_VERSION"))),
        (1, "`dedup` dropped it"),
        (2, "`parse` rejected it: the value is not valid JSON"),
        (6, "is in a recorded gap (retention)"),
        (13, "is not committed yet"),
        (14, "does not exist yet"),
    ] {
        let text = job.text(&format!("trace NAME:0:{offset}"));
        assert!(text.contains(expected_text), "{text}");
    }
    let gap = job.report("trace NAME:0:6")["verdict"].take();
    assert_eq!([&gap["fate"], &gap["health"]], ["gap", "bad"]);
    job.start("trace NAME:2:0").exits(2, &["has no partition 2"]);
    job.start("trace other:0:0").exits(2, &["does not read `other`"]);
    job.start("trace NAME:0").exits(2, &["such as clicks:0:17"]);

    let mut watcher = job.start("audit --every 200ms --http 0");
    let address = watcher.http();
    let has = |line: &str| get(&address, "/metrics").1.contains(&line.replace("NAME", &job.name));
    wait_until("it has audited", || {
        has(r#"rainband_audit_offsets{topology="NAME",topic="NAME",fate="gap"} 3"#)
    });
    assert!(has(r#"rainband_audit_faults{topology="NAME",kind="missing"} 0"#));
    let (name, _) = tree.data().next().unwrap();
    stack(&[
        "hdfs",
        "-mv",
        &format!("/tests/{}/{name}", job.name),
        &format!("/tests/{}/all/moved", job.name),
    ]);
    wait_until("it has noticed", || {
        has(r#"rainband_audit_faults{topology="NAME",kind="missing"} 1"#)
    });
    watcher.signal("TERM");
    assert_eq!(watcher.status(), Some(0));
    assert_eq!(kinds(&job.failure("audit")), ["missing", "foreign"]);
    assert_eq!(job.failure("trace NAME:0:0")["passes"][0]["files"][0]["missing"], true);
}

#[test]
fn topologies_that_share_a_folder_are_not_foreign_to_each_other() {
    let job = Job::new("[files]\nurl = 'file://./data'\npath = ''\ncompression = 'gzip'");
    Topic::create(&job.name, 1).send_ids(0, 0..100);
    job.run_to_end();
    job.report("seek --to earliest --execute --set name=NAME-2");
    job.report("run --until-end --set name=NAME-2");
    assert_eq!(job.report("audit --deep")["topics"][0]["files"], 1);
    let file = job.report("trace NAME:0:0")["passes"][0]["files"][0]["file"]
        .as_str()
        .unwrap()
        .replace("file://", "");
    let mut content = std::fs::read(&file).unwrap();
    content[30] ^= 1;
    std::fs::write(&file, content).unwrap();
    job.report("audit");
    assert_eq!(kinds(&job.failure("audit --deep")), ["changed"]);
}

#[test]
fn messages_past_a_limit_are_dead_letters_and_those_at_it_land() {
    let job = Job::new("[files]\nurl = 'file://./data'\n[worker]\nmax_message_size = '4MiB'");
    let nested = |depth: usize| {
        format!(
            r#"{{"id":{depth},"s":"\"[[[","x":{}{}}}"#,
            "[".repeat(depth - 1),
            "]".repeat(depth - 1)
        )
    };
    let long = |size: usize| format!(r#"{{"id":0,"s":"{}"}}"#, "[".repeat(size - 15));
    let report = job.local(
        "",
        &[nested(1000), nested(1001), nested(1_000_000), long(4 << 20), long((4 << 20) + 1)],
    );
    assert_eq!(report["written"]["files"], 2);
    let errors = Vec::from_iter(
        job.local_lines("dead-letters.jsonl")
            .iter()
            .map(|dead_letter| dead_letter["error"].clone()),
    );
    let deep = "the value nests more than 1000 deep";
    let large = "the message has 4194305 bytes, and `worker.max_message_size` is 4194304";
    assert_eq!(errors, [deep, deep, large]);
}
