//! Dead letters by component and error.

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

/// Errors may differ in ways that no pattern catches. Those past this many go into one group.
const MAX_GROUPS: usize = 1000;
const EXAMPLE_BYTES: usize = 300;

#[derive(Default)]
pub(crate) struct ListRequest {
    pub selection: DeadLetterFilter,
    pub examples: usize,
    /// Whether examples show the masked and dropped values that their letters have.
    pub reveals: bool,
    /// It reads no more letters than this, since each takes memory.
    pub most: Option<usize>,
}

/// Each reject counts once, however many letters it has.
#[derive(Debug, Default, Serialize)]
pub(crate) struct DeadLetterListing {
    /// The open ones, most first.
    pub groups: Vec<ErrorGroup>,
    pub open: u64,
    pub replayed: u64,
    pub dismissed: u64,
    pub unconfirmed: u64,
    /// Open rejects whose letters are gone.
    pub without_letter: u64,
    /// Whether there are more than were read.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    #[serde(rename = "partial")]
    pub is_partial: bool,
}

#[derive(Debug, Default, Serialize)]
pub(crate) struct ErrorGroup {
    pub component: String,
    /// With numbers and quoted text left out.
    pub error: String,
    pub count: u64,
    pub examples: Vec<Example>,
}

#[derive(Debug, Serialize)]
pub(crate) struct Example {
    pub topic: String,
    pub partition: i32,
    pub offset: i64,
    pub error: String,
    /// Its start, as text.
    pub value: Option<String>,
    #[serde(skip)]
    key: RejectKey,
}

/// A digest of the topic, its id and the component, and the record's place.
type RejectKey = (u64, PartitionOffset);

pub(crate) async fn list(admin: &AdminContext, request: &ListRequest) -> Result<DeadLetterListing> {
    let rejects = request.selection.rejects(admin).await?;
    let mut builder = ListingBuilder::default();
    for_each_dead_letter(admin, &rejects, |letter, rejects| {
        builder.listing.is_partial = request.most.is_some_and(|most| builder.seen.len() >= most);
        if !builder.listing.is_partial {
            builder.take(letter, rejects, request, &admin.topology.rules);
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

#[derive(Default)]
struct ListingBuilder {
    listing: DeadLetterListing,
    /// By component and error, the index of the group.
    indexes: BTreeMap<(String, String), usize>,
    /// The group of each reject's newest letter.
    seen: BTreeMap<RejectKey, Option<usize>>,
    open_records: u64,
}

impl ListingBuilder {
    fn take(
        &mut self,
        letter: ParsedDeadLetter,
        rejects: &TopicRejects,
        request: &ListRequest,
        rules: &FieldRules,
    ) {
        let names = [
            &*letter.topic,
            &letter.topic_id,
            &letter.component,
            if letter.is_tick { "tick" } else { "" },
        ];
        let key = (xxhash_rust::xxh3::xxh3_64(names.join("\0").as_bytes()), letter.place);
        let status = rejects.status(&letter);
        let is_new = !self.seen.contains_key(&key);
        let is_wanted = request.selection.matches(&letter);
        self.open_records += u64::from(is_new && status == RejectStatus::Open && !letter.is_tick);
        *match status {
            RejectStatus::Open => &mut self.listing.open,
            RejectStatus::Replayed => &mut self.listing.replayed,
            RejectStatus::Dismissed => &mut self.listing.dismissed,
            RejectStatus::Unconfirmed => &mut self.listing.unconfirmed,
        } += u64::from(is_new && is_wanted);
        let index = (is_wanted && status == RejectStatus::Open).then(|| self.group_of(&letter));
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
                place: (partition, offset),
                error,
                message,
                omitted_bytes,
                ..
            } = letter;
            let payload = if request.reveals {
                ShownPayload::whole(&message)
            } else {
                rules.shown_payload(&topic, &message)
            };
            let value = payload
                .value
                .map(|value| value[..value.floor_char_boundary(EXAMPLE_BYTES)].to_owned());
            let pointer =
                |bytes| format!("({bytes} bytes, too large for a letter; the topic has them)");
            let value = value.or(omitted_bytes.map(pointer));
            group.examples.push(Example { topic, partition, offset, error, value, key });
        }
    }

    fn group_of(&mut self, letter: &ParsedDeadLetter) -> usize {
        let groups = &mut self.listing.groups;
        let mut name = (letter.component.clone(), pattern(&letter.error));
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

/// Leaves out what differs from record to record: quoted text, and words that begin with a digit
/// or are long and have one, as ids do.
fn pattern(error: &str) -> String {
    static VARYING: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#""(?:[^"\\]|\\.)*(?:"|$)|(?:^|[\s(=:`])(?:-?\d[\w.-]*|[\w-]{7,}\d[\w-]*)"#)
            .expect("it is valid")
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
