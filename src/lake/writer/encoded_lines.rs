//! The encoded form of a batch of records, between a file sink's encoder and its files.
//!
//! The sink's operator fills one [`EncodedLines`] for each batch. The engine buffers it until its
//! messages are settled, which means that no retry can change their output, and the transaction then
//! appends the lines to files. A "line" is a line of JSON, or for Parquet and Avro files one
//! Avro-encoded row.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use crate::base::Result;
use crate::lake::encoders::format::RowSchema;
use crate::lake::encoders::rows::inferred::RowShape;
use crate::tuple::Tuple;
use crate::tuple::batch::Batch;

/// Encodes a record at a time when it can still be retried or rejected.
pub(crate) trait Encode<T>: Send + 'static {
    /// Appends the record's line with its line break, or its row, and returns where it goes.
    fn encode(&mut self, tuple: Tuple<'_, T>, line: &mut Vec<u8>) -> Result<LinePlacement<'_>>;
}

/// Where one line goes.
pub(crate) struct LinePlacement<'a> {
    pub folder: &'a str,
    /// The schema of a row. A line of JSON has none.
    pub schema: Option<&'a RowSchema>,
    /// The time that chose the folder, or the record time if folders do not go by time.
    pub time_ms: i64,
    /// Whether the folder gets a `_SUCCESS`.
    pub is_marked: bool,
}

/// The folder and the schema that a run of consecutive lines share.
pub(crate) struct LineTarget {
    pub folder: Box<str>,
    pub schema: Option<RowSchema>,
    /// The lowest and the highest time of the lines.
    pub times: (i64, i64),
}

impl LineTarget {
    /// Whether the lines are rows of JSON text.
    pub fn has_inferred_columns(&self) -> bool {
        self.schema.as_ref().is_some_and(|schema| schema.is::<RowShape>())
    }
}

/// The lines of one batch, in one buffer.
#[derive(Default)]
pub(crate) struct EncodedLines {
    targets: Vec<LineTarget>,
    text: Vec<u8>,
    /// For each line, its index in `targets` and its range in `text`.
    places: Vec<(usize, Range<usize>)>,
    /// The time of each line. Empty unless the sink marks its folders with `_SUCCESS`.
    times_ms: Vec<i64>,
}

/// Lends the text of shared lines to a [`Bytes`], so that it is uploaded without a copy.
struct SharedText(Arc<EncodedLines>);

impl AsRef<[u8]> for SharedText {
    fn as_ref(&self) -> &[u8] {
        &self.0.text[..self.0.end()]
    }
}

impl EncodedLines {
    pub fn with_capacity(lines: usize, bytes: usize) -> Self {
        let text = Vec::with_capacity(bytes);
        let places = Vec::with_capacity(lines);
        Self { text, places, ..Self::default() }
    }

    /// Encodes one more record.
    pub fn push<T>(&mut self, encoder: &mut impl Encode<T>, tuple: Tuple<'_, T>) -> Result<()> {
        // A record that failed may have left a part of its line.
        let start = self.end();
        self.text.truncate(start);
        let LinePlacement { folder, schema, time_ms, is_marked } =
            encoder.encode(tuple, &mut self.text)?;

        let address = |schema: &RowSchema| Arc::as_ptr(schema).cast::<()>();
        let is_same = |last: &LineTarget| {
            *last.folder == *folder && last.schema.as_ref().map(address) == schema.map(address)
        };
        match self.targets.last_mut() {
            Some(last) if is_same(last) => {
                let (low, high) = last.times;
                last.times = (low.min(time_ms), high.max(time_ms));
            }
            _ => self.targets.push(LineTarget {
                folder: folder.into(),
                schema: schema.cloned(),
                times: (time_ms, time_ms),
            }),
        }

        self.places.push((self.targets.len() - 1, start..self.text.len()));
        if is_marked {
            self.times_ms.push(time_ms);
        }
        Ok(())
    }

    /// Where the last complete line ends in `text`.
    fn end(&self) -> usize {
        self.places.last().map_or(0, |(_, line)| line.end)
    }

    #[inline]
    pub fn bytes(&self) -> usize {
        self.text.len()
    }

    pub fn mean_length(&self) -> usize {
        self.text.len() / self.places.len().max(1)
    }

    /// Returns the target and the whole text of a batch of JSON lines, if the batch still selects
    /// all its lines in order and they go to one folder.
    pub fn whole(batch: &Batch) -> Option<(&LineTarget, Bytes)> {
        let lines = batch.records::<Self>();
        let [target @ LineTarget { schema: None, .. }] = &lines.targets[..] else { return None };
        let selected = batch.items.iter().map(|item| item.record as usize);
        if !selected.eq(0..lines.places.len()) {
            return None;
        }
        let text = SharedText(batch.records.clone().downcast().ok()?);
        Some((target, Bytes::from_owner(text)))
    }

    /// The time of a line, if the sink marks its folders.
    pub fn time_ms(&self, index: u32) -> Option<i64> {
        self.times_ms.get(index as usize).copied()
    }

    #[inline]
    pub fn get(&self, index: u32) -> (&LineTarget, &[u8]) {
        let (target, line) = self.places[index as usize].clone();
        (&self.targets[target], &self.text[line])
    }
}
