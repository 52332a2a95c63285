//! Describes a Cassandra table: its name, and the types and roles of its columns. A [`Table`] comes
//! from the cluster through `server`, or from a schema file through `cql`.
//!
//! Both put the columns of the primary key first, with the partition key before the clustering
//! columns. The methods here rely on that order, and the cells of a row follow it.

use std::fmt;

use scylla::frame::response::result::{CollectionType, ColumnType, NativeType};

use crate::connectors::changes::ColumnClass;

pub(super) type CqlType = ColumnType<'static>;

/// A table's keyspace and name, without quotes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct TableName {
    pub keyspace: String,
    pub table: String,
}

impl TableName {
    pub fn quoted(&self) -> String {
        format!("{}.{}", quote(&self.keyspace), quote(&self.table))
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.keyspace, self.table)
    }
}

/// Quotes an identifier for CQL, doubling any quote inside it.
pub(super) fn quote(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// A column's part in the table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    PartitionKey,
    Clustering,
    Static,
    Regular,
}

/// One column of a table.
#[derive(Clone, Debug)]
pub(super) struct Column {
    pub name: String,
    pub kind: CqlType,
    pub role: Role,
}

impl Column {
    pub fn is_key(&self) -> bool {
        matches!(self.role, Role::PartitionKey | Role::Clustering)
    }

    pub fn is_blob(&self) -> bool {
        self.kind == ColumnType::Native(NativeType::Blob)
    }

    pub fn class(&self) -> ColumnClass {
        class_of(&self.kind)
    }

    pub fn is_counter(&self) -> bool {
        self.kind == ColumnType::Native(NativeType::Counter)
    }

    pub fn is_unfrozen_collection(&self) -> bool {
        matches!(self.kind, ColumnType::Collection { frozen: false, .. })
    }

    /// Whether the column is a list that is not frozen. Cassandra keys such a list's elements by
    /// its own clock, so repeating a write with the same timestamp duplicates them.
    pub fn is_unfrozen_list(&self) -> bool {
        matches!(self.kind, ColumnType::Collection { frozen: false, typ: CollectionType::List(_) })
    }
}

/// The columns of a table: the primary key in its order, then the others.
#[derive(Clone, Debug)]
pub(super) struct Table {
    pub columns: Vec<Column>,
}

impl Table {
    /// Returns the columns of the primary key.
    pub fn key(&self) -> &[Column] {
        &self.columns[..self.columns.iter().take_while(|column| column.is_key()).count()]
    }

    /// Returns an error if Cassandra would refuse to create this table.
    pub fn check(&self) -> Result<(), String> {
        let has_clustering = self.columns.iter().any(|column| column.role == Role::Clustering);
        for (index, column) in self.columns.iter().enumerate() {
            let why = if self.columns[..index].iter().any(|earlier| earlier.name == column.name) {
                "is there twice"
            } else if column.is_key() && is_unfrozen(&column.kind) {
                "is in the primary key, and so must be frozen<...>"
            } else if self.has_counters() && column.is_key() == column.is_counter() {
                "breaks the rule that in a counter table, exactly the columns outside the primary key are counters"
            } else if column.role == Role::Static && !has_clustering {
                "cannot be static without a clustering column"
            } else {
                continue;
            };
            return Err(format!("the column `{}` {why}", column.name));
        }
        Ok(())
    }

    pub fn partition_key(&self) -> &[Column] {
        &self.columns
            [..self.columns.iter().take_while(|column| column.role == Role::PartitionKey).count()]
    }

    pub fn has_counters(&self) -> bool {
        self.columns.iter().any(Column::is_counter)
    }
}

pub(super) fn is_unfrozen(kind: &CqlType) -> bool {
    matches!(
        kind,
        ColumnType::Collection { frozen: false, .. }
            | ColumnType::UserDefinedType { frozen: false, .. }
    )
}

pub(super) const NATIVE_TYPES: [(&str, NativeType); 21] = [
    ("ascii", NativeType::Ascii),
    ("bigint", NativeType::BigInt),
    ("blob", NativeType::Blob),
    ("boolean", NativeType::Boolean),
    ("counter", NativeType::Counter),
    ("date", NativeType::Date),
    ("decimal", NativeType::Decimal),
    ("double", NativeType::Double),
    ("duration", NativeType::Duration),
    ("float", NativeType::Float),
    ("inet", NativeType::Inet),
    ("int", NativeType::Int),
    ("smallint", NativeType::SmallInt),
    ("text", NativeType::Text),
    ("time", NativeType::Time),
    ("timestamp", NativeType::Timestamp),
    ("timeuuid", NativeType::Timeuuid),
    ("tinyint", NativeType::TinyInt),
    ("uuid", NativeType::Uuid),
    ("varchar", NativeType::Text),
    ("varint", NativeType::Varint),
];

/// Returns a type's name in CQL, for messages.
pub(super) fn type_name(kind: &CqlType) -> String {
    match kind {
        ColumnType::Native(native) => NATIVE_TYPES
            .iter()
            .find(|(_, known)| known == native)
            .map_or("?", |(name, _)| name)
            .into(),
        ColumnType::Collection { typ: CollectionType::List(of), .. } => {
            format!("list<{}>", type_name(of))
        }
        ColumnType::Collection { typ: CollectionType::Set(of), .. } => {
            format!("set<{}>", type_name(of))
        }
        ColumnType::Collection { typ: CollectionType::Map(key, value), .. } => {
            format!("map<{}, {}>", type_name(key), type_name(value))
        }
        ColumnType::Tuple(parts) => {
            format!("tuple<{}>", parts.iter().map(type_name).collect::<Vec<_>>().join(", "))
        }
        ColumnType::Vector { typ, dimensions } => {
            format!("vector<{}, {dimensions}>", type_name(typ))
        }
        ColumnType::UserDefinedType { definition, .. } => definition.name.to_string(),
        other => format!("{other:?}"),
    }
}

/// Returns a `WHERE` condition that binds one value to each column of `key`.
pub(super) fn key_condition(key: &[Column]) -> String {
    Vec::from_iter(key.iter().map(|column| format!("{} = ?", quote(&column.name)))).join(" AND ")
}

fn class_of(kind: &CqlType) -> ColumnClass {
    use NativeType::{
        BigInt, Blob, Boolean, Decimal, Double, Float, Int, SmallInt, TinyInt, Varint,
    };
    match kind {
        ColumnType::Native(Blob) => ColumnClass::Bytes,
        ColumnType::Native(Boolean) => ColumnClass::Boolean,
        ColumnType::Native(
            TinyInt | SmallInt | Int | BigInt | Varint | Decimal | Float | Double,
        ) => ColumnClass::Number,
        ColumnType::Native(_) => ColumnClass::Other,
        ColumnType::Collection {
            typ: CollectionType::List(of) | CollectionType::Set(of), ..
        } => class_of(of).of_collection().unwrap_or(ColumnClass::Document),
        _ => ColumnClass::Document,
    }
}
