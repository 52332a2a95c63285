//! A table on a server, whose columns are followed while the worker runs.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::Mutex;

use super::removed_fields::RemovedFields;
use super::row::Mapping;
use super::server::{Server, Statements};
use super::settings::Settings;
use super::table::Table;
use crate::api::Context;
use crate::base::Result;

/// A write asks for the table's columns again if they are older than this.
const COLUMNS_AGE: Duration = Duration::from_secs(1);

/// All that a write needs, for the columns that the table had at one time.
pub(super) struct Prepared {
    pub server: Arc<Server>,
    pub mapping: Mapping,
    pub statements: Statements,
    pub removed_fields: Option<RemovedFields>,
}

impl Prepared {
    async fn new(
        server: Arc<Server>,
        table: Table,
        settings: &Settings,
        context: &Context,
    ) -> Result<Arc<Self>> {
        let mapping = Mapping::new(table, settings, context)?;
        let statements = server.prepare(&mapping.table, settings).await?;
        let removed_fields = RemovedFields::prepare(&server, &mapping, settings, context).await?;
        Ok(Arc::new(Self { server, mapping, statements, removed_fields }))
    }
}

pub(super) struct LiveTable {
    context: Context,
    /// With the time at which the columns were last asked for.
    prepared: Mutex<(Arc<Prepared>, Instant)>,
}

impl LiveTable {
    pub async fn new(
        server: Server,
        table: Table,
        settings: &Settings,
        context: &Context,
    ) -> Result<Self> {
        let prepared = Prepared::new(server.into(), table, settings, context).await?;
        Ok(Self { context: context.clone(), prepared: Mutex::new((prepared, Instant::now())) })
    }

    pub async fn current(&self, settings: &Settings) -> Result<Arc<Prepared>> {
        let (prepared, asked_at) = &mut *self.prepared.lock().await;
        if asked_at.elapsed() >= COLUMNS_AGE {
            // The driver's futures are large, and every write would have room for them.
            match Box::pin(self.prepare_if_altered(prepared, settings)).await {
                Ok(Some(altered)) => *prepared = altered,
                // The write that follows reports an outage.
                Err(error) if !error.is_unavailable() => return Err(error),
                Ok(None) | Err(_) => {}
            }
            *asked_at = Instant::now();
        }
        Ok(prepared.clone())
    }

    async fn prepare_if_altered(
        &self,
        known: &Prepared,
        settings: &Settings,
    ) -> Result<Option<Arc<Prepared>>> {
        let names = |table: &Table| {
            BTreeSet::from_iter(table.columns.iter().map(|column| column.name.clone()))
        };
        let known_names = names(&known.mapping.table);
        if known.server.column_names(&settings.table).await? == known_names {
            return Ok(None);
        }
        let table = known.server.table(&settings.table).await?;
        let Some(table) = table.filter(|table| names(table) != known_names) else {
            return Ok(None);
        };
        tracing::info!("the columns of {} have changed", settings.table);
        Prepared::new(known.server.clone(), table, settings, &self.context).await.map(Some)
    }
}
