//! The inferred columns of a table: for each field of the JSON, the columns that hold its values. The
//! column registry stores them under `_columns`, and merges those of different workers. Columns are only
//! ever added.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::scalars::Scalar;
use crate::lake::encoders::rows::columns::CellCounter;
use crate::records::avro::{Field, Id, Schema, Type, add, add_nullable};
use crate::records::json::names::is_same_name;

/// A table stops growing at this many columns, counting those at every depth.
pub(super) const MAX_COLUMNS: usize = 3000;
/// The column in which a group keeps, as a JSON object, the members that have no column.
pub(super) const EXTRA: &str = "_extra";

/// The columns of a table.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct InferredColumns(pub(super) Group);

/// The columns for the members of the objects at one place.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Group {
    pub fields: Vec<FieldColumns>,
    /// Whether the group has the column [`EXTRA`].
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_extra: bool,
    /// Whether the group has reached a limit, and gets no more columns of its own.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_full: bool,
}

/// The columns of one field. A value goes into the first of them that holds it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct FieldColumns {
    /// The field's name in the JSON.
    pub field: String,
    pub columns: Vec<Column>,
}

/// A column's permanent name and type.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Column {
    pub name: String,
    #[serde(rename = "type")]
    pub kind: ColumnType,
}

/// The type of a column, or of the items of an array or a map. Every value may be null.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum ColumnType {
    Array(Box<ColumnType>),
    Map(Box<ColumnType>),
    Struct(Group),
    #[serde(untagged)]
    Scalar(Scalar),
}

impl InferredColumns {
    pub fn is_empty(&self) -> bool {
        self.0.fields.is_empty() && !self.0.has_extra
    }

    /// Returns these columns together with those of `local`, which another worker may have grown from
    /// an earlier state. The error is the name of a column that the two would fill differently.
    pub fn merged(&self, local: &Self) -> Result<Self, String> {
        let mut merged = self.clone();
        merged.0.merge(&local.0)?;
        if merged.0.width() > MAX_COLUMNS.max(local.0.width()) {
            return Err(EXTRA.to_owned());
        }
        Ok(merged)
    }

    /// Whether a record with so many nulls, arrays and objects might fill too many cells. The writer
    /// then needs the top-level column [`EXTRA`].
    pub(super) fn may_overflow(&self, sparse_values: usize) -> bool {
        sparse_values.saturating_mul(self.0.width()) > CellCounter::MAX_PER_BATCH
    }

    /// Returns the Avro schema of rows with these columns.
    pub fn schema(&self) -> Arc<Schema> {
        let mut types = Vec::new();
        let root = self.0.add_avro_type("Row", &mut types);
        Schema::new(types, root).into()
    }
}

impl Group {
    /// Returns the index of the field with exactly this name. The search begins at `expected`.
    pub fn find(&self, name: &str, expected: usize) -> Option<usize> {
        let mut indexes = (expected..self.fields.len()).chain(0..expected);
        indexes.find(|&index| self.fields[index].field == name)
    }

    /// Returns the index of the first field that has this name in any letter case.
    pub fn find_in_any_case(&self, name: &str) -> Option<usize> {
        self.fields.iter().position(|known| is_same_name(&known.field, name))
    }

    pub fn columns(&self) -> impl Iterator<Item = &Column> {
        self.fields.iter().flat_map(|field| &field.columns)
    }

    /// Returns the number of columns in the group, at every depth, without those called [`EXTRA`].
    pub fn width(&self) -> usize {
        self.columns().map(|column| column.kind.width()).sum()
    }

    fn merge(&mut self, other: &Self) -> Result<(), String> {
        let own_count = self.columns().count();
        let own_fields = self.fields.len();
        for theirs in &other.fields {
            let index = match self.find(&theirs.field, 0) {
                Some(index) => index,
                None => {
                    // Each side has used its own spelling for all spellings of this name.
                    let differs_only_in_case = |own: &FieldColumns| {
                        is_same_name(&own.field, &theirs.field)
                            && other.find(&own.field, 0).is_none()
                    };
                    if self.fields[..own_fields].iter().any(differs_only_in_case) {
                        return Err(theirs.field.clone());
                    }
                    self.fields.push(FieldColumns { columns: Vec::new(), ..theirs.clone() });
                    self.fields.len() - 1
                }
            };
            for (position, column) in theirs.columns.iter().enumerate() {
                match self.fields[index].columns.get_mut(position) {
                    Some(own) if own.name == column.name => own.kind.merge(column)?,
                    Some(_) => return Err(column.name.clone()),
                    None => {
                        if self.columns().any(|own| is_same_name(&own.name, &column.name)) {
                            return Err(column.name.clone());
                        }
                        self.fields[index].columns.push(column.clone());
                    }
                }
            }
        }

        // A full group has put into `_extra` what the other side gives a column.
        let count = self.columns().count();
        if (self.is_full && count > own_count) || (other.is_full && count > other.columns().count())
        {
            return Err(EXTRA.to_owned());
        }
        self.is_full |= other.is_full;
        self.has_extra |= other.has_extra;
        Ok(())
    }

    /// Adds the group's record type, which is called `name`, to `types`.
    fn add_avro_type(&self, name: &str, types: &mut Vec<Type>) -> Id {
        let extra = Column { name: EXTRA.to_owned(), kind: ColumnType::Scalar(Scalar::Json) };
        let field = |column: &Column| Field {
            name: column.name.clone(),
            kind: column.kind.add_avro_type(&format!("{name}_{}", column.name), types),
            default: Some(serde_json::Value::Null),
        };
        let fields = self.columns().chain(self.has_extra.then_some(&extra)).map(field).collect();
        add(types, Type::Record { name: name.to_owned(), fields })
    }
}

impl ColumnType {
    /// Returns 1 for the column itself, plus the number of columns inside it.
    pub fn width(&self) -> usize {
        1 + match self {
            Self::Scalar(_) => 0,
            Self::Array(of) | Self::Map(of) => of.width(),
            Self::Struct(group) => group.width(),
        }
    }

    /// The type's name in the name of a field's further column, such as `tags_array_of_string`.
    pub fn name(&self) -> String {
        match self {
            Self::Scalar(scalar) => scalar.name().to_owned(),
            Self::Array(of) => format!("array_of_{}", of.name()),
            Self::Map(of) => format!("map_of_{}", of.name()),
            Self::Struct(_) => "struct".to_owned(),
        }
    }

    /// Adds the columns inside another worker's column of the same name.
    fn merge(&mut self, other: &Column) -> Result<(), String> {
        let mut own = self;
        let mut theirs = &other.kind;
        loop {
            match (own, theirs) {
                (Self::Array(own_items), Self::Array(their_items))
                | (Self::Map(own_items), Self::Map(their_items)) => {
                    own = own_items;
                    theirs = their_items;
                }
                (Self::Struct(own), Self::Struct(theirs)) => return own.merge(theirs),
                (Self::Scalar(own), Self::Scalar(theirs)) if own == theirs => return Ok(()),
                _ => return Err(other.name.clone()),
            }
        }
    }

    /// Adds a union of null and this type to `types`. A record in it is called `name`.
    fn add_avro_type(&self, name: &str, types: &mut Vec<Type>) -> Id {
        let kind = match self {
            Self::Scalar(scalar) => scalar.avro_type(),
            Self::Array(of) => Type::Array(of.add_avro_type(name, types)),
            Self::Map(of) => Type::Map(of.add_avro_type(name, types)),
            Self::Struct(group) => {
                let record = group.add_avro_type(name, types);
                return add_nullable(types, record);
            }
        };
        let id = add(types, kind);
        add_nullable(types, id)
    }
}
