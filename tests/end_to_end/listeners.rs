//! Tests of `topology listen`, which feeds Kafka from HTTP requests, log files and uploaded files.
//! They use curl and real files.

use std::collections::BTreeSet;
use std::fs;
use std::io::Write;
use std::process::Command;
use std::time::Duration;

use rdkafka::Message;

use crate::support::kafka::{Topic, header};
use crate::support::{FileTree, Job, curl, free_port, stdout_of, under_load, wait_until};

fn values(topic: &Topic) -> Vec<String> {
    topic
        .messages()
        .iter()
        .map(|message| String::from_utf8_lossy(message.payload().unwrap()).into_owned())
        .collect()
}

#[test]
fn http_takes_json_lines_and_gzip_and_refuses_the_rest() {
    let job = Job::new(
        "[[listen]]\nhttp = 0\ntopic = 'NAME'\npartitions = 1\ntoken = 'sesame'\nmax_body_size = '1KiB'\nallow_origin = 'https://shop.example'",
    );
    let mut listener = job.start("listen --json");
    let url = listener.url();
    let post = |flags: &[&str], body: &str| {
        curl(
            &[&[&*url, "-H", "Authorization: Bearer sesame", "--data-binary", body], flags]
                .concat(),
        )
    };
    let as_json = ["-H", "Content-Type: application/json"];
    let gzipped = ["-H", "Content-Encoding: gzip"];
    let gzip = |name: &str, text: &str| {
        job.write(name, text);
        stdout_of(Command::new("gzip").arg(job.path(name)));
        format!("@{}.gz", job.path(name).display())
    };
    assert_eq!(
        post(&as_json, "[{\"id\": 1.10},\n {\"id\":2}]"),
        (200, r#"{"records":2}"#.to_owned())
    );
    assert_eq!(post(&[], "\u{feff}one\r\n\r\ntwo").0, 200);
    assert_eq!(post(&gzipped, &gzip("small", "three\n")).0, 200);
    assert_eq!(post(&["-H", "Origin: https://shop.example"], "four").0, 200);
    let refusals = [
        post(&as_json, "[{\"id\":3},"),
        post(&gzipped, "plain"),
        curl(&[&url, "-d", "x", "-H", "Authorization: Bearer sesamo"]),
        post(&["-H", "Origin: https://other.example"], "x"),
        post(&[], &"x".repeat(1025)),
        post(&gzipped, &gzip("large", &"x".repeat(100_000))),
        post(&["-H", "Content-Encoding: br"], "x"),
    ];
    assert_eq!(refusals.map(|answer| answer.0), [400, 400, 401, 403, 413, 413, 415]);
    assert!(!listener.log().contains("sesame"));
    // Records that the listener has acknowledged must survive a kill.
    drop(listener);
    assert_eq!(
        values(&Topic::existing(&job.name)),
        [r#"{"id": 1.10}"#, r#"{"id":2}"#, "one", "two", "three", "four"]
    );
}

#[test]
fn workers_share_a_port_and_what_they_answer_outlives_kills() {
    let job = Job::new(&format!("[[listen]]\nhttp = {}\ntopic = 'NAME'\nkey = 'id'", free_port()));
    let topic = Topic::create(&job.name, 3);
    let mut workers = [(); 2].map(|()| job.start("listen --json"));
    let [url, _] = workers.each_mut().map(|worker| worker.url());
    job.start("listen --set name=other")
        .exits(1, &["the address is in use by", "Set another `listen.http`"]);
    assert_eq!(curl(&[&url, "-d", "x", "-H", "Host: rebound.example"]).0, 403);
    assert_eq!(curl(&[&url, "-d", "{}"]).0, 200);
    let dead_letters =
        FileTree::read(&job.path(&format!("storage/{}/http/dead-letters", job.name)));
    assert!(dead_letters.lines()[0].contains("the key `id` is missing"));

    let send = |id| {
        wait_until("it is taken", || curl(&[&url, "-d", &format!("{{\"id\":{id}}}")]).0 == 200)
    };
    let sent = under_load(Duration::ZERO, send, || {
        for kill in 0..4 {
            std::thread::sleep(Duration::from_millis(300));
            workers[kill % 2] = job.start("listen --json");
            workers[kill % 2].url();
        }
    });
    drop(workers);
    let keys =
        BTreeSet::from_iter(topic.messages().iter().map(|message| {
            str::from_utf8(message.key().unwrap()).unwrap().parse::<i64>().unwrap()
        }));
    assert_eq!(keys, BTreeSet::from_iter(0..sent));
}

#[test]
fn one_worker_follows_the_logs_and_another_takes_over() {
    let job = Job::new("[[listen]]\nlogs = 'app.log'\ntopic = 'NAME'\npoll = '100ms'");
    let topic = Topic::create_with(&job.name, 1, &[("max.message.bytes", "2000")]);
    let write = |lines: std::ops::Range<i64>| {
        let mut log =
            fs::File::options().append(true).create(true).open(job.path("app.log")).unwrap();
        lines.for_each(|line| log.write_all(format!("{line}\n").as_bytes()).unwrap());
    };
    let has = |end: i64| {
        wait_until("the lines are in Kafka", || {
            BTreeSet::from_iter(values(&topic)) == (0..end).map(|line| line.to_string()).collect()
        })
    };
    job.write("app.log", &("x".repeat(2000) + "\n"));
    write(0..100);
    let mut first = job.start("listen --json");
    first.await_log("is read by this worker");
    has(100);
    let mut second = job.start("listen --json");
    second.await_log("is read by another worker");
    write(100..200);
    fs::rename(job.path("app.log"), job.path("app.log.1")).unwrap();
    write(200..300);
    has(300);
    assert_eq!(values(&topic).len(), 300);
    assert!(header(&topic.messages()[299], "file").ends_with("/app.log"));

    drop(first);
    write(300..400);
    fs::rename(job.path("app.log"), job.path("app.log.2")).unwrap();
    write(400..500);
    has(500);
    second.terminate();
    let before = values(&topic).len();
    write(500..510);
    assert_eq!(job.report("listen --until-end")["read"], 10);
    assert_eq!(values(&topic).len(), before + 10);
    assert!(job.text("dead-letters").contains("max.message.bytes"));
}

#[test]
fn an_upload_is_not_read_while_it_grows() {
    let job = Job::new(
        "[[listen]]\nuploads = 'in'\ntopic = 'NAME'\npartitions = 1\npoll = '100ms'\nquiet = '8s'",
    );
    let mut listener = job.start("listen --json");
    listener.await_log("No such file");
    fs::create_dir(job.path("in")).unwrap();
    let mut file = fs::File::create(job.path("in/a.txt")).unwrap();
    for part in 0..100 {
        file.write_all(if part % 2 == 0 { b"half " } else { b"whole\n" }).unwrap();
        std::thread::sleep(Duration::from_millis(100));
    }
    let topic = Topic::existing(&job.name);
    wait_until("it is read", || topic.watermarks() == [(0, 50)]);
    listener.terminate();
    assert_eq!(job.report("listen --until-end")["read"], 0);
    assert_eq!(values(&topic), ["half whole"; 50]);
}

#[test]
fn uploads_to_hdfs_wait_for_their_marker() {
    let job = Job::new(
        "[[listen]]\nuploads = 'hdfs://127.0.0.1:8020/tests/NAME'\ntopic = 'NAME'\npartitions = 1\nmarker = '.done'\nquiet = '1s'\npoll = '100ms'",
    );
    fs::create_dir_all(job.path("put/day")).unwrap();
    [("day/a", "a1\na2\n"), ("day/a.done", ""), ("b", "b1\n")]
        .iter()
        .for_each(|(name, text)| job.write(&format!("put/{name}"), text));
    crate::support::stack(&["hdfs", "-mkdir", "-p", "/tests"]);
    crate::support::stack(&[
        "hdfs",
        "-put",
        job.path("put").to_str().unwrap(),
        &format!("/tests/{}", job.name),
    ]);
    assert_eq!([(); 2].map(|()| job.report("listen --until-end")["read"].take()), [2, 0]);
    assert_eq!(values(&Topic::existing(&job.name)), ["a1", "a2"]);
}
