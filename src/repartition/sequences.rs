//! The state behind a repartition: for each course, the last turn that has come through.

use std::collections::BTreeMap;

use bytes::{Buf, BufMut};
use xxhash_rust::xxh3::xxh3_64;

use crate::base::scheduler::rule::SafetyRule;
use crate::base::{Error, Result};
use crate::repartition::stamp::{NO_SEQUENCE, RepartitionStamp, Sequence};
use crate::state::{Chunks, PartitionState, one_chunk};

/// In the changelog: the XXH3 of the course's name, the turn and the seeks, all little-endian.
const ENCODED: usize = 24;

#[derive(Default)]
pub(crate) struct LastSequences(BTreeMap<u64, LastSequence>);

#[derive(Clone, Copy)]
struct LastSequence {
    sequence: Sequence,
    /// How many the repartition's own partition had then.
    seeks: u32,
}

impl LastSequence {
    fn encode(self, producer: u64) -> [u8; ENCODED] {
        let mut bytes = [0; ENCODED];
        let mut out = &mut bytes[..];
        out.put_u64_le(producer);
        out.put_i64_le(self.sequence.0);
        out.put_u32_le(self.sequence.1);
        out.put_u32_le(self.seeks);
        bytes
    }
}

impl LastSequences {
    /// Says whether the tuple is the next of its course, and gives the change to the state.
    ///
    /// One whose predecessor is missing is of a write that failed, and is sent again behind that
    /// one. To take it now would shut the predecessor out. After a seek, it may have been skipped.
    pub fn admit(&mut self, stamp: &RepartitionStamp<'_>, seeks: u32) -> (bool, [u8; ENCODED]) {
        let producer = xxh3_64(stamp.producer.as_bytes());
        let mark =
            self.0.entry(producer).or_insert(LastSequence { sequence: NO_SEQUENCE, seeks: 0 });
        let follows =
            stamp.previous <= mark.sequence || mark.seeks != seeks || !SafetyRule::Gapless.holds();
        let is_next = stamp.is_numbered
            && follows
            && (stamp.sequence > mark.sequence || !SafetyRule::Sequence.holds());
        if is_next {
            *mark = LastSequence { sequence: stamp.sequence, seeks };
        }
        (is_next || !stamp.is_numbered, mark.encode(producer))
    }
}

impl PartitionState for LastSequences {
    fn snapshot(&self) -> Result<Chunks> {
        Ok(one_chunk(Vec::from_iter(
            self.0.iter().flat_map(|(&producer, mark)| mark.encode(producer)),
        )))
    }

    fn snapshot_size(&self) -> usize {
        self.0.len() * ENCODED
    }

    fn restore(&mut self, mut changes: &[u8]) -> Result<()> {
        if !changes.len().is_multiple_of(ENCODED) {
            return Err(Error::fatal("its stored state is not that of a repartition"));
        }
        while !changes.is_empty() {
            let producer = changes.get_u64_le();
            let sequence = (changes.get_i64_le(), changes.get_u32_le());
            self.0.insert(producer, LastSequence { sequence, seeks: changes.get_u32_le() });
        }
        Ok(())
    }
}
