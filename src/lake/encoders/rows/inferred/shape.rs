//! Computes the shape of a JSON record: a fingerprint of its names and of the kinds of its values.
//! Records of one shape fit the same columns, so a file examines only one row of each shape.
//! Partition tasks compute shapes, which keeps that work off the one task that writes a topic's files.

use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_128;

use super::MAX_DEPTH;
use super::scalars::Kind;
use crate::lake::encoders::format::RowSchema;
use crate::records::avro::Schema;
use crate::records::json::{JsonField, JsonMember};

/// The [`RowSchema`] of a row that is JSON text.
pub(crate) struct RowShape {
    pub(super) fingerprint: u128,
    /// The schema that the record came with, such as a registry's JSON Schema.
    pub(super) declared: Option<Arc<Schema>>,
    /// Whether the record is a Rust value, in which a field that holds an integer always does.
    pub(super) is_typed: bool,
    /// An upper bound of the record's nulls, arrays and objects. Each can fill many columns with null.
    pub(super) sparse_values: usize,
}

/// Computes the shapes of one task's records.
#[derive(Clone, Default)]
pub(crate) struct ShapeReader {
    /// The names and kinds of the current record.
    outline: Vec<u8>,
    sparse_values: usize,
    /// The last record's fingerprint and shape. Consecutive rows that share one `Arc` are staged as a run.
    last: Option<(u128, RowSchema)>,
}

impl ShapeReader {
    /// Returns the [`RowShape`] of a record, or `None` unless it is an object with readable names.
    pub fn shape_of(
        &mut self,
        record: JsonField<'_>,
        declared: Option<&Arc<Schema>>,
        is_typed: bool,
    ) -> Option<&RowSchema> {
        self.outline.clear();
        self.sparse_values = 0;
        self.add(record, 0);
        if self.outline.first() != Some(&b'{') {
            return None;
        }
        let sparse_values = self.sparse_values.next_power_of_two();
        self.outline.extend(sparse_values.to_le_bytes());
        self.outline.extend(declared.map_or(0, |schema| schema.fingerprint).to_le_bytes());
        self.outline.push(is_typed.into());
        let fingerprint = xxh3_128(&self.outline);

        self.last.take_if(|(last, _)| *last != fingerprint);
        let (_, shape) = self.last.get_or_insert_with(|| {
            let declared = declared.cloned();
            (fingerprint, Arc::new(RowShape { fingerprint, declared, is_typed, sparse_values }))
        });
        Some(shape)
    }

    fn add(&mut self, json: JsonField<'_>, depth: usize) {
        if json.is_null() {
            self.sparse_values += 1;
            self.outline.push(b'n');
        } else if let Some(elements) = elements_at(json, depth) {
            self.sparse_values += 1;
            self.outline.push(b'[');
            // An element that repeats the one before it is left out, so that the length of an array
            // seldom changes the shape.
            let mut previous = 0..0;
            for element in elements {
                let start = self.outline.len();
                self.add(element, depth + 1);
                if self.outline[previous.clone()] == self.outline[start..] {
                    self.outline.truncate(start);
                } else {
                    previous = start..self.outline.len();
                }
            }
            self.outline.push(b']');
        } else if let Some(members) = members_at(json, depth) {
            self.sparse_values += 1;
            self.outline.push(b'{');
            for (name, value) in members {
                self.outline.push(b'"');
                self.outline.extend_from_slice(name.as_bytes());
                // UTF-8 never has this byte, so it marks the end of the name.
                self.outline.push(0xff);
                self.add(value, depth + 1);
            }
            self.outline.push(b'}');
        } else {
            self.outline.push(Kind::of(json) as u8);
        }
    }
}

/// Returns the elements of an array, unless it lies too deep for columns.
pub(super) fn elements_at(json: JsonField<'_>, depth: usize) -> Option<Vec<JsonField<'_>>> {
    (depth < MAX_DEPTH && json.0.starts_with('[')).then(|| json.elements())?
}

/// Returns the members of an object, unless it lies too deep for columns.
pub(super) fn members_at(json: JsonField<'_>, depth: usize) -> Option<Vec<JsonMember<'_>>> {
    (depth < MAX_DEPTH && json.0.starts_with('{')).then(|| json.members())?
}
