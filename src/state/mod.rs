//! The state of stateful bolts: it belongs to a partition, survives and moves through a changelog,
//! and is cached in the worker's memory and on its disk.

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
pub(crate) use changes::Changes;
pub use keyed::State;

use crate::base::{Error, Result};

/// Encoded changes in pieces, so that a snapshot need not fit in memory. No change spans two pieces.
pub(crate) type Chunks = Box<dyn Iterator<Item = Result<Bytes>> + Send>;

pub(crate) fn one_chunk(changes: impl Into<Bytes>) -> Chunks {
    Box::new(std::iter::once(Ok(changes.into())))
}

/// One stateful bolt's state in one partition.
pub(crate) trait PartitionState: Any + Send {
    /// The changes that lead from empty state to the present one. Later changes do not show in them.
    fn snapshot(&self) -> Result<Chunks>;

    /// About how many bytes a snapshot would have.
    fn snapshot_size(&self) -> usize;

    /// Applies changes from the changelog.
    fn restore(&mut self, changes: &[u8]) -> Result<()>;

    /// Moves entries to the disk if the state has more than its share of memory. The error is
    /// `unavailable`, as for a full disk, and leaves the state as it was.
    fn make_room(&mut self) -> Result<()> {
        Ok(())
    }

    /// Why the state can no longer be trusted, and has to be loaded from the changelog again.
    fn damage(&self) -> Option<Error> {
        None
    }
}

/// The state of a node that keeps nothing in its partition's changelog.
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

/// A whole snapshot in memory.
pub(crate) fn snapshot_bytes(state: &dyn PartitionState) -> Result<Vec<u8>> {
    Ok(state.snapshot()?.collect::<Result<Vec<_>>>()?.concat())
}
