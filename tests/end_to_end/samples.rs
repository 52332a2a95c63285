//! Tests that taps start from recent records and go on without gaps. The panel of samples is
//! tested in `tests/extra/web_ui_samples.rs`.

use std::process::Command;

use serde_json::{Value, json};

use crate::support::kafka::Topic;
use crate::support::{Job, TOPOLOGY, curl, json, wait_until};

fn offsets(part: &Value) -> Vec<i64> {
    let items = part["items"].as_array().unwrap();
    items.iter().map(|item| item["offset"].as_i64().unwrap()).collect()
}

#[test]
fn a_tap_finds_recent_records_and_goes_on_without_gaps_or_repeats() {
    let job = Job::new(
        "[shape]\nmask = ['card']\n[files]\nurl = 'file://./data'\nroll_age = '1s'\n[worker]\nhttp = 0",
    );
    let topic = Topic::create(&job.name, 1);
    let mut worker = job.start("run --json");
    let address = worker.http();
    let await_commit = || wait_until("all is committed", || topic.has_no_lag(&job.name));
    let url = format!("http://{address}/api/topologies/{}/tap", job.name);
    let ask = |parameters: &[&str]| {
        let mut arguments = vec![&*url, "--get", "--data", "wait_ms=0"];
        arguments.extend(parameters.iter().flat_map(|parameter| ["--data-urlencode", parameter]));
        json(&curl(&arguments).1)["workers"][0].take()
    };

    topic.send(
        0,
        [r#"{"id":12345678901234567890,"card":"4111"}"#, r#"{"id":12345678901234567891}"#],
    );
    topic.send_ids(0, 2..300);
    await_commit();
    for component in ["component=kafka", "component=parse", "component=files"] {
        let found = ask(&[component, "recent=yes", "filter=record.id == 12345678901234567890"]);
        assert_eq!(offsets(&found), [0], "{component}: {found}");
        assert_eq!(json(found["items"][0]["record"].as_str().unwrap())["card"], "***");
    }
    let masked = ask(&["component=kafka", "recent=yes", "filter=record.card == '4111'"]);
    assert_eq!(masked["items"], json!([]));
    assert_eq!(ask(&["component=files"])["items"], json!([]));

    // These records pass while no query is open.
    let mut part = ask(&["component=files", "recent=yes", "limit=3"]);
    assert_eq!(offsets(&part), [297, 298, 299]);
    topic.send_ids(0, 300..500);
    await_commit();
    let mut seen = Vec::new();
    wait_until("the last record is sampled", || {
        let after = format!("after=00000000-7,{}", part["cursor"].as_str().unwrap());
        part = ask(&["component=files", "recent=yes", "filter=record.id % 20 == 19", &after]);
        seen.extend(offsets(&part));
        seen.contains(&499)
    });
    assert_eq!(seen, Vec::from_iter((319..500).step_by(20)));

    let tap = |flags: &[&str]| {
        let mut command = Command::new(TOPOLOGY);
        job.start_program(command.args(["tap", &job.name, "files", "--at", &address]).args(flags))
    };
    let mut recent = tap(&["--filter", "record.id in [7, 500]", "--limit", "2"]);
    wait_until("the recent record is printed", || recent.output().contains("\"offset\":7,"));
    topic.send_ids(0, 500..501);
    recent.exits(0, &[]);
    assert_eq!(json(recent.output().lines().last().unwrap())["offset"], 500);
    let mut only_new = tap(&["--only-new", "--limit", "1"]);
    wait_until("a new record is printed", || {
        topic.send_ids(0, 501..502);
        !only_new.is_running()
    });
    assert_eq!(only_new.report()["record"]["id"], 501);

    // Of 4 MB of records, the worker remembers only the last.
    topic.send(0, (0..200).map(|n| json!({ "id": 1000 + n, "text": "x".repeat(20_000) })));
    await_commit();
    let kept = ask(&["component=kafka", "recent=yes", "filter=record.id in [7, 1000, 1199]"]);
    assert_eq!(offsets(&kept).len(), 1, "{}", kept["examined"]);
    assert!(kept["examined"].as_u64().unwrap() * 20_000 <= 2 << 20);
}
