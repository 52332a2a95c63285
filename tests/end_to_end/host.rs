//! Tests of `submit` and the lifecycle commands on this host, where a supervisor process runs the
//! workers: updates, rollbacks, logs, secrets, and recovery when the supervisor dies.

use std::fs;
use std::net::TcpListener;
use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::cassandra::{Cassandra, KEYSPACE};
use crate::support::kafka::Topic;
use crate::support::submitted::*;
use crate::support::{FileTree, HDFS, Job, example, json, repository, wait_until};

fn on_host(job: Job) -> Submitted {
    Submitted::new(job, "", "")
}

/// Returns a topology that writes files to a relative path on the local disk, and its topic.
fn job_on_local_disk(settings: &str) -> (Submitted, Topic) {
    let job = Job::new(&format!(
        "[files]\nurl = 'file://./data'\nroll_age = '1s'\n{SHORT_SESSION}{settings}"
    ));
    let topic = Topic::create(&job.name, 2);
    (on_host(job), topic)
}

/// Returns the folder in which `submit` stores the topology's versions, state and log.
fn state_folder(topology: &Submitted) -> PathBuf {
    topology.job.path("state/rainband").join(&topology.job.name)
}

fn supervisor_pid(topology: &Submitted) -> Value {
    json(&fs::read_to_string(state_folder(topology).join("state.json")).unwrap())["pid"].take()
}

fn await_ids(topology: &Submitted, topic: &Topic, count: i64) {
    wait_until("the lag is zero", || topic.has_no_lag(&topology.job.name));
    assert_eq!(FileTree::read(&topology.job.path("data")).ids(), Vec::from_iter(0..count));
}

#[test]
fn each_record_lands_once_through_every_command() {
    check_lifecycle(&on_host(lifecycle_job()), |worker| worker["pid"].clone());
}

#[test]
fn after_the_supervisor_dies_commands_report_down_and_signal_no_unrelated_process() {
    let (topology, topic) = job_on_local_disk("");
    topic.send_ids(0, 0..10);
    topology.submit("--workers 2").report();
    let pid = supervisor_pid(&topology);
    let session = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
    assert_eq!(session.rsplit(") ").next().unwrap().split(' ').nth(3), Some(&*pid.to_string()));
    send_signal("KILL", &pid);
    let status = topology.await_status("the workers have gone too", |s| s["workers"] == json!([]));
    assert_eq!((&status["state"], &status["lag_seconds"]), (&json!("down"), &Value::Null));
    assert!(status["holdups"][0]["reason"].as_str().unwrap().contains("topology activate"));

    // As after a reboot, the stored process ids are made to belong to another program.
    let mut unrelated = topology.job.start_program(Command::new("sleep").arg("600"));
    let make_stale = || {
        let path = state_folder(&topology).join("state.json");
        let mut state = json(&fs::read_to_string(&path).unwrap());
        state["pid"] = unrelated.id().into();
        state["workers"] =
            json!([{ "id": "0", "version": 1, "state": "running", "pid": unrelated.id() }]);
        fs::write(path, state.to_string()).unwrap();
    };
    make_stale();
    assert_eq!(topology.status()["workers"], json!([]));
    topic.send_ids(1, 10..20);
    topology.report("activate NAME");
    topology.check_workers(2, 1);
    await_ids(&topology, &topic, 20);

    send_signal("KILL", &supervisor_pid(&topology));
    make_stale();
    topology.report("kill NAME");
    assert!(unrelated.is_running() && !state_folder(&topology).exists());
}

#[test]
fn two_submits_at_once_a_bad_name_and_a_port_in_use_end_cleanly() {
    let (topology, _topic) = job_on_local_disk("");
    for name in ["../up", "a/b", ".."] {
        topology.submit(&format!("--set name={name}")).exits(2, &["must be up to 100 letters"]);
        topology.start(&format!("kill {name}")).exits(2, &["must be up to 100 letters"]);
    }
    topology.start("rollback NAME").exits(1, &["is not submitted on this host"]);
    topology.submit("--image x").exits(2, &["are for --to kubernetes"]);

    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let in_use = format!("--set worker.http={}", taken.local_addr().unwrap());
    topology.submit(&in_use).exits(
        1,
        &["cannot listen on 127.0.0.1:", "Set another `worker.http`", "Nothing is left running"],
    );
    assert_eq!(topology.status()["state"], "failed");

    let mut foreground = topology.start("supervise NAME");
    wait_until("it supervises", || supervisor_pid(&topology) == foreground.id());
    wait_until("it lets commands in", || {
        let expected_text = topology.command("rollback NAME").output().unwrap().stderr;
        String::from_utf8_lossy(&expected_text).contains("has been ready")
    });
    assert!(foreground.is_running());
    topology.submit(&in_use).exits(1, &["Nothing is left running"]);

    let mut both = [topology.submit(""), topology.submit("")];
    let codes = both.each_mut().map(|submit| submit.status());
    let loser = codes.iter().position(|&code| code == Some(1)).unwrap();
    both[loser].exits(1, &["another command is changing"]);
    assert_eq!(both[1 - loser].report()["version"], 3);
    topology.start("rollback NAME").exits(2, &["no earlier version that was ready"]);

    // This update fails only after an old worker has been stopped, so that worker must be
    // restarted.
    topology.submit(&in_use).exits(1, &["cannot listen", "Version 3 is running"]);
    topology.check_workers(1, 3);
}

#[test]
fn an_update_goes_on_without_its_command_and_workers_keep_their_ports() {
    let is_free = |port| TcpListener::bind(("127.0.0.1", port)).is_ok();
    let port = std::iter::repeat_with(|| fastrand::u16(20_000..30_000))
        .find(|&p| is_free(p) && is_free(p + 1))
        .unwrap();
    let (topology, _topic) =
        job_on_local_disk(&format!("[worker]\nhttp = '127.0.0.1:{port}'\n[dedup]"));
    topology.submit("--workers 2").report();
    let settings = fs::read_to_string(topology.job.path("job.toml")).unwrap();
    topology.job.write("job.toml", settings.trim_end_matches("[dedup]"));
    topology.submit("").exits(2, &["the state of `dedup`"]);
    let update = topology.submit("--allow-orphans");
    topology.await_status("it changes", |status| status["state"] == "changing");
    drop(update);
    topology.start("deactivate NAME").exits(1, &["another command has changed the topology"]);
    let addresses =
        Vec::from_iter(topology.check_workers(2, 2).iter().map(|w| w["address"].clone()));
    assert_eq!(addresses, [format!("127.0.0.1:{port}"), format!("127.0.0.1:{}", port + 1)]);
}

#[test]
fn secrets_are_never_stored_and_a_worker_with_other_variables_does_not_start() {
    let table = "[cassandra]\nhosts = '127.0.0.1:9142'\nusername = '${file:user}'\npassword = '${PASS}'\ntable = 'tests.NAME'\nschema = 'schema.cql'";
    let job = Job::new(&format!("group = '${{GROUP:-NAME}}' # was hunter2\n{table}"));
    job.write("schema.cql", &format!("{KEYSPACE} CREATE TABLE tests.NAME (id int PRIMARY KEY)"));
    job.write("user", "cassandra");
    let topic = Topic::create(&job.name, 1);
    let topology = on_host(job);
    let with = |variables: &[(&str, &str)], arguments| {
        topology.job.start_program(topology.command(arguments).envs(variables.iter().copied()))
    };
    for setting in [
        "cassandra.password=hunter2",
        "cassandra.password=${PASS:-hunter2}",
        "cassandra.password=${PASS}hunter2",
        "kafka.properties={ssl.key.pem='hunter2'}",
        "mine.url=postgres://ann:hunter2@db/x",
    ] {
        let mut refused = topology.submit(&format!("--set {setting}"));
        refused.exits(2, &["` holds a secret", "${file:PATH}"]);
        assert!(!refused.log().contains("hunter2"));
    }
    drop(Cassandra::authenticated());
    let secrets = [("PASS", "cassandra"), ("OTHER", "hunter2")];
    with(&secrets, "submit job.toml --json").report();
    // The next commands run without the variables that hold the secrets.
    topology.report("rebalance NAME --workers 2");
    topic.send_ids(0, 0..5);
    wait_until("the lag is zero", || topic.has_no_lag(&topology.job.name));
    let stored = Command::new("grep")
        .args(["-rlE", "--devices=skip", "--exclude-dir=programs", "hunter2|= .?.cassandra\\W*$"])
        .arg(state_folder(&topology))
        .output()
        .unwrap();
    assert_eq!((stored.status.code(), &*String::from_utf8_lossy(&stored.stdout)), (Some(1), ""));

    for (variables, expected_text) in [
        (&[][..], "the variable PASS is not set"),
        (&[secrets[0], ("GROUP", "other")], "Give it the program and the variables"),
    ] {
        send_signal("TERM", &supervisor_pid(&topology));
        topology.await_status("it is down", |status| {
            status["holdups"].to_string().contains("supervisor is not running")
        });
        with(variables, "activate NAME").exits(1, &[expected_text]);
    }
    let status = topology.await_status("it loops", |s| s["workers"][0]["state"] == "crash_loop");
    assert!(
        status["holdups"][0]["reason"]
            .as_str()
            .unwrap()
            .contains("the process is in a crash loop: this worker has groups")
    );
    with(&[("PASS", "wrong")], "activate NAME").exits(1, &["Cassandra"]);
    // With the right variables, the command that `status` names is enough.
    with(&secrets, "activate NAME --json").report();
    topology.check_workers(2, 1);
}

#[test]
fn logs_are_rotated_followed_and_may_be_json_and_systemd_can_take_over() {
    let (topology, topic) = job_on_local_disk("[worker]\nlog = 'json'\nlog_size = '300B'");
    topology.submit("").report();
    let mut follower = topology.start("logs NAME -f --tail 1000");
    wait_until("it prints", || follower.output().contains("reading"));
    let mut foreground = topology.start("supervise NAME");
    wait_until("it has taken over", || supervisor_pid(&topology) == foreground.id());
    topology.await_status("it runs", |status| status["state"] == "running");
    topology.start("supervise NAME").exits(1, &["has a supervisor already"]);
    for workers in [3, 1] {
        topology.report(&format!("rebalance NAME --workers {workers}"));
    }
    topic.send_ids(0, 0..5);
    topic.send_ids(1, 5..10);
    await_ids(&topology, &topic, 10);
    assert!(
        state_folder(&topology).join("log.4").exists()
            && !state_folder(&topology).join("log.5").exists()
    );
    topology.report("kill NAME");
    foreground.exits(0, &[]);
    follower.exits(0, &[]);
    let lines = Vec::from_iter(follower.output().lines().map(json));
    let starts = lines.iter().filter(|line| {
        line["worker"] == "supervisor" && line["message"].as_str().unwrap().contains("is process")
    });
    assert_eq!(starts.count(), 4, "{}", follower.output());
    assert!(lines.iter().any(|line| line["worker"] == "2"
        && line["level"] == "INFO"
        && line["timestamp"].is_string()));
}

#[test]
fn a_binary_is_copied_and_one_with_a_spout_of_its_own_runs_on_one_worker() {
    let topology = on_host(Job::new(""));
    fs::copy(example("slow_ticks"), topology.job.path("program")).unwrap();
    let submit =
        |flags: &str| topology.start(&format!("submit ./program --config job.toml --json {flags}"));
    submit("--workers 2").exits(2, &["the spout `queue` is read by one worker"]);
    submit("").report();
    submit("").report();
    fs::remove_file(topology.job.path("program")).unwrap();
    topology.start("rebalance NAME --workers 2").exits(2, &["run it with --workers 1"]);
    topology.report("rollback NAME");
    topology.check_workers(1, 3);
    assert!(!fs::read_to_string(state_folder(&topology).join("log")).unwrap().contains("trial"));
}

#[test]
fn a_rollback_skips_versions_that_equal_the_current_one() {
    let (topology, _topic) = job_on_local_disk("");
    for flags in ["", "--set files.path=new", "--set files.path=new"] {
        topology.submit(flags).report();
        // With no workers to replace, the next submit is quick.
        topology.report("deactivate NAME");
    }
    topology.report("rollback NAME");
    assert_eq!(topology.report("history NAME")["versions"][3]["rollback_to"], 1);
}

#[test]
fn a_dry_run_prints_manifests_with_no_cluster_and_no_secret() {
    let table = "[cassandra]\ntable = 'a.b'\nusername = 'u'\npassword = '${PASS}'";
    let topology = on_host(Job::new(&format!("{HDFS}{table}")));
    let mut command = topology
        .command("submit job.toml --to kubernetes --image example:1 --dry-run -n data --workers 3");
    let mut stdout_of =
        topology.job.start_program(command.env("PASS", "hunter2").env("KUBECTL", "/nowhere"));
    stdout_of.exits(0, &[]);
    let text = stdout_of.output();
    for part in [
        "kind: ConfigMap",
        "kind: Deployment",
        "kind: PodDisruptionBudget",
        "replicas: 3",
        "namespace: data",
        "${PASS}",
    ] {
        assert!(text.contains(part) && !text.contains("hunter2"), "{part} in {text}");
    }
    let kubernetes = "--to kubernetes --image x";
    topology
        .submit(&format!("{kubernetes} --dry-run --set listen.http=0 --set listen.topic=a"))
        .exits(0, &["`[[listen]]` will not run"]);
    topology.submit("--to kubernetes").exits(2, &["needs --image"]);
    topology
        .submit(&format!("{kubernetes} --dry-run --set name=A_b"))
        .exits(2, &["on Kubernetes a name is"]);
    topology
        .submit(&format!("{kubernetes} --set files.url=file:///data"))
        .exits(2, &["would be inside a Pod"]);
}

#[test]
fn records_of_format_1_open_and_those_of_a_later_one_are_refused() {
    let topology = on_host(Job::new(""));
    let folder = topology.job.path("state/rainband/clicks");
    for (name, content) in FileTree::read(&repository("tests/fixtures/submitted-1")).0 {
        fs::create_dir_all(folder.join(&name).parent().unwrap()).unwrap();
        fs::write(folder.join(name), content).unwrap();
    }
    let history = topology.report("history clicks")["versions"].take();
    assert_eq!(
        (&history[0]["state"], &history[1]["state"]),
        (&json!("replaced"), &json!("current"))
    );
    assert_eq!(
        history[1]["changes"],
        json!(["- files.roll_age = \"1m\"", "+ files.roll_age = \"2m\""])
    );
    assert_eq!(topology.report("list")["topologies"][0]["state"], "down");
    fs::write(folder.join("state.json"), r#"{"format": 2}"#).unwrap();
    topology.start("status clicks").exits(1, &["state.json", "needs a newer program"]);
    topology.report("kill clicks");
}

#[test]
fn commands_accept_the_name_of_a_submitted_topology_and_replay_follows_the_ledger() {
    let (topology, topic) = job_on_local_disk("[dedup]\n");
    let job = &topology.job;
    job.write(
        "id.avsc",
        r#"{"type": "record", "name": "r", "fields": [{"name": "id", "type": "long"}]}"#,
    );
    let avro = "--set files.format=avro --set files.schema=id.avsc";
    topic.send(0, [1, 2, 1, 2, 3].map(|id| json!({ "id": id })));
    topology.start("audit NAME").exits(2, &["is not a file or folder, and is not submitted"]);
    topology.submit(avro).report();
    wait_until("the lag is zero", || topic.has_no_lag(&job.name));

    assert_eq!(topology.report("audit NAME --deep")["topics"][0]["records"], 3);
    // The submitted topology reads its stored copy of the schema, and `job.toml` reads the
    // original.
    for (into, settings) in [("a", "NAME"), ("b", &format!("job.toml {avro}"))] {
        let replay = topology
            .report(&format!("replay {settings} --offsets NAME:0:2-4 --into file://./{into}"));
        assert_eq!(replay["jobs"][0]["records"], 1, "{replay}");
        assert!(FileTree::read(&job.path(into)).data().all(|(name, _)| name.ends_with(".avro")));
    }
    topology.report("audit NAME --set kafka.group=other");
    let today = jiff::Timestamp::now().strftime("%Y-%m-%d");
    assert_eq!(topology.report(&format!("audit NAME --until {today}"))["topics"][0]["records"], 3);
    wait_until("it runs", || topology.start("status job.toml").status() == Some(0));
    topology.start("submit NAME").exits(2, &["topology activate"]);
    topology.start("logs NAME -n 5").exits(2, &["use --tail"]);
}

#[test]
fn a_stopped_partition_shows_in_the_status_and_stops_no_worker() {
    let (topology, topic) = job_on_local_disk("[dead_letters]\nmax_share = '5%'\nburst = 3\n");
    topology.submit("--workers 2").report();
    topology
        .await_status("each has one", |s| (0..2).all(|n| s["workers"][n]["partition_count"] == 1));
    topic.send(0, ["broken"; 20]);
    let is_stop =
        |bottleneck: &&Value| bottleneck["reason"].as_str().unwrap().contains("max_share");
    let stop =
        |status: &Value| status["holdups"].as_array().unwrap().iter().rfind(is_stop).cloned();
    let status = topology.await_status("it has stopped", |status| stop(status).is_some());
    let bottleneck = stop(&status).unwrap();
    assert_eq!(status["state"], "degraded");
    assert_eq!(
        (&bottleneck["broken"], bottleneck.get("component")),
        (&json!(true), Some(&Value::Null))
    );

    topic.send_ids(1, 0..10);
    wait_until("the other goes on", || topic.committed(&topology.job.name)[1] == 10);
    assert!(topology.check_workers(2, 1).iter().all(|worker| worker["restarts"] == 0));
    topology.submit("--set dead_letters.max_share=100%").report();
    await_ids(&topology, &topic, 10);
}
