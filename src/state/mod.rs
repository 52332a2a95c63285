//! The state of stateful bolts.
//!
//! State belongs to a source partition. Its durable copy is a **changelog**, from which a worker
//! loads the state when it is assigned the partition. The copies in the worker's memory and on its
//! local disk are only caches. The partition task in `engine` drives all of this through
//! [`PartitionState`].
//!
//! - [`bolt`]: the trait that users implement.
//! - [`keyed`]: [`State`], the map that such a bolt reads and changes.
//! - [`changes`]: the changes that wait to be written to the changelog.
//! - [`changelog`]: writes the changelog, and loads state from it.
//! - [`local`], [`memory`] and [`directory`]: the worker's memory and disk for state, which dedup
//!   uses too.

mod bolt;
pub(crate) mod changelog;
mod changes;
pub(crate) mod directory;
mod keyed;
pub(crate) mod local;
pub(crate) mod memory;

use std::any::Any;

use bytes::Bytes;

pub use bolt::{StatefulBolt, Storable};
pub(crate) use changes::UnwrittenChanges;
pub use keyed::State;

use crate::base::{Error, Result};

/// Encoded changes, split into chunks so that a snapshot need not fit in memory. No change spans
/// two chunks.
pub(crate) type Chunks = Box<dyn Iterator<Item = Result<Bytes>> + Send>;

/// Wraps encoded changes as a single chunk.
pub(crate) fn one_chunk(changes: impl Into<Bytes>) -> Chunks {
    Box::new(std::iter::once(Ok(changes.into())))
}

/// One stateful node's state in one partition, as the engine sees it: without key and value types.
/// `State` implements it for stateful bolts, and `LastSequences` for a repartition's duplicate
/// filter.
pub(crate) trait PartitionState: Any + Send {
    /// Returns the changes that rebuild the current state from empty. Later changes to the state do
    /// not affect the result.
    fn snapshot(&self) -> Result<Chunks>;

    /// Estimates the size of a snapshot, in bytes.
    fn snapshot_size(&self) -> usize;

    /// Applies changes from the changelog.
    fn restore(&mut self, changes: &[u8]) -> Result<()>;

    /// Spills entries to disk if the state exceeds its share of memory. An error, such as a full
    /// disk, is `unavailable` and leaves the state unchanged.
    fn make_room(&mut self) -> Result<()> {
        Ok(())
    }

    /// Returns the reason why the state can no longer be trusted and must be loaded from the
    /// changelog again, if there is one.
    fn damage(&self) -> Option<Error> {
        None
    }
}

/// The state of a node that keeps nothing in its partition's changelog: a `gather`, or a dedup, whose
/// keys are in key logs.
pub(crate) struct NoState;

impl PartitionState for NoState {
    fn snapshot(&self) -> Result<Chunks> {
        Ok(Box::new(std::iter::empty()))
    }

    fn snapshot_size(&self) -> usize {
        0
    }

    fn restore(&mut self, _changes: &[u8]) -> Result<()> {
        Ok(())
    }
}

/// Returns a whole snapshot as one buffer.
pub(crate) fn snapshot_bytes(state: &dyn PartitionState) -> Result<Vec<u8>> {
    Ok(state.snapshot()?.collect::<Result<Vec<_>>>()?.concat())
}
