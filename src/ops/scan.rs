//! Reading a range of one partition, outside any group.

use std::ops::Range;
use std::sync::Arc;

use crate::base::scheduler::{Mailbox, mailbox};
use crate::base::{Error, Result};
use crate::spi::feed::{Feed, FeedEvent};
use crate::spi::source::Source;
use crate::tuple::batch::Block;
use crate::tuple::memory::{FeedControl, MemoryBudget};

pub(super) struct PartitionScan {
    gate: Arc<FeedControl>,
    readings: Mailbox<FeedEvent>,
    /// The offsets that are still to come.
    rest: Range<i64>,
    name: String,
}

impl PartitionScan {
    pub fn new(
        source: &dyn Source,
        budget: &Arc<MemoryBudget>,
        (topic, partition): (&str, i32),
        range: Range<i64>,
    ) -> Self {
        let gate = FeedControl::new(budget, range.start);
        let (sender, readings) = mailbox();
        let deliver = Box::new(move |reading| sender.send(reading));
        source.read(Feed {
            topic: topic.into(),
            partition,
            control: gate.clone(),
            until: range.end,
            write_clock: Default::default(),
            origin_decoder: None,
            deliver,
        });
        Self { gate, readings, rest: range, name: format!("{topic}:{partition}") }
    }

    /// It waits out an outage.
    pub async fn next(&mut self) -> Result<Option<Block>> {
        if self.rest.is_empty() {
            return Ok(None);
        }
        match self.readings.next().await {
            FeedEvent::Block(block) => {
                self.rest.start = block.end;
                Ok(Some(block))
            }
            FeedEvent::Ended(_) | FeedEvent::OutOfRange => Err(Error::fatal(format!(
                "offset {} is not in {}, or no longer",
                self.rest.start, self.name
            ))),
            FeedEvent::Broken(error) => Err(error.context(&self.name)),
        }
    }
}

impl Drop for PartitionScan {
    fn drop(&mut self) {
        self.gate.close();
    }
}
