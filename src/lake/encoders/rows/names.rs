//! Gives each column of a table a permanent name and type. Readers refuse a table in which two files
//! differ on a column's type, so a field that changes its type continues in a column such as
//! `amount_double`.
//!
//! The `registry` module calls this, stores the result, and shares it between workers. It does so
//! only for Parquet files whose `types` are `portable`. Other files keep the names of their fields.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow_schema::{DataType, Field, Fields, TimeUnit};
use serde::{Deserialize, Serialize};

use crate::records::json::names::is_same_name;

/// Every column that a table has had. The key is the column's dotted path in lower case, since most
/// readers ignore letter case.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct ColumnNames(BTreeMap<String, NamedColumn>);

/// The permanent name and type of one column.
#[derive(Clone, Serialize, Deserialize)]
struct NamedColumn {
    /// The column's name, in the letter case of the first field that filled it.
    name: String,
    /// The result of [`type_name`].
    #[serde(rename = "type")]
    kind: String,
}

/// Returns the keys of the `key=value` folders in a sink's `path`, which readers make columns of.
pub(crate) fn partition_columns(path: &str) -> Vec<String> {
    // A time format may contain folders and keys too, as in `{time:year=%Y/month=%m}`.
    let path = path.replace("{time:", "");
    path.split('/').filter_map(|name| Some(name.split_once('=')?.0.to_owned())).collect()
}

impl ColumnNames {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Returns the name of the type of the column at `path`. For an array or a map, returns that of
    /// its values.
    pub fn value_type(&self, path: &str) -> Option<&str> {
        self.0.get(path)?.kind.rsplit("_of_").next()
    }

    /// Adds the columns of `other`. The error is the path of a column to which `other` gives another type.
    pub fn add(&mut self, other: &Self) -> Result<(), String> {
        for (path, column) in &other.0 {
            let known = self.0.entry(path.clone()).or_insert_with(|| column.clone());
            if known.kind != column.kind {
                return Err(path.clone());
            }
        }
        Ok(())
    }

    /// Renames each field to its column, and adds the columns that are new. No top-level column gets
    /// a `reserved` name.
    pub fn assign(&mut self, fields: &Fields, reserved: &[String]) -> Fields {
        self.assign_within("", fields, reserved)
    }

    /// Assigns the fields of one struct. `parent` is empty, or the path of the struct and a dot.
    fn assign_within(&mut self, parent: &str, fields: &Fields, reserved: &[String]) -> Fields {
        let field_names =
            BTreeSet::from_iter(fields.iter().map(|field| field.name().to_lowercase()));
        let mut used = BTreeSet::new();
        let assign = |field: &Arc<Field>| {
            let kind = type_name(field.data_type());
            let path_of = |name: &str| format!("{parent}{}", name.to_lowercase());
            let is_free = |name: &String| {
                let belongs_to_sibling =
                    name != field.name() && field_names.contains(&name.to_lowercase());
                let is_reserved = reserved.iter().any(|other| is_same_name(other, name));
                let has_same_type =
                    self.0.get(&path_of(name)).is_none_or(|column| column.kind == kind);
                has_same_type
                    && !belongs_to_sibling
                    && !is_reserved
                    && !used.contains(&path_of(name))
            };
            let mut name = field.name().clone();
            while !is_free(&name) {
                name = format!("{name}_{kind}");
            }
            let path = path_of(&name);
            let column = self.0.entry(path.clone()).or_insert(NamedColumn { name, kind });
            let name = column.name.clone();
            let inner = self.assign_inner(&format!("{path}."), field.data_type());
            used.insert(path);
            Field::new(name, inner, field.is_nullable())
        };
        fields.iter().map(assign).collect()
    }

    /// Assigns the fields of all structs inside a type.
    fn assign_inner(&mut self, parent: &str, kind: &DataType) -> DataType {
        let mut inner = |field: &Arc<Field>| {
            let assigned = self.assign_inner(parent, field.data_type());
            Arc::new(field.as_ref().clone().with_data_type(assigned))
        };
        match kind {
            DataType::List(item) => DataType::List(inner(item)),
            DataType::Map(entry, is_sorted) => DataType::Map(inner(entry), *is_sorted),
            DataType::Struct(fields) => DataType::Struct(self.assign_within(parent, fields, &[])),
            other => other.clone(),
        }
    }
}

/// The name of a column type. Two files can share a column if their types have the same name. The
/// names are stored under `_columns` and become part of column names, so they must not change.
fn type_name(kind: &DataType) -> String {
    match kind {
        DataType::Boolean => "boolean".to_owned(),
        DataType::Int64 => "bigint".to_owned(),
        DataType::Float64 => "double".to_owned(),
        DataType::Binary => "binary".to_owned(),
        DataType::Decimal128(_, scale) => format!("decimal{scale}"),
        DataType::Date32 => "date".to_owned(),
        DataType::Timestamp(unit, zone) => {
            let local = if zone.is_none() { "local_" } else { "" };
            let unit = if *unit == TimeUnit::Millisecond { "millis" } else { "micros" };
            format!("{local}timestamp_{unit}")
        }
        DataType::List(item) => format!("array_of_{}", type_name(item.data_type())),
        DataType::Map(entry, _) if let DataType::Struct(parts) = entry.data_type() => {
            format!("map_of_{}", type_name(parts[1].data_type()))
        }
        DataType::Struct(_) => "struct".to_owned(),
        _ => "string".to_owned(),
    }
}
