//! Tests that the values which `[shape]` masks or drops appear in no file, log, HTTP route or dead
//! letter, and that dead letters can still be replayed, corrected and dismissed.

use std::fs;
use std::time::Duration;

use base64::prelude::*;
use rdkafka::message::{Header, Headers, Message, OwnedHeaders};
use serde_json::{Value, json};

use crate::support::kafka::Topic;
use crate::support::{FileTree, Job, get, json, under_load, wait_until};

/// No step reads `card` or `password`. `email` is read to compute a hash, so a dead letter has to
/// keep it.
const SETTINGS: &str = "[shape]\nmask = 'card'\ndrop = ['password', 'email']\n\
    add.hash = \"has(record.email) ? sha256(record.email).substring(0, 8) : null\"\n\
    [files]\nurl = 'file://./data'\ntime_field = 'at'\nroll_age = '1s'\n";
const CARD: &str = "4111111111111111";
const PASSWORD: &str = "hunter2";
const EMAIL: &str = "ann@example.com";

/// Returns a record that the file sink rejects, because its time has no known format.
fn rejected(id: i64) -> Value {
    json!({ "id": id, "at": "06/05/2024", "Card": CARD, "password": PASSWORD })
}

fn with_email(mut record: Value) -> Value {
    record["email"] = json!(EMAIL);
    record
}

/// Returns all keys, values and header values in the dead letter topic, as one text.
fn dead_letters_text(job: &Job) -> String {
    let mut text = Vec::new();
    for dead_letter in Topic::existing(&format!("{}.dead-letters", job.name)).messages() {
        text.extend(dead_letter.key().into_iter().chain(dead_letter.payload()).flatten());
        text.extend(
            dead_letter
                .headers()
                .unwrap()
                .iter()
                .flat_map(|header| header.value.unwrap_or_default()),
        );
    }
    String::from_utf8_lossy(&text).into_owned()
}

#[track_caller]
fn assert_lacks(text: &str, secrets: &[&str]) {
    secrets.iter().for_each(|secret| assert!(!text.contains(secret), "{secret} is in {text}"));
}

#[test]
fn no_route_log_or_dead_letter_shows_a_masked_or_dropped_value() {
    let job = Job::new(&format!(
        "[worker]\nhttp = '127.0.0.1:0'\n[filter]\nkeep = '!has(record.odd) || int(record.email) > 0'\n{SETTINGS}"
    ));
    let topic = Topic::create(&job.name, 1);
    let mut worker = job.start("run --json");
    let address = worker.http();
    let mut odd = with_email(rejected(2));
    odd["odd"] = json!(true);
    let values = [rejected(1).to_string(), format!("{{\"broken\": \"{EMAIL}\""), odd.to_string()];
    let send = |_| {
        topic.send_records(
            values
                .iter()
                .map(|value| topic.record(0, value.as_bytes()))
                .chain([topic.record(0, values[2].as_bytes()).key(EMAIL.as_bytes())]),
        )
    };
    let mut shown = String::new();
    under_load(Duration::from_millis(200), send, || {
        for component in ["kafka", "parse", "filter", "shape"] {
            wait_until("a tap has samples", || {
                let samples = get(
                    &address,
                    &format!("/api/topologies/{}/tap?component={component}&limit=4", job.name),
                )
                .1;
                shown += &samples;
                samples.contains("***")
            });
        }
    });
    wait_until("all is committed", || topic.has_no_lag(&job.name));
    for path in [
        "/status",
        "/metrics",
        "/api/topologies/NAME",
        "/api/topologies/NAME/dead-letters",
        "/api/topologies/NAME/trace?topic=NAME&partition=0&offset=2",
    ] {
        shown += &get(&address, &path.replace("NAME", &job.name)).1;
    }
    shown += &(job.text("dead-letters --json") + &worker.log());
    assert!(
        shown.contains("int() fails") && shown.contains("`record.email` is masked or dropped"),
        "{shown}"
    );
    assert_lacks(&shown, &[CARD, PASSWORD, EMAIL]);
    assert_lacks(&dead_letters_text(&job), &[CARD, PASSWORD]);
    assert!(job.text("dead-letters --json --reveal").contains(EMAIL));
}

#[test]
fn dead_letters_are_replayed_without_their_source_records_and_then_purged() {
    let job = Job::new(SETTINGS);
    let topic = Topic::create(&job.name, 1);
    topic.send(0, [json!("an open letter"), rejected(1), with_email(rejected(2))]);
    job.run_to_end();
    assert!(dead_letters_text(&job).contains(EMAIL));
    topic.delete_records_below(3);

    let fix = "replay --dead-letters --component files --set times.formats.at=%d/%m/%Y";
    // The dead letters lack values that these settings would store.
    assert!(
        job.failure(&format!("{fix} --set shape.mask=other"))
            .to_string()
            .contains("lack masked or dropped values")
    );
    assert_eq!(job.report(fix)["purged"], 1);
    let lines = Vec::from_iter(FileTree::read(&job.path("data")).lines().into_iter().map(json));
    let line = json!({ "id": 2, "at": "06/05/2024", "Card": "***", "hash": "71d4f55f" });
    assert_eq!(lines, [json!({ "id": 1, "at": "06/05/2024", "Card": "***" }), line]);
    assert_lacks(&dead_letters_text(&job), &[CARD, PASSWORD, EMAIL]);
    let listing = job.report("dead-letters --reveal");
    assert_eq!([&listing["open"], &listing["replayed"], &listing["without_letter"]], [1, 2, 0]);
    assert_eq!(listing["groups"][0]["examples"][0]["value"], "\"an open letter\"");
    assert!(job.text("trace NAME:0:2").contains("times.formats.at"));
}

#[test]
fn a_replay_that_needs_a_value_which_its_dead_letter_lacks_reads_the_topic() {
    let job = Job::new(SETTINGS);
    Topic::create(&job.name, 1).send(0, [rejected(1)]);
    job.run_to_end();
    job.report("replay --dead-letters --set times.formats.at=%d/%m/%Y --set shape.add.last=record.card.substring(12)");
    assert_eq!(json(FileTree::read(&job.path("data")).lines()[0])["last"], "1111");
}

#[test]
fn dead_letters_are_corrected_or_dismissed_and_an_expired_one_is_no_error() {
    let job = Job::new(SETTINGS);
    let broken = |id: i64| format!("{{\"id\": {id}, \"card\": \"{CARD}\"");
    Topic::create(&job.name, 1).send(0, (0..4).map(broken));
    job.run_to_end();
    Topic::existing(&format!("{}.dead-letters", job.name)).delete_records_below(1);
    assert!(job.report("replay --dead-letters")["notes"].to_string().contains("are gone"));

    job.start("dead-letters --export fix.jsonl").exits(2, &["add --reveal"]);
    assert_eq!(
        job.report("dead-letters --export fix.jsonl --reveal --record NAME:0:1")["exported"],
        1
    );
    let mut line = json(&fs::read_to_string(job.path("fix.jsonl")).unwrap());
    assert_eq!(line["value"], broken(1));
    line["value"] = json!(broken(1) + "}");
    job.write("fix.jsonl", &format!("\u{feff}{line}\r\n\r\n"));
    for _ in 0..2 {
        job.report("replay --dead-letters --from fix.jsonl");
        assert_eq!(FileTree::read(&job.path("data")).lines(), [r#"{"id":1,"card":"***"}"#]);
    }
    job.write("other.jsonl", r#"{"topic":"NAME","partition":0,"offset":9,"value":{}}"#);
    assert!(
        job.failure("replay --dead-letters --from other.jsonl")
            .to_string()
            .contains("match no open dead letter")
    );

    assert_eq!(job.report("dead-letters --dismiss --reason junk")["dismissed"], 3);
    // The first replay has written a second dead letter for the record.
    assert_eq!(
        job.report("dead-letters --dismiss --reason junk --record NAME:0:2 --execute")["purged"],
        2
    );
    assert!(job.text("trace NAME:0:2").contains(": junk"));
    assert!(
        dead_letters_text(&job).contains(&broken(3))
            && !dead_letters_text(&job).contains(&broken(2))
    );
    let rest = job.report("dead-letters --dismiss --reason junk --execute");
    assert_eq!([&rest["dismissed"], &rest["without_letter"]], [2, 1]);
    assert_lacks(&dead_letters_text(&job), &[CARD]);
    assert_eq!(job.text("replay --dead-letters"), "There is nothing to replay.\n");
    assert_eq!(
        job.text("dead-letters"),
        "0 open dead letters; 1 has been replayed; 2 were dismissed.\n"
    );
    job.report("audit --deep");
}

#[test]
fn a_purge_that_is_killed_loses_no_open_dead_letter() {
    let job = Job::new(SETTINGS);
    Topic::create(&job.name, 1).send(0, (0..5000).map(|id| format!("broken {id} {EMAIL}")));
    job.run_to_end();
    let dead_letters = Topic::existing(&format!("{}.dead-letters", job.name));
    let mut dismissal =
        job.start("dead-letters --dismiss --reason junk --record NAME:0:7 --execute");
    wait_until("it appends", || dead_letters.watermarks()[0].1 > 5000 || !dismissal.is_running());
    drop(dismissal);
    assert_eq!(job.report("dead-letters")["open"], 4999);
    job.report("dead-letters --dismiss --reason junk --record NAME:0:7 --execute");
    assert_lacks(&dead_letters_text(&job), &["broken 7 "]);
    assert_eq!(job.report("dead-letters --export all.jsonl --reveal")["exported"], 4999);
}

#[test]
fn masks_cover_what_add_rename_and_the_whole_value_would_bring_back() {
    let job = Job::new(
        "[shape]\nmask = ['email', 'phone', 'user.card']\ndrop = 'payload'\nrename.tel = 'phone'\n\
         add = { email = 'record.payload.email', amount = 'record.payload.amount', copy = \"{'u': record.user}\" }\n\
         [files]\nurl = 'file://./data'\npath = 'all'\ntime_field = 'none'\n[kafka_out]\ntopic = 'out'\nkey = '$value'",
    );
    let record = format!(
        r#"{{"payload":{{"amount":19.90,"email":"{EMAIL}","pin":"{PASSWORD}"}},"tel":"{CARD}","user":{{"card":"{CARD}"}}}}"#
    );
    job.local("", &[&record]);
    let expected = r#"{"phone":"***","user":{"card":"***"},"amount":19.90,"copy":{"u":{"card":"***"}},"email":"***"}"#;
    assert_eq!(FileTree::read(&job.path("out/files")).lines(), [expected]);
    assert_lacks(
        &String::from_utf8_lossy(&Vec::from_iter(
            FileTree::read(&job.path("out")).0.into_values().flatten(),
        )),
        &[CARD, PASSWORD, EMAIL],
    );

    job.local("--set filter.keep=record.none", &[&record]);
    let dead_letter =
        |job: &Job| job.local_lines("dead-letters.jsonl")[0]["value"].as_str().unwrap().to_owned();
    assert!(
        dead_letter(&job).starts_with(&format!(
            r#"{{"payload":{{"amount":19.90,"email":"{EMAIL}"}},"tel":"***","#
        )),
        "{}",
        dead_letter(&job)
    );
    job.local("--set filter.keep=record.none --set dead_letters.originals=true", &[&record]);
    assert_eq!(dead_letter(&job), record);
}

#[test]
fn a_drop_reaches_into_made_fields_and_flat_arrays() {
    let job = Job::new(
        "[shape]\ndrop = ['payload', 'user.password', 'items.pin', 'paylod.a']\nadd.user = 'record.payload.user'\n[files]\nurl = 'file://./data'",
    );
    let report = job.local("", &[json!({ "payload": { "user": { "id": 1, "password": PASSWORD }, "a@b": 1 }, "items.0.pin": 7 })]);
    assert_eq!(FileTree::read(&job.path("out/files")).lines(), [r#"{"user":{"id":1}}"#]);
    assert_lacks(&report.to_string(), &["a@b"]);
}

#[test]
fn a_mask_reaches_into_a_map_that_is_added_to_an_avro_record() {
    let job = Job::new(
        "[parse]\nformat = 'avro'\nschema = 'in.avsc'\n[shape]\nmask = 'user.card'\ndrop = 'c'\n\
         add.user = \"{'card': record.c}\"\n[files]\nurl = 'file://./data'\nformat = 'jsonl'",
    );
    job.write("in.avsc", r#"{"type":"record","name":"R","fields":[{"name":"c","type":"string"}]}"#);
    job.local("--envelope", &[json!({ "value_base64": BASE64_STANDARD.encode(b"\x084111") })]);
    assert_eq!(
        FileTree::read(&job.path("out/files")).lines(),
        [r#"{"user":"{\"card\":\"***\"}"}"#]
    );
}

#[test]
fn a_dead_letter_keeps_a_field_that_is_only_tested_for_presence_without_its_value() {
    let job = Job::new(&format!("[filter]\nkeep = 'has(record.password)'\n{SETTINGS}"));
    Topic::create(&job.name, 1).send(0, [rejected(1)]);
    job.run_to_end();
    assert_lacks(&dead_letters_text(&job), &[PASSWORD]);
    job.report("replay --dead-letters --set times.formats.at=%d/%m/%Y");
    assert_eq!(FileTree::read(&job.path("data")).lines().len(), 1);
}

#[test]
fn errors_quote_no_header_and_no_field_that_was_masked_later() {
    let job = Job::new(
        "[shape]\nmask = 'card'\nadd.n = 'int(record.pin)'\n[files]\nurl = 'file://./data'\ntime_field = '$header.at'",
    );
    let topic = Topic::create(&job.name, 1);
    let values = [json!({ "pin": PASSWORD }), json!({ "pin": "1", "card": EMAIL })]
        .map(|value| value.to_string());
    let headers = || OwnedHeaders::new().insert(Header { key: "at", value: Some(EMAIL) });
    topic.send_records([
        topic.record(0, values[0].as_bytes()),
        topic.record(0, values[1].as_bytes()).headers(headers()),
    ]);
    assert_eq!(job.run_to_end()["dead_letters"], 2);
    let mask = "--set shape.mask=card,pin";
    assert_lacks(&job.text(&format!("dead-letters {mask}")), &[PASSWORD, EMAIL]);
    job.report(&format!("dead-letters --dismiss --reason test --execute {mask}"));
    assert_lacks(&dead_letters_text(&job), &[PASSWORD, EMAIL]);
}

#[test]
fn an_avro_dead_letter_has_masked_values_and_replays_to_the_same_record() {
    let job = Job::new(
        "[parse]\nformat = 'avro'\nschema = 'in.avsc'\n[shape]\nmask = ['card', 'pin']\ndrop = 'password'\n[files]\nurl = 'file://./data'",
    );
    let fields = r#"[{"name":"id","type":"int"},{"name":"card","type":["null","string"]},{"name":"pin","type":"long"},{"name":"password","type":"string"}]"#;
    job.write("in.avsc", &format!(r#"{{"type":"record","name":"R","fields":{fields}}}"#));
    let value =
        [b"\0\0\0\0\x01\x02\x02\x20", CARD.as_bytes(), b"\x7e\x0e", PASSWORD.as_bytes()].concat();
    job.local(
        "--envelope --set files.when=record.id/0==1",
        &[json!({ "value_base64": BASE64_STANDARD.encode(value) })],
    );
    let dead_letter = job.local_lines("dead-letters.jsonl").remove(0);
    assert_eq!(dead_letter["value"], "\0\0\0\0\x01\x02\x02\x06***\0\x06***");
    job.local("--envelope", &[dead_letter]);
    assert_eq!(
        FileTree::read(&job.path("out/files")).lines(),
        [r#"{"id":1,"card":"***","pin":"***"}"#]
    );
}
