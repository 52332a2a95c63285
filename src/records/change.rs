//! What a record of a change stream says about its row, beyond the row's own fields.
//!
//! `formats::envelope` creates a [`Change`] for each of Debezium's events. The table sinks read it
//! to decide whether to write or to delete, and which columns to leave alone. It is not a field of
//! the record, so `[shape]` cannot turn a delete into a write, and a field of an ordinary record
//! cannot delete a row. Files get the same facts from the fields that are named here.

use super::json::names::is_same_name;

/// The field with the [`Operation`], as Debezium's letter.
pub(crate) const OPERATION_FIELD: &str = "_op";
/// The field with the position in the source's log, as text that sorts in the order of that log.
pub(crate) const POSITION_FIELD: &str = "_position";
/// The field with the time at which the source made the change.
pub(crate) const TIME_FIELD: &str = "_source_time";
/// The field with the names in [`Change::unchanged`], or null if there are none.
pub(crate) const UNCHANGED_FIELD: &str = "_unchanged";

/// The fields that follow the row's columns in each record of a change stream.
pub(crate) const CHANGE_FIELDS: [&str; 4] =
    [OPERATION_FIELD, POSITION_FIELD, TIME_FIELD, UNCHANGED_FIELD];

/// What happened to a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Operation {
    /// A snapshot has read the row.
    Snapshot,
    Insert,
    Update,
    /// The record has the key's columns. Its other columns may be null.
    Delete,
    /// All rows of the table are gone. The record has no column, or only nulls.
    Truncate,
}

impl Operation {
    pub const ALL: [Self; 5] =
        [Self::Snapshot, Self::Insert, Self::Update, Self::Delete, Self::Truncate];

    /// Returns Debezium's `op`, which is also the value of [`OPERATION_FIELD`].
    pub fn letter(self) -> &'static str {
        match self {
            Self::Snapshot => "r",
            Self::Insert => "c",
            Self::Update => "u",
            Self::Delete => "d",
            Self::Truncate => "t",
        }
    }
}

/// One field of a message's key.
#[derive(Clone, Debug)]
pub(crate) struct KeyField {
    pub name: String,
    /// The record's field that stands for it. `None` if the row has no such column, or if a shape has
    /// dropped or overwritten that column.
    pub in_record: Option<String>,
}

/// A filter that has read a column outside the key.
#[derive(Clone, Debug)]
pub(crate) struct ColumnFilter {
    pub setting: String,
    pub column: String,
}

/// One change to the source table. Its names are those of top-level fields of the record.
#[derive(Clone, Debug)]
pub(crate) struct Change {
    pub operation: Operation,
    /// The fields of the message's key. Empty if it has no key, or one without readable fields.
    pub key: Vec<KeyField>,
    /// The fields that `shape.add` has computed from the key alone, such as a bucket of ids.
    pub from_key: Vec<String>,
    /// The JSON of a key that is a single value, as Connect's `ExtractField$Key` makes it.
    pub bare_key: Option<String>,
    /// The columns whose values the source left out because they did not change. They are null in
    /// the record, and a table must keep the values that it has.
    pub unchanged: Vec<String>,
    /// The fields for which `shape.add` has computed null. The record lacks them, unless it had them
    /// before, and a table must clear the values that it has.
    pub nulled: Vec<String>,
    /// The row's columns whose names differ only in letter case from a key or an unchanged column.
    pub namesakes: Vec<String>,
    /// Set once the change has passed a filter that may drop a later update of the same row.
    pub filter: Option<ColumnFilter>,
    /// Whether a time may be a number in an unknown unit, as in Protobuf and in JSON without a schema.
    /// In the latter, a decimal may also be Base64 of an unknown scale.
    pub is_untyped: bool,
    /// A hash that is the same when the connector sends the event again, and differs otherwise.
    /// `None` if the event cannot be told from others, as in a table without a key.
    pub identity: Option<u128>,
}

impl Change {
    /// Whether the name `wanted` finds `field`, which this change lists. Another letter case counts only
    /// if the row has no column of exactly the wanted name.
    pub fn finds(&self, wanted: &str, field: &str) -> bool {
        wanted == field
            || (is_same_name(wanted, field) && !self.namesakes.iter().any(|own| own == wanted))
    }

    /// Whether the name `wanted` finds a field of the record that stands for a field of the key, or is
    /// computed from the key alone. Such a field is the same in all changes of a row.
    pub fn is_key(&self, wanted: &str) -> bool {
        let of_key = self.key.iter().filter_map(|field| field.in_record.as_ref());
        let mut fields = of_key.chain(&self.from_key);
        fields.any(|field| self.finds(wanted, field))
    }
}
