//! Tests of state that outgrows `worker.state_memory` and moves to the local disk. The results must
//! not change when that disk is full, damaged or lost.

use std::fs;
use std::ops::Range;
use std::process::Command;

use serde_json::json;

use crate::support::kafka::Topic;
use crate::support::{FileTree, Job, STATIC_MEMBER, TOPOLOGY, get, json, wait_until};

const SETTINGS: &str = "[files]\nurl = 'file://./lake'\nroll_age = '1s'\n\
    [worker]\nstate_memory = '1MiB'\nstate_dir = 'state'\nhttp = '127.0.0.1:0'\n";

/// Sends the ids in chunks that fit the producer's queue.
fn send_ids(topic: &Topic, ids: Range<i64>) {
    for start in ids.clone().step_by(50_000) {
        topic.send_ids(0, start..ids.end.min(start + 50_000));
    }
}

#[test]
fn a_full_disk_pauses_dedup_and_a_damaged_or_lost_one_changes_nothing() {
    const KEYS: i64 = 100_000;
    let job = Job::new(&format!("{STATIC_MEMBER}{SETTINGS}[dedup]"));
    let topic = Topic::create(&job.name, 1);
    send_ids(&topic, 0..KEYS);
    fs::create_dir(job.path("state")).unwrap();
    let on_a_full_disk = "mount -t tmpfs -o size=32m tmpfs state && \
        head -c 32m /dev/zero > state/ballast && exec \"$0\" run job.toml --json";
    let unshare = ["--mount", "--map-root-user", "sh", "-c", on_a_full_disk, TOPOLOGY];
    let mut worker = job.start_program(Command::new("unshare").args(unshare));
    worker.await_log("is full. Free space, or set another `worker.state_dir`");
    assert!(get(&worker.http(), "/status").1.contains("is full"));
    assert!(!topic.has_no_lag(&job.name));
    fs::remove_file(format!("/proc/{}/cwd/state/ballast", worker.id())).unwrap();
    wait_until("the lag is zero", || topic.has_no_lag(&job.name));
    drop(worker);

    // The tmpfs has gone with the worker's mount namespace, so the next worker starts with an empty
    // disk.
    let repeats_are_dropped = || {
        topic.send(0, (0..KEYS).step_by(100).map(|id| json!({ "id": id })));
        let summary = job.run_to_end();
        assert_eq!([&summary["read"], &summary["duplicates"]], [KEYS / 100; 2]);
    };
    repeats_are_dropped();
    let cached = FileTree::read(&job.path("state")).0;
    let (name, mut content) = cached.into_iter().max_by_key(|(_, content)| content.len()).unwrap();
    assert!(content.len() > 400_000, "no keys have gone to the disk");
    content[4096..400_000].fill(0);
    fs::write(job.path("state").join(name), content).unwrap();
    repeats_are_dropped();
    assert_eq!(FileTree::read(&job.path("lake")).lines().len() as i64, KEYS);
}

#[test]
fn a_stateful_bolt_counts_right_with_its_state_on_disk_and_after_a_kill() {
    const KEYS: i64 = 50_000;
    let job = Job::new(&format!("{STATIC_MEMBER}{SETTINGS}[bolt]\nkeys = {KEYS}"));
    let topic = Topic::create(&job.name, 1);
    send_ids(&topic, 0..KEYS + 1000);
    let worker = job.start_example("many_keys", "run");
    wait_until("the lag is zero", || topic.has_no_lag(&job.name));
    drop(worker);
    let cached = FileTree::read(&job.path("state")).0;
    assert!(
        cached.values().any(|content| content.len() > 100_000),
        "no state has gone to the disk"
    );

    send_ids(&topic, KEYS + 1000..KEYS + 2000);
    job.start_example("many_keys", "run --until-end --json").report();
    let totals = (0..KEYS + 2000).map(|id| json!({ "key": id % KEYS, "count": id / KEYS + 1 }));
    assert!(FileTree::read(&job.path("lake")).lines().into_iter().map(json).eq(totals));
}
