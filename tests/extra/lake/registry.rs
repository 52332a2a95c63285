//! Tests of reading Avro through the Schema Registry or a schema file: outages, credentials,
//! contexts, framing and keys. Files in the job's folder control the mock, `registry.py`.

use std::fs;

use base64::prelude::*;
use serde_json::json;

use super::formats::{click, versions};
use super::{AvroJob, clients, read, record, rows, sink};
use crate::support::cassandra::{CASSANDRA, KEYSPACE};
use crate::support::kafka::{Topic, header, read_dead_letters};
use crate::support::outages::{WITH_STATUS, await_outages, no_answer};
use crate::support::{FileTree, Job, certificates, wait_until};

/// Returns how often the mock registry has been asked for its most requested path.
fn most_requests_for_one_path(job: &Job) -> usize {
    let log = fs::read_to_string(job.path("asked")).unwrap();
    let count = |path: &str| log.lines().filter(|line| *line == path).count();
    log.lines().map(count).max().unwrap_or(0)
}

#[test]
fn an_outage_of_the_registry_is_waited_out_and_bad_messages_cost_one_record_each() {
    let worker = format!("{WITH_STATUS}message_timeout = '3s'\nmax_retries = 0\n");
    let avro = AvroJob::new(&format!("{worker}{}", sink("lines", "jsonl", "roll_age = '1s'")));
    let job = &avro.job;
    let topic = Topic::create(&avro.job.name, 2);
    avro.send(&versions(), [(0, 1, click(0, 0))]);
    let mut worker = job.start("run --json");
    wait_until("it knows the first version", || topic.committed(&job.name)[1] == 1);

    avro.send(&versions(), [(1, 0, click(1, 1))]);
    wait_until("it knows the second", || topic.has_no_lag(&job.name));
    worker.terminate();
    avro.send(&[record("Other", &[("id", json!("long"))])], [(0, 0, json!({ "id": 2 }))]);
    let bad: [&[u8]; 5] = [
        b"\0\0\0\x03\xe7\x02",
        b"\0\xff\xff\xff\xff",
        b"{\"id\":1}",
        b"\0\0\0\0\x01\x02\x08ab",
        b"\0\0\0\0\x01\x02\x02a!",
    ];
    topic.send_records(bad.map(|value| topic.record(0, value)));
    avro.send(&versions(), [(0, 0, click(3, 0))]);

    job.write("asked", "");
    job.write("hung", "");
    worker = job.start("run --json");
    worker.await_log("is waiting");
    await_outages(&worker.http(), &[no_answer("parse", avro.url.trim_start_matches("http://"))]);
    job.write("down", "");
    // The worker repeats a request only after the last one has failed. The first repeat thus shows
    // that a request has timed out, which takes several times `message_timeout`.
    wait_until("a request has timed out", || most_requests_for_one_path(job) >= 2);
    let requests_while_hung = most_requests_for_one_path(job);
    fs::remove_file(job.path("hung")).unwrap();
    // With the next request the bolt gets the 503, and the request after that shows that the
    // record is still being retried.
    wait_until("a request is retried after a 503", || {
        most_requests_for_one_path(job) >= requests_while_hung + 2
    });
    assert_eq!((topic.committed(&job.name), read_dead_letters(&job.name).len()), (vec![1, 1], 0));
    job.start("validate").exits(1, &["the schema registry", "503"]);
    fs::remove_file(job.path("down")).unwrap();
    wait_until("the lag is zero", || topic.has_no_lag(&job.name));
    assert_eq!(FileTree::read(&job.path("data")).ids(), [0, 1, 2, 3]);
    let errors = read_dead_letters(&job.name)
        .into_values()
        .map(|dead_letter| header(&dead_letter, "rainband.error"));
    assert_eq!(
        Vec::from_iter(errors),
        [
            "the schema with the id 999 is not in the registry",
            "the schema with the id 4294967295 is not in the registry",
            "the value does not begin with a zero and a schema's id, as Confluent's serializers write. \
             It looks like a JSON object; to read it, set `format = \"json\"` in `[parse]`, or \
             `avro_encoding = \"json\"` for Avro's JSON encoding",
            "the value is not Avro of schema 1: the field `page` is truncated",
            "the value is not Avro of schema 1: the record is followed by 1 more byte",
        ]
    );

    // Schemas that the worker has fetched stay usable during an outage.
    job.write("down", "");
    job.write("asked", "");
    topic.send_records([topic.record(1, b"\0\0\0\0\x01\x08\x00")]);
    wait_until("the lag is zero", || topic.has_no_lag(&job.name));
    assert_eq!(fs::read_to_string(job.path("asked")).unwrap(), "");
    assert_eq!(worker.terminate()["dead_letters"], 5);
}

#[test]
fn the_registry_takes_tls_and_credentials_and_wrong_ones_are_named() {
    let folder = certificates();
    let sinks = sink("lines", "jsonl", "");
    let file = |setting: &str, name: &str| {
        format!("--set parse.tls.{setting}={}", folder.join(name).display())
    };
    let avro = AvroJob::with_tls(&[&folder], &sinks);
    let job = &avro.job;
    let ca = file("ca", "ca.pem");
    Topic::create(&job.name, 1);
    avro.send(&versions(), [(0, 0, click(0, 0))]);
    job.write("authorization", &format!("Basic {}", BASE64_STANDARD.encode("etl:right")));
    let cases = [
        (String::new(), "`parse.tls.ca`"),
        (file("ca", "stranger.pem"), "`parse.tls.ca`"),
        (ca.clone(), "set `parse.username`"),
        (
            format!("{ca} --set parse.username=etl --set parse.password=hunter2"),
            "check `parse.username` and `parse.password`",
        ),
        (format!("{ca} --set parse.token=hunter2"), "check `parse.token`"),
    ];
    for (index, (flags, named)) in cases.iter().enumerate() {
        let mut run =
            job.start(&format!("{} {flags}", if index % 3 == 0 { "run" } else { "validate" }));
        run.exits(1, &[named]);
        assert!(!(run.log() + &run.output()).contains("hunter2"));
    }
    assert_eq!(
        job.report(&format!(
            "run --until-end {ca} --set parse.username=etl --set parse.password=right"
        ))["written"]["lines"],
        1
    );
    job.write("authorization", "Bearer right");
    job.report(&format!(
        "validate {ca} --set parse.token=right --set parse.registry=https://127.0.0.1:1,{}",
        avro.url
    ));

    let mutual = AvroJob::with_tls(&[&folder, "mutual".as_ref()], &sinks);
    Topic::create(&mutual.job.name, 1);
    let identity = |name: &str| {
        format!(
            "validate {ca} {} {}",
            file("certificate", &format!("{name}.pem")),
            file("key", &format!("{name}.key"))
        )
    };
    mutual.job.start(&identity("stranger")).exits(1, &["`parse.tls.certificate`"]);
    mutual.job.report(&identity("client"));
}

#[test]
fn a_schema_file_reads_messages_with_and_without_a_frame() {
    let job = Job::new(&format!(
        "[parse]\nformat = 'avro'\nschema = 'x.avsc'\n{}",
        sink("lines", "jsonl", "")
    ));
    job.write("x.avsc", &json!([record("A", &[("id", json!("long"))]), "string"]).to_string());
    let input = |values: &[&[u8]]| {
        Vec::from_iter(
            values.iter().map(|value| json!({ "value_base64": BASE64_STANDARD.encode(value) })),
        )
    };
    job.local("--envelope", &input(&[b"\0\x02", b"\0\0\0\0\x09\0\x04", b"\x02\x02x", b"\x04"]));
    assert_eq!(
        FileTree::read(&job.path("out/files")).lines(),
        [r#"{"id":1}"#, r#"{"id":2}"#, r#"{"value":"x"}"#]
    );
    assert_eq!(
        job.local_lines("dead-letters.jsonl")[0]["error"],
        "the value is not Avro of `parse.schema`: the record has the index 2, but its union or enum has only 2 choices"
    );

    job.write(
        "x.avsc",
        &record(
            "B",
            &[
                ("four", json!({ "type": "fixed", "name": "F", "size": 4 })),
                ("rest", json!("bytes")),
            ],
        )
        .to_string(),
    );
    let both = input(&[b"\0\0\0\0\x0aabcd\0"]);
    assert_eq!(job.local("--envelope", &both)["dead_letters"], 1);
    assert_eq!(job.local("--envelope --set parse.framing=none", &both)["dead_letters"], 0);
}

#[test]
fn one_id_has_another_schema_in_another_context() {
    let avro = AvroJob::new(&sink("lines", "jsonl", ""));
    let job = &avro.job;
    let orders = Topic::create(&format!("{}-orders", job.name), 1);
    Topic::create(&job.name, 1);
    avro.send(
        &[record("User", &[("user_id", json!("long")), ("email", json!("string"))])],
        [(0, 0, json!({ "user_id": 1, "email": "e" }))],
    );
    job.write("contexts", &json!({ "NAME-orders-value": record("Order", &[("cents", json!("long")), ("currency", json!("string"))]) }).to_string());
    orders.send_records([orders.record(0, b"\0\0\0\0\x01\x9e\x1f\x06EUR")]);
    job.report("run --until-end --set kafka.topics=NAME,NAME-orders");
    let data = FileTree::read(&job.path("data"));
    let mut lines = data.lines();
    lines.sort();
    assert_eq!(lines, [r#"{"cents":1999,"currency":"EUR"}"#, r#"{"user_id":1,"email":"e"}"#]);
}

fn send_keyed(avro: &AvroJob, plan: serde_json::Value) {
    Topic::create(&avro.job.name, 1);
    avro.job.write("plan.json", &plan.to_string());
    clients(&[
        "send-keyed",
        &avro.url,
        &avro.job.name,
        avro.job.path("plan.json").to_str().unwrap(),
    ]);
}

#[test]
fn keys_are_decoded_like_values() {
    let table = "[cassandra]\nhosts = ['127.0.0.1:9042']\ntable = 'tests.NAME'\nschema = 'schema.cql'\non_tombstone = 'delete'\n";
    let avro = AvroJob::new(&format!(
        "[shape.add]\nkey = 'message.key.id'\n{table}{}",
        sink("rows", "parquet", "")
    ));
    let job = &avro.job;
    job.write(
        "schema.cql",
        &format!("{KEYSPACE}\nCREATE TABLE tests.NAME (id bigint PRIMARY KEY);"),
    );
    // The first id is valid UTF-8 in Avro, and the second is not.
    let [small, large] = [1, 1000].map(|id| json!({ "id": id }));
    let schema = |name| record(name, &[("id", json!("long"))]);
    send_keyed(
        &avro,
        json!({ "key": schema("Key"), "value": schema("Row"), "messages": [[small, small], [large, large], [small, null]] }),
    );
    assert_eq!(job.run_to_end()["dead_letters"], 0);
    assert_eq!(CASSANDRA.rows(job, "id"), [large]);
    assert_eq!(
        rows(&read(&job.path("data")), ""),
        [&json!({ "id": 1, "key": 1 }), &json!({ "id": 1000, "key": 1000 })]
    );
}

#[test]
fn top_level_bytes_keep_their_first_byte() {
    let avro =
        AvroJob::new(&format!("[shape.add]\nkey = 'message.key'\n{}", sink("lines", "jsonl", "")));
    send_keyed(
        &avro,
        json!({ "key": "string", "value": "bytes", "messages": [["k", "\u{4}ab"], ["k", "abc"]] }),
    );
    avro.job.run_to_end();
    assert_eq!(
        FileTree::read(&avro.job.path("data")).lines(),
        [r#"{"value":"BGFi","key":"k"}"#, r#"{"value":"YWJj","key":"k"}"#]
    );
}
