//! Runs `kubectl`, through which all calls to a cluster go. Using it instead of a client library
//! supports every kind of kubeconfig and credentials.
//!
//! `run`, `get` and `fetch` kill `kubectl` after a timeout. A bare `command` has no timeout, which
//! `topology logs --follow` needs.

use std::io::{self, Read, Write};
use std::process::{Child, Command, Output, Stdio};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde_json::Value;

use crate::app::deploy::silent_worker;
use crate::base::cancellation::Cancellation;
use crate::base::{Error, Result};

/// The timeout of `run` and `get`.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);
/// The bounds of the extra time for `kubectl` to start and authenticate.
const MIN_STARTUP: Duration = Duration::from_millis(500);
const MAX_STARTUP: Duration = Duration::from_secs(10);

/// How long the latest call of `run` took, which shows how much of that extra time is needed. A
/// frozen Pod delays each overview by the whole time, and the page must not go stale meanwhile.
static LAST_RUN: Mutex<Duration> = Mutex::new(MAX_STARTUP);

/// The `--namespace` and `--context` to call `kubectl` with.
pub(crate) struct Kubectl {
    pub namespace: Option<String>,
    pub context: Option<String>,
}

pub(super) fn spawn_error(error: io::Error) -> Error {
    Error::fatal(format!("kubectl cannot be run: {error}. Install it, or name it in KUBECTL"))
}

/// Collects the output of `child`, and kills it after `timeout` or on a cancellation.
/// `kubectl --request-timeout` is not used, because it disables the in-cluster credentials of a Pod
/// that has no kubeconfig.
fn wait_for_output(
    mut child: Child,
    timeout: Duration,
    cancellation: &Cancellation,
) -> Result<Output> {
    fn read(pipe: Option<impl Read + Send + 'static>) -> io::Result<JoinHandle<Vec<u8>>> {
        std::thread::Builder::new().spawn(|| {
            let mut bytes = Vec::new();
            if let Some(mut pipe) = pipe {
                _ = pipe.read_to_end(&mut bytes);
            }
            bytes
        })
    }
    let began = Instant::now();
    let readers = [read(child.stdout.take())?, read(child.stderr.take())?];
    while began.elapsed() < timeout && !cancellation.is_cancelled() {
        if let Some(status) = child.try_wait()? {
            let [stdout, stderr] = readers.map(|reader| reader.join().unwrap_or_default());
            return Ok(Output { status, stdout, stderr });
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    child.kill().and_then(|()| child.wait())?;
    Err(Error::fatal(format!("kubectl has not answered in {timeout:?}; is the cluster reachable?")))
}

impl Kubectl {
    /// Returns a `kubectl` command with the namespace and the context set, and no timeout.
    pub(super) fn command(&self) -> Command {
        let words = self.words();
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]);
        command
    }

    /// Returns the program, followed by the flags for the namespace and the context.
    pub(super) fn words(&self) -> Vec<String> {
        let mut words = vec![std::env::var("KUBECTL").unwrap_or("kubectl".to_owned())];
        words.extend(self.namespace.iter().map(|namespace| format!("--namespace={namespace}")));
        words.extend(self.context.iter().map(|context| format!("--context={context}")));
        words
    }

    /// Returns the flags with which a `topology` command reaches this cluster.
    pub(super) fn flags(&self) -> Vec<String> {
        let flag = |name, value: &Option<String>| Some(format!("--{name}={}", value.as_ref()?));
        [
            Some("--to=kubernetes".to_owned()),
            flag("namespace", &self.namespace),
            flag("context", &self.context),
        ]
        .into_iter()
        .flatten()
        .collect()
    }

    /// Returns what the API server serves at `path`. The query string is removed from errors,
    /// because it may hold a credential: the signed, single-use substitute for `worker.token` that
    /// `ui::access` creates.
    pub(super) fn fetch(
        &self,
        path: &str,
        timeout: Duration,
        cancellation: &Cancellation,
    ) -> Result<Vec<u8>> {
        let query = path.split_once('?').map(|(_, query)| format!("?{query}"));
        let remove_query = |error: Error| {
            query.map_or(error.clone(), |query| Error::fatal(error.to_string().replace(&query, "")))
        };
        let limit = timeout + (*LAST_RUN.lock() * 2).clamp(MIN_STARTUP, MAX_STARTUP);
        let began = Instant::now();
        match self.run_within(limit, &["get", "--raw", path], None, cancellation) {
            Err(_) if began.elapsed() >= limit => Err(silent_worker(timeout)),
            result => result.map_err(remove_query),
        }
    }

    /// Runs `kubectl` with `input` as JSON on its standard input, and returns its standard output.
    pub(super) fn run(&self, arguments: &[&str], input: Option<&Value>) -> Result<Vec<u8>> {
        let began = Instant::now();
        let result = self.run_within(DEFAULT_TIMEOUT, arguments, input, &Cancellation::default());
        *LAST_RUN.lock() = began.elapsed();
        result
    }

    fn run_within(
        &self,
        timeout: Duration,
        arguments: &[&str],
        input: Option<&Value>,
        cancellation: &Cancellation,
    ) -> Result<Vec<u8>> {
        let mut command = self.command();
        command.args(arguments).stdout(Stdio::piped()).stderr(Stdio::piped());
        // If there is no input to send, `kubectl` gets the terminal, so that a credential plugin
        // can prompt the user.
        let mut child = command
            .stdin(input.map_or(Stdio::inherit(), |_| Stdio::piped()))
            .spawn()
            .map_err(spawn_error)?;
        if let (Some(mut stdin), Some(input)) = (child.stdin.take(), input) {
            // A write error means that `kubectl` has exited, and its standard error says why.
            _ = stdin.write_all(input.to_string().as_bytes());
        }
        let output = wait_for_output(child, timeout, cancellation)?;
        if output.status.success() {
            return Ok(output.stdout);
        }
        // Leave out the lines of `kubectl`'s log, which begin like `E0309 12:00:00`.
        let is_log =
            |line: &str| line.len() > 6 && line.as_bytes()[1..5].iter().all(u8::is_ascii_digit);
        let stderr = String::from_utf8_lossy(&output.stderr);
        let stderr = Vec::from_iter(stderr.lines().filter(|line| !is_log(line))).join(" ");
        Err(Error::fatal(format!("kubectl {}: {}", arguments[0], stderr.trim())))
    }

    /// Lists the objects of the comma-separated `kinds` that match a label selector.
    pub(super) fn get(&self, kinds: &str, selector: &str) -> Result<Vec<Value>> {
        let list = self.run(&["get", kinds, "--output=json", "--selector", selector], None)?;
        Ok(serde_json::from_value(serde_json::from_slice::<Value>(&list)?["items"].take())?)
    }
}
