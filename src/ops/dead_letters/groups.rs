//! The listing of the `dead-letters` command and of the UI: counts rejects by status, and groups the
//! open ones by component and error, with a few examples each. A reject is open until it is replayed or
//! dismissed. A reject with several dead letters counts once.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::Regex;
use serde::Serialize;

use super::selection::for_each_dead_letter;
use super::{DeadLetterFilter, ParsedDeadLetter, RejectStatus, TopicRejects};
use crate::api::replay_hooks::PartitionOffset;
use crate::base::Result;
use crate::ops::AdminContext;
use crate::records::fields::{FieldRules, ShownPayload};
use crate::spi::Rejection;

/// Errors may vary in ways that `pattern` does not remove. Beyond this many groups, a component's
/// further errors share one group.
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

/// Counts of rejects by [`RejectStatus`]. A reject with several dead letters counts once.
#[derive(Debug, Default, Serialize)]
pub(crate) struct DeadLetterListing {
    /// The groups of open rejects, largest first.
    pub groups: Vec<ErrorGroup>,
    pub open: u64,
    pub replayed: u64,
    pub dismissed: u64,
    pub unconfirmed: u64,
    /// Open rejects whose dead letters are gone.
    pub without_letter: u64,
    /// Whether reading stopped at [`ListingRequest::max_rejects`].
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    #[serde(rename = "partial")]
    pub is_partial: bool,
}

/// The open rejects of one component that have the same error pattern.
#[derive(Debug, Default, Serialize)]
pub(crate) struct ErrorGroup {
    pub component: String,
    /// The error, with numbers and quoted text left out.
    pub error: String,
    pub count: u64,
    pub examples: Vec<DeadLetterExample>,
}

/// One dead letter of a group.
#[derive(Debug, Serialize)]
pub(crate) struct DeadLetterExample {
    pub topic: String,
    pub partition: i32,
    pub offset: i64,
    pub error: String,
    /// The start of the message's value, as text.
    pub value: Option<String>,
    #[serde(skip)]
    key: RejectKey,
}

/// Identifies a reject: a hash of its topic, topic id and component, and its partition and offset.
type RejectKey = (u64, PartitionOffset);

/// Reads the selected dead letters, and counts and groups them.
pub(crate) async fn list(
    admin: &AdminContext,
    request: &ListingRequest,
) -> Result<DeadLetterListing> {
    let rejects = request.selection.rejects(admin).await?;
    let mut builder = ListingBuilder::default();
    for_each_dead_letter(admin, &rejects, |dead_letter, rejects| {
        builder.listing.is_partial =
            request.max_rejects.is_some_and(|max| builder.seen.len() >= max);
        if !builder.listing.is_partial {
            builder.add(dead_letter, rejects, request, &admin.topology.rules);
        }
        !builder.listing.is_partial
    })
    .await?;
    if builder.listing.is_partial {
        return Ok(builder.finish());
    }
    let confirmed: u64 =
        rejects.values().filter(|rejects| rejects.has_ledger).map(TopicRejects::count_open).sum();
    Ok(DeadLetterListing {
        without_letter: confirmed.saturating_sub(builder.open_records),
        ..builder.finish()
    })
}

/// Builds a listing from dead letters, which must be added oldest first.
#[derive(Default)]
struct ListingBuilder {
    listing: DeadLetterListing,
    /// The index in `listing.groups` for each component and error pattern.
    indexes: BTreeMap<(String, String), usize>,
    /// Each reject so far, with the group of its newest dead letter if it is open and selected.
    seen: BTreeMap<RejectKey, Option<usize>>,
    /// The open rejects so far, selected or not, apart from ticks.
    open_records: u64,
}

impl ListingBuilder {
    /// Counts a dead letter. If its reject has an earlier dead letter, this one replaces it.
    fn add(
        &mut self,
        dead_letter: ParsedDeadLetter,
        rejects: &TopicRejects,
        request: &ListingRequest,
        rules: &FieldRules,
    ) {
        let names = [
            &*dead_letter.topic,
            &dead_letter.topic_id,
            &dead_letter.component,
            if dead_letter.is_tick { "tick" } else { "" },
        ];
        let key =
            (xxhash_rust::xxh3::xxh3_64(names.join("\0").as_bytes()), dead_letter.partition_offset);
        let status = rejects.status(&dead_letter);
        let is_new = !self.seen.contains_key(&key);
        let is_wanted = request.selection.matches(&dead_letter);
        self.open_records +=
            u64::from(is_new && status == RejectStatus::Open && !dead_letter.is_tick);
        let count = match status {
            RejectStatus::Open => &mut self.listing.open,
            RejectStatus::Replayed => &mut self.listing.replayed,
            RejectStatus::Dismissed => &mut self.listing.dismissed,
            RejectStatus::Unconfirmed => &mut self.listing.unconfirmed,
        };
        *count += u64::from(is_new && is_wanted);

        let index =
            (is_wanted && status == RejectStatus::Open).then(|| self.group_of(&dead_letter));
        let groups = &mut self.listing.groups;
        if let Some(Some(former)) = self.seen.insert(key, index) {
            groups[former].count -= 1;
            groups[former].examples.retain(|example| example.key != key);
        }
        let Some(group) = index.map(|index| &mut groups[index]) else { return };
        group.count += 1;
        if group.examples.len() < request.examples {
            let ParsedDeadLetter {
                topic,
                partition_offset: (partition, offset),
                error,
                message,
                omitted_bytes,
                ..
            } = dead_letter;
            let payload = if request.reveals {
                ShownPayload::whole(&message)
            } else {
                rules.shown_payload(&topic, &message)
            };
            let value = payload
                .value
                .map(|value| value[..value.floor_char_boundary(EXAMPLE_BYTES)].to_owned());
            let pointer =
                |bytes| format!("({bytes} bytes, too large for a dead letter; the topic has them)");
            let value = value.or(omitted_bytes.map(pointer));
            group.examples.push(DeadLetterExample { topic, partition, offset, error, value, key });
        }
    }

    /// Returns the index of a dead letter's group, and creates the group if it is new.
    fn group_of(&mut self, dead_letter: &ParsedDeadLetter) -> usize {
        let groups = &mut self.listing.groups;
        let mut name = (dead_letter.component.clone(), pattern(&dead_letter.error));
        if groups.len() >= MAX_GROUPS && !self.indexes.contains_key(&name) {
            name.1 = "(other errors)".to_owned();
        }
        *self.indexes.entry(name).or_insert_with_key(|(component, error)| {
            groups.push(ErrorGroup {
                component: component.clone(),
                error: error.clone(),
                ..ErrorGroup::default()
            });
            groups.len() - 1
        })
    }

    fn finish(mut self) -> DeadLetterListing {
        self.listing.groups.retain(|group| group.count > 0);
        self.listing.groups.sort_by_key(|group| std::cmp::Reverse(group.count));
        self.listing
    }
}

/// Removes from an error what differs from record to record: quoted text, words that begin with a
/// digit, and long words with a digit in them, such as ids.
fn pattern(error: &str) -> String {
    static VARYING: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#""(?:[^"\\]|\\.)*(?:"|$)|(?:^|[\s(=:`])(?:-?\d[\w.-]*|[\w-]{7,}\d[\w-]*)"#)
            .expect("the pattern is valid")
    });
    let blank = |found: &regex::Captures<'_>| match found[0].chars().next() {
        Some('"') => "\"…\"".to_owned(),
        Some(before) if !before.is_alphanumeric() && !matches!(before, '-' | '_') => {
            format!("{before}…")
        }
        _ => "…".to_owned(),
    };
    let error = error.split_once(Rejection::TUPLE).map_or(error, |(cause, _)| cause);
    VARYING.replace_all(error, blank).into_owned()
}

#[cfg(test)]
mod tests {
    #[test]
    fn errors_that_differ_only_in_their_records_have_one_pattern() {
        for (error, expected) in [
            ("the value is not UTF-8: see byte 17", "the value is not UTF-8: see byte …"),
            (
                r#"the column `qty2` is an int, not "a \" b" or -1.5e9"#,
                r#"the column `qty2` is an int, not "…" or …"#,
            ),
            ("invalid type: integer `5`, expected u32", "invalid type: integer `…`, expected u32"),
            ("too long. The tuple is [true]", "too long"),
            ("no user (id=f81d4fae-7dec-11d0): \"cut off", "no user (id=…): \"…\""),
        ] {
            assert_eq!(super::pattern(error), expected);
        }
    }
}
