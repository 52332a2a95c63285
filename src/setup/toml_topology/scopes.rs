//! Reads the keys `name` and `topics`, which each repeatable step of the
//! [ingest](mod@super::ingest) topology has, and refuses a section that no topic would use.

use crate::base::{Result, TopicSet};
use crate::config::{Config, Section, units};

/// Which sections of one kind a topic takes.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Matching {
    First,
    Every,
}

/// One section of a step, with the topics to which it applies.
pub(super) struct Scope {
    /// The name of the step's component: `dedup`, or `dedup-orders` if the section has that `name`.
    pub component: String,
    pub topics: TopicSet,
    pub section: Section,
}

impl Scope {
    /// Whether a setting, such as `dedup.orders.key`, is in this section.
    pub fn has_setting(&self, setting: &str) -> bool {
        let key = setting.strip_prefix(&self.section.name_with_label());
        key.is_some_and(|key| key.starts_with('.'))
    }
}

/// The topics that the topology reads, as far as its settings tell.
#[derive(Clone, Copy)]
pub(super) struct ListedTopics<'a>(
    /// Empty if the spout has a pattern.
    pub &'a [String],
);

impl ListedTopics<'_> {
    /// Whether every topic of `inner` is in `outer`. False if that cannot be known.
    pub fn covers(self, outer: &TopicSet, inner: &TopicSet) -> bool {
        let is_covered = |topic: &String| outer.contains(topic) || !inner.contains(topic);
        outer.covers(inner) || (!self.0.is_empty() && self.0.iter().all(is_covered))
    }

    /// Whether some topic is certain to be in both sets.
    pub fn overlap(self, one: &TopicSet, other: &TopicSet) -> bool {
        match self.0 {
            [] => one.covers(other) || other.covers(one),
            topics => topics.iter().any(|topic| one.contains(topic) && other.contains(topic)),
        }
    }

    /// Whether some topic may be in both sets.
    pub fn may_overlap(self, one: &TopicSet, other: &TopicSet) -> bool {
        self.0.is_empty() || self.overlap(one, other)
    }
}

/// Returns the scope of each section called `kind`, in the order of the file.
pub(super) fn read_scopes(
    config: &Config,
    kind: &str,
    matching: Matching,
    listed: ListedTopics<'_>,
) -> Result<Vec<Scope>> {
    let sections = config.sections(kind)?;
    let is_repeated = sections.len() > 1;
    let mut scopes: Vec<Scope> = Vec::new();
    for section in sections {
        let component = match section.text("name")? {
            None if is_repeated => return Err(section.missing("name", "\"orders\"")),
            // A section that is named after its kind keeps the component, and so the dedup keys, that
            // it had while it was the only one.
            Some(name) if name != kind => format!("{kind}-{name}"),
            _ => kind.to_owned(),
        };
        if scopes.iter().any(|earlier| earlier.component == component) {
            return Err(section.error("name", format!("is also that of an earlier `[[{kind}]]`")));
        }

        let mut topics = TopicSet::matching(section.parse("topics", units::pattern)?);
        check_matches_any(&section, &topics, listed)?;
        if matching == Matching::First {
            check_is_not_shadowed(&section, &topics, &scopes, listed)?;
            topics = topics.after(scopes.iter().map(|earlier| &earlier.topics));
        }
        scopes.push(Scope { component, topics, section });
    }
    Ok(scopes)
}

/// Refuses a pattern that matches nothing, because a typo in it would silently turn off a mask.
fn check_matches_any(section: &Section, topics: &TopicSet, listed: ListedTopics<'_>) -> Result<()> {
    let ListedTopics(listed) = listed;
    if listed.is_empty() || listed.iter().any(|topic| topics.contains(topic)) {
        return Ok(());
    }
    let why = format!(
        "matches none of {listed:?}; write a regular expression for whole names, such as \"a|b\" or \"orders-.*\""
    );
    Err(section.error("topics", why))
}

/// Refuses a section whose topics are all taken by `earlier` sections. A last section with no `topics`
/// is allowed even so, as the default for topics that are added later.
fn check_is_not_shadowed(
    section: &Section,
    topics: &TopicSet,
    earlier: &[Scope],
    ListedTopics(listed): ListedTopics<'_>,
) -> Result<()> {
    let is_taken = |topic: &String| earlier.iter().any(|scope| scope.topics.contains(topic));
    let mut matched = listed.iter().filter(|topic| topics.contains(topic));
    let is_shadowed = earlier.iter().any(|scope| !scope.section.has("topics"))
        || (section.has("topics") && !listed.is_empty() && matched.all(is_taken));
    if !is_shadowed {
        return Ok(());
    }
    let kind = section.name();
    let why = format!(
        "leaves this section no topic, since each topic takes the first `[[{kind}]]` that matches it; move the section up"
    );
    Err(section.error("topics", why))
}
