//! Tests of what the web UI shows when a worker or its own server is frozen.

use serde_json::{Value, json};

use crate::browser::Browser;
use crate::support::kafka::Topic;
use crate::support::submitted::{Submitted, send_signal};
use crate::support::{Job, free_port, wait_until};

/// Runs `scenario` while a process is stopped, and lets the process continue even if that fails.
fn while_frozen(pid: &Value, scenario: impl FnOnce()) {
    send_signal("STOP", pid);
    let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(scenario));
    send_signal("CONT", pid);
    outcome.unwrap();
}

#[test]
fn the_page_lists_the_partitions_of_a_frozen_worker_and_goes_stale_when_its_server_freezes() {
    let job = Job::new("[files]\nurl = 'file://./data'\n");
    let topic = Topic::create(&job.name, 4);
    let topology = Submitted::new(job, "", "");
    topology.submit("--workers 2").report();
    let status = topology.await_status("each has two partitions", |status| {
        (0..2).all(|n| status["workers"][n]["partition_count"] == 2) && status["keeping_up"] == true
    });
    let address = format!("127.0.0.1:{}", free_port());
    let ui = topology.start(&format!("ui --http {address}"));
    wait_until("it listens", || ui.output().contains(&address));
    let browser =
        Browser::open(&topology.job, &format!("http://{address}/#/{}", topology.job.name));
    browser.await_text("#health h2", "Keeping up");

    // The view cannot have its partitions while the server is frozen.
    while_frozen(&json!(ui.id()), || {
        browser.click("nav a[href$=partitions]");
        browser.await_text("#view", "Asking the workers");
        // The request's own timeout is 30 s, so it has not failed yet.
        browser.await_text("#offline", "stale");
        let requests = "performance.getEntriesByType('resource').filter(r => r.name.includes('partitions=yes'))";
        assert_eq!(browser.evaluate(&format!("{requests}.length")), 0);
        assert_eq!(
            (browser.text("#pulse"), browser.text("#view h2")),
            (String::new(), "Partitions".to_owned())
        );
    });
    browser.await_text("#pulse", "Live");
    browser.await_text("#view h2", "4 partitions");
    browser.type_into("input[type=search]", "Worker 1");
    assert_eq!(browser.count("tbody tr"), 2);
    browser.type_into("input[type=search]", &"\u{e003}".repeat(8));

    while_frozen(&status["workers"][1]["pid"], || {
        (0..4).for_each(|partition| topic.send_ids(partition, 0..7));
        browser.await_text("#health h2", "2 partitions have no owner");
        browser.await_text("tbody tr", "no owner – – 0 7 7");
        assert_eq!(browser.text("#offline"), "");
        browser.screenshot("no-owner");
        browser.click("nav a[href$=workers]");
        browser.await_text("tbody", "may be frozen");
    });
    browser.await_text("#health h2", "Keeping up");
    assert_eq!(browser.errors(), [Value::Null; 0]);
}
