//! Tests that `[dedup]` does not take different records for copies where their key is the same: an
//! absent id in CSV, the elements of one message, and the changes of one row. They run in local mode.

use serde_json::json;

use crate::support::changes::{DEBEZIUM, Event};
use crate::support::{FileTree, Job};

const FILES: &str = "[files]\nurl = 'file://./data'\npath = 'all'\n";

#[test]
fn an_empty_id_is_a_dead_letter_but_an_empty_part_of_a_key_is_a_value() {
    let job = Job::new(&format!("[parse]\nformat = 'csv'\ncolumns = 'id, name'\n[dedup]\n{FILES}"));
    let rows = [",Ann", ",Bob", "1,Cy", ",Ann"];
    assert_eq!(job.local("", &rows)["duplicates"], 0);
    assert_eq!(job.local_errors(), ["the dedup key `id` is empty"; 3]);

    let report = job.local("--set dedup.key=id,name", &rows);
    assert_eq!([&report["duplicates"], &report["dead_letters"]], [1, 0]);
}

#[test]
fn a_key_of_the_message_drops_a_resent_message_and_no_sibling() {
    let value = json!({ "batch": 9, "items": [{ "id": 1 }, { "id": 2 }, { "id": 3 }] });
    let message = json!({ "key": "a", "value": value.to_string() });
    for key in ["$key", "$value", "_parent.batch"] {
        let job = Job::new(&format!("[parse]\nsplit = 'items'\n[dedup]\nkey = '{key}'\n{FILES}"));
        job.local("--envelope", &[&message, &message]);
        assert_eq!(FileTree::read(&job.path("out/files")).ids(), [1, 2, 3], "{key}");
    }
}

#[test]
fn a_key_that_would_drop_the_updates_of_a_change_stream_is_refused() {
    let error = "`dedup.key` would drop updates and deletes";
    let steps = format!("{DEBEZIUM}[dedup]\nkey = 'id'\n{FILES}");
    Job::new(&steps).start("validate --offline").exits(2, &[error]);

    let job = Job::new(&format!("pattern = 'db.*'\n{steps}"));
    let mut line = Event::insert(json!({ "id": 1 })).line();
    line["topic"] = "db.users".into();
    job.write("input.jsonl", &line.to_string());
    let local = "local --input input.jsonl --out out --envelope";
    job.start(local).exits(1, &[error]);
    job.start(&format!("{local} --set dedup.key=id,_op")).exits(0, &[]);
}
