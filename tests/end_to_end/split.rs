//! Tests of `parse.split`, which makes several records of one message, and of how those elements are
//! rejected and replayed one by one.

use std::fs;
use std::io::Write;

use base64::prelude::*;
use serde_json::{Value, json};

use crate::support::cassandra::{CASSANDRA, job_with_table};
use crate::support::kafka::Topic;
use crate::support::{FileTree, Job, STATIC_MEMBER, json, wait_until};

const FILES: &str = "[files]\nurl = 'file://./lake'\n";

fn local_job(parse: &str, more: &str) -> Job {
    Job::new(&format!("[parse]\n{parse}\n{more}\n{FILES}"))
}

fn local_records(job: &Job) -> Vec<Value> {
    FileTree::read(&job.path("out/files")).lines().into_iter().map(json).collect()
}

fn envelope(value: impl AsRef<[u8]>) -> Value {
    json!({ "value_base64": BASE64_STANDARD.encode(value) })
}

#[test]
fn each_element_is_a_record_with_the_other_fields_and_a_bad_one_costs_only_itself() {
    let job = local_job("split = 'order.items'", "");
    let report = job.local(
        "",
        &[
            r#"{"shop":7,"order":{"id":1,"items":[{"sku":"a"},42,{ },{"_parent":0},null]}}"#,
            r#"{"order":{"items":[{"sku":"b"}]}}"#,
            r#"{"Order.Items":{"sku":"c"}}"#,
            r#"{"order":{"items":[]}}"#,
            r#"{"order":{"items":null}}"#,
            r#"{"order":{"id":2}}"#,
            r#"{"order":{"items":"a,b"}}"#,
        ],
    );
    let parent = json!({ "shop": 7, "order": { "id": 1 } });
    let expected = [
        json!({ "sku": "a", "_parent": parent }),
        json!({ "_parent": parent }),
        json!({ "sku": "b" }),
        json!({ "sku": "c" }),
    ];
    assert_eq!(local_records(&job), expected);
    assert_eq!(report["dropped"], 2);
    assert_eq!(
        job.local_errors(),
        [
            "elements 2, 5 of 5: the element is not a JSON object. Also element 4 of 5: the element has \
             a field `_parent` of its own; set `parse.parent_field` to another name",
            "`order.items`, which `parse.split` names, is missing",
            "`order.items`, which `parse.split` names, is not an array",
        ]
    );

    job.local("--set parse.parent_field=", &[r#"{"shop":7,"order":{"items":[{"_parent":0}]}}"#]);
    assert_eq!(local_records(&job), [json!({ "_parent": 0 })]);
}

#[test]
fn an_array_or_lines_are_split_and_a_single_record_stays_one() {
    let job = local_job("split = '$array'", "");
    job.local("", &[r#" [{"id":1}, "x", {"id":2}]"#, r#"{"id":3}"#, "[]", r#"[{"id":4},"#]);
    assert_eq!(FileTree::read(&job.path("out/files")).ids(), [1, 2, 3]);
    let errors = job.local_errors();
    assert!(errors[0].starts_with("element 2 of 3: the value is not a JSON object"), "{errors:?}");
    assert!(errors[1].starts_with("the value is not valid JSON"), "{errors:?}");

    let job = local_job("split = '$lines'", "");
    let values = ["\u{feff}{\"id\":1}\r\n\r\n{\"id\n{\"id\":2}\n", "{\n  \"id\": 3\n}"];
    job.local("--envelope", &values.map(envelope));
    assert_eq!(FileTree::read(&job.path("out/files")).ids(), [1, 2, 3]);
    assert!(job.local_errors()[0].starts_with("element 2 of 3: the value is not valid JSON"));

    job.local("--envelope --set parse.format=text", &[envelope("a b\r\nc\n")]);
    assert_eq!(local_records(&job), [json!({ "value": "a b" }), json!({ "value": "c" })]);
}

#[test]
fn gzipped_lines_with_an_envelope_each_are_split_and_masked() {
    let parse = "split = '$lines'\ncompression = 'gzip'\nenvelope = 'connect'";
    let job = local_job(parse, "[dedup]\n[shape]\nmask = ['card']");
    let fields = [("id", "int32"), ("card", "string")]
        .map(|(field, kind)| json!({ "field": field, "type": kind, "optional": true }));
    let line = |id: Value| {
        let payload = json!({ "id": id, "card": "4111-secret" });
        json!({ "schema": { "type": "struct", "fields": fields }, "payload": payload })
    };
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    write!(gzip, "{}\n{}\n", line(json!(1)), line(Value::Null)).unwrap();
    job.local("--envelope", &[envelope(gzip.finish().unwrap())]);

    assert_eq!(local_records(&job), [json!({ "id": 1, "card": "***" })]);
    let dead_letter = &job.local_lines("dead-letters.jsonl")[0];
    assert!(dead_letter["error"].as_str().unwrap().starts_with("element 2 of 2: the dedup key"));
    let stored = BASE64_STANDARD.decode(dead_letter["value_base64"].as_str().unwrap()).unwrap();
    let stored = std::io::read_to_string(flate2::read::GzDecoder::new(&stored[..])).unwrap();
    assert!(stored.lines().count() == 2 && !stored.contains("secret"), "{stored}");
}

#[test]
fn an_avro_array_is_split_and_masks_reach_its_dead_letter() {
    let job = local_job(
        "format = 'avro'\nschema = 'order.avsc'\nsplit = 'items'",
        "[shape]\nmask = ['card']",
    );
    let card = json!({ "name": "card", "type": "string" });
    let item = json!({ "type": "record", "name": "Item", "fields": [{ "name": "id", "type": "int" }, card] });
    let items = json!({ "name": "items", "type": { "type": "array", "items": ["null", item] } });
    let fields = json!([card, items, { "name": "shop", "type": "int" }]);
    job.write(
        "order.avsc",
        &json!({ "type": "record", "name": "Order", "fields": fields }).to_string(),
    );

    // The card "outer", the items {1, "inner"}, null and {2, "inner"}, and the shop 7.
    let order = b"\x0aouter\x06\x02\x02\x0ainner\x00\x02\x04\x0ainner\x00\x0e";
    job.local("--envelope", &[envelope(order)]);
    let record = |id| json!({ "id": id, "card": "***", "_parent": { "card": "***", "shop": 7 } });
    assert_eq!(local_records(&job), [record(1), record(2)]);
    assert_eq!(job.local_errors(), ["element 2 of 3: the element is not a record"]);
    let stored = job.local_lines("dead-letters.jsonl")[0]["value"].as_str().unwrap().to_owned();
    assert!(stored.contains("***") && !stored.contains("inner") && !stored.contains("outer"));

    job.start("validate --offline --set parse.split=shop")
        .exits(2, &["is not an array of records"]);
}

#[test]
fn thousands_of_bad_elements_make_one_dead_letter_for_each_component_without_masked_values() {
    let steps = "[filter]\nkeep = 'record.n > 0'\n[dedup]\n[shape]\nmask = ['card']\ndrop = ['_parent.note']";
    let job = local_job("split = 'items'", steps);
    let item = |id: i64| match id % 4 {
        0 => json!({ "id": id, "n": 1, "card": "secret" }),
        1 => json!({ "n": 1, "card": "secret" }),
        2 => json!({ "id": id, "n": format!("n{id}"), "card": "secret" }),
        _ => json!({ "id": id - 3, "n": 1, "card": "secret" }),
    };
    let items = Vec::from_iter((0..8000).map(item));
    let message = json!({ "card": "secret", "note": "secret", "items": items });
    job.local("", &[&message]);

    let files = FileTree::read(&job.path("out/files"));
    assert_eq!(files.ids(), Vec::from_iter((0..8000).step_by(4)));
    let dead_letters = fs::read_to_string(job.path("out/dead-letters.jsonl")).unwrap();
    assert_eq!(dead_letters.lines().count(), 2);
    assert!(dead_letters.len() < 4 * message.to_string().len());
    assert!(!dead_letters.contains("secret") && !files.lines().concat().contains("secret"));
    // The ledger has one run of offsets for all lines of the message.
    let ledger = files.0.iter().filter(|(path, _)| path.starts_with("_ledger"));
    let ledger = String::from_iter(ledger.map(|(_, entry)| str::from_utf8(entry).unwrap()));
    assert!(ledger.contains(r#""runs":[[0,0,1,1999]]"#));
}

#[test]
fn the_limit_on_rejects_counts_an_element_as_its_share_of_the_message() {
    let job = local_job("split = '$array'", "[dead_letters]\nmax_share = '20%'\nburst = 1");
    let message = |good| format!("[{}0]", "{},".repeat(good));
    assert_eq!(job.local("", &vec![message(9); 50])["dead_letters"], 50);

    job.write("input.jsonl", &(message(1) + "\n").repeat(50));
    job.start("local --input input.jsonl --out out").exits(1, &["max_share"]);
}

#[test]
fn the_later_of_two_elements_with_one_key_wins_in_cassandra() {
    let columns = "id int, n int, hue text, size int, shop text static, PRIMARY KEY (id, n)";
    let job = job_with_table(columns, "[parse]\nsplit = '$array'");
    // Cassandra would choose the greater value, and the filler is more than one call of the sink takes.
    let mut elements = vec![json!({ "id": 1, "n": 1, "hue": "z", "size": 3, "shop": "z" })];
    elements.extend((2..5000).map(|id| json!({ "id": id, "n": 1 })));
    elements.push(json!({ "id": 1, "n": 1, "hue": "a" }));
    elements.push(json!({ "id": 1, "n": 2, "shop": "a" }));
    let messages = [json!(elements), json!([{ "id": 2, "n": 1, "hue": "z" }, { "id": 0, "n": 1 }])];
    let expected = json!({ "id": 1, "n": 1, "hue": "a", "size": 3, "shop": "a" });

    Topic::create(&job.name, 1).send(0, &messages);
    assert_eq!(job.run_to_end()["written"]["cassandra"], 5003);
    assert_eq!(json(&CASSANDRA.texts(&job, "*", "WHERE id = 1 AND n = 1")[0]), expected);

    job.local("", &messages);
    assert_eq!(job.local_lines(&format!("tables/tests.{}.jsonl", job.name))[1], expected);
}

#[test]
fn elements_land_once_across_a_kill_and_replays_bring_only_the_missing_ones() {
    let settings = format!("[parse]\nsplit = 'items'\n[dedup]\n{FILES}roll_age = '1s'");
    let job = job_with_table("id int PRIMARY KEY, size int", &settings);
    let toml = fs::read_to_string(job.path("job.toml")).unwrap();
    job.write("job.toml", &toml.replace("[cassandra]", &format!("{STATIC_MEMBER}[cassandra]")));
    let topic = Topic::create(&job.name, 1);
    // Each message has a good element, one that Cassandra refuses, one without a key, and a copy of
    // the first element of the message before.
    let message = |n: i64| {
        let id = 3 * n;
        let copy = json!({ "id": (id - 3).max(0), "size": 0 });
        json!({ "items": [{ "id": id, "size": 1 }, { "id": id + 1, "size": "big" }, { "key": id + 2 }, copy] })
    };
    topic.send(0, (0..200).map(message));

    let killed = job.start("run --set worker.max_rate=40");
    wait_until("some records are committed", || topic.committed(&job.name)[0] > 0);
    drop(killed);
    assert!(topic.committed(&job.name)[0] < 200, "it was killed too late");
    job.run_to_end();
    let in_files = || FileTree::read(&job.path("lake")).ids();
    let in_table =
        || Vec::from_iter(CASSANDRA.rows(&job, "id").iter().map(|row| row["id"].as_i64().unwrap()));
    let ids =
        |remainders: &[i64]| Vec::from_iter((0..600).filter(|id| remainders.contains(&(id % 3))));
    assert_eq!((in_files(), in_table()), (ids(&[0, 1]), ids(&[0])));

    let listing = job.text("dead-letters");
    assert!(listing.contains("200 by `dedup`: the dedup key `id` is missing"), "{listing}");
    assert!(listing.contains(", element 2 of 4  {"), "{listing}");
    let trace = job.text("trace NAME:0:7");
    for part in [
        "had element 2 of 4 rejected by `cassandra`, and had element 3 of 4 rejected by `dedup`",
        "`dedup` dropped element 4 of 4 as a duplicate",
        "`files` has it in lines ",
    ] {
        assert!(trace.contains(part), "{trace}");
    }

    // A correction that removes elements would give the others new numbers, so nothing is taken.
    job.text("dead-letters --export open.jsonl");
    let exported = fs::read_to_string(job.path("open.jsonl")).unwrap();
    let mut shortened = json(exported.lines().next().unwrap());
    shortened["value"] = json!(r#"{"items":[{"id":1},{"id":2}]}"#);
    job.write("short.jsonl", &shortened.to_string());
    job.report("replay --dead-letters --from short.jsonl");
    assert!(job.text("trace NAME:0:0").contains("had 4 elements when it was rejected"));
    assert_eq!((in_files(), in_table()), (ids(&[0, 1]), ids(&[0])));

    // Rows that are deleted here would come back if a sibling were written again.
    CASSANDRA.execute(&job, "TRUNCATE NAME");
    job.write("keyed.jsonl", &exported.replace(r#"\"key\""#, r#"\"id\""#));
    job.report("replay --dead-letters --from keyed.jsonl");
    assert_eq!((in_files(), in_table()), (ids(&[0, 1, 2]), ids(&[2])));
    assert_eq!(job.report("dead-letters")["groups"].as_array().unwrap().len(), 1);

    CASSANDRA.execute(&job, "ALTER TABLE NAME DROP size");
    job.report("replay --dead-letters");
    assert_eq!((in_files(), in_table()), (ids(&[0, 1, 2]), ids(&[1, 2])));
    assert_eq!(job.report("dead-letters")["open"], 0);
    assert!(job.text("trace NAME:0:7").contains("was delivered to `cassandra` and `files`"));
    let audit = job.report("audit --deep");
    assert_eq!((&audit["faults"], &audit["topics"][0]["replayed"]), (&json!([]), &json!(200)));
}

#[test]
fn a_message_that_was_rejected_whole_is_replayed_once_split_is_set() {
    let job = Job::new(&format!("[dedup]\n{FILES}"));
    Topic::create(&job.name, 1).send(0, [r#"[{"id":1},{"key":2},{"id":1},{"id":3,"key":3}]"#]);
    job.run_to_end();
    let in_files = || FileTree::read(&job.path("lake")).lines().len();
    for _ in 0..2 {
        job.report("replay --dead-letters --set parse.split=$array");
        assert_eq!(in_files(), 2);
        assert!(job.text("dead-letters").contains("NAME:0:0, element 2 of 4"));
    }
    job.report("replay --dead-letters --set parse.split=$array --set dedup.key=key");
    assert_eq!((in_files(), &job.report("dead-letters")["open"]), (3, &json!(0)));
}
