//! Hides the folder names that a sink's `path` makes from `{field:…}`. Such a name is a value from
//! a record, so only callers that may see records may see it.
//!
//! [`FieldFolders`] knows which names those are. The committer asks it for the public name of each
//! published file, and [`hiding_field_folders`] rewords the errors of the sinks' stores, which reach
//! the worker's public status.

use std::collections::BTreeSet;
use std::sync::Arc;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::file_sinks::FileSinks;
use super::sink::folders::{FolderTemplate, TemplatePart, format_time};
use crate::base::{Error, record_quotes};
use crate::stores::{OpenStore, map_errors};

/// What is shown in place of a hidden value.
const HIDDEN: &str = "***";
/// The characters that an object store's client encodes in the URL of a request.
const ENCODED_IN_URL: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
/// A name of this many bytes is not mistaken for a word or a number of an error message.
const DISTINCT_NAME_BYTES: usize = 12;

/// Which levels of one sink's folders have names from fields.
#[derive(Clone, Default)]
pub(crate) struct FieldFolders {
    /// From the top. Empty if the template has no field.
    levels: Vec<FolderLevel>,
}

/// The part of a template that is between two slashes.
#[derive(Clone, Default)]
struct FolderLevel {
    /// The text before the first placeholder.
    prefix: String,
    has_placeholder: bool,
    has_field: bool,
}

/// A folder's name that has a value from a record in it.
struct HiddenName<'a> {
    name: &'a str,
    /// What is shown instead, such as `country=***`.
    shown: String,
}

impl FieldFolders {
    pub fn of(template: &FolderTemplate) -> Self {
        let mut levels = Vec::new();
        let mut level = FolderLevel::default();
        for part in &template.parts {
            match part {
                TemplatePart::Literal(text) => {
                    for c in text.chars() {
                        match c {
                            '/' => levels.push(std::mem::take(&mut level)),
                            _ if level.has_placeholder => {}
                            _ => level.prefix.push(c),
                        }
                    }
                }
                TemplatePart::Time { format, .. } => {
                    // A slash in a formatted time begins another level.
                    let example = format_time(format, Default::default(), &template.time.zone);
                    for _ in example.unwrap_or_default().matches('/') {
                        levels.push(std::mem::take(&mut level));
                    }
                    level.has_placeholder = true;
                }
                TemplatePart::Topic => level.has_placeholder = true,
                TemplatePart::Field(_) => {
                    level.has_placeholder = true;
                    level.has_field = true;
                }
            }
        }
        levels.push(level);
        if levels.iter().any(|level| level.has_field) { Self { levels } } else { Self::default() }
    }

    fn is_empty(&self) -> bool {
        self.levels.is_empty()
    }

    /// Returns the path of one of the sink's files, with the values of fields hidden.
    pub fn public_path(&self, path: &str) -> String {
        let names = path.split('/').enumerate().map(|(depth, name)| match self.levels.get(depth) {
            Some(level) if level.has_field => format!("{}{HIDDEN}", level.prefix),
            _ => name.to_owned(),
        });
        Vec::from_iter(names).join("/")
    }

    /// Returns the names in `path` that may come from fields. A path that the template cannot have
    /// made has none, and neither has a path of the ledger or of a staged file.
    fn hidden_names<'a>(&self, path: &'a str) -> Vec<HiddenName<'a>> {
        let names = || path.split('/').zip(&self.levels);
        let is_data = !path.is_empty() && !path.starts_with(['_', '.']);
        if !is_data || !names().all(|(name, level)| name.starts_with(&level.prefix)) {
            return Vec::new();
        }
        names()
            .filter(|(_, level)| level.has_field)
            .map(|(name, level)| HiddenName { name, shown: format!("{}{HIDDEN}", level.prefix) })
            .collect()
    }
}

/// Returns an opener like `open`, whose stores hide the values of fields in their errors.
pub(super) fn hiding_field_folders(open: OpenStore, file_sinks: &FileSinks) -> OpenStore {
    let specs = Vec::from_iter(file_sinks.sinks.values().map(|sink| sink.spec.clone()));
    Arc::new(move |url: &str| {
        let store = open(url)?;
        let with_fields =
            specs.iter().filter(|spec| spec.url == url && !spec.field_folders.is_empty());
        let sinks = Vec::from_iter(with_fields.map(|spec| spec.field_folders.clone()));
        if sinks.is_empty() {
            return Ok(store);
        }
        Ok(map_errors(store, move |path, error| hide_in_error(&sinks, path, error)))
    })
}

/// Hides the values of fields in an error about `path`, which any of `sinks` may have made. The
/// whole path follows the message, after a phrase at which the message is cut for callers that may
/// not see records.
fn hide_in_error(sinks: &[FieldFolders], path: &str, error: Error) -> Error {
    let mut names = Vec::from_iter(sinks.iter().flat_map(|sink| sink.hidden_names(path)));
    if names.is_empty() {
        return error;
    }
    // One name may be the beginning of another.
    names.sort_by_key(|hidden| std::cmp::Reverse(hidden.name.len()));
    let mut message = error.to_string();
    for HiddenName { name, shown } in names {
        // A client or a server may quote the name in any of these forms.
        let forms = BTreeSet::from([
            name.to_owned(),
            name.escape_debug().to_string(),
            utf8_percent_encode(name, ENCODED_IN_URL).to_string(),
        ]);
        for form in forms {
            message = replace_name(&message, &form, &shown);
        }
    }
    error.with_message(format!("{message}. {}", record_quotes::data_path(path)))
}

/// Replaces a folder's name in a message. A short name, such as `1` or `no`, counts only as a whole
/// word beside a slash.
fn replace_name(message: &str, name: &str, shown: &str) -> String {
    let is_distinct = name.len() >= DISTINCT_NAME_BYTES;
    let mut replaced = String::new();
    let mut rest = message;
    while let Some(first) = rest.chars().next() {
        let after_name = rest.strip_prefix(name).filter(|after| {
            // The `1` of `10.0.0.1/data` is not a word.
            let is_word = !replaced.ends_with(|c: char| c.is_alphanumeric() || ".:-".contains(c))
                && !after.starts_with(char::is_alphanumeric);
            let is_in_path = replaced.ends_with('/') || after.starts_with('/');
            is_distinct || (is_word && (is_in_path || name.contains('=')))
        });
        match after_name.filter(|_| !name.is_empty()) {
            Some(after) => {
                replaced.push_str(shown);
                rest = after;
            }
            None => {
                replaced.push(first);
                rest = &rest[first.len_utf8()..];
            }
        }
    }
    replaced
}

#[cfg(test)]
mod tests {
    use super::*;

    fn folders(template: &str) -> FieldFolders {
        FieldFolders::of(&FolderTemplate::parse(template).unwrap())
    }

    #[test]
    fn only_the_levels_with_a_field_are_hidden() {
        let sink = folders("{topic}/{time:%Y/%m}/c={field:c}/x/{field:a}-{field:b}");
        assert_eq!(sink.public_path("t/2031/03/c=DE/x/1-2/part"), "t/2031/03/c=***/x/***/part");
        assert_eq!(folders("{topic}/dt={time:%F}").public_path("t/dt=1/part"), "t/dt=1/part");
    }

    #[test]
    fn an_error_has_the_values_only_after_the_phrase() {
        let sinks = [folders("other/{field:x}"), folders("t/who={field:who}/{field:n}")];
        let public = |path, message| {
            let message = hide_in_error(&sinks, path, Error::fatal(message)).to_string();
            let cut = record_quotes::find_quote(&message).unwrap_or(message.len());
            assert!(message.contains(path), "{message}");
            message[..cut].to_owned()
        };
        assert_eq!(
            public(
                "t/who=Zoë B/1/part-1",
                "hdfs://10.0.0.1/t/who=Zoë B/1/part-1: 1 denial, inode=\"/t/who=Zoë B/1\", \
                 PUT /t/who%3DZo%C3%AB%20B/1"
            ),
            "hdfs://10.0.0.1/t/who=***/***/part-1: 1 denial, inode=\"/t/who=***/***\", \
             PUT /t/who=***/***. The name in full, by `path`:"
        );
        assert_eq!(public("_ledger/t/1.json", "_ledger/t/1.json: full"), "_ledger/t/1.json: full");
    }
}
