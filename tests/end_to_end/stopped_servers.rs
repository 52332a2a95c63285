//! Tests that stop a server, and so run alone. Each takes a thread while it waits for that, which
//! is why this module's name sorts last.

use std::time::Duration;

use serde_json::json;

use crate::operations::holdup;
use crate::support::cassandra::{Cassandra, KEYSPACE};
use crate::support::kafka::Topic;
use crate::support::submitted::Submitted;
use crate::support::{HDFS, Job, stack, wait_until};

#[test]
fn a_datanode_that_dies_under_a_file_costs_only_time() {
    let (job, _alone) = Job::alone(&format!("{HDFS}roll_age = '1h'"));
    let topic = Topic::create(&job.name, 1);
    let send = |ids: std::ops::Range<i64>| {
        topic.send(0, ids.map(|id| json!({ "id": id, "pad": "x".repeat(10_000) })))
    };
    send(0..200);
    let mut worker = job.start("run --json");
    worker.await_log("reading");
    let root = format!("/tests/{}", job.name);
    wait_until("a file is being written", || {
        stack(&["hdfs", "-ls", "-R", &root]).lines().any(|l| l.ends_with("/00000001.staged"))
    });
    stack(&["down", "datanode"]);
    send(200..1000);
    stack(&["up", "datanode"]);
    worker.await_log("is waiting, and will try again");
    worker.terminate();
    job.run_to_end();
    let tree = job.hdfs();
    assert_eq!((tree.ids(), tree.staged()), (Vec::from_iter(0..1000), vec![]));
}

#[test]
fn an_outage_of_any_server_is_told_and_makes_no_dead_letter() {
    let table = "[cassandra]\nhosts = '127.0.0.1:9142'\nusername = 'cassandra'\npassword = 'cassandra'\n\
                 table = 'tests.NAME'\nschema = 'schema.cql'";
    let strict = "[worker]\nmax_retries = 0\nmessage_timeout = '100ms'";
    let (job, _alone) = Job::alone(&format!("[dedup]\n{table}\n{HDFS}roll_age = '1s'\n{strict}"));
    job.write("schema.cql", &format!("{KEYSPACE} CREATE TABLE tests.NAME (id int PRIMARY KEY)"));
    let topic = Topic::create(&job.name, 1);
    drop(Cassandra::locked());
    let mut worker = job.start("run --json");
    worker.await_log("reading");
    // Cassandra syncs its log this often, and a kill would take back the new table.
    std::thread::sleep(Duration::from_secs(11));
    let outages = [
        ("locked-cassandra", "`cassandra` is waiting"),
        ("namenode", "hdfs://127.0.0.1:8020"),
        ("kafka", "no Kafka broker answers"),
    ];
    for (first, (server, told)) in (0..).step_by(200).zip(outages) {
        if server == "kafka" {
            topic.send_ids(0, first..first + 100);
            stack(&["down", server]);
        } else {
            stack(&["down", server]);
            topic.send_ids(0, first..first + 100);
        }
        worker.await_log(told);
        stack(&["up", server]);
        topic.send_ids(0, first + 50..first + 200);
        wait_until("the lag is zero", || topic.has_no_lag(&job.name));
    }
    assert_eq!(worker.terminate()["dead_letters"], 0);
    assert_eq!(job.hdfs().ids(), Vec::from_iter(0..600));
    assert_eq!(Cassandra::locked().rows(&job, "id").len(), 600);
}

#[test]
fn an_outage_is_blamed_on_its_sink_and_logged_once_and_again_at_its_end() {
    let (job, _alone) = Job::alone(&format!("{HDFS}roll_age = '1s'\n"));
    let (topic, topology) = (Topic::create(&job.name, 1), Submitted::new(job, "", ""));
    topology.submit("").report();
    stack(&["down", "namenode"]);
    topic.send_ids(0, 0..10);
    let status = topology.await_status("it is degraded", |status| status["state"] == "degraded");
    stack(&["up", "namenode"]);
    assert!(
        matches!(holdup(&status), ("files", reason) if reason.contains("hdfs://127.0.0.1:8020")),
        "{status}"
    );
    assert_eq!(status["keeping_up"], false);
    wait_until("the lag is zero", || topic.has_no_lag(&topology.job.name));
    topology.await_status("it runs", |status| status["keeping_up"] == true);
    topology.report("deactivate NAME");
    let mut logs = topology.start("logs NAME");
    logs.exits(0, &[]);
    let count = |text| {
        logs.output().matches(&format!("the topic `{}` is {text}", topology.job.name)).count()
    };
    assert_eq!((count("waiting"), count("going on again")), (1, 1));
}
