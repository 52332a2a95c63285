//! An absent field leaves its cell alone. So when `[shape]` has begun to drop a field, a replay would
//! keep the value that the record wrote before. This deletes that value, and no other writer's.

use futures::future::try_join_all;
use scylla::statement::prepared::PreparedStatement;
use scylla::value::CqlValue;
use serde::Serialize;

use super::bound::Bound;
use super::live_table::Prepared;
use super::row::{Cell, Mapping, view};
use super::server::Server;
use super::settings::Settings;
use super::table::{key_condition, quote};
use crate::api::replay_hooks::Rewrite;
use crate::api::{Context, Unacked};
use crate::base::Result;
use crate::tuple::{Record, Tuple};

pub(super) struct RemovedFields {
    /// The indexes of the columns that such fields would fill.
    columns: Vec<usize>,
    /// Selects their write timestamps in one row.
    select: PreparedStatement,
    /// The replay's [`Rewrite::shift`].
    shift: i64,
}

impl RemovedFields {
    /// `None` unless a replay rewrites rows, and the table has a column for a removed field.
    pub async fn prepare(
        server: &Server,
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
            settings.table.quoted(),
            key_condition(table.key())
        );
        let mut select = server.prepare_one(&text).await?;
        select.set_consistency(settings.consistency);
        Ok(Some(Self { columns, select, shift }))
    }

    pub async fn delete<T: Serialize + Record>(
        &self,
        to: &Prepared,
        tuples: &[Unacked<T>],
    ) -> Result<()> {
        try_join_all(tuples.iter().map(|tuple| self.delete_in_row(to, tuple.tuple())))
            .await
            .map(drop)
    }

    async fn delete_in_row<T: Serialize + Record>(
        &self,
        to: &Prepared,
        tuple: Tuple<'_, T>,
    ) -> Result<()> {
        let row =
            view(tuple.record(), &mut Vec::new()).and_then(|record| to.mapping.row(tuple, record));
        // The write that follows rejects a record that makes no row.
        let Ok(mut row) = row else { return Ok(()) };
        let key_length = to.mapping.table.key().len();
        let _turn = to.server.turn().await;
        let times = to.server.select_row(&self.select, &row.cells[..key_length]).await?;

        // An earlier replay has added its own shift, which is smaller.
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
        let Some(row) = to.mapping.rewritten(tuple, row, false).filter(|_| !stale.is_empty())
        else {
            return Ok(());
        };
        let mut values = Vec::new();
        to.statements.bind(row, &mut values)?;
        to.server.write(&to.statements, Bound(&values)).await
    }
}

/// A collection that is not frozen has a write timestamp for each element.
fn latest(write_time: Option<&CqlValue>) -> Option<i64> {
    match write_time? {
        CqlValue::List(times) => times.iter().filter_map(CqlValue::as_bigint).max(),
        time => time.as_bigint(),
    }
}
