use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::base::Result;

/// Ctrl-C and SIGTERM. From the moment that they are caught, they no longer end the process.
pub(super) struct Signals {
    interrupts: Signal,
    terminations: Signal,
}

impl Signals {
    pub fn catch() -> Result<Self> {
        let interrupts = signal(SignalKind::interrupt())?;
        Ok(Self { interrupts, terminations: signal(SignalKind::terminate())? })
    }

    pub async fn any(&mut self) {
        tokio::select! {
            _ = self.interrupts.recv() => {}
            _ = self.terminations.recv() => {}
        }
    }

    pub async fn interrupt(&mut self) {
        self.interrupts.recv().await;
    }
}
