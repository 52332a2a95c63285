//! The listing of the `dead-letters` command and of the UI: counts rejected records by status, and
//! groups their rejects by component and error, with a few examples each. The groups have the rejects
//! that are open or not committed yet.
//!
//! A record counts once in the totals, and once in a group of each component that has rejected it.
//! Further dead letters of the same reject do not count.

use std::collections::BTreeMap;

use serde::Serialize;
use xxhash_rust::xxh3::xxh3_64;

use super::error_pattern::ErrorPattern;
use super::selection::for_each_dead_letter;
use super::{DeadLetterFilter, ParsedDeadLetter, RejectStatus, TopicRejects};
use crate::api::replay_hooks::PartitionOffset;
use crate::base::Result;
use crate::ops::AdminContext;
use crate::records::fields::{FieldRules, ShownPayload};
use crate::tracking::Elements;

/// Errors may vary in ways that [`ErrorPattern`] does not detect. Beyond this many groups, a
/// component's further errors share one group.
const MAX_GROUPS: usize = 1000;
/// How much of a message's value an example shows.
const EXAMPLE_BYTES: usize = 300;

/// The arguments of a listing.
#[derive(Default)]
pub(crate) struct ListingRequest {
    pub selection: DeadLetterFilter,
    /// The maximum number of examples to show for each group.
    pub examples: usize,
    /// Whether examples show the masked and dropped values that their dead letters still have.
    pub reveals: bool,
    /// The maximum number of rejects to read, since each takes memory.
    pub max_rejects: Option<usize>,
}

/// Counts of rejected records by [`RejectStatus`].
#[derive(Debug, Default, Serialize)]
pub(crate) struct DeadLetterListing {
    /// Largest first.
    pub groups: Vec<ErrorGroup>,
    /// The records in `groups`, which are those of `open` and of `uncommitted`.
    pub total: u64,
    pub open: u64,
    pub uncommitted: u64,
    pub replayed: u64,
    pub dismissed: u64,
    /// The records whose rejects no commit lists, including those of `uncommitted`.
    pub unconfirmed: u64,
    /// The records with open rejects whose dead letters are gone.
    pub without_letter: u64,
    /// Whether reading stopped at [`ListingRequest::max_rejects`].
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    #[serde(rename = "partial")]
    pub is_partial: bool,
}

/// The rejects of one component that have the same error pattern.
#[derive(Debug, Default, Serialize)]
pub(crate) struct ErrorGroup {
    pub component: String,
    /// The error, without the numbers and the quoted text that differ within the group.
    pub error: String,
    pub count: u64,
    /// The part of `count` that is not committed yet.
    pub uncommitted: u64,
    pub examples: Vec<DeadLetterExample>,
}

/// One dead letter of a group.
#[derive(Debug, Serialize)]
pub(crate) struct DeadLetterExample {
    pub topic: String,
    pub partition: i32,
    pub offset: i64,
    /// The elements that are missing, unless the whole message is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub elements: Option<Elements>,
    pub error: String,
    /// The start of the message's value, as text.
    pub value: Option<String>,
    /// Whether the message's value is longer than `value`.
    #[serde(rename = "cut")]
    pub is_cut: bool,
    #[serde(skip)]
    key: RejectKey,
}

/// Identifies a reject. The rejects of one record are neighbours in the order of the keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct RejectKey {
    record: RecordKey,
    /// A hash of the component's name.
    component: u64,
}

/// Identifies a record, or a tick of one component.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct RecordKey {
    /// A hash of the topic's name and id, and for a tick of its component.
    origin: u64,
    partition_offset: PartitionOffset,
}

/// What the newest dead letter of a reject says.
struct SeenReject {
    status: RejectStatus,
    is_selected: bool,
    is_tick: bool,
    /// The index of the reject's group, if the reject is listed.
    group: Option<usize>,
}

/// Reads the selected dead letters, and counts and groups them.
pub(crate) async fn list(
    admin: &AdminContext,
    request: &ListingRequest,
) -> Result<DeadLetterListing> {
    list_and_visit(admin, request, |_, _| {}).await
}

/// Like [`list`], and also calls `visit` with each dead letter that it reads.
pub(in crate::ops) async fn list_and_visit(
    admin: &AdminContext,
    request: &ListingRequest,
    mut visit: impl FnMut(&ParsedDeadLetter, &TopicRejects),
) -> Result<DeadLetterListing> {
    let rejects = request.selection.rejects(admin).await?;
    let mut builder = ListingBuilder::default();
    let mut is_partial = false;
    for_each_dead_letter(admin, &rejects, |dead_letter, rejects| {
        is_partial = request.max_rejects.is_some_and(|max| builder.seen.len() >= max);
        if !is_partial {
            visit(&dead_letter, rejects);
            builder.add(dead_letter, rejects, request, &admin.topology.rules);
        }
        !is_partial
    })
    .await?;
    if is_partial {
        return Ok(DeadLetterListing { is_partial, ..builder.finish() });
    }
    let confirmed: u64 =
        rejects.values().filter(|rejects| rejects.has_ledger).map(TopicRejects::count_open).sum();
    let statuses = builder.record_statuses(|reject| !reject.is_tick);
    let with_letter = statuses.iter().filter(|&&status| status == RejectStatus::Open).count();
    let without_letter = confirmed.saturating_sub(with_letter as u64);
    Ok(DeadLetterListing { without_letter, ..builder.finish() })
}

/// Builds a listing from dead letters, which must be added oldest first.
#[derive(Default)]
struct ListingBuilder {
    groups: Vec<ErrorGroup>,
    /// What the errors of each group have in common, in the order of `groups`.
    patterns: Vec<ErrorPattern>,
    /// The index in `groups` for each component and key of an error pattern.
    indexes: BTreeMap<(String, String), usize>,
    seen: BTreeMap<RejectKey, SeenReject>,
}

impl ListingBuilder {
    /// Adds a dead letter. If its reject has an earlier dead letter, this one replaces it.
    fn add(
        &mut self,
        dead_letter: ParsedDeadLetter,
        rejects: &TopicRejects,
        request: &ListingRequest,
        rules: &FieldRules,
    ) {
        let key = RejectKey::of(&dead_letter);
        let status = rejects.status(&dead_letter);
        let is_selected = request.selection.matches(&dead_letter);
        let is_listed =
            is_selected && matches!(status, RejectStatus::Open | RejectStatus::Uncommitted);
        let group = is_listed.then(|| self.group_of(&dead_letter));

        let reject = SeenReject { status, is_selected, is_tick: dead_letter.is_tick, group };
        if let Some(former) = self.seen.insert(key, reject).and_then(|former| former.group) {
            self.groups[former].examples.retain(|example| example.key != key);
        }
        let Some(examples) = group.map(|index| &mut self.groups[index].examples) else { return };
        if examples.len() < request.examples {
            let elements = rejects.open_elements(&dead_letter);
            examples.push(DeadLetterExample::new(dead_letter, elements, request.reveals, rules));
        }
    }

    /// Returns the index of a dead letter's group, and creates the group if it is new.
    fn group_of(&mut self, dead_letter: &ParsedDeadLetter) -> usize {
        let component = &dead_letter.component;
        let mut pattern = ErrorPattern::of(dead_letter.cause());
        let mut name = (component.clone(), pattern.key());
        if self.groups.len() >= MAX_GROUPS && !self.indexes.contains_key(&name) {
            pattern = ErrorPattern::of("(other errors)");
            name.1 = pattern.key();
        }
        let index = *self.indexes.entry(name).or_insert(self.groups.len());
        if let Some(common) = self.patterns.get_mut(index) {
            common.merge(&pattern);
        } else {
            self.patterns.push(pattern);
            self.groups.push(ErrorGroup { component: component.clone(), ..ErrorGroup::default() });
        }
        index
    }

    /// Returns the status of each record, going by those of its rejects that `counts` accepts.
    fn record_statuses(&self, counts: impl Fn(&SeenReject) -> bool) -> Vec<RejectStatus> {
        let mut statuses: Vec<RejectStatus> = Vec::new();
        let mut previous = None;
        for (key, reject) in self.seen.iter().filter(|(_, reject)| counts(reject)) {
            match statuses.last_mut() {
                Some(status) if previous == Some(key.record) => {
                    *status = reject.status.min(*status)
                }
                _ => statuses.push(reject.status),
            }
            previous = Some(key.record);
        }
        statuses
    }

    fn finish(mut self) -> DeadLetterListing {
        let statuses = self.record_statuses(|reject| reject.is_selected);
        let count = |wanted| statuses.iter().filter(|&&status| status == wanted).count() as u64;
        let open = count(RejectStatus::Open);
        let uncommitted = count(RejectStatus::Uncommitted);

        for reject in self.seen.values() {
            let Some(index) = reject.group else { continue };
            self.groups[index].count += 1;
            self.groups[index].uncommitted += u64::from(reject.status == RejectStatus::Uncommitted);
        }
        for (group, pattern) in self.groups.iter_mut().zip(&self.patterns) {
            group.error = pattern.title();
        }
        self.groups.retain(|group| group.count > 0);
        self.groups.sort_by_key(|group| std::cmp::Reverse(group.count));
        DeadLetterListing {
            groups: self.groups,
            total: open + uncommitted,
            open,
            uncommitted,
            replayed: count(RejectStatus::Replayed),
            dismissed: count(RejectStatus::Dismissed),
            unconfirmed: uncommitted + count(RejectStatus::Unconfirmed),
            ..DeadLetterListing::default()
        }
    }
}

impl RejectKey {
    fn of(dead_letter: &ParsedDeadLetter) -> Self {
        let ParsedDeadLetter { topic, topic_id, component, is_tick, partition_offset, .. } =
            dead_letter;
        let ticked = if *is_tick { &**component } else { "" };
        let origin = xxh3_64([topic.as_str(), topic_id, ticked].join("\0").as_bytes());
        let record = RecordKey { origin, partition_offset: *partition_offset };
        Self { record, component: xxh3_64(component.as_bytes()) }
    }
}

impl DeadLetterExample {
    fn new(
        dead_letter: ParsedDeadLetter,
        elements: Option<Elements>,
        reveals: bool,
        rules: &FieldRules,
    ) -> Self {
        let key = RejectKey::of(&dead_letter);
        let ParsedDeadLetter {
            topic,
            partition_offset: (partition, offset),
            error,
            message,
            omitted_bytes,
            ..
        } = dead_letter;
        let payload = if reveals {
            ShownPayload::whole(&message)
        } else {
            rules.shown_payload(&topic, &message)
        };
        let is_cut = payload.value.as_ref().is_some_and(|value| value.len() > EXAMPLE_BYTES);
        let value =
            payload.value.map(|value| value[..value.floor_char_boundary(EXAMPLE_BYTES)].to_owned());
        let pointer =
            |bytes| format!("({bytes} bytes, too large for a dead letter; the topic has them)");
        let value = value.or(omitted_bytes.map(pointer));
        Self { topic, partition, offset, elements, error, value, is_cut, key }
    }
}
