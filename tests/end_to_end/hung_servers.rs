//! Tests that the status names a server that hangs or answers with errors, that the report clears,
//! and that each sink keeps its guarantee. `tests/extra` does the same for S3, SQL, FTP and the
//! schema registry.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering::SeqCst};

use axum::http::StatusCode;
use parking_lot::Mutex;
use rdkafka::Message;
use serde_json::{Value, json};

use crate::health::metric;
use crate::support::cassandra::{CASSANDRA, KEYSPACE};
use crate::support::kafka::{Topic, read_dead_letters};
use crate::support::outages::{WITH_STATUS, await_outages, no_answer, outage, waiting};
use crate::support::stalling_proxy::StallingProxy;
use crate::support::{HDFS, Job, STATIC_MEMBER, get, json, wait_until};

/// A web service that answers every request with one status, and keeps the ids that it accepts.
struct WebService {
    address: String,
    status: Arc<AtomicU16>,
    accepted: Arc<Mutex<BTreeSet<i64>>>,
    _runtime: tokio::runtime::Runtime,
}

impl WebService {
    fn start() -> Self {
        let runtime = tokio::runtime::Runtime::new().unwrap();
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let service = Self {
            address: listener.local_addr().unwrap().to_string(),
            status: Arc::new(AtomicU16::new(200)),
            accepted: Arc::default(),
            _runtime: runtime,
        };
        let status = service.status.clone();
        let accepted = service.accepted.clone();
        let handle = async move |body: String| {
            let status = StatusCode::from_u16(status.load(SeqCst)).unwrap();
            if status.is_success() {
                accepted.lock().insert(json(&body)["id"].as_i64().unwrap());
            }
            // The answer differs from request to request, and the reason in the status must not.
            (status, body)
        };
        let routes = axum::Router::new().fallback(handle);
        service._runtime.spawn(axum::serve(listener, routes).into_future());
        service
    }
}

fn await_commit(topic: &Topic, job: &Job) {
    wait_until("the lag is zero", || topic.has_no_lag(&job.name));
}

#[test]
fn cassandra_a_rest_service_and_the_kafka_sink_are_named_while_they_hang() {
    let service = WebService::start();
    let cassandra = StallingProxy::to("127.0.0.1:9042");
    let rest = StallingProxy::to(&service.address);
    let kafka = StallingProxy::to_kafka();
    let job = Job::new(&format!(
        "[cassandra]\nhosts = '{}'\ntable = 'tests.NAME'\nschema = 'schema.cql'\n\
         [rest]\nurl = 'http://{}/in?key=secret'\n\
         [kafka_out]\nbrokers = '{}'\ntopic = 'NAME-out'\n{WITH_STATUS}max_retries = 0",
        cassandra.address, rest.address, kafka.address
    ));
    job.write("schema.cql", &format!("{KEYSPACE} CREATE TABLE tests.NAME (id int PRIMARY KEY)"));
    let topic = Topic::create(&job.name, 1);
    let out = Topic::create(&format!("{}-out", job.name), 1);
    topic.send_ids(0, 0..10);
    let mut worker = job.start("run --json");
    let address = worker.http();
    await_commit(&topic, &job);

    cassandra.stall();
    rest.stall();
    topic.send_ids(0, 10..50);
    let silent = [no_answer("cassandra", cassandra.address), no_answer("rest", rest.address)];
    await_outages(&address, &silent);
    cassandra.resume();
    await_outages(&address, &silent[1..]);
    assert_eq!(topic.committed(&job.name), [10]);
    rest.resume();
    await_commit(&topic, &job);

    // The Kafka sink gets a record only when the other sinks are done with all earlier ones.
    kafka.stall();
    topic.send_ids(0, 50..100);
    let status = await_outages(&address, &[no_answer("kafka_out", kafka.address)]);
    assert_eq!(status["last_error"], Value::Null, "each report must precede the timeout");
    assert_eq!(topic.committed(&job.name), [50]);
    kafka.resume();
    await_outages(&address, &[]);
    await_commit(&topic, &job);
    assert_eq!(worker.terminate()["dead_letters"], 0);
    assert_eq!(CASSANDRA.rows(&job, "id").len(), 100);
    assert_eq!(*service.accepted.lock(), BTreeSet::from_iter(0..100));
    let written = out.messages();
    let written = written.iter().map(|sent| json(str::from_utf8(sent.payload().unwrap()).unwrap()));
    assert!(written.eq((0..100).map(|id| json!({ "id": id }))));
}

#[test]
fn a_datanode_that_hangs_is_told_from_a_namenode_that_hangs() {
    let data_node = StallingProxy::to_data_node();
    let name_node = StallingProxy::to_name_node(&data_node);
    let job = Job::new(&format!(
        "[files]\nurl = 'hdfs://{}/tests/NAME'\nroll_age = '1s'\n{WITH_STATUS}",
        name_node.address
    ));
    let topic = Topic::create(&job.name, 1);
    topic.send_ids(0, 0..10);
    let mut worker = job.start("run --json");
    let address = worker.http();
    await_commit(&topic, &job);

    let hangs = [
        (&data_node, format!("a DataNode of {}", name_node.address), 10..20),
        (&name_node, name_node.address.to_string(), 20..30),
    ];
    for (proxy, server, ids) in hangs {
        proxy.stall();
        topic.send_ids(0, ids);
        let status = await_outages(&address, &[no_answer("files", server)]);
        assert_eq!(status["last_error"], Value::Null, "the report must precede every timeout");
        proxy.resume();
        await_commit(&topic, &job);
        await_outages(&address, &[]);
    }
    worker.terminate();
    assert_eq!(job.hdfs().ids(), Vec::from_iter(0..30));
}

#[test]
fn errors_of_a_service_are_named_and_so_is_kafka_under_the_spout_and_its_dead_letters() {
    let service = WebService::start();
    let kafka = StallingProxy::to_kafka();
    let job = Job::new(&format!(
        "[rest]\nurl = 'http://{}/in'\n{WITH_STATUS}max_retries = 1000",
        service.address
    ));
    let topic = Topic::create(&job.name, 1);
    service.status.store(500, SeqCst);
    topic.send_ids(0, 0..3);
    let mut worker = job.start(&format!("run --json --set kafka.brokers={}", kafka.address));
    let address = worker.http();
    for status in [StatusCode::INTERNAL_SERVER_ERROR, StatusCode::SERVICE_UNAVAILABLE] {
        service.status.store(status.as_u16(), SeqCst);
        let answer = format!("{} answers {status}", service.address);
        await_outages(&address, &[waiting("rest", answer)]);
    }

    // The service rejects the records while Kafka cannot take their dead letters.
    kafka.stall();
    service.status.store(400, SeqCst);
    let reason = format!("the sink of dead letters is waiting: No answer from {}", kafka.address);
    let of_dead_letters = outage("kafka", reason);
    await_outages(&address, &[no_answer("kafka", kafka.address), of_dead_letters]);
    let has_lag = || {
        let in_status = json(&get(&address, "/status").1).get("lag_records").is_some();
        [in_status, metric(&address, "lag_records", &[]).is_some()]
    };
    wait_until("the lag is unknown", || has_lag() == [false, false]);
    kafka.resume();
    await_commit(&topic, &job);
    await_outages(&address, &[]);
    wait_until("the lag is known", || has_lag() == [true, true]);
    worker.terminate();
    assert_eq!(Vec::from_iter(read_dead_letters(&job.name).into_keys()), [0, 1, 2]);
}

#[test]
fn a_repartition_is_named_while_kafka_hangs_and_sends_each_record_once() {
    let kafka = StallingProxy::to_kafka();
    let job = Job::new(&format!("{STATIC_MEMBER}[across]\npartitions = 1\n{HDFS}{WITH_STATUS}"));
    Topic::create(&job.name, 1).send_ids(0, 0..1000);
    // At this rate, fetched records are still on their way to the repartition when Kafka hangs.
    let flags = format!("--set kafka.brokers={} --set worker.max_rate=20", kafka.address);
    let mut worker = job.start_example("repartitioned", &format!("run --json {flags}"));
    let address = worker.http();
    worker.await_log("repartition`, partitions");
    let repartition = Topic::existing(&format!("{}.by-key.repartition", job.name));
    wait_until("a record has crossed", || repartition.watermarks()[0].1 > 0);

    kafka.stall();
    let silent = ["kafka", "by-key"].map(|component| no_answer(component, kafka.address));
    await_outages(&address, &silent);
    kafka.resume();
    await_outages(&address, &[]);
    worker.terminate();
    job.start_example("repartitioned", "run --until-end --json").report();
    assert_eq!(job.hdfs().ids(), Vec::from_iter(0..1000));
}
