/// Levels are in millionths of a record, so that they are stored exactly.
const RECORD: u64 = 1_000_000;

/// A limit on the share of records that are rejected, as a leaking bucket: each reject adds one,
/// and each record lets `share` out. The level is stored with the position, so restarts cannot
/// let a topic through piece by piece.
#[derive(Clone, Copy, Debug)]
pub(crate) struct RejectLimit {
    pub share: f64,
    /// How many rejects beyond their share it bears.
    pub burst: u64,
}

impl RejectLimit {
    /// The level after so many records, of which those at the rising indexes `rejects` were
    /// rejected. The error is the index of the one that is too many.
    pub fn pour(
        self,
        mut level: u64,
        records: u32,
        rejects: impl Iterator<Item = u32>,
    ) -> Result<u64, u32> {
        let leak = |records: u32| u64::from(records) * (self.share * RECORD as f64).round() as u64;
        let mut next = 0;
        for index in rejects {
            if index >= next {
                level = level.saturating_sub(leak(index - next)).saturating_add(RECORD) - leak(1);
                next = index + 1;
            }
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
                let rejects = (0..).zip(bad).filter(|(_, bad)| **bad).flat_map(|(at, _)| [at, at]);
                limit
                    .pour(level, bad.len() as u32, rejects)
                    .map_err(|at| batch * size + at as usize)
            });
            assert_eq!(found.err(), expected);
        }
    }
}
