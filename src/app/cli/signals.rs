//! Catches SIGINT (Ctrl-C) and SIGTERM, so that long-running commands can stop cleanly.
//!
//! `local`, `run`, `ui` and `audit --every` use this. The supervisor and `top` run without Tokio,
//! and catch signals themselves.

use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::base::Result;

/// Receives SIGINT and SIGTERM. Once this has been created, neither signal ends the process, even
/// after it is dropped.
pub(super) struct Signals {
    interrupts: Signal,
    terminations: Signal,
}

impl Signals {
    pub fn catch() -> Result<Self> {
        let interrupts = signal(SignalKind::interrupt())?;
        Ok(Self { interrupts, terminations: signal(SignalKind::terminate())? })
    }

    /// Waits for either signal.
    pub async fn any(&mut self) {
        tokio::select! {
            _ = self.interrupts.recv() => {}
            _ = self.terminations.recv() => {}
        }
    }

    /// Waits for SIGINT only.
    pub async fn interrupt(&mut self) {
        self.interrupts.recv().await;
    }
}
