//! The keys of one key log, for look-ups: the newest in a memtable, and the rest on the local disk,
//! in sorted runs with a Bloom filter each.
//!
//! A kept key never changes, and keys expire in the order of arrival. So nothing is ever updated
//! or deleted within a run, and a run is deleted whole.

mod chunked;
mod filter;
mod memtable;
mod prefetch;
mod run;
mod runs;
mod sorted;
mod table;
#[cfg(test)]
mod tests;

use serde::{Deserialize, Serialize};

pub(super) use self::memtable::{Conflict, Memtable, UnresolvedClaims};
pub(super) use self::runs::{Merged, Runs};
use super::key::Key;
use super::time::Arrival;

const ROOT_BITS: u32 = 40;

/// A replica's own short name for a session. It has 24 bits, and is used again after 16 million sessions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct SessionId(u32);

impl SessionId {
    pub fn nth(count: u32) -> Self {
        Self(count % (1 << (64 - ROOT_BITS)))
    }
}

/// The session and the root that a key came with.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Origin(u64);

impl Origin {
    #[inline]
    pub fn new(session: SessionId, root: u64) -> Self {
        Self((u64::from(session.0) << ROOT_BITS) | (root % (1 << ROOT_BITS)))
    }

    pub fn session(self) -> SessionId {
        SessionId((self.0 >> ROOT_BITS) as u32)
    }

    pub fn root(self) -> u64 {
        self.0 % (1 << ROOT_BITS)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct StoredKey {
    pub key: Key,
    pub origin: Origin,
}

/// Where in the log some keys lie, and when they came.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Extent {
    /// The offset of the first message that has one of them.
    pub first_offset: i64,
    /// The arrival of the last of them.
    pub arrival: Arrival,
}

impl Extent {
    fn join(self, other: Self) -> Self {
        Self {
            first_offset: self.first_offset.min(other.first_offset),
            arrival: self.arrival.latest(other.arrival),
        }
    }
}
