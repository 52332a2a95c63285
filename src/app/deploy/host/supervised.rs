//! A worker's side of being supervised. It stops when its standard input ends, so it never outlives
//! its supervisor for long, and it tells of itself in a file that it keeps locked.

use std::fs::{self, File};
use std::io;
use std::net::SocketAddr;
use std::os::unix::fs::FileExt;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::folder::{self, with_path};
use crate::base::{Error, Result};

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct SupervisedReport {
    pid: u32,
    pub address: Option<SocketAddr>,
    pub error: Option<String>,
}

impl SupervisedReport {
    /// Empty while the file is another process's, or half written.
    pub fn read(path: &Path, pid: u32) -> Self {
        let report = serde_json::from_slice::<Self>(&fs::read(path).unwrap_or_default());
        report.ok().filter(|report| report.pid == pid).unwrap_or_default()
    }
}

pub(super) fn is_held(path: &Path) -> bool {
    File::open(path).is_ok_and(|file| file.try_lock_shared().is_err())
}

pub(crate) struct SupervisorLink(File);

impl SupervisorLink {
    /// Waits for the worker that had this place before, which may still be draining.
    pub fn open(path: &Path) -> Result<Self> {
        let file = folder::open(path)?;
        with_path(path, file.lock())?;
        Ok(Self(file))
    }

    pub fn report_address(&self, address: SocketAddr) {
        self.write(SupervisedReport { address: Some(address), ..SupervisedReport::default() });
    }

    /// The lock then lasts until the process has ended, and with it its port.
    pub fn report_exit(self, error: Option<&Error>) {
        self.write(SupervisedReport {
            error: error.map(Error::to_string),
            ..SupervisedReport::default()
        });
        std::mem::forget(self);
    }

    /// If that fails, the supervisor says that the worker is not ready.
    fn write(&self, report: SupervisedReport) {
        let json = serde_json::to_vec(&SupervisedReport { pid: std::process::id(), ..report })
            .unwrap_or_default();
        drop(self.0.set_len(0).and_then(|()| self.0.write_all_at(&json, 0)));
    }

    /// Ends when the supervisor lets go, or dies.
    pub async fn stop_requested(&self) {
        drop(tokio::task::spawn_blocking(|| io::copy(&mut io::stdin(), &mut io::sink())).await);
    }
}
