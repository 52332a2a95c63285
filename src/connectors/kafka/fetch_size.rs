//! Chooses `fetch.max.bytes`, so that a fetch fits into memory once it is decompressed.
//!
//! Kafka's limit counts compressed bytes, and librdkafka decompresses a whole response at once,
//! with no limit of its own. It does not tell how much a response has grown either. So fetches
//! begin small, and grow only while there is a backlog and samples of it compress little.

use std::time::{Duration, Instant};

use crate::tuple::message::RawMessage;

/// What librdkafka allocates for a message besides its bytes.
const MESSAGE_OVERHEAD: usize = 300;
const SAMPLE_BYTES: usize = 256 << 10;
const SAMPLE_EVERY: Duration = Duration::from_millis(250);
/// For so long, a sample that compresses well keeps fetches small, and a backlog keeps them large.
const HOLD_TIME: Duration = Duration::from_secs(30);
/// A backlog is what brings this many fetches' worth of bytes within a second.
const FETCHES_OF_A_BACKLOG: usize = 32;

pub(super) struct FetchSize {
    /// The memory for what is read ahead.
    prefetch: usize,
    bytes: usize,
    sampled_at: Instant,
    /// The highest factor by which a recent sample would grow, and when it was taken.
    growth: (usize, Instant),
    /// When the present second began, and about how many bytes were fetched in it.
    second: (Instant, usize),
    backlog_at: Option<Instant>,
}

impl FetchSize {
    pub fn new(prefetch: usize, now: Instant) -> Self {
        let bytes = smallest(prefetch);
        Self {
            prefetch,
            bytes,
            sampled_at: now,
            growth: (1, now),
            second: (now, 0),
            backlog_at: None,
        }
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Takes note of consecutive messages of one partition. The first of a partition are always sampled.
    pub fn observe(&mut self, run: &[impl RawMessage], is_first: bool, now: Instant) {
        if is_first || now >= self.sampled_at + SAMPLE_EVERY {
            self.sampled_at = now;
            let growth = growth_of(run);
            if growth >= self.growth.0 || now >= self.growth.1 + HOLD_TIME {
                self.growth = (growth, now);
            }
        }
        if now >= self.second.0 + Duration::from_secs(1) {
            self.second = (now, 0);
        }
        let size = run.first().map_or(0, |first| first.body()[1].len() + MESSAGE_OVERHEAD);
        self.second.1 += size * run.len() / self.growth.0;
        if self.second.1 >= FETCHES_OF_A_BACKLOG * smallest(self.prefetch) {
            self.backlog_at = Some(now);
        }
    }

    /// Says whether the size has changed. A change needs a new consumer, so small ones are left out.
    pub fn adjust(&mut self, now: Instant) -> bool {
        let smallest = smallest(self.prefetch);
        let wanted = match self.backlog_at.is_some_and(|time| now < time + HOLD_TIME) {
            true => (self.prefetch / 2 / self.growth.0).clamp(smallest, 16 * smallest),
            false => smallest,
        };
        let is_far = wanted >= 4 * self.bytes || wanted <= self.bytes / 2;
        if is_far {
            self.bytes = wanted;
        }
        is_far
    }
}

/// Enough for data that compresses a thousandfold. A broker sends one whole batch in any case.
fn smallest(prefetch: usize) -> usize {
    (prefetch / 1024).clamp(32 << 10, 4 << 20)
}

/// How many times larger messages like these are in memory than in a response compressed with zstd.
fn growth_of(run: &[impl RawMessage]) -> usize {
    let mut sample = Vec::new();
    let mut count = 0;
    for message in run {
        for part in message.body() {
            sample.extend_from_slice(&part[..part.len().min(SAMPLE_BYTES - sample.len())]);
        }
        count += 1;
        if sample.len() == SAMPLE_BYTES {
            break;
        }
    }
    let compressed = zstd::bulk::compress(&sample, 1).map_or(0, |compressed| compressed.len());
    // Each message has its own offset, which takes about a byte.
    ((sample.len() + count * MESSAGE_OVERHEAD) / (compressed + count).max(1)).max(1)
}

#[test]
fn fetches_grow_only_for_a_backlog_that_compresses_little() {
    use crate::tuple::message::{MessageAtOffset, OwnedMessage};

    let run_of = |byte: fn() -> u8| {
        let message = |offset| {
            let value = Vec::from_iter(std::iter::repeat_with(byte).take(4000));
            MessageAtOffset(
                offset,
                OwnedMessage { value: Some(value.into()), ..Default::default() },
            )
        };
        Vec::from_iter((0..1000).map(message))
    };
    let start = Instant::now();
    let mut size = FetchSize::new(64 << 20, start);
    let mut after = |run: &[MessageAtOffset], seconds| {
        let now = start + Duration::from_secs(seconds);
        size.observe(run, false, now);
        size.adjust(now);
        size.bytes() >> 10
    };
    let noise = run_of(|| fastrand::u8(..));
    assert_eq!(after(&noise[..1], 1), 64);
    assert_eq!(after(&noise, 2), 1024);
    assert_eq!(after(&run_of(|| b'x'), 3), 64);
    assert_eq!(after(&noise, 4), 64);
    assert_eq!(after(&noise, 40), 1024);
    assert_eq!(after(&noise[..1], 80), 64);
}
