//! Computes the fingerprint by which Avro's single-object encoding names a schema: the CRC-64-AVRO
//! checksum of the schema's Parsing Canonical Form. Both are defined by the Avro specification. This
//! is not [`Schema::fingerprint`](super::Schema), which also covers logical types and defaults.

use std::collections::BTreeSet;

use serde_json::Value;

use super::schema::{Id, Type};

/// The checksum of no bytes, which is also the checksum's polynomial.
const EMPTY_CHECKSUM: u64 = 0xc15d_213a_a4d7_a795;

/// Returns the fingerprint of the type `root`.
pub(super) fn canonical_fingerprint(types: &[Type], root: Id) -> u64 {
    let mut form = CanonicalForm { types, defined: BTreeSet::new(), text: String::new() };
    form.write(root);
    form.text.bytes().fold(EMPTY_CHECKSUM, |checksum, byte| {
        (0..8).fold(checksum ^ u64::from(byte), |checksum, _| match checksum & 1 {
            0 => checksum >> 1,
            _ => (checksum >> 1) ^ EMPTY_CHECKSUM,
        })
    })
}

/// The state of printing one schema with only what affects its binary encoding.
struct CanonicalForm<'a> {
    types: &'a [Type],
    /// The names of the types that have been printed in full.
    defined: BTreeSet<&'a str>,
    text: String,
}

impl<'a> CanonicalForm<'a> {
    fn write(&mut self, id: Id) {
        let kind = &self.types[id];
        match kind {
            _ if let Some(name) = kind.name() => self.write_named(name, kind),
            Type::Union(branches) => self.write_list(branches, |form, &branch| form.write(branch)),
            Type::Array(of) => self.write_object(r#"{"type":"array","items":"#, *of),
            Type::Map(of) => self.write_object(r#"{"type":"map","values":"#, *of),
            _ => self.text += &quoted(kind.base()),
        }
    }

    /// Writes an object that begins with `start`, and whose last member is the type `last`.
    fn write_object(&mut self, start: &str, last: Id) {
        self.text += start;
        self.write(last);
        self.text.push('}');
    }

    fn write_list<T>(&mut self, items: &[T], write: impl Fn(&mut Self, &T)) {
        self.text.push('[');
        for (index, item) in items.iter().enumerate() {
            self.text.extend((index > 0).then_some(','));
            write(self, item);
        }
        self.text.push(']');
    }

    fn write_named(&mut self, name: &'a str, kind: &Type) {
        if !self.defined.insert(name) {
            self.text += &quoted(name);
            return;
        }
        self.text += &format!(r#"{{"name":{},"type":"{}""#, quoted(name), kind.base());
        match kind {
            Type::Record { fields, .. } => {
                self.text += r#","fields":"#;
                self.write_list(fields, |form, field| {
                    let start = format!(r#"{{"name":{},"type":"#, quoted(&field.name));
                    form.write_object(&start, field.kind);
                });
            }
            Type::Enum { symbols, .. } => {
                self.text += &format!(r#","symbols":{}"#, Value::from(&symbols[..]));
            }
            _ => self.text.extend(kind.fixed().map(|fixed| format!(r#","size":{}"#, fixed.size))),
        }
        self.text.push('}');
    }
}

fn quoted(text: &str) -> String {
    Value::from(text).to_string()
}
