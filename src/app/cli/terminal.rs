//! Sets up logging and draws the progress line. Both go to standard error, so log lines are written
//! through the progress bar, which hides itself meanwhile.
//!
//! `execute` starts the one `Terminal` of a process. Commands that need no topology definition,
//! such as `status`, do not set up logging.

use std::io::{self, IsTerminal, Write};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use indicatif::{HumanCount, ProgressBar, ProgressStyle};
use tracing_subscriber::EnvFilter;

use crate::engine::WorkerProgress;

/// The log filter if `RAINBAND_LOG` is not set. Client libraries are silenced, because their
/// failures are returned as errors with more context than their logs have.
const DEFAULT_LOG: &str = "info,rdkafka=off,librdkafka=off,scylla=off,hdfs_native=off,hadoop_native=off,object_store=off,fjall=off,lsm_tree=off";

static LOGS_JSON: AtomicBool = AtomicBool::new(false);

pub(super) fn logs_json() -> bool {
    LOGS_JSON.load(Relaxed)
}

/// The progress line and the writer of the log. The progress line is drawn only if standard error
/// is a terminal.
#[derive(Clone)]
pub(super) struct Terminal(ProgressBar);

impl Terminal {
    pub fn start(logs_json: bool) -> Self {
        LOGS_JSON.store(logs_json, Relaxed);
        let terminal = Self(ProgressBar::no_length());
        terminal.style("{spinner} {human_pos} read, {per_sec}{msg}");
        let filter = EnvFilter::try_from_env("RAINBAND_LOG").unwrap_or_else(|_| DEFAULT_LOG.into());
        let writer = terminal.clone();
        let log = tracing_subscriber::fmt().with_env_filter(filter).with_target(false);
        let log = log.with_writer(move || writer.clone());
        // The error is ignored, because a user's program may have installed its own subscriber.
        _ = match logs_json {
            true => log.json().flatten_event(true).try_init(),
            false => log.with_ansi(io::stderr().is_terminal()).try_init(),
        };
        terminal
    }

    fn style(&self, template: &str) {
        if let Ok(style) = ProgressStyle::with_template(template) {
            let rate = |state: &indicatif::ProgressState, out: &mut dyn std::fmt::Write| {
                let _ = write!(out, "{}/s", HumanCount(state.per_sec() as u64));
            };
            self.0.set_style(style.with_key("per_sec", rate));
        }
    }

    /// Sets the total number of records, which turns the spinner into a bar. A total of 0 means
    /// unknown, and is ignored.
    pub fn expect(&self, total: u64) {
        if total > 0 && self.0.length().is_none() {
            self.style("{bar:24} {human_pos}/{human_len}, {per_sec}{msg}");
        }
        if total > 0 {
            self.0.set_length(total);
        }
    }

    pub fn advance(&self, count: u64) {
        self.0.inc(count);
    }

    /// Updates the progress line from a worker's counters. Never returns.
    pub async fn show(&self, progress: &WorkerProgress) {
        while !self.0.is_hidden() {
            tokio::time::sleep(Duration::from_millis(200)).await;
            let summary = progress.summary();
            self.expect(progress.backlog());
            self.0.set_position(progress.admitted());
            let message = format!(
                "; committed {}, files {}, dead letters {}",
                HumanCount(summary.read),
                HumanCount(summary.files),
                HumanCount(summary.dead_letters)
            );
            self.0.set_message(message);
        }
        std::future::pending().await
    }

    pub fn clear(&self) {
        self.0.finish_and_clear();
    }
}

impl Write for Terminal {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        // A closed standard error must not stop the program.
        _ = self.0.suspend(|| io::stderr().write_all(line));
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
