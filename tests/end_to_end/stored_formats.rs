//! Tests that what a release has stored opens in every later release, and that a newer format is
//! refused. The stored data is in `tests/fixtures`, and was written by
//! `tests/topologies/stored.rs`.

use std::fs;
use std::time::{Duration, UNIX_EPOCH};

use serde_json::json;

use crate::support::{FileTree, Job, repository};

/// Returns a job whose folder is a copy of the fixture.
fn restore(fixture: &str) -> Job {
    let job = Job::new("");
    for (name, content) in FileTree::read(&repository("tests/fixtures").join(fixture)).0 {
        fs::create_dir_all(job.path(&name).parent().unwrap()).unwrap();
        fs::write(job.path(&name), content).unwrap();
    }
    job
}

/// Restores `stored-1`, and adds the upload `b.txt`. The fixture has read `a.txt`, which left one
/// file with "abc", an open window with "d", and a dead letter.
fn restored() -> Job {
    let job = restore("stored-1");
    let upload = fs::File::options().write(true).open(job.path("in/a.txt")).unwrap();
    upload.set_modified(UNIX_EPOCH + Duration::from_secs(1_700_000_000)).unwrap();
    job.write("in/b.txt", "b\ne\nf\n");
    job
}

#[test]
fn a_worker_resumes_from_the_ledger_journal_offsets_state_and_dead_letters_of_format_1() {
    let job = restored();
    let report = |command| job.start_example("stored", &format!("{command} --json")).report();
    let run = report("run --until-end");
    assert_eq!((&run["read"], &run["duplicates"]), (&json!(3), &json!(1)));
    assert_eq!(FileTree::read(&job.path("data")).lines(), ["\"abc\"", "\"def\""]);
    assert_eq!(report("audit --deep")["faults"], json!([]));
    assert_eq!(report("dead-letters")["groups"][0]["component"], "text");
    for command in
        ["seek --to earliest --execute", "replay --offsets in:0:0-1 --into file://./again"]
    {
        job.start_example("stored", command).exits(2, &["cannot read committed messages again"]);
    }
}

#[test]
fn a_log_resumes_from_its_journal_of_format_1() {
    let job = restore("stored-logs-1");
    let page = "storage/stored/in/notes/00000000000000000000";
    let here = job.path("app.txt").canonicalize().unwrap();
    job.write(
        page,
        &fs::read_to_string(job.path(page))
            .unwrap()
            .replace("/var/log/app.txt", here.to_str().unwrap()),
    );
    job.write("app.txt", "a\nb\nc\nd\ne\nf\n");
    assert_eq!(job.start_example("stored", "run --until-end --json").report()["read"], 2);
    assert_eq!(FileTree::read(&job.path("data")).lines(), ["\"abc\"", "\"def\""]);
}

#[test]
fn a_later_format_is_refused_by_name_whatever_its_shape() {
    let json = br#"{"version":9,"partitions":0,"body":0,"pieces":0}"#;
    let dead_letter = br#"{"headers":{"rainband.version":"9"}}"#;
    for (folder, later, command) in [
        ("_ledger", &json[..], "run --until-end"),
        ("_ledger", json, "trace in:0:0"),
        ("positions", json, "run --until-end"),
        ("notes", json, "run --until-end"),
        ("changelog", b"\x09", "run --until-end"),
        ("dead-letters", dead_letter, "dead-letters"),
    ] {
        let job = restored();
        let all = FileTree::read(&job.path("")).0;
        fs::write(job.path(all.keys().rfind(|name| name.contains(folder)).unwrap()), later)
            .unwrap();
        let mut refusal = job.start_example("stored", command);
        refusal.exits(1, &["version 9", "newer program"]);
        assert!(!refusal.log().to_lowercase().contains("restore"), "{}", refusal.log());
    }
}
