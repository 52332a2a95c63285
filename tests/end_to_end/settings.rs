//! Tests of reading the settings file: variables and overrides, and errors that name the file, the
//! line and the fix without showing a secret.

use std::process::Command;

use serde_json::json;

use crate::support::{HDFS, Job, TOPOLOGY};

#[test]
fn a_mistake_gives_the_file_the_line_and_the_fix() {
    // The settings of each job begin on line 5, and `HDFS` takes two lines, so a mistake is on line
    // 7.
    let cases = [
        (
            "roll_sise = '1MiB'",
            "job.toml:7: `files.roll_sise` is not a known setting; did you mean `roll_size`?",
        ),
        (
            "roll_age = 300",
            "job.toml:7: `files.roll_age` cannot be \"300\"; write a time above zero with its unit",
        ),
        (
            "compression = 'zip'",
            "job.toml:7: `files.compression` cannot be \"zip\"; write one of: none, gzip, zstd",
        ),
        (
            "path = '../{topic}'",
            "job.toml:7: `files.path` cannot be \"../{topic}\"; a folder's name cannot",
        ),
        ("path = '{day}'", "write `topic`, `time:FORMAT` or `field:NAME`"),
        (
            "timezone = 'Mars'",
            "job.toml:7: `files.timezone` cannot be \"Mars\"; write a zone such as",
        ),
        ("path = '${NO_SUCH_VARIABLE}'", "job.toml:7: the variable NO_SUCH_VARIABLE is not set"),
        ("path = ", "job.toml:7: this is not valid TOML"),
        ("[dedupe]", "job.toml:7: `dedupe` is not a known setting; did you mean `dedup`?"),
        (
            "[cassandra]",
            "job.toml:7: `cassandra.table` is missing; add a line such as `table = \"shop.clicks\"`",
        ),
        ("[cassandra]\ntable = 'a.b; DROP'", "job.toml:8: `cassandra.table` cannot be"),
        ("[kafka.properties]\nacks = 0", "cannot set `acks`"),
        ("[kafka.properties]\nsesion.timeout.ms = 1", "No such configuration property"),
        ("topics = 'other'", "no sink takes the topic"),
        ("[cassandra]\ntable = 'a.b'\ntopics = 'x'", "the `topics` of `cassandra` match none of"),
        ("[cassandra]\ntable = 'a.b'\nhosts = 'h:x'", "job.toml:9: `cassandra.hosts` cannot be"),
        ("[worker]\nmemory = 256", "job.toml:8: `worker.memory` is too small"),
        ("[dead_letters]\ntopic = 'NAME'", "would read its own dead letters"),
    ];
    for (mistake, message) in cases {
        Job::new(&format!("{HDFS}{mistake}")).start("validate --offline").exits(2, &[message]);
    }
    Job::new("")
        .start("validate --offline")
        .exits(2, &["add a `[files]` or a `[cassandra]` section"]);
    Job::new(HDFS)
        .start("validate --set kafka.brokerz=x")
        .exits(2, &["--set: `kafka.brokerz`", "`brokers`"]);
    Job::new("[files]\nurl = 'file://~/data'").start("validate").exits(2, &["file://./relative"]);
    let two = "[[files]]\nname = 'a'\nurl = 'file:///a'\n[[files]]\nname = 'b'\nurl = 'file:///b'";
    Job::new(two).start("validate --offline").exits(2, &["set `ledger = true`"]);
    assert_eq!(Job::new(two).report("validate --offline --set files.b.ledger=true")["valid"], true);
}

#[test]
fn a_mistake_in_the_schema_gives_its_line() {
    let job = Job::new("[cassandra]\ntable = 'a.b'\nschema = 'b.cql'");
    job.write("b.cql", "CREATE TABLE a.b (\n  id int PRIMARY KEY,\n  at timestmap,\n  n int\n);");
    job.start("validate --offline").exits(2, &["b.cql:3: `timestmap` is not a known type"]);
    let refused = [
        ("DROP KEYSPACE a; CREATE TABLE a.b (id int PRIMARY KEY)", "take the `DROP` out"),
        ("ALTER TABLE a.c DROP x", "take the `ALTER` out"),
        ("CREATE TABLE a.b (id int PRIMARY KEY, a int, a text)", "`a` is there twice"),
        ("CREATE TABLE a.b (id int PRIMARY KEY, a int PRIMARY KEY)", "one `PRIMARY KEY`"),
        ("CREATE TABLE a.b (id int PRIMARY KEY, a list<list<int>>)", "must be frozen"),
        ("CREATE TABLE a.b (id int PRIMARY KEY, a counter, b int)", "`b` breaks the rule"),
        ("CREATE TABLE a.b (id int PRIMARY KEY) CREATE TABLE c", "expected `WITH` or `;`"),
    ];
    for (schema, why) in refused {
        job.write("b.cql", schema);
        job.start("validate --offline").exits(2, &["b.cql:1: ", why]);
    }
}

#[test]
fn a_secret_is_never_shown() {
    for mistake in [
        "[cassandra]\npassword = hunter2",
        "[cassandra]\npassword = 'x${hunter2}9'",
        "[files]\nurl = 'hdfs://h:1/x?token=hunter2'",
        "[cassandra]\ntable = 'a.b'\npassword = 'hunter2${'",
        "[cassandra]\ntable = 'a.b'\nhosts = 'u:hunter2@h'",
    ] {
        let job = Job::new(mistake);
        let mut process = job.start("validate --offline --json");
        process.exits(2, &["job.toml"]);
        assert!(!(process.log() + &process.output()).contains("hunter2"));
    }
}

#[test]
fn variables_files_and_overrides_fill_the_settings() {
    let job = Job::new(
        "[dedup]\nmax_keys = '${KEYS}'\n[files]\nurl = 'file:///${file:root.txt}/${LAKE:-${POND:-lake}}/$${x}'",
    );
    job.write("root.txt", "srv\r\n");
    let arguments = [
        "validate",
        "job.toml",
        "--offline",
        "--json",
        "--set",
        "name=other",
        "--set",
        "kafka.topics=a,b",
    ];
    let report =
        job.start_program(Command::new(TOPOLOGY).args(arguments).env("KEYS", "500")).report();
    assert_eq!(report["ledger"], "file:///srv/lake/${x}/_ledger/other/");
    assert_eq!(
        report["internal_topics"],
        json!([
            "other.a.dedup-keys.changelog",
            "other.b.dedup-keys.changelog",
            "other._offsets.changelog",
            "other.dead-letters"
        ])
    );
    assert_eq!(report["components"][2]["max_keys_per_partition"], 500);
    assert!(report["components"][3]["guarantee"].as_str().unwrap().starts_with("exactly once"));
}

#[test]
fn validate_names_each_server_that_does_not_answer() {
    // This socket accepts connections and never answers.
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = silent.local_addr().unwrap();
    let job = Job::new(&format!(
        "[cassandra]\nhosts = '{address}'\ntable = 'a.b'\n[files]\nurl = 'hdfs://{address}/x'"
    ));
    let mut process = job.start(&format!("validate --set kafka.brokers={address}"));
    process.exits(
        1,
        &["error: `kafka`: ", "error: `cassandra`: ", "error: `files`: ", &address.to_string()],
    );
}

#[test]
fn files_from_other_editors_give_the_same_result_or_the_cause() {
    let job = Job::new("[cassandra]\ntable = 'a.b'\nschema = 'b.cql'");
    let settings = std::fs::read_to_string(job.path("job.toml")).unwrap();
    job.write("job.toml", &settings.replace('\n', "\r"));
    job.write("b.cql", "-- of ids\rCREATE TABLE a.b (id int PRIMARY KEY);\r");
    job.local("", &[r#"{"id": "7"}"#]);
    assert_eq!(job.local_lines("tables/a.b.jsonl"), [serde_json::json!({ "id": 7 })]);

    job.write("array.json", "[\n  {\"id\": 1},\n  {\"id\": 2}\n]\n");
    job.start("local --input array.json").exits(2, &["array.json: the file is one JSON document"]);
    std::fs::write(job.path("packed"), [0x1f, 0x8b, 8, 0]).unwrap();
    job.start("produce --input packed").exits(2, &["packed:1"]);
    for (line, cause) in
        [("name = “a”", "curly quotes"), ("name\u{a0}= 'a'", "a space that is not a plain one")]
    {
        job.write("job.toml", line);
        job.start("validate --offline").exits(2, &["job.toml:1", cause]);
    }
}
