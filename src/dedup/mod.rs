//! Drops duplicate records, within a partition or across partitions and workers.
//!
//! Records never leave their partition. Only hashes of their keys are appended to a **key log**,
//! which is one partition of a Kafka topic. The dedup's scope chooses the logs: a source partition
//! has its own key log, or shares one with the partitions that it is compared with, or uses both. The
//! order of the log decides which copy is first.
//!
//! 1. **Claim.** The partition task appends a claim for each record's key.
//! 2. **Verdict.** Each worker applies the whole log to its **replica**, and judges its own claims.
//!    A record is dropped if the same key is kept with a timestamp less than a window away. If an
//!    earlier claim of the key is still unresolved, the record waits.
//! 3. **Resolution.** Once the record has been through its sinks, the partition task appends
//!    whether the key is **kept**. A duplicate keeps no key, and nor does a dead letter that no
//!    sink stored.
//!
//! A **session** is one period in which a writer reads a partition. After a crash, the next session
//! reads the uncommitted records again, so their keys do not count against it. A session that
//! others wait for and that stays silent is **evicted**, which withdraws its unresolved claims.
//! `docs/architecture.md` explains why waiting cannot deadlock.
//!
//! A **root** is one source message with all tuples that derive from it. A session numbers its
//! roots in the order in which it reads them.
//!
//! - [`key`]: the hash of a record's key.
//! - [`entry`]: the stored format of a key log.
//! - [`verdicts`]: the partition task's side, which holds tuples until their verdicts arrive.
//! - [`log`]: the task that appends to one key log, reads it, and sends verdicts to partitions.
//! - [`replica`]: the result of applying a key log, against which claims are judged.
//! - [`sessions`]: the replica's sessions, and whose keys count against whom.
//! - [`index`]: the replica's keys, in memory and on disk.
//! - [`time`]: a partition's event time.
//! - [`expiry`]: when a key may be forgotten.

pub(crate) mod entry;
pub(crate) mod expiry;
mod index;
pub(crate) mod key;
pub(crate) mod log;
mod replica;
mod sessions;
pub(crate) mod time;
pub(crate) mod verdicts;

#[cfg(test)]
pub(crate) use replica::fuzz;

/// The approximate space that a key takes on the local disk, including its part of the filter and
/// the page index.
pub(crate) const DISK_BYTES_PER_KEY: u64 = 30;
