//! How the engine sees a replay.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use parking_lot::Mutex;

use crate::tuple::batch::Block;

/// A partition and an offset.
pub(crate) type PartitionOffset = (i32, i64);

/// What a replay knows about its records, and changes in their course.
pub(crate) trait ReplayHooks: Send + Sync {
    /// Whether the tuples of a record go from one component to the next.
    fn routes(&self, from: usize, to: usize, place: PartitionOffset) -> bool;

    /// Whether a dedup let the record through the first time, if that is known and still stands.
    fn passed(&self, dedup: usize, place: PartitionOffset) -> Option<bool>;

    /// The timestamp for a row that had `first`.
    fn row_timestamp(&self, place: PartitionOffset, first: i64) -> i64;

    /// Set if rows are to replace what their records wrote before.
    fn rewrite(&self) -> Option<&Rewrite>;
}

/// Lets a replay replace what its records wrote to a store in which the highest timestamp wins,
/// and nothing newer.
///
/// Each row gets its first write timestamp plus `shift`, which keeps the order among the replayed
/// rows. But the records just after them may have write timestamps within that shift. So those
/// are run first, with the sink only noting which cells they set, and the replay leaves these alone.
pub(crate) struct Rewrite {
    /// In microseconds. It is higher than that of every earlier replay.
    pub shift: i64,
    /// Whether this run is the first one, which writes nothing.
    pub is_dry_run: bool,
    pub later_writes: Arc<LaterWrites>,
}

/// The indexes of the columns that a record sets, or `None` if it deletes its row.
pub(crate) type Columns = Option<BTreeSet<usize>>;

/// By a hash of a row's table, key and source partition, the write timestamps and columns of records
/// that are not replayed.
#[derive(Default)]
pub(crate) struct LaterWrites(Mutex<BTreeMap<u64, Vec<(i64, Columns)>>>);

impl Rewrite {
    pub fn note(&self, row: u64, write_timestamp: i64, columns: Columns) {
        self.later_writes.0.lock().entry(row).or_default().push((write_timestamp, columns));
    }

    /// The later writes to a row that the shifted timestamp of a replayed record would overwrite.
    pub fn writes_within_shift(&self, row: u64, first_timestamp: i64) -> Vec<Columns> {
        let within = first_timestamp + 1..=first_timestamp + self.shift;
        let all = self.later_writes.0.lock();
        let writes = all.get(&row).into_iter().flatten();
        writes
            .filter(|(time, _)| within.contains(time))
            .map(|(_, columns)| columns.clone())
            .collect()
    }
}

impl Block {
    pub fn partition_offset(&self, root: u32) -> PartitionOffset {
        (self.partition, self.messages[root as usize].offset())
    }
}
