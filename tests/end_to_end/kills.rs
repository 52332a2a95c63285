//! The basic test of exactly-once delivery: two workers are killed with SIGKILL at random moments
//! under load, and each record must be in the files and the table exactly once.

use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::json;

use crate::support::cassandra::{CASSANDRA, job_with_table};
use crate::support::kafka::{Topic, header};
use crate::support::{HDFS, json, under_load, wait_until};

const PARTITIONS: i64 = 4;
/// The number of new ids for each partition in one round.
const ROUND: i64 = 20;

/// Sends each partition new ids, copies of some ids from long before, and one bad record.
fn send_round(topic: &Topic, round: i64) {
    for partition in 0..PARTITIONS {
        let record = |round: i64, index: i64, copy: bool| {
            let id = (round * ROUND + index) * PARTITIONS + partition;
            json!({ "id": id, "copy": copy, "page": format!("/page/{id:0>200}") }).to_string()
        };
        let new = (0..ROUND).map(|index| record(round, index, false));
        let old = (0..3).map(|index| record(round / 2, index, true));
        topic.send(partition as i32, new.chain(old).chain(["{broken".to_owned()]));
    }
}

#[test]
fn two_workers_that_are_killed_again_and_again_land_each_record_once() {
    let seed = fastrand::u64(..);
    println!("seed {seed}");
    let mut rng = fastrand::Rng::with_seed(seed);
    let job = job_with_table(
        "id bigint PRIMARY KEY, copy boolean",
        &format!(
            "[dedup]\nkey = ['id']\n{HDFS}path = 'all'\nroll_age = '1s'\nroll_size = '64KiB'\nprovenance = true\n\
             [kafka.properties]\n'session.timeout.ms' = 3000\n'heartbeat.interval.ms' = 500"
        ),
    );
    let topic = Topic::create(&job.name, PARTITIONS as i32);
    let mut workers = vec![job.start("run --json")];
    workers[0].await_log("reading");
    workers.push(job.start("run --json"));

    let rounds = under_load(
        Duration::from_millis(150),
        |round| send_round(&topic, round),
        || {
            for kill in 0..10 {
                workers.iter_mut().for_each(|worker| worker.await_log("reading"));
                // The range is long enough for the kill to fall anywhere in a roll, or in the next
                // roll.
                std::thread::sleep(Duration::from_millis(rng.u64(..3500)));
                let victims = if kill == 5 { 0..2 } else { kill % 2..kill % 2 + 1 };
                victims.for_each(|victim| workers[victim] = job.start("run --json"));
            }
        },
    );
    workers.iter_mut().for_each(|worker| worker.await_log("reading"));
    wait_until("the lag is zero", || topic.has_no_lag(&job.name));
    workers.into_iter().for_each(|worker| drop(worker.terminate()));

    let tree = job.hdfs_via_hadoop_cli();
    let ids: Vec<_> = (0..rounds * ROUND * PARTITIONS).collect();
    assert!(tree.ids() == ids, "{} lines for {} ids", tree.lines().len(), ids.len());
    assert!(tree.lines().into_iter().all(|line| json(line)["copy"] == false));
    tree.assert_in_offset_order(PARTITIONS);
    assert_eq!(tree.staged(), Vec::<&String>::new());
    let rows: Vec<_> = ids.iter().map(|id| json!({ "id": id, "copy": false })).collect();
    assert!(CASSANDRA.rows(&job, "*") == rows, "the table differs");
    let dead_letters = Topic::existing(&format!("{}.dead-letters", job.name)).messages();
    let places = dead_letters
        .iter()
        .map(|l| (header(l, "rainband.partition"), header(l, "rainband.offset")));
    assert_eq!(places.collect::<BTreeSet<_>>().len() as i64, rounds * PARTITIONS);
    assert!(topic.has_no_lag(&job.name));
}
