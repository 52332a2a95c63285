//! A compact set of offsets in one partition.
//!
//! Commits use it to list the records that were stored, dropped or rejected, and audits and replays
//! compute with those lists. Consecutive offsets form one run, so a set is usually tiny. The runs are
//! sorted, and never overlap or touch.

use std::ops::Range;

use serde::{Deserialize, Serialize};

/// A set of offsets, as ascending runs of a first offset and a count. For example, the offsets 3,
/// 7, 8 and 9 are stored as `[[3, 1], [7, 3]]`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Vec<(i64, i64)>")]
pub(crate) struct Offsets(Vec<(i64, i64)>);

impl Offsets {
    /// Adds an offset that is not below any added before.
    pub fn push(&mut self, offset: i64) {
        self.push_range(offset..offset + 1);
    }

    /// Adds offsets that begin no lower than any added before.
    pub fn push_range(&mut self, Range { start, end }: Range<i64>) {
        match self.0.last_mut() {
            _ if start >= end => {}
            Some((first, count)) if start <= *first + *count => *count = (*count).max(end - *first),
            _ => self.0.push((start, end - start)),
        }
    }

    /// Adds any offsets. This is fast if they all come after the offsets in the set.
    pub fn add(&mut self, others: &Self) {
        if others.0.first().is_none_or(|(first, _)| *first >= self.bounds().end - 1) {
            others.ranges().for_each(|range| self.push_range(range));
        } else {
            *self = self.ranges().chain(others.ranges()).collect();
        }
    }

    pub fn remove(&mut self, others: &Self) {
        if others.bounds().start < self.bounds().end {
            *self = self.without(others);
        }
    }

    /// Returns the offsets that are not in `others`.
    pub fn without(&self, others: &Self) -> Self {
        let mut rest = Self::default();
        for mut range in self.ranges() {
            for removed in others.overlapping(range.clone()) {
                rest.push_range(range.start..removed.start);
                range.start = removed.end;
            }
            rest.push_range(range);
        }
        rest
    }

    /// Returns the intersection of the two sets.
    pub fn shared_with(&self, others: &Self) -> Self {
        self.without(&self.without(others))
    }

    /// Returns the offsets that are in `range`.
    pub fn within(&self, range: Range<i64>) -> Self {
        self.overlapping(range).collect()
    }

    /// Returns the runs that overlap `range`, clipped to it.
    fn overlapping(&self, range: Range<i64>) -> impl Iterator<Item = Range<i64>> {
        let skipped = self.0.partition_point(|&(first, count)| first + count <= range.start);
        let runs = self.0[skipped..].iter().take_while(move |&&(first, _)| first < range.end);
        runs.map(move |&(first, count)| first.max(range.start)..range.end.min(first + count))
    }

    pub fn contains(&self, offset: i64) -> bool {
        self.overlapping(offset..offset.saturating_add(1)).next().is_some()
    }

    /// Returns the lowest offset that is at least `offset`.
    pub fn first_from(&self, offset: i64) -> Option<i64> {
        self.overlapping(offset..i64::MAX).next().map(|range| range.start)
    }

    /// Returns the smallest range that contains all offsets, or `0..0` for an empty set.
    pub fn bounds(&self) -> Range<i64> {
        match (self.0.first(), self.0.last()) {
            (Some(&(lowest, _)), Some(&(first, count))) => lowest..first + count,
            _ => 0..0,
        }
    }

    pub fn ranges(&self) -> impl Iterator<Item = Range<i64>> {
        self.0.iter().map(|&(first, count)| first..first + count)
    }

    pub fn count(&self) -> u64 {
        self.0.iter().map(|&(_, count)| count as u64).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Shows the set after its noun, as `offset 3` or `offsets 3, 7-9`.
    pub fn in_words(&self) -> String {
        format!("{} {self}", if self.count() == 1 { "offset" } else { "offsets" })
    }

    /// Returns the memory that the set takes.
    pub fn bytes(&self) -> usize {
        size_of_val(&self.0[..])
    }
}

/// The ranges may come in any order, and overlap.
impl FromIterator<Range<i64>> for Offsets {
    fn from_iter<I: IntoIterator<Item = Range<i64>>>(ranges: I) -> Self {
        let mut ranges = Vec::from_iter(ranges);
        let mut all = Self::default();
        ranges.sort_by_key(|range| range.start);
        ranges.into_iter().for_each(|range| all.push_range(range.start.max(0)..range.end));
        all
    }
}

impl From<Range<i64>> for Offsets {
    fn from(range: Range<i64>) -> Self {
        Self::from_iter([range])
    }
}

impl From<Vec<(i64, i64)>> for Offsets {
    fn from(runs: Vec<(i64, i64)>) -> Self {
        runs.into_iter().map(|(first, count)| first..first.saturating_add(count)).collect()
    }
}

/// Shows the first few runs, as `3, 7-9`.
impl std::fmt::Display for Offsets {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        const SHOWN: usize = 5;
        let show = |&(first, count): &(i64, i64)| match count {
            1 => first.to_string(),
            _ => format!("{first}-{}", first + count - 1),
        };
        let more = if self.0.len() > SHOWN { ", ..." } else { "" };
        write!(f, "{}{more}", Vec::from_iter(self.0.iter().take(SHOWN).map(show)).join(", "))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::base::scheduler::seeded::seeds;

    #[test]
    fn offsets_behave_as_a_plain_set() {
        for seed in seeds(500) {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut range = || {
                let start = rng.i64(0..60);
                start..start + rng.i64(0..8)
            };
            let one = Vec::from_iter((0..seed % 9).map(|_| range()));
            let other = Vec::from_iter((0..seed % 9).map(|_| range()));
            let plain =
                |ranges: &[Range<i64>]| BTreeSet::from_iter(ranges.iter().cloned().flatten());
            let set = |plain: BTreeSet<i64>| Offsets::from_iter(plain.iter().map(|&o| o..o + 1));
            let a = plain(&one);
            let b = plain(&other);
            let window = range();
            let one = Offsets::from_iter(one);
            let other = Offsets::from_iter(other);
            assert!(one.ranges().flatten().eq(a.clone()) && one.count() == a.len() as u64);
            assert!((-1..70).all(|offset| one.contains(offset) == a.contains(&offset)));
            assert_eq!(one.within(window.clone()), set(a.range(window).copied().collect()));
            let mut more = one.clone();
            let mut fewer = one;
            more.add(&other);
            fewer.remove(&other);
            assert_eq!((more, fewer), (set(&a | &b), set(&a - &b)));
        }
    }
}
