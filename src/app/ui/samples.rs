//! Answers tap queries, for `topology tap` and the page: searches the batches that
//! `engine::observe::tap` remembers for the records that a query asks for. `sample_format` turns
//! each tuple into a sample.
//!
//! A query keeps no state in the worker. Its response has a *cursor*, and a query that brings the
//! cursor back goes on with the next tuple, so a caller that polls sees no gaps and no repeats.
//!
//! `InProcessWorker` calls the sampler on a blocking thread, after `api` has checked access. While
//! a query listens for new records, it uses at most about 2% of one core.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::http::StatusCode;
use serde::Serialize;
use tokio::sync::Semaphore;

use super::query::{ApiError, ApiQuery};
use super::sample_format::{SampleFormat, TapSample};
use crate::base::Error;
use crate::base::cancellation::Cancellation;
use crate::bolts::Condition;
use crate::engine::observe::tap::{RecentBatch, StreamId, Tap, Taps};
use crate::topology::Topology;
use crate::tracking::NodeId;

/// The upper limit of the `wait_ms` parameter.
pub(super) const MAX_WAIT: Duration = Duration::from_secs(5);
/// The longest that the search of the recent records may take.
const MAX_RECENT_SEARCH: Duration = Duration::from_secs(3);
/// A query that listens sleeps for `ROUND`, then works for at most `WORK_PER_ROUND`, and repeats.
const ROUND: Duration = Duration::from_millis(100);
const WORK_PER_ROUND: Duration = Duration::from_millis(2);
const MAX_TAPS: usize = 4;
const MAX_SAMPLES: usize = 1000;
const MAX_RESPONSE_BYTES: usize = 4 << 20;

/// Samples the streams of this process's worker.
pub(super) struct TapSampler {
    /// Each component's name and output streams, indexed by `NodeId`. A sink's stream is its input.
    components: Vec<(String, Vec<StreamId>)>,
    format: SampleFormat,
    taps: Arc<Taps>,
    /// Limits how many queries are answered at once.
    tap_permits: Semaphore,
    /// Begins this process's cursors, and tells them from those of other workers and earlier runs.
    cursor_prefix: String,
    /// In local mode, a tap on every stream, so that even a very large last batch is remembered.
    local_taps: Vec<Tap>,
}

/// One worker's response to a tap query.
#[derive(Serialize)]
pub(super) struct TapResponse {
    /// Oldest first.
    items: VecDeque<TapSample>,
    /// What the next query passes in `after`.
    cursor: String,
    /// How many records the query has looked at.
    examined: u64,
    /// How many new records went by that the query has not looked at.
    skipped: u64,
    /// The filter's error, if the filter failed on every record.
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
}

impl TapSampler {
    /// Makes `taps` remember recent batches from here on.
    pub fn new(topology: &Topology, taps: Arc<Taps>) -> Self {
        taps.watch(topology);
        let components = topology.nodes.iter().enumerate().map(|(id, node)| {
            let outputs = node.outputs.iter().map(|outlet| (id, outlet.port));
            (node.name.to_string(), outputs.collect())
        });
        Self {
            components: components.collect(),
            format: SampleFormat::of(topology),
            taps,
            tap_permits: Semaphore::new(MAX_TAPS),
            cursor_prefix: format!("{:08x}-", fastrand::u32(..)),
            local_taps: Vec::new(),
        }
    }

    /// Answers every query from the recent records, since a local run has usually ended before
    /// anyone asks.
    pub fn for_local_run(self) -> Self {
        let streams = self.components.iter().flat_map(|(_, streams)| streams);
        let local_taps = streams.filter_map(|&stream| self.taps.open(stream)).collect();
        Self { local_taps, ..self }
    }

    /// Finds the stream that the `component` and `output` parameters name.
    fn stream(&self, query: &ApiQuery) -> Result<StreamId, ApiError> {
        let wanted = query.text("component").unwrap_or_default();
        let output = query.text("output").unwrap_or_default();
        let Some((_, streams)) = self.components.iter().find(|(name, ..)| name == wanted) else {
            let known =
                Vec::from_iter(self.components.iter().map(|(name, ..)| format!("`{name}`")))
                    .join(", ");
            return Err(ApiError::bad_request(format!(
                "the topology has no component `{wanted}`; it has {known}"
            )));
        };
        let found = streams.iter().find(|(_, port)| port.name == output);
        found
            .copied()
            .ok_or_else(|| ApiError::bad_request(format!("`{wanted}` has no output `{output}`")))
    }

    /// Returns the tuple number in this process's cursor. The `after` parameter lists the cursors
    /// of all workers, so that a relay can send the same query to each.
    fn own_cursor(&self, query: &ApiQuery) -> Option<u64> {
        let mut cursors = query.text("after")?.split(',');
        cursors.find_map(|cursor| cursor.strip_prefix(&self.cursor_prefix)?.parse().ok())
    }

    /// Blocks until there are `limit` samples or `wait_ms` has passed.
    pub fn sample(&self, query: &ApiQuery) -> Result<TapResponse, ApiError> {
        let began = Instant::now();
        let stream = self.stream(query)?;
        let limit = query.number("limit")?.unwrap_or(20).min(MAX_SAMPLES);
        let wait = Duration::from_millis(query.number("wait_ms")?.unwrap_or(2000)).min(MAX_WAIT);
        let filter = query.text("filter").map(|text| self.format.compile_filter(text));
        let filter =
            filter.transpose().map_err(|why| ApiError::bad_request(format!("the filter {why}")))?;
        let busy =
            |_| ApiError::new(StatusCode::TOO_MANY_REQUESTS, "other taps are open; try again soon");
        let _permit = self.tap_permits.try_acquire().map_err(busy)?;
        let tap = self.taps.open(stream);
        let tap = tap.ok_or_else(|| ApiError::unavailable("the stream is not watched"))?;

        let cursor = self.own_cursor(query);
        let end = tap.end();
        let mut search = SampleSearch {
            format: &self.format,
            node: stream.0,
            filter,
            limit,
            next: cursor.map_or(end, |cursor| cursor.min(end)),
            found: Findings::default(),
        };
        let is_local = !self.local_taps.is_empty();
        if cursor.is_none() && (is_local || query.text("recent") == Some("yes")) {
            search.search_recent(&tap, &query.cancellation);
        }
        let mut is_done = cursor.is_none() && is_local;
        while !is_done && !search.is_full() {
            std::thread::sleep(ROUND);
            search.search_new(&tap);
            is_done = began.elapsed() >= wait || query.cancellation.is_cancelled();
        }

        let Findings { samples, examined, skipped, failure, has_evaluated, .. } = search.found;
        Ok(TapResponse {
            items: samples,
            cursor: format!("{}{}", self.cursor_prefix, search.next),
            examined,
            skipped,
            error: failure.filter(|_| !has_evaluated).map(|error| error.to_string()),
        })
    }
}

/// The work on one query. Of the records that match, it keeps the latest `limit`.
struct SampleSearch<'a> {
    format: &'a SampleFormat,
    node: NodeId,
    filter: Option<Condition>,
    limit: usize,
    /// The number of the first tuple that counts as new, and has not been examined or skipped.
    next: u64,
    found: Findings,
}

/// What a [`SampleSearch`] has found so far.
#[derive(Default)]
struct Findings {
    /// Oldest first.
    samples: VecDeque<TapSample>,
    /// The size of the samples' records.
    bytes: usize,
    examined: u64,
    skipped: u64,
    /// The filter's latest error.
    failure: Option<Error>,
    /// Whether the filter has worked on any record.
    has_evaluated: bool,
}

impl SampleSearch<'_> {
    fn is_full(&self) -> bool {
        self.found.samples.len() >= self.limit || self.found.bytes > MAX_RESPONSE_BYTES
    }

    /// Searches the tuples before `next`, from the latest backwards.
    fn search_recent(&mut self, tap: &Tap, cancellation: &Cancellation) {
        let began = Instant::now();
        for recent in tap.batches_from(0).iter().rev() {
            for number in (recent.numbers.start..recent.numbers.end.min(self.next)).rev() {
                if self.is_full()
                    || began.elapsed() > MAX_RECENT_SEARCH
                    || cancellation.is_cancelled()
                {
                    return;
                }
                if let Some(sample) = self.examine(recent, number) {
                    self.found.samples.push_front(sample);
                }
            }
        }
    }

    /// Searches the tuples from `next` on, for one round. Those for which the round has no time are
    /// left to later rounds, and are skipped only if the stream's memory forgets them first.
    fn search_new(&mut self, tap: &Tap) {
        let began = Instant::now();
        if self.filter.is_none() {
            self.skip_to(tap.end().saturating_sub(self.limit as u64));
        }
        for recent in tap.batches_from(self.next) {
            self.skip_to(recent.numbers.start);
            while self.next < recent.numbers.end {
                if let Some(sample) = self.examine(&recent, self.next) {
                    self.add_latest(sample);
                }
                self.next += 1;
                if began.elapsed() > WORK_PER_ROUND || self.found.bytes > MAX_RESPONSE_BYTES {
                    return;
                }
            }
        }
    }

    fn skip_to(&mut self, number: u64) {
        self.found.skipped += number.saturating_sub(self.next);
        self.next = self.next.max(number);
    }

    /// Adds a sample, in place of the oldest one if there are `limit` already.
    fn add_latest(&mut self, sample: TapSample) {
        self.found.samples.push_back(sample);
        if self.found.samples.len() > self.limit
            && let Some(oldest) = self.found.samples.pop_front()
        {
            self.found.bytes -= oldest.record_bytes();
        }
    }

    /// Returns the sample of the tuple `number` if it matches the filter, and counts its bytes.
    fn examine(&mut self, recent: &RecentBatch, number: u64) -> Option<TapSample> {
        let item = recent.batch.items[(number - recent.numbers.start) as usize];
        self.found.examined += 1;
        match self.format.to_sample(self.node, recent, item, self.filter.as_ref()) {
            Ok(sample) => {
                self.found.has_evaluated = true;
                self.found.bytes += sample.as_ref().map_or(0, TapSample::record_bytes);
                sample
            }
            Err(error) => {
                self.found.failure = Some(error);
                None
            }
        }
    }
}
