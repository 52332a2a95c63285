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
const SESSION_BITS: u32 = 23;
const SECONDARY: u64 = 1 << (ROOT_BITS + SESSION_BITS);

/// A replica's own short name for a session. It is used again after 8 million sessions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct SessionId(u32);

impl SessionId {
    pub fn nth(count: u32) -> Self {
        Self(count % (1 << SESSION_BITS))
    }
}

/// The session and the root that a key came with, and whether its claim was secondary.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Origin(u64);

impl Origin {
    #[inline]
    pub fn new(session: SessionId, root: u64, is_secondary: bool) -> Self {
        let flag = if is_secondary { SECONDARY } else { 0 };
        Self(flag | (u64::from(session.0) << ROOT_BITS) | (root % (1 << ROOT_BITS)))
    }

    pub fn is_secondary(self) -> bool {
        self.0 & SECONDARY != 0
    }

    pub fn session(self) -> SessionId {
        SessionId::nth((self.0 >> ROOT_BITS) as u32)
    }

    /// Whether the key's root is below `end`. Only a root's low bits are stored, so the two are
    /// compared as sequence numbers that wrap.
    pub fn is_before(self, end: u64) -> bool {
        (1..1 << (ROOT_BITS - 1)).contains(&(end.wrapping_sub(self.0) % (1 << ROOT_BITS)))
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
