//! Tests of `topology local`, which runs a topology on input files without servers and writes what
//! each sink would store into a folder.

use std::fs;
use std::process::Command;

use serde_json::json;

use crate::support::cassandra::job_with_table;
use crate::support::kafka::Topic;
use crate::support::{FileTree, HDFS, Job, TOPOLOGY, example, json, repository};

fn files(job: &Job) -> FileTree {
    FileTree::read(&job.path("out/files"))
}

#[test]
fn the_shipped_topology_gives_the_same_in_toml_and_in_rust() {
    let job = Job::new("");
    let settings = repository("topologies/clicks.toml");
    let mut toml = Command::new(TOPOLOGY);
    let mut rust = Command::new(example("clicks"));
    toml.arg("local").arg(&settings);
    rust.args(["local", "--config"]).arg(&settings);
    let sample = fs::read_to_string(repository("topologies/clicks.jsonl")).unwrap();
    let good =
        [0, 1, 2, 4, 6, 7, 9, 11, 12, 14, 16, 17].map(|line| sample.lines().nth(line).unwrap());
    // The second run also shows that the output of the first run is replaced.
    for command in [&mut toml, &mut rust] {
        let mut process = job.start_program(command.args(["--out", "out"]));
        assert_eq!(process.status(), Some(0));
        let summary = process.output().split_whitespace().collect::<Vec<_>>().join(" ");
        let counts = "read 18 written 12 to cassandra written 12 to files duplicates 3 dead letters 3 files 2";
        assert!(summary.starts_with(counts), "{summary}");
        assert_eq!(files(&job).lines(), good);
        let rows = job.local_lines("tables/shop.clicks.jsonl");
        let first = json!({ "id": "c01", "at": "2026-03-09T21:04:11Z", "user_id": 101, "country": "DE", "page": "/" });
        assert_eq!((rows.len(), &rows[0]), (12, &first));
        let dead_letters = job.local_lines("dead-letters.jsonl");
        assert_eq!(
            dead_letters.iter().map(|dead_letter| &dead_letter["offset"]).collect::<Vec<_>>(),
            [5, 10, 13]
        );
        assert_eq!(dead_letters[2]["value"], "GET /products/teapot HTTP/1.1");
    }
}

#[test]
fn dedup_compares_values_of_several_fields_within_a_window_of_record_time() {
    let job = Job::new(&format!("[dedup]\nkey = ['user.id', 'page']\nwindow = '10s'\n{HDFS}"));
    let cases = [
        (0, r#"{"id":0,"user":{"id":1},"page":"a"}"#, true),
        (1, r#"{"page":"\u0061", "user":{"id" : 1},"id":1}"#, false),
        (2, r#"{"id":2,"user":{"id":"1"},"page":"a"}"#, true),
        (3, r#"{"id":3,"user":{"id":18446744073709551617},"page":"a"}"#, true),
        (4, r#"{"id":4,"user":{"id":18446744073709551618},"page":"a"}"#, true),
        (9, r#"{"id":5,"user":{"id":1},"page":"a"}"#, false),
        (10, r#"{"id":6,"user":{"id":1},"page":"a"}"#, true),
        // A record with a timestamp far in the future is not a duplicate, and makes no key expire.
        (4_000_000_000, r#"{"id":7,"user":{"id":1},"page":"a"}"#, true),
        (11, r#"{"id":9,"user":{"id":1},"page":"a"}"#, false),
        (11, r#"{"id":8,"user":{"id":null},"page":"a"}"#, false),
    ];
    let envelope = |(second, value, _): (i64, &str, bool)| json!({ "timestamp": (1_700_000_000 + second) * 1000, "value": value });
    let summary = job.local("--envelope", &cases.map(envelope));
    assert_eq!(
        files(&job).lines(),
        cases.iter().filter(|case| case.2).map(|case| case.1).collect::<Vec<_>>()
    );
    assert_eq!([&summary["duplicates"], &summary["dead_letters"]], [3, 1]);
}

#[test]
fn text_becomes_a_record_with_one_field() {
    let job = Job::new(&format!(
        "[parse]\nformat = 'text'\n[dedup]\nkey = 'value'\n{HDFS}provenance = true"
    ));
    let envelopes = [
        json!({ "value": "say \"hi\"\n" }),
        json!({ "value": "say \"hi\"\n" }),
        json!({ "value_base64": "6Q==" }),
    ];
    assert_eq!(job.local("--envelope", &envelopes)["dead_letters"], 1);
    let line =
        json!({ "value": "say \"hi\"\n", "_topic": job.name, "_partition": 0, "_offset": 0 });
    assert_eq!(files(&job).lines().into_iter().map(json).collect::<Vec<_>>(), [line]);
    // Dead letters are envelopes, so they can be run again.
    fs::copy(job.path("out/dead-letters.jsonl"), job.path("again.jsonl")).unwrap();
    job.report("local --envelope --input again.jsonl --out out");
    assert_eq!(job.local_lines("dead-letters.jsonl")[0]["value_base64"], "6Q==");
}

#[test]
fn sinks_take_the_topics_that_they_name_and_folders_follow_the_zone() {
    let sink = |name: &str, more: &str| {
        format!(
            "[[files]]\nname = '{name}'\nurl = 'file:///x'\npath = '{name}/{{time:%d/%H:%M}}'\n{more}\n"
        )
    };
    let job = Job::new(&format!(
        "pattern = 'a|b'\n{}{}",
        sink("all", ""),
        sink("east", "topics = 'b'\ntimezone = 'Asia/Kolkata'")
    ));
    let envelope = |topic, id| json!({ "topic": topic, "timestamp": "2024-01-01T20:00:00Z", "value": { "id": id } });
    assert_eq!(
        job.local("--envelope", &[envelope("a", 1), envelope("b", 2)])["written"],
        json!({ "all": 2, "east": 1 })
    );
    let tree = files(&job);
    let folders: Vec<_> = tree.data().map(|(path, _)| path.rsplit_once('/').unwrap().0).collect();
    assert_eq!(folders, ["all/01/20%3A00", "all/01/20%3A00", "east/02/01%3A30"]);
}

#[test]
fn each_input_file_is_a_partition_however_it_was_saved() {
    let job = Job::new(&format!("[dedup]\nscope = 'partition'\n{HDFS}"));
    let text = "\u{feff}{\"id\":1,\"name\":\"é\"}\r\n\r\n{\"id\":1}\r\n";
    fs::write(job.path("utf8.jsonl"), text).unwrap();
    fs::write(
        job.path("utf16.jsonl"),
        text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>(),
    )
    .unwrap();
    job.write("empty.jsonl", "");
    job.report("local --out out --input utf8.jsonl --input empty.jsonl --input utf16.jsonl");
    assert_eq!(files(&job).lines(), [r#"{"id":1,"name":"é"}"#; 2]);
    assert_eq!(job.report("local --out out --input empty.jsonl")["read"], 0);
}

#[test]
fn an_output_folder_of_someone_elses_is_left_alone() {
    let job = Job::new(HDFS);
    job.write("input.jsonl", "{}");
    fs::create_dir_all(job.path("mine/files")).unwrap();
    job.write("mine/files/precious", "");
    job.start("local --input input.jsonl --out mine").exits(2, &["would be overwritten", "--out"]);
    job.report("local --input input.jsonl --out ours");
    job.write("ours/files/notes.txt", "mine");
    job.start("local --input input.jsonl --out ours")
        .exits(2, &["notes.txt is not from local mode"]);
    assert!(job.path("ours/files/notes.txt").exists());
    assert!(job.path("mine/files/precious").exists());
}

#[test]
fn a_terminal_shows_progress() {
    let job = Job::new(&format!("[worker]\nmemory = '16MiB'\n{HDFS}"));
    job.write("input.jsonl", &"{\"id\":1}\n".repeat(200_000));
    let run = format!("stty cols 120; '{TOPOLOGY}' local job.toml --input input.jsonl");
    let mut script = job.start_program(
        Command::new("script").args(["-qec", &run, "/dev/null"]).env("TERM", "xterm"),
    );
    assert_eq!(script.status(), Some(0));
    assert!(
        script.output().contains("/200,000") && script.output().contains("committed"),
        "{}",
        script.output()
    );
}

#[test]
fn local_mode_reports_settings_that_would_silently_lose_data() {
    let job = job_with_table(
        "id int PRIMARY KEY, n int",
        &format!("columns.n = 'm'\non_tombstone = 'delete'\n[dedup]\n{HDFS}time_field = 'att'"),
    );
    job.write("input.jsonl", r#"{"id":1,"n":2,"at":"2031-03-09"}"#);
    let warnings = ["has no time field `att`", "dedup drops a record"];
    let mut local = job.start("local --input input.jsonl --out out");
    local.exits(0, &warnings);
    assert!(local.output().contains("`m` in `cassandra.columns"), "{}", local.output());
    job.start("local --input input.jsonl --out out --set cassandra.columns.x=y").exits(2, &["`x`"]);
    assert_eq!(files(&job).ids(), [1], "a mistake leaves the last output alone");

    let job = Job::new(&format!("pattern = 'a|b'\n{HDFS}topics = 'a'"));
    job.write("b.jsonl", "{}");
    job.start("local --input b.jsonl").exits(1, &["no sink takes the topic `b`"]);
}

#[test]
fn input_may_be_gzipped_and_come_through_a_pipe() {
    let job = Job::new(HDFS);
    let topic = Topic::create(&job.name, 1);
    job.write("input.jsonl", "{\"id\":1}\r\n{\"id\":2}");
    let sources = [
        ("gzip -kf input.jsonl;", "input.jsonl.gz"),
        ("cat input.jsonl |", "-"),
        ("cat input.jsonl.gz |", "-"),
    ];
    for (before, input) in sources {
        for command in ["local --out out", "produce"] {
            let script = format!("{before} \"$0\" {command} job.toml --json --input {input}");
            job.start_program(Command::new("sh").args(["-c", &script, TOPOLOGY])).report();
        }
        assert_eq!(files(&job).ids(), [1, 2]);
    }
    assert_eq!(topic.watermarks(), [(0, 6)]);

    let packed = fs::read(job.path("input.jsonl.gz")).unwrap();
    fs::write(job.path("cut.gz"), &packed[..packed.len() - 9]).unwrap();
    job.start("produce --input cut.gz").exits(2, &["cut.gz"]);
    assert_eq!(topic.watermarks(), [(0, 6)]);
}
