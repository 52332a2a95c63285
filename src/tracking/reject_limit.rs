//! The limit on the share of a partition's records that may be rejected: `dead_letters.max_share`.
//!
//! A partition task checks the limit before it passes records on to be committed, and stops if the
//! limit is exceeded. The limit is optional, and does not count ticks. This file only does the
//! arithmetic: the task keeps the *level*, which says how far rejects have run ahead of their share.

/// The level of one reject. Levels are in millionths of a record, so that they are stored exactly.
const RECORD: u64 = 1_000_000;

/// A limit on rejects, as a leaky bucket: each reject raises the level by one, and each record lowers
/// it by `share`. The level is stored in the checkpoint, so that repeated restarts cannot reject a
/// whole topic piece by piece.
#[derive(Clone, Copy, Debug)]
pub(crate) struct RejectLimit {
    /// The share of records that may be rejected in the long run, from 0 to 1.
    pub share: f64,
    /// How many rejects beyond that share are tolerated.
    pub burst: u64,
}

impl RejectLimit {
    /// Returns the level after `records` more records. `rejects` are the indexes of the rejected
    /// records among them, in ascending order, each with the share of the record that is rejected.
    /// That share is below 1 if only some elements are. A repeated index counts once, with its
    /// highest share. If the limit is exceeded, the error is the index of the reject that exceeded
    /// it.
    pub fn level_after(
        self,
        mut level: u64,
        records: u32,
        rejects: impl Iterator<Item = (u32, f64)>,
    ) -> Result<u64, u32> {
        let leak = |records: u32| u64::from(records) * (self.share * RECORD as f64).round() as u64;
        // The first record that `level` does not include yet.
        let mut next = 0;
        let mut rejects = rejects.peekable();
        while let Some((index, mut share)) = rejects.next() {
            while let Some((_, other)) = rejects.next_if(|&(repeated, _)| repeated == index) {
                share = share.max(other);
            }
            let weight = (share * RECORD as f64).round() as u64;
            level = level.saturating_sub(leak(index - next));
            level = level.saturating_add(weight).saturating_sub(leak(1));
            next = index + 1;
            if level > self.burst * RECORD {
                return Err(index);
            }
        }
        Ok(level.saturating_sub(leak(records - next)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::scheduler::seeded::seeds;

    #[test]
    fn the_record_that_is_too_many_does_not_depend_on_batches() {
        let limit = RejectLimit { share: 0.25, burst: 5 };
        for seed in seeds(300) {
            let mut rng = fastrand::Rng::with_seed(seed);
            let bad = Vec::from_iter((0..200).map(|_| rng.u8(..4) == 0));
            let mut quarters = 0;
            let expected = bad.iter().position(|&bad| {
                quarters = (quarters + 4 * i32::from(bad) - 1).max(0);
                quarters > 20
            });
            let size = rng.usize(1..50);
            let found = bad.chunks(size).enumerate().try_fold(0, |level, (batch, bad)| {
                let rejects = (0..)
                    .zip(bad)
                    .filter(|(_, bad)| **bad)
                    .flat_map(|(at, _)| [(at, 0.5), (at, 1.0)]);
                limit
                    .level_after(level, bad.len() as u32, rejects)
                    .map_err(|at| batch * size + at as usize)
            });
            assert_eq!(found.err(), expected);
        }
    }
}
