//! The dead-letter sink of a custom spout, which has no Kafka topic to write to. Each dead letter
//! becomes a file in `worker.storage`, in the format of `envelope`. No file is overwritten, so a
//! message that is rejected again after a crash gets a second file.
//!
//! The connector in `mod.rs` uses this sink unless the spout takes its rejects back, as DRPC does.
//! `ops::dead_letters` reads the files.

use std::sync::Arc;

use crate::api::{Sink, SinkOptions};
use crate::base::{Clock, Result};
use crate::connectors::envelope;
use crate::spi::Rejection;
use crate::stores::Store;
use crate::tuple::Tuple;

/// Writes each dead letter as a file of one line.
pub(super) struct StoredDeadLetters {
    pub store: Arc<dyn Store>,
    pub folder: String,
    pub clock: Clock,
}

impl Sink<Rejection> for StoredDeadLetters {
    fn options(&self) -> SinkOptions {
        SinkOptions::default().concurrency(32).own_deadlines().own_server_watch()
    }

    async fn write(&self, dead_letter: Tuple<'_, Rejection>) -> Result<()> {
        // A queue's offsets are reused after a crash, so the name also needs the time and a
        // counter.
        let time = self.clock.now_ms();
        let partition = dead_letter.partition();
        let offset = dead_letter.message().offset();
        let name = format!("{time}-{partition}-{offset}-{}", dead_letter.component);
        let line = bytes::Bytes::from(envelope::of_dead_letter(dead_letter) + "\n");
        let path = |copy| format!("{}/{name}-{copy}.jsonl", self.folder);
        let mut copy = 0u32;
        while !self.store.create(&path(copy), line.clone()).await? {
            copy += 1;
        }
        Ok(())
    }
}

/// Returns the folder of a spout's dead letters, relative to `worker.storage`.
pub(crate) fn folder(topology: &str, spout: &str) -> String {
    format!("{topology}/{spout}/dead-letters")
}
