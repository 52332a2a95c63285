//! State that belongs to a partition, and the changelog through which it survives and moves.

pub(crate) mod changelog;
mod changes;
mod keyed;
pub(crate) mod marks;
pub(crate) mod seen;
mod serials;

use std::any::Any;

pub(crate) use changes::Changes;
pub use keyed::{State, StatefulBolt, Storable};

use crate::component::Result;

/// One stateful bolt's state in one partition.
///
/// A snapshot has the form of changes: those that lead to it from empty state.
pub(crate) trait PartitionState: Any + Send {
    fn snapshot(&self) -> Result<Vec<u8>>;

    /// About how long a snapshot would be.
    fn snapshot_size(&self) -> usize;

    /// Applies changes from the changelog.
    fn restore(&mut self, changes: &[u8]) -> Result<()>;
}
