//! Merges two sorted iterators into one that can be read from either end. `Entries::range` uses it
//! to combine the entries in memory with the entries on disk.

use std::cmp::Ordering;

/// Merges `newer` and `older`, which are both sorted by `compare`. If both have the same key, only
/// the item from `newer` is returned.
pub(super) fn merge<T>(
    newer: impl DoubleEndedIterator<Item = T>,
    older: impl DoubleEndedIterator<Item = T>,
    compare: impl Fn(&T, &T) -> Ordering,
) -> impl DoubleEndedIterator<Item = T> {
    Merge { newer: PeekableAtBothEnds::of(newer), older: PeekableAtBothEnds::of(older), compare }
}

/// The iterator that [`merge`] returns.
struct Merge<A: Iterator, B: Iterator, F> {
    newer: PeekableAtBothEnds<A>,
    older: PeekableAtBothEnds<B>,
    compare: F,
}

/// An iterator whose next item can be inspected at either end.
struct PeekableAtBothEnds<I: Iterator> {
    middle: std::iter::Fuse<I>,
    front: Option<I::Item>,
    back: Option<I::Item>,
}

impl<I: DoubleEndedIterator> PeekableAtBothEnds<I> {
    fn of(items: I) -> Self {
        Self { middle: items.fuse(), front: None, back: None }
    }

    /// Returns the slot that holds the next item at one end. The caller consumes the item by taking
    /// it.
    fn peek(&mut self, from_back: bool) -> &mut Option<I::Item> {
        let Self { middle, front, back } = self;
        let (near, far) = if from_back { (back, front) } else { (front, back) };
        if near.is_none() {
            let next = if from_back { middle.next_back() } else { middle.next() };
            // The last remaining item may already have been peeked from the other end.
            *near = next.or_else(|| far.take());
        }
        near
    }
}

impl<T, A, B, F> Merge<A, B, F>
where
    A: DoubleEndedIterator<Item = T>,
    B: DoubleEndedIterator<Item = T>,
    F: Fn(&T, &T) -> Ordering,
{
    fn take(&mut self, from_back: bool) -> Option<T> {
        let newer = self.newer.peek(from_back);
        let older = self.older.peek(from_back);
        let (Some(new), Some(old)) = (&*newer, &*older) else {
            return newer.take().or_else(|| older.take());
        };
        let order = (self.compare)(new, old);
        match if from_back { order.reverse() } else { order } {
            Ordering::Less => newer.take(),
            Ordering::Greater => older.take(),
            Ordering::Equal => older.take().and(newer.take()),
        }
    }
}

impl<T, A, B, F> Iterator for Merge<A, B, F>
where
    A: DoubleEndedIterator<Item = T>,
    B: DoubleEndedIterator<Item = T>,
    F: Fn(&T, &T) -> Ordering,
{
    type Item = T;

    fn next(&mut self) -> Option<T> {
        self.take(false)
    }
}

impl<T, A, B, F> DoubleEndedIterator for Merge<A, B, F>
where
    A: DoubleEndedIterator<Item = T>,
    B: DoubleEndedIterator<Item = T>,
    F: Fn(&T, &T) -> Ordering,
{
    fn next_back(&mut self) -> Option<T> {
        self.take(true)
    }
}
