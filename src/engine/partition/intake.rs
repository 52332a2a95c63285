//! How far a partition task has read, and how it drains.
//!
//! The partition task owns one `Intake`. A task drains when its input ends, its partition is revoked
//! or its worker stops: it finishes what is in flight, and then tells the coordinator. At the end of
//! the input, each bolt with ticks first gets a last tick, unless the bolt is manual or the task has
//! admitted nothing.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use super::timers::Ticker;
use crate::tracking::{NodeId, Position};
use crate::tuple::batch::Block;
use crate::tuple::memory::FeedControl;

/// The reading side of one partition task.
pub(super) struct Intake {
    /// Controls the source's reading of this partition. Set when the task is opened.
    feed: Option<Arc<FeedControl>>,
    /// The offset at which the input ends.
    until: i64,
    /// The offset after the last admitted block.
    next_offset: i64,
    /// The write timestamp of the last admitted record.
    last_write_timestamp: i64,
    phase: IntakePhase,
}

#[derive(Clone, Copy, PartialEq)]
enum IntakePhase {
    Reading,
    /// Draining with last ticks. The ticker at this index gets the next.
    SendingLastTicks(usize),
    /// Draining without last ticks.
    Draining,
    Drained,
}

/// What a draining task does next, once nothing is in flight.
#[derive(Debug, PartialEq)]
pub(super) enum DrainStep {
    /// Sends this bolt its last tick.
    LastTick(NodeId),
    /// Tells the coordinator that the task is drained.
    Finish,
}

impl Intake {
    pub fn new(position: Position) -> Self {
        Self {
            feed: None,
            until: i64::MAX,
            next_offset: position.offset,
            last_write_timestamp: position.checkpoint.write_timestamp,
            phase: IntakePhase::Reading,
        }
    }

    /// Begins to read through `feed`, up to the offset `until`.
    pub fn start(&mut self, feed: Arc<FeedControl>, until: i64) {
        self.feed = Some(feed);
        self.until = until;
        if self.next_offset >= until {
            self.drain();
        }
    }

    /// Moves past a block of messages, and begins to drain if the block reaches the end of the input.
    pub fn note_admitted(&mut self, block: &Block) {
        self.next_offset = block.end;
        if let Some(last) = block.messages.last() {
            self.last_write_timestamp = last.write_timestamp();
        }
        // `has_read` is true, since the task has just read this block.
        self.end_at(self.until, true);
    }

    /// Sets the offset at which the input ends, and calls `end` if the task has read that far.
    /// `has_read` is whether the task has admitted any message or tick.
    pub fn end_at(&mut self, until: i64, has_read: bool) {
        self.until = until;
        if self.next_offset >= until {
            if let Some(feed) = &self.feed {
                feed.close();
            }
            self.end(has_read);
        }
    }

    /// Begins to drain at the end of the input. Bolts get last ticks only if the task `has_read`.
    pub fn end(&mut self, has_read: bool) {
        if has_read && self.is_reading() {
            self.phase = IntakePhase::SendingLastTicks(0);
        } else {
            self.drain();
        }
    }

    /// Begins to drain without last ticks, unless the task is draining already.
    pub fn drain(&mut self) {
        if self.is_reading() {
            self.phase = IntakePhase::Draining;
        }
    }

    /// Returns the next step of draining. Call this only while nothing is in flight: last ticks go
    /// one at a time, so that each bolt has all that the bolts before it emitted.
    pub fn next_drain_step(&mut self, tickers: &[Ticker]) -> Option<DrainStep> {
        match self.phase {
            IntakePhase::Reading | IntakePhase::Drained => None,
            IntakePhase::SendingLastTicks(index) if index < tickers.len() => {
                self.phase = IntakePhase::SendingLastTicks(index + 1);
                Some(DrainStep::LastTick(tickers[index].node))
            }
            IntakePhase::SendingLastTicks(_) | IntakePhase::Draining => {
                self.phase = IntakePhase::Drained;
                Some(DrainStep::Finish)
            }
        }
    }

    pub fn is_reading(&self) -> bool {
        matches!(self.phase, IntakePhase::Reading)
    }

    /// Returns whether the partition is paused because it has used up its memory.
    pub fn is_paused(&self) -> bool {
        self.feed.as_ref().is_some_and(|feed| feed.is_full())
    }

    pub fn next_offset(&self) -> i64 {
        self.next_offset
    }

    pub fn last_write_timestamp(&self) -> i64 {
        self.last_write_timestamp
    }

    /// Lets the source know that all records before `offset` are settled.
    pub fn note_settled(&self, offset: i64) {
        if let Some(feed) = &self.feed {
            feed.settled.store(offset, Relaxed);
        }
    }

    pub fn feed(&self) -> Weak<FeedControl> {
        self.feed.as_ref().map(Arc::downgrade).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::tracking::fixtures::block;
    use crate::tuple::memory::MemoryBudget;

    fn reading_until(until: i64) -> Intake {
        let mut intake = Intake::new(Position::at(0));
        intake.start(FeedControl::new(&MemoryBudget::new(1 << 20), 0), until);
        intake
    }

    fn drain_steps(intake: &mut Intake) -> Vec<DrainStep> {
        let tickers = [1, 2].map(|node| Ticker::new(node, Duration::MAX, 0, Duration::ZERO));
        std::iter::from_fn(|| intake.next_drain_step(&tickers)).collect()
    }

    #[test]
    fn each_bolt_gets_a_last_tick_at_the_end_of_the_input() {
        let mut intake = reading_until(4);
        intake.note_admitted(&block(0..2));
        assert_eq!(drain_steps(&mut intake), []);

        intake.note_admitted(&block(2..4));
        let expected = [DrainStep::LastTick(1), DrainStep::LastTick(2), DrainStep::Finish];
        assert_eq!(drain_steps(&mut intake), expected);
    }

    #[test]
    fn a_revoked_or_empty_partition_drains_without_last_ticks() {
        let mut revoked = reading_until(4);
        revoked.drain();
        revoked.note_admitted(&block(0..4));
        assert_eq!(drain_steps(&mut revoked), [DrainStep::Finish]);
        assert_eq!(drain_steps(&mut reading_until(0)), [DrainStep::Finish]);
    }
}
