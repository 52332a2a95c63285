//! The index in which a replica, a worker's copy of a [key log](crate::dedup), looks up keys. The
//! index is a small log-structured merge tree: the newest keys are in a **memtable**, and the
//! others are on the local disk in sorted files called **runs**.
//!
//! A kept key never changes, and keys expire in the order of their arrival. So nothing within a run
//! is ever updated or deleted, and a run expires as a whole. The files are only a cache: the key log
//! has every key, and is read again if they are lost.
//!
//! - [`memtable`]: the claims in memory. It is built on [`chunked`] and [`table`].
//! - [`sorted`]: sorts a memtable's keys for a flush.
//! - [`run`]: the file format of one run, with its Bloom [`filter`].
//! - [`runs`]: all runs of a key log, and their manifest.
//! - [`merge`]: merges several runs into one.
//! - [`prefetch`]: hides the latency of memory.

mod chunked;
mod filter;
mod memtable;
mod merge;
mod prefetch;
mod run;
mod runs;
mod sorted;
mod table;
#[cfg(test)]
mod tests;

use serde::{Deserialize, Serialize};

pub(super) use self::memtable::{Conflict, Memtable, UnresolvedClaims};
pub(super) use self::merge::MergedRun;
pub(super) use self::runs::Runs;
use super::expiry::Arrival;
use super::key::DedupKey;

// The bits of an origin, from the top: the secondary flag, the session id and the root.
const ROOT_BITS: u32 = 40;
const SESSION_BITS: u32 = 23;
const SECONDARY: u64 = 1 << (ROOT_BITS + SESSION_BITS);

/// A short id that a replica assigns to a session. Ids are reused after 8 million sessions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct SessionId(u32);

impl SessionId {
    pub fn nth(count: u32) -> Self {
        Self(count % (1 << SESSION_BITS))
    }
}

/// The session and the root that claimed a key, and whether the claim was secondary, in 64 bits.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct KeyOrigin(u64);

impl KeyOrigin {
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

/// A kept key, as a run stores it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct StoredKey {
    pub key: DedupKey,
    pub origin: KeyOrigin,
}

/// Where a group of keys begins in the log, and when the group arrived. The extent decides when the
/// keys expire, and how far the log can be trimmed.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct LogExtent {
    /// The offset of the first message that holds one of the keys.
    pub first_offset: i64,
    /// The arrival of the latest key.
    pub arrival: Arrival,
}

impl LogExtent {
    /// Returns the extent that covers both groups.
    fn join(self, other: Self) -> Self {
        Self {
            first_offset: self.first_offset.min(other.first_offset),
            arrival: self.arrival.latest(other.arrival),
        }
    }
}
