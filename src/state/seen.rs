//! The state of dedup: hashes of keys in order of arrival, within a window and a cap.

use std::collections::VecDeque;

use super::PartitionState;
use super::serials::{Serials, Tag};
use crate::component::{Error, Result};

/// In the changelog: the hash, then the time in microseconds, both little-endian.
const ENCODED: usize = 24;

/// The most memory that a key takes, with its place in the index and room to grow.
pub(crate) const BYTES_PER_KEY: u64 = 48;

/// The slots of this many keys are fetched at once.
const AHEAD: usize = 32;
/// Keys are kept in pages of this many, so that none is ever moved.
const PAGE: usize = 256;

#[derive(Clone, Copy)]
pub(crate) struct Key {
    /// Not a `u128`, whose alignment would add a third to the size.
    hash: [u64; 2],
    time: i64,
}

impl Key {
    pub fn new(hash: u128, time: i64) -> Self {
        Self { hash: [hash as u64, (hash >> 64) as u64], time }
    }

    pub fn encode(&self) -> [u8; ENCODED] {
        let mut bytes = [0; ENCODED];
        let words = [self.hash[0], self.hash[1], self.time as u64];
        bytes.copy_from_slice(words.map(u64::to_le_bytes).as_flattened());
        bytes
    }

    fn tag(&self) -> Tag {
        Tag::of(self.hash[0])
    }
}

/// Keys, oldest first. Their serial numbers wrap.
#[derive(Default)]
struct Queue {
    pages: VecDeque<Vec<Key>>,
    /// How many keys of the first page are gone.
    gone: usize,
    len: usize,
    oldest_serial: u32,
}

impl Queue {
    fn get(&self, index: usize) -> &Key {
        &self.pages[(self.gone + index) / PAGE][(self.gone + index) % PAGE]
    }

    fn push(&mut self, key: Key) {
        match self.pages.back_mut() {
            Some(page) if page.len() < PAGE => page.push(key),
            _ => {
                let mut page = Vec::with_capacity(PAGE);
                page.push(key);
                self.pages.push_back(page);
            }
        }
        self.len += 1;
    }

    fn pop(&mut self) {
        (self.gone, self.len) = ((self.gone + 1) % PAGE, self.len - 1);
        self.oldest_serial = self.oldest_serial.wrapping_add(1);
        if self.gone == 0 {
            self.pages.pop_front();
        }
    }
}

pub(crate) struct Seen {
    window_us: i64,
    max_keys: usize,
    keys: Queue,
    index: Serials,
    /// How many keys the index has room for.
    room: usize,
}

impl Seen {
    pub fn new(window_us: i64, max_keys: usize) -> Self {
        Self { window_us, max_keys, keys: Queue::default(), index: Serials::new(), room: 0 }
    }

    /// Tells for each key, by its place, whether it is new. Times never go back. A repeat does not
    /// renew a key.
    pub fn insert_all(&mut self, keys: &[Key], mut tell: impl FnMut(usize, bool)) {
        for (number, chunk) in keys.chunks(AHEAD).enumerate() {
            self.index.warm(chunk.iter().map(Key::tag));
            if self.keys.len == self.max_keys || self.has_expired(chunk[chunk.len() - 1].time) {
                let leaving = 0..chunk.len().min(self.keys.len);
                self.index.warm(leaving.map(|index| self.keys.get(index).tag()));
            }
            for (place, &key) in (number * AHEAD..).zip(chunk) {
                tell(place, self.insert(key));
            }
        }
    }

    fn insert(&mut self, key: Key) -> bool {
        while self.has_expired(key.time) {
            self.drop_oldest();
        }
        if self.keys.len == self.room {
            self.grow();
        }
        let (keys, oldest) = (&self.keys, self.keys.oldest_serial);
        let is_same = |serial: u32| keys.get(serial.wrapping_sub(oldest) as usize).hash == key.hash;
        let is_new =
            self.index.add_unless(key.tag(), oldest.wrapping_add(keys.len as u32), is_same);
        if is_new {
            self.keys.push(key);
            if self.keys.len > self.max_keys {
                self.drop_oldest();
            }
        }
        is_new
    }

    #[cold]
    fn grow(&mut self) {
        // It halves down from the cap, so that the last step is a whole one.
        let sizes = std::iter::successors(Some(self.max_keys + 1), |size| Some(size / 2));
        let least = (self.room + 1).max(AHEAD.min(self.max_keys));
        self.room = sizes.take_while(|&size| size >= least).last().unwrap_or(least);
        self.index.resize(self.room);
    }

    fn has_expired(&self, now: i64) -> bool {
        self.keys.len > 0 && now.saturating_sub(self.keys.get(0).time) >= self.window_us
    }

    fn drop_oldest(&mut self) {
        self.index.remove(self.keys.get(0).tag(), self.keys.oldest_serial);
        self.keys.pop();
    }
}

impl PartitionState for Seen {
    fn snapshot(&self) -> Result<Vec<u8>> {
        let mut out = Vec::with_capacity(self.snapshot_size());
        let keys = self.keys.pages.iter().flatten().skip(self.keys.gone);
        keys.for_each(|key| out.extend_from_slice(&key.encode()));
        Ok(out)
    }

    fn snapshot_size(&self) -> usize {
        self.keys.len * ENCODED
    }

    fn restore(&mut self, changes: &[u8]) -> Result<()> {
        let (words, rest) = changes.as_chunks::<8>();
        let (keys, odd_words) = words.as_chunks::<3>();
        if !rest.is_empty() || !odd_words.is_empty() {
            return Err(Error::fatal("its stored state is not that of a dedup"));
        }
        let decode = |key: &[[u8; 8]; 3]| {
            let [low, high, time] = key.map(u64::from_le_bytes);
            Key { hash: [low, high], time: time as i64 }
        };
        for keys in keys.chunks(PAGE) {
            self.insert_all(&Vec::from_iter(keys.iter().map(decode)), |_, _| {});
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::scheduler::seeded::seeds;

    #[test]
    fn agrees_with_a_plain_list_through_restores() {
        for seed in seeds(200) {
            let mut rng = fastrand::Rng::with_seed(seed);
            let scale = [40, 40, 40, 3 * PAGE][seed as usize % 4];
            let (window, cap) = (rng.i64(1..5 * scale as i64), rng.usize(1..scale));
            // Keys collide in their tags, and some are at home in the last slot.
            let mut tags = Vec::from_iter((0..rng.usize(..scale)).map(|_| rng.u32(..)));
            tags.push(u32::MAX);
            let mut seen = Seen::new(window, cap);
            seen.keys.oldest_serial = u32::MAX - 50;
            let (mut model, mut log, mut time): (Vec<Key>, Vec<u8>, _) = (vec![], vec![], 0);
            for _ in 0..40 {
                let keys = Vec::from_iter((0..rng.usize(..2 * AHEAD)).map(|_| {
                    time += rng.i64(0..3);
                    Key::new(rng.u128(..4) << 64 | u128::from(tags[rng.usize(..tags.len())]), time)
                }));
                let mut told = 0;
                seen.insert_all(&keys, |place, is_new| {
                    let key = keys[place];
                    model.retain(|known| key.time - known.time < window);
                    assert_eq!(is_new, model.iter().all(|known| known.hash != key.hash));
                    assert_eq!(place, told);
                    told += 1;
                    if is_new {
                        log.extend(key.encode());
                        model.push(key);
                        model.drain(..model.len().saturating_sub(cap));
                    }
                });
                assert_eq!(told, keys.len());
                if rng.u8(..10) == 0 {
                    log = if rng.bool() { seen.snapshot().unwrap() } else { log };
                    seen = Seen::new(window, cap);
                    seen.restore(&log).unwrap();
                }
            }
        }
    }
}
