//! Groups the rows of a batch into as few statements as their order allows. `SqlWriter`
//! runs the groups in order.

use std::collections::HashMap;
use std::sync::Arc;

use super::row::{Action, Row};

/// Splits rows into groups that do the same to the same columns of one table, one for each statement.
/// A row never goes into an earlier group than the previous row with its key, and no row passes a
/// truncate or a change: the source's order is what satisfies its unique indexes.
pub(super) fn group(rows: &[Row]) -> Vec<Vec<&Row>> {
    let mut groups = Vec::<Vec<&Row>>::new();
    let mut last_group_of_key = HashMap::new();
    let mut first_open_group = 0;
    for row in needed(rows) {
        if row.action == Action::Truncate {
            groups.push(vec![row]);
            first_open_group = groups.len();
            continue;
        }
        if row.is_change {
            first_open_group = first_open_group.max(groups.len().saturating_sub(1));
        }
        let earliest = last_group_of_key.entry((&row.mapping.table, &row.key)).or_insert(0);
        *earliest = (first_open_group.max(*earliest)..groups.len())
            .find(|&group| is_same_statement(groups[group][0], row))
            .unwrap_or(groups.len());
        groups.resize_with(groups.len().max(*earliest + 1), Vec::new);
        groups[*earliest].push(row);
        if row.is_change {
            first_open_group = *earliest;
        }
    }
    groups
}

fn is_same_statement(one: &Row, other: &Row) -> bool {
    one.action == other.action
        && Arc::ptr_eq(&one.mapping, &other.mapping)
        && one.filled().eq(other.filled())
}

/// Leaves out the rows that do nothing, and each update whose row a later change of the batch removes.
/// If such changes come a second time, the row is gone already, and the update would be rejected.
fn needed(rows: &[Row]) -> impl Iterator<Item = &Row> {
    let mut last_delete_of_key = HashMap::new();
    let mut last_truncate = HashMap::new();
    for (index, row) in rows.iter().enumerate() {
        match row.action {
            Action::Delete => last_delete_of_key.insert((&row.mapping.table, &row.key), index),
            Action::Truncate => last_truncate.insert(&row.mapping.table, index),
            _ => None,
        };
    }
    rows.iter().enumerate().filter_map(move |(index, row)| {
        let is_removed_later = || {
            let delete = last_delete_of_key.get(&(&row.mapping.table, &row.key));
            delete.max(last_truncate.get(&row.mapping.table)).is_some_and(|&later| later > index)
        };
        match row.action {
            Action::Nothing => None,
            Action::Update if is_removed_later() => None,
            _ => Some(row),
        }
    })
}
