//! The log and the line of progress, which share standard error.

use std::io::{self, IsTerminal, Write};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use indicatif::{HumanCount, ProgressBar, ProgressStyle};
use tracing_subscriber::EnvFilter;

use crate::engine::WorkerProgress;

/// The clients' failures come back as errors, which say more than their own logs.
const DEFAULT_LOG: &str = "info,rdkafka=off,librdkafka=off,scylla=off,hdfs_native=off,hadoop_native=off,object_store=off,fjall=off,lsm_tree=off";

static LOGS_JSON: AtomicBool = AtomicBool::new(false);

pub(super) fn logs_json() -> bool {
    LOGS_JSON.load(Relaxed)
}

/// It draws nothing unless standard error is a terminal.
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
        // A program may have set up its own log already.
        drop(match logs_json {
            true => log.json().flatten_event(true).try_init(),
            false => log.with_ansi(io::stderr().is_terminal()).try_init(),
        });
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

    /// Never ends.
    pub async fn show(&self, progress: &WorkerProgress) {
        while !self.0.is_hidden() {
            tokio::time::sleep(Duration::from_millis(200)).await;
            let summary = progress.summary();
            self.expect(progress.backlog());
            self.0.set_position(progress.admitted());
            let [read, files, letters] =
                [summary.read, summary.files, summary.dead_letters].map(HumanCount);
            self.0
                .set_message(format!("; committed {read}, files {files}, dead letters {letters}"));
        }
        std::future::pending().await
    }

    pub fn clear(&self) {
        self.0.finish_and_clear();
    }
}

impl Write for Terminal {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        // A log that nobody reads is no reason to stop.
        drop(self.0.suspend(|| io::stderr().write_all(line)));
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
