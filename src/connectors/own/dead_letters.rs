use std::sync::Arc;

use crate::component::store::Store;
use crate::component::{Clock, Rejection, Result, Sink, SinkOptions, Tuple};
use crate::connectors::envelope;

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
        let (time, partition, offset) =
            (self.clock.now_ms(), letter.partition(), letter.message().offset());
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
