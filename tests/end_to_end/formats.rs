//! What a release has stored must open in every later one.

use std::fs;
use std::time::{Duration, UNIX_EPOCH};

use serde_json::json;

use crate::support::{Job, Tree, repository};

/// After `a.txt`: one file with "abc", an open window with "d", and a dead letter.
fn restored() -> Job {
    let job = Job::new("");
    for (name, content) in Tree::read(&repository("tests/fixtures/stored-1")).0 {
        fs::create_dir_all(job.path(&name).parent().unwrap()).unwrap();
        fs::write(job.path(&name), content).unwrap();
    }
    let upload = fs::File::options().write(true).open(job.path("in/a.txt")).unwrap();
    upload.set_modified(UNIX_EPOCH + Duration::from_secs(1_700_000_000)).unwrap();
    job.write("in/b.txt", "b\ne\nf\n");
    job
}

#[test]
fn a_worker_goes_on_from_the_ledger_journal_positions_state_and_letters_of_format_1() {
    let job = restored();
    let report = |command| job.start_example("stored", &format!("{command} --json")).report();
    let run = report("run --until-end");
    assert_eq!((&run["read"], &run["duplicates"]), (&json!(3), &json!(1)));
    assert_eq!(Tree::read(&job.path("data")).lines(), ["\"abc\"", "\"def\""]);
    assert_eq!(report("audit --deep")["faults"], json!([]));
    assert_eq!(report("dead-letters")["groups"][0]["component"], "text");
}

#[test]
fn a_later_format_is_refused_by_name() {
    for folder in ["_ledger", "positions", "notes"] {
        let job = restored();
        let all = Tree::read(&job.path("")).0;
        let (name, content) = all.iter().rfind(|(name, _)| name.contains(folder)).unwrap();
        let later = str::from_utf8(content).unwrap().replacen("\"version\":1", "\"version\":2", 1);
        fs::write(job.path(name), later).unwrap();
        job.start_example("stored", "run --until-end").exits(1, &["version 2", "newer program"]);
    }
}
