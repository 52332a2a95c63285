//! Tests that each row lands in Parquet exactly once, on HDFS and on S3, while workers are killed
//! and frozen and the storage server is frozen.

use std::process::Command;
use std::time::Duration;

use serde_json::json;

use super::formats::{click, versions};
use super::{AvroJob, read_tree, rows};
use crate::s3::{MINIO, PLAIN, bucket, fetch_from};
use crate::support::kafka::Topic;
use crate::support::submitted::SHORT_SESSION;
use crate::support::{FileTree, Job, repository, signal, stack, stdout_of, wait_until};

const PARTITIONS: i64 = 4;

/// Encodes a [`click`] by one of the [`versions`], behind Confluent's header.
fn message(id: i64, version: usize) -> Vec<u8> {
    fn push(number: i64, out: &mut Vec<u8>) {
        let mut rest = number << 1;
        while rest >= 0x80 {
            out.push(rest as u8 | 0x80);
            rest >>= 7;
        }
        out.push(rest as u8);
    }
    let mut out = vec![0, 0, 0, 0, version as u8 + 1];
    let click = click(id, version);
    push(id, &mut out);
    for text in [&click["page"], &click["country"]].into_iter().filter_map(|value| value.as_str()) {
        push(text.len() as i64, &mut out);
        out.extend(text.bytes());
    }
    out
}

/// `place` has the sink's settings for its store, `server` is the process id of that store, and
/// `fetch` downloads the job's files.
fn check_kills_and_freezes(place: &str, server: u32, fetch: impl Fn(&Job) -> FileTree) {
    let seed = fastrand::u64(..);
    println!("seed {seed}");
    let mut rng = fastrand::Rng::with_seed(seed);
    let avro = AvroJob::new(&format!(
        "[dedup]\n[files]\n{place}\nformat = 'parquet'\npath = 'all'\nroll_age = '300ms'\nprovenance = true\n{SHORT_SESSION}"
    ));
    let job = &avro.job;
    let topic = Topic::create(&avro.job.name, PARTITIONS as i32);
    let mut sent = 2;
    let version = |id: i64| usize::from(id % 3 == 1);
    avro.send(&versions(), [0, 1].map(|id| (version(id), id as i32, click(id, version(id)))));
    let mut send_for = |rounds| {
        for _ in 0..rounds {
            let values = Vec::from_iter(
                (sent..sent + 20).chain([sent / 2]).map(|id| (id, message(id, version(id)))),
            );
            topic.send_records(
                values.iter().map(|(id, value)| topic.record((id % PARTITIONS) as i32, value)),
            );
            sent += 20;
            std::thread::sleep(Duration::from_millis(50));
        }
    };
    let mut workers = [job.start("run --json"), job.start("run --json")];
    for fault in 0..6 {
        workers.iter_mut().for_each(|worker| worker.await_log("reading"));
        send_for(rng.u32(10..40));
        let frozen = match fault {
            2 => workers[0].id(),
            4 => server,
            _ => {
                workers[fault % 2] = job.start("run --json");
                continue;
            }
        };
        signal(frozen, "STOP");
        send_for(100);
        signal(frozen, "CONT");
    }
    workers.iter_mut().for_each(|worker| worker.await_log("reading"));
    wait_until("the lag is zero", || topic.has_no_lag(&job.name));
    workers.into_iter().for_each(|worker| drop(worker.terminate()));
    job.run_to_end();

    let tree = fetch(job);
    let files = read_tree(&tree);
    let mut found = rows(&files, "all/");
    for partition in 0..PARTITIONS {
        assert!(
            found
                .iter()
                .filter(|row| row["_partition"] == partition)
                .map(|row| row["_offset"].as_i64())
                .is_sorted()
        );
    }
    found.sort_by_key(|row| row["id"].as_i64());
    assert_eq!((found.len() as i64, tree.staged().len()), (sent, 0));
    for (id, row) in (0..).zip(found) {
        let right = click(id, version(id));
        assert_eq!(
            [&row["id"], &row["page"], &row["country"]],
            [&json!(id), &right["page"], &right["country"]]
        );
    }
    job.report("audit --deep");
}

#[test]
fn kills_and_freezes_land_each_row_once_on_hdfs() {
    check_kills_and_freezes(
        "url = 'hdfs://127.0.0.1:8020/tests/NAME'",
        stack(&["pid", "datanode"]).trim().parse().unwrap(),
        Job::hdfs,
    );
}

#[test]
fn kills_and_freezes_land_each_row_once_on_s3() {
    let _exclusive = MINIO.write();
    bucket(PLAIN, &["create", ""]);
    let minio =
        stdout_of(Command::new(repository("scripts/s3")).arg("pid")).trim().parse().unwrap();
    let keys = "access_key_id = 'rainband', secret_access_key = 'rainband-secret'";
    let place = format!("url = 's3://tests/NAME'\nproperties = {{ endpoint = '{PLAIN}', {keys} }}");
    check_kills_and_freezes(&place, minio, |job| fetch_from(PLAIN, &job.name));
}
