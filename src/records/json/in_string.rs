//! Finds the JSON document that a string holds, as Debezium's `json` columns and forwarded messages do.
//! Masks, drops and redaction follow their paths into such a string, and write it back as a string.

use super::field::JsonField;

/// What the text of a string is, to a path that leads into it.
pub(crate) enum StringContent<'a> {
    /// An object or an array, or a string that may hold one.
    Document(JsonField<'a>),
    /// The text begins as JSON does and has an object in it, but is not valid. Its fields cannot be found.
    Broken,
    /// Any other text, which has no fields.
    Text,
}

impl<'a> StringContent<'a> {
    pub fn of(text: &'a str) -> Self {
        let text = text.trim_start_matches('\u{feff}').trim();
        if !text.starts_with(['{', '[', '"']) {
            return Self::Text;
        }
        // Python prints the names of a dictionary in single quotes.
        let begins_with_name = |members: &str| members.trim_start().starts_with(['"', '\\', '\'']);
        match JsonField::parse(text.as_bytes()) {
            Some(document) => Self::Document(document),
            None if text.split('{').skip(1).any(begins_with_name) => Self::Broken,
            // A line of a log may begin with `[INFO]` or `{main}`.
            None => Self::Text,
        }
    }
}

/// Appends `text` as a JSON string.
pub(super) fn write_string(text: &str, out: &mut Vec<u8>) {
    // Writing a string to a `Vec` cannot fail.
    _ = serde_json::to_writer(out, text);
}
