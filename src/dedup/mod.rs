//! How dedup decides. `docs/architecture.md` has the protocol, and why it cannot deadlock.
//!
//! A partition appends a *claim* for each record's key to a *key log*. Every worker that uses a log
//! keeps a [`replica`] of it, and judges its own claims against those before them. Once a record has
//! been through its sinks, the partition *resolves* the claim as kept or not kept. Only kept keys
//! enter the [`index`].
//!
//! - [`entry`]: what a key log holds.
//! - [`sessions`]: who has written to it, and whose keys count.
//! - [`log`]: the task that appends to one log, reads it, and tells partitions their verdicts.
//! - [`verdicts`]: a partition's side, from its claims to the tuples that go on.
//! - [`time`]: how far partitions have come, and so which keys may be forgotten.

pub(crate) mod entry;
mod index;
pub(crate) mod key;
pub(crate) mod log;
mod replica;
mod sessions;
pub(crate) mod time;
pub(crate) mod verdicts;

#[cfg(test)]
pub(crate) use replica::fuzz;

/// The most that a key takes on the local disk, with its share of the filter and the index.
pub(crate) const DISK_BYTES_PER_KEY: u64 = 30;
