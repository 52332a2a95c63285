//! Answers tap queries, for `topology tap` and the page: turns the batches that
//! `engine::observe::tap` captures into filtered JSON samples, without the values that `[shape]`
//! masks or drops. The filter sees only what a sample may show.
//!
//! A tap is a subscription to copies of one stream's batches. `InProcessWorker` calls the sampler
//! on a blocking thread, after `api` has checked access. A tap on a live stream uses at most about
//! 2% of one core.
//!
//! With `local --ui`, queries are answered from the first records of each stream instead of live
//! ones.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::http::StatusCode;
use serde::Serialize;
use serde_json::value::RawValue;
use tokio::sync::Semaphore;

use super::query::{ApiError, ApiQuery};
use crate::base::Result;
use crate::bolts::Condition;
use crate::engine::observe::tap::{StreamId, Tap, Taps};
use crate::records::fields::FieldRules;
use crate::records::json::JsonField;
use crate::topology::{TapSerializers, Topology};
use crate::tuple::batch::{Batch, Item};
use crate::tuple::{Message, Tuple};

/// The upper limit of the `wait_ms` parameter.
pub(super) const MAX_WAIT: Duration = Duration::from_secs(5);
/// A tap sleeps for `ROUND`, then works for at most `WORK_PER_ROUND`, and repeats.
const ROUND: Duration = Duration::from_millis(100);
const WORK_PER_ROUND: Duration = Duration::from_millis(2);
const MAX_TAPS: usize = 4;
const MAX_SAMPLES: usize = 1000;
const MAX_RECORD_BYTES: usize = 64 << 10;
const MAX_RESPONSE_BYTES: usize = 4 << 20;

/// Samples the streams of this process's worker.
pub(super) struct TapSampler {
    /// Each component's name and output streams, indexed by `NodeId`. A sink's stream is its input.
    components: Vec<(String, Vec<StreamId>)>,
    /// Converts typed records to JSON.
    tap_serializers: TapSerializers,
    /// The rules that mask or drop fields.
    rules: Arc<FieldRules>,
    /// Each node together with all nodes upstream of it, indexed by `NodeId`.
    upstream: Vec<BTreeSet<usize>>,
    taps: Arc<Taps>,
    /// Limits how many taps are open at once.
    tap_permits: Semaphore,
    /// In local mode, taps that are opened at the start and keep the first records of every stream.
    retained: Vec<(StreamId, Tap)>,
}

/// One sampled record.
#[derive(Serialize)]
pub(super) struct TapSample {
    topic: String,
    partition: i32,
    offset: i64,
    key: Option<String>,
    /// The record's JSON, as a string so that JavaScript does not round its numbers.
    record: String,
    /// Why `record` is not the whole record, if it is not.
    #[serde(skip_serializing_if = "Option::is_none")]
    note: Option<String>,
}

impl TapSampler {
    pub fn new(topology: &Topology, taps: Arc<Taps>) -> Self {
        let components = topology.nodes.iter().enumerate().map(|(id, node)| {
            let outputs = node.outputs.iter().map(|outlet| (id, outlet.port));
            (node.name.to_string(), outputs.collect())
        });
        let tap_serializers = topology.tap_serializers.clone();
        let tap_permits = Semaphore::new(MAX_TAPS);
        Self {
            components: components.collect(),
            tap_serializers,
            rules: topology.rules.clone(),
            upstream: topology.nodes.iter().map(|node| node.upstream.clone()).collect(),
            taps,
            tap_permits,
            retained: Vec::new(),
        }
    }

    /// Keeps the first records of every stream, so that they can be sampled after the run has
    /// ended.
    pub fn keeping_first(self) -> Self {
        let streams = self.components.iter().flat_map(|(_, streams)| streams);
        Self { retained: streams.map(|&stream| (stream, self.taps.open(stream))).collect(), ..self }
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

    /// Blocks until there are `limit` samples or `wait_ms` has passed. Also returns the filter's
    /// error, if the filter failed on every record.
    pub fn sample(&self, query: &ApiQuery) -> Result<(Vec<TapSample>, Option<String>), ApiError> {
        let stream = self.stream(query)?;
        let limit = query.number("limit")?.unwrap_or(20).min(MAX_SAMPLES);
        let wait = Duration::from_millis(query.number("wait_ms")?.unwrap_or(2000)).min(MAX_WAIT);
        let filter = query
            .text("filter")
            .map(|text| Condition::compile("filter", text, &self.rules))
            .transpose();
        let filter = filter.map_err(|why| ApiError::bad_request(format!("the filter {why}")))?;
        let busy =
            |_| ApiError::new(StatusCode::TOO_MANY_REQUESTS, "other taps are open; try again soon");
        let _permit = self.tap_permits.try_acquire().map_err(busy)?;
        let mut samples = Vec::new();
        let mut bytes = 0;
        let mut failure = None;
        let mut any_evaluated = false;
        // Samples `batches` for at most `budget`, and returns whether the response is full.
        let mut collect = |batches: Vec<Batch>, budget: Duration| {
            let began = Instant::now();
            let tuples =
                batches.iter().flat_map(|batch| batch.items.iter().map(move |&item| (batch, item)));
            for (batch, item) in tuples {
                if samples.len() == limit || bytes > MAX_RESPONSE_BYTES || began.elapsed() > budget
                {
                    break;
                }
                match self.to_sample(stream, batch, item, filter.as_ref()) {
                    Ok(sample) => {
                        any_evaluated = true;
                        if let Some(sample) = sample {
                            bytes += sample.record.len();
                            samples.push(sample);
                        }
                    }
                    Err(error) => failure = Some(error),
                }
            }
            samples.len() == limit || bytes > MAX_RESPONSE_BYTES
        };
        if let Some((_, retained)) =
            self.retained.iter().find(|(retained_stream, _)| *retained_stream == stream)
        {
            collect(retained.peek(), wait);
        } else {
            let tap = self.taps.open(stream);
            let began = Instant::now();
            loop {
                std::thread::sleep(ROUND);
                if collect(tap.take(), WORK_PER_ROUND) || began.elapsed() >= wait {
                    break;
                }
            }
        }
        Ok((samples, failure.filter(|_| !any_evaluated).map(|error| error.to_string())))
    }

    /// Converts one tuple to a sample. Returns `None` if the filter excludes the tuple.
    fn to_sample(
        &self,
        (node, _): StreamId,
        batch: &Batch,
        item: Item,
        filter: Option<&Condition>,
    ) -> Result<Option<TapSample>> {
        let tuple = Tuple::new(&(), &batch.block, item.root);
        let payload = self.rules.shown_payload(tuple.topic(), &tuple.message().to_owned());
        let message = || as_json(payload.value.as_deref().unwrap_or_default());
        let fall_back_to_message =
            |why: &str| (message(), Some(format!("this is the source message, since {why}")));
        let (mut record, mut note) = match self.tap_serializers.show(batch, item) {
            Some(Ok(record)) if self.rules.is_downstream_of_shape(&self.upstream[node]) => {
                (record, None)
            }
            Some(Ok(record)) => (self.rules.shown_record(&record), None),
            Some(Err(error)) => fall_back_to_message(&error.to_string()),
            None if batch.records.is::<Vec<Message>>() => (message(), None),
            None => fall_back_to_message("the stream is not `.tappable()`"),
        };
        if let Some(filter) = filter {
            let raw = RawValue::from_string(record.clone())?;
            if !filter.passes(Tuple::new(&raw, &batch.block, item.root))? {
                return Ok(None);
            }
        }
        if record.len() > MAX_RECORD_BYTES {
            note =
                Some(format!("this is the start of the record's {} bytes, as text", record.len()));
            record =
                serde_json::Value::from(&record[..record.floor_char_boundary(MAX_RECORD_BYTES)])
                    .to_string();
        }
        Ok(Some(TapSample {
            topic: tuple.topic().to_owned(),
            partition: tuple.partition(),
            offset: tuple.message().offset(),
            key: payload.key,
            record,
            note,
        }))
    }
}

/// Returns `value` if it is valid JSON, and otherwise `value` as a JSON string.
fn as_json(value: &str) -> String {
    JsonField::parse(value.as_bytes())
        .map_or_else(|| serde_json::Value::from(value).to_string(), |json| json.0.to_owned())
}
