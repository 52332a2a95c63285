//! Tests of `submit` and the lifecycle commands on Kubernetes. The control plane is real, and
//! `kubelet.py` runs the Pods as local processes.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;

use serde_json::{Value, json};

use crate::browser::{Browser, ENTER};
use crate::program;
use crate::support::cassandra::{Cassandra, KEYSPACE};
use crate::support::kafka::Topic;
use crate::support::submitted::*;
use crate::support::{HDFS, Job, TOPOLOGY, free_port, json, repository, wait_until};

/// The folder and the process of `kubelet.py`, which ends when the test program does.
static KUBELET: LazyLock<(PathBuf, Child)> = LazyLock::new(|| {
    let home = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join("kubelet");
    drop(fs::remove_dir_all(&home));
    let folder = home.join("images/topology:1/usr/local/bin");
    fs::create_dir_all(&folder).unwrap();
    std::os::unix::fs::symlink(TOPOLOGY, folder.join("topology")).unwrap();
    let mut command = Command::new("python3");
    command.arg(repository("tests/extra/kubelet.py")).arg(&home);
    let mut kubelet = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let message_text = BufReader::new(kubelet.stdout.take().unwrap()).lines().next();
    assert_eq!(message_text.unwrap().unwrap(), "ready");
    (home, kubelet)
});

/// Runs kubectl in the namespace that is named after the job, and returns its output.
fn kubectl(job: &Job, arguments: &str) -> String {
    let mut command = Command::new(program("KUBECTL"));
    command.args(format!("--namespace=NAME {arguments}").replace("NAME", &job.name).split(' '));
    let mut process = job.start_program(&mut command);
    process.exits(0, &[]);
    process.output()
}

fn in_cluster(job: Job) -> Submitted {
    LazyLock::force(&KUBELET);
    kubectl(&job, "create namespace NAME");
    // Under the strictest standard policy, the API server checks the security settings of the Pods.
    kubectl(&job, "label namespace NAME pod-security.kubernetes.io/enforce=restricted");
    wait_until("Pods may be made", || kubectl(&job, "get serviceaccounts").contains("default"));
    Submitted::new(job, "--to kubernetes --namespace NAME --context test", "--image topology:1")
}

#[test]
fn each_record_lands_once_through_every_command() {
    let topology = in_cluster(lifecycle_job());
    check_lifecycle(&topology, |worker| {
        json(
            &fs::read_to_string(
                KUBELET.0.join("pods").join(worker["id"].as_str().unwrap()).join("pid"),
            )
            .unwrap(),
        )
    });
    let left = kubectl(
        &topology.job,
        "get deployments,pods,configmaps,poddisruptionbudgets --output=name",
    );
    assert_eq!(left.trim(), "configmap/kube-root-ca.crt");
}

#[test]
fn secrets_come_from_a_secret_and_each_failure_to_start_is_reported() {
    let table = "[cassandra]\nhosts = '127.0.0.1:9142'\nusername = 'cassandra'\npassword = '${PASS}'\ntable = 'tests.NAME'\nschema = 'schema.cql'";
    let job = Job::new(&format!("{table}\n{HDFS}roll_age = '1s'"));
    job.write("schema.cql", &format!("{KEYSPACE} CREATE TABLE tests.NAME (id int PRIMARY KEY)"));
    let topic = Topic::create(&job.name, 1);
    let topology = in_cluster(job);
    let job = &topology.job;
    drop(Cassandra::authenticated());
    topology.submit("").exits(1, &["the variable PASS is not set", "Nothing is left running"]);
    assert_eq!(
        (topology.status()["state"].clone(), kubectl(job, "get pods --output=name")),
        (json!("failed"), String::new())
    );

    kubectl(job, "create secret generic keys --from-literal=PASS=cassandra");
    topology.submit("--secret keys --memory 2Gi").report();
    topic.send_ids(0, 0..5);
    wait_until("the lag is zero", || topic.has_no_lag(&job.name));
    assert!(kubectl(job, "get configmap NAME-v2 --output=yaml").contains("password = \"${PASS}\""));

    topology
        .start("submit job.toml --image absent:1")
        .exits(1, &["ErrImagePull", "Version 2 is running"]);
    let closed = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    topology.submit(&format!("--timeout 20s --set cassandra.hosts={closed}")).exits(
        1,
        &["is not ready: the worker is connecting: `cassandra` is waiting", "Version 2 is running"],
    );
    topology.check_workers(1, 2);

    // This submit reads the secret as a file. The Secret and the memory limit carry over from the
    // last submit.
    topology.submit("--set cassandra.password=${file:PASS} --set worker.token=${PASS}").report();
    topology.start("tap NAME kafka").exits(1, &["the token is missing"]);
    let mut tap = job.start_program(
        topology.command("tap NAME kafka --only-new --limit 1").env("RAINBAND_TOKEN", "cassandra"),
    );
    wait_until("a record is sampled", || {
        topic.send_ids(0, 7..8);
        !tap.is_running()
    });
    assert_eq!(tap.report()["record"]["id"], 7);
    check_page(&topology, &topic, "cassandra");
    check_offered_commands(&topology);
    let pod =
        json(&kubectl(job, "get deployment NAME --output=json"))["spec"]["template"]["spec"].take();
    assert_eq!(pod["containers"][0]["resources"]["limits"]["memory"], "2Gi");
    assert!(pod["terminationGracePeriodSeconds"].as_u64() > Some(20));
    wait_until("one Pod may be evicted", || {
        json(&kubectl(job, "get poddisruptionbudget NAME --output=json"))["status"]["disruptionsAllowed"]
            == 1
    });
}

/// Checks the views of `topology ui`, which reaches the one Pod through the API server.
fn check_page(topology: &Submitted, topic: &Topic, token: &str) {
    let job = &topology.job;
    let name = &job.name;
    let address = format!("127.0.0.1:{}", free_port());
    let mut command = topology.command(&format!("ui --http {address}"));
    let ui = job.start_program(command.env("RAINBAND_TOKEN", token));
    wait_until("it listens", || ui.output().contains(&address));
    let browser = Browser::open(job, &format!("http://{address}/#/"));
    browser.click("main a.name");
    browser.await_text("#health h2", "Keeping up");

    browser.click(".node[data-name=parse]");
    browser.type_into("aside input[name=token]", &format!("{token}{ENTER}"));
    wait_until("a record is sampled", || {
        topic.send_ids(0, 8..9);
        browser.text("aside .samples").contains(r#""id":8"#)
    });
    browser.screenshot("kubernetes");

    let pod = topology.status()["workers"][0]["id"].take();
    browser.go(&format!("#/{name}/workers"));
    browser.await_text("tbody", &format!("{} running", pod.as_str().unwrap()));

    let (_, rejected) = topic.watermarks()[0];
    topic.send(0, ["broken"]);
    wait_until("the lag is zero", || topic.has_no_lag(name));
    browser.click("nav a[href$=dead-letters]");
    browser.await_text("#view .samples", "broken");
    browser.screenshot("kubernetes-dead-letters");
    browser.click("#view .samples a");
    browser.await_text(".outcome.bad", &format!("{name}:0:{rejected} was rejected by parse"));
    browser.go(&format!("#/{name}/trace/{name}:0:0"));
    browser.await_text(".outcome.good", "was delivered to cassandra and files");
    // The worker's own error must survive the API server, which replaces the body of a failure.
    browser.go(&format!("#/{name}/trace/{name}:5:0"));
    browser.await_text("#view", "has no partition 5");

    browser.click("nav a[href$=audit]");
    browser.await_text(".audit", "No faults");
    browser.await_text(".legend", &format!("{rejected} delivered 1 rejected"));
    assert_eq!(browser.errors(), [Value::Null; 0]);
}

/// Runs commands that the page offers. `kubelet.py` has no `exec`, so the part of such a command
/// after `--` runs here, on the Pod's files.
fn check_offered_commands(topology: &Submitted) {
    let job = &topology.job;
    let status = topology.status();
    let words = |command: &str| {
        let words = status["commands"][command].as_array().unwrap().iter();
        Vec::from_iter(words.map(|word| word.as_str().unwrap().to_owned()))
    };
    let run = |words: &[String]| job.start_program(Command::new(&words[0]).args(&words[1..]));
    run(&words("history")).exits(0, &[]);

    let audit = words("audit");
    let (exec, in_pod) = audit.split_at(6);
    let expected = "--namespace=NAME --context=test exec deployment/NAME --";
    assert_eq!(
        exec.join(" "),
        format!("{} {}", program("KUBECTL"), expected.replace("NAME", &job.name))
    );
    let workers = status["workers"].as_array().unwrap();
    let running = workers.iter().find(|worker| worker["state"] == "running").unwrap();
    let settings = KUBELET.0.join("pods").join(running["id"].as_str().unwrap()).join("settings");
    let outside_pod = |word: &String| {
        word.replace("/usr/local/bin/topology", TOPOLOGY)
            .replace("/etc/topology", settings.to_str().unwrap())
    };
    let mut command = vec!["env".to_owned(), "PASS=cassandra".to_owned()];
    command.extend(in_pod.iter().map(outside_pod));
    run(&command).exits(0, &[]);
}

#[test]
fn a_dry_run_applies_and_two_submits_at_once_or_a_foreign_deployment_end_cleanly() {
    let topology = in_cluster(Job::new(HDFS));
    let job = &topology.job;
    Topic::create(&job.name, 1);
    kubectl(job, "create deployment NAME --image=other --replicas=0");
    topology.submit("").exits(2, &["exists already, and is not a topology"]);
    topology.start("kill NAME").exits(1, &["is not submitted"]);
    kubectl(job, "delete deployment NAME");

    let manifests = topology.submit("--dry-run").report()["manifests"].take();
    fs::write(job.path("manifests.yaml"), manifests.as_str().unwrap()).unwrap();
    kubectl(job, "apply --validate=strict --filename=manifests.yaml");
    topology.await_status("it runs", |status| status["state"] == "running");

    kubectl(job, "set env deployment/NAME MINE=kept");
    topology.report("rebalance NAME --workers 1");
    assert!(kubectl(job, "get pods --output=yaml").contains("MINE"));

    let mut both = [topology.submit(""), topology.submit("")];
    let codes = both.each_mut().map(|submit| submit.status());
    let loser = codes.iter().position(|&code| code == Some(1)).unwrap();
    both[loser].exits(1, &["another command"]);
    let version: Value = both[1 - loser].report()["version"].take();
    topology.check_workers(1, version.as_u64().unwrap());
}

/// There is no metrics API here, so the autoscaler only enforces its bounds.
#[test]
fn a_range_of_workers_makes_an_autoscaler_whose_choice_outlasts_an_update() {
    let topology = in_cluster(Job::new(HDFS));
    let job = &topology.job;
    Topic::create(&job.name, 2);
    job.start("submit --workers 1..2").exits(2, &["is for --to kubernetes"]);
    topology.submit("--workers 2 --scale-on lag").exits(2, &["needs a range"]);
    topology.submit("--workers 3..2").exits(2, &["a range such as 2..10"]);
    assert!(
        topology
            .submit("--workers 1..2 --dry-run")
            .report()
            .to_string()
            .contains("averageUtilization: 70")
    );

    topology.submit("--workers 1..2 --scale-on lag=1m").report();
    let autoscalers =
        || json(&kubectl(job, "get horizontalpodautoscalers --output=json"))["items"].take();
    let replicas =
        || json(&kubectl(job, "get deployment NAME --output=json"))["spec"]["replicas"].take();
    kubectl(job, "scale deployment NAME --replicas=3");
    wait_until("the autoscaler has stepped in", || replicas() == 2);
    let report = topology.submit("--set files.roll_age=1m").report();
    assert_eq!(report["autoscale"], json!({ "max_workers": 2, "scale_on": "lag=60s" }));
    assert_eq!(
        autoscalers()[0]["spec"]["metrics"][0]["pods"]["metric"]["name"],
        "rainband_worker_lag_seconds"
    );
    topology.await_status("it runs", |status| status["state"] == "running");
    assert_eq!(replicas(), 2);

    topology.report("rebalance NAME --workers 1");
    assert_eq!((replicas(), autoscalers()), (json!(1), json!([])));
    topology.report("rebalance NAME --workers 1..3");
    topology.report("deactivate NAME");
    assert_eq!((replicas(), autoscalers()[0]["spec"]["maxReplicas"].take()), (json!(0), json!(3)));
    topology.report("kill NAME");
    assert_eq!(autoscalers(), json!([]));
}

/// The fixture is of a topology that was ready, and then deactivated.
#[test]
fn objects_of_format_1_open_and_are_changed_and_removed() {
    let topology = in_cluster(Job::new(""));
    let job = &topology.job;
    fs::copy(repository("tests/fixtures/kubernetes-1.yaml"), job.path("stored.yaml")).unwrap();
    kubectl(job, "apply --filename=stored.yaml");
    let version = topology.report("history clicks")["versions"][0].take();
    assert_eq!([&version["state"], &version["by"]], ["current", "deploy@build"]);
    let status = topology.report("status clicks");
    assert_eq!(status["state"], "deactivated");
    assert_eq!(status["autoscale"], json!({ "max_workers": 5, "scale_on": "lag=30s" }));
    let changed = topology.report("rebalance clicks --workers 3..4");
    assert_eq!(changed["autoscale"], json!({ "max_workers": 4, "scale_on": "lag=30s" }));
    topology.report("kill clicks");
    let kinds = "deployments,configmaps,poddisruptionbudgets,horizontalpodautoscalers";
    assert_eq!(
        kubectl(job, &format!("get {kinds} --output=name")).trim(),
        "configmap/kube-root-ca.crt"
    );
}
