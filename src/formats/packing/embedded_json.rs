//! Replaces the strings that `parse.embedded_json` names with the JSON that they contain. A producer
//! writes such a string if it serializes twice, or if it forwards a message as a field of its own.
//!
//! The paths apply to the message as it was sent. They lead through arrays to each item, and apply
//! to each line of a message that has several.

use super::Packing;
use super::non_finite::NonFinite;
use crate::base::{Error, Result};
use crate::config::Section;
use crate::records::json::names::{Case, rest_after};
use crate::records::json::{
    FieldPath, JsonField, PathTarget, check_text, split_registry_frame, write_name,
};

/// How many objects, arrays and strings may enclose an embedded value. Each is one more pass over
/// the text.
const MAX_DEPTH: usize = 32;

pub(super) struct EmbeddedJson {
    /// The names that lead to each string. None lead to the whole value.
    paths: Vec<Vec<String>>,
    non_finite: Option<NonFinite>,
}

impl EmbeddedJson {
    /// Returns `None` if the section names no strings.
    pub fn from_section(parse: &Section, non_finite: Option<NonFinite>) -> Result<Option<Self>> {
        let names_of = |text: &str| {
            let path: FieldPath = text.parse()?;
            match path.target() {
                PathTarget::Field(_) | PathTarget::Value => Ok(path.names().to_vec()),
                _ => Err("write \"$value\", or a field such as \"detail.body\"".to_owned()),
            }
        };
        let Some(paths) = parse.list("embedded_json", names_of)? else { return Ok(None) };
        let has_envelope = parse.choice("envelope", &[("auto", ()), ("none", ())]).is_err();
        if has_envelope && paths.iter().any(|names| !names.is_empty()) {
            let why = "can only be \"$value\" with an `envelope`, which declares the fields' types";
            return Err(parse.error("embedded_json", why));
        }
        Ok(Some(Self { paths, non_finite }))
    }

    /// Appends `text` with its strings replaced. Returns false, and appends nothing, unless `text`
    /// is one JSON value.
    fn write_text(&self, text: &[u8], out: &mut Vec<u8>) -> Result<bool> {
        let json = check_text(text).ok().and_then(|text| JsonField::parse(text.as_bytes()));
        let Some(json) = json else { return Ok(false) };
        let paths = Vec::from_iter(self.paths.iter().map(Vec::as_slice));
        self.write(json, &paths, MAX_DEPTH, out).map(|()| true)
    }

    /// Appends `json` with the strings at `paths` replaced. An empty path names `json` itself.
    fn write(
        &self,
        json: JsonField<'_>,
        paths: &[&[String]],
        depth: usize,
        out: &mut Vec<u8>,
    ) -> Result<()> {
        let too_deep = || {
            Error::reject(format!(
                "the value nests more than {MAX_DEPTH} deep for `parse.embedded_json`"
            ))
        };
        let depth = depth.checked_sub(1).ok_or_else(too_deep)?;
        let unreadable = || Error::reject("the value has an unpaired surrogate escape");
        match json.0.as_bytes().first() {
            Some(b'"') if paths.iter().any(|path| path.is_empty()) => {
                match self.content_of(&json.text().ok_or_else(unreadable)?)? {
                    Some(content) => self.write(JsonField(&content), paths, depth, out)?,
                    None => out.extend(json.0.as_bytes()),
                }
            }
            Some(b'[') if paths.iter().any(|path| !path.is_empty()) => {
                let inner = Vec::from_iter(paths.iter().copied().filter(|path| !path.is_empty()));
                out.push(b'[');
                for (index, item) in json.elements().ok_or_else(unreadable)?.into_iter().enumerate()
                {
                    out.extend((index > 0).then_some(b','));
                    self.write(item, &inner, depth, out)?;
                }
                out.push(b']');
            }
            Some(b'{') if paths.iter().any(|path| !path.is_empty()) => {
                out.push(b'{');
                for (name, member) in json.members().ok_or_else(unreadable)? {
                    let rests = paths.iter().filter_map(|path| rest_after(&name, path, Case::Any));
                    write_name(&name, out);
                    self.write(member, &Vec::from_iter(rests), depth, out)?;
                }
                out.push(b'}');
            }
            _ => out.extend(json.0.as_bytes()),
        }
        Ok(())
    }

    /// Returns the JSON in a string, on one line. Returns `None` if the string does not begin as an
    /// object, an array or a string does. Rejects broken JSON, since masks cannot be applied to it.
    fn content_of(&self, text: &str) -> Result<Option<String>> {
        let text = text.trim_start_matches('\u{feff}').trim();
        if !text.starts_with(['{', '[', '"']) {
            return Ok(None);
        }
        let replaced = self.non_finite.and_then(|words| words.replace_in(text.as_bytes()));
        let json = JsonField::parse(replaced.as_deref().unwrap_or(text.as_bytes()));
        let broken = || {
            let has_words = NonFinite::Null.replace_in(text.as_bytes()).is_some();
            let fix = match has_words && self.non_finite.is_none() {
                true => "; for its NaN or Infinity, set `nan = \"null\"` in `[parse]`",
                false => "",
            };
            Error::reject(format!(
                "a string that `parse.embedded_json` names is not valid JSON{fix}"
            ))
        };
        Ok(Some(json.ok_or_else(broken)?.0.replace(['\r', '\n'], " ")))
    }
}

impl Packing for EmbeddedJson {
    fn unpack(&self, value: &[u8]) -> Result<Option<Vec<u8>>> {
        let (frame, text) = split_registry_frame(value);
        let mut out = frame.to_vec();
        if !self.write_text(text, &mut out)? {
            for line in text.split_inclusive(|&byte| byte == b'\n') {
                match self.write_text(line, &mut out)? {
                    true => out.extend(line.last().filter(|&&last| last == b'\n')),
                    // The next decoder says what is wrong with the line.
                    false => out.extend(line),
                }
            }
        }
        Ok((out != value).then_some(out))
    }
}
