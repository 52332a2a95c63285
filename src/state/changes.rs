//! Buffers a bolt's encoded state changes until the partition task writes them to the changelog.
//! Changes are grouped by root, which is the source message or the tick that caused them, because a
//! write must contain all of a message's changes or none.

use std::collections::VecDeque;

/// One bolt's changes to one partition's state that are not in the changelog yet.
#[derive(Default)]
pub(crate) struct UnwrittenChanges {
    changes: Vec<u8>,
    /// The number of each root that changed the state, with the length of its changes in bytes.
    roots: VecDeque<(u64, usize)>,
}

impl UnwrittenChanges {
    /// Adds the changes of `root`. Roots must be added in ascending order.
    #[inline]
    pub fn push(&mut self, root: u64, changes: &[u8]) {
        if !changes.is_empty() {
            self.changes.extend_from_slice(changes);
            self.roots.push_back((root, changes.len()));
        }
    }

    /// Removes and returns the changes of the roots below `end`. `end` is a root's number within
    /// the partition task, not an offset.
    pub fn take_before(&mut self, end: u64) -> Vec<u8> {
        let count = self.roots.partition_point(|&(root, _)| root < end);
        let length: usize = self.roots.drain(..count).map(|(_, length)| length).sum();
        if length == 0 {
            return Vec::new();
        }
        let rest = self.changes.split_off(length);
        std::mem::replace(&mut self.changes, rest)
    }
}
