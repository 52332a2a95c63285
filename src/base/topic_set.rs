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

    pub fn contains(&self, topic: &str) -> bool {
        self.pattern.as_ref().is_none_or(|pattern| pattern.is_match(topic))
            && !self.excluded.iter().any(|pattern| pattern.is_match(topic))
    }
}
