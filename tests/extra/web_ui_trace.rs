//! Tests of the Trace and Audit views in headless Chromium, behind repartitions.
//! `end_to_end/trace.rs` checks the verdicts themselves.

use serde_json::{Value, json};

use crate::browser::{Browser, ENTER};
use crate::support::kafka::Topic;
use crate::support::{Job, wait_until};

#[test]
fn trace_and_audit_say_what_the_commands_say_and_the_form_follows_the_address() {
    let job = Job::new(
        "[across]\npartitions = 1\ntwice = true\n[files]\nurl = 'file://./data'\nroll_age = '1s'\n[worker]\nhttp = 0",
    );
    let name = &job.name;
    Topic::create(name, 1).send(0, [r#"{"id":1}"#, r#"{"id":1}"#, r#"{"id":2,"bad":1}"#]);
    let mut worker = job.start_example("repartitioned", "run");
    let browser = Browser::open(&job, &format!("http://{}/#/{name}/trace", worker.http()));
    let output = |command: &str| {
        let mut process = job.start_example("repartitioned", command);
        assert_eq!(process.status(), Some(0));
        process.output().replace('`', "")
    };
    wait_until("all is committed", || {
        let audit = output("audit");
        audit.contains("Behind again: 1 delivered, 1 rejected\n")
            && audit.contains("Behind by-key: 1 dropped, 2 repartitioned\n")
            && audit.contains("Input: 3 repartitioned\n")
            && !audit.contains("staged")
    });

    let select_all = "\u{e009}a\u{e000}";
    for (offset, health) in [(0, "good"), (1, "plain"), (2, "bad")] {
        browser.type_into("input[name=record]", &format!("{select_all}{name}:0:{offset}{ENTER}"));
        browser.await_text(&format!(".outcome.{health}"), &format!("{name}:0:{offset} was"));
        let printed = output(&format!("trace NAME:0:{offset}"));
        let printed = Vec::from_iter(printed.split_whitespace()).join(" ");
        let shown = browser.text(".trace");
        assert!(shown.starts_with(&printed), "{shown}\n{printed}");
    }
    assert_eq!([".node.bad", ".node.faded"].map(|nodes| browser.count(nodes)), [1, 1]);
    browser.screenshot("trace-rejected");

    browser.send("back", &json!({}));
    browser.await_text(".outcome", &format!("{name}:0:1 was dropped by dedup as a duplicate"));
    assert_eq!(browser.evaluate("document.forms[0].record.value"), format!("{name}:0:1"));

    browser.type_into("input[name=record]", &format!("{select_all}`{name}: 0: 1,234`,{ENTER}"));
    browser.await_text(".outcome", &format!("{name}:0:1234 does not exist yet"));
    browser.type_into("input[name=record]", &format!("{select_all}{name}:0:1,2{ENTER}"));
    browser.await_text("#view", "Not accepted");

    browser.click("nav a[href$=audit]");
    browser.await_text(".audit", "Input 3 repartitioned");
    browser.await_text(".audit", "Behind again 1 delivered 1 rejected");
    browser.await_text(".audit", "1 file with 1 record in");
    browser.screenshot("audit-repartitioned");
    assert_eq!(browser.errors(), [Value::Null; 0]);
}
