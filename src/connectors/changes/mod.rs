//! What a change stream's record does to a table. The Cassandra and SQL sinks share these rules, so
//! that both end with the source table's current rows, or say why they cannot.
//!
//! A sink asks [`ChangeRules::change_of`] whether a record is a change. It then calls
//! [`ChangeRules::check`], and passes each column's value through [`ChangeRules::column_value`].
//!
//! - This file has the settings, and the rule for truncates.
//! - `key` checks that the table's key identifies the same rows as the source's.
//! - `coverage` finds the fields that fill no column, and the columns that no field fills.
//! - `values` decides what a change writes to one column.
//!
//! A change that can never be applied is rejected. A table or a setting that would make every change
//! of a topic go wrong is a fatal error.

mod coverage;
mod key;
mod values;

use std::sync::Arc;

pub(super) use self::coverage::Coverage;
pub(super) use self::values::ColumnClass;
use crate::api::{Context, TopicTables};
use crate::base::{Error, ErrorKind, Result};
use crate::config::Section;
use crate::records::change::{Change, ColumnFilter, Operation};
use crate::records::fields::FieldRules;
use crate::records::json::FieldPath;
use crate::records::json::time::TimeReader;
use crate::records::parsed_of;
use crate::tuple::{Record, Tuple};

/// The `on_truncate` setting.
#[derive(Clone, Copy, PartialEq)]
enum OnTruncate {
    Stop,
    Apply,
    Skip,
}

/// One sink's settings for changes, and how its worker runs.
#[derive(Clone)]
pub(super) struct ChangeRules {
    applies_changes: bool,
    on_truncate: OnTruncate,
    /// `None` until the sink is opened.
    context: Option<Context>,
    rules: Arc<FieldRules>,
}

/// A column of the table, and the path from the `columns` setting that fills it, if any.
#[derive(Clone, Copy)]
pub(super) struct ColumnSource<'a> {
    pub name: &'a str,
    pub path: Option<&'a FieldPath>,
    pub is_key: bool,
}

impl<'a> ColumnSource<'a> {
    /// Returns the record's top-level field that fills the column, unless the message does.
    pub fn field(&self) -> Option<&'a str> {
        self.path.map_or(Some(self.name), FieldPath::member)
    }

    /// Whether the column is filled from one of these fields of a change, or from a part of it.
    fn is_among(&self, fields: &[String], change: &Change) -> bool {
        self.field().is_some_and(|own| fields.iter().any(|field| change.finds(own, field)))
    }

    /// Whether the source has left out the column's value.
    pub fn is_unchanged(&self, change: &Change) -> bool {
        self.is_among(&change.unchanged, change)
    }
}

impl ChangeRules {
    pub fn from_section(section: &Section) -> Result<Self> {
        let on_change = [("apply", true), ("write", false)];
        let on_truncate =
            [("stop", OnTruncate::Stop), ("apply", OnTruncate::Apply), ("skip", OnTruncate::Skip)];
        Ok(Self {
            applies_changes: section.choice("on_change", &on_change)?.unwrap_or(true),
            on_truncate: section.choice("on_truncate", &on_truncate)?.unwrap_or(OnTruncate::Stop),
            context: None,
            rules: section.rules.clone(),
        })
    }

    /// Returns the rules for the run that `context` belongs to.
    pub fn in_context(&self, context: &Context) -> Self {
        Self { context: Some(context.clone()), ..self.clone() }
    }

    fn has_servers(&self) -> bool {
        self.context.as_ref().is_none_or(Context::has_servers)
    }

    fn is_replay(&self) -> bool {
        self.context.as_ref().is_some_and(|context| context.replay_hooks.is_some())
    }

    /// Whether the sink may get changes to apply, from any topic.
    pub fn gets_changes(&self) -> bool {
        self.applies_changes && self.rules.has_change_streams()
    }

    /// Whether a topic is a change stream that the sink applies.
    pub fn applies_to(&self, topic: &str) -> bool {
        self.applies_changes && self.rules.is_change_stream(topic)
    }

    /// Whether the sink may empty a table, for which it needs each partition in order.
    pub fn may_truncate(&self) -> bool {
        self.applies_changes && self.on_truncate == OnTruncate::Apply
    }

    /// Returns the change that a record stands for, or `None` if it is an ordinary row.
    #[inline]
    pub fn change_of<'a, T: Record>(&self, tuple: Tuple<'a, T>) -> Option<&'a Change> {
        parsed_of(tuple.record())?.change.as_deref().filter(|_| self.applies_changes)
    }

    #[inline]
    pub fn is_truncate<T: Record>(&self, tuple: Tuple<'_, T>) -> bool {
        self.change_of(tuple).is_some_and(|change| change.operation == Operation::Truncate)
    }

    /// Returns whether a truncate in `topic` empties its table, or is skipped. Fails if it may do
    /// neither.
    pub fn empties_table(&self, topic: &str, tables: &TopicTables) -> Result<bool> {
        const COPY_AGAIN: &str = "set `on_truncate = \"skip\"` until the workers have passed the \
             truncate, then empty the table, and have Debezium snapshot the source table again";
        let why = match self.on_truncate {
            OnTruncate::Skip => return Ok(false),
            _ if self.is_replay() => {
                return Err(Error::reject(
                    "a replay does not apply a truncate, which would remove newer rows",
                ));
            }
            OnTruncate::Apply if tables.has_one_source_partition(topic) => return Ok(true),
            OnTruncate::Apply => {
                "Several partitions write to its table, so the rows from before the truncate cannot \
                 be told from later ones. To go on,"
            }
            OnTruncate::Stop => {
                "If the topic has one partition, set `on_truncate = \"apply\"` to empty its table \
                 too. Otherwise"
            }
        };
        Err(Error::fatal(format!(
            "the source table of `{topic}` was truncated. {why} {COPY_AGAIN}"
        )))
    }

    /// Checks that a table with these `columns` can stay equal to the source, given this change.
    pub fn check<'a, T>(
        &self,
        change: &Change,
        tuple: Tuple<'_, T>,
        columns: impl Iterator<Item = ColumnSource<'a>> + Clone,
    ) -> Result<()> {
        if let Some(ColumnFilter { setting, column }) = &change.filter {
            return Err(Error::fatal(format!(
                "`{setting}` reads `{column}` of a change stream, which is not a column of its key, \
                 so the table would keep a row that an update takes out of the filter. Filter by the \
                 key, or in the source database. To filter only the files, use their `when`"
            )));
        }
        self.check_key(change, tuple, columns.filter(|column| column.is_key))
    }

    /// Returns a reader for the times in a record. A table holds the source's own values, so no zone
    /// shifts those of a change: around a change of the clocks, two of them would become one.
    pub fn time_reader<'a, T: Record>(&'a self, tuple: Tuple<'a, T>) -> TimeReader<'a> {
        TimeReader { is_in_utc: self.change_of(tuple).is_some(), ..self.rules.time_reader(tuple) }
    }
}

/// Returns the error for an update that would create a row without the values that it leaves out.
pub(super) fn no_row_error() -> Error {
    Error::reject(
        "the update leaves out a large value as unchanged, but the table has no row with that \
         value. Unless the source has deleted the row since, snapshot it again",
    )
}

/// Adds to the error for a record that does not fit its table, if the record was made of a tombstone.
pub(super) fn explain_tombstone<T>(error: Error, tuple: Tuple<'_, T>) -> Error {
    if error.kind() != ErrorKind::Reject || !tuple.message().is_tombstone() {
        return error;
    }
    error.with_message(format!(
        "the tombstone's key names no row: {error}. A tombstone has only its key, so the \
         connector's `key.converter` needs the same settings as its `value.converter`"
    ))
}
