//! The worker's side of supervision on a host.
//!
//! The worker reports its HTTP address and its final error in a file, which it keeps locked while
//! it lives. It stops when its standard input closes, so it never outlives its supervisor for long.
//!
//! `cli::execute` opens a `SupervisorLink` for `run --leash`. The supervisor reads the reports, and
//! commands test the locks. Workers on Kubernetes use none of this.

use std::fs::{self, File};
use std::io;
use std::net::SocketAddr;
use std::os::unix::fs::FileExt;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::files::{self, with_path};
use crate::base::{Error, Result};

/// The content of a worker's report file.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct SupervisedReport {
    pid: u32,
    pub address: Option<SocketAddr>,
    pub error: Option<String>,
}

impl SupervisedReport {
    /// Reads the report of process `pid`. Returns an empty report if the file is half written or
    /// belongs to another process.
    pub fn read(path: &Path, pid: u32) -> Self {
        let report = serde_json::from_slice::<Self>(&fs::read(path).unwrap_or_default());
        report.ok().filter(|report| report.pid == pid).unwrap_or_default()
    }
}

/// Whether a live worker holds the lock on the report file at `path`.
pub(super) fn is_held(path: &Path) -> bool {
    File::open(path).is_ok_and(|file| file.try_lock_shared().is_err())
}

/// A worker's locked report file.
pub(crate) struct SupervisorLink(File);

impl SupervisorLink {
    /// Locks the report file. This waits for the previous worker with the same id, which may still
    /// be draining.
    pub fn open(path: &Path) -> Result<Self> {
        let file = files::open(path)?;
        with_path(path, file.lock())?;
        Ok(Self(file))
    }

    pub fn report_address(&self, address: SocketAddr) {
        self.write(SupervisedReport { address: Some(address), ..SupervisedReport::default() });
    }

    /// Writes the final report, and leaks the file. The lock then lasts until the process has
    /// exited and released its port.
    pub fn report_exit(self, error: Option<&Error>) {
        self.write(SupervisedReport {
            error: error.map(Error::to_string),
            ..SupervisedReport::default()
        });
        std::mem::forget(self);
    }

    /// Replaces the report. An error is ignored, because the supervisor then shows the worker as
    /// not ready.
    fn write(&self, report: SupervisedReport) {
        let json = serde_json::to_vec(&SupervisedReport { pid: std::process::id(), ..report })
            .unwrap_or_default();
        _ = self.0.set_len(0).and_then(|()| self.0.write_all_at(&json, 0));
    }

    /// Returns when standard input closes, which means that the supervisor wants a stop or has
    /// died.
    pub async fn stop_requested(&self) {
        _ = tokio::task::spawn_blocking(|| io::copy(&mut io::stdin(), &mut io::sink())).await;
    }
}
