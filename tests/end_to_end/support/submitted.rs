//! Controls a topology that runs under `topology submit`. [`check_lifecycle`] is the scenario that
//! must pass on every platform: `host.rs` runs it on this host, and `extra/kubernetes.rs` in a
//! cluster.

use std::process::Command;
use std::time::Duration;

use serde_json::{Value, json};

use super::cassandra::{CASSANDRA, job_with_table};
use super::kafka::Topic;
use super::{HDFS, Job, Process, TOPOLOGY, json, under_load, wait_until};

/// Settings by which the consumer group drops a killed worker after three seconds.
pub const SHORT_SESSION: &str = "[kafka.properties]\n'session.timeout.ms' = 3000\n";
/// A flag that passes `validate`, but with which the broker lets no worker join the consumer group.
pub const INVALID_SESSION_TIMEOUT: &str = "--set kafka.properties.session.timeout.ms=900";

/// A job that is run through `submit` and the lifecycle commands. Dropping the value kills the
/// topology.
pub struct Submitted {
    pub job: Job,
    /// Flags for every command, such as `--to kubernetes`.
    platform_flags: String,
    /// Flags for `submit` only, such as `--image`.
    submit_flags: String,
}

impl Submitted {
    pub fn new(job: Job, platform_flags: &str, submit_flags: &str) -> Self {
        Self {
            job,
            platform_flags: platform_flags.to_owned(),
            submit_flags: submit_flags.to_owned(),
        }
    }

    pub fn command(&self, arguments: &str) -> Command {
        let arguments =
            format!("{arguments} {}", self.platform_flags).replace("NAME", &self.job.name);
        let mut command = Command::new(TOPOLOGY);
        command.args(arguments.split_whitespace()).env("XDG_STATE_HOME", self.job.path("state"));
        command
    }

    pub fn start(&self, arguments: &str) -> Process {
        self.job.start_program(&mut self.command(arguments))
    }

    pub fn submit(&self, flags: &str) -> Process {
        self.start(&format!("submit job.toml --json {} {flags}", self.submit_flags))
    }

    #[track_caller]
    pub fn report(&self, arguments: &str) -> Value {
        self.start(&format!("{arguments} --json")).report()
    }

    /// Returns the report of `status`, after checking that the exit code matches the state.
    pub fn status(&self) -> Value {
        let mut process = self.start("status NAME --json");
        let code = process.status();
        let status = json(&process.output());
        let is_fault = ["down", "degraded", "failed"].contains(&status["state"].as_str().unwrap());
        assert_eq!(code, Some(is_fault.into()));
        status
    }

    pub fn await_status(&self, what: &str, condition: impl Fn(&Value) -> bool) -> Value {
        let mut status = Value::Null;
        wait_until(what, || {
            std::thread::sleep(Duration::from_millis(200));
            status = self.status();
            condition(&status)
        });
        status
    }

    /// Checks that exactly `count` workers run, all at `version`, and returns their statuses.
    #[track_caller]
    pub fn check_workers(&self, count: usize, version: u64) -> Vec<Value> {
        let status = self.status();
        let workers = status["workers"].as_array().unwrap().clone();
        let is_right =
            |worker: &Value| worker["version"] == version && worker["state"] == "running";
        assert!(
            workers.len() == count && workers.iter().all(is_right) && status["version"] == version,
            "{status}"
        );
        workers
    }
}

impl Drop for Submitted {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = self.command("logs NAME").output().unwrap().stdout;
            println!("{}", String::from_utf8_lossy(&log));
        }
        drop(self.command("kill NAME").output());
    }
}

pub fn send_signal(name: &str, pid: &Value) {
    let kill = Command::new("sh")
        .args(["-c", "kill -s $0 $1", name, &pid.as_u64().unwrap().to_string()])
        .status();
    assert!(kill.unwrap().success());
}

/// Returns the job that [`check_lifecycle`] expects.
pub fn lifecycle_job() -> Job {
    job_with_table(
        "id bigint PRIMARY KEY",
        &format!("[dedup]\n{HDFS}path = 'a'\nroll_age = '2s'\n{SHORT_SESSION}"),
    )
}

/// Runs every lifecycle command under load, and checks that each record lands exactly once.
/// `pid_of` returns the process id for a worker's entry in the status.
pub fn check_lifecycle(topology: &Submitted, pid_of: impl Fn(&Value) -> Value) {
    let job = &topology.job;
    let topic = Topic::create(&topology.job.name, 6);
    // Each round repeats the first record, which dedup drops only if its state has survived.
    let send = |round| {
        (0..6).for_each(|p| {
            topic.send(p as i32, [round * 6 + p, p].map(|id: i64| json!({ "id": id })))
        })
    };
    let rounds =
        under_load(Duration::from_millis(100), send, || run_lifecycle_commands(topology, &pid_of));
    wait_until("the lag is zero", || topic.has_no_lag(&job.name));
    let killed = check_steps(
        topology.start("kill NAME --json"),
        &["of version 4 has stopped", "deleting the versions"],
    );
    assert_eq!(killed["state"], "killed");
    assert_eq!(topology.report("list")["topologies"], json!([]));
    topology.start("status NAME").exits(1, &["is not submitted"]);

    let tree = job.hdfs();
    assert!(
        tree.ids() == Vec::from_iter(0..rounds * 6),
        "{} lines for {rounds} rounds",
        tree.lines().len()
    );
    assert!(
        tree.folders().values().any(|folder| *folder == "b")
            && tree.folders()[&(rounds * 6 - 1)] == "a"
    );
    assert_eq!(CASSANDRA.rows(job, "id").len() as i64, rounds * 6);
    job.report("audit");
    let last = job.report(&format!("trace NAME:0:{}", topic.watermarks()[0].1 - 1));
    assert_eq!(last["passes"][0]["written_by"]["version"], 4);
}

/// Checks that a command succeeds and prints `steps` in this order, and returns its JSON report.
#[track_caller]
fn check_steps(mut command: Process, steps: &[&str]) -> Value {
    let report = command.report();
    let log = command.log();
    let mut lines = log.lines();
    for step in steps {
        assert!(lines.any(|line| line.contains(step)), "{step:?} is missing or early in:\n{log}");
    }
    report
}

fn run_lifecycle_commands(topology: &Submitted, pid_of: &dyn Fn(&Value) -> Value) {
    let submitted = topology.submit("--workers 2").report();
    assert_eq!(
        submitted,
        json!({ "name": topology.job.name, "state": "running", "version": 1, "wanted_workers": 2, "autoscale": null })
    );
    topology.check_workers(2, 1);
    // From here on, only the stored copy of the schema is there.
    let schema = topology.job.path("schema.cql");
    std::fs::rename(&schema, schema.with_extension("away")).unwrap();
    check_steps(
        topology.start("rebalance NAME --workers 3 --json"),
        &["on 3 workers", "of version 1 is starting", "of version 1 is ready"],
    );
    topology.check_workers(3, 1);
    let status = topology.await_status("all three read", |status| {
        let reads = |w: &Value| w["status"]["partitions"].as_array().is_some_and(|p| p.len() == 2);
        status["workers"].as_array().unwrap().iter().all(reads) && status["keeping_up"] == true
    });
    assert!(status["records_per_second"].as_f64() > Some(0.0));
    topology.report("rebalance NAME --workers 1");

    send_signal("KILL", &pid_of(&topology.check_workers(1, 1)[0]));
    topology.await_status("it is back", |s| {
        s["workers"][0]["restarts"] == 1 && s["state"] == "running"
    });

    std::fs::rename(schema.with_extension("away"), &schema).unwrap();
    check_steps(
        topology.submit("--set files.path=b --workers 2"),
        &[
            "validating",
            "storing version 2",
            "running version 2 on 2 workers",
            "of version 2 is starting",
            "of version 2 is ready",
            "of version 1 has stopped",
        ],
    );
    let workers = topology.check_workers(2, 2);
    topology.submit(INVALID_SESSION_TIMEOUT).exits(
        1,
        &[
            "version 3 did not become ready",
            "Kafka refuses this worker",
            "rolling back to version 2",
            "Version 2 is running",
        ],
    );
    assert_eq!(
        Vec::from_iter(topology.check_workers(2, 2).iter().map(pid_of)),
        Vec::from_iter(workers.iter().map(pid_of))
    );
    topology
        .submit("--set files.url=hdfs://127.0.0.1:8020/tests/NAME-b")
        .exits(2, &["would leave behind", "the ledger at hdfs://", "--allow-orphans"]);
    let rolled_back = check_steps(
        topology.start("rollback NAME --json"),
        &["storing version 4, a copy of version 1", "of version 4 is ready"],
    );
    assert_eq!(rolled_back["version"], 4);
    topology.check_workers(2, 4);
    let history = topology.report("history NAME")["versions"].take();
    let of_each = |field: &str| {
        Value::from_iter(history.as_array().unwrap().iter().map(|entry| entry[field].clone()))
    };
    assert_eq!(of_each("state"), json!(["replaced", "replaced", "failed", "current"]));
    assert_eq!(of_each("rollback_to"), json!([null, null, null, 1]));
    assert_eq!(history[1]["changes"], json!(["- files.path = \"a\"", "+ files.path = \"b\""]));
    assert!(
        history[0]["by"].as_str().unwrap().contains('@')
            && history[0]["at"].as_str().unwrap().ends_with('Z')
    );

    check_steps(
        topology.start("deactivate NAME --json"),
        &["stopping all workers", "of version 4 has stopped"],
    );
    topology.check_workers(0, 4);
    assert_eq!(topology.report("list")["topologies"][0]["state"], "deactivated");
    assert_eq!(topology.report("activate NAME")["wanted_workers"], 2);
    topology.check_workers(2, 4);
    let mut logs = topology.start("logs NAME");
    logs.exits(0, &[]);
    assert!(logs.output().contains(&format!("reading `{}`", topology.job.name)));
}
