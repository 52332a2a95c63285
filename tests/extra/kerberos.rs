//! Tests of the file sink on HDFS with Kerberos and wire encryption, against the servers of
//! `scripts/stack --secure`.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use parking_lot::Mutex;

use crate::support::kafka::Topic;
use crate::support::{FileTree, Job, Process, get, repository, stack, stdout_of, wait_until};

const FILES: &str = "[files]\nurl = 'hdfs://127.0.0.1:18020/NAME'\nroll_age = '1s'";

/// Makes these tests run one at a time, since one of them restarts the servers.
static SERVERS: Mutex<()> = Mutex::new(());

fn hadoop_conf() -> PathBuf {
    stack(&["--secure", "hadoop-conf"]).trim_end().into()
}

/// Returns the path of a file that `scripts/kerberos` has made, such as a keytab.
pub fn realm_file(name: &str) -> PathBuf {
    hadoop_conf().with_file_name(name)
}

/// Starts a command with the job's own ticket cache, which begins empty.
fn start(job: &Job, arguments: &str, more: &[(&str, &Path)]) -> Process {
    let config = realm_file("krb5.conf");
    let cache = job.path("cache");
    job.start_with(
        arguments,
        &[&[("KRB5_CONFIG", &*config), ("KRB5CCNAME", &cache)], more].concat(),
    )
}

fn keytab_flags(principal: &str, keytab: &str) -> String {
    format!("--set files.principal={principal} --set files.keytab={}", realm_file(keytab).display())
}

fn fetch(job: &Job) -> FileTree {
    FileTree::fetch(&["--secure"], &format!("/{}", job.name))
}

#[test]
fn a_keytab_or_a_ticket_authenticates_and_a_wrong_one_is_named() {
    let _exclusive = SERVERS.lock();
    let job = Job::new(FILES);
    let topic = Topic::create(&job.name, 1);
    topic.send_ids(0, 0..1000);
    let run = |flags: &str| start(&job, &format!("run --until-end --json {flags}"), &[]);
    run("").exits(1, &["Kerberos authentication has failed", "kinit"]);
    run("--set files.principal=client").exits(1, &["kinit client"]);
    run("--set files.keytab=x").exits(2, &["`files.principal` is missing"]);
    for keytab in ["stale.keytab", "brief.keytab", "absent.keytab"] {
        run(&keytab_flags("client", keytab))
            .exits(1, &["the `keytab`", keytab, "`principal` client"]);
    }
    run(&keytab_flags("client", "client.keytab")).report();

    topic.send_ids(0, 1000..2000);
    let mut kinit = Command::new(repository("scripts/kerberos"));
    kinit.arg(realm_file("")).args(["kinit", "client", "-kt"]).arg(realm_file("client.keytab"));
    stdout_of(kinit.env("KRB5CCNAME", job.path("cache")));
    run("").await_log("DataNodes need HADOOP_CONF_DIR");
    let conf = hadoop_conf();
    // The killed worker is still a member of its consumer group, so these commands use another.
    for command in [
        "run --until-end --json --set kafka.group=NAME-2",
        "audit --deep --json --set kafka.group=NAME-2",
    ] {
        start(&job, command, &[("HADOOP_CONF_DIR", &conf)]).report();
    }
    assert_eq!(fetch(&job).ids(), Vec::from_iter(0..2000));
    let listed = stack(&["--secure", "hdfs", "-stat", "%u", &format!("/{0}/{0}/*/*", job.name)]);
    assert!(listed.lines().all(|owner| owner == "client"), "{listed}");
}

#[test]
fn after_its_ticket_has_expired_a_worker_authenticates_again_from_its_keytab() {
    let _exclusive = SERVERS.lock();
    let job = Job::new(FILES);
    let topic = Topic::create(&job.name, 1);
    topic.send_ids(0, 0..100);
    let restore_keytab = || std::fs::copy(realm_file("brief.keytab"), job.path("keytab")).unwrap();
    restore_keytab();
    let mut worker = start(
        &job,
        "run --json --set worker.http=0 --set files.principal=brief --set files.keytab=keytab",
        &[],
    );
    wait_until("the lag is zero", || topic.has_no_lag(&job.name) || !worker.is_running());
    let address = worker.http();
    // Waits out the ticket's lifetime of 20 s and the realm's allowed clock skew of 5 s.
    std::thread::sleep(Duration::from_secs(27));
    stack(&["--secure", "down", "namenode"]);
    topic.send_ids(0, 100..200);
    std::fs::remove_file(job.path("keytab")).unwrap();
    stack(&["--secure", "up"]);
    wait_until("its status tells why it waits", || {
        get(&address, "/status").1.contains("the `keytab`")
    });
    restore_keytab();
    wait_until("the lag is zero", || topic.has_no_lag(&job.name) || !worker.is_running());
    assert_eq!(worker.terminate()["dead_letters"], 0);
    assert_eq!(fetch(&job).ids(), Vec::from_iter(0..200));
}
