//! The index of a dedup: from a hash to the serial numbers of keys.
//!
//! Nearly every look-up misses the processor's caches. Unlike a general hash table, this one needs
//! one cache line for it, can fetch many such lines at once, and grows without reading any key.

/// Open addressing with linear probing. A slot holds 32 bits of a hash above a serial number, or 0.
pub(super) struct Serials {
    slots: Vec<u64>,
}

/// The part of a hash that is kept. It is never 0.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Tag(u32);

impl Tag {
    pub fn of(hash: u64) -> Self {
        Self(hash as u32 | 1)
    }

    fn in_slot(slot: u64) -> Self {
        Self((slot >> 32) as u32)
    }

    fn with(self, serial: u32) -> u64 {
        u64::from(self.0) << 32 | u64::from(serial)
    }
}

impl Serials {
    pub fn new() -> Self {
        Self { slots: vec![0] }
    }

    /// Makes room for `count` entries in all. The caller must never add more.
    pub fn resize(&mut self, count: usize) {
        let old = std::mem::take(&mut self.slots);
        // Not `vec![0; n]`, whose pages would fault twice: when they are read, and when written.
        self.slots.resize(count + count / 2 + 1, std::hint::black_box(0));
        for slot in old.into_iter().filter(|&slot| slot != 0) {
            self.add_unless(Tag::in_slot(slot), slot as u32, |_| false);
        }
    }

    /// Brings the slots of these tags into the cache. No load waits for another.
    pub fn warm(&self, tags: impl Iterator<Item = Tag>) {
        std::hint::black_box(tags.fold(0, |all, tag| all ^ self.slots[self.home(tag)]));
    }

    /// Says whether it was added, which it is unless an entry with this tag `is_same`.
    pub fn add_unless(&mut self, tag: Tag, serial: u32, is_same: impl Fn(u32) -> bool) -> bool {
        let mut at = self.home(tag);
        while self.slots[at] != 0 {
            if Tag::in_slot(self.slots[at]) == tag && is_same(self.slots[at] as u32) {
                return false;
            }
            at = self.after(at);
        }
        self.slots[at] = tag.with(serial);
        true
    }

    pub fn remove(&mut self, tag: Tag, serial: u32) {
        let mut hole = self.home(tag);
        while self.slots[hole] != tag.with(serial) && self.slots[hole] != 0 {
            hole = self.after(hole);
        }
        // A search ends at a hole, so the entries whose search passes this one move up.
        let mut at = self.after(hole);
        while self.slots[hole] != 0 && self.slots[at] != 0 {
            let home = self.home(Tag::in_slot(self.slots[at]));
            if at.wrapping_sub(home) >= at.wrapping_sub(hole) {
                self.slots[hole] = self.slots[at];
                hole = at;
            }
            at = self.after(at);
        }
        self.slots[hole] = 0;
    }

    /// It rises with the tag, so growing reads and writes in order.
    fn home(&self, tag: Tag) -> usize {
        ((u64::from(tag.0) * self.slots.len() as u64) >> 32) as usize
    }

    fn after(&self, at: usize) -> usize {
        if at + 1 == self.slots.len() { 0 } else { at + 1 }
    }
}
