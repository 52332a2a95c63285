//! Prints a schema as JSON in one fixed spelling, for file headers and fingerprints. A fingerprint
//! is the hash of this text and is stored, so the output must never change. `Schema::new` is the
//! only caller. A schema that keeps the text it was parsed from puts that text into file headers
//! instead, but still has the fingerprint of the printed text.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use serde_json::Value;

use super::schema::{Field, Id, Schema, Type};

pub(super) fn print(schema: &Schema) -> String {
    let mut printer = Printer { schema, out: String::new(), names: BTreeMap::new() };
    printer.print(schema.root, false);
    printer.out
}

/// The state of printing one schema.
struct Printer<'a> {
    schema: &'a Schema,
    out: String,
    /// The name under which each named type has been defined so far.
    names: BTreeMap<Id, String>,
}

// Writing to a `String` cannot fail.
macro_rules! put {
    ($printer:expr, $($text:tt)*) => { _ = write!($printer.out, $($text)*) };
}

impl Printer<'_> {
    /// Prints a type, or only its name if an equal type is already defined. `in_namespace` is
    /// whether the enclosing record has a namespace.
    fn print(&mut self, id: Id, in_namespace: bool) {
        let kind = &self.schema[id];
        // From within a namespace, Avro cannot refer to a name that has no namespace.
        let usable = |name: &&String| name.contains('.') || !in_namespace;
        let is_same = |(known, _): &(&Id, _)| self.is_same(**known, id, &mut BTreeSet::new());
        let known = kind.name().and_then(|_| {
            self.names.iter().filter(is_same).map(|(_, name)| name).find(usable).cloned()
        });
        match kind {
            _ if let Some(name) = known => put!(self, "{}", Value::from(name)),
            Type::Union(branches) => {
                for (index, &branch) in branches.iter().enumerate() {
                    self.out.push(if index == 0 { '[' } else { ',' });
                    self.print(branch, in_namespace);
                }
                self.out.push(']');
            }
            Type::Array(of) | Type::Map(of) => {
                let key = if matches!(kind, Type::Map(_)) { "values" } else { "items" };
                put!(self, r#"{{"type":"{}","{key}":"#, kind.base());
                self.print(*of, in_namespace);
                self.out.push('}');
            }
            // Files store a duration as a number, and ledgers have the fingerprint of that schema.
            Type::Connect(time) if time.is_duration() => put!(self, "\"{}\"", kind.base()),
            Type::Connect(time) => {
                put!(self, r#"{{"type":"{}","connect.name":"{}"}}"#, kind.base(), time.name)
            }
            _ if kind.name().is_none() && kind.logical().is_none() => {
                put!(self, "\"{}\"", kind.base())
            }
            _ => self.define(id, in_namespace),
        }
    }

    /// Prints the full definition of a named or logical type.
    fn define(&mut self, id: Id, mut in_namespace: bool) {
        let kind = &self.schema[id];
        put!(self, r#"{{"type":"{}""#, kind.base());
        if let Some(name) = kind.name() {
            let name = match in_namespace && !name.contains('.') {
                true => self.free_name(&format!("global.{name}")),
                false => self.free_name(name),
            };
            in_namespace = name.contains('.');
            put!(self, r#","name":{}"#, Value::from(&*name));
            self.names.insert(id, name);
        }
        if let Some(fixed) = kind.fixed() {
            put!(self, r#","size":{}"#, fixed.size);
        }
        if let Some(logical) = kind.logical() {
            put!(self, r#","logicalType":"{logical}""#);
        }
        match kind {
            Type::Decimal { precision, scale, .. } => {
                put!(self, r#","precision":{precision},"scale":{scale}"#)
            }
            Type::Enum { symbols, .. } => put!(self, r#","symbols":{}"#, Value::from(&symbols[..])),
            Type::Record { fields, .. } => self.fields(fields, in_namespace),
            _ => {}
        }
        self.out.push('}');
    }

    fn fields(&mut self, fields: &[Field], in_namespace: bool) {
        self.out.push_str(r#","fields":["#);
        for (index, field) in fields.iter().enumerate() {
            let comma = if index == 0 { "" } else { "," };
            put!(self, r#"{comma}{{"name":{},"type":"#, Value::from(&*field.name));
            self.print(field.kind, in_namespace);
            // Most readers refuse a default that is not of a union's first branch.
            let first = self.schema.branches(&field.kind)[0];
            if let Some(default) = &field.default
                && self.schema.encode_default(first, default).is_some()
            {
                put!(self, r#","default":{default}"#);
            }
            self.out.push('}');
        }
        self.out.push(']');
    }

    /// Whether two types have the same structure. `assumed` holds the pairs that are already being
    /// compared, which ends the recursion for recursive types.
    fn is_same(&self, one: Id, other: Id, assumed: &mut BTreeSet<(Id, Id)>) -> bool {
        if one == other || !assumed.insert((one, other)) {
            return true;
        }
        match (&self.schema[one], &self.schema[other]) {
            (Type::Array(a), Type::Array(b)) | (Type::Map(a), Type::Map(b)) => {
                self.is_same(*a, *b, assumed)
            }
            (Type::Union(a), Type::Union(b)) => {
                a.len() == b.len() && a.iter().zip(b).all(|(a, b)| self.is_same(*a, *b, assumed))
            }
            (Type::Record { name, fields: a }, Type::Record { name: same, fields: b }) => {
                let mut is_same = |(a, b): (&Field, &Field)| {
                    (&a.name, &a.default) == (&b.name, &b.default)
                        && self.is_same(a.kind, b.kind, assumed)
                };
                name == same && a.len() == b.len() && a.iter().zip(b).all(&mut is_same)
            }
            (a, b) => a == b,
        }
    }

    /// Returns `name`, with a number appended if it is taken. Merging and editing can leave two
    /// different types with the same name.
    fn free_name(&self, name: &str) -> String {
        let taken = BTreeSet::from_iter(self.names.values());
        let numbered = (2..).map(|number| format!("{name}_{number}"));
        std::iter::once(name.to_owned())
            .chain(numbered)
            .find(|n| !taken.contains(n))
            .unwrap_or_default()
    }
}
