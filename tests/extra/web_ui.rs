//! Tests of the web UI in headless Chromium: every view, an outage, a large topology, and local
//! mode. They also save screenshots.

use std::time::Duration;

use serde_json::{Value, json};

use crate::browser::{Browser, ENTER, ESCAPE};
use crate::support::kafka::Topic;
use crate::support::submitted::{SHORT_SESSION, Submitted, send_signal};
use crate::support::{HDFS, Job, free_port, stack, under_load, wait_until};

/// A payload that would run a script if the page did not escape it.
const HTML: &str = "<img src=x onerror=\"document.title='run'\"><b>bold</b>";

fn click(id: i64) -> Value {
    let country = ["DE", "BR", "JP", "KE"][id as usize % 4];
    json!({ "id": id, "page": format!("/products/{}", id * 7 % 90), "country": country, "ms": id * 37 % 400 })
}

/// Sends one round of clicks, in which every fortieth record is a duplicate of the record before
/// it.
fn send_clicks(topic: &Topic, partitions: i64, round: i64) {
    let count = 60 + round * 13 % 40;
    topic.send(
        (round % partitions) as i32,
        (0..count).map(|n| click(100 + round * 100 + n - i64::from(n % 40 == 39))),
    );
}

/// Checks that [`HTML`] is shown as text, and has created no element.
fn assert_only_text(browser: &Browser) {
    browser.await_text("main", "<img src=x onerror=");
    assert_eq!(browser.count("main img, main pre *"), 0);
}

#[test]
fn the_page_shows_an_hdfs_outage_at_the_file_sink_escapes_payloads_and_shows_a_dead_worker() {
    let (job, _exclusive) =
        Job::exclusive(&format!("[dedup]\n{HDFS}roll_age = '3s'\n{SHORT_SESSION}"));
    let topic = Topic::create(&job.name, 4);
    let topology = Submitted::new(job, "", "");
    let name = &topology.job.name;
    let address = format!("127.0.0.1:{}", free_port());
    let ui = topology.start(&format!("ui --http {address}"));
    wait_until("it listens", || ui.output().contains(&address));
    let browser = Browser::open(&topology.job, &format!("http://{address}/#/"));
    browser.await_text("main", "No topology is submitted");
    browser.screenshot("empty");

    topic.send(
        0,
        [
            click(1).to_string(),
            HTML.to_owned(),
            "{\"id\": 2, \"page\":".to_owned(),
            "{\"page\": \"/\"}".to_owned(),
        ],
    );
    topology.submit("--workers 2").report();
    let send = |round| {
        send_clicks(&topic, 4, round);
        topic.send(1, [json!({ "id": -round - 1, "page": HTML })]);
    };
    under_load(Duration::from_millis(200), send, || {
        browser.await_text("main", "Keeping up");
        browser.screenshot("topologies");
        look_at_every_view(&browser, name);

        browser.go(&format!("#/{name}"));
        stack(&["down", "namenode"]);
        let outage = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            browser.await_text("#health h2", "Stuck at files");
            browser.await_text("#health", "No answer from 127.0.0.1:8020");
            browser.await_text("#health", &format!("topology logs {name}"));
            assert_eq!(
                browser.evaluate(
                    "[...document.querySelectorAll('.node.bad')].map(node => node.dataset.name)"
                ),
                json!(["files"])
            );
            browser.screenshot("outage");
        }));
        stack(&["up", "namenode"]);
        outage.unwrap();
        browser.await_text("#health h2", "Keeping up");
        browser.click("#theme");
        browser.screenshot("flow-dark");

        browser.go(&format!("#/{name}/workers"));
        send_signal("KILL", &topology.status()["workers"][0]["pid"]);
        browser.await_text("tbody", "The process last exited with");
        browser.screenshot("workers");
    });
    drop(ui);
    browser.await_text("#offline", "Disconnected");
    browser.screenshot("disconnected");
    assert_eq!(browser.errors(), [Value::Null; 0]);
}

fn look_at_every_view(browser: &Browser, name: &str) {
    browser.click("main a.name");
    browser.await_text(".graph", "dedup");
    assert_eq!((browser.count(".node"), browser.count(".rate")), (4, 3));
    wait_until("there is a chart", || {
        browser.evaluate("document.querySelector('.chart .line').getAttribute('d').includes('L')")
            == true
    });
    browser.screenshot("flow");

    // The panel of samples must work by keyboard alone, and return the focus when it closes.
    browser.type_into(".rate[aria-label*='from dedup']", ENTER);
    browser.await_text("aside .samples", "\"page\":");
    browser.type_into("aside input", &format!("record.id < 0{ENTER}"));
    browser.await_text("aside .command", "--filter 'record.id < 0'");
    browser.await_text("aside .samples", "<img");
    assert_only_text(browser);
    browser.screenshot("samples");
    browser.type_into("aside input", ESCAPE);
    assert_eq!((browser.count("aside"), browser.count(".rate:focus")), (0, 1));

    browser.click("nav a[href$=partitions]");
    browser.await_text("#view h2", "4 partitions");
    browser.screenshot("partitions");
    browser.click("nav a[href$=files]");
    browser.await_text("tbody", ".jsonl");
    browser.screenshot("files");
    browser.click("nav a[href$=audit]");
    browser.await_text(".audit", "No faults");
    browser.await_text(".legend", "3 rejected");
    browser.screenshot("audit");
    browser.click("nav a[href$=dead-letters]");
    assert_only_text(browser);
    browser.screenshot("dead-letters");

    browser.click(&format!(".samples a[href$='{name}%3A0%3A3']"));
    browser.await_text(".node.bad", "dedup");
    assert_eq!(browser.count(".node.faded"), 1);
    browser.go(&format!("#/{name}/trace/{name}:0:0"));
    browser.await_text(".node.good", "line ");
    assert_eq!(browser.count(".edge.taken"), 3);
    browser.screenshot("trace");
}

#[test]
fn forty_components_do_not_overlap_the_slow_one_stands_out_and_records_need_the_token() {
    let job = Job::new(
        "[files]\nurl = 'file://./data'\nroll_age = '2s'\n[warehouse]\ndelay = '200ms'\n[worker]\nhttp = 0\ntoken = 'sesame'",
    );
    let topic = Topic::create(&job.name, 120);
    let mut worker = job.start_example("wide", "run");
    let browser = Browser::open(&job, &format!("http://{}/", worker.http()));
    under_load(
        Duration::from_millis(200),
        |round| send_clicks(&topic, 120, round),
        || {
            browser.await_text(".node.slow", "warehouse");
            browser.await_text("#health", "is busy");
            browser.screenshot("wide");
            let overlaps = "[...document.querySelectorAll('.node, .rate')].map(e => e.getBoundingClientRect()).flatMap((a, i, all) => \
            all.slice(0, i).filter(b => a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom)).length";
            assert_eq!((browser.count(".node"), browser.evaluate(overlaps)), (40, json!(0)));

            browser.click(".rate[aria-label*='to fraud-check']");
            browser.type_into("aside input[name=token]", &format!("sesame{ENTER}"));
            browser.await_text("aside .samples", "0}");
            browser.click("aside .head button");
            browser.click(".node[data-name=parity]");
            browser.await_text("aside", "not .tappable()");
        },
    );

    browser.go(&format!("#/{0}/trace/{0}:0:1", job.name));
    browser.await_text(".node[data-name=warehouse]", "stored");
    browser.screenshot("wide-trace");
    browser.click("nav a[href$=audit]");
    browser.await_text(".audit", "No faults");
    browser.screenshot("wide-audit");
    browser.click("nav a[href$=partitions]");
    browser.await_text(".pager", "1 to 50 of 132");
    browser.screenshot("wide-partitions");
    browser.type_into("input[type=search]", ":119");
    assert_eq!(browser.count("tbody tr"), 1);
    assert_eq!(browser.errors(), [Value::Null; 0]);
}

#[test]
fn local_mode_keeps_its_page_up_with_samples_dead_letters_and_traces() {
    let job = Job::new("");
    let mut command = std::process::Command::new(crate::support::TOPOLOGY);
    command
        .arg("local")
        .arg(crate::support::repository("topologies/clicks.toml"))
        .args(["--ui", "--http", "0", "--json"]);
    let mut run = job.start_program(&mut command);
    let browser = Browser::open(&job, &format!("http://{}/", run.http()));
    browser.await_text("#health h2", "Finished");
    browser.screenshot("local");
    let overview =
        crate::support::json(&crate::support::get(&run.http(), "/api/topologies/clicks").1);
    assert_eq!(
        (&overview["records_per_second"], &overview["lag_seconds"]),
        (&json!(0.0), &json!(0.0))
    );
    browser.click(".node[data-name=files]");
    browser.click("aside .samples a");
    browser.await_text(".trace", "was delivered to");
    browser.click("nav a[href$=audit]");
    browser.await_text(".audit", "No faults");
    browser.click("nav a[href$=dead-letters]");
    browser.await_text("#view", "records open");
    let shown = browser.evaluate("parseInt(document.querySelector('.totals').innerText)");
    assert_eq!(browser.count("#view .command"), 0);
    assert_eq!(run.terminate()["dead_letters"], shown);
}
