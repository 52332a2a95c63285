//! Tests of topologies that are written in Rust and run as programs of their own, to which
//! `topology` forwards its commands. The programs are in `tests/topologies`.

use std::collections::{BTreeMap, BTreeSet};
use std::process::Command;
use std::time::Duration;

use serde_json::{Value, json};

use crate::support::cassandra::{CASSANDRA, job_with_table};
use crate::support::kafka::Topic;
use crate::support::{FileTree, HDFS, Job, Process, TOPOLOGY, example, json};

/// Runs a command of `topology` on the example `program`.
fn start(job: &Job, program: &str, arguments: &str) -> Process {
    let mut command = Command::new(TOPOLOGY);
    command.args(arguments.split(' ')).arg(example(program)).args(["--config", "job.toml"]);
    job.start_program(&mut command)
}

/// Returns the settings for `tests/topologies/mixed.rs`, whose custom spout emits `own_numbers`
/// numbers from 100,000 on.
fn mixed_job(own_numbers: i64) -> Job {
    let url = "hdfs://127.0.0.1:8020/tests/NAME";
    let quick = "properties = { 'session.timeout.ms' = 3000, 'heartbeat.interval.ms' = 500 }";
    let sink = |name| format!("[{name}]\nurl = '{url}'\npath = '{name}'\nroll_age = '1s'\n");
    Job::new(&format!(
        "{quick}\n[second]\nbrokers = '127.0.0.1:9092'\ntopics = 'NAME-b'\n{quick}\n\
         [own]\nfrom = 100000\nto = {}\n[worker]\nstorage = '{url}/storage'\n{}{}{}provenance = true",
        100_000 + own_numbers,
        sink("joined"),
        sink("totals"),
        sink("parts"),
    ))
}

fn lines(tree: &FileTree, folder: &str) -> Vec<Value> {
    let files = tree.data().filter(|(path, _)| path.starts_with(folder));
    files.flat_map(|(_, data)| str::from_utf8(data).unwrap().lines().map(json)).collect()
}

/// Checks the output of `mixed`. `sent` has the numbers of each partition, in order.
fn check_mixed(tree: &FileTree, sent: &BTreeSet<Vec<i64>>) {
    let mut partitions = BTreeMap::<String, Vec<Value>>::new();
    for line in lines(tree, "parts/") {
        let place = format!("{}:{}", line["_topic"], line["_partition"]);
        partitions.entry(place).or_default().push(json!([line["id"], line["part"], line["count"]]));
    }
    assert_eq!(partitions.len(), sent.len());
    for (place, found) in partitions {
        let ids = sent.iter().find(|ids| found[0][0] == ids[0]).unwrap();
        let parts = ids.iter().flat_map(|id| (0..3).map(move |part| (id, part)));
        let expected = parts.zip(1..).map(|((id, part), count)| json!([id, part, count]));
        assert!(found == Vec::from_iter(expected), "{place} has {} lines", found.len());
    }
    let lists = lines(tree, "joined/").into_iter().map(serde_json::from_value::<Vec<i64>>);
    let joined: BTreeSet<i64> = lists.flat_map(Result::unwrap).collect();
    assert!(joined == sent.iter().flatten().copied().collect(), "{} are joined", joined.len());
}

#[test]
fn every_kind_of_component_keeps_its_guarantee_through_kills() {
    let seed = fastrand::u64(..);
    println!("seed {seed}");
    let mut rng = fastrand::Rng::with_seed(seed);
    let job = mixed_job(2000);
    let topics = [Topic::create(&job.name, 2), Topic::create(&format!("{}-b", job.name), 1)];
    let mut sent = [Vec::new(), Vec::new(), Vec::new(), Vec::from_iter(100_000..102_000)];
    let mut next = 0;
    for _kill in 0..5 {
        let mut worker = start(&job, "mixed", "run");
        worker.await_log(&format!("reading `{}-b`", job.name));
        for _round in 0..rng.u8(5..30) {
            for (index, (topic, partition)) in [(0, 0), (0, 1), (1, 0)].into_iter().enumerate() {
                topics[topic].send(partition, next..next + 20);
                sent[index].extend(next..next + 20);
                next += 20;
            }
            std::thread::sleep(Duration::from_millis(100));
        }
    }
    start(&job, "mixed", "run --until-end --json").report();
    assert!(topics.iter().all(|topic| topic.has_no_lag(&job.name)));
    let tree = job.hdfs();
    check_mixed(&tree, &sent.into());
    let dead_letters = lines(&tree, &format!("storage/{}/own/dead-letters/", job.name));
    assert!(
        !dead_letters.is_empty()
            && dead_letters.iter().all(|l| l["value"] == "bad" && l["offset"] == 2000)
    );

    let ask = |command: &str| start(&job, "mixed", &format!("{command} --json"));
    assert_eq!(ask("audit --deep").report()["topics"].as_array().unwrap().len(), 3);
    assert_eq!(ask("dead-letters").report()["groups"][0]["examples"][0]["value"], "bad");
    let again = "--sink parts --into file://./again";
    ask(&format!("replay --offsets own:0:1990-2001 {again}")).exits(1, &["lacks offset 2001:"]);
    assert_eq!(
        ask(&format!("replay --offsets own:0:1990-2000 {again}")).report()["jobs"][0]["records"],
        30
    );
}

#[test]
fn local_mode_runs_every_kind_of_component_and_ends_with_a_tick() {
    let job = mixed_job(25);
    let line = |topic, number: i64| json!({ "topic": topic, "value": number }).to_string() + "\n";
    job.write("input.jsonl", &[line("NAME", 1), line("NAME-b", 2), line("NAME", 3)].concat());
    let report =
        start(&job, "mixed", "local --envelope --input input.jsonl --out out --json").report();
    assert_eq!((&report["read"], &report["dead_letters"]), (&json!(29), &json!(1)));
    assert!(report["counters"]["numbers_seen"].as_u64() >= Some(29));
    let tree = FileTree::read(&job.path("out/files"));
    check_mixed(&tree, &[vec![1, 3], vec![2], Vec::from_iter(100_000..100_025)].into());
    let totals: BTreeSet<_> = lines(&tree, "totals/").iter().map(Value::as_u64).collect();
    assert_eq!(totals, [3, 6, 75].map(Some).into());

    let sent = start(&job, "mixed", "produce --envelope --input input.jsonl --json").report();
    assert_eq!(sent["topics"], json!({ &job.name: 2, format!("{}-b", job.name): 1 }));
}

#[test]
fn validate_draws_merges_and_says_which_sinks_are_at_least_once() {
    let job = mixed_job(0);
    let mut drawn = start(&job, "mixed", "validate --offline");
    drawn.exits(0, &[]);
    let text = drawn.output().split_whitespace().collect::<Vec<_>>().join(" ");
    for part in [
        "copy bolt, shuffle × 3",
        "parts exactly once",
        "\"totals\" → totals exactly once",
        "joined at least once: `join` may anchor to several messages",
        "second spout └─ parse as above",
    ] {
        assert!(text.contains(part), "{part:?} is not in {text}");
    }
    let mut mermaid = start(&job, "mixed", "validate --offline --mermaid");
    mermaid.exits(0, &[]);
    let text = mermaid.output();
    assert!(text.starts_with("flowchart LR\n    n0([\"kafka\"])\n"), "{text}");
    for edge in ["n2 --> n3", "n4 -->|\"shuffle × 3\"| n5", "n7 -->|\"totals\"| n9"] {
        assert!(text.lines().any(|line| line.trim() == edge), "{edge} is not in {text}");
    }
}

#[test]
fn a_typed_record_reaches_cassandra_and_files_with_every_value_intact() {
    let job = job_with_table(
        "id bigint PRIMARY KEY, huge varint, odd double, limits tuple<float, float>, bytes blob, \
         address inet, colour text, shares map<int, double>, missing text",
        HDFS,
    );
    Topic::create(&job.name, 1).send(0, ["go"]);
    start(&job, "typed", "run --until-end --json").report();
    let line = r#"{"id":0,"huge":340282366920938463463374607431768211455,"odd":"NaN","limits":[0.1,"-Infinity"],"bytes":[0,255],"address":"10.0.0.1","colour":"red","shares":{"-1":"Infinity"},"missing":null}"#;
    assert_eq!(job.hdfs().lines(), [line]);
    // Cassandra's own JSON has null for a number that is not finite.
    let columns = "huge, cast(odd AS text) AS odd, colour, bytes, address, \
                   doubleAsBlob(shares[-1]) AS share, missing";
    let row = r#"{"huge": 340282366920938463463374607431768211455, "odd": "NaN", "colour": "red", "bytes": "0x00ff", "address": "10.0.0.1", "share": "0x7ff0000000000000", "missing": null}"#;
    assert_eq!(CASSANDRA.texts(&job, columns, ""), [row]);
}

#[test]
fn slow_ticks_starve_nothing_the_last_is_awaited_and_only_a_real_run_acks_a_queue() {
    let job = Job::new("");
    let runs = [("local --out out", "fail", "ack"), ("run --until-end", "ack", "fail")];
    let runs = runs.map(|run| (start(&job, "slow_ticks", &format!("{} --json", run.0)), run));
    for (mut process, (_, expected_text, unexpected_text)) in runs {
        assert_eq!(process.report()["written"]["slow"], 1);
        assert!(
            process
                .log()
                .contains(&format!("{expected_text} 0\n{expected_text} 1\n{expected_text} 2"))
        );
        assert!(!process.log().contains(&format!("{unexpected_text} 0")));
    }
}
