//! Chooses `fetch.max.bytes` for the fetch thread, so that a decompressed fetch fits into memory.
//!
//! Kafka's limit counts compressed bytes. librdkafka decompresses a whole response at once, has no
//! limit of its own, and does not report the compression ratio. So fetches begin small, and grow only
//! while there is a backlog whose samples compress poorly. The size is an estimate and not a hard
//! limit. If the user sets `fetch.max.bytes`, `fetch` does not use this module.

use std::time::{Duration, Instant};

use crate::tuple::message::RawMessage;

/// What librdkafka allocates for a message besides its bytes.
const MESSAGE_OVERHEAD: usize = 300;
const SAMPLE_BYTES: usize = 256 << 10;
const SAMPLE_EVERY: Duration = Duration::from_millis(250);
/// How long a highly compressible sample keeps fetches small, and a backlog keeps them large.
const HOLD_TIME: Duration = Duration::from_secs(30);
/// A backlog is assumed when the bytes fetched in a second reach this multiple of the smallest fetch size.
const FETCHES_OF_A_BACKLOG: usize = 32;

/// The current `fetch.max.bytes`, and the measurements from which it is chosen.
pub(super) struct FetchSize {
    /// The memory budget for prefetched messages, in bytes.
    prefetch: usize,
    bytes: usize,
    sampled_at: Instant,
    /// The highest factor by which a recent sample grows when decompressed.
    growth: usize,
    growth_sampled_at: Instant,
    /// The start of the current one-second window.
    window_start: Instant,
    /// An estimate of the compressed bytes that were fetched in that window.
    window_bytes: usize,
    /// When a backlog was last seen.
    backlog_at: Option<Instant>,
}

impl FetchSize {
    pub fn new(prefetch: usize, now: Instant) -> Self {
        let bytes = smallest(prefetch);
        Self {
            prefetch,
            bytes,
            sampled_at: now,
            growth: 1,
            growth_sampled_at: now,
            window_start: now,
            window_bytes: 0,
            backlog_at: None,
        }
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Measures a run of consecutive messages of one partition. A partition's first run is always
    /// sampled.
    pub fn observe(&mut self, run: &[impl RawMessage], is_first: bool, now: Instant) {
        if is_first || now >= self.sampled_at + SAMPLE_EVERY {
            self.sampled_at = now;
            let growth = growth_of(run);
            if growth >= self.growth || now >= self.growth_sampled_at + HOLD_TIME {
                self.growth = growth;
                self.growth_sampled_at = now;
            }
        }
        if now >= self.window_start + Duration::from_secs(1) {
            self.window_start = now;
            self.window_bytes = 0;
        }
        let size = run.first().map_or(0, |first| first.body()[1].len() + MESSAGE_OVERHEAD);
        self.window_bytes += size * run.len() / self.growth;
        if self.window_bytes >= FETCHES_OF_A_BACKLOG * smallest(self.prefetch) {
            self.backlog_at = Some(now);
        }
    }

    /// Chooses the size again, and returns whether it changed. A change needs a new consumer, so
    /// small changes are skipped.
    pub fn adjust(&mut self, now: Instant) -> bool {
        let smallest = smallest(self.prefetch);
        let wanted = match self.backlog_at.is_some_and(|time| now < time + HOLD_TIME) {
            true => (self.prefetch / 2 / self.growth).clamp(smallest, 16 * smallest),
            false => smallest,
        };
        let is_far = wanted >= 4 * self.bytes || wanted <= self.bytes / 2;
        if is_far {
            self.bytes = wanted;
        }
        is_far
    }
}

/// Returns the smallest fetch size, which is safe for data that compresses a thousandfold. A broker
/// sends at least one whole batch, whatever the size.
fn smallest(prefetch: usize) -> usize {
    (prefetch / 1024).clamp(32 << 10, 4 << 20)
}

/// Estimates how many times larger these messages are in memory than in a zstd-compressed response.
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
