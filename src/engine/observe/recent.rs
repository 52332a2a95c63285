//! A worker's recently published output, and the history of its rate and lag. They are kept in memory
//! whether or not the UI is open, so that it can show what happened earlier.
//!
//! The topic coordinators add the outputs through `WorkerProgress`. `sampler` adds the points of the
//! history, but only in a worker with `WorkerOptions::is_watched`.

use std::collections::VecDeque;

use parking_lot::Mutex;
use serde::Serialize;

use super::status::time_text;
use crate::spi::two_phase::PublishedOutput;

/// The number of outputs that are remembered.
const MAX_OUTPUTS: usize = 100;
/// The number of points that are remembered, which covers an hour.
const MAX_POINTS: usize = 1800;

/// The latest outputs and points, oldest first.
#[derive(Default)]
pub(crate) struct RecentActivity {
    outputs: Mutex<VecDeque<RecentOutput>>,
    points: Mutex<VecDeque<HistoryPoint>>,
}

/// One unit of output that a two-phase sink has published, as the UI lists it.
#[derive(Clone, Serialize)]
pub(crate) struct RecentOutput {
    at: String,
    sink: String,
    topic: String,
    /// The output's name below its sink's URL.
    #[serde(rename = "file")]
    name: String,
    /// The name that callers get if they may not see records.
    #[serde(rename = "public_file")]
    public_name: String,
    bytes: u64,
    records: u64,
}

/// The worker's rate and lag at one moment.
#[derive(Clone, Copy, Serialize)]
pub(crate) struct HistoryPoint {
    pub(crate) time_ms: i64,
    pub(crate) records_per_second: f64,
    /// `None` while the lag is unknown.
    pub(crate) lag_seconds: Option<f64>,
}

/// Appends to a list, and drops its oldest item if it has `max_len` items already.
fn push_bounded<T>(list: &Mutex<VecDeque<T>>, max_len: usize, new: T) {
    let mut list = list.lock();
    if list.len() == max_len {
        list.pop_front();
    }
    list.push_back(new);
}

impl RecentActivity {
    pub(crate) fn note_output(&self, time_ms: i64, topic: &str, output: &PublishedOutput) {
        let recent = RecentOutput {
            at: time_text(time_ms),
            sink: output.sink.clone(),
            topic: topic.to_owned(),
            name: output.name.clone(),
            public_name: output.public_name.clone(),
            bytes: output.bytes,
            records: output.records,
        };
        push_bounded(&self.outputs, MAX_OUTPUTS, recent);
    }

    pub(crate) fn note_point(&self, point: HistoryPoint) {
        push_bounded(&self.points, MAX_POINTS, point);
    }

    pub fn outputs(&self) -> Vec<RecentOutput> {
        self.outputs.lock().iter().cloned().collect()
    }

    pub fn points_after(&self, time_ms: i64) -> Vec<HistoryPoint> {
        self.points.lock().iter().filter(|point| point.time_ms > time_ms).copied().collect()
    }
}
