//! Reads and checks the CSV settings of a `[parse]` section, and derives the records' schema from
//! them. The decoders of all tasks share the result.

use std::collections::HashMap;
use std::sync::Arc;

use serde_json::json;

use super::column::{Column, avro_type};
use super::header::{Layout, comparable_name};
use super::numbers::NumberStyle;
use super::rows::{MAX_FIELDS, is_delimiter};
use crate::base::Result;
use crate::config::Section;
use crate::records::avro::{Schema, WriterSchema};
use crate::records::json::names::nearest;
use crate::records::json::time::Times;

/// `parse.header`.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum HeaderLine {
    Detected,
    Required,
    Absent,
}

/// The CSV settings of one `[parse]` section.
pub(super) struct CsvSettings {
    pub columns: Vec<Column>,
    /// The index of each column, by its [`comparable_name`].
    pub column_indexes: HashMap<String, usize>,
    /// The layout of rows that have no header line.
    pub plain_layout: Layout,
    /// The schema of the records. Each field is a union of null and its column's type.
    pub schema: Arc<Schema>,
    pub delimiter: u8,
    /// Whether `parse.delimiter` is set. If not, a header line may show another delimiter.
    pub is_delimiter_set: bool,
    pub header: HeaderLine,
    /// `parse.decimal_mark`, if it is set.
    decimal_mark: Option<char>,
    pub times: Arc<Times>,
}

impl CsvSettings {
    pub fn from_section(parse: &Section) -> Result<Self> {
        let names = parse.list("columns", column_name)?;
        let names = names.ok_or_else(|| parse.missing("columns", "[\"id\", \"name\"]"))?;
        let column_indexes = index_names(parse, &names)?;
        let schema = schema_of(parse, &names)?;
        let columns = schema.fields().iter().map(|field| Column {
            name: field.name.clone(),
            kind: schema[schema.branches(&field.kind)[1]].clone(),
        });
        let headers = [
            ("auto", HeaderLine::Detected),
            ("true", HeaderLine::Required),
            ("false", HeaderLine::Absent),
        ];
        Ok(Self {
            columns: columns.collect(),
            column_indexes,
            plain_layout: Layout::in_order(names.len()),
            schema,
            delimiter: parse.parse("delimiter", delimiter)?.unwrap_or(b','),
            is_delimiter_set: parse.has("delimiter"),
            header: parse.choice("header", &headers)?.unwrap_or(HeaderLine::Detected),
            decimal_mark: parse.choice("decimal_mark", &[(".", '.'), (",", ',')])?,
            times: parse.rules.times.clone(),
        })
    }

    /// Returns how numbers are written in rows that have this delimiter.
    pub fn number_style(&self, delimiter: u8) -> NumberStyle {
        // Spreadsheets write semicolons where the comma is the decimal mark.
        NumberStyle { declared_mark: self.decimal_mark, suggests_comma: delimiter == b';' }
    }
}

fn column_name(text: &str) -> Result<String, &'static str> {
    match comparable_name(text).is_empty() {
        true => Err("give each column a name"),
        false => Ok(text.trim().to_owned()),
    }
}

fn delimiter(text: &str) -> Result<u8, &'static str> {
    match text.as_bytes() {
        // In a TOML string with single quotes, `\t` is two characters.
        br"\t" => Ok(b'\t'),
        _ if text.eq_ignore_ascii_case("tab") => Ok(b'\t'),
        &[byte] if is_delimiter(byte) => Ok(byte),
        _ => Err("write one ASCII character such as \";\" or \"|\", or \"tab\""),
    }
}

/// Returns the index of each name. Refuses names that a header line could not tell apart.
fn index_names(parse: &Section, names: &[String]) -> Result<HashMap<String, usize>> {
    if names.len() > MAX_FIELDS {
        return Err(parse.error("columns", format!("has more than {MAX_FIELDS} names")));
    }
    let mut indexes = HashMap::new();
    for (index, name) in names.iter().enumerate() {
        if let Some(earlier) = indexes.insert(comparable_name(name), index) {
            let why = format!("has `{}` and `{name}`, which count as one name", names[earlier]);
            return Err(parse.error("columns", why));
        }
    }
    Ok(indexes)
}

fn schema_of(parse: &Section, names: &[String]) -> Result<Arc<Schema>> {
    let types = parse.table("types")?;
    if let Some(unknown) = types.keys().find(|name| !names.contains(name)) {
        let similar = nearest(unknown, names.iter().cloned());
        let fix = similar.map(|name| format!("; did you mean `{name}`?")).unwrap_or_default();
        return Err(parse.error("types", format!("names `{unknown}`, which `columns` lacks{fix}")));
    }
    let mut fields = Vec::new();
    for name in names {
        let kind = avro_type(types.get(name).map_or("string", String::as_str))
            .map_err(|why| parse.error("types", format!("has a bad `{name}`; {why}")))?;
        fields.push(json!({"name": name, "type": ["null", kind], "default": null}));
    }
    let text = json!({"type": "record", "name": "row", "fields": fields}).to_string();
    let writer = WriterSchema::parse(&text, &[])
        .map_err(|why| parse.error("columns", format!("cannot be used: {why}")))?;
    Ok(writer.schemas[0].clone())
}
