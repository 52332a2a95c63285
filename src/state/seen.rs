//! The state of dedup: hashes of keys in order of arrival, within a window and a cap.

use std::collections::VecDeque;

use hashbrown::HashTable;

use super::PartitionState;
use crate::component::{Error, Result};

/// In the changelog: the hash, then the time in microseconds, both little-endian.
const ENCODED: usize = 24;

/// The most memory that a key takes, with its place in the index and room to grow.
pub(crate) const BYTES_PER_KEY: u64 = 48;

#[derive(Clone, Copy)]
struct Key {
    /// Not a `u128`, whose alignment would add a third to the size.
    hash: [u64; 2],
    time: i64,
}

impl Key {
    fn encode(&self, out: &mut Vec<u8>) {
        let words = [self.hash[0], self.hash[1], self.time as u64];
        out.extend_from_slice(words.map(u64::to_le_bytes).as_flattened());
    }
}

pub(crate) struct Seen {
    window_us: i64,
    max_keys: usize,
    /// Oldest first.
    keys: VecDeque<Key>,
    /// Holds serial numbers, which wrap. That of `keys[0]` is `oldest`.
    index: HashTable<u32>,
    oldest: u32,
    /// How many of the newest keys are not committed.
    fresh: usize,
}

impl Seen {
    pub fn new(window_us: i64, max_keys: usize) -> Self {
        let (keys, index) = (VecDeque::new(), HashTable::new());
        Self { window_us, max_keys, keys, index, oldest: 0, fresh: 0 }
    }

    /// Says whether the key is new. `time` never goes back. A repeat does not renew a key.
    pub fn insert(&mut self, hash: u128, time: i64) -> bool {
        while self.keys.len() > self.fresh
            && time.saturating_sub(self.keys[0].time) >= self.window_us
        {
            self.drop_oldest();
        }
        let hash = [hash as u64, (hash >> 64) as u64];
        let (keys, oldest) = (&self.keys, self.oldest);
        let hash_of = |serial: &u32| keys[serial.wrapping_sub(oldest) as usize].hash;
        let entry = self.index.entry(hash[0], |s| hash_of(s) == hash, |s| hash_of(s)[0]);
        let hashbrown::hash_table::Entry::Vacant(vacant) = entry else { return false };
        vacant.insert(oldest.wrapping_add(keys.len() as u32));
        if self.keys.len() == self.keys.capacity() {
            // Doubling past the cap would waste up to half of the memory.
            let left = (self.max_keys + 1).saturating_sub(self.keys.len());
            self.keys.reserve_exact(self.keys.len().min(left).max(64));
        }
        self.keys.push_back(Key { hash, time });
        self.fresh += 1;
        true
    }

    fn drop_oldest(&mut self) {
        if let Some(key) = self.keys.pop_front() {
            self.unindex(key, self.oldest);
            self.oldest = self.oldest.wrapping_add(1);
        }
    }

    fn unindex(&mut self, key: Key, serial: u32) {
        if let Ok(entry) = self.index.find_entry(key.hash[0], |&found| found == serial) {
            entry.remove();
        }
    }

    fn keep_fresh(&mut self) {
        self.fresh = 0;
        while self.keys.len() > self.max_keys {
            self.drop_oldest();
        }
    }
}

impl PartitionState for Seen {
    fn commit(&mut self, changes: &mut Vec<u8>) {
        self.keys.range(self.keys.len() - self.fresh..).for_each(|key| key.encode(changes));
        self.keep_fresh();
    }

    fn roll_back(&mut self) {
        for _ in 0..std::mem::take(&mut self.fresh) {
            if let Some(key) = self.keys.pop_back() {
                self.unindex(key, self.oldest.wrapping_add(self.keys.len() as u32));
            }
        }
    }

    fn snapshot(&self) -> Result<Vec<u8>> {
        let mut out = Vec::with_capacity(self.snapshot_size());
        self.keys.iter().for_each(|key| key.encode(&mut out));
        Ok(out)
    }

    fn snapshot_size(&self) -> usize {
        self.keys.len() * ENCODED
    }

    fn restore(&mut self, changes: &[u8]) -> Result<()> {
        let (words, rest) = changes.as_chunks::<8>();
        let (keys, odd_words) = words.as_chunks::<3>();
        if !rest.is_empty() || !odd_words.is_empty() {
            return Err(Error::fatal("its stored state is not that of a dedup"));
        }
        for key in keys {
            let [low, high, time] = key.map(u64::from_le_bytes);
            self.insert(u128::from(high) << 64 | u128::from(low), time as i64);
            self.keep_fresh();
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::scheduler::seeded::seeds;

    #[test]
    fn agrees_with_a_plain_list_through_roll_backs_and_restores() {
        for seed in seeds(200) {
            let mut rng = fastrand::Rng::with_seed(seed);
            let (window, cap) = (rng.i64(1..200), rng.usize(1..40));
            let mut seen = Seen::new(window, cap);
            seen.oldest = u32::MAX - 50;
            let (mut model, mut log, mut time): (Vec<(u128, i64)>, _, _) = (vec![], vec![], 0);
            for _ in 0..500 {
                time += rng.i64(1..5);
                model.retain(|&(_, at)| time - at < window);
                let before = model.clone();
                for _ in 0..rng.u8(1..4) {
                    // Keys collide in the half that the index uses.
                    let hash = rng.u128(..30) << 64 | rng.u128(..2);
                    let new = model.iter().all(|&(known, _)| known != hash);
                    assert_eq!(seen.insert(hash, time), new);
                    model.extend(new.then_some((hash, time)));
                }
                if rng.u8(..5) == 0 {
                    seen.roll_back();
                    model = before;
                } else {
                    seen.commit(&mut log);
                    model.drain(..model.len().saturating_sub(cap));
                }
                if rng.u8(..30) == 0 {
                    log = if rng.bool() { seen.snapshot().unwrap() } else { log };
                    seen = Seen::new(window, cap);
                    seen.restore(&log).unwrap();
                }
            }
        }
    }
}
