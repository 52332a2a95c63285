//! Replaces `NaN`, `Infinity` and `-Infinity` in JSON text. Python's `json.dumps` writes these words
//! for floating-point numbers, but JSON has no such values, and readers of the files would fail.

use memchr::memmem;

use super::Packing;
use crate::base::Result;
use crate::config::Section;
use crate::records::json::split_registry_frame;

const WORDS: [&[u8]; 3] = [b"NaN", b"Infinity", b"-Infinity"];

/// What `parse.nan` puts in place of the words.
#[derive(Clone, Copy)]
pub(in crate::formats) enum NonFinite {
    Null,
    String,
}

impl NonFinite {
    /// Returns `None` if the words are not replaced.
    pub fn from_section(parse: &Section) -> Result<Option<Self>> {
        let choices =
            [("reject", None), ("null", Some(Self::Null)), ("string", Some(Self::String))];
        Ok(parse.choice("nan", &choices)?.flatten())
    }

    /// Returns `json` with the words replaced, or `None` if it has none outside its strings.
    pub fn replace_in(self, json: &[u8]) -> Option<Vec<u8>> {
        memmem::find(json, b"NaN").or_else(|| memmem::find(json, b"Infinity"))?;
        let mut replaced = Vec::new();
        let mut copied_to = 0;
        let mut is_quoted = false;
        let (frame, _) = split_registry_frame(json);
        let mut index = frame.len();
        while let Some(rest @ [byte, ..]) = json.get(index..) {
            match byte {
                b'"' => is_quoted = !is_quoted,
                // No string goes past its line, so a broken line does not affect the next.
                b'\n' => is_quoted = false,
                b'\\' if is_quoted => index += 1,
                _ if is_quoted => {}
                _ if let Some(word) = WORDS.into_iter().find(|word| rest.starts_with(word)) => {
                    replaced.extend_from_slice(&json[copied_to..index]);
                    match self {
                        Self::Null => replaced.extend(b"null"),
                        Self::String => replaced.extend([b"\"", word, b"\""].concat()),
                    }
                    index += word.len();
                    copied_to = index;
                    continue;
                }
                _ => {}
            }
            index += 1;
        }
        replaced.extend_from_slice(&json[copied_to..]);
        (copied_to > 0).then_some(replaced)
    }
}

impl Packing for NonFinite {
    fn unpack(&self, value: &[u8]) -> Result<Option<Vec<u8>>> {
        Ok(self.replace_in(value))
    }
}
