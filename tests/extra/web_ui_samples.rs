//! Tests of the web UI's panel of samples and of its token, behind a proxy with a path prefix.

use serde_json::{Value, json};

use crate::browser::{Browser, ENTER};
use crate::prefix_proxy;
use crate::support::kafka::Topic;
use crate::support::submitted::Submitted;
use crate::support::{Job, free_port, wait_until};

const TOKEN: &str = "open sésame ✓";
const FILTER: &str = "aside input[name=filter]";
const SELECT_ALL: &str = "\u{e009}a\u{e000}";

/// Waits until the panel shows the records with exactly these ids, in any order.
fn await_ids(browser: &Browser, ids: &[&str]) {
    let shown =
        "[...document.querySelectorAll('aside pre')].map(e => e.innerText.match(/\\d+/)[0]).sort()";
    wait_until(&format!("the samples are {ids:?}"), || browser.evaluate(shown) == json!(ids));
}

#[test]
fn behind_a_path_prefix_samples_start_from_recent_records_and_keep_listening() {
    let job = Job::new(
        "[files]\nurl = 'file://./data'\npath = 'who={field:who}'\nroll_age = '1s'\n\
         [worker]\ntoken = '${file:token}'",
    );
    job.write("token", &format!("{TOKEN}\n"));
    let topic = Topic::create(&job.name, 2);
    let topology = Submitted::new(job, "", "");
    let job = &topology.job;
    topology.submit("--workers 2").report();
    let address = format!("127.0.0.1:{}", free_port());
    let mut command = topology.command(&format!("ui --http {address}"));
    let ui = job.start_program(command.env("RAINBAND_TOKEN", TOKEN));
    wait_until("it listens", || ui.output().contains(&address));
    let url = prefix_proxy::serve("/ops/rainband", address);
    topology.await_status("each worker has a partition", |status| {
        status["workers"].as_array().unwrap().iter().all(|worker| worker["partition_count"] == 1)
    });
    let send =
        |partition, id: &str| topic.send(partition, [format!(r#"{{"id":{id},"who":"hush"}}"#)]);
    let long_id = "98765432109876543210";
    send(0, "1");
    send(1, long_id);
    wait_until("all is committed", || topic.has_no_lag(&job.name));

    let browser = Browser::open(job, &format!("{url}#/{}/files", job.name));
    browser.await_text("tbody", "who=***/part-");
    assert!(!browser.text("main").contains("hush"));
    browser.type_into("input[name=token]", &format!("opensésame✓{ENTER}"));
    browser.await_text("#view", "That token was not accepted");
    browser.type_into("input[name=token]", &format!("{SELECT_ALL} {TOKEN} {ENTER}"));
    browser.await_text("tbody", "who=hush/part-");
    // The attempt without a slash has logged that it found no style sheet.
    browser.errors();

    // The panel opens under the pointer.
    browser.send("url", &json!({ "url": "about:blank" }));
    browser.send("url", &json!({ "url": format!("{url}/") }));
    browser.double_click(".node[data-name=files]");
    await_ids(&browser, &["1", long_id]);
    browser.await_text("aside", "Listening");
    send(0, "2");
    await_ids(&browser, &["1", "2", long_id]);
    send(1, "3");
    await_ids(&browser, &["1", "2", "3", long_id]);
    browser.screenshot("samples-listening");

    // The filter applies as it is typed, also to records from before.
    browser.type_into(FILTER, &format!("record.id == {long_id}"));
    await_ids(&browser, &[long_id]);
    browser.type_into(FILTER, " ||");
    browser.await_text("aside", "is not CEL");
    await_ids(&browser, &[]);
    browser.type_into(FILTER, " record.id == 5");
    await_ids(&browser, &[long_id]);
    send(0, "4");
    send(0, "5");
    await_ids(&browser, &["5", long_id]);
    browser.click(".node[data-name=kafka]");
    browser.await_text("aside h2", "kafka");
    await_ids(&browser, &["5", long_id]);

    browser.click("aside button[name=Pause]");
    browser.await_text("aside", "Paused");
    send(1, "5");
    browser.click("aside button[name=Resume]");
    await_ids(&browser, &["5", "5", long_id]);

    browser.click("aside .samples li:last-child a");
    browser.await_text(".trace", "delivered");
    browser.click("nav a[href$=audit]");
    browser.await_text(".audit", "No faults");
    assert_eq!(browser.errors(), [Value::Null; 0]);
}
