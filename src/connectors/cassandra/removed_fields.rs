//! Deletes the old values of fields that `[shape]` drops or renames, while a replay rewrites rows. An
//! absent field leaves its cell unchanged, so the replay alone would keep the value that the same
//! record wrote before. The value is recognised by its write timestamp, so values from other writers
//! are kept.
//!
//! `live_table` prepares the query, and `batches` runs it before it writes the rows. This happens
//! only in a TOML topology, where `toml_sink` names the fields, and never for a counter table.
//!
//! Only a replay of a range without `--overwrite` rewrites rows. Other replays leave the old values.

use futures::future::try_join_all;
use scylla::statement::prepared::PreparedStatement;
use scylla::value::CqlValue;
use serde::Serialize;

use super::bound::BoundValues;
use super::live_table::PreparedTable;
use super::row::{Cell, Mapping, view};
use super::server::CassandraSession;
use super::settings::Settings;
use super::table::{key_condition, quote};
use crate::api::replay_hooks::Rewrite;
use crate::api::{Context, Unacked};
use crate::base::Result;
use crate::tuple::{Record, Tuple};

/// The columns of removed fields, and the query that finds who wrote them.
pub(super) struct RemovedFields {
    /// The indexes of the columns that the removed fields would fill.
    columns: Vec<usize>,
    /// Selects the write timestamps of those columns in one row.
    select: PreparedStatement,
    /// The replay's [`Rewrite::shift`]: the microseconds that it adds to each write timestamp.
    shift: i64,
}

impl RemovedFields {
    /// Returns `None` unless a replay is rewriting rows, and the table has a column for a removed
    /// field.
    pub async fn prepare(
        server: &CassandraSession,
        mapping: &Mapping,
        settings: &Settings,
        context: &Context,
    ) -> Result<Option<Self>> {
        let Some(&Rewrite { shift, is_dry_run: false, .. }) =
            context.replay_hooks.as_ref().and_then(|replay_hooks| replay_hooks.rewrite())
        else {
            return Ok(None);
        };
        let table = &mapping.table;
        let is_removed = |&column: &usize| {
            settings.removed_fields.iter().any(|field| mapping.is_filled_from(column, field))
        };
        let columns = Vec::from_iter((table.key().len()..table.columns.len()).filter(is_removed));
        if columns.is_empty() || table.has_counters() {
            return Ok(None);
        }
        let times = columns
            .iter()
            .map(|&index| format!("writetime({})", quote(&table.columns[index].name)));

        let text = format!(
            "SELECT {} FROM {} WHERE {}",
            Vec::from_iter(times).join(", "),
            mapping.name.quoted(),
            key_condition(table.key())
        );
        let mut select = server.prepare_one(&text).await?;
        select.set_consistency(settings.consistency);
        Ok(Some(Self { columns, select, shift }))
    }

    /// Deletes the stale cells in each tuple's row. `batches` calls this before it writes the rows.
    pub async fn delete<T: Serialize + Record>(
        &self,
        prepared: &PreparedTable,
        tuples: &[Unacked<T>],
    ) -> Result<()> {
        try_join_all(tuples.iter().map(|tuple| self.delete_in_row(prepared, tuple.tuple())))
            .await
            .map(drop)
    }

    async fn delete_in_row<T: Serialize + Record>(
        &self,
        prepared: &PreparedTable,
        tuple: Tuple<'_, T>,
    ) -> Result<()> {
        let row = view(tuple.record(), &mut Vec::new())
            .and_then(|record| prepared.mapping.row(tuple, record));
        // A record that cannot be converted is rejected by the write that follows.
        let Some(mut row) = row.ok().filter(|row| !row.is_delete) else { return Ok(()) };
        let key_length = prepared.mapping.table.key().len();
        let _permit = prepared.server.request_permit().await;
        let times = prepared.server.select_row(&self.select, &row.cells[..key_length]).await?;

        // The cell may have been written by an earlier replay, which added a smaller shift.
        let own_times = row.timestamp..row.timestamp + self.shift;
        let is_own = |time: &Option<CqlValue>| {
            latest(time.as_ref()).is_some_and(|time| own_times.contains(&time))
        };
        let stale = self
            .columns
            .iter()
            .zip(&times)
            .filter(|&(&index, time)| is_own(time) && matches!(row.cells[index], Cell::Unset));
        let stale = Vec::from_iter(stale.map(|(&index, _)| index));
        for (index, cell) in row.cells.iter_mut().enumerate().skip(key_length) {
            *cell = if stale.contains(&index) { Cell::Set(None) } else { Cell::Unset };
        }
        let Some(row) = prepared.mapping.rewritten(tuple, row).filter(|_| !stale.is_empty()) else {
            return Ok(());
        };
        let mut values = Vec::new();
        prepared.statements.bind(row, &mut values)?;
        prepared.server.write(&prepared.statements, BoundValues(&values)).await
    }
}

/// Returns a cell's write timestamp. A collection that is not frozen has one for each element, and
/// the highest counts.
fn latest(write_time: Option<&CqlValue>) -> Option<i64> {
    match write_time? {
        CqlValue::List(times) => times.iter().filter_map(CqlValue::as_bigint).max(),
        time => time.as_bigint(),
    }
}
