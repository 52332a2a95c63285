use std::fmt;

use scylla::frame::response::result::{CollectionType, ColumnType, NativeType};

pub(super) type Type = ColumnType<'static>;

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

/// Keeps a name a name, whatever it holds.
pub(super) fn quote(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    PartitionKey,
    Clustering,
    Static,
    Regular,
}

#[derive(Clone, Debug)]
pub(super) struct Column {
    pub name: String,
    pub kind: Type,
    pub role: Role,
}

impl Column {
    pub fn is_key(&self) -> bool {
        matches!(self.role, Role::PartitionKey | Role::Clustering)
    }

    pub fn is_blob(&self) -> bool {
        self.kind == ColumnType::Native(NativeType::Blob)
    }

    pub fn is_counter(&self) -> bool {
        self.kind == ColumnType::Native(NativeType::Counter)
    }

    pub fn is_unfrozen_collection(&self) -> bool {
        matches!(self.kind, ColumnType::Collection { frozen: false, .. })
    }

    /// Cassandra keys the cells of such a list by its own clock, so the same write twice at one
    /// timestamp leaves every element twice.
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
    pub fn key(&self) -> &[Column] {
        &self.columns[..self.columns.iter().take_while(|column| column.is_key()).count()]
    }

    /// Says why Cassandra would not create it.
    pub fn check(&self) -> Result<(), String> {
        let has_clustering = self.columns.iter().any(|column| column.role == Role::Clustering);
        for (index, column) in self.columns.iter().enumerate() {
            let why = if self.columns[..index].iter().any(|earlier| earlier.name == column.name) {
                "is there twice"
            } else if column.is_key() && is_unfrozen(&column.kind) {
                "is in the primary key, and so must be frozen<...>"
            } else if self.has_counters() && column.is_key() == column.is_counter() {
                "breaks the rule that counters, and only they, stand beside the primary key"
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

pub(super) fn is_unfrozen(kind: &Type) -> bool {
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

/// A type as CQL writes it, for messages.
pub(super) fn type_name(kind: &Type) -> String {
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

/// The condition of a `WHERE` that binds one value to each of these columns.
pub(super) fn key_condition(key: &[Column]) -> String {
    Vec::from_iter(key.iter().map(|column| format!("{} = ?", quote(&column.name)))).join(" AND ")
}
