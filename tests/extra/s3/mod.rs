//! Tests of the file sink on S3, against a real MinIO. `bucket.py` reads the files back with boto3,
//! and `fakes` has the servers that inject faults.

mod fakes;

use std::ops::Range;
use std::process::Command;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use parking_lot::RwLock;
use serde_json::json;

use self::fakes::{Loss, LossyProxy, store_ignoring_conditions};
use crate::program;
use crate::support::kafka::{Topic, header, read_dead_letters};
use crate::support::outages::{WITH_STATUS, await_outages, no_answer};
use crate::support::stalling_proxy::StallingProxy;
use crate::support::submitted::SHORT_SESSION;
use crate::support::{
    FileTree, Job, STATIC_MEMBER, certificates, repository, signal, stdout_of, wait_until,
};

/// The endpoint of the MinIO without TLS.
pub const PLAIN: &str = "http://127.0.0.1:19000";
const TLS: &str = "https://127.0.0.1:19443";

/// Tests hold this lock for reading. A test that freezes MinIO holds it for writing.
pub static MINIO: RwLock<()> = RwLock::new(());

/// Returns a job that dedups and writes to MinIO. `settings` are appended inside `[files]`.
fn new_job(settings: &str) -> Job {
    job_in_group(STATIC_MEMBER, settings)
}

fn job_in_group(group: &str, settings: &str) -> Job {
    let job = Job::new(&format!(
        "{group}[dedup]\n[files]\nurl = 's3://tests/NAME'\n\
         properties = {{ endpoint = '{PLAIN}', access_key_id = 'rainband', secret_access_key = 'rainband-secret' }}\n\
         {settings}"
    ));
    bucket(PLAIN, &["create", ""]);
    job
}

/// Runs a command of `bucket.py`, and returns its output.
pub fn bucket(endpoint: &str, arguments: &[&str]) -> String {
    let mut python = Command::new(program("PYTHON"));
    python.arg(repository("tests/extra/s3/bucket.py")).args(arguments);
    stdout_of(python.env("ENDPOINT", endpoint).env("CA", certificates().join("ca.pem")))
}

pub fn fetch_from(endpoint: &str, folder: &str) -> FileTree {
    let copy = tempfile::tempdir().unwrap();
    bucket(endpoint, &["fetch", &format!("{folder}/"), copy.path().to_str().unwrap()]);
    FileTree::read(copy.path())
}

/// Returns the number of parts of each unfinished multipart upload.
fn unfinished(job: &Job) -> Vec<usize> {
    bucket(PLAIN, &["parts", &job.name]).lines().map(|count| count.parse().unwrap()).collect()
}

/// Checks that each id is in the files once, that nothing is left staged, and that the audit
/// passes.
#[track_caller]
fn check(job: &Job, ids: Range<i64>) -> FileTree {
    let tree = fetch_from(PLAIN, &job.name);
    assert!(tree.ids() == Vec::from_iter(ids.clone()), "{} lines for {ids:?}", tree.lines().len());
    assert_eq!((tree.staged(), unfinished(job)), (vec![], vec![]));
    job.report("audit --deep");
    tree
}

/// Sends records that each make a line of 16 KiB.
fn send_large(topic: &Topic, ids: Range<i64>) {
    topic.send(0, ids.map(|id| format!("{:<16382}}}", format!("{{\"id\":{id}"))));
}

#[test]
fn folders_keep_their_escapes_and_audit_trace_and_replay_work() {
    let _shared = MINIO.read();
    let job = new_job("path = 'k={field:a}/{field:b}/{field:c}'");
    let topic = Topic::create(&job.name, 1);
    let long = "x".repeat(250);
    let kinds = ["a/b", "100%", "é ü+&<", " ..", "<Code>\n"];
    topic.send(0, (0..5).map(|id| json!({ "id": id, "a": kinds[id], "b": kinds[id], "c": 1 })));
    topic.send(0, [json!({ "id": 5, "a": long, "b": long, "c": long })]);
    assert!(job.text("validate").contains("s3://tests/NAME/_ledger"));
    job.run_to_end();
    let tree = check(&job, 0..5);
    let folders = [
        "k=a%2Fb/a%2Fb/1",
        "k=100%25/100%25/1",
        "k=é ü+&</é ü+&</1",
        "k= ../ %2E./1",
        "k=<Code>%0A/<Code>%0A/1",
    ];
    assert_eq!(Vec::from_iter(tree.folders().into_values()), folders);
    assert!(tree.0.keys().all(|key| key.starts_with(['k', '_'])), "{:?}", tree.0.keys());
    assert!(
        header(&read_dead_letters(&job.name)[&5], "rainband.error").contains("a path of 754 bytes")
    );
    assert!(job.text("trace NAME:0:1").contains("s3://tests/NAME/k=100%25/100%25/1/part-"));

    job.report("replay --offsets NAME:0:1-3 --into s3a://tests/NAME-again");
    assert_eq!(fetch_from(PLAIN, &format!("{}-again", job.name)).ids(), [1, 2, 3]);
    job.report("replay --dead-letters --set files.path=short");
    check(&job, 0..6);
}

#[test]
fn a_kill_leaves_no_upload_and_a_file_of_many_parts_is_rebuilt() {
    let _shared = MINIO.read();
    let job = new_job("path = 'all'\nroll_age = '1h'\n[worker]\nmemory = '16MiB'");
    // The file has 20 MiB: exactly four parts of the upload, and five reads of the audit.
    send_large(&Topic::create(&job.name, 1), 0..1280);
    let worker = job.start("run");
    wait_until("parts are uploaded", || unfinished(&job).iter().any(|&parts| parts >= 2));
    drop(worker);
    assert_eq!(fetch_from(PLAIN, &job.name).data().count(), 0);
    job.run_to_end();
    let before = check(&job, 0..1280);
    assert_eq!(Vec::from_iter(before.data().map(|(_, data)| data.len())), [20 << 20]);

    bucket(PLAIN, &["remove", &format!("{}/all/", job.name)]);
    job.failure("audit");
    job.report("replay --missing --execute");
    assert!(check(&job, 0..1280).data().eq(before.data()));
}

#[test]
fn a_commit_is_published_by_the_next_worker_or_reported_missing() {
    let _shared = MINIO.read();
    let job = new_job("");
    let topic = Topic::create(&job.name, 1);
    let die_before_publishing = |ids| {
        topic.send_ids(0, ids);
        let (proxy, url) = LossyProxy::open(Loss::Request);
        let _killed = job.start(&format!("run --until-end --set files.properties.endpoint={url}"));
        wait_until("it has tried to publish", || proxy.has_lost.load(SeqCst));
    };
    die_before_publishing(0..100);
    assert_eq!(fetch_from(PLAIN, &job.name).data().count(), 0);
    assert!(job.text("audit").contains("1 committed file is still staged"));
    bucket(PLAIN, &["occupy", &job.name]);
    job.start("run --until-end").exits(1, &["another file has the name"]);
    assert_eq!(fetch_from(PLAIN, &job.name).lines(), ["another's"]);
    bucket(PLAIN, &["remove", &format!("{0}/{0}/", job.name)]);
    assert_eq!(job.run_to_end()["read"], 0);
    check(&job, 0..100);

    // The upload is aborted, as a bucket's lifecycle rule for old uploads would do.
    die_before_publishing(100..200);
    bucket(PLAIN, &["abort", &job.name]);
    job.start("run --until-end").exits(0, &["is missing, and is not staged at"]);
    assert!(job.failure("audit").to_string().contains("is missing, with 100 records"));
    job.report("replay --missing --execute");
    check(&job, 0..200);

    topic.send_ids(0, 200..300);
    let (proxy, url) = LossyProxy::open(Loss::Reply);
    let mut worker = job.start(&format!("run --until-end --set files.properties.endpoint={url}"));
    assert!(worker.status() == Some(0) && proxy.has_lost.load(SeqCst));
    assert!(!worker.log().contains("neither"));
    check(&job, 0..300);
}

#[test]
fn kills_and_freezes_of_workers_and_of_the_store_land_each_record_once() {
    let _exclusive = MINIO.write();
    let seed = fastrand::u64(..);
    println!("seed {seed}");
    let mut rng = fastrand::Rng::with_seed(seed);
    let job = job_in_group(SHORT_SESSION, "path = 'all'\nroll_age = '100ms'\nprovenance = true");
    let topic = Topic::create(&job.name, 4);
    let mut sent = 0;
    let mut send_for = |rounds| {
        for _ in 0..rounds {
            topic.send_ids((sent / 10 % 4) as i32, sent..sent + 10);
            topic.send_ids((sent / 20 % 4) as i32, sent / 20 * 10..sent / 20 * 10 + 2);
            sent += 10;
            std::thread::sleep(Duration::from_millis(50));
        }
    };
    let minio =
        stdout_of(Command::new(repository("scripts/s3")).arg("pid")).trim().parse().unwrap();
    let mut workers = [job.start("run --json"), job.start("run --json")];
    for fault in 0..8 {
        workers.iter_mut().for_each(|worker| worker.await_log("reading"));
        send_for(rng.u32(10..50));
        let frozen = match fault {
            2 | 5 => workers[fault % 2].id(),
            3 => minio,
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
    let archive = format!("{0}/_ledger/{0}/{0}/archive", job.name);
    wait_until("the ledger is trimmed", || {
        send_for(40);
        !fetch_from(PLAIN, &archive).0.is_empty()
    });
    wait_until("the lag is zero", || topic.has_no_lag(&job.name));
    workers.into_iter().for_each(|worker| drop(worker.terminate()));
    job.run_to_end();

    let tree = fetch_from(PLAIN, &job.name);
    assert!(tree.ids() == Vec::from_iter(0..sent), "{} lines for {sent} ids", tree.lines().len());
    // A kill between the start of an upload and the writing of its marker leaves an upload with no
    // parts.
    assert!(tree.staged().is_empty() && unfinished(&job).iter().all(|&parts| parts == 0));
    tree.assert_in_offset_order(4);
    job.report("audit --deep");
}

#[test]
fn a_store_that_hangs_is_named_and_each_record_lands_once() {
    let _shared = MINIO.read();
    let proxy = StallingProxy::to(PLAIN.trim_start_matches("http://"));
    let job = new_job(&format!("roll_age = '1s'\n{WITH_STATUS}"));
    let topic = Topic::create(&job.name, 1);
    let endpoint = format!("--set files.properties.endpoint=http://{}", proxy.address);
    let mut worker = job.start(&format!("run --json {endpoint}"));
    let address = worker.http();
    worker.await_log("reading");

    proxy.stall();
    topic.send_ids(0, 0..100);
    await_outages(&address, &[no_answer("files", proxy.address)]);
    proxy.resume();
    await_outages(&address, &[]);
    wait_until("the lag is zero", || topic.has_no_lag(&job.name));
    worker.terminate();
    check(&job, 0..100);
}

#[test]
fn clean_up_leaves_a_marker_of_a_later_format_and_goes_on() {
    let _shared = MINIO.read();
    let job = new_job("");
    Topic::create(&job.name, 1).send_ids(0, 0..10);
    let folder = format!("_staging/{0}/{0}/00000000000000ff", job.name);
    let seeded = job.path("planted");
    std::fs::create_dir_all(seeded.join(&folder)).unwrap();
    std::fs::write(seeded.join(&folder).join("1.staged"), r#"{"version":2}"#).unwrap();
    std::fs::copy(
        repository("tests/fixtures/upload-marker-1.json"),
        seeded.join(&folder).join("2.staged"),
    )
    .unwrap();
    bucket(PLAIN, &["put", &format!("{}/", job.name), seeded.to_str().unwrap()]);
    job.start("run --until-end").exits(0, &["version 2", "It is left as it is"]);
    let tree = fetch_from(PLAIN, &job.name);
    assert_eq!(
        (tree.ids(), tree.staged()),
        (Vec::from_iter(0..10), vec![&format!("{folder}/1.staged")])
    );
}

#[test]
fn a_store_that_ignores_conditions_is_refused_before_it_gets_a_ledger() {
    let _shared = MINIO.read();
    let job = new_job("");
    let (url, puts) = store_ignoring_conditions();
    Topic::create(&job.name, 1).send_ids(0, 0..1);
    for command in ["validate", "run"] {
        job.start(&format!("{command} --set files.properties.endpoint={url}"))
            .exits(1, &["ignores `If-None-Match`"]);
    }
    assert!(puts.lock().iter().all(|path| path.contains("/.probe.")), "{puts:?}");
}

#[test]
fn wrong_keys_and_settings_are_named_and_tls_checks_the_server() {
    let _shared = MINIO.read();
    let job = new_job("");
    Topic::create(&job.name, 1).send_ids(0, 0..10);
    let tls = format!("properties.endpoint={TLS}");
    let cases = [
        ("properties.secret_access_key=hunter2", 1, "`secret_access_key`"),
        ("properties.access_key_id=nobody", 1, "`access_key_id`"),
        ("properties.session_token=hunter2", 1, "`session_token`"),
        ("url=s3://absent/x", 1, "Create the bucket"),
        (&tls, 1, "SSL_CERT_FILE"),
        ("url=s3://ann:hunter2@tests/x", 2, "name only the bucket"),
        ("properties.endpoint=http://ann:hunter2@127.0.0.1:19000", 2, "is not a URL such as"),
        ("properties.fs.s3a.secret.key=hunter2", 2, "is not an option of S3"),
        ("properties.conditional_put=disabled", 2, "remove it"),
        ("properties.virtual_hosted_style_request=true", 1, "must begin with `tests.`"),
        ("roll_size=1TiB", 2, "at most 32GiB"),
    ];
    for (setting, status, named) in cases {
        let mut run = job.start(&format!("run --set files.{setting}"));
        run.exits(status, &[named]);
        assert!(!(run.log() + &run.output()).contains("hunter2"));
    }

    bucket(TLS, &["create", ""]);
    let ca = certificates().join("ca.pem");
    // These variables must be ignored, since the settings have credentials and an endpoint.
    let others = [("AWS_SESSION_TOKEN", "stale".as_ref()), ("AWS_ENDPOINT_URL_S3", PLAIN.as_ref())];
    let variables = [&[("SSL_CERT_FILE", &*ca)], &others[..]].concat();
    job.start_with(&format!("run --until-end --json --set files.{tls}"), &variables).report();
    assert_eq!(fetch_from(TLS, &job.name).ids(), Vec::from_iter(0..10));
}

#[test]
fn the_variables_of_aws_are_honoured() {
    let _shared = MINIO.read();
    let job = Job::new("[files]\nurl = 's3://tests/NAME'\ncompression = 'zstd'");
    bucket(PLAIN, &["create", ""]);
    Topic::create(&job.name, 1).send_ids(0, 0..10);
    let variables = [
        ("AWS_ENDPOINT_URL", PLAIN.as_ref()),
        ("AWS_ACCESS_KEY_ID", "rainband".as_ref()),
        ("AWS_SECRET_ACCESS_KEY", "rainband-secret".as_ref()),
    ];
    job.start_with("run --until-end --json", &variables).report();
    let tree = fetch_from(PLAIN, &job.name);
    let text = zstd::decode_all(tree.data().next().unwrap().1).unwrap();
    assert_eq!(String::from_utf8(text).unwrap().lines().count(), 10);
}
