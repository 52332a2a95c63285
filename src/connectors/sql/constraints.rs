//! Refuses a table that gets changes, if its constraints could lose rows or refuse valid changes.
//! `SqlWriter` reads them once for each such table, and checks them whenever it reads the columns.
//!
//! The source satisfied its constraints in the order of its log. That order is lost among topics and
//! among partitions, and a snapshot has none. After a restart, old changes also meet newer rows.

use super::row::Mapping;
use crate::base::{Error, Result};

/// A constraint that ties a table's rows to other rows.
pub(super) struct Constraint {
    pub name: String,
    pub kind: ConstraintKind,
    /// The statement that removes it.
    pub drop_statement: String,
}

pub(super) enum ConstraintKind {
    /// A foreign key from the table, or to it.
    ForeignKey,
    /// A unique index or an exclusion constraint, with those of its columns that are not expressions.
    Unique(Vec<String>),
}

/// Fails if changes cannot keep the table right. `has_several_partitions` says that they come in no
/// common order.
pub(super) fn check(
    constraints: &[Constraint],
    mapping: &Mapping,
    has_several_partitions: bool,
) -> Result<()> {
    let is_foreign_key = |own: &&Constraint| matches!(own.kind, ConstraintKind::ForeignKey);
    let mut refused = Vec::from_iter(constraints.iter().filter(is_foreign_key));
    let mut reasons = Vec::new();
    if !refused.is_empty() {
        reasons.push(format!(
            "Changes do not arrive in the source's order across tables, in a snapshot or after a \
             restart, so a foreign key ({}) would refuse rows, or delete them by cascade",
            names(&refused)
        ));
    }
    let may_conflict = |own: &&Constraint| match &own.kind {
        ConstraintKind::Unique(columns) => has_several_partitions && can_conflict(columns, mapping),
        ConstraintKind::ForeignKey => false,
    };
    let unique = Vec::from_iter(constraints.iter().filter(may_conflict));
    if !unique.is_empty() {
        reasons.push(format!(
            "The table's changes come from several partitions, which have no common order, so a \
             unique index ({}) would refuse a value that the source has moved to another row",
            names(&unique)
        ));
    }
    refused.extend(unique);
    if refused.is_empty() {
        return Ok(());
    }
    Err(Error::fatal(format!(
        "changes cannot be applied to `{}`. {}. The source enforces its constraints already, so \
         drop these in the copy: {};",
        mapping.label,
        reasons.join(". "),
        Vec::from_iter(refused.iter().map(|own| &*own.drop_statement)).join("; "),
    )))
}

fn names(constraints: &[&Constraint]) -> String {
    super::listed(constraints.iter().map(|constraint| format!("`{}`", constraint.name)))
}

/// Whether rows with different keys can have the same values in these columns. They cannot if the
/// columns include the key, or if the server numbers them.
fn can_conflict(indexed: &[String], mapping: &Mapping) -> bool {
    let mut key = mapping.columns.iter().filter(|column| column.is_key);
    let is_generated = |name: &String| {
        mapping.columns.iter().any(|own| own.name == *name && own.is_generated && !own.is_key)
    };
    let is_surrogate = matches!(indexed, [only] if is_generated(only));
    !is_surrogate && !key.all(|column| indexed.contains(&column.name))
}
