//! Tests of poison records, which crash or hang the whole process. After three such crashes the
//! record must become a dead letter, but a kill from outside must not count against it. The program
//! under test is `tests/topologies/poison.rs`.

use std::time::Duration;

use serde_json::json;

use crate::support::kafka::{Topic, header, read_dead_letters};
use crate::support::submitted::send_signal;
use crate::support::{FileTree, Job, Process, STATIC_MEMBER, get, json, wait_until};

/// Returns a job with five records. The record at offset 2 makes the component `at` do what `does`
/// names.
fn job(at: &str, does: &str) -> Job {
    let job = Job::new(&format!(
        "{STATIC_MEMBER}[files]\nurl = 'file://./data'\n\
         [worker]\nmemory = '32MiB'\nmessage_timeout = '3s'\nhttp = '0'",
    ));
    let record = |id| {
        if id == 2 { json!({ "id": id, "at": at, "does": does }) } else { json!({ "id": id }) }
    };
    Topic::create(&job.name, 1).send(0, (0..5).map(record));
    job
}

fn start(job: &Job) -> Process {
    job.start_example("poison", "run --until-end --json")
}

/// Runs a worker to the end, and checks that the poison record has become a dead letter of the
/// component `at`.
fn assert_blamed(job: &Job, at: &str, effect: &str) {
    assert_eq!(start(job).report()["dead_letters"], 1);
    let dead_letter = &read_dead_letters(&job.name)[&2];
    assert_eq!(header(dead_letter, "rainband.component"), at);
    assert_eq!(
        header(dead_letter, "rainband.error"),
        format!("the call for this record {effect} 3 times")
    );
    let landed = if at == "sink" { vec![0, 1, 2, 3, 4] } else { vec![0, 1, 3, 4] };
    assert_eq!(FileTree::read(&job.path("data")).ids(), landed);
}

#[test]
fn a_record_that_keeps_ending_the_process_becomes_a_dead_letter() {
    let cases = [
        ("bolt", "overflow", "crashed the process"),
        ("sink", "abort", "crashed the process"),
        ("stateful", "exit", "made the process exit"),
        ("bolt", "grow", "took more memory than `worker.memory`"),
    ];
    std::thread::scope(|scope| {
        for (at, does, effect) in cases {
            scope.spawn(move || {
                let job = job(at, does);
                for _ in 0..3 {
                    let mut worker = start(&job);
                    assert_eq!(worker.status(), (does == "exit").then_some(3));
                    assert!(worker.log().contains(&format!("`{at}` on {}:0:2 {effect}", job.name)));
                }
                assert_blamed(&job, at, effect);
            });
        }
    });
}

#[test]
fn a_bolt_that_hangs_is_named_fails_the_health_check_and_ends_the_worker() {
    let job = job("bolt", "hang");
    let named = format!("`bolt` on {}:0:2", job.name);
    let mut worker = start(&job);
    let address = worker.http();
    assert_eq!(get(&address, "/healthz").0, 200);
    wait_until("it is unhealthy", || get(&address, "/healthz").0 == 503);
    assert!(get(&address, "/healthz").1.starts_with(&named));
    worker.exits(1, &[&format!("{named} has hung for")]);
    (0..2).for_each(|_| start(&job).exits(1, &["has hung for"]));
    assert_blamed(&job, "bolt", "hung");
}

#[test]
fn a_worker_that_is_killed_or_frozen_in_the_same_call_every_time_blames_no_record() {
    let job = job("bolt", "wait");
    let in_the_call = |timeout: &str| {
        let run = format!("run --until-end --json --set worker.message_timeout={timeout}");
        let mut worker = job.start_example("poison", &run);
        worker.await_log("waiting for the file go");
        worker
    };
    for signal in ["KILL", "ABRT", "KILL", "ABRT", "KILL", "ABRT"] {
        let mut worker = in_the_call("1h");
        // The kernel delivers a signal to the thread that it is addressed to, so address the thread
        // that runs the bolt.
        let threads = std::fs::read_dir(format!("/proc/{}/task", worker.id())).unwrap().flatten();
        let is_executor = |name: String| name == "executor-0\n";
        let mut threads = threads.filter(|thread| {
            std::fs::read_to_string(thread.path().join("comm")).is_ok_and(is_executor)
        });
        let thread = threads.next().unwrap().file_name();
        send_signal(signal, &json(thread.to_str().unwrap()));
        assert!(worker.status().is_none() && !worker.log().contains("`bolt`"));
    }
    let mut worker = in_the_call("3s");
    worker.signal("STOP");
    // The freeze lasts more than twice the message timeout.
    std::thread::sleep(Duration::from_secs(7));
    job.write("go", "");
    worker.signal("CONT");
    assert!(worker.report()["dead_letters"] == 0 && !worker.log().contains("`bolt`"));
    assert_eq!(FileTree::read(&job.path("data")).ids(), [0, 1, 2, 3, 4]);
}
