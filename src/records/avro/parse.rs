//! Parses a schema's JSON, from the settings, a registry or a file. The parser is as lenient as
//! schema registries are: a default that does not fit its type is ignored, and an unknown or
//! invalid logical type counts as its underlying type.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Map, Value};

use super::connect::ConnectTime;
use super::schema::{Field, Fixed, Id, Schema, Type, Unit, add};
use crate::records::json::number::MAX_DIGITS;

const MAX_FIXED_SIZE: u64 = 1 << 20;

/// A result whose error says what is wrong with the schema.
type ParseResult<T> = Result<T, String>;

/// Collects the types of a schema, and of the schemas that it refers to.
#[derive(Default)]
pub(super) struct SchemaParser {
    pub types: Vec<Type>,
    /// The named types that are defined so far, by full name.
    named: BTreeMap<String, Id>,
}

impl Schema {
    /// Parses a schema that refers to no other schema.
    pub fn parse(text: &str) -> ParseResult<Self> {
        let mut parser = SchemaParser::default();
        let root = parser.parse_text(text)?;
        Ok(Self::as_written(parser.types, root, text))
    }

    /// Creates a schema that keeps `text`, with its documentation and properties, if that text can
    /// go into an Avro file as it is.
    pub(super) fn as_written(types: Vec<Type>, root: Id, text: &str) -> Self {
        let names = Vec::from_iter(types.iter().filter_map(Type::name));
        // Java refuses a file that defines a name twice.
        let is_proper = BTreeSet::from_iter(&names).len() == names.len();
        let schema = Self::new(types, root);
        let stands_alone = is_proper && schema.root == root && text.trim_start().starts_with('{');
        if stands_alone { Self { text: text.trim().to_owned(), ..schema } } else { schema }
    }
}

impl SchemaParser {
    /// Parses one schema, and returns its root. The schema may refer to the types of those parsed
    /// earlier.
    pub fn parse_text(&mut self, text: &str) -> ParseResult<Id> {
        let json = serde_json::from_str(text)
            .map_err(|error| format!("the schema is not JSON: {error}"))?;
        self.parse(&json, "")
    }

    fn parse(&mut self, json: &Value, namespace: &str) -> ParseResult<Id> {
        match json {
            Value::String(name) => self.by_name(name, namespace),
            Value::Array(branches) => self.union(branches, namespace),
            Value::Object(object) => self.object(object, namespace),
            other => Err(format!("{other} is not a type; write a name such as \"string\"")),
        }
    }

    fn by_name(&mut self, name: &str, namespace: &str) -> ParseResult<Id> {
        if let Some(primitive) = primitive(name) {
            return Ok(add(&mut self.types, primitive));
        }
        let found = self.named.get(&full_name(name, namespace)).or(self.named.get(name));
        found.copied().ok_or_else(|| match name {
            "record" | "enum" | "fixed" | "array" | "map" => {
                format!("write {{\"type\": \"{name}\", ...}} as an object of its own")
            }
            _ => format!(
                "the type `{name}` is not defined; the primitive types are null, boolean, int, long, \
                 float, double, bytes and string"
            ),
        })
    }

    fn union(&mut self, branches: &[Value], namespace: &str) -> ParseResult<Id> {
        let branches: ParseResult<Vec<Id>> =
            branches.iter().map(|b| self.parse(b, namespace)).collect();
        let branches = branches?;
        let mut keys = BTreeSet::new();
        for kind in branches.iter().map(|&branch| &self.types[branch]) {
            if matches!(kind, Type::Union(_)) || !keys.insert(kind.key()) {
                return Err(format!("a union cannot hold a union, or {} twice", kind.key()));
            }
        }
        if branches.is_empty() {
            return Err("a union needs a branch".to_owned());
        }
        Ok(add(&mut self.types, Type::Union(branches)))
    }

    fn object(&mut self, object: &Map<String, Value>, namespace: &str) -> ParseResult<Id> {
        let inner = member(object, "type")?;
        let kind = match inner.as_str() {
            Some("record" | "error") => return self.record(object, namespace),
            Some("array") => Type::Array(self.parse(member(object, "items")?, namespace)?),
            Some("map") => Type::Map(self.parse(member(object, "values")?, namespace)?),
            Some("enum") => {
                let symbols = serde_json::from_value(member(object, "symbols")?.clone());
                let symbols = symbols.map_err(|_| "`symbols` must be a list of strings")?;
                Type::Enum { name: name_of(object, namespace)?, symbols }
            }
            Some("fixed") => {
                let size =
                    number(object, "size").filter(|size| (1..=MAX_FIXED_SIZE).contains(size));
                let size = size.ok_or(format!("`size` must be from 1 to {MAX_FIXED_SIZE}"))?;
                Type::Fixed(Fixed { name: name_of(object, namespace)?, size: size as usize })
            }
            Some(name) if let Some(primitive) = primitive(name) => primitive,
            _ => return self.parse(inner, namespace),
        };
        let connect_name = object.get("connect.name").and_then(Value::as_str);
        let connect_time = || ConnectTime::find(connect_name?, &kind).map(Type::Connect);
        Ok(self.define(logical(&kind, object).or_else(connect_time).unwrap_or(kind)))
    }

    fn record(&mut self, object: &Map<String, Value>, namespace: &str) -> ParseResult<Id> {
        let name = name_of(object, namespace)?;
        // The record is defined before its fields are parsed, since they may refer to it.
        let id = self.define(Type::Record { name: name.clone(), fields: Vec::new() });
        let namespace = name.rsplit_once('.').map_or("", |(namespace, _)| namespace);
        let listed = member(object, "fields")?.as_array().ok_or("`fields` must be a list")?;
        let mut fields = Vec::new();
        let mut names = BTreeSet::new();
        for field in listed {
            let own = field["name"].as_str().ok_or(format!("a field of `{name}` has no name"))?;
            if !names.insert(own) {
                return Err(format!("`{name}` has the field `{own}` twice"));
            }
            let kind = field.get("type").ok_or("`type` is missing".to_owned());
            let kind = kind.and_then(|kind| self.parse(kind, namespace));
            fields.push(Field {
                name: own.to_owned(),
                kind: kind.map_err(|why| format!("in the field `{own}`, {why}"))?,
                default: field.get("default").cloned().map(|mut default| {
                    // The default is a part of the stored fingerprint, so its keys need a fixed
                    // order. Any crate in a user's build can switch serde_json to keeping the
                    // original order.
                    default.sort_all_objects();
                    default
                }),
            });
        }
        self.types[id] = Type::Record { name, fields };
        Ok(id)
    }

    /// Adds a type. If its name is already defined, later references mean the new type.
    fn define(&mut self, kind: Type) -> Id {
        self.named.extend(kind.name().map(|name| (name.to_owned(), self.types.len())));
        add(&mut self.types, kind)
    }
}

fn primitive(name: &str) -> Option<Type> {
    use Type::{Boolean, Bytes, Double, Float, Int, Long, Null, String};
    [Null, Boolean, Int, Long, Float, Double, Bytes, String].into_iter().find(|p| p.base() == name)
}

fn member<'a>(object: &'a Map<String, Value>, key: &str) -> ParseResult<&'a Value> {
    object.get(key).ok_or_else(|| format!("`{key}` is missing"))
}

/// Returns a property that is a whole number, or a string of one.
fn number(object: &Map<String, Value>, key: &str) -> Option<u64> {
    let value = object.get(key)?;
    value.as_u64().or_else(|| value.as_str()?.parse().ok())
}

/// Returns the full name of a named type. `enclosing` is the namespace around it.
fn name_of(object: &Map<String, Value>, enclosing: &str) -> ParseResult<String> {
    let name = member(object, "name")?.as_str().ok_or("`name` must be a string")?;
    Ok(full_name(name, object.get("namespace").and_then(Value::as_str).unwrap_or(enclosing)))
}

fn full_name(name: &str, namespace: &str) -> String {
    match name.contains('.') || namespace.is_empty() {
        true => name.trim_start_matches('.').to_owned(),
        false => format!("{namespace}.{name}"),
    }
}

/// Returns the logical type that `object` declares, if it is known and valid for `base`.
fn logical(base: &Type, object: &Map<String, Value>) -> Option<Type> {
    let name = object.get("logicalType")?.as_str()?;
    let fixed = base.fixed().cloned();
    let size = fixed.as_ref().map(|fixed| fixed.size);
    Some(match (name, base) {
        ("decimal", Type::Bytes | Type::Fixed(_)) => {
            let precision = number(object, "precision")?;
            let scale = number(object, "scale");
            let precision = precision.try_into().ok()?;
            let scale = scale.unwrap_or(0).try_into().ok()?;
            let is_valid = (1..=MAX_DIGITS).contains(&precision) && scale <= precision;
            is_valid.then_some(Type::Decimal { precision, scale, fixed })?
        }
        ("big-decimal", Type::Bytes) => Type::BigDecimal,
        ("rainband-json", Type::String) => Type::Json,
        ("uuid", Type::String) => Type::Uuid(None),
        ("uuid", _) if size == Some(16) => Type::Uuid(fixed),
        ("duration", _) if size == Some(12) => Type::Duration(fixed?),
        ("date", Type::Int) => Type::Date,
        ("time-millis", Type::Int) => Type::Time(Unit::Millis),
        ("time-micros", Type::Long) => Type::Time(Unit::Micros),
        (_, Type::Long) => {
            let is_local = name.starts_with("local-");
            let rest = name.strip_prefix("local-").unwrap_or(name);
            let is_named = |unit: &Unit| rest.strip_prefix("timestamp-") == Some(unit.name());
            let unit = [Unit::Millis, Unit::Micros, Unit::Nanos].into_iter().find(is_named)?;
            Type::Timestamp { unit, is_local }
        }
        _ => return None,
    })
}
