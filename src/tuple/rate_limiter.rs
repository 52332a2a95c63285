//! Slows down a worker's sources, to enforce a rate limit or to let more urgent topics go first.
//!
//! The engine refills the allowance on a timer and chooses which topics may be read. Each partition's
//! [`FeedControl`] consults the limiter before its feed admits messages. A worker has a limiter only
//! if a rate or priorities are set, and the rate applies to that worker alone.

use std::collections::VecDeque;
use std::sync::Weak;
use std::sync::atomic::{AtomicI64, AtomicUsize, Ordering::SeqCst};

use parking_lot::Mutex;

use super::memory::FeedControl;

/// A token bucket and a priority threshold, shared by all feeds of a worker.
pub(crate) struct RateLimiter {
    /// How many more messages may be read. Sources on several threads may take it below zero.
    allowance: AtomicI64,
    /// Topics with a higher rank than this wait. Rank 0 is the most urgent.
    highest_admitted_rank: AtomicUsize,
    /// The feeds to wake when they may read again.
    feeds: Mutex<VecDeque<Weak<FeedControl>>>,
}

impl RateLimiter {
    /// Without `is_limited` the allowance is endless, and only priorities apply.
    pub fn new(is_limited: bool) -> Self {
        Self {
            allowance: if is_limited { 0 } else { i64::MAX }.into(),
            highest_admitted_rank: 0.into(),
            feeds: Mutex::default(),
        }
    }

    pub(crate) fn register(&self, feed: Weak<FeedControl>) {
        let mut feeds = self.feeds.lock();
        feeds.retain(|feed| feed.strong_count() > 0);
        feeds.push_back(feed);
    }

    pub(crate) fn allowance(&self) -> usize {
        self.allowance.load(SeqCst).max(0) as usize
    }

    pub(crate) fn spend(&self, messages: usize) {
        self.allowance.fetch_sub(messages as i64, SeqCst);
    }

    /// Returns whether topics of this rank may be read at present.
    pub(crate) fn admits(&self, rank: usize) -> bool {
        rank <= self.highest_admitted_rank.load(SeqCst)
    }

    /// Adds `messages` to the allowance, which is capped at `max_allowance`.
    pub fn allow(&self, messages: i64, max_allowance: i64) {
        let previous =
            self.allowance.update(SeqCst, SeqCst, |left| (left + messages).min(max_allowance));
        if previous <= 0 {
            self.wake();
        }
    }

    /// Lets topics of this rank or a more urgent one be read, and makes the others wait.
    pub fn admit_up_to(&self, rank: usize) {
        if self.highest_admitted_rank.swap(rank, SeqCst) < rank {
            self.wake();
        }
    }

    /// Wakes all feeds. The first to wake may use the whole allowance, so the order is rotated each
    /// time.
    fn wake(&self) {
        let mut feeds = self.feeds.lock();
        let first = feeds.pop_front();
        feeds.extend(first);
        feeds.iter().filter_map(Weak::upgrade).for_each(|feed| feed.wake_source());
    }
}
