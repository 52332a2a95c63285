//! Tests of the workers' HTTP API and of `top` and `tap`, which read it, including who may see the
//! content of records. The web UI is tested in `tests/extra/web_ui.rs`.

use std::process::Command;
use std::time::Duration;

use serde_json::{Value, json};

use crate::support::kafka::Topic;
use crate::support::submitted::Submitted;
use crate::support::{Job, TOPOLOGY, curl, get, json, under_load, wait_until};

const FILES: &str = "[files]\nurl = 'file://./data'\nroll_age = '1s'\n";

#[test]
fn tap_and_top_gather_all_workers_and_leave_the_output_whole() {
    let job = Job::new(&format!("[dedup]\n{FILES}"));
    let topic = Topic::create(&job.name, 2);
    let topology = Submitted::new(job, "", "");
    topology.submit("--workers 2").report();
    let record = |id| {
        format!(
            "{{\"id\": {id},\n\"big\": 12345678901234567890123, \"text\": \"\u{9b}2J\\u001b\"}}"
        )
    };
    let send = |round| {
        (0..2).for_each(|p| topic.send(p as i32, (0..3).map(|n| record(round * 6 + p * 3 + n))))
    };
    let rounds = under_load(Duration::from_millis(100), send, || {
        let reads = |worker: &Value| {
            worker["status"]["records_per_second"].as_f64() > Some(0.0)
                && worker["partition_count"] == 1
        };
        topology.await_status("both read", |status| {
            status["workers"].as_array().unwrap().iter().all(reads)
        });
        let mut tap = topology.start("tap NAME dedup --filter record.id%3==1 --limit 12 --rate 4");
        tap.exits(0, &[]);
        let text = tap.output();
        let samples = Vec::from_iter(tap.output().lines().map(json));
        assert!(
            text.contains("12345678901234567890123")
                && !text.contains(|c: char| c.is_control() && c != '\n'),
            "{text:?}"
        );
        assert_eq!(samples.len(), 12);
        for Sample { partition, offset, record } in
            samples.iter().map(|sample| serde_json::from_value(sample.clone()).unwrap())
        {
            assert_eq!(
                (offset % 3, &record["id"], &record["text"]),
                (1, &json!(offset / 3 * 6 + partition * 3 + 1), &json!("\u{9b}2J\u{1b}"))
            );
        }
        assert!(samples.iter().any(|sample| sample["worker"] != samples[0]["worker"]));
        let mut misspelt = topology.start("tap job.toml dedup --filter record.di==1");
        misspelt.await_log("no samples from worker");
        assert!(misspelt.log().contains("di") && misspelt.output().is_empty());
        drop(misspelt);

        let top = topology.report("top")["topologies"][0].take();
        let of_each = top["workers"]
            .as_array()
            .unwrap()
            .iter()
            .map(|w| w["status"]["components"][3]["inputs"][0]["tuples"].as_u64().unwrap());
        let edge = &top["components"][3]["inputs"][0];
        assert_eq!(
            (&edge["component"], &edge["tuples"]),
            (&json!("dedup"), &json!(of_each.sum::<u64>()))
        );
    });
    topology.start("tap NAME nothing").exits(2, &["has no component `nothing`; it has `kafka`"]);
    topology.start("tap NAME dedup --filter record.").exits(2, &["the filter is not CEL"]);
    topology.start("tap NAME dedup --output late").exits(2, &["has no output `late`"]);
    topology.start("tap other dedup").exits(1, &["is not submitted"]);

    // On a terminal, `top` draws until `q` is pressed, and then restores the screen.
    let mut terminal = Command::new("sh");
    terminal.args(["-c", "{ until grep -qs 'sort by' screen; do sleep 0.1; done; printf s; until grep -qs 'by: rate' screen; do sleep 0.1; done; printf q; } | script -qefc \"'$0' top\" screen", TOPOLOGY]);
    let mut top =
        topology.job.start_program(terminal.env("XDG_STATE_HOME", topology.job.path("state")));
    top.exits(0, &[]);
    assert!(
        top.output().contains("LATENCY") && top.output().ends_with("\u{1b}[?1049l"),
        "{:?}",
        top.output()
    );

    wait_until("the lag is zero", || topic.has_no_lag(&topology.job.name));
    assert_eq!(
        crate::support::FileTree::read(&topology.job.path("data")).ids(),
        Vec::from_iter(0..rounds * 6)
    );
}

/// One line of the output of `tap`.
#[derive(serde::Deserialize)]
struct Sample {
    partition: i64,
    offset: i64,
    record: Value,
}

#[test]
fn payloads_go_only_to_this_host_or_to_whoever_has_the_token() {
    let job = Job::new("[files]\nurl = 'file://./data'\nroll_age = '1s'\ntime_field = 'at'");
    let topic = Topic::create(&job.name, 1);
    let statuses = |flags: &str, requests: &[&[&str]]| {
        let mut worker = job.start(&format!("run --json {flags}"));
        let address = worker.http().replace("0.0.0.0", "127.0.0.1");
        topic.send(0, [json!({ "at": "hush" })]);
        wait_until("it is rejected", || {
            json(&get(&address, "/status").1)["components"][2]["dead_letters"] == 1
        });
        let api = format!("http://{address}/api/topologies/{}", job.name);
        let status = format!("http://{address}/status");
        let status_with = |flags: &&[&str]| {
            let ask = |url: &str| curl(&[&[url], *flags].concat());
            let trace = format!("trace?topic={}&partition=0&offset=0", job.name);
            let answers = ["dead-letters", &trace, "audit", "tap?component=kafka&wait_ms=0"]
                .map(|path| ask(&format!("{api}/{path}")));
            let code = answers[0].0;
            assert!(answers.iter().all(|answer| answer.0 == code), "{answers:?}");
            for (_, text) in [&answers[0], &answers[1], &ask(&api), &ask(&status)] {
                assert_eq!(text.contains("hush"), code == 200, "{text}");
            }
            code
        };
        let codes = Vec::from_iter(requests.iter().map(status_with));
        let mut tap = Command::new(TOPOLOGY);
        tap.args(["tap", &job.name, "kafka", "--for", "1ms", "--at", &address])
            .env("RAINBAND_TOKEN", "sesame");
        let tapped = job.start_program(&mut tap).status().unwrap();
        worker.terminate();
        (codes, tapped)
    };
    let right = ["-H", "Authorization: Bearer sesame"];
    let wrong = ["-H", "Authorization: Bearer sesamy"];
    let renamed = ["-H", "Host: other.example"];
    let foreign = ["-H", "Sec-Fetch-Site: same-site"];
    assert_eq!(
        statuses("--set worker.http=0", &[&[], &renamed, &foreign]),
        (vec![200, 403, 403], 0)
    );
    assert_eq!(statuses("--set worker.http=0.0.0.0:0", &[&[], &right]), (vec![403, 403], 1));
    assert_eq!(
        statuses("--set worker.http=0.0.0.0:0 --set worker.token=sesame", &[&[], &wrong, &right]),
        (vec![401, 401, 200], 0)
    );
}
