//! Tests that stop Kafka, HDFS or Cassandra while a worker runs.
//!
//! Each test must run alone, and occupies a test thread while it waits for the others to end. This
//! module's name must therefore sort last, so that its tests start last.

use std::time::Duration;

use serde_json::json;

use crate::health::bottleneck;
use crate::support::cassandra::{Cassandra, KEYSPACE};
use crate::support::kafka::Topic;
use crate::support::submitted::Submitted;
use crate::support::{HDFS, Job, stack, wait_until};

#[test]
fn a_datanode_that_dies_during_a_write_loses_no_record() {
    let (job, _exclusive) = Job::exclusive(&format!("{HDFS}roll_age = '1h'"));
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
fn an_outage_of_any_server_is_logged_and_makes_no_dead_letter() {
    let table = "[cassandra]\nhosts = '127.0.0.1:9142'\nusername = 'cassandra'\npassword = 'cassandra'\n\
                 table = 'tests.NAME'\nschema = 'schema.cql'";
    let strict = "[worker]\nmax_retries = 0\nmessage_timeout = '100ms'";
    let (job, _exclusive) =
        Job::exclusive(&format!("[dedup]\n{table}\n{HDFS}roll_age = '1s'\n{strict}"));
    job.write("schema.cql", &format!("{KEYSPACE} CREATE TABLE tests.NAME (id int PRIMARY KEY)"));
    let topic = Topic::create(&job.name, 1);
    drop(Cassandra::authenticated());
    let mut worker = job.start("run --json");
    worker.await_log("reading");
    // Cassandra syncs its commit log every ten seconds, and a kill before that would lose the new
    // table.
    std::thread::sleep(Duration::from_secs(11));
    let http = "[[listen]]\nhttp = 0\ntopic = 'NAME-http'\npartitions = 1\ntimeout = '2s'\nmax_body_size = 500\nmax_pending_size = 1000";
    job.write("listen.toml", &format!("name = 'NAME'\nkafka.brokers = '127.0.0.1:9092'\n{http}"));
    let mut listener = job.start_program(
        std::process::Command::new(crate::support::TOPOLOGY).args(["listen", "listen.toml"]),
    );
    let url = listener.url();
    let post = |body| crate::support::curl(&[&url, "-d", body]).0;
    let outages = [
        ("locked-cassandra", "`cassandra` is waiting"),
        ("namenode", "hdfs://127.0.0.1:8020"),
        ("kafka", "no Kafka broker answers"),
    ];
    for (first, (server, expected_text)) in (0..).step_by(200).zip(outages) {
        if server == "kafka" {
            topic.send_ids(0, first..first + 100);
            stack(&["down", server]);
            assert_eq!([post("a\nb\nc"), post("d\ne")], [503, 429]);
        } else {
            stack(&["down", server]);
            topic.send_ids(0, first..first + 100);
        }
        worker.await_log(expected_text);
        stack(&["up", server]);
        topic.send_ids(0, first + 50..first + 200);
        wait_until("the lag is zero", || topic.has_no_lag(&job.name));
    }
    assert_eq!(worker.terminate()["dead_letters"], 0);
    wait_until("the listener takes more", || post("f\ng") == 200);
    let sent = Topic::existing(&format!("{}-http", job.name)).messages();
    let sent =
        std::collections::BTreeSet::from_iter(sent.iter().filter_map(rdkafka::Message::payload));
    assert!(sent.into_iter().eq([b"a", b"b", b"c", b"f", b"g"]));
    assert_eq!(job.hdfs().ids(), Vec::from_iter(0..600));
    assert_eq!(Cassandra::authenticated().rows(&job, "id").len(), 600);
}

#[test]
fn an_outage_is_blamed_on_its_sink_and_logged_once_and_again_at_its_end() {
    let (job, _exclusive) = Job::exclusive(&format!("{HDFS}roll_age = '1s'\n"));
    let topic = Topic::create(&job.name, 1);
    let topology = Submitted::new(job, "", "");
    topology.submit("").report();
    stack(&["down", "namenode"]);
    topic.send_ids(0, 0..10);
    let status = topology.await_status("it is degraded", |status| status["state"] == "degraded");
    let later = topology.await_status("a call is given up", |status| {
        status["last_error"].to_string().contains("no answer in 30s")
    });
    stack(&["up", "namenode"]);
    assert_eq!(bottleneck(&status), ("files", "`files` is waiting: No answer from 127.0.0.1:8020"));
    assert_eq!(later["holdups"][0], status["holdups"][0]);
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
