//! Headless Chromium, by WebDriver.

use std::os::unix::fs::MetadataExt;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::{Job, Process, curl, free_port, json, wait_until};

pub struct Browser {
    session: String,
    _driver: Process,
}

fn post(url: &str, body: &Value) -> Value {
    let (status, answer) =
        curl(&[url, "-H", "Content-Type: application/json", "--data-binary", &body.to_string()]);
    assert_eq!(status, 200, "{answer}");
    json(&answer)["value"].take()
}

impl Browser {
    pub fn open(job: &Job, url: &str) -> Self {
        let port = free_port();
        let driver = job.start_program(Command::new("chromedriver").arg(format!("--port={port}")));
        wait_until("the driver listens", || driver.output().contains("started successfully"));
        let mut flags = vec![
            "--headless",
            "--disable-gpu",
            "--disable-quic",
            "--no-first-run",
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-sync",
            "--no-proxy-server",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost",
        ];
        flags.extend((job.path("").metadata().unwrap().uid() == 0).then_some("--no-sandbox"));
        let sessions = format!("http://127.0.0.1:{port}/session");
        let made = post(
            &sessions,
            &json!({ "capabilities": { "alwaysMatch": { "goog:chromeOptions": { "args": flags } } } }),
        );
        let browser = Self {
            session: format!("{sessions}/{}", made["sessionId"].as_str().unwrap()),
            _driver: driver,
        };
        browser.send("url", &json!({ "url": url }));
        browser
    }

    pub fn send(&self, command: &str, body: &Value) -> Value {
        post(&format!("{}/{command}", self.session), body)
    }

    pub fn evaluate(&self, expression: &str) -> Value {
        self.send("execute/sync", &json!({ "script": format!("return {expression}"), "args": [] }))
    }

    /// Waits until an element's text has a part. White space counts as one space.
    pub fn await_text(&self, selector: &str, part: &str) {
        let text = || {
            self.evaluate(&format!(
                "document.querySelector({selector:?})?.innerText.replace(/\\s+/g, ' ') ?? ''"
            ))
        };
        wait_until(&format!("{selector} shows {part:?}"), || {
            text().as_str().unwrap().contains(part)
        });
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        if std::thread::panicking() {
            println!("{}", curl(&[&format!("{}/source", self.session)]).1);
        }
        curl(&["-X", "DELETE", &self.session]);
    }
}
