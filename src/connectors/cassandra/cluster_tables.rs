//! The sink's tables on a real cluster, which share one session. `bolt` asks here for the table of each
//! batch's topic. The tables of the listed topics are opened with the sink, and any other when its
//! first record arrives.
//!
//! A table that is missing is created from the schema file. If that is not possible, the sink fails
//! to open. For a topic that appears later it reports an outage instead, so the records wait until
//! someone creates the table.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::live_table::{LiveTable, PreparedTable};
use super::row::Mapping;
use super::server::CassandraSession;
use super::settings::Settings;
use super::table::TableName;
use crate::api::Context;
use crate::base::{Error, Result};

/// A session, and the tables that were opened on it, by `TopicTables::key_of`.
pub(super) struct ClusterTables {
    server: Arc<CassandraSession>,
    context: Context,
    tables: Mutex<BTreeMap<String, Arc<LiveTable>>>,
    /// Held while a table is opened, so that the partitions of a new topic do that only once.
    opening: tokio::sync::Mutex<()>,
}

fn no_table(name: &TableName, settings: &Settings) -> String {
    let fix = match settings.schema {
        Some(_) => "Its `schema` does not create it",
        None => "Create it, or set `schema` to a CQL file that does",
    };
    format!("Cassandra has no table {name}. {fix}")
}

/// Checks each known table against the settings, and changes nothing. A table that the cluster lacks
/// is taken from the schema file.
pub(super) async fn check(settings: &Settings, context: &Context) -> Result<()> {
    let mut server = None;
    for topic in settings.tables.known_keys() {
        let name = settings.table_of(&topic)?;
        let mut table = match settings.schema_of(&topic) {
            // The file need not have the tables that exist already.
            Some(schema) if settings.tables.is_per_topic() => schema.find_table(&name)?,
            Some(schema) => Some(schema.table(&name)?),
            None => None,
        };
        if context.has_servers() {
            let server = match &mut server {
                Some(connected) => connected,
                unconnected => unconnected.insert(CassandraSession::connect(settings).await?),
            };
            let found = server.table(&name).await?.or(table);
            table = Some(found.ok_or_else(|| Error::fatal(no_table(&name, settings)))?);
        }
        if let Some(table) = table {
            Mapping::new(name, table, settings, context)?;
        }
    }
    // Without any topic yet, the hosts and the credentials can still be checked.
    if context.has_servers() && server.is_none() {
        CassandraSession::connect(settings).await?;
    }
    Ok(())
}

impl ClusterTables {
    pub async fn open(settings: &Settings, context: &Context) -> Result<Self> {
        let tables = Self {
            server: Arc::new(CassandraSession::connect(settings).await?),
            context: context.clone(),
            tables: Mutex::default(),
            opening: Default::default(),
        };
        for topic in settings.tables.listed_keys() {
            tables.open_table(&topic, settings, Error::fatal).await?;
        }
        Ok(tables)
    }

    /// Returns the current version of a topic's table.
    pub async fn of_topic(&self, topic: &str, settings: &Settings) -> Result<Arc<PreparedTable>> {
        let key = settings.tables.key_of(topic);
        let table = match self.opened(key) {
            Some(table) => table,
            // Boxed, since the driver's large futures would otherwise enlarge every write's future.
            None => Box::pin(self.open_table(key, settings, Error::unavailable)).await?,
        };
        table.current(settings).await
    }

    fn opened(&self, key: &str) -> Option<Arc<LiveTable>> {
        self.tables.lock().get(key).cloned()
    }

    /// `if_missing` makes the error for a table that does not exist and cannot be created.
    async fn open_table(
        &self,
        key: &str,
        settings: &Settings,
        if_missing: fn(String) -> Error,
    ) -> Result<Arc<LiveTable>> {
        let _opening = self.opening.lock().await;
        if let Some(table) = self.opened(key) {
            return Ok(table);
        }
        let name = settings.table_of(key)?;
        let mut table = self.server.table(&name).await?;
        if let (None, Some(schema)) = (&table, settings.schema_of(key)) {
            if !settings.tables.is_per_topic() {
                self.server.apply(&schema, &name.keyspace).await?;
            } else if schema.find_table(&name)?.is_some() {
                // Running the file changes a session's keyspace, which on some servers changes the
                // ids of the statements that were prepared for other tables.
                CassandraSession::connect(settings).await?.apply(&schema, &name.keyspace).await?;
            }
            table = self.server.table(&name).await?;
        }
        let table = table.ok_or_else(|| if_missing(no_table(&name, settings)))?;
        let table =
            LiveTable::new(self.server.clone(), name, table, settings, &self.context).await?;
        let table = Arc::new(table);
        self.tables.lock().insert(key.to_owned(), table.clone());
        Ok(table)
    }
}
