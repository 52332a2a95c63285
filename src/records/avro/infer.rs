//! Proposes an Avro schema from a sample of JSON records, for `lake::table`, which serves the
//! commands that suggest a schema or a table. Every field is nullable, since a sample cannot prove
//! that a field is always present.

use std::collections::BTreeSet;

use jiff::fmt::temporal::Pieces;

use super::check::MAX_DEPTH;
use super::schema::{Field, Id, Schema, Type, Unit, add, add_nullable};
use crate::records::json::{JsonField, number};

/// A nested object with more distinct names than this is treated as a map.
const MAX_FIELDS: usize = 500;

/// The kinds of value that have been seen at one place in the records. The root describes whole
/// records.
#[derive(Default)]
pub(crate) struct SchemaInference {
    scalars: BTreeSet<Scalar>,
    has_null: bool,
    /// What was seen in the items of arrays.
    items: Option<Box<SchemaInference>>,
    /// What was seen in the members of objects, by name.
    members: Option<Vec<(String, SchemaInference)>>,
    /// What was seen in the values of a map. It replaces `members` once there are too many names.
    values: Option<Box<SchemaInference>>,
}

/// A kind of JSON scalar. The kinds of string must come last, from `Date` on, since `scalar_kinds`
/// takes them as a range.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Scalar {
    Boolean,
    Whole,
    /// A whole number that fits a long, but that a double would round.
    Large,
    /// A whole number that does not fit a long.
    Huge,
    Fraction,
    Date,
    Timestamp {
        is_local: bool,
    },
    Text,
}

impl SchemaInference {
    /// Adds a record to the sample.
    pub fn see(&mut self, json: JsonField<'_>) {
        self.see_at(json, 0);
    }

    fn see_at(&mut self, json: JsonField<'_>, depth: usize) {
        if json.is_null() || depth > MAX_DEPTH / 8 {
            self.has_null = true;
        } else if let Some(elements) = json.elements() {
            let items = self.items.get_or_insert_default();
            elements.into_iter().for_each(|item| items.see_at(item, depth + 1));
        } else if let Some(members) = json.members() {
            self.members.get_or_insert_default();
            members
                .into_iter()
                .for_each(|(name, value)| self.member(&name, depth).see_at(value, depth + 1));
        } else {
            self.scalars.insert(scalar(json));
        }
    }

    /// Returns the inference for the member `name`, after switching to a map if there are too many
    /// names.
    fn member(&mut self, name: &str, depth: usize) -> &mut Self {
        let members = self.members.get_or_insert_default();
        if members.len() > MAX_FIELDS && depth > 0 {
            let values = self.values.get_or_insert_default();
            members.drain(..).for_each(|(_, seen)| values.absorb(seen, depth + 1));
        }
        if let Some(values) = &mut self.values {
            return values;
        }
        // A file sink refuses names that differ only in letter case, and fills a field from any of them.
        let in_other_case = || {
            let name = name.to_lowercase();
            members.iter().position(|(known, _)| known.to_lowercase() == name)
        };
        let known = members.iter().position(|(known, _)| known == name).or_else(in_other_case);
        let index = known.unwrap_or_else(|| {
            members.push((name.to_owned(), Self::default()));
            members.len() - 1
        });
        &mut members[index].1
    }

    /// Adds everything that `other` has seen.
    fn absorb(&mut self, other: Self, depth: usize) {
        self.scalars.extend(other.scalars);
        self.has_null |= other.has_null;
        for (own, more) in [(&mut self.items, other.items), (&mut self.values, other.values)] {
            more.into_iter().for_each(|more| own.get_or_insert_default().absorb(*more, depth + 1));
        }
        if let Some(members) = other.members {
            self.members.get_or_insert_default();
            members
                .into_iter()
                .for_each(|(name, seen)| self.member(&name, depth).absorb(seen, depth + 1));
        }
    }

    /// Returns the proposed schema, or `None` unless all values were objects and at least one had a
    /// field.
    pub fn schema(&self, name: &str) -> Option<Schema> {
        let mut types = Vec::new();
        let root = self.kind(name, &mut types);
        matches!(types[root], Type::Record { .. }).then(|| Schema::new(types, root))
    }

    /// Adds the type that fits all values seen here to `types`, and returns its id.
    fn kind(&self, name: &str, types: &mut Vec<Type>) -> Id {
        let mut kinds = self.scalar_kinds();
        kinds.extend(self.items.as_ref().map(|items| Type::Array(items.kind(name, types))));
        match (&self.values, self.members.as_deref()) {
            (Some(values), _) => kinds.push(Type::Map(values.kind(name, types))),
            (None, Some([])) => kinds.push(Type::Map(add(types, Type::String))),
            (None, Some(members)) => {
                let field = |(own, seen): &(String, Self)| {
                    let kind = seen.kind(&format!("{name}_{own}"), types);
                    let default = Some(serde_json::Value::Null);
                    Field { name: own.clone(), kind: add_nullable(types, kind), default }
                };
                let fields = members.iter().map(field).collect();
                kinds.push(Type::Record { name: type_name(name), fields });
            }
            (None, None) => {}
        }
        let ids = Vec::from_iter(kinds.into_iter().map(|kind| add(types, kind)));
        let id = match ids[..] {
            [] => add(types, Type::String),
            [only] => only,
            _ => add(types, Type::Union(ids)),
        };
        if self.has_null { add_nullable(types, id) } else { id }
    }

    /// Returns the types for the scalars seen here: at most one each for booleans, strings and
    /// numbers.
    fn scalar_kinds(&self) -> Vec<Type> {
        let has = |scalar| self.scalars.contains(&scalar);
        let number = match (has(Scalar::Fraction), has(Scalar::Huge), has(Scalar::Large)) {
            (true, false, false) => Some(Type::Double),
            (true, ..) | (_, true, _) => Some(Type::BigDecimal),
            _ => (has(Scalar::Whole) || has(Scalar::Large)).then_some(Type::Long),
        };
        let strings = || self.scalars.range(Scalar::Date..);
        let text = match (strings().next(), strings().next_back()) {
            (None, _) => None,
            // Next to a number, strings stay strings. Otherwise a decimal branch would capture
            // strings of digits, and a timestamp branch would capture numbers.
            _ if number.is_some() => Some(Type::String),
            (_, Some(Scalar::Date)) => Some(Type::Date),
            (Some(first), Some(last @ &Scalar::Timestamp { is_local })) if first == last => {
                Some(Type::Timestamp { unit: Unit::Micros, is_local })
            }
            _ => Some(Type::String),
        };
        let boolean = has(Scalar::Boolean).then_some(Type::Boolean);
        [boolean, text, number].into_iter().flatten().collect()
    }
}

fn scalar(json: JsonField<'_>) -> Scalar {
    match json.0 {
        "true" | "false" => Scalar::Boolean,
        _ if json.is_string() => json.text().and_then(|text| time(&text)).unwrap_or(Scalar::Text),
        text if text.contains(['.', 'e', 'E']) => Scalar::Fraction,
        text if text.parse::<i64>().is_err() => Scalar::Huge,
        text if number::float::<f64>(text).is_none() => Scalar::Large,
        _ => Scalar::Whole,
    }
}

/// Returns the kind of date or timestamp that a string is, if any.
fn time(text: &str) -> Option<Scalar> {
    // Digits alone are more likely an id.
    let pieces = Pieces::parse(text).ok().filter(|_| text.as_bytes().get(4) == Some(&b'-'))?;
    let Some(time) = pieces.time() else { return (text.len() == 10).then_some(Scalar::Date) };
    // Spark cannot read nanoseconds, so a time that has them stays a string.
    let fits = time.nanosecond() == 0 && pieces.time_zone_annotation().is_none();
    fits.then_some(Scalar::Timestamp { is_local: pieces.offset().is_none() })
}

/// Turns a name into a valid name for an Avro record.
fn type_name(name: &str) -> String {
    let name = name.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    let is_plain = name.starts_with(|c: char| c.is_ascii_alphabetic());
    // The capital letter keeps the name distinct from Avro's primitive types.
    if is_plain { name[..1].to_ascii_uppercase() + &name[1..] } else { format!("_{name}") }
}
