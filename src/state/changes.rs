use std::collections::VecDeque;

/// One bolt's changes to one partition's state that are not in the changelog yet, by root.
#[derive(Default)]
pub(crate) struct Changes {
    changes: Vec<u8>,
    /// Each root that changed something, and the length of its changes.
    roots: VecDeque<(u64, usize)>,
}

impl Changes {
    /// Roots come in order.
    #[inline]
    pub fn note(&mut self, root: u64, changes: &[u8]) {
        if !changes.is_empty() {
            self.changes.extend_from_slice(changes);
            self.roots.push_back((root, changes.len()));
        }
    }

    /// Removes and gives the changes of the roots below `end`.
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
