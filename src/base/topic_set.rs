//! [`TopicSet`]: the topics to which a step of a topology applies.

use regex::Regex;

/// The topics that match one pattern, except those that match any of several others. The default
/// is all topics.
#[derive(Clone, Debug, Default)]
pub(crate) struct TopicSet {
    pattern: Option<Regex>,
    excluded: Vec<Regex>,
}

impl TopicSet {
    /// Returns the topics that match `pattern`, or all topics if there is no pattern.
    pub fn matching(pattern: Option<Regex>) -> Self {
        Self { pattern, excluded: Vec::new() }
    }

    /// Returns the set without the topics that match the pattern of any of the `earlier` sets. This
    /// is for sections of which a topic takes only the first that matches.
    pub fn after<'a>(mut self, earlier: impl IntoIterator<Item = &'a Self>) -> Self {
        self.excluded.extend(earlier.into_iter().filter_map(|set| set.pattern.clone()));
        self
    }

    pub fn contains(&self, topic: &str) -> bool {
        self.pattern.as_ref().is_none_or(|pattern| pattern.is_match(topic))
            && !self.excluded.iter().any(|pattern| pattern.is_match(topic))
    }

    pub fn is_all(&self) -> bool {
        self.pattern.is_none() && self.excluded.is_empty()
    }

    /// Whether the set is known to have every topic of `other`, whichever topics exist.
    pub fn covers(&self, other: &Self) -> bool {
        let is_same_pattern =
            self.pattern.as_ref().map(Regex::as_str) == other.pattern.as_ref().map(Regex::as_str);
        self.is_all() || (is_same_pattern && self.excluded.is_empty())
    }
}
