//! Tests of the example topologies in `topologies/`, and of the features that they show: DRPC calls
//! and the live sink.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::process::Command;
use std::time::Duration;

use serde_json::{Value, json};

use crate::support::cassandra::{CASSANDRA, job_with_table};
use crate::support::kafka::Topic;
use crate::support::{
    FileTree, Job, Process, TOPOLOGY, curl, example, free_port, json, repository, under_load,
    wait_until,
};

#[test]
fn each_example_runs_to_the_end_of_its_sample() {
    let job = Job::new("");
    for name in ["word_count", "trending", "reach"] {
        assert_eq!(
            job.start_program(Command::new(example(name)).args(["local", "--json"])).report()["dead_letters"],
            0
        );
    }
    let table = job.local_lines("word-count/tables/words.counts.jsonl");
    assert!(table.len() == 9 && table.contains(&json!({ "word": "the", "count": 3 })), "{table:?}");
    let top = &job.local_lines("trending/sent/live.jsonl")[0]["value"];
    assert_eq!([&top[0], &top[1]], [&json!(["#storm", 4]), &json!(["#weather", 3])]);
    assert!(
        job.local_lines("reach/sent/reach-reply.jsonl")
            .iter()
            .map(|line| &line["result"])
            .eq([9, 4, 0].iter())
    );
}

/// Runs a TOML topology of `topologies/` on its sample, and returns the report.
fn run_sample(job: &Job, name: &str) -> Value {
    let mut command = Command::new(TOPOLOGY);
    command.arg("local").arg(repository("topologies").join(name));
    job.start_program(command.args(["--out", "out", "--json"])).report()
}

#[test]
fn the_mixed_example_writes_a_table_for_each_of_its_formats() {
    let job = Job::new("");
    let report = run_sample(&job, "company.toml");
    assert_eq!([&report["written"]["files"], &report["duplicates"]], [10, 2]);
    assert_eq!(job.local_errors(), ["the row has 3 fields, but `parse.columns` has 4"]);

    let files = FileTree::read(&job.path("out/files"));
    let tables = Vec::from_iter(files.data().map(|(path, _)| path.split('/').next().unwrap()));
    assert_eq!(tables, ["clicks", "invoices", "orders", "products", "sensor-batches"]);
}

#[test]
fn the_change_stream_example_ends_with_the_current_rows() {
    let job = Job::new("");
    run_sample(&job, "changes.toml");
    assert_eq!(
        job.local_lines("tables/copy.customers.jsonl"),
        [
            json!({ "id": 1, "plan": "pro", "coupon": null, "notes": "a long text" }),
            json!({ "id": 3, "plan": "team", "coupon": null, "notes": null }),
        ]
    );
    let log = FileTree::read(&job.path("out/files"));
    let operations = log.lines().into_iter().map(|line| json(line)["_op"].clone());
    assert_eq!(Vec::from_iter(operations), ["r", "r", "c", "u", "d"]);
}

#[test]
fn local_mode_closes_a_window_that_has_no_idle_time() {
    let job = Job::new("");
    job.write("job.toml", "logs.logs = 'words'\nfiles.url = 'file:///data'\n[by_time]");
    job.write("words", "a\nb\n");
    job.start_example("stored", "local --out out --json").report();
    assert_eq!(FileTree::read(&job.path("out/files")).lines(), ["\"ab\""]);
}

#[test]
fn word_count_ends_with_exact_totals_after_kills() {
    let seed = fastrand::u64(..);
    println!("seed {seed}");
    let mut rng = fastrand::Rng::with_seed(seed);
    let job = job_with_table(
        "word text PRIMARY KEY, count bigint",
        crate::support::submitted::SHORT_SESSION,
    );
    let topic = Topic::create(&job.name, 3);
    let line = |round: i64, partition: i32| format!("all all w{} p{partition}", round % 7);
    let send = |round| {
        (0..3).for_each(|partition| topic.send(partition, vec![line(round, partition); 10]))
    };
    let start = |flags: &str| job.start_example("word_count", &format!("run --json{flags}"));
    let mut workers = [(); 2].map(|()| start(""));
    let rounds = under_load(Duration::from_millis(100), send, || {
        for kill in 0..3 {
            workers.iter_mut().for_each(|worker| worker.await_log("repartition`, partitions"));
            std::thread::sleep(Duration::from_millis(rng.u64(500..2500)));
            workers[kill % 2] = start("");
        }
    });
    drop(workers);
    [(); 2].map(|()| start(" --until-end")).iter_mut().for_each(|worker| drop(worker.report()));

    let mut expected = BTreeMap::new();
    for line in (0..rounds).flat_map(|round| (0..3).map(move |partition| line(round, partition))) {
        line.split(' ').for_each(|word| *expected.entry(word.to_owned()).or_insert(0) += 10);
    }
    let rows = CASSANDRA.rows(&job, "word, count");
    assert_eq!(
        BTreeMap::from_iter(
            rows.iter().map(|row| (
                row["word"].as_str().unwrap().to_owned(),
                row["count"].as_i64().unwrap()
            ))
        ),
        expected
    );
}

fn call(job: &Job, url: &str, arguments: &[&str]) -> Process {
    job.start_program(
        Command::new(TOPOLOGY)
            .arg("call")
            .args(arguments)
            .args(["--at", url])
            .env("RAINBAND_TOKEN", "sesame"),
    )
}

#[test]
fn any_worker_answers_a_call_wholly_and_errors_reach_the_caller() {
    let job = Job::new("");
    job.write(
        "job.toml",
        &format!(
            "name = 'NAME'\nworker.max_retries = 1\n[drpc]\nhttp = {}\ntoken = 'sesame'",
            free_port()
        ),
    );
    job.start_example("functions", "validate --workers 2").exits(0, &[]);
    let mut workers = [(); 2].map(|()| job.start_example("functions", "run --json"));
    let [url, _] = workers.each_mut().map(Process::url);
    let ask = |text: &str| curl(&[&format!("{url}/drpc/obey?token=sesame"), "-d", text]);
    let answerers = std::thread::scope(|scope| {
        let callers = Vec::from_iter((0..24).map(|n| {
            scope.spawn(move || {
                let answer = json(&ask(&format!("a{n} b c{n}")).1);
                assert_eq!(answer[1], json!([format!("A{n}"), "B", format!("C{n}")]));
                answer[0].as_u64().unwrap() as u32
            })
        }));
        BTreeSet::from_iter(callers.into_iter().map(|caller| caller.join().unwrap()))
    });
    assert_eq!(answerers, workers.iter().map(Process::id).collect());
    assert_eq!(
        [ask("a reject").0, ask("a panic").0, curl(&[&format!("{url}/drpc/obey"), "-d", "a"]).0],
        [422, 500, 401]
    );

    let [first, second] = workers;
    drop(first);
    assert_eq!(
        call(&job, &url, &["obey", "", "--json"]).report()["result"],
        json!([second.id(), []])
    );
    call(&job, &url, &["obey", "reject"]).exits(1, &["422", "it is refused"]);
    call(&job, &url, &["other"]).exits(1, &["404", "there are: obey"]);
    second.terminate();
    call(&job, &url, &["obey"]).exits(1, &["Is the topology running"]);
    assert!(!job.path("storage").exists());
}

#[test]
fn a_call_that_hangs_times_out_alone_and_counts_towards_the_cap() {
    let job = Job::new("");
    job.write(
        "job.toml",
        "worker.message_timeout = '1h'\n[drpc]\nhttp = 0\ntimeout = '8s'\nmax_requests = 2",
    );
    let mut worker = job.start_example("functions", "run");
    let url = worker.url() + "/drpc/obey";
    assert_eq!(
        ["a", "hang", "b", "hang", "c"].map(|text| curl(&[&url, "-d", text]).0),
        [200, 504, 200, 504, 429]
    );
}

/// Connects to a live sink, and returns its server-sent events. Nothing is read until the iterator
/// is used.
fn subscribe(url: &str) -> impl Iterator<Item = Value> + use<> {
    let mut stream = TcpStream::connect(url.trim_start_matches("http://")).unwrap();
    stream.write_all(b"GET /events HTTP/1.0\r\n\r\n").unwrap();
    stream.set_read_timeout(Some(Duration::from_secs(120))).unwrap();
    BufReader::new(stream).lines().filter_map(|line| line.unwrap().strip_prefix("data: ").map(json))
}

#[test]
fn a_new_client_gets_the_current_values_and_a_stalled_client_blocks_nothing() {
    let job = Job::new("[live]\nhttp = 0\nkey = 'id'\nmax_clients = 2");
    let topic = Topic::create(&job.name, 1);
    let mut worker = job.start("run --json");
    let url = worker.url();
    let mut stalled = subscribe(&url);
    // These records are far more than the socket buffers of the stalled client hold.
    for n in 0..40 {
        topic.send(0, [json!({ "id": "a", "n": n, "pad": "x".repeat(900_000) })]);
        std::thread::sleep(Duration::from_millis(50));
    }
    topic.send(0, ["{\"id\":\"b\",\n\"n\":1}", r#"{"id":"a","n":40}"#, "{}"]);
    wait_until("all is committed", || topic.has_no_lag(&job.name));
    let mut new = subscribe(&url);
    assert_eq!(
        Vec::from_iter(new.by_ref().take(2)),
        [json!({ "id": "b", "n": 1 }), json!({ "id": "a", "n": 40 })]
    );
    assert_eq!(curl(&[&format!("{url}/events")]).0, 429);
    assert!(stalled.position(|event| event["n"] == 40).unwrap() < 40);
    assert_eq!(worker.terminate()["dead_letters"], 1);
    assert_eq!(new.next(), None);
}
