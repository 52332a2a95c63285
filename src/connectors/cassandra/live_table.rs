//! Keeps the sink's mapping and prepared statements up to date with the table on the cluster, so that
//! a column can be added while the worker runs. `cluster_tables` asks for the current version before each batch
//! of rows and each delete.
//!
//! The cluster is asked at most once in `COLUMNS_AGE`, so a write may still use the older columns.
//! Only the columns' names are compared. "Live" has nothing to do with the live sink.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::Mutex;

use super::removed_fields::RemovedFields;
use super::row::Mapping;
use super::server::CassandraSession;
use super::settings::Settings;
use super::statements::Statements;
use super::table::{Table, TableName};
use crate::api::Context;
use crate::base::Result;

/// A write checks the table's columns again if they were checked longer ago than this.
const COLUMNS_AGE: Duration = Duration::from_secs(1);

/// Everything that a write needs, for one version of the table's columns.
pub(super) struct PreparedTable {
    pub server: Arc<CassandraSession>,
    pub mapping: Mapping,
    pub statements: Statements,
    pub removed_fields: Option<RemovedFields>,
}

impl PreparedTable {
    async fn new(
        server: Arc<CassandraSession>,
        name: TableName,
        table: Table,
        settings: &Settings,
        context: &Context,
    ) -> Result<Arc<Self>> {
        let mapping = Mapping::new(name, table, settings, context)?;
        let statements = server.prepare(&mapping.name, &mapping.table, settings).await?;
        let removed_fields = RemovedFields::prepare(&server, &mapping, settings, context).await?;
        Ok(Arc::new(Self { server, mapping, statements, removed_fields }))
    }
}

/// A table on the cluster, whose columns may change.
pub(super) struct LiveTable {
    context: Context,
    /// The current version, and when the columns were last checked.
    prepared: Mutex<(Arc<PreparedTable>, Instant)>,
}

impl LiveTable {
    pub async fn new(
        server: Arc<CassandraSession>,
        name: TableName,
        table: Table,
        settings: &Settings,
        context: &Context,
    ) -> Result<Self> {
        let prepared = PreparedTable::new(server, name, table, settings, context).await?;
        Ok(Self { context: context.clone(), prepared: Mutex::new((prepared, Instant::now())) })
    }

    /// Returns the current version, preparing a new one if the columns have changed.
    pub async fn current(&self, settings: &Settings) -> Result<Arc<PreparedTable>> {
        let (prepared, asked_at) = &mut *self.prepared.lock().await;
        if asked_at.elapsed() >= COLUMNS_AGE {
            // Boxed, since the driver's large futures would otherwise enlarge every write's future.
            match Box::pin(self.prepare_if_altered(prepared, settings)).await {
                Ok(Some(altered)) => *prepared = altered,
                // An outage is ignored here, since the write that follows reports it.
                Err(error) if !error.is_unavailable() => return Err(error),
                Ok(None) | Err(_) => {}
            }
            *asked_at = Instant::now();
        }
        Ok(prepared.clone())
    }

    async fn prepare_if_altered(
        &self,
        known: &PreparedTable,
        settings: &Settings,
    ) -> Result<Option<Arc<PreparedTable>>> {
        let names = |table: &Table| {
            BTreeSet::from_iter(table.columns.iter().map(|column| column.name.clone()))
        };
        let name = &known.mapping.name;
        let known_names = names(&known.mapping.table);
        if known.server.column_names(name).await? == known_names {
            return Ok(None);
        }
        let table = known.server.table(name).await?;
        let Some(table) = table.filter(|table| names(table) != known_names) else {
            return Ok(None);
        };
        tracing::info!("the columns of {name} have changed");
        PreparedTable::new(known.server.clone(), name.clone(), table, settings, &self.context)
            .await
            .map(Some)
    }
}
