//! Encodes the default values of fields, for records that lack a field. `from_json` and `translate`
//! fill such fields with them, `merge` asks whether a field has one, `print` omits the defaults
//! that do not fit, and `edit` encodes a mask in the same way. A schema writes a default in JSON by
//! Avro's own rules, which differ from those of `from_json`: for example, bytes are a string with
//! one character for each byte.

use serde_json::Value;

use super::binary::{write_bytes, write_long};
use super::schema::{Field, Id, Schema, Type};

/// Limits the recursion, since a recursive record may have itself as its default.
const MAX_DEPTH: usize = 16;
/// The most values in a default. A record's default takes in those of its fields, so a short schema
/// could otherwise describe billions.
const MAX_VALUES: usize = 10_000;

impl Schema {
    /// Encodes `json` as a value of the type `id`. Returns `None` if it does not fit.
    pub(super) fn encode_default(&self, id: Id, json: &Value) -> Option<Vec<u8>> {
        let mut out = Vec::new();
        let mut values_left = MAX_VALUES;
        self.write_default(id, json, &mut out, MAX_DEPTH, &mut values_left)?;
        self.check_as(id, &out).ok().map(|()| out)
    }

    /// Returns the encoded default of a field, if it has a valid default.
    pub(crate) fn default_of(&self, field: &Field) -> Option<Vec<u8>> {
        self.encode_default(field.kind, field.default.as_ref()?)
    }

    /// Returns the encoding of null for a field, if it is nullable.
    pub(super) fn null_of(&self, field: &Field) -> Option<Vec<u8>> {
        self.encode_default(field.kind, &Value::Null)
    }

    fn write_default(
        &self,
        id: Id,
        json: &Value,
        out: &mut Vec<u8>,
        depth: usize,
        values_left: &mut usize,
    ) -> Option<()> {
        let kind = &self[id];
        let depth = depth.checked_sub(1)?;
        *values_left = values_left.checked_sub(1)?;
        let bytes =
            || -> Option<Vec<u8>> { json.as_str()?.chars().map(|c| c.try_into().ok()).collect() };
        match kind {
            Type::Union(branches) => {
                let start = out.len();
                return (0..).zip(branches).find_map(|(index, &branch)| {
                    out.truncate(start);
                    write_long(index, out);
                    self.write_default(branch, json, out, depth, values_left)
                });
            }
            Type::Record { fields, .. } => {
                let given = json.as_object()?;
                for field in fields {
                    let value = given.get(&field.name).or(field.default.as_ref())?;
                    self.write_default(field.kind, value, out, depth, values_left)?;
                }
            }
            Type::Array(of) => {
                for item in json.as_array()? {
                    write_long(1, out);
                    self.write_default(*of, item, out, depth, values_left)?;
                }
                out.push(0);
            }
            Type::Map(of) => {
                for (key, value) in json.as_object()? {
                    write_long(1, out);
                    write_bytes(key.as_bytes(), out);
                    self.write_default(*of, value, out, depth, values_left)?;
                }
                out.push(0);
            }
            Type::Enum { symbols, .. } => {
                write_long(symbols.iter().position(|symbol| json == symbol)? as i64, out)
            }
            Type::Null => json.as_null()?,
            Type::Boolean => out.push(json.as_bool()?.into()),
            Type::Float => out.extend((json.as_f64()? as f32).to_le_bytes()),
            Type::Double => out.extend(json.as_f64()?.to_le_bytes()),
            _ => match kind.base() {
                "string" => write_bytes(json.as_str()?.as_bytes(), out),
                "bytes" => write_bytes(&bytes()?, out),
                "fixed" => {
                    let size = kind.fixed()?.size;
                    out.extend(bytes().filter(|bytes| bytes.len() == size)?)
                }
                _ => write_long(json.as_i64()?, out),
            },
        }
        Some(())
    }
}
