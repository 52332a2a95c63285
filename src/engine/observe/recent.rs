//! What a worker remembers for someone who looks only once there is trouble.

use super::status::time_text;
use std::collections::VecDeque;

use parking_lot::Mutex;
use serde::Serialize;

use crate::spi::two_phase::PublishedOutput;

const FILES: usize = 100;
/// An hour of them.
const POINTS: usize = 1800;

#[derive(Default)]
pub(crate) struct Recent {
    files: Mutex<VecDeque<PublishedFile>>,
    points: Mutex<VecDeque<Point>>,
}

#[derive(Clone, Serialize)]
pub(crate) struct PublishedFile {
    at: String,
    sink: String,
    topic: String,
    /// Below its sink's URL.
    file: String,
    bytes: u64,
    records: u64,
}

#[derive(Clone, Copy, Serialize)]
pub(crate) struct Point {
    pub(crate) time_ms: i64,
    pub(crate) records_per_second: f64,
    pub(crate) lag_seconds: f64,
}

fn keep<T>(list: &Mutex<VecDeque<T>>, most: usize, new: T) {
    let mut list = list.lock();
    if list.len() == most {
        list.pop_front();
    }
    list.push_back(new);
}

impl Recent {
    pub(crate) fn note_file(&self, time_ms: i64, topic: &str, file: &PublishedOutput) {
        let file = PublishedFile {
            at: time_text(time_ms),
            sink: file.sink.clone(),
            topic: topic.to_owned(),
            file: file.name.clone(),
            bytes: file.bytes,
            records: file.records,
        };
        keep(&self.files, FILES, file);
    }

    pub(crate) fn note_point(&self, point: Point) {
        keep(&self.points, POINTS, point);
    }

    pub fn files(&self) -> Vec<PublishedFile> {
        self.files.lock().iter().cloned().collect()
    }

    pub fn points_after(&self, time_ms: i64) -> Vec<Point> {
        self.points.lock().iter().filter(|point| point.time_ms > time_ms).copied().collect()
    }
}
