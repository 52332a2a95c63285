//! Tests that `trace` and `audit` say what became of records that take different ways: to some of
//! several sinks, and through repartitions.

use std::fs;

use serde_json::{Value, json};

use crate::support::cassandra::job_with_table;
use crate::support::kafka::Topic;
use crate::support::{Job, json, wait_until};

/// Returns the fate of each component of a trace, as `NAME=FATE` with spaces between them.
fn fates(report: &Value) -> String {
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let components = report["components"].as_array().unwrap().iter();
    let fates = components.map(|one| format!("{}={}", text(&one["name"]), text(&one["fate"])));
    Vec::from_iter(fates).join(" ")
}

#[track_caller]
fn assert_fates(report: &Value, expected: &str) {
    let found = fates(report);
    assert!(expected.split(' ').all(|fate| found.split(' ').any(|one| one == fate)), "{found}");
}

#[test]
fn a_sink_that_a_record_is_not_meant_for_has_not_dropped_it() {
    let job = job_with_table(
        "id int PRIMARY KEY, qty int",
        "on_tombstone = 'delete'\ntopics = 'NAME'\n\
         [[files]]\nname = 'large'\nurl = 'file://./data'\npath = 'large'\nwhen = 'record.id > 9'\n\
         [[files]]\nname = 'other'\nurl = 'file://./data'\npath = 'other'\ntopics = 'NAME-2'\nwhen = 'record.id > 0'",
    );
    let settings = fs::read_to_string(job.path("job.toml")).unwrap();
    job.write("job.toml", &settings.replacen("topics = [", "topics = ['NAME-2', ", 1));
    let topic = Topic::create(&job.name, 1);
    topic.send(0, [json!({ "id": 0, "qty": 1 }), json!({ "id": 10, "qty": "many" })]);
    topic.send_records([topic.tombstone("0")]);
    let second = Topic::create(&format!("{}-2", job.name), 1);
    second.send_ids(0, 0..2);

    let waiting = job.report("trace NAME:0:0");
    assert_eq!(waiting["verdict"]["fate"], "uncommitted");
    assert_fates(&waiting, "parse=unknown cassandra=unknown large=unknown other=not_taken");
    job.run_to_end();

    for (record, verdict, expected) in [
        (":0:0", "was delivered to `cassandra`", "parse=passed large=not_taken other=not_taken"),
        (
            ":0:1",
            "was rejected by `cassandra`; it was delivered to `large`",
            "cassandra=rejected large-when=passed large=stored",
        ),
        (":0:2", "was delivered to `cassandra`", "parse=not_reached cassandra=stored"),
        ("-2:0:0", "was dropped by `large-when` and `other-when`", "cassandra=not_taken"),
        ("-2:0:1", "was delivered to `other`", "large-when=not_taken other=stored"),
    ] {
        let text = job.text(&format!("trace NAME{record}"));
        assert!(text.starts_with(&format!("NAME{record} {verdict}\n")), "{text}");
        assert!(!text.contains("dropped it"), "{text}");
        let report = job.report(&format!("trace NAME{record}"));
        assert_eq!(report["verdict"]["text"], verdict);
        assert_fates(&report, expected);
    }
    let audit = job.report("audit");
    assert_eq!(audit["topics"][0]["dropped"], json!({}));
    assert_eq!(audit["topics"][1]["dropped"], json!({ "large-when": 1, "other-when": 1 }));
    assert!(job.text("audit").contains("Input: 3 delivered, 1 dropped, 1 rejected\n"));

    job.report("replay --dead-letters --set cassandra.columns.qty=id");
    assert_eq!(
        job.report("trace NAME:0:1")["verdict"]["text"],
        "was delivered to `cassandra` and `large`, after a replay of its dead letter"
    );
}

#[test]
fn a_record_in_an_unpublished_file_and_a_skipped_one_are_not_delivered() {
    let job = Job::new("[files]\nurl = 'file://./data'");
    let topic = Topic::create(&job.name, 1);
    topic.send_ids(0, 0..1);
    job.run_to_end();
    topic.send_ids(0, 1..2);
    job.report("seek --to latest --reason drill --execute");
    let skipped = job.report("trace NAME:0:1")["verdict"].take();
    assert_eq!([&skipped["fate"], &skipped["health"]], ["skipped", "slow"]);

    // Moving the file back gives the state after a crash between the commit and the publication.
    let entry = job.path(&format!("data/_ledger/{0}/{0}/{1:020}.json", job.name, 2));
    let file = json(&fs::read_to_string(entry).unwrap())["body"]["commit"]["files"][0].take();
    let path = |key: &str| job.path("data").join(file[key].as_str().unwrap());
    fs::create_dir_all(path("staged").parent().unwrap()).unwrap();
    fs::rename(path("name"), path("staged")).unwrap();
    let staged = job.report("trace NAME:0:0");
    assert_eq!([&staged["verdict"]["fate"], &staged["verdict"]["health"]], ["staged", "slow"]);
    assert_fates(&staged, "parse=passed files=staged");
}

/// Runs `tests/topologies/repartitioned.rs` with two repartitions, on a record that is delivered, its
/// duplicate, and two records that are rejected behind both repartitions.
fn run_through_two_repartitions(files: &str) -> Job {
    let job = Job::new(&format!("[across]\npartitions = 2\ntwice = true\n{files}"));
    let records = [r#"{"id":1}"#, r#"{"id":1}"#, r#"{"id":2,"bad":1}"#, r#"{"id":3,"bad":1}"#];
    Topic::create(&job.name, 1).send(0, records);
    report(&job, "run --until-end");
    job
}

fn report(job: &Job, command: &str) -> Value {
    job.start_example("repartitioned", &format!("{command} --json")).report()
}

#[test]
fn the_verdict_is_what_happened_behind_the_last_repartition() {
    let job = run_through_two_repartitions("[files]\nurl = 'file://./data'");
    let trace = |offset: i64| report(&job, &format!("trace NAME:0:{offset}"));
    let verdict = |offset| {
        let verdict = trace(offset)["verdict"].take();
        ["fate", "health", "text"].map(|key| verdict[key].as_str().unwrap().to_owned())
    };
    assert_eq!(verdict(0), ["delivered", "good", "was delivered to `files`"]);
    assert_eq!(verdict(1), ["dropped", "plain", "was dropped by `dedup` as a duplicate"]);
    assert_eq!(verdict(2), ["rejected", "bad", "was rejected by `check`"]);
    assert_fates(&trace(1), "by-key=passed by-key-out=passed dedup=dropped again=not_reached");
    assert_fates(&trace(2), "dedup=passed again-in=passed check=rejected files=not_reached");

    let mut audit = job.start_example("repartitioned", "audit");
    assert_eq!(audit.status(), Some(0));
    let totals = "Input: 4 repartitioned\nBehind `by-key`: 1 dropped, 3 repartitioned\n\
                  Behind `again`: 1 delivered, 2 rejected\n";
    assert!(audit.output().contains(totals), "{}", audit.output());

    let rejected = trace(2)["onward"][0]["trace"]["onward"][0]["record"].take();
    let rejected = rejected.as_str().unwrap();
    report(&job, &format!("dead-letters --record {rejected} --dismiss --reason test --execute"));
    report(&job, "replay --dead-letters --set across.lenient=true");
    assert_eq!(verdict(2), ["dismissed", "plain", "was rejected by `check`, and then dismissed"]);
    assert_eq!(verdict(3)[2], "was delivered to `files`, after a replay of its dead letter");
    let last = report(&job, "audit")["totals"][2].take();
    assert_eq!([&last["replayed"], &last["dismissed"]], [1, 1]);

    let file = trace(0)["onward"][0]["trace"]["onward"][0]["trace"]["passes"][0]["files"].take();
    fs::remove_file(file[0]["file"].as_str().unwrap().replace("file://", "")).unwrap();
    let mut missing = job.start_example("repartitioned", "trace NAME:0:0 --json");
    assert_eq!(missing.status(), Some(1));
    let missing = json(&missing.output());
    assert_eq!([&missing["verdict"]["fate"], &missing["verdict"]["health"]], ["missing", "bad"]);
    assert_fates(&missing, "check=passed files=missing");
}

#[test]
fn before_the_commit_a_dead_letter_is_known_and_the_rest_is_not() {
    let job = Job::new("[across]\npartitions = 1\ntwice = true\n[files]\nurl = 'file://./data'");
    Topic::create(&job.name, 1).send(0, [r#"{"id":1}"#, r#"{"id":2,"bad":1}"#]);
    let _worker = job.start_example("repartitioned", "run");
    let mut rejected = Value::Null;
    wait_until("the dead letter is written", || {
        rejected = report(&job, "trace NAME:0:1");
        rejected["verdict"]["fate"] == "rejected"
    });
    assert_fates(&rejected, "dedup=passed check=rejected files=not_reached");

    let waiting = report(&job, "trace NAME:0:0");
    assert_eq!(waiting["verdict"]["fate"], "uncommitted");
    assert_fates(&waiting, "check=unknown files=unknown");
}

#[test]
fn without_a_ledger_only_a_dead_letter_shows_the_way_of_a_record() {
    let job = run_through_two_repartitions("");
    let committed = report(&job, "trace NAME:0:0");
    assert_eq!(
        [&committed["verdict"]["fate"], &committed["verdict"]["health"]],
        ["committed", "plain"]
    );
    assert!(fates(&committed).split(' ').all(|fate| fate.ends_with("=unknown")), "{committed}");

    let rejected = report(&job, "trace NAME:0:2");
    assert_eq!(rejected["verdict"]["text"], "was rejected by `check`");
    assert_fates(
        &rejected,
        "parse=passed dedup=passed again-out=passed check=rejected discard=not_reached",
    );
}
