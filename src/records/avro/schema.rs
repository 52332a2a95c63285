//! A schema as a list of types that name one another by their place, so that it may be recursive.

use std::collections::BTreeSet;
use std::ops::Index;
use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_64;

use super::connect::ConnectTime;
use super::print::print;

/// A place among the types of one schema.
pub(crate) type Id = usize;

/// Its root is always a record.
// Threads count its `Arc` up and down for each record. On the same cache line, reading it would wait.
#[repr(align(128))]
#[derive(Debug)]
pub(crate) struct Schema {
    pub(super) types: Vec<Type>,
    pub root: Id,
    /// Its JSON, which needs no other schema.
    pub text: String,
    /// Of all that bears on values. It is a part of the ledger's checksums of rows.
    pub fingerprint: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Type {
    Null,
    Boolean,
    Int,
    Long,
    Float,
    Double,
    Bytes,
    String,
    Fixed(Fixed),
    Enum {
        name: String,
        symbols: Vec<String>,
    },
    Decimal {
        precision: u32,
        scale: u32,
        fixed: Option<Fixed>,
    },
    BigDecimal,
    Uuid(Option<Fixed>),
    Date,
    Time(Unit),
    Timestamp {
        unit: Unit,
        is_local: bool,
    },
    Duration(Fixed),
    /// An `int` or a `long` that a `connect.name` declares to be a date or a time. Its JSON form is the number.
    Connect(&'static ConnectTime),
    Array(Id),
    Map(Id),
    Union(Vec<Id>),
    Record {
        name: String,
        fields: Vec<Field>,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Fixed {
    pub name: String,
    pub size: usize,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Field {
    pub name: String,
    pub kind: Id,
    /// As a schema writes it.
    pub default: Option<serde_json::Value>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Unit {
    Millis,
    Micros,
    Nanos,
}

impl Unit {
    pub fn nanos(self) -> i128 {
        match self {
            Self::Millis => 1_000_000,
            Self::Micros => 1_000,
            Self::Nanos => 1,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Millis => "millis",
            Self::Micros => "micros",
            Self::Nanos => "nanos",
        }
    }
}

impl Type {
    pub fn fixed(&self) -> Option<&Fixed> {
        match self {
            Self::Fixed(fixed) | Self::Duration(fixed) => Some(fixed),
            Self::Decimal { fixed, .. } | Self::Uuid(fixed) => fixed.as_ref(),
            _ => None,
        }
    }

    /// The full name of a record, an enum or a fixed.
    pub fn name(&self) -> Option<&str> {
        match self {
            Self::Enum { name, .. } | Self::Record { name, .. } => Some(name),
            other => other.fixed().map(|fixed| &*fixed.name),
        }
    }

    /// The type that it is stored as.
    pub fn base(&self) -> &'static str {
        match self {
            Self::Fixed(_) | Self::Duration(_) => "fixed",
            Self::Decimal { fixed: Some(_), .. } | Self::Uuid(Some(_)) => "fixed",
            Self::Connect(time) => time.logical.base(),
            Self::Null => "null",
            Self::Boolean => "boolean",
            Self::Int | Self::Date | Self::Time(Unit::Millis) => "int",
            Self::Long | Self::Time(_) | Self::Timestamp { .. } => "long",
            Self::Float => "float",
            Self::Double => "double",
            Self::Bytes | Self::Decimal { .. } | Self::BigDecimal => "bytes",
            Self::String | Self::Uuid(_) => "string",
            Self::Enum { .. } => "enum",
            Self::Array(_) => "array",
            Self::Map(_) => "map",
            Self::Union(_) => "union",
            Self::Record { .. } => "record",
        }
    }

    /// What tells the branches of a union apart.
    pub fn key(&self) -> &str {
        self.name().unwrap_or(self.base())
    }

    pub fn logical(&self) -> Option<String> {
        Some(match self {
            Self::Decimal { .. } => "decimal".to_owned(),
            Self::BigDecimal => "big-decimal".to_owned(),
            Self::Uuid(_) => "uuid".to_owned(),
            Self::Date => "date".to_owned(),
            Self::Time(unit) => format!("time-{}", unit.name()),
            Self::Timestamp { unit, is_local: false } => format!("timestamp-{}", unit.name()),
            Self::Timestamp { unit, .. } => format!("local-timestamp-{}", unit.name()),
            Self::Duration(_) => "duration".to_owned(),
            _ => return None,
        })
    }
}

impl Index<Id> for Schema {
    type Output = Type;

    #[inline]
    fn index(&self, id: Id) -> &Type {
        &self.types[id]
    }
}

impl Schema {
    /// Any other root becomes the field `value` of a record, whose bytes are the same.
    pub(super) fn new(mut types: Vec<Type>, mut root: Id) -> Self {
        if !matches!(types[root], Type::Record { .. }) {
            let fields = vec![Field { name: "value".to_owned(), kind: root, default: None }];
            root = add(&mut types, Type::Record { name: "Value".to_owned(), fields });
        }
        let mut schema = Self { types, root, text: String::new(), fingerprint: 0 };
        schema.text = print(&schema);
        schema.fingerprint = xxh3_64(schema.text.as_bytes());
        schema
    }

    pub fn fields(&self) -> &[Field] {
        if let Type::Record { fields, .. } = &self[self.root] { fields } else { &[] }
    }

    /// The branches of a union, or else the type alone.
    pub fn branches<'a>(&'a self, id: &'a Id) -> &'a [Id] {
        if let Type::Union(branches) = &self[*id] { branches } else { std::slice::from_ref(id) }
    }

    pub fn is_nullable(&self, id: Id) -> bool {
        self.branches(&id).iter().any(|&branch| self[branch] == Type::Null)
    }

    /// A copy of the schema whose top-level record has another name, so that it can be merged with schemas of that name.
    pub fn named(&self, name: &str) -> Self {
        let mut types = self.types.clone();
        let root =
            add(&mut types, Type::Record { name: name.to_owned(), fields: self.fields().to_vec() });
        Self::new(types, root)
    }

    /// A copy of the schema in which `replace` has changed some types. `None` if it has changed none.
    pub fn with_types(&self, replace: impl Fn(&Type) -> Option<Type>) -> Option<Self> {
        self.types.iter().find_map(&replace)?;
        let types = self.types.iter().map(|kind| replace(kind).unwrap_or_else(|| kind.clone()));
        Some(Self::new(types.collect(), self.root))
    }

    /// With more fields at its end. The error is the name of one that it has already.
    pub fn with_fields<'a>(&self, more: &[(&'a str, Type)]) -> Result<Arc<Self>, &'a str> {
        let mut types = self.types.clone();
        let mut fields = self.fields().to_vec();
        for (name, kind) in more {
            if fields.iter().any(|field| field.name == *name) {
                return Err(name);
            }
            let kind = add(&mut types, kind.clone());
            fields.push(Field { name: (*name).to_owned(), kind, default: None });
        }
        let name = self[self.root].key().to_owned();
        let root = add(&mut types, Type::Record { name, fields });
        let wider = Self::new(types, root);
        Ok(Self { text: self.documented(&wider.text).unwrap_or(wider.text), ..wider }.into())
    }

    /// Its own text, which may have documentation and properties, with the last fields of another.
    fn documented(&self, wider: &str) -> Option<String> {
        let parse = |text| serde_json::from_str::<serde_json::Value>(text).ok();
        let mut own = parse(&self.text)?;
        let wider = parse(wider)?;
        let fields = own.get_mut("fields")?.as_array_mut()?;
        fields.extend_from_slice(wider["fields"].as_array()?.get(fields.len()..)?);
        Some(own.to_string())
    }

    /// Each type that a record of it can hold.
    pub fn used_types(&self) -> Vec<&Type> {
        let mut is_seen = vec![false; self.types.len()];
        let mut pending = vec![self.root];
        let mut used = Vec::new();
        while let Some(id) = pending.pop() {
            match &self[id] {
                _ if std::mem::replace(&mut is_seen[id], true) => continue,
                Type::Array(of) | Type::Map(of) => pending.push(*of),
                Type::Union(branches) => pending.extend(branches),
                Type::Record { fields, .. } => {
                    pending.extend(fields.iter().map(|field| field.kind))
                }
                _ => {}
            }
            used.push(&self[id]);
        }
        used
    }

    /// The fields of each record in it.
    fn field_lists(&self) -> impl Iterator<Item = &[Field]> {
        self.used_types().into_iter().filter_map(|kind| match kind {
            Type::Record { fields, .. } => Some(&fields[..]),
            _ => None,
        })
    }

    /// The name of a field that other programs would refuse in an Avro file.
    pub fn improper_name(&self) -> Option<&str> {
        self.field_lists()
            .flatten()
            .map(|field| &*field.name)
            .find(|name| !is_valid_avro_name(name))
    }

    /// The name of a field that differs from an earlier one of its record only in letter case.
    pub fn name_in_two_cases(&self) -> Option<&str> {
        self.field_lists().find_map(|fields| {
            let mut names = BTreeSet::new();
            fields.iter().map(|field| &*field.name).find(|name| !names.insert(name.to_lowercase()))
        })
    }
}

/// As Java's Avro has it, which takes more letters than the specification.
fn is_valid_avro_name(name: &str) -> bool {
    name.starts_with(|c: char| c.is_alphabetic() || c == '_')
        && name.chars().all(|c| c.is_alphanumeric() || c == '_')
}

pub(super) fn add(types: &mut Vec<Type>, kind: Type) -> Id {
    types.push(kind);
    types.len() - 1
}

/// A union that has null as its first branch, and then the others of `id`.
pub(super) fn add_nullable(types: &mut Vec<Type>, id: Id) -> Id {
    let others = if let Type::Union(branches) = &types[id] { branches.clone() } else { vec![id] };
    let mut branches = vec![add(types, Type::Null)];
    branches.extend(others.into_iter().filter(|&branch| types[branch] != Type::Null));
    add(types, Type::Union(branches))
}
