//! The public [`CassandraBolt`], and the sink behind it. On opening, the sink connects through
//! `cluster_tables`, or in local mode uses `local_tables`. It then passes each table's rows to
//! `batches`, and with `on_tombstone = "delete"` turns tombstones (messages with no value) into deletes.
//!
//! Users add the bolt to a Rust topology, and `toml_sink` adds it to a TOML topology. Rows for a
//! cluster go through `write_batch` alone, so `write` serves only the in-memory tables.

use serde::Serialize;

use super::batches;
use super::bound::BoundValues;
use super::cluster_tables::{self, ClusterTables};
use super::local_tables::LocalTables;
use super::settings::{Settings, WriteTime};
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
            NodeKind::Sink(erase_sink::<T>(CassandraSink { settings, target: RowTarget::Closed }))
        };
        stream.add::<()>(name, self.0.map(sink));
    }
}

/// The sink behind [`CassandraBolt`].
struct CassandraSink {
    settings: Settings,
    target: RowTarget,
}

/// Where the rows go. The sink is `Closed` until `open` has run.
enum RowTarget {
    Closed,
    Cluster(ClusterTables),
    Local(LocalTables),
}

impl CassandraSink {
    /// Adds the tables that identify the job: the `table` setting, and those of the listed topics.
    fn with_destinations(&self, options: SinkOptions) -> SinkOptions {
        let Settings { tables, hosts, .. } = &self.settings;
        let listed = tables.listed_keys().into_iter();
        let listed = listed.filter_map(|key| Some(self.settings.table_of(&key).ok()?.to_string()));
        let template = tables.is_per_topic().then(|| tables.template().to_owned());
        template.into_iter().chain(listed).fold(options, |options, table| {
            options.destination_at(&format!("the table {table}"), hosts.iter().map(String::as_str))
        })
    }

    /// Returns how many of the first tuples can be sent together. A truncate goes alone, after all
    /// earlier rows. Behind a repartition, the tuples of one call may be for different tables.
    fn run_length<T: Record>(&self, tuples: &[Unacked<T>]) -> usize {
        let Settings { tables, changes, .. } = &self.settings;
        let topic = tuples[0].tuple().topic();
        let fits = |unacked: &&Unacked<T>| {
            let tuple = unacked.tuple();
            !changes.is_truncate(tuple) && (!tables.is_per_topic() || tuple.topic() == topic)
        };
        tuples.iter().take_while(fits).count().max(1)
    }

    /// Writes the tuples that [`run_length`](Self::run_length) has counted.
    async fn write_run<T: Serialize + Record>(
        &self,
        cluster: &ClusterTables,
        mut tuples: Vec<Unacked<T>>,
    ) {
        let Settings { tables, changes, .. } = &self.settings;
        let topic = tuples[0].tuple().shared_topic();
        let prepared = match cluster.of_topic(&topic, &self.settings).await {
            Ok(prepared) => prepared,
            Err(error) => return tuples.into_iter().for_each(|tuple| tuple.fail(error.clone())),
        };
        let Some(truncate) = tuples.pop_if(|last| changes.is_truncate(last.tuple())) else {
            return batches::write(&prepared, tuples).await;
        };
        match changes.empties_table(&topic, tables) {
            // The partition was revoked, and its next owner may have written later rows.
            Ok(true) if !truncate.is_live() => {}
            Ok(true) => {
                truncate.ack_or_fail(prepared.server.truncate(&prepared.mapping.name).await)
            }
            Ok(false) => truncate.ack(),
            Err(error) => truncate.fail(error),
        }
    }
}

impl<T: Serialize + Record> Sink<T> for CassandraSink {
    fn options(&self) -> SinkOptions {
        let Settings { tables, changes, .. } = &self.settings;
        let (order, on_old_record) = match self.settings.write_time {
            WriteTime::Now => (DeliveryOrder::Serial, OnOldRecord::Handles),
            // A truncate removes rows whatever their timestamps are, and `partial_updates` reads
            // what earlier changes have written.
            _ if changes.may_truncate() || changes.gets_changes() => {
                (DeliveryOrder::Serial, OnOldRecord::KeepsHighestTimestamp)
            }
            _ => (DeliveryOrder::Any, OnOldRecord::KeepsHighestTimestamp),
        };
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
        self.with_destinations(SinkOptions::default())
            .tables((tables.is_per_topic() || changes.may_truncate()).then(|| tables.clone()))
            .concurrency(ROWS_AT_ONCE)
            .ordered(order, on_old_record)
            .server(self.settings.servers())
            .own_deadlines()
            .tombstones(self.settings.deletes_rows)
            .applies_changes(changes.gets_changes())
            .guarantee(guarantee)
    }

    fn takes_topic(&self, topic: &str) -> bool {
        self.settings.topics.as_ref().is_none_or(|topics| topics.is_match(topic))
    }

    async fn check(&self, context: &Context) -> Result<()> {
        cluster_tables::check(&self.settings, context).await
    }

    async fn open(&mut self, context: &Context) -> Result<()> {
        self.settings.changes = self.settings.changes.in_context(context);
        self.target = match context.local_backends() {
            Some(_) => RowTarget::Local(LocalTables::open(&self.settings, context)?),
            None => RowTarget::Cluster(ClusterTables::open(&self.settings, context).await?),
        };
        Ok(())
    }

    async fn write(&self, tuple: Tuple<'_, T>) -> Result<()> {
        match &self.target {
            RowTarget::Cluster(..) => Err(Error::fatal("a server's rows go to `write_batch`")),
            RowTarget::Local(local) => local.write(tuple, &self.settings),
            RowTarget::Closed => Err(Error::fatal("the component was used before it was opened")),
        }
    }

    async fn write_batch(&self, mut tuples: Vec<Unacked<T>>) {
        let RowTarget::Cluster(cluster) = &self.target else {
            return write_each(self, tuples).await;
        };
        while !tuples.is_empty() {
            let later = tuples.split_off(self.run_length(&tuples));
            self.write_run(cluster, tuples).await;
            tuples = later;
        }
    }

    async fn delete(&self, tombstone: Tuple<'_, Message>) -> Result<()> {
        match &self.target {
            RowTarget::Cluster(cluster) => {
                let prepared = cluster.of_topic(tombstone.topic(), &self.settings).await?;
                let key = prepared.mapping.key(tombstone)?;
                // In a replay, `rewritten` returns `None` for a delete that must not be sent.
                let Some(key) = prepared.mapping.rewritten(tombstone, key) else { return Ok(()) };
                let mut values = Vec::new();
                prepared.statements.bind(key, &mut values)?;
                let _permit = prepared.server.request_permit().await;
                prepared.server.delete(&prepared.statements, BoundValues(&values)).await
            }
            RowTarget::Local(local) => local.delete(tombstone, &self.settings),
            RowTarget::Closed => Err(Error::fatal("the component was used before it was opened")),
        }
    }

    async fn close(&self) -> Result<()> {
        if let RowTarget::Local(local) = &self.target { local.save() } else { Ok(()) }
    }
}
