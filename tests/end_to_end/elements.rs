//! Tests of unusual messages with elements: pretty-printed JSON, very many or only bad elements, and
//! elements of several schemas. `split` has the tests of usual messages.

use std::fs;

use serde_json::json;

use crate::support::kafka::Topic;
use crate::support::{FileTree, Job};

const FILES: &str = "[files]\nurl = 'file://./lake'\npath = 'all'\n";

fn job_with_split(split: &str) -> Job {
    Job::new(&format!("[parse]\nsplit = '{split}'\n{FILES}"))
}

/// Runs local mode with one message for each text, and returns the errors of the dead letters.
fn run(job: &Job, values: &[&str]) -> Vec<String> {
    job.local("--envelope", &Vec::from_iter(values.iter().map(|value| json!({ "value": value }))));
    job.local_errors()
}

#[test]
fn a_nested_line_of_pretty_printed_json_is_never_a_record() {
    let job = job_with_split("$lines");
    let pretty = |id: i64| format!("{{\n \"id\": {id},\n \"items\": [\n  {{\"id\": 99}}\n ]\n}}\n");
    let errors = run(
        &job,
        &[
            &(pretty(1) + &pretty(2)),
            r#"{"id":3}{"id":4}"#,
            "\0\0\0\0\n{\n\"id\":5\n}",
            "[\n{\"id\":98},\n{\"id\":99}\n]",
            "{\"items\":[\n{\"id\":99}\n",
            &(pretty(99) + "oops"),
        ],
    );
    assert_eq!(FileTree::read(&job.path("out/files")).ids(), [1, 2, 3, 4, 5]);
    assert_eq!(errors.len(), 3);
    assert!(errors[0].contains(r#"set `split = "$array"`"#), "{errors:?}");
    assert!(errors[1..].iter().all(|error| error.contains("several lines each")), "{errors:?}");
}

#[test]
fn a_message_with_too_many_or_only_bad_elements_is_rejected_whole() {
    let array = |count: usize| format!("[{}0]", "0,".repeat(count - 1));
    let lines = |count: usize| "x\n".repeat(count);
    let field = |count: usize| format!("{{\"items\":{}}}", array(count));
    let cases: [(_, &dyn Fn(usize) -> String); 3] =
        [("$array", &array), ("$lines", &lines), ("items", &field)];
    for (split, message) in cases {
        let errors = run(&job_with_split(split), &[&message(100_001), &message(1000)]);
        assert!(errors[0].starts_with("the message has more than 100000 records"), "{errors:?}");
        assert!(errors[1].starts_with("no element of the message is good"), "{errors:?}");
    }
}

#[test]
fn split_is_advised_only_for_an_array_that_has_objects() {
    let errors = run(&Job::new(FILES), &["[1,2]", "[1,{}]"]);
    assert!(errors[0].ends_with(r#"set `format = "text"` in `[parse]`"#), "{errors:?}");
    assert!(errors[1].ends_with(r#"set `split = "$array"` in `[parse]`"#), "{errors:?}");
}

#[test]
fn scattered_rejects_have_a_short_header_and_are_replayed() {
    let job = Job::new(&format!("[parse]\nsplit = '$array'\n[dedup]\n{FILES}"));
    let element = |n: i64| if n % 2 == 0 { json!({ "id": n }) } else { json!({ "key": n }) };
    Topic::create(&job.name, 1).send(0, [json!(Vec::from_iter((0..4000).map(element)))]);
    job.run_to_end();
    let lake = || FileTree::read(&job.path("lake"));
    let ledger = lake().0.into_iter().filter(|(path, _)| path.starts_with("_ledger"));
    assert!(ledger.map(|(_, entry)| entry.len()).max().unwrap() < 3000);

    job.report("replay --dead-letters --set dedup.key=key");
    assert_eq!((lake().lines().len(), &job.report("dead-letters")["open"]), (4000, &json!(0)));
}

#[test]
fn each_file_of_a_message_with_several_schemas_can_be_rebuilt() {
    let parse = "[parse]\nformat = 'avro'\nschema = 's.avsc'\nframing = 'none'\nsplit = 'items'";
    let job = Job::new(&format!("{parse}\n{FILES}format = 'parquet'"));
    let record = |name, field, kind| json!({ "type": "record", "name": name, "fields": [{ "name": field, "type": kind }] });
    let union = json!([record("A", "a", json!("int")), record("B", "b", json!("int"))]);
    let schema = record("R", "items", json!({ "type": "array", "items": union }));
    job.write("s.avsc", &schema.to_string());
    // The items A, B and A, and then B and A.
    let messages = ["\x06\0\x02\x02\x04\0\x06\0", "\x04\x02\x08\0\x0a\0"];
    Topic::create(&job.name, 1).send(0, messages);
    job.run_to_end();

    let original = FileTree::read(&job.path("lake"));
    assert_eq!(original.data().count(), 2);
    fs::remove_dir_all(job.path("lake/all")).unwrap();
    job.report("replay --missing --execute");
    assert!(FileTree::read(&job.path("lake")).data().eq(original.data()));
    job.report("audit --deep");
}
