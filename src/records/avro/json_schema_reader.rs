//! Reads what a JSON Schema, of any draft, says about the types of a record's values. `json_schema`
//! turns the result into columns.
//!
//! Keywords that only restrict values, such as `required` or `pattern`, are ignored. Whatever cannot be
//! read or has no column type counts as [open](Declared::Open), so an unusual schema costs no record.

use percent_encoding::percent_decode_str;
use serde_json::Value;

use super::connect::ConnectTime;
use super::schema::{Type, Unit};
use crate::records::json::number::MAX_DIGITS;
use crate::records::json::{JsonField, JsonMember};

/// The limits on reading one schema. References can multiply the work, and what lies beyond a limit
/// counts as open.
const MAX_DEPTH: usize = 64;
const MAX_SUBSCHEMAS: usize = 8000;
const MAX_SCANNED_BYTES: usize = 64 << 20;

/// The precision of a Connect decimal that declares none. It is the most that Parquet's readers support.
const DEFAULT_PRECISION: u32 = 38;

/// The type that a schema declares for a value. The value may always be null too.
#[derive(Clone, PartialEq)]
pub(super) enum Declared {
    /// Any value, or values that no one column type holds.
    Open,
    /// No value other than null.
    Null,
    Scalar(Type),
    /// A decimal that Kafka Connect writes as the Base64 of its digits.
    Base64Decimal {
        precision: u32,
        scale: u32,
    },
    /// A decimal that Debezium writes with its scale: `{"scale": 2, "value": BASE64}`.
    ScaledDecimal,
    Array(Box<Declared>),
    /// An object whose members have any names, and one type.
    Map(Box<Declared>),
    /// An object with these members, and possibly others.
    Object(Vec<Property>),
}

/// A member of an object.
#[derive(Clone, PartialEq)]
pub(super) struct Property {
    pub name: String,
    pub value: Declared,
    /// The default, if the property has one type and so cannot be null. Otherwise null.
    pub default: Value,
}

impl Declared {
    /// Returns the type of an object's member.
    pub fn member(&self, name: &str) -> Option<&Self> {
        match self {
            Self::Map(values) => Some(&**values),
            Self::Object(members) => {
                Some(&members.iter().find(|member| member.name == name)?.value)
            }
            _ => None,
        }
    }

    /// Returns the type of a value that has this type or the `other`, as for `oneOf`. Objects are
    /// combined into one that has the members of both.
    fn or(self, other: Self) -> Self {
        match (self, other) {
            (one, other) if one == other => one,
            (Self::Open, _) | (_, Self::Open) => Self::Open,
            (Self::Null, only) | (only, Self::Null) => only,
            (Self::Object(one), Self::Object(other)) => Self::Object(combine(one, other, Self::or)),
            (Self::Array(one), Self::Array(other)) => Self::Array(one.or(*other).into()),
            (Self::Map(one), Self::Map(other)) => Self::Map(one.or(*other).into()),
            (Self::Scalar(one), Self::Scalar(other)) => match (plain(one), plain(other)) {
                (one, other) if one == other => Self::Scalar(one),
                (Type::Long, Type::Double) | (Type::Double, Type::Long) => {
                    Self::Scalar(Type::Double)
                }
                _ => Self::Open,
            },
            _ => Self::Open,
        }
    }

    /// Returns the type of a value that has both this type and the `other`, as for `allOf`.
    fn and(self, other: Self) -> Self {
        match (self, other) {
            (Self::Open, only) | (only, Self::Open) => only,
            (Self::Object(one), Self::Object(other)) => {
                Self::Object(combine(one, other, Self::and))
            }
            (Self::Array(one), Self::Array(other)) => Self::Array(one.and(*other).into()),
            (Self::Object(members), map @ Self::Map(_))
            | (map @ Self::Map(_), Self::Object(members)) => {
                if members.is_empty() {
                    map
                } else {
                    Self::Object(members)
                }
            }
            (Self::Scalar(Type::String | Type::Double), narrower) => narrower,
            (one, _) => one,
        }
    }
}

/// Returns the type of the JSON that a date, a time or bytes are written as.
fn plain(kind: Type) -> Type {
    match kind {
        Type::Connect(_) => Type::Long,
        Type::Date | Type::Timestamp { .. } | Type::Bytes => Type::String,
        other => other,
    }
}

/// Returns the members of two objects. `of_both` gives the type of a member that both have.
fn combine(
    mut members: Vec<Property>,
    more: Vec<Property>,
    of_both: fn(Declared, Declared) -> Declared,
) -> Vec<Property> {
    for added in more {
        match members.iter_mut().find(|known| known.name == added.name) {
            Some(Property { value, .. }) => {
                *value = of_both(std::mem::replace(value, Declared::Open), added.value)
            }
            None => members.push(added),
        }
    }
    members
}

/// Reads a schema. `references` are the names and the texts of other schemas that it may refer to.
pub(super) fn read_json_schema<'a>(
    text: &'a str,
    references: impl Iterator<Item = (&'a str, &'a str)>,
) -> Result<Declared, String> {
    let document = |(name, text): (&'a str, &'a str)| {
        let root = JsonField::parse(text.as_bytes()).ok_or("it is not JSON")?;
        let id = root.get("$id").or_else(|| root.get("id")).and_then(JsonField::text);
        Ok(Document { name, id: id.map(|id| id.trim_end_matches('#').to_owned()), root })
    };
    let documents = std::iter::once(("", text)).chain(references).map(document);
    let documents: Vec<Document<'_>> = documents.collect::<Result<_, String>>()?;
    let mut reader = SchemaReader {
        documents: &documents,
        ancestors: Vec::new(),
        subschemas_left: MAX_SUBSCHEMAS,
        bytes_left: MAX_SCANNED_BYTES,
    };
    Ok(reader.read(&documents[0], documents[0].root))
}

/// The text of one schema in the registry.
struct Document<'a> {
    /// The name by which the registry says that it is referenced.
    name: &'a str,
    /// Its `$id`.
    id: Option<String>,
    root: JsonField<'a>,
}

/// The members of a subschema.
struct Keywords<'a>(Vec<JsonMember<'a>>);

impl<'a> Keywords<'a> {
    fn get(&self, keyword: &str) -> Option<JsonField<'a>> {
        self.0.iter().rfind(|(name, _)| name == keyword).map(|&(_, value)| value)
    }

    /// Returns a keyword's string, or an empty string.
    fn text(&self, keyword: &str) -> String {
        self.get(keyword).and_then(JsonField::text).unwrap_or_default().into_owned()
    }

    fn list(&self, keyword: &str) -> Option<Vec<JsonField<'a>>> {
        self.get(keyword)?.elements()
    }

    fn members(&self, keyword: &str) -> Vec<JsonMember<'a>> {
        self.get(keyword).and_then(JsonField::members).unwrap_or_default()
    }

    /// Returns the precision and the scale, if the subschema is a decimal of Kafka Connect.
    fn connect_decimal(&self) -> Option<(u32, u32)> {
        let parameters = self
            .get("connect.parameters")
            .filter(|_| self.text("title") == "org.apache.kafka.connect.data.Decimal")?;
        let number = |name| {
            parameters.get(name)?.text()?.parse::<u32>().ok().filter(|&number| number <= MAX_DIGITS)
        };
        let scale = number("scale")?;
        let precision = number("connect.decimal.precision").unwrap_or(DEFAULT_PRECISION);
        Some((precision.max(scale).max(1), scale))
    }
}

/// The state of reading one schema.
struct SchemaReader<'a> {
    documents: &'a [Document<'a>],
    /// The subschemas that are being read, outermost first.
    ancestors: Vec<JsonField<'a>>,
    subschemas_left: usize,
    bytes_left: usize,
}

impl<'a> SchemaReader<'a> {
    fn read(&mut self, document: &'a Document<'a>, subschema: JsonField<'a>) -> Declared {
        if subschema.0 == "false" {
            return Declared::Null;
        }
        // Parquet has no recursive types.
        let is_recursive =
            self.ancestors.iter().any(|ancestor| std::ptr::eq(ancestor.0, subschema.0));
        if is_recursive || self.ancestors.len() == MAX_DEPTH || self.subschemas_left == 0 {
            return Declared::Open;
        }
        self.subschemas_left -= 1;
        let Some(members) = self.may_scan(subschema).and_then(JsonField::members) else {
            return Declared::Open;
        };
        self.ancestors.push(subschema);
        let declared = self.read_keywords(document, &Keywords(members));
        self.ancestors.pop();
        declared
    }

    /// Counts the bytes of `json` against the limit. Returns `None` if they exceed it.
    fn may_scan(&mut self, json: JsonField<'a>) -> Option<JsonField<'a>> {
        self.bytes_left = self.bytes_left.checked_sub(json.0.len())?;
        Some(json)
    }

    fn read_keywords(&mut self, document: &'a Document<'a>, keywords: &Keywords<'a>) -> Declared {
        let mut declared = self.read_own_type(document, keywords);
        if keywords.get("$ref").is_some()
            && let Some((document, target)) = self.resolve(document, &keywords.text("$ref"))
        {
            declared = declared.and(self.read(document, target));
        }
        for part in keywords.list("allOf").unwrap_or_default() {
            declared = declared.and(self.read(document, part));
        }
        for branches in ["oneOf", "anyOf"].into_iter().filter_map(|keyword| keywords.list(keyword))
        {
            let any =
                branches.into_iter().map(|branch| self.read(document, branch)).reduce(Declared::or);
            declared = declared.and(any.unwrap_or(Declared::Open));
        }
        declared
    }

    /// Reads `type`, or else the keywords that imply a type.
    fn read_own_type(&mut self, document: &'a Document<'a>, keywords: &Keywords<'a>) -> Declared {
        let has = |keyword| keywords.get(keyword).is_some();
        let names = match keywords.get("type") {
            Some(names) => names.elements().unwrap_or_else(|| vec![names]),
            None if has("properties") || has("additionalProperties") => {
                return self.read_object(document, keywords);
            }
            None if has("items") => return self.read_array(document, keywords),
            None => {
                let values = keywords.list("enum").or_else(|| Some(vec![keywords.get("const")?]));
                let any = values.into_iter().flatten().map(type_of_value).reduce(Declared::or);
                return any.unwrap_or(Declared::Open);
            }
        };
        let read = |name: JsonField<'_>| match name.0.trim_matches('"') {
            "object" => self.read_object(document, keywords),
            "array" => self.read_array(document, keywords),
            scalar => scalar_type(scalar, keywords),
        };
        // There are only seven types.
        names.into_iter().take(7).map(read).reduce(Declared::or).unwrap_or(Declared::Open)
    }

    fn read_array(&mut self, document: &'a Document<'a>, keywords: &Keywords<'a>) -> Declared {
        // The items of a tuple have several types.
        let items = keywords.get("items").filter(|_| keywords.get("prefixItems").is_none());
        Declared::Array(items.map_or(Declared::Open, |items| self.read(document, items)).into())
    }

    fn read_object(&mut self, document: &'a Document<'a>, keywords: &Keywords<'a>) -> Declared {
        if keywords.text("title") == "io.debezium.data.VariableScaleDecimal" {
            return Declared::ScaledDecimal;
        }
        let mut properties = keywords.members("properties");
        if properties.is_empty() {
            let patterns =
                keywords.members("patternProperties").into_iter().map(|(_, values)| values);
            let values = patterns.chain(keywords.get("additionalProperties"));
            return match values.map(|values| self.read(document, values)).reduce(Declared::or) {
                None | Some(Declared::Open | Declared::Null) => Declared::Object(Vec::new()),
                Some(values) => Declared::Map(values.into()),
            };
        }
        properties.truncate(self.subschemas_left);
        // Kafka Connect does not write the properties in order, but numbers them.
        properties.sort_by_cached_key(|(_, property)| {
            property.get("connect.index").and_then(|index| index.0.parse().ok()).unwrap_or(u32::MAX)
        });
        let read = |(name, property): JsonMember<'a>| {
            let default = property
                .get("default")
                .filter(|_| property.get("type").is_some_and(JsonField::is_string));
            let default = default.and_then(|default| serde_json::from_str(default.0).ok());
            Property {
                name: name.into_owned(),
                value: self.read(document, property),
                default: default.unwrap_or_default(),
            }
        };
        Declared::Object(combine(
            Vec::new(),
            properties.into_iter().map(read).collect(),
            Declared::or,
        ))
    }

    /// Returns the subschema that a `$ref` in `document` names, with the document that has it.
    fn resolve(
        &mut self,
        document: &'a Document<'a>,
        reference: &str,
    ) -> Option<(&'a Document<'a>, JsonField<'a>)> {
        let (url, fragment) = reference.split_once('#').unwrap_or((reference, ""));
        let document = if url.is_empty() { document } else { self.document(url)? };
        let pointer = percent_decode_str(fragment).decode_utf8().ok()?;
        let mut names = pointer.split('/');
        // A fragment that does not begin with a slash names an anchor, and not a path.
        names.next().filter(|first| first.is_empty())?;
        let target = names.try_fold(document.root, |parent, name| {
            self.may_scan(parent)?.get(&name.replace("~1", "/").replace("~0", "~"))
        })?;
        Some((document, target))
    }

    /// Finds a document by a URL, which may be relative. No URL is ever fetched.
    fn document(&self, url: &str) -> Option<&'a Document<'a>> {
        let only = |is_match: &dyn Fn(&str) -> bool| {
            let has_name = |document: &&Document<'_>| {
                is_match(document.name) || document.id.as_deref().is_some_and(is_match)
            };
            let mut matches = self.documents.iter().filter(has_name);
            let first = matches.next()?;
            matches.all(|other| other.root == first.root).then_some(first)
        };
        only(&|name| name == url)
            .or_else(|| only(&|name| name.rsplit('/').next() == url.rsplit('/').next()))
    }
}

/// Returns the type for a `type` other than `object` and `array`.
fn scalar_type(name: &str, keywords: &Keywords<'_>) -> Declared {
    Declared::Scalar(match (name, keywords.connect_decimal()) {
        ("null", _) => return Declared::Null,
        ("boolean", _) => Type::Boolean,
        ("string", Some((precision, scale))) => {
            return Declared::Base64Decimal { precision, scale };
        }
        ("number", Some((precision, scale))) => Type::Decimal { precision, scale, fixed: None },
        ("number", None) => Type::Double,
        ("integer", _) => {
            let title = keywords.text("title");
            let time = ConnectTime::find(&title, &Type::Int)
                .or_else(|| ConnectTime::find(&title, &Type::Long));
            time.map_or(Type::Long, Type::Connect)
        }
        ("string", None) if keywords.text("connect.type") == "bytes" => Type::Bytes,
        ("string", None) => match &*keywords.text("format") {
            "date" => Type::Date,
            "date-time" => Type::Timestamp { unit: Unit::Micros, is_local: false },
            _ => Type::String,
        },
        _ => return Declared::Open,
    })
}

/// Returns the type of a value that `enum` or `const` lists.
fn type_of_value(value: JsonField<'_>) -> Declared {
    Declared::Scalar(match value.0 {
        "null" => return Declared::Null,
        "true" | "false" => Type::Boolean,
        _ if value.is_string() => Type::String,
        text if text.parse::<i64>().is_ok() => Type::Long,
        text if text.parse::<f64>().is_ok() => Type::Double,
        _ => return Declared::Open,
    })
}
