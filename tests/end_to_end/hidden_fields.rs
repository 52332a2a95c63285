//! Tests that `mask`, `drop` and `keep` hold through everything that moves a field: `split`, envelopes,
//! JSON within strings, and other shapes. They run in local mode.

use serde_json::{Value, json};

use crate::support::cassandra::job_with_table;
use crate::support::{FileTree, Job, json};

const FILES: &str = "[files]\nurl = 'file://./data'\npath = 'all'\n";
const SECRET: &str = "hunter2";
/// An addition that rejects every record.
const FAILS: &str = "add.x = '1 / 0'";

fn job(steps: &str) -> Job {
    Job::new(&format!("{steps}\n{FILES}"))
}

fn records(job: &Job) -> Vec<Value> {
    FileTree::read(&job.path("out/files")).lines().into_iter().map(json).collect()
}

/// Returns the value of the only dead letter.
fn dead_value(job: &Job) -> Value {
    let [dead_letter] = &job.local_lines("dead-letters.jsonl")[..] else { panic!("not one") };
    json(dead_letter["value"].as_str().unwrap())
}

#[test]
fn keep_hides_the_parts_of_a_message_that_reach_no_record() {
    let batch =
        json!({ "email": SECRET, "device": 7, "items": [{ "id": 1, "pin": SECRET }, { "id": 2 }] });
    let items = json!([{ "id": 1 }, { "id": 2 }]);
    let source = |query: &str| json!({ "lsn": 5, "query": query });
    let event = json!({
        "before": { "id": 1, "old": SECRET }, "after": { "id": 1, "new": SECRET },
        "op": "u", "source": source(SECRET),
    });
    let row = json!({ "id": 1 });
    let cases = [
        ("split = 'items'\nparent_field = ''", "'id'", &batch, json!({ "items": items })),
        ("split = 'items'", "'id, _parent.device'", &batch, json!({ "device": 7, "items": items })),
        (
            "envelope = 'debezium'",
            "'id'",
            &event,
            json!({ "before": row, "after": row, "op": "u", "source": source("***") }),
        ),
    ];
    for (parse, keep, message, expected) in cases {
        let steps = format!("[parse]\n{parse}\n[shape]\nkeep = {keep}");
        let failing = job(&format!("{steps}\n{FAILS}"));
        failing.local("", &[message]);
        assert_eq!(dead_value(&failing), expected);

        let storing = job_with_table(
            "id int PRIMARY KEY, raw text",
            &format!("columns.raw = '$value'\n{steps}"),
        );
        storing.local("", &[message]);
        let rows = storing.local_lines(&format!("tables/tests.{}.jsonl", storing.name));
        assert_eq!(json(rows[0]["raw"].as_str().unwrap()), expected);
    }
}

#[test]
fn keep_hides_the_fields_of_a_bad_row_unless_no_row_is_good() {
    let job =
        job("[parse]\nformat = 'csv'\ncolumns = 'id, pin'\ntypes.id = 'int'\n[shape]\nkeep = 'id'");
    let message = |value: String| json!({ "value": value });
    job.local("--envelope", &[message(format!("1,{SECRET}\nx,{SECRET}")), message("y,2".into())]);
    let dead_letters = job.local_lines("dead-letters.jsonl");
    assert_eq!(
        Vec::from_iter(dead_letters.iter().map(|one| &one["value"])),
        ["1,***\nx,***", "y,2"]
    );
}

#[test]
fn a_path_through_the_array_or_the_envelope_that_parse_removes_is_refused() {
    let cases = [
        ("split = 'items'", "mask = 'items.card'", "that field as `card`"),
        ("split = 'order.items'", "drop = 'order'", "is where `parse` (json, split = order.items)"),
        ("envelope = 'debezium'", "mask = 'after.email'", "that field as `email`"),
        ("envelope = 'connect'", "drop = 'payload.email'", "that field as `email`"),
    ];
    for (parse, shape, error) in cases {
        let job = job(&format!("[parse]\n{parse}\n[shape]\n{shape}"));
        job.start("validate --offline").exits(2, &[error]);
    }

    let job = job("[parse]\nsplit = 'items'\n[shape]\nmask = 'items.card, card, email'");
    job.write(
        "input.jsonl",
        &json!({ "email": SECRET, "items": [{ "card": SECRET }] }).to_string(),
    );
    let mut run = job.start("local --input input.jsonl --out out");
    run.exits(0, &[]);
    assert!(!run.log().contains("`email`"), "{}", run.log());
    assert_eq!(records(&job), [json!({ "card": "***", "_parent": { "email": "***" } })]);
}

#[test]
fn masks_and_drops_hold_whichever_shape_comes_first() {
    let message =
        json!({ "id": 0, "data": { "id": 1, "email": SECRET, "user": { "pin": SECRET } } });
    let shaped = |first: &str, second: &str| {
        let job = job(&format!("[[shape]]\nname = 'a'\n{first}\n[[shape]]\nname = 'b'\n{second}"));
        job.local("", &[&message]);
        records(&job)
    };
    assert_eq!(
        shaped("flatten = true", "drop = 'data.email, data.user'"),
        [json!({ "id": 0, "data_id": 1 })]
    );
    assert_eq!(
        shaped("drop = 'id'\nmask = 'email, user_pin'", "lift = 'data'\nflatten = true"),
        [json!({ "id": 1, "email": "***", "user_pin": "***" })]
    );
    assert_eq!(
        shaped(
            "flatten = true",
            "drop = 'data_email, data_user_pin'\nadd.n = 'size(record.data_email)'"
        ),
        [json!({ "id": 0, "data_id": 1, "n": 7 })]
    );
}

#[test]
fn a_drop_that_would_undo_an_earlier_shape_or_miss_its_copy_is_refused() {
    let cases = [
        ("lift = 'data'", "drop = 'data'", "lifts or renames first"),
        ("rename.name = 'full_name'", "drop = 'name'", "lifts or renames first"),
        ("add.copy = 'record.u'", "drop = 'u.ssn'\nadd.h = 'sha256(record.u.ssn)'", "would stay"),
    ];
    for (first, second, error) in cases {
        let job = job(&format!("[[shape]]\nname = 'a'\n{first}\n[[shape]]\nname = 'b'\n{second}"));
        job.start("validate --offline").exits(2, &[error]);
    }
}

#[test]
fn masks_and_drops_reach_into_a_string_that_holds_json() {
    let profile = |ssn: &str, pin: &str| format!(r#"{{"ssn":"{ssn}",{pin}"n":1.10}}"#);
    let row = json!({ "id": 1, "profile": profile(SECRET, r#""pin":"hunter3","#) });
    let fields =
        json!([{ "type": "int32", "field": "id" }, { "type": "string", "field": "profile" }]);
    let wrapped = json!({ "schema": { "type": "struct", "fields": fields }, "payload": row });
    for (envelope, message) in [("none", &row), ("connect", &wrapped)] {
        let steps = format!(
            "[parse]\nenvelope = '{envelope}'\n[shape]\nmask = 'profile.ssn'\ndrop = 'profile.pin'"
        );
        let expected = json!({ "id": 1, "profile": profile("***", "") });
        let passing = job(&steps);
        passing.local("", &[message]);
        assert_eq!(records(&passing), std::slice::from_ref(&expected));

        let failing = job(&format!("{steps}\n{FAILS}"));
        failing.local("", &[message]);
        let value = dead_value(&failing);
        assert_eq!(*value.get("payload").unwrap_or(&value), expected);
    }

    let job = job("[shape]\nmask = 'body.ssn'\nadd.copy = 'record.body'");
    let bodies = ["[INFO] {main} up", r#"{"ssn":"hunter2"}"#, r#"[null,{"ssn":"hunt"#];
    job.local("", &bodies.map(|body| json!({ "body": body })));
    let stored = [bodies[0], r#"{"ssn":"***"}"#];
    assert_eq!(records(&job), stored.map(|body| json!({ "body": body, "copy": body })));
    assert_eq!(
        job.local_errors(),
        ["the field `body.ssn` may lie in a string whose JSON is broken"]
    );
}

#[test]
fn embedded_json_applies_to_each_element_and_a_broken_string_costs_only_its_own() {
    let body = |text: &str| json!({ "body": text });
    let message =
        json!({ "items": [body(r#"{"ssn":"hunter2"}"#), body("{oops"), body("[INFO] up")] });
    for path in ["body", "items.body"] {
        let job = job(&format!(
            "[parse]\nsplit = 'items'\nembedded_json = '{path}'\n[shape]\nmask = 'body.ssn'"
        ));
        job.local("", &[&message]);
        assert_eq!(records(&job), [json!({ "body": { "ssn": "***" } }), body("[INFO] up")]);
        assert!(job.local_errors()[0].starts_with("element 2 of 3: a string that"));
        assert!(!dead_value(&job).to_string().contains(SECRET));
    }

    let job = job("[parse]\nsplit = 'items'\nembedded_json = 'items'");
    job.local("", &[json!({ "items": [r#"{"id":1}"#, r#"{"id":2}"#] })]);
    assert_eq!(records(&job), [json!({ "id": 1 }), json!({ "id": 2 })]);
}
