//! The state of a repartition's duplicate filter: the last sequence accepted from each producer. A
//! producer is a source partition between two seeks, and a sequence is a source offset with the
//! tuple's index. `filter` calls this for each message.
//!
//! Each partition of the repartition's topic has its own `LastSequences`. That is stored in the
//! changelog like any other state, so it is restored together with the committed offset.

use std::collections::BTreeMap;

use bytes::{Buf, BufMut};
use xxhash_rust::xxh3::xxh3_64;

use crate::base::scheduler::rule::SafetyRule;
use crate::base::{Error, Result};
use crate::repartition::stamp::{NO_SEQUENCE, RepartitionStamp, Sequence};
use crate::state::{Chunks, PartitionState, one_chunk};

/// The size of one producer's entry in the changelog: the XXH3 hash of the producer's name, the
/// sequence and the seek count, all little-endian.
const ENTRY_BYTES: usize = 24;

/// The last accepted tuple of each producer, by the hash of the producer's name.
#[derive(Default)]
pub(crate) struct LastSequences(BTreeMap<u64, LastSequence>);

/// The last tuple that was accepted from one producer.
#[derive(Clone, Copy)]
struct LastSequence {
    sequence: Sequence,
    /// The seek count of this partition of the repartition's topic when the tuple arrived.
    seeks: u32,
}

impl LastSequence {
    fn encode(self, producer: u64) -> [u8; ENTRY_BYTES] {
        let mut bytes = [0; ENTRY_BYTES];
        let mut out = &mut bytes[..];
        out.put_u64_le(producer);
        out.put_i64_le(self.sequence.0);
        out.put_u32_le(self.sequence.1);
        out.put_u32_le(self.seeks);
        bytes
    }
}

impl LastSequences {
    /// Returns whether to accept a tuple, and the producer's changelog entry afterwards.
    ///
    /// - A tuple that is not numbered is always accepted.
    /// - A tuple whose sequence is not above the last one is a duplicate.
    /// - A tuple whose predecessor has not arrived belongs to a failed write, which will be sent
    ///   again whole. Accepting it now would make the predecessor look like a duplicate. This rule
    ///   is suspended after a seek, which may have skipped the predecessor.
    pub fn admit(&mut self, stamp: &RepartitionStamp<'_>, seeks: u32) -> (bool, [u8; ENTRY_BYTES]) {
        let producer = xxh3_64(stamp.producer.as_bytes());
        let last =
            self.0.entry(producer).or_insert(LastSequence { sequence: NO_SEQUENCE, seeks: 0 });
        // `SafetyRule::holds` is always true, except in tests that turn a rule off.
        let has_predecessor =
            stamp.previous <= last.sequence || last.seeks != seeks || !SafetyRule::Gapless.holds();
        let is_next = stamp.is_numbered
            && has_predecessor
            && (stamp.sequence > last.sequence || !SafetyRule::Sequence.holds());
        if is_next {
            *last = LastSequence { sequence: stamp.sequence, seeks };
        }
        (is_next || !stamp.is_numbered, last.encode(producer))
    }
}

impl PartitionState for LastSequences {
    fn snapshot(&self) -> Result<Chunks> {
        let entries = self.0.iter().flat_map(|(&producer, last)| last.encode(producer));
        Ok(one_chunk(Vec::from_iter(entries)))
    }

    fn snapshot_size(&self) -> usize {
        self.0.len() * ENTRY_BYTES
    }

    fn restore(&mut self, mut changes: &[u8]) -> Result<()> {
        if !changes.len().is_multiple_of(ENTRY_BYTES) {
            return Err(Error::fatal("the stored state was not written by a repartition"));
        }
        while !changes.is_empty() {
            let producer = changes.get_u64_le();
            let sequence = (changes.get_i64_le(), changes.get_u32_le());
            self.0.insert(producer, LastSequence { sequence, seeks: changes.get_u32_le() });
        }
        Ok(())
    }
}
