//! An Avro schema in memory. Its types are in one list and refer to one another by index, which
//! allows recursive schemas. `parse` builds it from JSON, `infer`, `merge` and `edit` derive new
//! schemas, and the other modules here walk it together with a record's bytes.

use std::collections::BTreeSet;
use std::ops::Index;
use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_64;

use super::connect::ConnectTime;
use super::print::print;

/// The index of a type in its [`Schema`]. Write `schema[id]` to get the type.
pub(crate) type Id = usize;

/// An Avro schema. Its root is always a record.
// Threads change the reference count of its `Arc` for each record. The alignment keeps the fields
// off that cache line, so that reading them does not stall.
#[repr(align(128))]
#[derive(Debug)]
pub(crate) struct Schema {
    pub(super) types: Vec<Type>,
    pub root: Id,
    /// The schema's JSON, which refers to no other schema.
    pub text: String,
    /// A hash of everything that affects values, and so not of documentation. It is the hash of
    /// what `print` returns, which `text` may differ from. The ledger's checksums of rows include
    /// it.
    pub fingerprint: u64,
}

/// An Avro type. Each logical type is a variant of its own.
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
    /// A decimal, stored as `bytes` unless it has a `fixed`.
    Decimal {
        precision: u32,
        scale: u32,
        fixed: Option<Fixed>,
    },
    BigDecimal,
    /// A UUID, stored as a `string` unless it has a `fixed`.
    Uuid(Option<Fixed>),
    /// A `string` that holds one JSON value of any shape. Its JSON form is that value, and not a
    /// string, so field paths and masks reach into it.
    Json,
    Date,
    Time(Unit),
    Timestamp {
        unit: Unit,
        is_local: bool,
    },
    Duration(Fixed),
    /// An `int` or a `long` that a `connect.name` declares to be a date or a time. Its JSON form is
    /// the number.
    Connect(&'static ConnectTime),
    Array(Id),
    Map(Id),
    Union(Vec<Id>),
    Record {
        name: String,
        fields: Vec<Field>,
    },
}

/// The name and the size in bytes of a `fixed` type.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Fixed {
    pub name: String,
    pub size: usize,
}

/// A field of a record.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Field {
    pub name: String,
    pub kind: Id,
    /// The default value, in the JSON that the schema has for it.
    pub default: Option<serde_json::Value>,
}

/// The unit of a time or a timestamp.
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
    /// Returns the `fixed` that this type is stored as, if any.
    pub fn fixed(&self) -> Option<&Fixed> {
        match self {
            Self::Fixed(fixed) | Self::Duration(fixed) => Some(fixed),
            Self::Decimal { fixed, .. } | Self::Uuid(fixed) => fixed.as_ref(),
            _ => None,
        }
    }

    /// Returns the full name of a record, an enum or a fixed.
    pub fn name(&self) -> Option<&str> {
        match self {
            Self::Enum { name, .. } | Self::Record { name, .. } => Some(name),
            other => other.fixed().map(|fixed| &*fixed.name),
        }
    }

    /// Returns the name of the underlying Avro type, such as "int" for a date.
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
            Self::String | Self::Uuid(_) | Self::Json => "string",
            Self::Enum { .. } => "enum",
            Self::Array(_) => "array",
            Self::Map(_) => "map",
            Self::Union(_) => "union",
            Self::Record { .. } => "record",
        }
    }

    /// Returns what must be unique among the branches of a union: the type's name, or else its
    /// underlying type.
    pub fn key(&self) -> &str {
        self.name().unwrap_or(self.base())
    }

    /// Returns the type's `logicalType`, if it has any.
    pub fn logical(&self) -> Option<String> {
        Some(match self {
            Self::Decimal { .. } => "decimal".to_owned(),
            Self::BigDecimal => "big-decimal".to_owned(),
            Self::Uuid(_) => "uuid".to_owned(),
            Self::Json => "rainband-json".to_owned(),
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
    /// Creates a schema. A root that is not a record is wrapped in a record with the one field
    /// `value`, which has the same binary encoding.
    pub fn new(mut types: Vec<Type>, mut root: Id) -> Self {
        if !matches!(types[root], Type::Record { .. }) {
            let fields = vec![Field { name: "value".to_owned(), kind: root, default: None }];
            root = add(&mut types, Type::Record { name: "Value".to_owned(), fields });
        }
        let mut schema = Self { types, root, text: String::new(), fingerprint: 0 };
        schema.text = print(&schema);
        schema.fingerprint = xxh3_64(schema.text.as_bytes());
        schema
    }

    /// Returns the index of each type, whether or not the root leads to it.
    pub fn type_ids(&self) -> std::ops::Range<Id> {
        0..self.types.len()
    }

    /// Returns the schema of one of this schema's types.
    pub fn rooted_at(&self, id: Id) -> Self {
        Self::new(self.types.clone(), id)
    }

    /// Returns the top-level fields.
    pub fn fields(&self) -> &[Field] {
        if let Type::Record { fields, .. } = &self[self.root] { fields } else { &[] }
    }

    /// Returns the branches of a union, or else the type alone.
    pub fn branches<'a>(&'a self, id: &'a Id) -> &'a [Id] {
        if let Type::Union(branches) = &self[*id] { branches } else { std::slice::from_ref(id) }
    }

    pub fn is_nullable(&self, id: Id) -> bool {
        self.branches(&id).iter().any(|&branch| self[branch] == Type::Null)
    }

    /// Returns a copy whose top-level record is called `name`, so that it can be merged with
    /// schemas of that name.
    pub fn named(&self, name: &str) -> Self {
        let mut types = self.types.clone();
        let root =
            add(&mut types, Type::Record { name: name.to_owned(), fields: self.fields().to_vec() });
        Self::new(types, root)
    }

    /// Returns a copy in which each type is replaced by what `replace` returns for it, or `None` if
    /// nothing is replaced.
    pub fn with_types(&self, replace: impl Fn(&Type) -> Option<Type>) -> Option<Self> {
        self.types.iter().find_map(&replace)?;
        let types = self.types.iter().map(|kind| replace(kind).unwrap_or_else(|| kind.clone()));
        Some(Self::new(types.collect(), self.root))
    }

    /// Returns a copy with `more` top-level fields at the end. The error is the name of a field
    /// that already exists.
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

    /// Returns this schema's text with the extra fields of the text `wider` appended, which
    /// preserves documentation and properties.
    fn documented(&self, wider: &str) -> Option<String> {
        let parse = |text| serde_json::from_str::<serde_json::Value>(text).ok();
        let mut own = parse(&self.text)?;
        let wider = parse(wider)?;
        let fields = own.get_mut("fields")?.as_array_mut()?;
        fields.extend_from_slice(wider["fields"].as_array()?.get(fields.len()..)?);
        Some(own.to_string())
    }

    /// Returns each type that is reachable from the root.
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

    /// Returns the fields of each record type that is reachable from the root.
    fn field_lists(&self) -> impl Iterator<Item = &[Field]> {
        self.used_types().into_iter().filter_map(|kind| match kind {
            Type::Record { fields, .. } => Some(&fields[..]),
            _ => None,
        })
    }

    /// Returns the name of a field that other programs would refuse in an Avro file.
    pub fn improper_name(&self) -> Option<&str> {
        self.field_lists()
            .flatten()
            .map(|field| &*field.name)
            .find(|name| !is_valid_avro_name(name))
    }

    /// Returns a copy without [improper names](Self::improper_name), or `None` if there are none. Each
    /// refused character becomes `_`. The binary encoding of records stays the same.
    pub fn with_proper_names(&self) -> Option<Self> {
        self.improper_name()?;
        self.with_types(|kind| {
            let Type::Record { name, fields } = kind else { return None };
            let mut taken = BTreeSet::from_iter(fields.iter().map(|one| one.name.to_lowercase()));
            let mut fields = fields.clone();
            for field in &mut fields {
                // Such a default may have the old names of a nested record's fields.
                field.default.take_if(|default| default.to_string().contains("{\""));
                if is_valid_avro_name(&field.name) {
                    continue;
                }
                field.name = field.name.replace(|c: char| !c.is_alphanumeric(), "_");
                if !is_valid_avro_name(&field.name) {
                    field.name.insert(0, '_');
                }
                while !taken.insert(field.name.to_lowercase()) {
                    field.name.push('_');
                }
            }
            Some(Type::Record { name: name.clone(), fields })
        })
    }

    /// Returns the name of a field that differs only in letter case from an earlier field of its
    /// record.
    pub fn name_in_two_cases(&self) -> Option<&str> {
        self.field_lists().find_map(|fields| {
            let mut names = BTreeSet::new();
            fields.iter().map(|field| &*field.name).find(|name| !names.insert(name.to_lowercase()))
        })
    }
}

/// Whether Java's Avro accepts the name. Unlike the specification, Java allows letters beyond
/// ASCII.
fn is_valid_avro_name(name: &str) -> bool {
    name.starts_with(|c: char| c.is_alphabetic() || c == '_')
        && name.chars().all(|c| c.is_alphanumeric() || c == '_')
}

/// Adds a type to the list, and returns its index.
pub(crate) fn add(types: &mut Vec<Type>, kind: Type) -> Id {
    types.push(kind);
    types.len() - 1
}

/// Adds a union that has null as its first branch, followed by the other branches of `id`.
pub(crate) fn add_nullable(types: &mut Vec<Type>, id: Id) -> Id {
    let others = if let Type::Union(branches) = &types[id] { branches.clone() } else { vec![id] };
    let mut branches = vec![add(types, Type::Null)];
    branches.extend(others.into_iter().filter(|&branch| types[branch] != Type::Null));
    add(types, Type::Union(branches))
}
