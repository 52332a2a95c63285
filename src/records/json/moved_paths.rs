//! Translates [`RedactionPaths`] from a record to the message that has the record inside it, as a
//! change event or a split message does. The layers of `formats` then redact the message with them.

use super::keep::KeptPaths;
use super::redact::{KeepList, RedactionPaths};

type Names = Vec<String>;

/// The paths of a [`RedactionPaths`] at their places in a message.
#[derive(Default)]
pub(crate) struct MovedPaths {
    pub masked: Vec<Names>,
    dropped: Vec<Names>,
    pub needed: Vec<Names>,
    pub tested: Vec<Names>,
    /// For each [`KeepList`], the value to which it applies, and the paths within that value.
    keep_lists: Vec<(Names, Vec<Names>)>,
}

/// Returns paths as a [`RedactionPaths`] holds them.
pub(crate) fn slices<'p>(paths: impl IntoIterator<Item = &'p Names>) -> Vec<&'p [String]> {
    paths.into_iter().map(Vec::as_slice).collect()
}

impl MovedPaths {
    /// Returns the paths for a message that has the record, or an array of records, at `place`.
    pub fn within(place: &[String], paths: &RedactionPaths<'_>) -> Self {
        let mut moved = Self::mapped(paths, |path| vec![[place, path].concat()]);
        let list = |list: &KeepList<'_>| ([place, list.within].concat(), list.paths.to_vec());
        moved.keep_lists = paths.keep_lists.iter().map(list).collect();
        moved
    }

    /// Replaces each path with those that `places` returns for it. Leaves out the keep lists.
    pub fn mapped(paths: &RedactionPaths<'_>, places: impl Fn(&[String]) -> Vec<Names>) -> Self {
        let all = |paths: &[&[String]]| paths.iter().flat_map(|path| places(path)).collect();
        Self {
            masked: all(&paths.masked),
            dropped: all(&paths.dropped),
            needed: all(&paths.needed),
            tested: all(&paths.tested),
            keep_lists: Vec::new(),
        }
    }

    /// Hides all of the message except the values at `paths`.
    pub fn keep_only(&mut self, paths: Vec<Names>) {
        self.keep_lists.push((Names::new(), paths));
    }

    pub fn extend(&mut self, other: Self) {
        self.masked.extend(other.masked);
        self.dropped.extend(other.dropped);
        self.needed.extend(other.needed);
        self.tested.extend(other.tested);
        self.keep_lists.extend(other.keep_lists);
    }

    pub fn borrowed(&self) -> RedactionPaths<'_> {
        let lists = self.keep_lists.iter();
        RedactionPaths {
            masked: slices(&self.masked),
            dropped: slices(&self.dropped),
            needed: slices(&self.needed),
            tested: slices(&self.tested),
            keep_lists: lists
                .map(|(within, paths)| KeepList { within, paths: KeptPaths::new(slices(paths)) })
                .collect(),
        }
    }
}
