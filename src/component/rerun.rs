//! How the engine sees a replay.

use super::batch::Block;

/// A partition and an offset.
pub(crate) type Place = (i32, i64);

/// What a replay knows about its records, and changes in their course.
pub(crate) trait Rerun: Send + Sync {
    /// Whether the tuples of a record go from one component to the next.
    fn routes(&self, from: usize, to: usize, place: Place) -> bool;

    /// Whether a dedup let the record through the first time, if that is known and still stands.
    fn passed(&self, dedup: usize, place: Place) -> Option<bool>;

    /// The timestamp for a row that had `first`.
    fn row_timestamp(&self, place: Place, first: i64) -> i64;
}

impl Block {
    pub fn place(&self, root: u32) -> Place {
        (self.partition, self.messages[root as usize].offset())
    }
}
