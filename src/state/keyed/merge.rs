//! Reads a state's entries in memory and those on disk as one sorted sequence, from either end.

use std::cmp::Ordering;

/// `newer` and `older` are sorted by `compare`. Where both have a key, `older`'s item is left out.
pub(super) fn merge<T>(
    newer: impl DoubleEndedIterator<Item = T>,
    older: impl DoubleEndedIterator<Item = T>,
    compare: impl Fn(&T, &T) -> Ordering,
) -> impl DoubleEndedIterator<Item = T> {
    Merge { newer: Ends::of(newer), older: Ends::of(older), compare }
}

struct Merge<A: Iterator, B: Iterator, F> {
    newer: Ends<A>,
    older: Ends<B>,
    compare: F,
}

/// An iterator with room to look at the next item at each end.
struct Ends<I: Iterator> {
    middle: std::iter::Fuse<I>,
    front: Option<I::Item>,
    back: Option<I::Item>,
}

impl<I: DoubleEndedIterator> Ends<I> {
    fn of(items: I) -> Self {
        Self { middle: items.fuse(), front: None, back: None }
    }

    fn peek(&mut self, from_back: bool) -> &mut Option<I::Item> {
        let Self { middle, front, back } = self;
        let (near, far) = if from_back { (back, front) } else { (front, back) };
        if near.is_none() {
            *near =
                if from_back { middle.next_back() } else { middle.next() }.or_else(|| far.take());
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
