//! `parse.split`: a layer over a format's decoder that makes several records of one message.
//!
//! - [`pieces`] cuts the bytes into lines, or into the elements of a JSON array, and has the inner
//!   decoder read each piece.
//! - [`field`] has the inner decoder read the message, and makes a record of each element of an array
//!   in it. [`json_array`] does that for JSON bodies, and `records::avro` for Avro bodies.
//!
//! A bad element is an error in the list of records. `formats::elements` then rejects it alone.

mod field;
mod json_array;
pub(super) mod keys;
mod pieces;

use self::field::FieldSplitter;
pub(super) use self::json_array::leading_elements;
use self::pieces::{Boundary, PieceSplitter};
use crate::base::{Error, Result};
use crate::config::Section;
use crate::records::decoder::Decoder;
use crate::records::json::FieldPath;
use crate::records::json::names::{Case, rest_after};

/// The most records that one message may have. All of them are in memory at once.
pub(super) const MAX_ELEMENTS: usize = 100_000;
const DEFAULT_PARENT_FIELD: &str = "_parent";

/// A value of `parse.split`.
enum Split {
    Array,
    Lines,
    Field(Vec<String>),
}

impl std::str::FromStr for Split {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match (text, text.parse::<FieldPath>()) {
            ("$array", _) => Ok(Self::Array),
            ("$lines", _) => Ok(Self::Lines),
            (_, Ok(path)) if !path.names().is_empty() => Ok(Self::Field(path.names().to_vec())),
            _ => Err("write the path of an array such as \"order.items\", or \"$array\" for a \
                      message that is an array, or \"$lines\" for a record in each line"),
        }
    }
}

/// Wraps the decoder of the values in the layer that `parse.split` asks for, if it asks for any.
/// `format` is the name of the section's format.
pub(super) fn wrap(
    parse: &Section,
    format: &str,
    inner: Box<dyn Decoder>,
) -> Result<Box<dyn Decoder>> {
    let split: Option<Split> = parse.get("split")?;
    if parse.has("parent_field") && !matches!(split, Some(Split::Field(_))) {
        return Err(parse.error("parent_field", "needs a `split` that is the path of an array"));
    }
    let parent_field = parent_field(parse)?;
    let has_changes = super::envelope::is_change_stream(parse)?;

    let path = match (split, format) {
        (None, _) => return Ok(inner),
        (Some(Split::Array), "json") => {
            return Ok(Box::new(PieceSplitter::new(Boundary::Array, inner)));
        }
        (Some(Split::Lines), "json") => {
            return Ok(Box::new(PieceSplitter::new(Boundary::JsonLines, inner)));
        }
        (Some(Split::Lines), "text") => {
            return Ok(Box::new(PieceSplitter::new(Boundary::Lines, inner)));
        }
        // An Avro value that is not a record is read as a record with this one field.
        (Some(Split::Array), "avro") => vec!["value".to_owned()],
        (Some(Split::Array | Split::Lines), _) => {
            let why = format!("cannot cut a message of the format \"{format}\" that way");
            return Err(parse.error("split", why));
        }
        (Some(Split::Field(_)), _) if has_changes => {
            let why = "cannot split the rows of a change stream, because a change does not say \
                       which elements were removed";
            return Err(parse.error("split", why));
        }
        (Some(Split::Field(path)), _) => path,
    };
    if let Some(name) = parent_field {
        parse.rules.register_parent_field(name);
    }
    let splitter = FieldSplitter::new(path, parent_field, inner);
    splitter
        .check_fixed_fields()
        .map_err(|why| parse.error("split", format!("cannot be used: {why}")))?;
    Ok(Box::new(splitter))
}

/// Returns the field of each record that has the other fields of its message, unless they are left out.
fn parent_field(parse: &Section) -> Result<Option<&str>> {
    let name = parse.text("parent_field")?.unwrap_or(DEFAULT_PARENT_FIELD);
    Ok(Some(name).filter(|name| !name.is_empty()))
}

/// Returns the path of the array that a section splits, if `parse.split` is a path.
pub(super) fn array_path(parse: &Section) -> Result<Option<Vec<String>>> {
    Ok(match parse.get("split")? {
        Some(Split::Field(path)) => Some(path),
        _ => None,
    })
}

/// Returns where the records of a section may have a field, whose `path` begins either at the top of the
/// message or at an element.
pub(super) fn paths_in_records(parse: &Section, path: &[String]) -> Result<Vec<Vec<String>>> {
    let mut paths = vec![path.to_vec()];
    if let Some(array) = array_path(parse)? {
        paths.extend(rest_after(&array.join("."), path, Case::Any).map(<[String]>::to_vec));
        paths.extend(parent_field(parse)?.map(|name| [&[name.to_owned()], path].concat()));
    }
    Ok(paths)
}

/// Fails if a section asks for a split, for a bolt that emits one record for each message.
pub(super) fn refuse(parse: &Section) -> Result<()> {
    match ["split", "parent_field"].into_iter().find(|key| parse.has(key)) {
        Some(key) => Err(parse.error(key, "needs the bolt `Parse` or `ParseInto`")),
        None => Ok(()),
    }
}

pub(super) fn too_many_elements() -> Error {
    Error::reject(format!("the message has more than {MAX_ELEMENTS} records, which is the limit"))
}
