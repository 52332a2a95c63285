//! Tests that a real Prometheus scrapes a worker, and that the alert rules and the Grafana
//! dashboard in `docs/operations` work on its metrics.

use std::net::TcpListener;
use std::process::Command;

use crate::program;
use crate::support::kafka::Topic;
use crate::support::{Job, curl, get, json, repository, wait_until};

#[test]
fn prometheus_scrapes_a_worker_and_the_example_rules_and_dashboard_work() {
    let job = Job::new("[files]\nurl = 'file://./data'\nroll_age = '1s'\n[worker]\nhttp = ':0'");
    let topic = Topic::create(&job.name, 2);
    topic.send_ids(0, 0..10);
    topic.commit(&job.name, &[2, 0]);
    topic.delete_records_below(5);
    let mut worker = job.start("run");
    let rules = repository("docs/operations/alerts.yml");
    let target = worker.http();
    let settings = format!(
        "global: {{ scrape_interval: 1s, evaluation_interval: 1s }}\nrule_files: [{rules:?}]\n\
         scrape_configs: [{{ job_name: test, static_configs: [{{ targets: [{target:?}] }}] }}]"
    );
    job.write("prometheus.yml", &settings);
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
    let _server = job.start_program(
        Command::new(program("PROMETHEUS")).arg(format!("--web.listen-address={address}")),
    );
    wait_until("an alert fires", || get(&address, "/api/v1/alerts").1.contains("firing"));
    let alert = json(&get(&address, "/api/v1/alerts").1)["data"]["alerts"][0].take();
    let summary = format!("{}:0 is stopped and needs an operator", job.name);
    assert_eq!(alert["annotations"]["summary"], summary);

    let rules = json(&get(&address, "/api/v1/rules").1)["data"]["groups"][0]["rules"].take();
    let mut auditor = job.start("audit --every 1h --http 0");
    let auditor = auditor.http();
    wait_until("it has audited", || get(&auditor, "/metrics").1.contains("audit_faults"));
    let metrics = get(&target, "/metrics").1 + &get(&auditor, "/metrics").1;
    let name = regex::Regex::new(r"rainband_\w+").unwrap();
    for rule in rules.as_array().unwrap() {
        assert_eq!(rule["health"], "ok");
        let mut used = name.find_iter(rule["query"].as_str().unwrap());
        assert!(used.all(|name| metrics.contains(&format!("\n{}{{", name.as_str()))), "{rule}");
    }

    let dashboard =
        json(&std::fs::read_to_string(repository("docs/operations/grafana.json")).unwrap());
    for target in dashboard["panels"]
        .as_array()
        .unwrap()
        .iter()
        .flat_map(|panel| panel["targets"].as_array().unwrap())
    {
        let query = target["expr"]
            .as_str()
            .unwrap()
            .replace("$topology", &job.name)
            .replace("$__rate_interval", "1m");
        wait_until(&format!("{query} has a result"), || {
            topic.send_ids(1, 0..1);
            let answer = curl(&[
                &format!("http://{address}/api/v1/query"),
                "--data-urlencode",
                &format!("query={query}"),
            ])
            .1;
            !json(&answer)["data"]["result"].as_array().unwrap().is_empty()
        });
    }
}
