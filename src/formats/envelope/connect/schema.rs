//! Translates the schema in Connect's envelope. The result has the Avro schema of the records, and a
//! tree of [`ConnectType`]s, which the encoders and the redaction walk together with a payload.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::Value;

use super::payload;
use crate::records::avro::{
    AvroReader, AvroValue, ConnectTime, Field, Id, Schema, Type, Unit, add as add_type,
};
use crate::records::json::number::MAX_DIGITS;

const MAX_TEXT_BYTES: usize = 1 << 20;
const MAX_DEPTH: usize = 32;
/// Printing an Avro schema compares each record type with all earlier ones.
const MAX_STRUCTS: usize = 500;
/// The precision of a decimal that declares none. It is the most that Hive, Spark and Trino read.
const DEFAULT_PRECISION: u32 = 38;

/// A result whose error says what is wrong with the schema.
type ParseResult<T> = Result<T, String>;

/// The schema of an envelope.
pub(super) struct ConnectSchema {
    /// The JSON, exactly as messages have it.
    pub text: String,
    pub root: ConnectType,
    pub avro: Arc<Schema>,
}

/// The type of one value.
pub(super) struct ConnectType {
    pub kind: Kind,
    /// Set if the value may be null.
    pub union: Option<UnionIndexes>,
    /// The default, encoded as Avro.
    pub default: Option<Vec<u8>>,
}

/// The encoded indexes of the two branches of an optional value's Avro union.
#[derive(Clone, Copy)]
pub(super) struct UnionIndexes {
    pub null: u8,
    pub value: u8,
}

/// How a value is written in a payload.
pub(super) enum Kind {
    /// A single JSON token that is stored as this Avro type. A decimal is a number, or Base64.
    Scalar(Type),
    /// A decimal whose scale Avro's `decimal` cannot have, and which is stored as a `big-decimal`.
    UnboundedDecimal {
        scale: i32,
    },
    /// Debezium's `{"scale": 2, "value": "B88="}`, which is stored as a `big-decimal`.
    VariableDecimal,
    /// Debezium's ISO 8601 text with an offset, which is stored as microseconds.
    ZonedTimestamp,
    Array(Box<ConnectType>),
    /// A map with string keys, which is a JSON object.
    Map(Box<ConnectType>),
    /// Any other map. It is an array of `[key, value]`, and is stored as an array of records.
    Pairs(Box<[ConnectType; 2]>),
    Struct(Vec<ConnectField>),
}

/// A field of a struct.
pub(super) struct ConnectField {
    pub name: String,
    /// The text before the field's value in a compact payload, such as `,"id":`.
    pub lead: String,
    pub kind: ConnectType,
}

impl ConnectSchema {
    pub fn parse(text: &str) -> ParseResult<Self> {
        if text.len() > MAX_TEXT_BYTES {
            return Err(format!("it has more than {MAX_TEXT_BYTES} bytes"));
        }
        let mut json: Value = serde_json::from_str(text).map_err(|error| error.to_string())?;
        // A null payload is a tombstone, so a record is never null.
        if let Some(root) = json.as_object_mut() {
            root.remove("optional");
        }
        let mut translator = Translator::default();
        let (root, field) = translator.field(&json, "ConnectDefault", 0)?;
        let avro = Arc::new(Schema::new(translator.types, field.kind));
        Ok(Self { text: text.to_owned(), root, avro })
    }

    /// Whether the payload is not a struct, so that its record is `{"value": ...}`.
    pub fn is_wrapped(&self) -> bool {
        !matches!(self.root.kind, Kind::Struct(_))
    }
}

/// Collects the Avro types of one schema.
#[derive(Default)]
struct Translator {
    types: Vec<Type>,
    structs: usize,
}

impl Translator {
    fn add(&mut self, kind: Type) -> Id {
        add_type(&mut self.types, kind)
    }

    /// Translates the schema of a value, and returns it with an Avro field called `name`.
    fn field(
        &mut self,
        json: &Value,
        name: &str,
        depth: usize,
    ) -> ParseResult<(ConnectType, Field)> {
        if depth > MAX_DEPTH {
            return Err(format!("the schema nests more than {MAX_DEPTH} deep"));
        }
        let (kind, avro) = self.kind(json, name, depth + 1)?;
        let mut own = ConnectType { kind, union: None, default: None };
        // A default that does not fit is ignored, as in an Avro schema.
        own.default = payload::encode_default(&own, &json["default"]);
        let mut default = own.default.as_ref().and_then(|bytes| avro_default(&avro, bytes));
        let mut id = self.add(avro);

        if json["optional"] == true {
            let null = self.add(Type::Null);
            // Avro wants a default to be of its union's first branch.
            let (branches, union) = match default {
                Some(_) => (vec![id, null], UnionIndexes { value: 0, null: 2 }),
                None => (vec![null, id], UnionIndexes { null: 0, value: 2 }),
            };
            id = self.add(Type::Union(branches));
            own.union = Some(union);
            own.default.iter_mut().for_each(|bytes| bytes.insert(0, union.value));
            default.get_or_insert(Value::Null);
        }
        Ok((own, Field { name: name.to_owned(), kind: id, default }))
    }

    fn kind(&mut self, json: &Value, name: &str, depth: usize) -> ParseResult<(Kind, Type)> {
        let base = json["type"].as_str().ok_or("`type` is missing")?;
        let logical = json["name"].as_str().unwrap_or_default();
        let scalar = match (base, logical) {
            ("boolean", _) => Type::Boolean,
            ("int8" | "int16" | "int32", _) => time_or(logical, Type::Int),
            ("int64", _) => time_or(logical, Type::Long),
            ("float" | "float32", _) => Type::Float,
            ("double" | "float64", _) => Type::Double,
            ("bytes", "org.apache.kafka.connect.data.Decimal") => {
                return decimal(&json["parameters"]);
            }
            ("bytes", _) => Type::Bytes,
            ("string", "io.debezium.time.ZonedTimestamp") => {
                let instant = Type::Timestamp { unit: Unit::Micros, is_local: false };
                return Ok((Kind::ZonedTimestamp, instant));
            }
            ("string", "io.debezium.data.Uuid") => Type::Uuid(None),
            ("string", _) => Type::String,
            ("struct", "io.debezium.data.VariableScaleDecimal") => {
                return Ok((Kind::VariableDecimal, Type::BigDecimal));
            }
            ("struct", "") => return self.record(json, name, depth),
            ("struct", _) => return self.record(json, logical, depth),
            ("array", _) => {
                let (items, field) = self.field(&json["items"], name, depth)?;
                return Ok((Kind::Array(items.into()), Type::Array(field.kind)));
            }
            ("map", _) => return self.map(json, name, depth),
            _ => return Err(format!("`{base:.40}` is not one of Connect's types")),
        };
        Ok((Kind::Scalar(scalar.clone()), scalar))
    }

    fn map(&mut self, json: &Value, name: &str, depth: usize) -> ParseResult<(Kind, Type)> {
        let (values, value_field) = self.field(&json["values"], "value", depth)?;
        if json["keys"]["type"] == "string" {
            return Ok((Kind::Map(values.into()), Type::Map(value_field.kind)));
        }
        let (keys, key_field) = self.field(&json["keys"], "key", depth)?;
        let entry = self.record_type(&format!("{name}_entry"), vec![key_field, value_field])?;
        Ok((Kind::Pairs([keys, values].into()), Type::Array(self.add(entry))))
    }

    fn record(&mut self, json: &Value, name: &str, depth: usize) -> ParseResult<(Kind, Type)> {
        let listed = json["fields"].as_array().ok_or("the `fields` of a struct must be a list")?;
        let mut names = BTreeSet::new();
        let mut fields = Vec::new();
        let mut avro_fields = Vec::new();
        for field in listed {
            let own = field["field"].as_str().ok_or("a field of a struct has no name")?;
            if !names.insert(own) {
                return Err(format!("a struct has the field `{own:.60}` twice"));
            }
            let (kind, avro_field) =
                self.field(field, own, depth).map_err(|why| format!("in `{own:.60}`, {why}"))?;
            let comma = if fields.is_empty() { "" } else { "," };
            let lead = format!("{comma}{}:", Value::from(own));
            fields.push(ConnectField { name: own.to_owned(), lead, kind });
            avro_fields.push(avro_field);
        }
        Ok((Kind::Struct(fields), self.record_type(name, avro_fields)?))
    }

    fn record_type(&mut self, name: &str, fields: Vec<Field>) -> ParseResult<Type> {
        self.structs += 1;
        if self.structs > MAX_STRUCTS {
            return Err(format!("the schema has more than {MAX_STRUCTS} structs"));
        }
        Ok(Type::Record { name: avro_name(name), fields })
    }
}

/// Returns the date or time that the name `logical` declares, or else `base`.
fn time_or(logical: &str, base: Type) -> Type {
    ConnectTime::find(logical, &base).map_or(base, ConnectTime::as_logical)
}

fn decimal(parameters: &Value) -> ParseResult<(Kind, Type)> {
    let number = |name: &str| -> Option<i32> {
        let value = &parameters[name];
        value.as_str().map_or_else(|| value.as_i64()?.try_into().ok(), |text| text.parse().ok())
    };
    let scale = number("scale").ok_or("a Decimal has no `scale` among its parameters")?;
    let precision = number("connect.decimal.precision").and_then(|digits| digits.try_into().ok());
    let precision = precision.filter(|digits| (1..=MAX_DIGITS).contains(digits));
    let precision = precision.unwrap_or(DEFAULT_PRECISION);
    Ok(match u32::try_from(scale) {
        Ok(scale) if scale <= precision => {
            let decimal = Type::Decimal { precision, scale, fixed: None };
            (Kind::Scalar(decimal.clone()), decimal)
        }
        _ => (Kind::UnboundedDecimal { scale }, Type::BigDecimal),
    })
}

/// Returns an encoded scalar as an Avro schema writes a default.
fn avro_default(kind: &Type, encoded: &[u8]) -> Option<Value> {
    if kind.base() == "bytes" {
        let bytes = AvroReader(encoded).bytes().ok()?;
        return Some(String::from_iter(bytes.iter().copied().map(char::from)).into());
    }
    Some(match AvroReader(encoded).value(kind).ok()? {
        AvroValue::Boolean(value) => value.into(),
        AvroValue::Float(number) if number.is_finite() => number.into(),
        AvroValue::Double(number) if number.is_finite() => number.into(),
        AvroValue::Text(text) => text.into(),
        other => i64::try_from(other.count()?).ok()?.into(),
    })
}

/// Returns a name that Avro allows for a record. Connect's names have the names of topics in them, as
/// in `shop-eu.public.orders.Value`.
fn avro_name(name: &str) -> String {
    let valid = |part: &str| {
        let letters = part.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        let starts_well = letters.starts_with(|c: char| !c.is_ascii_digit());
        // A record cannot have the name of a primitive type.
        let is_reserved = ["null", "boolean", "int", "long", "float", "double", "bytes", "string"]
            .contains(&part);
        if starts_well && !is_reserved { letters } else { format!("_{letters}") }
    };
    Vec::from_iter(name.split('.').map(valid)).join(".")
}
