//! Tests of the Kafka sink, of the REST sink against a mock service, and of `[expire]`.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use axum::http::{HeaderMap, StatusCode};
use axum::response::IntoResponse;
use parking_lot::Mutex;
use rdkafka::Message;
use rdkafka::message::{Header, OwnedHeaders};
use serde_json::{Value, json};
use xxhash_rust::xxh3::xxh3_128;

use crate::support::kafka::{Topic, header, read_dead_letters};
use crate::support::{Job, STATIC_MEMBER, free_port, json, wait_until};

#[test]
fn the_kafka_sink_keeps_keys_headers_times_and_tombstones_and_rejects_a_large_record() {
    let job = Job::new("[kafka_out]\ntopic = 'NAME-out'\non_tombstone = 'pass'");
    let topic = Topic::create(&job.name, 1);
    job.start("validate").exits(1, &["-out` does not exist", "set `partitions`"]);
    job.start("validate --set kafka_out.topic=NAME").exits(2, &["would loop for ever"]);
    let out = Topic::create_with(&format!("{}-out", job.name), 1, &[("max.message.bytes", "5000")]);
    let trace = OwnedHeaders::new().insert(Header { key: "trace", value: Some("t1") });
    let time = jiff::Timestamp::now().as_millisecond() - 5000;
    topic.send_records([topic
        .record(0, br#"{"n": 1.50}"#)
        .key(&b"k"[..])
        .headers(trace)
        .timestamp(time)]);
    topic.send(0, [json!({ "pad": "x".repeat(5000) })]);
    topic.send_ids(0, 0..1000);
    job.run_to_end();
    topic.send_records([topic.tombstone("k")]);
    job.run_to_end();

    let all = out.messages();
    let [first, rest @ .., last] = &all[..] else { panic!("{all:?}") };
    assert_eq!(
        (first.key(), first.payload(), first.timestamp().to_millis()),
        (Some(&b"k"[..]), Some(&br#"{"n": 1.50}"#[..]), Some(time))
    );
    assert_eq!(
        (header(first, "trace"), last.key(), last.payload()),
        ("t1".to_owned(), first.key(), None)
    );
    assert!(
        rest.iter()
            .map(|message| json(str::from_utf8(message.payload().unwrap()).unwrap()))
            .eq((0..1000).map(|id| json!({ "id": id })))
    );
    assert_eq!(Vec::from_iter(read_dead_letters(&job.name).into_keys()), [1]);
}

/// A request that [`MockService`] has received, and the status that it answered.
struct ReceivedRequest {
    time: Instant,
    key: String,
    body: Value,
    status: u16,
}

/// An HTTP server that records the REST sink's requests. Dropping the value stops the server.
struct MockService {
    requests: Arc<Mutex<Vec<ReceivedRequest>>>,
    _runtime: tokio::runtime::Runtime,
}

impl MockService {
    /// `status_for` chooses each answer from the request's body and the number of earlier requests.
    fn start(
        port: u16,
        status_for: impl Fn(&Value, usize) -> u16 + Clone + Send + Sync + 'static,
    ) -> Self {
        let runtime = tokio::runtime::Runtime::new().unwrap();
        let requests = Arc::<Mutex<Vec<_>>>::default();
        let log = requests.clone();
        let handle = async move |headers: HeaderMap, body: String| {
            let body = json(&body);
            let mut log = log.lock();
            let status = if headers["authorization"] == "Bearer sesame" {
                status_for(&body, log.len())
            } else {
                401
            };
            log.push(ReceivedRequest {
                time: Instant::now(),
                key: headers["idempotency-key"].to_str().unwrap().to_owned(),
                body,
                status,
            });
            (
                StatusCode::from_u16(status).unwrap(),
                (status == 429).then_some([("retry-after", "2")]),
                "as it is",
            )
                .into_response()
        };
        let listener =
            runtime.block_on(tokio::net::TcpListener::bind(("127.0.0.1", port))).unwrap();
        runtime.spawn(
            axum::serve(listener, axum::Router::new().route("/in", axum::routing::post(handle)))
                .into_future(),
        );
        Self { requests, _runtime: runtime }
    }
}

fn rest_job(port: u16, settings: &str) -> (Job, Topic) {
    let job = Job::new(&format!(
        "{STATIC_MEMBER}[rest]\nurl = 'http://127.0.0.1:{port}/in'\ntoken = 'sesame'\n{settings}"
    ));
    let topic = Topic::create(&job.name, 1);
    (job, topic)
}

#[test]
fn rest_outlasts_an_outage_obeys_retry_after_and_finds_the_bad_records_of_a_batch() {
    let port = free_port();
    let (job, topic) = rest_job(port, "batch = 20\nconcurrency = 1\n[worker]\nmax_retries = 1");
    topic.send_ids(0, 0..100);
    let mut worker = job.start("run --until-end --json");
    worker.await_log("`rest` is waiting");
    let service = MockService::start(port, |body, earlier| {
        let has = |id| body.as_array().unwrap().contains(&json!({ "id": id }));
        match earlier {
            0 => 429,
            1 => 503,
            _ if has(13) => 422,
            _ if has(77) => 500,
            _ => 204,
        }
    });
    assert_eq!(worker.report()["written"]["rest"], 98);
    let dead_letters = read_dead_letters(&job.name);
    assert_eq!(Vec::from_iter(dead_letters.keys()), [&13, &77]);
    assert!(
        header(&dead_letters[&13], "rainband.error")
            .contains("422 Unprocessable Entity \"as it is\"")
    );

    let requests = std::mem::take(&mut *service.requests.lock());
    let taken = requests
        .iter()
        .filter(|request| request.status == 204)
        .flat_map(|request| request.body.as_array().unwrap());
    let mut ids = Vec::from_iter(taken.map(|record| record["id"].as_i64().unwrap()));
    ids.sort();
    assert_eq!(ids, Vec::from_iter((0..100).filter(|id| ![13, 77].contains(id))));
    assert!((requests[1].time - requests[0].time).as_secs() >= 2);
    assert!(
        requests[1..]
            .iter()
            .any(|again| (&again.key, &again.body) == (&requests[0].key, &requests[0].body))
    );

    topic.send_ids(0, 100..101);
    job.start("run --until-end --set rest.token=wrong").exits(1, &["401", "check `rest.token`"]);
}

#[test]
fn a_record_has_one_idempotency_key_through_a_kill() {
    let port = free_port();
    let (job, topic) = rest_job(port, "statuses = { 409 = 'ok' }");
    topic.send(0, [r#"{"id":0}"#, r#"{"id":0}"#]);
    topic.send_ids(0, 1..5);
    let unavailable = MockService::start(port, |_, _| 503);
    let worker = job.start("run");
    let keys = |service: &MockService| {
        BTreeMap::from_iter(
            service
                .requests
                .lock()
                .iter()
                .map(|request| (request.key.clone(), request.body.to_string())),
        )
    };
    wait_until("each is tried", || keys(&unavailable).len() == 6);
    drop(worker);
    let before = keys(&unavailable);
    drop(unavailable);
    let service = MockService::start(port, |_, _| 409);
    assert_eq!(job.run_to_end()["written"]["rest"], 6);
    assert_eq!(keys(&service), before);
    assert_eq!(BTreeSet::from_iter(before.values()).len(), 5);

    // An update may come between two tries, so every release must derive the same keys.
    let name = &job.name;
    let time = topic.messages()[1].timestamp().to_millis().unwrap();
    let key = |text: String| {
        uuid::Uuid::from_u128(xxh3_128(&xxh3_128(text.as_bytes()).to_le_bytes())).to_string()
    };
    assert!(
        before.contains_key(&key(format!("{name}/rest\0{name}\x000\x001\0{time}\0{{\"id\":0}}")))
    );
    topic.send_ids(0, 5..6);
    job.report("run --until-end --set rest.key=id");
    assert_eq!(keys(&service)[&key(format!("{name}/rest\x005"))], r#"{"id":5}"#);
}

#[test]
fn local_mode_leaves_what_writers_would_send() {
    let job = Job::new(
        "[kafka_out]\ntopic = 'out'\nkey = 'id'\n[rest]\nurl = 'http://127.0.0.1:1'\n[live]\nkey = 'id'\n\
        [sql]\nurl = 'postgres://127.0.0.1:1/db'\nusername = 'etl'\ntable = 't'\nwhen = 'record.n > 1'",
    );
    let records = [json!({ "id": "a", "n": 1 }), json!({ "id": "a", "n": 2 })];
    job.local("", &records);
    assert_eq!(job.local_lines("sent/rest.jsonl"), records);
    assert_eq!(
        [job.local_lines("sent/sql.jsonl"), job.local_lines("sent/live.jsonl")],
        [&records[1..]; 2]
    );
    assert!(job.local_lines("sent/kafka_out.jsonl").iter().map(|line| &line["key"]).eq(["a", "a"]));
    job.start("validate --offline --workers 2")
        .exits(2, &["the sink `live` must get the tuples of all partitions"]);
}

#[test]
fn expired_records_are_in_the_audit_and_a_replay_drops_only_those() {
    let job = Job::new("[expire]\nafter = '1h'\n[files]\nurl = 'file://./data'");
    let topic = Topic::create(&job.name, 1);
    let now = jiff::Timestamp::now().as_millisecond();
    topic.send_records([7_200_000, 60_000].map(|age| topic.record(0, b"{}").timestamp(now - age)));
    assert_eq!(job.run_to_end()["dropped"], 1);
    let audit = job.report("audit").to_string();
    assert!(audit.contains(r#""expire":1"#), "{audit}");
    assert!(job.text("trace NAME:0:0").contains("`expire`"));
    let again =
        job.report("replay --offsets NAME:0:0-1 --into file://./again --set expire.after=1s");
    assert_eq!(again["jobs"][0]["records"], 1);
}

#[test]
fn rest_gets_the_updates_of_a_key_in_order_through_failures() {
    let port = free_port();
    let (job, topic) = rest_job(port, "[worker]\nmax_retries = 100");
    let updates = Vec::from_iter(
        (0..300).map(|n| ((n % 30).to_string(), json!({ "id": n % 30, "n": n }).to_string())),
    );
    topic.send_records(
        updates.iter().map(|(key, value)| topic.record(0, value.as_bytes()).key(key.as_bytes())),
    );
    let service = MockService::start(port, |_, earlier| match earlier % 50 {
        7 => 503,
        23 => 500,
        _ => 204,
    });
    job.run_to_end();
    job.start("replay --offsets NAME:0:0-9").exits(1, &["--overwrite"]);

    let requests = service.requests.lock();
    for id in 0..30 {
        let taken =
            requests.iter().filter(|request| request.status == 204 && request.body["id"] == id);
        let values = Vec::from_iter(taken.map(|request| request.body["n"].as_i64().unwrap()));
        assert_eq!(values, Vec::from_iter((id..300).step_by(30)));
    }
}
