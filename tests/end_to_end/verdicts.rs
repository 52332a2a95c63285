//! Tests that the lag and the verdict are true while something is wrong, and that `status` and the
//! metrics agree on them. `hung_servers.rs` tests how an outage itself is reported.

use serde_json::{Value, json};

use crate::health::metric;
use crate::support::cassandra::job_with_table;
use crate::support::kafka::Topic;
use crate::support::stalling_proxy::StallingProxy;
use crate::support::submitted::{SHORT_SESSION, Submitted, send_signal};
use crate::support::{Job, wait_until};

/// A file sink that commits only every five minutes.
const FILES: &str = "[files]\nurl = 'file://./data'\n";

fn await_verdict(topology: &Submitted, text: &str) -> Value {
    topology.await_status(text, |status| status["verdict"]["text"] == text)
}

/// Returns one field of each item of a JSON array.
fn each(items: &Value, field: &str) -> Value {
    Value::from_iter(items.as_array().unwrap().iter().map(|item| item[field].clone()))
}

fn address(status: &Value, worker: usize) -> &str {
    status["workers"][worker]["address"].as_str().unwrap()
}

/// Submits two workers, and waits until each reads two of the topic's four partitions.
fn submit_two(topology: &Submitted) -> Value {
    topology.submit("--workers 2").report();
    topology.await_status("each has two partitions", |status| {
        each(&status["workers"], "partition_count") == json!([2, 2]) && status["keeping_up"] == true
    })
}

/// Returns the first partition of a worker.
fn partition_of(status: &Value, worker: usize) -> i32 {
    status["workers"][worker]["status"]["partitions"][0]["partition"].as_i64().unwrap() as i32
}

#[test]
fn records_in_open_files_are_lag_while_hdfs_hangs_and_only_then() {
    let name_node = StallingProxy::to("127.0.0.1:8020");
    let job = Job::new(&format!("[files]\nurl = 'hdfs://{}/tests/NAME'\n", name_node.address));
    let topic = Topic::create(&job.name, 1);
    let topology = Submitted::new(job, "", "");
    topology.submit("").report();
    topic.send_ids(0, 0..1000);
    let status = topology.await_status("the records are in an open file", |status| {
        status["partitions"][0]["settled"] == 1000
            && status["freshness_seconds"].as_f64() > Some(1.0)
    });
    assert_eq!((&status["lag_records"], &status["lag_seconds"]), (&json!(0), &json!(0.0)));
    assert_eq!(status["verdict"]["text"], "Keeping up");

    name_node.stall();
    topic.send_ids(0, 1000..1500);
    let status = topology.await_status("all are lag", |status| status["lag_records"] == 1500);
    assert_eq!(status["verdict"]["text"], "Stuck at `files`");
    assert_eq!(status["lag_seconds"], status["freshness_seconds"]);
    assert!(metric(address(&status, 0), "worker_lag_seconds", &[r#"waiting="true""#]) > Some(0.0));
    assert_eq!(metric(address(&status, 0), "lag_records", &[]), Some(1500.0));
    wait_until("the lag grows", || {
        metric(address(&status, 0), "lag_seconds", &[])
            > status["lag_seconds"].as_f64().map(|lag| lag + 1.0)
    });

    name_node.resume();
    assert_eq!(await_verdict(&topology, "Keeping up")["lag_records"], 0);
    topology.report("deactivate NAME");
    assert_eq!(topology.job.hdfs().ids(), Vec::from_iter(0..1500));
}

#[test]
fn the_partitions_of_a_frozen_worker_come_first_with_no_owner_and_their_true_lag() {
    let job = Job::new(&format!("{FILES}roll_age = '1s'\n"));
    let topic = Topic::create(&job.name, 4);
    let topology = Submitted::new(job, "", "");
    let status = submit_two(&topology);
    let partition = partition_of(&status, 1);
    let frozen = &status["workers"][1]["pid"];

    // The lag is the age of the first unread record, and not that of the last committed one.
    let now_ms = jiff::Timestamp::now().as_millisecond();
    let send = |minutes_ago: i64| {
        topic.send_records([topic
            .record(partition, b"{}")
            .timestamp(now_ms - minutes_ago * 60_000)]);
    };
    send(600);
    wait_until("it is committed", || topic.committed(&topology.job.name)[partition as usize] == 1);
    send_signal("STOP", frozen);
    let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
        [60, 30, 0].into_iter().for_each(send);
        let status = topology.await_status("the lag is known", |status| {
            status["lag_records"] == 3 && status["lag_seconds"].is_number()
        });
        assert_eq!(status["verdict"]["text"], "2 partitions have no owner");
        assert_eq!(each(&status["partitions"], "worker"), json!([null, null, "0", "0"]));
        assert_eq!(status["partitions"][0]["partition"], partition);
        assert!((3600.0..4200.0).contains(&status["lag_seconds"].as_f64().unwrap()), "{status}");
        assert!(status["holdups"][0]["reason"].as_str().unwrap().contains("may be frozen"));
        assert_eq!(metric(address(&status, 0), "topic_partitions", &[]), Some(4.0));

        let mut text = topology.start("top NAME --once");
        text.exits(0, &[]);
        assert!(
            text.output()
                .contains("2 partitions have no owner: 0 records/s, with a lag of 3 records")
        );
    }));
    send_signal("CONT", frozen);
    outcome.unwrap();
    await_verdict(&topology, "Keeping up");
}

/// The restarted worker begins a rebalance, which waits for the session of the killed one. Meanwhile
/// Kafka answers no member's request about the group.
#[test]
fn kafka_is_not_blamed_while_the_group_waits_for_a_killed_worker() {
    let job = Job::new("[kafka_out]\ntopic = 'NAME-out'\n");
    let topic = Topic::create(&job.name, 4);
    let _output = Topic::create(&format!("{}-out", job.name), 1);
    let topology = Submitted::new(job, "", "");
    let before = submit_two(&topology);

    send_signal("KILL", &before["workers"][0]["pid"]);
    topology.await_status("it is restarted", |status| {
        status["workers"][0]["status"]["phase"] == "joining"
    });
    topic.send_ids(partition_of(&before, 0), 0..3);
    let status = topology.await_status("a commit waits", |status| {
        topic.send_ids(partition_of(&before, 1), 0..1);
        each(&status["holdups"], "kind").as_array().unwrap().contains(&json!("rebalancing"))
            && status["lag_records"].is_number()
    });
    assert_eq!(status["verdict"]["text"], "2 partitions have no owner", "{status}");
    assert_eq!(status["partitions"][0]["lag_records"], 3, "{status}");
    assert_eq!(metric(address(&status, 1), "broken_holdups", &[]), Some(0.0));
    // A drain would wait for the rebalance.
    send_signal("KILL", &status["workers"][1]["pid"]);
}

#[test]
fn a_stopped_partition_on_each_worker_leaves_both_running() {
    let job = Job::new(&format!("{FILES}[dead_letters]\nmax_share = '5%'\nburst = 1\n"));
    let topic = Topic::create(&job.name, 4);
    let topology = Submitted::new(job, "", "");
    let status = submit_two(&topology);
    // The two partitions stop at different offsets.
    topic.send_ids(partition_of(&status, 0), 0..10);
    (0..2).for_each(|worker| topic.send(partition_of(&status, worker), ["broken"; 3]));

    let status = await_verdict(&topology, "2 partitions stopped");
    assert_eq!((&status["state"], &status["running_workers"]), (&json!("degraded"), &json!(2)));
    assert_eq!(
        each(&status["partitions"], "state"),
        json!(["stopped", "stopped", "reading", "reading"])
    );
    assert_eq!(metric(address(&status, 0), "running", &[]), Some(1.0));
    let mut text = topology.start("status NAME");
    text.exits(1, &[]);
    assert!(text.output().contains("2 of 2 workers running"));
    assert_eq!(text.output().matches("more records are rejected").count(), 1, "{}", text.output());
}

#[test]
fn a_crash_loop_clears_when_the_worker_reads_again() {
    let job = Job::new(&format!("{FILES}{SHORT_SESSION}"));
    Topic::create(&job.name, 1);
    let topology = Submitted::new(job, "", "");
    topology.submit("").report();
    for restarts in 0..3 {
        let status = topology.await_status("it has a process", |status| {
            status["workers"][0]["restarts"] == restarts && status["workers"][0]["pid"].is_number()
        });
        send_signal("KILL", &status["workers"][0]["pid"]);
    }
    let status = topology.await_status("it loops", |s| s["workers"][0]["state"] == "crash_loop");
    assert_eq!(
        (&status["verdict"]["text"], &status["lag_seconds"]),
        (&json!("Down"), &Value::Null)
    );

    let status = await_verdict(&topology, "Keeping up");
    assert_eq!(status["workers"][0]["state"], "running");
    // The supervisor alone would keep the label for the process's first minute.
    let stored = topology.job.path("state/rainband").join(&topology.job.name).join("state.json");
    assert!(std::fs::read_to_string(stored).unwrap().contains("crash_loop"));
}

#[test]
fn a_sink_that_rejects_every_record_is_named_until_records_pass_again() {
    let job = job_with_table("id int PRIMARY KEY", FILES);
    let topic = Topic::create(&job.name, 1);
    let topology = Submitted::new(job, "", "");
    topology.submit("").report();
    topic.send(0, (0..20).map(|_| json!({ "id": "not a number" })));

    let status = await_verdict(&topology, "`cassandra` rejects every record");
    assert_eq!((&status["state"], &status["keeping_up"]), (&json!("degraded"), &json!(false)));
    assert!(status["verdict"]["advice"].as_array().unwrap().contains(&json!("dead-letters")));
    let rejecting = |name| metric(address(&status, 0), "rejecting", &[name]);
    assert_eq!([rejecting("cassandra"), rejecting("files")], [Some(1.0), Some(0.0)]);

    topic.send_ids(0, 0..100);
    await_verdict(&topology, "Keeping up");
    topology
        .await_status("the error is over", |status| status["verdict"]["error_is_current"] == false);
}
