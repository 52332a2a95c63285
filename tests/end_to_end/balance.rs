//! Tests `balance = "load"` with four submitted workers. They must share uneven partitions by
//! bytes, give a partition with a spike a worker of its own, and lose no record when workers are
//! killed.

use std::cell::Cell;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::support::kafka::Topic;
use crate::support::submitted::{SHORT_SESSION, Submitted, send_signal};
use crate::support::{HDFS, Job, example, under_load, wait_until};

/// The size of each partition's records, in units of 100 bytes. The sizes can be shared evenly
/// among four workers.
const SIZES: [usize; 16] = [40, 30, 30, 20, 20, 10, 10, 10, 5, 5, 5, 5, 4, 3, 2, 1];
/// The number of records in one spike.
const SPIKE: i64 = 2500;

/// Returns each worker's process id and partitions.
fn assignments(status: &Value) -> Vec<(&Value, Vec<usize>)> {
    let workers = status["workers"].as_array().unwrap().iter();
    let partitions = |worker: &Value| {
        let held = worker["status"]["partitions"].as_array().into_iter().flatten();
        held.map(|partition| partition["partition"].as_u64().unwrap() as usize).collect()
    };
    workers.map(|worker| (&worker["pid"], partitions(worker))).collect()
}

/// Returns whether all partitions are assigned, and no worker has over 115% of an even share.
fn is_even(status: &Value) -> bool {
    let loads = Vec::from_iter(
        assignments(status).iter().map(|(_, held)| held.iter().map(|&p| SIZES[p]).sum::<usize>()),
    );
    status["state"] == "running"
        && loads.iter().sum::<usize>() == 200
        && loads.iter().all(|load| load * 100 <= 50 * 115)
}

#[test]
fn four_workers_share_skewed_partitions_by_bytes_and_isolate_a_spike() {
    let settings = format!(
        "balance = 'load'\nslots = 8\nisolate_after = '8s'\n{HDFS}roll_age = '2s'\n{SHORT_SESSION}"
    );
    let topology = Submitted::new(Job::new(&settings), "", "");
    let job = &topology.job;
    let topic = Topic::create(&topology.job.name, 16);
    let send = |round: i64| {
        let record = |(p, size): (i64, usize)| {
            format!("{:<1$}", json!({ "id": round * 16 + p, "quick": 1 }).to_string(), size * 100)
        };
        let values = Vec::from_iter((0..).zip(SIZES).map(record));
        topic.send_records(
            (0..).zip(&values).map(|(partition, value)| topic.record(partition, value.as_bytes())),
        );
    };
    // A new leader restarts the timer for `isolate_after`, so a spike may end before it is noticed.
    // The test then sends another.
    let spike = Cell::new(0);
    let spiked = Cell::new(Instant::now());
    let rounds = under_load(Duration::from_millis(100), send, || {
        topology.report(&format!(
            "submit {} --config job.toml --workers 4",
            example("slow_bolt").display()
        ));
        topology.await_status("the loads are even", is_even);
        topology.start("rebalance NAME --workers 9").exits(2, &["only 8 of 9", "`kafka.slots`"]);
        wait_until("the status gives the reason for the plan", || {
            let mut text = topology.start("status NAME");
            let reasons = [": the busiest worker had", "shares its worker again"];
            text.status() == Some(0) && reasons.iter().any(|reason| text.output().contains(reason))
        });

        let status = topology.await_status("the spike is isolated", |status| {
            if spike.get() == 0 || spiked.get().elapsed() > Duration::from_secs(40) {
                // The ids of spikes count down from -1, so they cannot collide with the steady load's.
                let sent_before = spike.get();
                spike.set(sent_before + SPIKE);
                let ids = -spike.get()..-sent_before;
                topic.send(15, ids.map(|id| format!("{:<2000}", json!({ "id": id }).to_string())));
                spiked.set(Instant::now());
            }
            status["plan"]["isolated"] == json!([format!("{}:15", job.name)])
                && assignments(status).iter().any(|(_, held)| held == &[15])
        });
        let plan = &status["plan"];
        assert!(plan["number"].is_u64() && plan["reason"].is_string() && plan["slots"].is_u64());
        send_signal("KILL", assignments(&status).iter().find(|(_, held)| held != &[15]).unwrap().0);
        let status = topology.await_status("it has returned", |status| {
            status["plan"]["isolated"] == json!([])
                && assignments(status).iter().any(|(_, held)| held.len() > 1 && held.contains(&15))
        });
        // Killing all workers is sure to kill the leader.
        assignments(&status)
            .iter()
            .filter(|(pid, _)| !pid.is_null())
            .for_each(|(pid, _)| send_signal("KILL", pid));
    });
    wait_until("the lag is zero", || topic.has_no_lag(&job.name));
    topology.report("kill NAME");
    assert!(
        job.hdfs().ids() == Vec::from_iter(-spike.get()..rounds * 16),
        "records are lost or doubled"
    );
}
