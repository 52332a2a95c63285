use std::path::PathBuf;
use std::sync::Arc;

use serde::Serialize;

use super::batches;
use super::live_table::LiveTable;
use super::local::LocalTable;
use super::row::Mapping;
use super::server::Server;
use super::settings::{Settings, WriteTime};
use super::table::Table;
use crate::api::{Context, DeliveryOrder, OnOldRecord, Sink, SinkOptions, Unacked, write_each};
use crate::base::{Error, Result};
use crate::config::Section;
use crate::spi::erase_sink;
use crate::topology::{IntoSink, NodeKind, Seal, Stream};
use crate::tuple::{Message, Record, Tuple};

/// More than the server gets requests, so that enough rows meet to make batches.
const ROWS_AT_ONCE: u32 = 4096;

/// Writes each record as a row. Fields fill the columns of the same name, and an absent field
/// leaves its column alone. It takes any record that is `Serialize`.
pub struct CassandraBolt(Result<Settings>);

impl CassandraBolt {
    /// From a `[cassandra]` section. An error in it comes from
    /// [`Builder::build`](crate::Builder::build).
    pub fn new(settings: Section) -> Self {
        Self(Settings::read(settings))
    }

    /// Names the fields that an earlier step takes out of each record.
    pub(crate) fn with_removed_fields(self, removed_fields: Vec<Vec<String>>) -> Self {
        Self(self.0.map(|settings| Settings { removed_fields, ..settings }))
    }
}

pub enum Cassandra {}

impl<T: Serialize + Record> IntoSink<T, Cassandra> for CassandraBolt {
    fn attach(self, name: &str, stream: Stream<'_, T>, _: Seal) {
        let stream = stream.tappable();
        let sink = |settings| {
            NodeKind::Sink(erase_sink::<T>(Writer { settings, target: Target::Closed, out: None }))
        };
        stream.add::<()>(name, self.0.map(sink));
    }
}

struct Writer {
    settings: Settings,
    target: Target,
    /// The output folder of local mode.
    out: Option<PathBuf>,
}

enum Target {
    Closed,
    Server(LiveTable),
    /// It has no mapping if there is no schema to check rows against.
    Local(Option<Mapping>, Arc<LocalTable>),
}

impl Writer {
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

impl<T: Serialize + Record> Sink<T> for Writer {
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
            let found = Server::connect(&self.settings).await?.table(&self.settings.table).await?;
            table = Some(found.or(table).ok_or_else(|| self.no_table())?);
        }
        table.map(|table| Mapping::new(table, &self.settings, context)).transpose().map(drop)
    }

    async fn open(&mut self, context: &Context) -> Result<()> {
        let settings = &self.settings;
        let name = &self.settings.table;
        if let Some(stand_ins) = context.local_backends() {
            self.out = context.local_dir().map(Into::into);
            let mapping =
                self.table_in_schema()?.map(|table| Mapping::new(table, settings, context));
            if mapping.is_none() {
                context
                    .warn(format!("rows for {name} are not checked; set `schema` to a CQL file"));
            }
            self.target =
                Target::Local(mapping.transpose()?, stand_ins.get_or_default(&name.to_string()));
            return Ok(());
        }
        let server = Server::connect(settings).await?;
        let mut table = server.table(name).await?;
        if let (None, Some(schema)) = (&table, &settings.schema) {
            server.apply(schema, &name.keyspace).await?;
            table = server.table(name).await?;
        }
        let table = table.ok_or_else(|| self.no_table())?;
        self.target = Target::Server(LiveTable::new(server, table, settings, context).await?);
        Ok(())
    }

    async fn write(&self, tuple: Tuple<'_, T>) -> Result<()> {
        let mut scratch = Vec::new();
        let record = super::row::view(tuple.record(), &mut scratch)?;
        match &self.target {
            Target::Server(..) => Err(Error::fatal("a server's rows go to `write_batch`")),
            Target::Local(Some(mapping), local) => {
                local.write(&mapping.table, &mapping.row(tuple, record)?)
            }
            Target::Local(None, local) => local.write_unchecked(record.text.as_bytes()),
            Target::Closed => Err(Error::fatal("it is not open")),
        }
    }

    async fn write_batch(&self, tuples: Vec<Unacked<T>>) {
        let Target::Server(table) = &self.target else { return write_each(self, tuples).await };
        match table.current(&self.settings).await {
            Ok(prepared) => batches::write(&prepared, tuples).await,
            Err(error) => tuples.into_iter().for_each(|tuple| tuple.fail(error.clone())),
        }
    }

    async fn delete(&self, tombstone: Tuple<'_, Message>) -> Result<()> {
        match &self.target {
            Target::Server(table) => {
                let to = table.current(&self.settings).await?;
                let key = to.mapping.key(tombstone)?;
                let Some(key) = to.mapping.rewritten(tombstone, key, true) else { return Ok(()) };
                let _turn = to.server.turn().await;
                to.server.delete(&to.statements, key).await
            }
            Target::Local(Some(mapping), local) => {
                local.delete(&mapping.table, &mapping.key(tombstone)?)
            }
            Target::Local(None, _) => Ok(()),
            Target::Closed => Err(Error::fatal("it is not open")),
        }
    }

    async fn close(&self) -> Result<()> {
        match (&self.target, &self.out) {
            (Target::Local(_, local), Some(out)) => local.save(out, &self.settings.table),
            _ => Ok(()),
        }
    }
}
