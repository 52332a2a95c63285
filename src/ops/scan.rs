//! Reads a range of offsets from one partition without joining the consumer group. `replay`,
//! `sample`, `lead_in` and `dead_letters` all fetch their messages this way. A scan commits
//! nothing, and fails if retention has removed the offset that it is to read.

use std::ops::Range;
use std::sync::Arc;

use crate::base::scheduler::{Mailbox, mailbox};
use crate::base::{Error, Result};
use crate::spi::feed::{Feed, FeedEvent};
use crate::spi::source::Source;
use crate::tuple::batch::Block;
use crate::tuple::memory::{FeedControl, MemoryBudget};

/// A read of one range of offsets. Dropping it stops the fetching.
pub(super) struct PartitionScan {
    /// Limits how far the source fetches ahead, and stops the fetching when it is closed.
    control: Arc<FeedControl>,
    /// The blocks and errors that the source has delivered.
    events: Mailbox<FeedEvent>,
    /// The offsets that have not been returned yet.
    remaining: Range<i64>,
    /// `TOPIC:PARTITION`, for error messages.
    name: String,
}

impl PartitionScan {
    /// Starts fetching. Fetched messages are charged to `budget` until they are dropped.
    pub fn new(
        source: &dyn Source,
        budget: &Arc<MemoryBudget>,
        (topic, partition): (&str, i32),
        range: Range<i64>,
    ) -> Self {
        let control = FeedControl::new(budget, range.start);
        let (sender, events) = mailbox();
        let deliver = Box::new(move |event| sender.send(event));
        source.read(Feed {
            topic: topic.into(),
            partition,
            control: control.clone(),
            until: range.end,
            write_clock: Default::default(),
            origin_decoder: None,
            tombstone_test: None,
            deliver,
        });
        Self { control, events, remaining: range, name: format!("{topic}:{partition}") }
    }

    /// Returns the next block of messages, or `None` at the end of the range. Waits for as long as
    /// the source is unavailable.
    pub async fn next(&mut self) -> Result<Option<Block>> {
        if self.remaining.is_empty() {
            return Ok(None);
        }
        match self.events.next().await {
            FeedEvent::Block(block) => {
                self.remaining.start = block.end;
                Ok(Some(block))
            }
            FeedEvent::Ended(_) | FeedEvent::OutOfRange => Err(Error::fatal(format!(
                "offset {} is not in {}: retention has removed it, or it is past the end",
                self.remaining.start, self.name
            ))),
            FeedEvent::Broken(error) => Err(error.context(&self.name)),
        }
    }
}

impl Drop for PartitionScan {
    fn drop(&mut self) {
        self.control.close();
    }
}
