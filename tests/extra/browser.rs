//! A small WebDriver client that controls headless Chromium, for the tests in `web_ui*.rs` and
//! `trending.rs`.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Command;

use base64::prelude::*;
use serde_json::{Value, json};

use crate::support::{Job, Process, curl, free_port, json, wait_until};

pub const ENTER: &str = "\u{e007}";
pub const ESCAPE: &str = "\u{e00c}";

/// A browser with one page. Dropping the value closes it, and prints the page's source if the test
/// is failing.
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
            "--window-size=1360,900",
            "--hide-scrollbars",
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

    /// Navigates within the page, by setting the URL's fragment.
    pub fn go(&self, hash: &str) {
        self.evaluate(&format!("location.hash = {hash:?}"));
    }

    /// Waits for an element, and returns its path in the WebDriver API.
    fn element(&self, selector: &str) -> String {
        wait_until(&format!("{selector} is there"), || self.count(selector) > 0);
        let found = self.send("element", &json!({ "using": "css selector", "value": selector }));
        format!("element/{}", found.as_object().unwrap().values().next().unwrap().as_str().unwrap())
    }

    pub fn count(&self, selector: &str) -> u64 {
        self.evaluate(&format!("document.querySelectorAll({selector:?}).length")).as_u64().unwrap()
    }

    pub fn click(&self, selector: &str) {
        self.send(&format!("{}/click", self.element(selector)), &json!({}));
    }

    pub fn double_click(&self, selector: &str) {
        let id = self.element(selector).replace("element/", "");
        let element = json!({ "element-6066-11e4-a52e-4f735466cecf": id });
        let down = json!({ "type": "pointerDown", "button": 0 });
        let up = json!({ "type": "pointerUp", "button": 0 });
        let steps = json!([{ "type": "pointerMove", "origin": element, "x": 0, "y": 0 }, down, up, down, up]);
        self.send(
            "actions",
            &json!({ "actions": [{ "type": "pointer", "id": "mouse", "actions": steps }] }),
        );
    }

    /// Sets the size of the page, which unlike the window may be as narrow as a phone.
    pub fn resize(&self, width: u32, height: u32) {
        let size =
            json!({ "width": width, "height": height, "deviceScaleFactor": 1, "mobile": false });
        self.send(
            "goog/cdp/execute",
            &json!({ "cmd": "Emulation.setDeviceMetricsOverride", "params": size }),
        );
        wait_until("the page has its size", || self.evaluate("innerWidth") == width);
    }

    pub fn type_into(&self, selector: &str, keys: &str) {
        self.send(&format!("{}/value", self.element(selector)), &json!({ "text": keys }));
    }

    /// Returns the page's logged exceptions and violations of its content security policy.
    pub fn errors(&self) -> Vec<Value> {
        let mut log =
            self.send("se/log", &json!({ "type": "browser" })).as_array().unwrap().clone();
        log.retain(|entry| entry["source"] != "network");
        log
    }

    /// Saves a screenshot in `target/tmp/screenshots`, for people to look at.
    pub fn screenshot(&self, name: &str) {
        let size = self.evaluate("[innerWidth, Math.max(innerHeight, document.body.scrollHeight)]");
        let clip = json!({ "x": 0, "y": 0, "width": size[0], "height": size[1], "scale": 1 });
        let order = json!({ "cmd": "Page.captureScreenshot", "params": { "captureBeyondViewport": true, "clip": clip } });
        let picture = BASE64_STANDARD
            .decode(self.send("goog/cdp/execute", &order)["data"].as_str().unwrap())
            .unwrap();
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("screenshots");
        fs::create_dir_all(&folder)
            .and_then(|()| fs::write(folder.join(format!("{name}.png")), picture))
            .unwrap();
    }

    /// Returns an element's text, with each run of white space as one space.
    pub fn text(&self, selector: &str) -> String {
        let text =
            format!("document.querySelector({selector:?})?.innerText.replace(/\\s+/g, ' ') ?? ''");
        self.evaluate(&text).as_str().unwrap().to_owned()
    }

    pub fn await_text(&self, selector: &str, part: &str) {
        wait_until(&format!("{selector} shows {part:?}"), || self.text(selector).contains(part));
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
