//! Replaces the strings that `parse.embedded_json` names with the JSON that they contain. A producer
//! writes such a string if it serializes twice, or if it forwards a message as a field of its own.
//!
//! The paths lead through arrays to each item. [`EmbeddedJson`] applies them to the bytes of a message,
//! or to each of its lines. With `split`, [`InElements`] applies them again to each record, so that a
//! path may begin at an element, and a broken string costs only its own element.

use std::sync::Arc;

use super::Packing;
use super::non_finite::NonFinite;
use crate::base::{Error, Result};
use crate::config::Section;
use crate::formats::split;
use crate::records::decoder::{Decoded, Decoder, Payload};
use crate::records::json::names::{Case, rest_after};
use crate::records::json::{
    FieldPath, Json, JsonField, PathTarget, RedactionPaths, StringContent, check_text,
    split_registry_frame, write_name,
};
use crate::records::{Body, Parsed};

/// How many objects, arrays and strings may enclose an embedded value. Each is one more pass over
/// the text.
const MAX_DEPTH: usize = 32;

#[derive(Clone)]
pub(super) struct EmbeddedJson {
    /// The names that lead to each string. None lead to the whole value.
    paths: Vec<Vec<String>>,
    non_finite: Option<NonFinite>,
    /// Whether a string with broken JSON stays as it is, for [`InElements`] to reject.
    keeps_broken: bool,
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
        Ok(Some(Self { paths, non_finite, keeps_broken: parse.has("split") }))
    }

    /// Wraps the decoder of a section in [`InElements`], if the section has a `split`.
    pub fn wrap_elements(
        &self,
        parse: &Section,
        inner: Box<dyn Decoder>,
    ) -> Result<Box<dyn Decoder>> {
        if !parse.has("split") {
            return Ok(inner);
        }
        let mut paths = Vec::new();
        for path in &self.paths {
            paths.extend(split::paths_in_records(parse, path)?);
        }
        let strings = Self { paths, keeps_broken: false, ..*self }.into();
        Ok(Box::new(InElements { strings, inner }))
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
            Some(b'[') if !paths.is_empty() => {
                out.push(b'[');
                for (index, item) in json.elements().ok_or_else(unreadable)?.into_iter().enumerate()
                {
                    out.extend((index > 0).then_some(b','));
                    self.write(item, paths, depth, out)?;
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

    /// Returns the JSON in a string, on one line, or `None` if the string is ordinary text.
    fn content_of(&self, text: &str) -> Result<Option<String>> {
        let replaced = self.non_finite.and_then(|words| words.replace_in(text.as_bytes()));
        let replaced = replaced.and_then(|bytes| String::from_utf8(bytes).ok());
        match StringContent::of(replaced.as_deref().unwrap_or(text)) {
            StringContent::Document(json) => Ok(Some(json.0.replace(['\r', '\n'], " "))),
            StringContent::Text if !text.trim_start().starts_with('{') => Ok(None),
            _ if self.keeps_broken => Ok(None),
            _ => {
                let has_words = NonFinite::Null.replace_in(text.as_bytes()).is_some();
                let fix = match has_words && self.non_finite.is_none() {
                    true => "; for its NaN or Infinity, set `nan = \"null\"` in `[parse]`",
                    false => "",
                };
                Err(Error::reject(format!(
                    "a string that `parse.embedded_json` names is not valid JSON{fix}"
                )))
            }
        }
    }
}

/// The layer that replaces the strings in each record of a split message.
struct InElements {
    strings: Arc<EmbeddedJson>,
    inner: Box<dyn Decoder>,
}

impl InElements {
    fn unpack(&self, record: Result<Parsed>) -> Result<Parsed> {
        let record = record?;
        let Body::Json(json) = &record.body else { return Ok(record) };
        Ok(match self.strings.unpack(json.as_bytes())? {
            Some(unpacked) => record.with_body(Body::Json(Json::parse(unpacked)?)),
            None => record,
        })
    }
}

impl Decoder for InElements {
    fn decode(&mut self, payload: Payload<'_>) -> Result<Decoded> {
        let records = self.inner.decode(payload)?.into_records();
        Ok(Decoded::Elements(records.into_iter().map(|record| self.unpack(record)).collect()))
    }

    fn fork(&self, field_hints: &[FieldPath]) -> Box<dyn Decoder> {
        Box::new(Self { strings: self.strings.clone(), inner: self.inner.fork(field_hints) })
    }

    /// Redaction itself follows paths into strings.
    fn redact(&mut self, payload: Payload<'_>, paths: &RedactionPaths<'_>) -> Option<Vec<u8>> {
        self.inner.redact(payload, paths)
    }

    fn inner(&self) -> Option<&dyn Decoder> {
        Some(&*self.inner)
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
