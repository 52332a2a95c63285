//! Lists the records whose timestamps were too far ahead to serve as write timestamps. A write
//! timestamp versions the rows of a sink such as Cassandra; see `tuple::write_clock`.
//!
//! Such a record gets its partition's time instead, which a replay could not work out again. So a
//! sink with two-phase commit stores the list in its commit log, from which a replay reads it.

use serde::{Deserialize, Serialize};

/// The write timestamps of retimed records, stored as runs of a first offset, a count and a first
/// write timestamp. For example, `(7, 2, 500)` gives offset 7 the write timestamp 500, and 8 has 501.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Retimed(Vec<(i64, i64, i64)>);

impl Retimed {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Adds a record whose offset is above all that were added before.
    pub fn push(&mut self, offset: i64, write_timestamp: i64) {
        match self.0.last_mut() {
            Some((first, count, time))
                if *first + *count == offset && *time + *count == write_timestamp =>
            {
                *count += 1;
            }
            _ => self.0.push((offset, 1, write_timestamp)),
        }
    }

    pub fn append(&mut self, later: Self) {
        self.0.extend(later.0);
    }

    /// Returns the write timestamp of the record at `offset`, if that record was retimed.
    pub fn get(&self, offset: i64) -> Option<i64> {
        let index = self.0.partition_point(|&(first, ..)| first <= offset).checked_sub(1)?;
        let (first, count, time) = self.0[index];
        (offset - first < count).then(|| time.saturating_add(offset - first))
    }

    /// Returns the memory that the list takes.
    pub fn bytes(&self) -> usize {
        size_of_val(&self.0[..])
    }
}
