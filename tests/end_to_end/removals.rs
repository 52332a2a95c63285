//! Tests of published files that people expire, compact or erase on purpose. `replay --missing`
//! must not bring their records back twice, and `mark-removed` must leave a clean audit.

use std::fs;
use std::path::PathBuf;

use serde_json::{Value, json};

use crate::support::kafka::Topic;
use crate::support::submitted::Submitted;
use crate::support::{FileTree, Job, wait_until};

const DAYS: &str = "[files]\nurl = 'file://./data'\npath = '{time:%F}'\ntime_field = 'at'\n";

fn click(id: i64, day: &str) -> Value {
    json!({ "id": id, "at": format!("{day}T12:00:00Z") })
}

/// Returns a job with one commit, which has a file for each of three days. The files have the ids
/// 1, 2 and 3.
fn three_days() -> Job {
    let job = Job::new(DAYS);
    Topic::create(&job.name, 1).send(0, (1..=3).map(|day| click(day, &format!("2020-01-0{day}"))));
    job.run_to_end();
    job
}

/// Returns the newest file of a folder.
fn file_in(job: &Job, folder: &str) -> PathBuf {
    let files =
        fs::read_dir(job.path("data").join(folder)).unwrap().map(|file| file.unwrap().path());
    files.max().unwrap()
}

fn ids(job: &Job) -> Vec<i64> {
    FileTree::read(&job.path("data")).ids()
}

#[test]
fn replay_of_missing_files_only_shows_them_until_asked_and_can_be_narrowed() {
    let job = three_days();
    let first = file_in(&job, "2020-01-01");
    for day in 1..=3 {
        fs::remove_dir_all(job.path(&format!("data/2020-01-0{day}"))).unwrap();
    }
    assert_eq!(job.report("replay --missing")["would_rebuild"].as_array().unwrap().len(), 3);
    assert!(job.text("replay --missing").contains("add --execute") && ids(&job).is_empty());

    job.report("replay --missing --execute --since 2020-01-03");
    assert_eq!(ids(&job), [3]);
    job.report(&format!("replay --missing --execute --file {}", first.display()));
    assert_eq!(ids(&job), [1, 3]);
    job.failure("replay --missing --execute --file no-such.jsonl");
    job.report("replay --missing --execute --folder 2020-01-02/");
    assert_eq!(ids(&job), [1, 2, 3]);
}

#[test]
fn a_compacted_folder_is_not_rebuilt_unless_the_file_is_named() {
    let job = three_days();
    let original = file_in(&job, "2020-01-02");
    fs::rename(&original, job.path("data/2020-01-02/compacted.jsonl")).unwrap();
    let refused = job.failure("replay --missing --execute")["refused"][0].take();
    assert!(refused["reason"].as_str().unwrap().contains("compacted.jsonl"), "{refused}");
    assert_eq!(ids(&job), [1, 2, 3]);

    job.report(&format!("replay --missing --execute --file {}", original.display()));
    assert_eq!(ids(&job), [1, 2, 2, 3]);
}

#[test]
fn a_compaction_into_one_of_its_files_or_into_a_subfolder_is_not_doubled() {
    let job = three_days();
    Topic::existing(&job.name).send(0, [click(4, "2020-01-01")]);
    let first = file_in(&job, "2020-01-01");
    job.run_to_end();
    let second = file_in(&job, "2020-01-01");
    fs::write(&first, [&first, &second].map(|file| fs::read(file).unwrap()).concat()).unwrap();
    fs::remove_file(second).unwrap();
    let original = file_in(&job, "2020-01-02");
    fs::create_dir(job.path("data/2020-01-02/compacted")).unwrap();
    fs::rename(original, job.path("data/2020-01-02/compacted/all.jsonl")).unwrap();
    assert_eq!(job.failure("replay --missing --execute")["refused"].as_array().unwrap().len(), 2);
    assert_eq!(ids(&job), [1, 2, 3, 4]);
}

#[test]
fn files_marked_as_expired_or_replaced_leave_a_clean_audit_and_stay_away() {
    let job = three_days();
    fs::remove_dir_all(job.path("data/2020-01-01")).unwrap();
    fs::rename(file_in(&job, "2020-01-02"), job.path("data/2020-01-02/compacted.jsonl")).unwrap();
    let erased = file_in(&job, "2020-01-03");
    fs::write(&erased, "").unwrap();
    let faults = || job.failure("audit")["faults"].as_array().unwrap().len();
    assert!(
        job.text("mark-removed --until 2020-01-01 --reason retention").contains("add --execute")
    );
    assert_eq!(faults(), 4);

    job.report("mark-removed --until 2020-01-01 --reason retention --execute");
    assert_eq!(faults(), 3);
    job.report("mark-removed --folder 2020-01-02 --replaced --reason compaction --execute");
    assert_eq!(faults(), 1);
    job.report(&format!(
        "mark-removed --file {} --replaced --reason erasure --execute",
        erased.display()
    ));
    job.report("audit --deep");
    assert_eq!(job.text("replay --missing --execute"), "There is nothing to replay.\n");
    assert_eq!(ids(&job), [2]);

    for (offset, kind, reason) in
        [(0, "expired", "retention"), (1, "replaced", "compaction"), (2, "replaced", "erasure")]
    {
        let trace = format!("trace NAME:0:{offset}");
        let report = job.report(&trace);
        assert_eq!(report["verdict"]["fate"], "removed");
        let removed = &report["passes"][0]["files"][0]["removed"];
        assert_eq!([&removed["kind"], &removed["reason"]], [kind, reason]);
        let expected_text = format!("{} marked as {kind}", removed["user"].as_str().unwrap());
        assert!(job.text(&trace).contains(&expected_text));
    }
}

#[test]
fn a_foreign_file_in_a_folder_that_has_lost_nothing_is_no_replacement() {
    let job = three_days();
    fs::rename(file_in(&job, "2020-01-01"), job.path("data/2020-01-01/compacted.jsonl")).unwrap();
    fs::copy(file_in(&job, "2020-01-02"), job.path("data/2020-01-02/copy.jsonl")).unwrap();
    job.report("mark-removed --since 2020-01-01 --replaced --reason compaction --execute");
    let faults = job.failure("audit")["faults"].take();
    assert!(faults[1].is_null() && faults[0]["file"].as_str().unwrap().ends_with("copy.jsonl"));
}

#[test]
fn a_missing_file_is_rebuilt_with_the_settings_of_the_version_that_wrote_it() {
    let topology = Submitted::new(Job::new(&format!("{DAYS}roll_age = '1s'")), "", "");
    let job = &topology.job;
    let topic = Topic::create(&job.name, 1);
    for (day, flags) in [(1, "--set files.provenance=true"), (2, "")] {
        topology.submit(flags).report();
        topic.send(0, [click(day, &format!("2020-01-0{day}"))]);
        wait_until("the lag is zero", || topic.has_no_lag(&job.name));
    }
    let lines = || FileTree::read(&job.path("data")).lines().join("\n");
    let before = lines();
    fs::remove_dir_all(job.path("data/2020-01-01")).unwrap();
    fs::remove_dir_all(job.path("data/2020-01-02")).unwrap();
    topology.report("replay job.toml --missing --execute");
    assert_eq!((lines(), before.matches("_offset").count()), (before.clone(), 1));
}

#[test]
fn a_folder_that_has_lost_a_file_gets_no_success_marker_until_it_is_back() {
    let job = Job::new(&format!("{DAYS}success_after = '0s'"));
    let topic = Topic::create(&job.name, 1);
    let today = jiff::Timestamp::now().strftime("%F").to_string();
    topic.send(0, [click(1, "2020-01-01"), click(2, "2020-01-02")]);
    // A grace period of a century keeps both folders open.
    job.report("run --until-end --set files.success_after=36500d");
    fs::remove_file(file_in(&job, "2020-01-01")).unwrap();
    topic.send(0, [click(3, "2020-01-01"), click(4, "2020-01-02"), click(5, &today)]);
    let marked = || {
        ["2020-01-01", "2020-01-02"].map(|day| job.path(&format!("data/{day}/_SUCCESS")).exists())
    };
    job.run_to_end();
    assert_eq!(marked(), [false, true]);

    job.report("replay --missing --execute");
    job.run_to_end();
    assert_eq!((marked(), ids(&job)), ([true, true], vec![1, 2, 3, 4, 5]));
}
