//! A worker's recently published files, and the history of its rate and lag. The worker keeps them
//! all the time, so that the UI can show what happened before it was opened.

use std::collections::VecDeque;

use parking_lot::Mutex;
use serde::Serialize;

use super::status::time_text;
use crate::spi::two_phase::PublishedOutput;

/// The number of files that are remembered.
const MAX_FILES: usize = 100;
/// The number of points that are remembered, which covers an hour.
const MAX_POINTS: usize = 1800;

/// The latest files and points, oldest first.
#[derive(Default)]
pub(crate) struct RecentActivity {
    files: Mutex<VecDeque<PublishedFile>>,
    points: Mutex<VecDeque<HistoryPoint>>,
}

/// A published file, as the UI lists it.
#[derive(Clone, Serialize)]
pub(crate) struct PublishedFile {
    at: String,
    sink: String,
    topic: String,
    /// The file's path, relative to its sink's URL.
    file: String,
    bytes: u64,
    records: u64,
}

/// The worker's rate and lag at one moment.
#[derive(Clone, Copy, Serialize)]
pub(crate) struct HistoryPoint {
    pub(crate) time_ms: i64,
    pub(crate) records_per_second: f64,
    pub(crate) lag_seconds: f64,
}

/// Appends to a list, and drops its oldest item if it has `most` items already.
fn push_bounded<T>(list: &Mutex<VecDeque<T>>, most: usize, new: T) {
    let mut list = list.lock();
    if list.len() == most {
        list.pop_front();
    }
    list.push_back(new);
}

impl RecentActivity {
    pub(crate) fn note_file(&self, time_ms: i64, topic: &str, file: &PublishedOutput) {
        let file = PublishedFile {
            at: time_text(time_ms),
            sink: file.sink.clone(),
            topic: topic.to_owned(),
            file: file.name.clone(),
            bytes: file.bytes,
            records: file.records,
        };
        push_bounded(&self.files, MAX_FILES, file);
    }

    pub(crate) fn note_point(&self, point: HistoryPoint) {
        push_bounded(&self.points, MAX_POINTS, point);
    }

    pub fn files(&self) -> Vec<PublishedFile> {
        self.files.lock().iter().cloned().collect()
    }

    pub fn points_after(&self, time_ms: i64) -> Vec<HistoryPoint> {
        self.points.lock().iter().filter(|point| point.time_ms > time_ms).copied().collect()
    }
}
