//! The public [`CassandraBolt`], and the sink behind it. On opening, the sink connects and creates a
//! missing table from the schema file, or in local mode uses an in-memory table. It then passes rows
//! to `batches` or to `local`, and with `on_tombstone = "delete"` turns tombstones (messages with no
//! value) into deletes.
//!
//! Users add the bolt to a Rust topology, and `toml_sink` adds it to a TOML topology. Rows for a
//! cluster go through `write_batch` alone, so `write` serves only the in-memory table.

use std::path::PathBuf;
use std::sync::Arc;

use serde::Serialize;

use super::batches;
use super::live_table::LiveTable;
use super::local::LocalTable;
use super::row::Mapping;
use super::server::CassandraSession;
use super::settings::{Settings, WriteTime};
use super::table::Table;
use crate::api::{Context, DeliveryOrder, OnOldRecord, Sink, SinkOptions, Unacked, write_each};
use crate::base::{Error, Result};
use crate::config::Section;
use crate::spi::erase_sink;
use crate::topology::{IntoSink, NodeKind, Seal, Stream};
use crate::tuple::{Message, Record, Tuple};

/// The limit on rows in flight. It exceeds the limit on requests, so that enough rows wait together
/// to form batches.
const ROWS_AT_ONCE: u32 = 4096;

/// Writes each record as a row of a Cassandra table. The record can be any type that implements
/// `Serialize`. Fields fill the columns of the same name, and an absent field leaves its column
/// unchanged.
pub struct CassandraBolt(Result<Settings>);

impl CassandraBolt {
    /// Creates the sink from a `[cassandra]` section. An error in the section is reported by
    /// [`Builder::build`](crate::Builder::build).
    pub fn new(settings: Section) -> Self {
        Self(Settings::from_section(settings))
    }

    /// Names the fields that an earlier step takes out of each record.
    pub(crate) fn with_removed_fields(self, removed_fields: Vec<Vec<String>>) -> Self {
        Self(self.0.map(|settings| Settings { removed_fields, ..settings }))
    }
}

/// A marker type. It keeps [`CassandraBolt`]'s `IntoSink` implementation from overlapping with the
/// implementation for every `Sink`.
pub enum Cassandra {}

impl<T: Serialize + Record> IntoSink<T, Cassandra> for CassandraBolt {
    fn attach(self, name: &str, stream: Stream<'_, T>, _: Seal) {
        let stream = stream.tappable();
        let sink = |settings| {
            NodeKind::Sink(erase_sink::<T>(CassandraSink {
                settings,
                target: RowTarget::Closed,
                out: None,
            }))
        };
        stream.add::<()>(name, self.0.map(sink));
    }
}

/// The sink behind [`CassandraBolt`].
struct CassandraSink {
    settings: Settings,
    target: RowTarget,
    /// The output folder of local mode.
    out: Option<PathBuf>,
}

/// Where the rows go. The sink is `Closed` until `open` has run.
enum RowTarget {
    Closed,
    Cluster(LiveTable),
    /// The table of local mode. Without a schema file there is no mapping, and rows are not
    /// checked.
    Local(Option<Mapping>, Arc<LocalTable>),
}

impl CassandraSink {
    fn table_in_schema(&self) -> Result<Option<Table>> {
        self.settings.schema.as_ref().map(|schema| schema.table(&self.settings.table)).transpose()
    }

    fn no_table(&self) -> Error {
        let fix = match self.settings.schema {
            Some(_) => "Its `schema` does not create it",
            None => "Create it, or set `schema` to a CQL file that does",
        };
        Error::fatal(format!("Cassandra has no table {}. {fix}", self.settings.table))
    }
}

impl<T: Serialize + Record> Sink<T> for CassandraSink {
    fn options(&self) -> SinkOptions {
        let (order, on_old_record) = match self.settings.write_time {
            WriteTime::Now => (DeliveryOrder::Serial, OnOldRecord::Handles),
            _ => (DeliveryOrder::Any, OnOldRecord::KeepsHighestTimestamp),
        };
        let hosts = self.settings.hosts.iter().map(String::as_str);
        let guarantee = match &self.settings.write_time {
            _ if self.settings.allows_counters => {
                "at least once: a crash or a retry adds to counters again".into()
            }
            WriteTime::Message => {
                "converges: for one key in one partition, the highest offset wins".into()
            }
            WriteTime::Field(path) => format!("converges: for one key, the latest `{path}` wins"),
            WriteTime::Now => "converges: for one key, the row that is written last wins".into(),
        };
        SinkOptions::default()
            .concurrency(ROWS_AT_ONCE)
            .ordered(order, on_old_record)
            .destination_at(&format!("the table {}", self.settings.table), hosts)
            .server(self.settings.servers())
            .own_deadlines()
            .tombstones(self.settings.deletes_rows)
            .guarantee(guarantee)
    }

    fn takes_topic(&self, topic: &str) -> bool {
        self.settings.topics.as_ref().is_none_or(|topics| topics.is_match(topic))
    }

    async fn check(&self, context: &Context) -> Result<()> {
        let mut table = self.table_in_schema()?;
        if context.has_servers() {
            let found = CassandraSession::connect(&self.settings)
                .await?
                .table(&self.settings.table)
                .await?;
            table = Some(found.or(table).ok_or_else(|| self.no_table())?);
        }
        table.map(|table| Mapping::new(table, &self.settings, context)).transpose().map(drop)
    }

    async fn open(&mut self, context: &Context) -> Result<()> {
        let settings = &self.settings;
        let name = &self.settings.table;
        if let Some(backends) = context.local_backends() {
            self.out = context.local_dir().map(Into::into);
            let mapping =
                self.table_in_schema()?.map(|table| Mapping::new(table, settings, context));
            if mapping.is_none() {
                context
                    .warn(format!("rows for {name} are not checked; set `schema` to a CQL file"));
            }
            self.target =
                RowTarget::Local(mapping.transpose()?, backends.get_or_default(&name.to_string()));
            return Ok(());
        }
        let server = CassandraSession::connect(settings).await?;
        let mut table = server.table(name).await?;
        if let (None, Some(schema)) = (&table, &settings.schema) {
            server.apply(schema, &name.keyspace).await?;
            table = server.table(name).await?;
        }
        let table = table.ok_or_else(|| self.no_table())?;
        self.target = RowTarget::Cluster(LiveTable::new(server, table, settings, context).await?);
        Ok(())
    }

    async fn write(&self, tuple: Tuple<'_, T>) -> Result<()> {
        let mut scratch = Vec::new();
        let record = super::row::view(tuple.record(), &mut scratch)?;
        match &self.target {
            RowTarget::Cluster(..) => Err(Error::fatal("a server's rows go to `write_batch`")),
            RowTarget::Local(Some(mapping), local) => {
                local.write(&mapping.table, &mapping.row(tuple, record)?)
            }
            RowTarget::Local(None, local) => local.write_unchecked(record.text.as_bytes()),
            RowTarget::Closed => Err(Error::fatal("the component was used before it was opened")),
        }
    }

    async fn write_batch(&self, tuples: Vec<Unacked<T>>) {
        let RowTarget::Cluster(table) = &self.target else { return write_each(self, tuples).await };
        match table.current(&self.settings).await {
            Ok(prepared) => batches::write(&prepared, tuples).await,
            Err(error) => tuples.into_iter().for_each(|tuple| tuple.fail(error.clone())),
        }
    }

    async fn delete(&self, tombstone: Tuple<'_, Message>) -> Result<()> {
        match &self.target {
            RowTarget::Cluster(table) => {
                let prepared = table.current(&self.settings).await?;
                let key = prepared.mapping.key(tombstone)?;
                // `true` is `is_delete`. In a replay, `rewritten` returns `None` for a delete that
                // must not be sent.
                let Some(key) = prepared.mapping.rewritten(tombstone, key, true) else {
                    return Ok(());
                };
                let _permit = prepared.server.request_permit().await;
                prepared.server.delete(&prepared.statements, key).await
            }
            RowTarget::Local(Some(mapping), local) => {
                local.delete(&mapping.table, &mapping.key(tombstone)?)
            }
            RowTarget::Local(None, _) => Ok(()),
            RowTarget::Closed => Err(Error::fatal("the component was used before it was opened")),
        }
    }

    async fn close(&self) -> Result<()> {
        match (&self.target, &self.out) {
            (RowTarget::Local(_, local), Some(out)) => local.save(out, &self.settings.table),
            _ => Ok(()),
        }
    }
}
