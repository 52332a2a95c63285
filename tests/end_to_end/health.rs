//! Tests of what a worker reports about itself: health, readiness, metrics, and the bottleneck that
//! `status` names.

use std::net::TcpListener;

use serde_json::Value;

use crate::support::kafka::Topic;
use crate::support::submitted::Submitted;
use crate::support::{HDFS, Job, example, get, json, wait_until};

const HTTP: &str = "[worker]\nhttp = '127.0.0.1:0'\n";

/// Returns the value of the sample that has this name and all these labels.
pub fn metric(address: &str, name: &str, labels: &[&str]) -> Option<f64> {
    let (_, text) = get(address, "/metrics");
    let is_meant = |line: &&str| {
        line.starts_with(&format!("rainband_{name}{{")) && labels.iter().all(|l| line.contains(l))
    };
    text.lines().find(is_meant).map(|line| line.rsplit(' ').next().unwrap().parse().unwrap())
}

#[test]
fn metrics_count_by_component_and_by_partition() {
    let job = Job::new(&format!("[dedup]\n{HDFS}roll_age = '1s'\n{HTTP}"));
    let topic = Topic::create(&job.name, 2);
    topic.send(1, [r#"{"id":1}"#, r#"{"id":1}"#, "bad", r#"{"id":2}"#]);
    let mut worker = job.start("run --json");
    let address = worker.http();
    wait_until("it has committed", || {
        metric(&address, "committed_offset", &[r#"partition="1""#]) == Some(4.0)
    });
    assert_eq!(
        (get(&address, "/healthz").0, get(&address, "/readyz").0, get(&address, "/x").0),
        (200, 200, 404)
    );
    let topology = format!(r#"topology="{}""#, job.name);
    for (name, label, value) in [
        ("read_total", r#"component="kafka""#, 4.0),
        ("dead_letters_total", r#"component="parse""#, 1.0),
        ("dropped_total", r#"component="dedup""#, 1.0),
        ("written_total", r#"component="files""#, 2.0),
        ("lag_seconds", r#"partition="1""#, 0.0),
        ("lag_records", r#"partition="1""#, 0.0),
        ("files_total", "", 1.0),
    ] {
        assert_eq!(metric(&address, name, &[&topology, label]), Some(value), "{name}");
    }
    let error = json(&get(&address, "/status").1)["last_error"]["message"].take();
    assert!(error.as_str().unwrap().starts_with(&format!("`parse` failed on {}:1:2", job.name)));
    worker.terminate();
}

#[test]
fn a_worker_that_cannot_connect_is_healthy_but_not_ready_and_says_why() {
    let closed = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let job =
        Job::new(&format!("[cassandra]\nhosts = '{closed}'\ntable = 'a.b'\n{HTTP}log = 'json'"));
    Topic::create(&job.name, 1);
    let mut worker = job.start("run");
    let address = worker.http();
    worker.await_log("is waiting");
    let (code, why) = get(&address, "/readyz");
    assert!(
        code == 503 && why.starts_with("the worker is connecting: `cassandra` is waiting"),
        "{why}"
    );
    assert_eq!(get(&address, "/healthz").0, 200);
    assert!(
        worker
            .log()
            .lines()
            .map(json)
            .all(|line| line["level"].is_string() && line["message"].is_string())
    );
    worker.terminate();
}

/// Returns the component and the reason of the first bottleneck in a status.
pub fn bottleneck(status: &Value) -> (&str, &str) {
    let text = |field| status["holdups"][0][field].as_str().unwrap_or_default();
    (text("component"), text("reason"))
}

#[test]
fn status_names_the_slow_bolt() {
    let topology = Submitted::new(Job::new(""), "", "");
    let topic = Topic::create(&topology.job.name, 1);
    let program = example("slow_bolt");
    topology.report(&format!("submit {} --config job.toml", program.display()));
    topology.await_status("it keeps up", |status| status["keeping_up"] == true);
    let mut sent = 0;
    let mut await_backlog = |what, condition: &dyn Fn(&Value) -> bool| {
        let mut status = Value::Null;
        wait_until(what, || {
            status = topology.status();
            if topic.has_no_lag(&topology.job.name) {
                topic.send_ids(0, sent..sent + 1800);
                sent += 1800;
            }
            condition(&status)
        });
        status
    };
    let status = await_backlog(
        "it is behind",
        &|status| matches!(bottleneck(status), ("think", reason) if reason.contains("is busy")),
    );
    assert_eq!(status["keeping_up"], false);
    // Another worker could not share the only partition.
    assert_eq!(status["verdict"]["text"], "Lagging, bottleneck at `think`");
    assert_eq!(status["verdict"]["advice"], Value::Null);
    assert_eq!(status["partitions"][0]["why"], status["holdups"][0]["reason"]);
    assert!(
        status["lag_records"].as_u64() > Some(0) && status["lag_seconds"].as_f64() > Some(10.0)
    );
    await_backlog("the text says so", &|_| {
        let mut text = topology.start("status NAME");
        text.status() == Some(0) && text.output().contains("Bottleneck: `think`")
    });
    wait_until("the lag is zero", || topic.has_no_lag(&topology.job.name));
    let status = topology.await_status("it has caught up", |status| status["lag_records"] == 0);
    let address = status["workers"][0]["address"].as_str().unwrap();
    assert_eq!(metric(address, "user_total", &[r#"name="lines \"seen\"""#]), Some(sent as f64));
}
