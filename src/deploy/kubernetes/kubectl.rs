//! The way to a cluster. `kubectl` knows every kind of kubeconfig and of login.

use std::io::{self, Write};
use std::process::{Command, Stdio};

use serde_json::Value;

use crate::component::{Error, Result};

pub(crate) struct Kubectl {
    pub namespace: Option<String>,
    pub context: Option<String>,
}

pub(super) fn not_run(error: io::Error) -> Error {
    Error::fatal(format!("kubectl cannot be run: {error}. Install it, or name it in KUBECTL"))
}

impl Kubectl {
    pub(super) fn command(&self) -> Command {
        let mut command = Command::new(std::env::var_os("KUBECTL").unwrap_or("kubectl".into()));
        command.args(self.namespace.iter().map(|namespace| format!("--namespace={namespace}")));
        command.args(self.context.iter().map(|context| format!("--context={context}")));
        command
    }

    pub(super) fn run(&self, arguments: &[&str], input: Option<&Value>) -> Result<Vec<u8>> {
        let mut command = self.command();
        command
            .arg("--request-timeout=30s")
            .args(arguments)
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        // Without input, a login may ask the user.
        let mut child = command
            .stdin(input.map_or(Stdio::inherit(), |_| Stdio::piped()))
            .spawn()
            .map_err(not_run)?;
        if let (Some(mut stdin), Some(input)) = (child.stdin.take(), input) {
            // If it has ended early, its own words say why.
            drop(stdin.write_all(input.to_string().as_bytes()));
        }
        let output = child.wait_with_output()?;
        if output.status.success() {
            return Ok(output.stdout);
        }
        // The lines of its own log begin like `E0309 12:00:00`.
        let is_log =
            |line: &str| line.len() > 6 && line.as_bytes()[1..5].iter().all(u8::is_ascii_digit);
        let said = String::from_utf8_lossy(&output.stderr);
        let said = Vec::from_iter(said.lines().filter(|line| !is_log(line))).join(" ");
        Err(Error::fatal(format!("kubectl {}: {}", arguments[0], said.trim())))
    }

    /// The objects of some kinds that a selector chooses.
    pub(super) fn get(&self, kinds: &str, selector: &str) -> Result<Vec<Value>> {
        let list = self.run(&["get", kinds, "--output=json", "--selector", selector], None)?;
        Ok(serde_json::from_value(serde_json::from_slice::<Value>(&list)?["items"].take())?)
    }
}
