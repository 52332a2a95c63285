use std::sync::Arc;

use crate::api::{Sink, SinkOptions};
use crate::base::{Clock, Result};
use crate::connectors::envelope;
use crate::spi::Rejection;
use crate::stores::Store;
use crate::tuple::Tuple;

/// Writes each dead letter as a file of one line.
pub(super) struct StoredLetters {
    pub store: Arc<dyn Store>,
    pub folder: String,
    pub clock: Clock,
}

impl Sink<Rejection> for StoredLetters {
    fn options(&self) -> SinkOptions {
        SinkOptions::default().concurrency(32).own_deadlines()
    }

    async fn write(&self, letter: Tuple<'_, Rejection>) -> Result<()> {
        // A queue's offsets are used again after a crash, so they alone name no letter.
        let time = self.clock.now_ms();
        let partition = letter.partition();
        let offset = letter.message().offset();
        let name = format!("{time}-{partition}-{offset}-{}", letter.component);
        let line = bytes::Bytes::from(envelope::of_letter(letter) + "\n");
        let path = |copy| format!("{}/{name}-{copy}.jsonl", self.folder);
        let mut copy = 0u32;
        while !self.store.create(&path(copy), line.clone()).await? {
            copy += 1;
        }
        Ok(())
    }
}

pub(crate) fn folder(topology: &str, spout: &str) -> String {
    format!("{topology}/{spout}/dead-letters")
}
