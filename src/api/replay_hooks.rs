//! How the `replay` command changes the handling of the records that it runs again.
//!
//! `ops::replay` implements [`ReplayHooks`] and puts it into each component's context. The
//! partition task consults it for routing and dedup, `expire` for its original decisions, a parser
//! for the elements that are wanted, and the Cassandra sink for timestamps and rewrites. A normal run has no hooks, so the repartition's
//! duplicate filter and `connectors::http::live` recognize a replay by their presence.
//!
//! The engine's retry of a failed tuple is also called a replay, but does not involve these hooks.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU32;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::tuple::batch::{Block, Element};

/// The partition and the offset of a record.
pub(crate) type PartitionOffset = (i32, i64);

/// The number of the element that a tuple derives from, or `None` if it stands for its whole message.
pub(crate) type ElementNumber = Option<NonZeroU32>;

/// What a replay knows about its records, and how it treats them differently from a normal run.
pub(crate) trait ReplayHooks: Send + Sync {
    /// Returns whether the record's tuples may go from the node `from` to the node `to`.
    fn routes(
        &self,
        from: usize,
        to: usize,
        record: PartitionOffset,
        element: ElementNumber,
    ) -> bool;

    /// Returns whether a dedup or an `expire` bolt let the record through in the original run.
    /// `dedup` is the node of either. `None` means that this is unknown or no longer valid.
    fn passed(&self, dedup: usize, record: PartitionOffset, element: ElementNumber)
    -> Option<bool>;

    /// Returns the elements of a message that the node `parser` should emit, in order, if the other
    /// elements need no replay.
    fn wanted_elements(&self, parser: usize, record: PartitionOffset) -> Option<Vec<Element>>;

    /// Returns the timestamp at which to write a row, given the record's original write timestamp.
    fn row_timestamp(&self, record: PartitionOffset, original: i64) -> i64;

    /// Returns the [`Rewrite`], if rows are to replace what their records wrote before.
    fn rewrite(&self) -> Option<&Rewrite>;
}

/// Lets a replay overwrite the rows that its records wrote before, but nothing newer, in a store
/// where the highest timestamp wins.
///
/// Each row is written at its original write timestamp plus `shift`, which keeps the order among
/// the replayed rows. But the records just after the replayed range may have write timestamps
/// within that shift, and must not be overwritten. So they go through a dry run first, in which the
/// sink only notes the cells that they set. The replay then leaves those cells alone.
pub(crate) struct Rewrite {
    /// Microseconds to add to each write timestamp. It is higher than the shift of every earlier
    /// replay.
    pub shift: i64,
    /// Whether this is the dry run, which fills `later_writes` and writes nothing.
    pub is_dry_run: bool,
    pub later_writes: Arc<LaterWrites>,
}

/// The indexes of the columns that a record sets, or `None` if it deletes its row.
pub(crate) type Columns = Option<BTreeSet<usize>>;

/// The write timestamps and columns of the records after the replayed range. They are keyed by a
/// hash of the row's table, primary key and source partition.
#[derive(Default)]
pub(crate) struct LaterWrites(Mutex<BTreeMap<u64, Vec<(i64, Columns)>>>);

impl Rewrite {
    /// Records one write of the dry run.
    pub fn note(&self, row: u64, write_timestamp: i64, columns: Columns) {
        self.later_writes.0.lock().entry(row).or_default().push((write_timestamp, columns));
    }

    /// Returns the later writes to a row that a replayed record would overwrite, once its timestamp
    /// is shifted.
    pub fn writes_within_shift(&self, row: u64, original_timestamp: i64) -> Vec<Columns> {
        let within = original_timestamp + 1..=original_timestamp + self.shift;
        let all = self.later_writes.0.lock();
        let writes = all.get(&row).into_iter().flatten();
        writes
            .filter(|(time, _)| within.contains(time))
            .map(|(_, columns)| columns.clone())
            .collect()
    }
}

impl Block {
    /// Returns the partition and the offset of the message at index `root`.
    pub fn partition_offset(&self, root: u32) -> PartitionOffset {
        (self.partition, self.messages[root as usize].offset())
    }
}
