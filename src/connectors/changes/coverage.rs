//! Compares the fields of a change with the columns of its table, to notice a source table whose
//! columns have changed.
//!
//! A table may leave out columns of its source, and may have columns of its own, so either alone gets a
//! warning. Both together are what a renamed column looks like. Its old values would stay in the table
//! for good, so that is a fatal error.

use std::fmt::Display;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{ChangeRules, ColumnSource};
use crate::base::{Error, Result};
use crate::records::change::{CHANGE_FIELDS, Change, Operation};
use crate::records::json::names::is_same_name;
use crate::records::json::{JsonMember, PathTarget, find_member};

/// The comparison for one version of a table's columns.
#[derive(Default)]
pub(in crate::connectors) struct Coverage {
    /// The hash of the field names of the last change that passed. Most changes have the same names.
    last_passed: AtomicU64,
}

impl Coverage {
    /// Checks a change that has these `members`. Each of `columns` says whether the sink or the server
    /// has a value for it if no field has.
    pub fn check<'a>(
        &self,
        rules: &ChangeRules,
        change: &Change,
        members: &[JsonMember<'_>],
        table: &dyn Display,
        columns: impl Iterator<Item = (ColumnSource<'a>, bool)> + Clone,
    ) -> Result<()> {
        let fields = members.iter().map(|(name, _)| &**name);
        let hash = fields.clone().fold(0, |seed, name| xxh3_64_with_seed(name.as_bytes(), seed));
        if change.operation == Operation::Delete || self.last_passed.load(Relaxed) == hash {
            return Ok(());
        }

        let takes = |column: ColumnSource<'_>, field: &str| match column.path {
            Some(path) => *path.target() == PathTarget::Value || path.needs_member(field),
            None => is_same_name(column.name, field),
        };
        let is_unused = |field: &&str| {
            !CHANGE_FIELDS.contains(field)
                && !change.is_key(field)
                && !columns.clone().any(|(column, _)| takes(column, field))
        };
        let unused = Vec::from_iter(fields.filter(is_unused));
        let is_unfilled = |(column, is_generated): &(ColumnSource<'_>, bool)| {
            let needs_no_field = *is_generated || column.is_key || column.path.is_some();
            let has_field = find_member(members, column.name).is_some()
                || column.is_among(&change.nulled, change)
                || column.is_unchanged(change);
            !needs_no_field && !has_field
        };
        let unfilled = Vec::from_iter(columns.clone().filter(is_unfilled).map(|(own, _)| own.name));

        if !unused.is_empty() && !unfilled.is_empty() {
            return Err(Error::fatal(format!(
                "a change has no field for the columns ({}) of `{table}`, and that table has no \
                 column for its fields ({}). If the source has renamed a column, the table would keep \
                 its old values. Give the table the source's names, or map them with `shape.rename`. \
                 If those fields are not wanted, say so with `shape.drop` or `shape.keep`",
                unfilled.join(", "),
                unused.join(", "),
            )));
        }
        if let Some(context) = &rules.context {
            for field in unused {
                context.warn(format!(
                    "`{table}` has no column for the field `{field}` of its changes, so that is not stored"
                ));
            }
            for column in unfilled {
                context.warn(format!(
                    "a change has no field for the column `{column}` of `{table}`, which keeps the values that it has"
                ));
            }
        }
        self.last_passed.store(hash, Relaxed);
        Ok(())
    }
}
