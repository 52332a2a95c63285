//! The methods of [`Driver`] that read a test's output: streams, files, tables, dead letters, committed
//! offsets, state and metrics. Each public method first lets the worker do all that it can without the
//! clock moving.

use std::any::{Any, type_name};
use std::collections::BTreeMap;
use std::io::Read;

use futures::executor::block_on;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Driver, Partition, or_panic};
use crate::api::Output;
use crate::base::{Error, Result};
#[cfg(feature = "cassandra")]
use crate::connectors::cassandra::LocalTable;
use crate::engine::committed_position;
use crate::lake::encoders::jsonl::Compression;
use crate::lake::ledger::FileRecord;
use crate::local::DeadLetter;
use crate::records::{Body, Parsed};
use crate::state::changelog::PartitionChangelog;
use crate::state::local::LocalState;
use crate::state::{PartitionState, State};
use crate::topology::NodeKind;
use crate::tracking::{NodeId, Position};
use crate::tuple::Record;
use crate::tuple::emitted::Port;

/// A published file: its source topic, its ledger record, and its decompressed content.
pub(super) type PublishedText = (String, FileRecord, String);

/// Reading output.
impl Driver {
    /// Returns all records that a component has emitted, or that a sink has acked, in the order in
    /// which they were passed on. After a grouping, that order depends on the seed. The result
    /// includes replayed records, and records whose effects a crash has undone.
    #[track_caller]
    pub fn stream<T: Record + Clone>(&mut self, component: &str) -> Vec<T> {
        self.stream_with(component, T::clone)
    }

    /// Like [`stream`](Self::stream), but maps each record with `read`. Use it for records that are
    /// not `Clone`.
    #[track_caller]
    pub fn stream_with<T: Record, U>(
        &mut self,
        component: &str,
        read: impl FnMut(&T) -> U,
    ) -> Vec<U> {
        self.recorded(component, Port::MAIN, read)
    }

    /// Like [`stream`](Self::stream), but for an extra output of a bolt.
    #[track_caller]
    pub fn output<T: Record + Clone>(&mut self, bolt: &str, output: Output<T>) -> Vec<T> {
        self.recorded(bolt, output.port(), T::clone)
    }

    /// Returns the records that the probe has recorded on one port of a component.
    #[track_caller]
    fn recorded<T: Record, U>(
        &mut self,
        name: &str,
        port: Port,
        mut read: impl FnMut(&T) -> U,
    ) -> Vec<U> {
        self.catch_up();
        let node = self.node(name);
        let mut all = Vec::new();
        let is_file_sink = matches!(self.topology.nodes[node].kind, NodeKind::TwoPhaseSink(_));
        assert!(!is_file_sink, "`{name}` writes files; read them with `lines` or `records`");
        for (records, indexes) in self.probe.streams.lock().get(&(node, port)).into_iter().flatten()
        {
            for &index in indexes {
                let Some(record) = record_at::<T>(&**records, index as usize) else {
                    panic!("the records of `{name}` are not of the type `{}`", type_name::<T>());
                };
                all.push(read(record));
            }
        }
        all
    }

    /// Returns the content of each published file of a sink, by path. The content is JSON lines,
    /// whatever the sink's format. A file is published by [`finish`](Self::finish), or when it
    /// reaches the sink's `roll_age` or `roll_size`.
    #[track_caller]
    pub fn files(&mut self, sink: &str) -> BTreeMap<String, String> {
        self.catch_up();
        let files = or_panic(self.published(self.node(sink)));
        files.into_iter().map(|(_, file, text)| (file.name, text)).collect()
    }

    /// Returns the lines of a sink's published files, in the order in which they were published.
    #[track_caller]
    pub fn lines(&mut self, sink: &str) -> Vec<String> {
        self.catch_up();
        let files = or_panic(self.published(self.node(sink)));
        files.iter().flat_map(|(_, _, text)| text.lines().map(str::to_owned)).collect()
    }

    /// Returns the [`lines`](Self::lines) of a sink, parsed as JSON.
    #[track_caller]
    pub fn records<T: DeserializeOwned>(&mut self, sink: &str) -> Vec<T> {
        or_panic(self.lines(sink).iter().map(|line| parse(line)).collect())
    }

    /// Returns a sink's published files, in the order of their commits.
    pub(super) fn published(&self, sink: NodeId) -> Result<Vec<PublishedText>> {
        let name = &*self.topology.nodes[sink].name;
        let Some(spec) = self.topology.nodes[sink].file_spec() else {
            return Err(Error::fatal(format!(
                "`{name}` is not a file sink; read it with `stream`"
            )));
        };
        let store = &self.stores[&spec.url];
        let mut published = Vec::new();
        for (topic, file) in self.probe.files.lock().iter().filter(|(_, file)| file.sink == name) {
            let Some(bytes) = store.edit(|files| files.get(&file.name).cloned()) else { continue };
            let mut reader = Compression::of_file(&file.name).reader(&bytes)?;
            let mut text = String::new();
            reader.read_to_string(&mut text)?;
            published.push((topic.clone(), file.clone(), text));
        }
        Ok(published)
    }

    /// Returns the rows of a Cassandra table such as `"shop.orders"`, in the order of their keys.
    /// Building rows needs the sink's `schema` setting. Without that setting, this method returns the
    /// records as they were written.
    #[track_caller]
    #[cfg(feature = "cassandra")]
    pub fn table<T: DeserializeOwned>(&mut self, name: &str) -> Vec<T> {
        self.catch_up();
        let tables = self.tables.all::<LocalTable>();
        let Some(table) = tables.get(name) else {
            panic!("no sink writes the table `{name}`; the tables are {:?}", tables.keys());
        };
        or_panic(String::from_utf8_lossy(&or_panic(table.lines())).lines().map(parse).collect())
    }

    /// Returns the dead letters, sorted by topic, partition and offset. A crash may duplicate a
    /// dead letter.
    #[track_caller]
    pub fn dead_letters(&mut self) -> Vec<DeadLetter> {
        self.catch_up();
        self.servers.dead_letters.all()
    }

    /// Returns a partition's committed offset, which is the next offset to read after a restart.
    #[track_caller]
    pub fn committed(&mut self, partition: impl Into<Partition>) -> i64 {
        self.catch_up();
        let (spout, topic, number) = self.resolve_partition(partition);
        or_panic(self.position(spout, &topic, number)).offset
    }

    /// Returns a partition's committed offset and checkpoint.
    fn position(&self, spout: usize, topic: &str, partition: i32) -> Result<Position> {
        let source = &self.worker.sources[spout].controlled.source;
        let count = block_on(source.describe(topic))?.map_or(0, |info| info.partitions);
        let stored = block_on(source.committed(topic, count))?.into_iter().nth(partition as usize);
        stored
            .flatten()
            .map_or(Ok(Position::at(0)), |s| committed_position(&s, &self.topology.name))
    }

    /// Returns the state of a stateful bolt in one partition, as of the committed offset.
    #[track_caller]
    pub fn state<K, V>(&mut self, bolt: &str, partition: impl Into<Partition>) -> BTreeMap<K, V>
    where
        K: Ord + Clone + Serialize + 'static,
        V: Serialize + 'static,
    {
        self.catch_up();
        let (spout, topic, number) = self.resolve_partition(partition);
        let state = or_panic(self.load_state(self.node(bolt), spout, &topic, number));
        let Ok(state) = (state as Box<dyn Any>).downcast::<State<K, V>>() else {
            panic!(
                "the state of `{bolt}` is not from `{}` to `{}`",
                type_name::<K>(),
                type_name::<V>()
            );
        };
        state.into_entries()
    }

    /// Loads a bolt's state from the changelog, as a new worker would.
    pub(super) fn load_state(
        &self,
        bolt: NodeId,
        spout: usize,
        topic: &str,
        partition: i32,
    ) -> Result<Box<dyn PartitionState>> {
        let name = &self.topology.nodes[bolt].name;
        let NodeKind::Stateful(node) = &self.topology.nodes[bolt].kind else {
            return Err(Error::fatal(format!("`{name}` is not a stateful bolt")));
        };
        let log = PartitionChangelog {
            scheduler: self.runner.scheduler(),
            changelog: self.worker.sources[spout].controlled.changelog.clone(),
            topic: topic.into(),
            partition,
            part_size: usize::MAX,
        };
        let chain = block_on(log.find(self.position(spout, topic, partition)?))?;
        let chain = chain.ok_or_else(|| Error::fatal("the changelog is broken"))?;
        let mut state = node.new_state(&LocalState::unbounded());
        block_on(log.load(
            chain,
            |owner, changes| {
                if owner == &**name { state.restore(changes) } else { Ok(()) }
            },
        ))?;
        Ok(state)
    }

    /// Returns the value of a [`Counter`](crate::Counter) in the current worker. A restart resets
    /// it.
    #[track_caller]
    pub fn counter(&mut self, name: &str) -> u64 {
        self.catch_up();
        metric(&self.worker.progress.summary().counters, "counter", name)
    }

    /// Returns the value of a [`Gauge`](crate::Gauge) in the current worker.
    #[track_caller]
    pub fn gauge(&mut self, name: &str) -> f64 {
        self.catch_up();
        metric(&self.worker.progress.summary().gauges, "gauge", name)
    }
}

#[track_caller]
fn metric<T: Copy>(all: &BTreeMap<String, T>, kind: &str, name: &str) -> T {
    let Some(&value) = all.get(name) else {
        panic!("there is no {kind} `{name}`, but {:?}", all.keys())
    };
    value
}

fn parse<T: DeserializeOwned>(line: &str) -> Result<T> {
    let mismatch = |error| Error::fatal(format!("{line} is not a `{}`: {error}", type_name::<T>()));
    serde_json::from_str(line).map_err(mismatch)
}

/// Returns a record of a batch as a `T`. A [`Parsed`] record can also be read as the `Json` or the
/// `Avro` that it holds.
fn record_at<T: 'static>(records: &dyn Any, index: usize) -> Option<&T> {
    if let Some(records) = records.downcast_ref::<Vec<T>>() {
        return Some(&records[index]);
    }
    let body: &dyn Any = match &records.downcast_ref::<Vec<Parsed>>()?[index].body {
        Body::Json(json) => json,
        Body::Avro(avro) => avro,
    };
    body.downcast_ref()
}
