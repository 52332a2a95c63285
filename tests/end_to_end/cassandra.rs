//! Tests of how the Cassandra sink turns records into rows: types, nulls, keys, write timestamps,
//! tombstones, counters and credentials. Many also check that local mode gives the same rows.
//! `cassandra_rows.rs` covers kills and replays.

use std::process::Command;

use serde_json::{Value, json};

use crate::support::cassandra::{CASSANDRA, Cassandra, KEYSPACE, job_with_table};
use crate::support::kafka::{Topic, header, read_dead_letters};
use crate::support::{Job, example, json};

/// A column's type, a field as JSON, and how the server and local mode show the value, if that
/// differs from the field.
type TypeCase = (&'static str, &'static str, Option<(&'static str, &'static str)>);

/// One case for each type and notable spelling.
const TYPES: [TypeCase; 33] = [
    ("ascii", r#""plain""#, None),
    ("text", r#""it's \"café\"; DROP TABLE x; --""#, None),
    ("varchar", r#"{"a":1}"#, Some((r#""{\"a\":1}""#, r#""{\"a\":1}""#))),
    ("boolean", "true", None),
    ("tinyint", "-128", None),
    ("smallint", r#""32767""#, Some(("32767", "32767"))),
    ("int", "2e3", Some(("2000", "2000"))),
    ("bigint", "9223372036854775807", None),
    ("varint", "-123456789012345678901234567890", None),
    ("decimal", "123456789012345678901.9900", None),
    ("float", "1.5", None),
    ("double", "0.1", None),
    ("blob", r#""0x00ff""#, None),
    ("blob", r#""AP8=""#, Some((r#""0x00ff""#, r#""0x00ff""#))),
    (
        "timestamp",
        r#""2031-03-10T01:30:00.25+02:00""#,
        Some((r#""2031-03-09 23:30:00.250Z""#, r#""2031-03-09T23:30:00.25Z""#)),
    ),
    (
        "timestamp",
        "1930867199",
        Some((r#""2031-03-09 23:59:59.000Z""#, r#""2031-03-09T23:59:59Z""#)),
    ),
    ("date", r#""1969-12-31""#, None),
    ("time", r#""23:59:59.123456789""#, None),
    ("duration", r#""1y2mo3d1h30m""#, Some((r#""1y2mo3d1h30m""#, r#""14mo3d5400000000000ns""#))),
    ("inet", r#""192.0.2.1""#, None),
    ("uuid", r#""123e4567-e89b-42d3-a456-426614174000""#, None),
    ("timeuuid", r#""50554d6e-29bb-11e5-b345-feff819cdc9f""#, None),
    ("frozen<list<int>>", "[3,1,3]", None),
    ("list<text>", r#"["b","a"]"#, None),
    ("set<int>", "[10,9,10]", Some(("[9,10]", "[9,10]"))),
    ("map<int,frozen<set<text>>>", r#"{"1":["a"],"2":["b"]}"#, None),
    ("tuple<int,text,boolean>", r#"[1,null,false]"#, None),
    ("vector<float,2>", "[0.5,1.5]", None),
    ("place_NAME", r#"{"city":"Oslo","zip":null}"#, None),
    (
        "frozen<place_NAME>",
        r#"{"City":"Oslo"}"#,
        Some((r#"{"city":"Oslo","zip":null}"#, r#"{"city":"Oslo","zip":null}"#)),
    ),
    ("set<frozen<place_NAME>>", r#"[{"city":"Oslo","zip":1}]"#, None),
    ("date", r#""9999-12-31""#, None),
    ("double", "1234567890123456800", Some(("1.23456789012345677E18", "1.2345678901234568e+18"))),
];

#[test]
fn every_type_is_converted_alike_by_the_server_and_by_local_mode() {
    let job = job_with_table("", "");
    let columns: String =
        (10..).zip(TYPES).map(|(n, (kind, ..))| format!(", c{n} {kind}")).collect();
    let schema = format!(
        "{KEYSPACE} -- a comment; with a semicolon\nCREATE TYPE place_NAME (city text, zip int);\n\
         CREATE TABLE NAME (id int PRIMARY KEY{columns}) WITH comment = 'a; b'"
    );
    job.write("schema.cql", &schema);
    let row = |pick: fn((&'static str, &'static str)) -> &'static str, is_input: bool| {
        let cell = |(n, (_, field, shown)): (i32, (&str, &'static str, Option<_>))| {
            format!(r#","c{n}":{}"#, shown.filter(|_| !is_input).map_or(field, pick))
        };
        format!(r#"{{"id":1{}}}"#, (10..).zip(TYPES).map(cell).collect::<String>())
    };
    let input = row(|shown| shown.0, true);
    Topic::create(&job.name, 1).send(0, [&input]);
    assert_eq!(job.run_to_end()["dead_letters"], 0);
    // The rows are compared as text, since parsing would round the long numbers.
    let compact = CASSANDRA.texts(&job, "*", "")[0].replace("\": ", "\":").replace(", ", ",");
    assert_eq!(compact, row(|shown| shown.0, false));
    job.local("", &[input]);
    let local = std::fs::read_to_string(job.path(&format!("out/tables/tests.{}.jsonl", job.name)));
    assert_eq!(local.unwrap().trim_end(), row(|shown| shown.1, false));
}

/// Runs the envelopes on the servers and in local mode, checks that both give the same rows, and
/// returns the rows.
fn rows_on_server_and_locally(job: &Job, envelopes: &[Value]) -> Vec<Value> {
    let local = job.local("--envelope", envelopes);
    job.report("produce --envelope --input input.jsonl --partitions 1");
    let summary = job.run_to_end();
    for count in ["read", "written", "tombstones", "dead_letters"] {
        assert_eq!(summary[count], local[count]);
    }
    let rows = CASSANDRA.rows(job, "*");
    assert_eq!(job.local_lines(&format!("tables/tests.{}.jsonl", job.name)), rows);
    rows
}

/// Wraps each value in an envelope for `--envelope`.
fn values(values: impl IntoIterator<Item = Value>) -> Vec<Value> {
    values.into_iter().map(|value| json!({ "value": value })).collect()
}

#[test]
fn an_absent_field_leaves_its_cell_alone_and_a_null_follows_the_setting() {
    for (setting, hue) in [("", Value::Null), ("on_null = 'skip'", json!("red"))] {
        let job = job_with_table("id int PRIMARY KEY, hue text, qty int", setting);
        let records = [
            json!({ "id": 7, "hue": "red", "qty": 2 }),
            json!({ "id": 7, "qty": 3 }),
            json!({ "id": 7, "hue": null }),
            json!({ "id": 8, "hue": "red", "qty": 2 }),
            json!({ "id": 8, "qty": 3 }),
        ];
        let rows =
            [json!({ "id": 7, "hue": hue, "qty": 3 }), json!({ "id": 8, "hue": "red", "qty": 3 })];
        assert_eq!(rows_on_server_and_locally(&job, &values(records)), rows);
    }
}

#[test]
fn large_rows_land_over_many_keys_and_under_one() {
    let job = job_with_table("id int, n int, body text, PRIMARY KEY (id, n)", "");
    let row = |id, n| json!({ "id": id, "n": n, "body": "x".repeat(4096) });
    let rows = (1..=400).map(|id| row(id, 0)).chain((0..400).map(|n| row(0, n)));
    Topic::create(&job.name, 1).send(0, rows);
    job.run_to_end();
    assert_eq!(CASSANDRA.rows(&job, "id, n").len(), 800);
    assert_eq!(json(&CASSANDRA.texts(&job, "*", "WHERE id = 0 AND n = 399")[0]), row(0, 399));
}

#[test]
fn rows_that_share_a_partition_keep_their_timestamps_and_a_refused_one_costs_only_itself() {
    let job = job_with_table("", "");
    // A table with compact storage refuses an empty clustering key, and only the server checks
    // that.
    let table = "CREATE TABLE NAME (shop int, id text, n int, PRIMARY KEY (shop, id))
                 WITH COMPACT STORAGE";
    job.write("schema.cql", &format!("{KEYSPACE}\n{table}"));
    let id = |n: i64| if n % 250 == 7 { String::new() } else { format!("{:02}", n % 50) };
    let record = |n| json!({ "shop": n % 2, "id": id(n), "n": n }).to_string();
    let topic = Topic::create(&job.name, 1);
    let records = Vec::from_iter((0..1000).map(record));
    let send = |record| topic.record(0, String::as_bytes(record)).timestamp(1_700_000_000_000);
    topic.send_records(records.iter().map(send));
    assert_eq!(job.run_to_end()["written"]["cassandra"], 996);
    let row = |n| json!({ "id": id(n), "n": n, "at": 1_700_000_000_000_000 + n });
    let rows = CASSANDRA.rows(&job, "id, n, writetime(n) AS at");
    assert_eq!(rows, Vec::from_iter((950..1000).map(row)));
    let dead_letters = read_dead_letters(&job.name);
    assert!(dead_letters.keys().eq(&[7, 257, 507, 757]), "{:?}", dead_letters.keys());
    assert!(header(&dead_letters[&7], "rainband.error").starts_with("Cassandra refuses the row"));
}

#[test]
fn of_two_rows_in_one_batch_the_later_wins_by_the_clock_too() {
    let job =
        job_with_table("shop int, id int, n int, PRIMARY KEY (shop, id)", "timestamp = 'now'");
    // If the two writes had equal timestamps, Cassandra would keep the greater value, which is the
    // first.
    let record = |id, n| json!({ "shop": 1, "id": id, "n": n }).to_string();
    let records = Vec::from_iter((0..500).flat_map(|id| [record(id, 2), record(id, 1)]));
    let topic = Topic::create(&job.name, 1);
    topic.send_records(records.iter().map(|record| topic.record(0, record.as_bytes())));
    job.run_to_end();
    let rows = Vec::from_iter((0..500).map(|id| json!({ "id": id, "n": 1 })));
    assert_eq!(CASSANDRA.rows(&job, "id, n"), rows);
}

#[test]
fn the_highest_offset_wins_even_when_the_first_record_lands_last() {
    let job = job_with_table("id int PRIMARY KEY, n int", "");
    let topic = Topic::create(&job.name, 4);
    for partition in 0..4 {
        let values: Vec<_> =
            (1..=1000).rev().map(|n| json!({ "id": partition, "n": n }).to_string()).collect();
        topic.send_records(
            values
                .iter()
                .map(|v| topic.record(partition, v.as_bytes()).timestamp(1_700_000_000_000)),
        );
    }
    let mut late = Command::new(example("late_replay"));
    late.args(["run", "--config", "job.toml", "--until-end", "--json"]);
    assert_eq!(job.start_program(&mut late).report()["written"]["cassandra"], 4000);
    let rows: Vec<_> =
        (0..4).map(|id| json!({ "id": id, "n": 1, "at": 1_700_000_000_000_999u64 })).collect();
    assert_eq!(CASSANDRA.rows(&job, "id, n, writetime(n) AS at"), rows);
}

#[test]
fn a_bad_key_or_a_number_that_does_not_fit_is_a_dead_letter_that_names_the_column() {
    let job = job_with_table(
        "id text PRIMARY KEY, small int, big bigint, real float, tags set<int>, at timestamp",
        "",
    );
    let bad = [
        (json!({ "small": 1 }), "id"),
        (json!({ "id": null }), "id"),
        (json!({ "id": "" }), "id"),
        (json!({ "id": "x".repeat(70_000) }), "id"),
        (json!({ "id": "a", "small": 2_147_483_648u64 }), "small"),
        (json!({ "id": "a", "small": 1.5 }), "small"),
        (json!({ "id": "a", "small": "1e999999999" }), "small"),
        (json!({ "id": "a", "big": 9_223_372_036_854_775_808u64 }), "big"),
        (json!({ "id": "a", "real": 1e39 }), "real"),
        (json!({ "id": "a", "real": 16_777_217 }), "real"),
        (json!({ "id": "a", "real": 16_777_217.0 }), "real"),
        (json!({ "id": "a", "tags": [1, null] }), "tags"),
        (json!({ "id": "a", "at": 1000 }), "at"),
        (json!({ "id": "a", "at": "2031030923" }), "at"),
    ];
    let records =
        bad.iter().map(|(record, _)| record.clone()).chain([json!({ "id": "good", "small": -7 })]);
    let row =
        json!({ "id": "good", "small": -7, "big": null, "real": null, "tags": null, "at": null });
    assert_eq!(rows_on_server_and_locally(&job, &values(records)), [row]);
    let dead_letters = read_dead_letters(&job.name);
    let local = job.local_lines("dead-letters.jsonl");
    for (offset, (_, column)) in (0..).zip(bad) {
        let error = header(&dead_letters[&offset], "rainband.error");
        assert!(error.starts_with(&format!("column `{column}`")), "{error}");
        assert_eq!(local[offset as usize]["error"], error);
    }
}

#[test]
fn a_tombstone_deletes_its_row_when_asked_to() {
    for (setting, kept) in [("", vec![1, 2, 3]), ("on_tombstone = 'delete'", vec![3])] {
        let job = job_with_table("id int PRIMARY KEY", setting);
        let put = |id: i32| json!({ "key": id.to_string(), "value": { "id": id } });
        let delete = |key: Value| json!({ "key": key, "value": null });
        let envelopes = [
            put(1),
            put(2),
            put(3),
            delete(json!("\"1\"")),
            delete(json!({ "id": 2 })),
            delete(json!("3")),
            put(3),
        ];
        let rows: Vec<_> = kept.iter().map(|id| json!({ "id": id })).collect();
        assert_eq!(rows_on_server_and_locally(&job, &envelopes), rows);
    }
}

#[test]
fn columns_come_from_paths_and_from_the_message_and_a_field_can_be_the_timestamp() {
    let job = job_with_table(
        r#"id text PRIMARY KEY, "User; Id" int, userName text, off bigint, trace text, raw blob"#,
        "timestamp = 'field:at'\nttl = '1d'\nconsistency = 'one'\nlocal_dc = 'datacenter1'\n\
         columns = { id = '$key', 'User; Id' = 'user.id', off = '$offset', trace = '$header.trace', raw = '$key' }",
    );
    let envelope = |at: &str, id: i32| json!({ "key": "k", "headers": { "trace": "t" }, "value": { "at": at, "user": { "id": id }, "userName": "ann" } });
    job.local(
        "--envelope",
        &[envelope("2024-01-02T00:00:00Z", 2), envelope("2024-01-01T00:00:00Z", 1)],
    );
    job.report("produce --envelope --input input.jsonl");
    job.run_to_end();
    let row =
        json!({ "id": "k", "user": 2, "username": "ann", "off": 0, "trace": "t", "raw": "0x6b" });
    assert_eq!(CASSANDRA.rows(&job, r#"id, "User; Id" AS user, username, off, trace, raw"#), [row]);
    let cell = CASSANDRA.rows(&job, "writetime(off) AS at, ttl(off) AS left").remove(0);
    assert_eq!(cell["at"], 1_704_153_600_000_000u64);
    assert!((80_000..=86_400).contains(&cell["left"].as_i64().unwrap()));
    assert_eq!(job.local_lines(&format!("tables/tests.{}.jsonl", job.name))[0]["User; Id"], 2);
    job.start("run --set cassandra.local_dc=moon")
        .exits(2, &["`cassandra.local_dc`", "datacenter1"]);
    job.start("validate --set cassandra.columns.nope=x").exits(2, &["names `nope`", "username"]);
}

#[test]
fn counters_are_refused_unless_at_least_once_is_accepted() {
    let columns = "id int PRIMARY KEY, hits counter, misses counter";
    let refused = job_with_table(columns, "");
    Topic::create(&refused.name, 1).send(0, [json!({ "id": 1, "hits": 2 })]);
    refused.start("run --until-end").exits(2, &["`totals`", "at-least-once"]);
    assert_eq!(CASSANDRA.rows(&refused, "*").len(), 0);

    let job = job_with_table(columns, "counters = 'at-least-once'");
    let records = [json!({ "id": 1, "hits": 2 }), json!({ "id": 1, "hits": 3, "misses": null })];
    assert_eq!(
        rows_on_server_and_locally(&job, &values(records)),
        [json!({ "id": 1, "hits": 5, "misses": null })]
    );
}

#[test]
fn a_password_is_used_and_never_shown() {
    let job =
        job_with_table("id int PRIMARY KEY", "username = 'cassandra'\npassword = '${SECRET}'");
    Topic::create(&job.name, 1).send_ids(0, 0..2);
    let authenticated = Cassandra::authenticated();
    let run = |password: &str| {
        let arguments = "run --until-end --json --set cassandra.hosts=127.0.0.1:9142";
        job.start_with(arguments, &[("SECRET", password.as_ref())])
    };
    let mut refused = run("hunter2");
    refused.exits(1, &["refuses the credentials", "`password`"]);
    assert!(!(refused.log() + &refused.output()).contains("hunter2"));
    run("cassandra").report();
    assert_eq!(authenticated.rows(&job, "id"), [json!({ "id": 0 }), json!({ "id": 1 })]);
}
