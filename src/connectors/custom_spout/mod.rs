//! Runs a [`Spout`] or a [`QueueSpout`] as a partitioned source. This serves users' own spouts, and
//! also the built-in file spouts, the HTTP listener and DRPC. No broker keeps their offsets, state
//! and dead letters, so those are files in `worker.storage`. A spout that runs on every worker, and
//! feeds neither state nor a file sink, keeps its offsets only in memory.
//!
//! **Guarantee.** An offset is committed, or a queue's message is acked, only when that message and
//! all earlier messages of its partition are done. After a crash the rest is read again, if the spout
//! can deliver it again. The sender of an HTTP request must repeat it.
//!
//! - This file has the `Connector`, which assembles the parts.
//! - `reader` puts both kinds of spout behind one trait.
//! - `source` implements the engine's `Source` over that trait.
//! - `storage` keeps offsets, changelogs and the job log, and `dead_letters` the rejected messages.
//! - `lease` chooses the one worker that reads a spout which fails over.

pub(crate) mod dead_letters;
mod lease;
mod reader;
mod source;
mod storage;

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;

use self::dead_letters::StoredDeadLetters;
use self::reader::{OffsetReader, QueueReader, SpoutReader};
use self::source::{CustomSpoutSource, EndOfInput, OffsetStorage};
pub(crate) use self::storage::Storage;
use crate::api::{Placement, QueueSpout, Spout, SpoutOptions};
use crate::base::server_watch::ClientId;
use crate::base::{Error, Result};
use crate::spi::erase_sink;
use crate::spi::source::{
    ConnectContext, Connection, Connector, LogPoint, OnGap, SourceRequirements, SpoutSpec, Start,
};
use crate::topology::IntoSpout;

/// Selects the `IntoSpout` implementation for a [`Spout`].
pub enum WithPositions {}
/// Selects the `IntoSpout` implementation for a [`QueueSpout`].
pub enum WithIds {}

impl<S: Spout> IntoSpout<WithPositions> for S {
    fn into_spec(self, name: &str) -> Result<SpoutSpec> {
        let options = self.options();
        let has_positions = options.placement != Placement::EveryWorker;
        Ok(spec(name, Box::new(OffsetReader::new(self)), options, has_positions))
    }
}

impl<S: QueueSpout> IntoSpout<WithIds> for S {
    fn into_spec(self, name: &str) -> Result<SpoutSpec> {
        let options = SpoutOptions { takes_rejects: false, ..self.options() };
        // `false` is `has_positions`: a queue's message gets another offset when it is delivered
        // again.
        Ok(spec(name, Box::new(QueueReader::new(self)), options, false))
    }
}

fn spec(
    name: &str,
    reader: Box<dyn SpoutReader>,
    options: SpoutOptions,
    has_positions: bool,
) -> SpoutSpec {
    let connector = Arc::new(CustomSpoutConnector {
        name: [name.to_owned()],
        options,
        reader: Mutex::new(Some(reader)),
    });
    SpoutSpec {
        start: Start::At(LogPoint::Earliest),
        on_gap: OnGap::Stop,
        has_positions,
        connector,
    }
}

/// The connector of a custom spout.
struct CustomSpoutConnector {
    /// The spout's name, which is also its only topic.
    name: [String; 1],
    options: SpoutOptions,
    /// The spout, until `connect` takes it.
    reader: Mutex<Option<Box<dyn SpoutReader>>>,
}

#[async_trait]
impl Connector for CustomSpoutConnector {
    fn topics(&self) -> &[String] {
        &self.name
    }

    fn reads(&self, topic: &str) -> bool {
        topic == self.name[0]
    }

    /// The spout keeps its offsets in a store, and may read its input from one.
    fn uses(&self, client: &ClientId) -> bool {
        matches!(client, ClientId::Store(_))
    }

    fn is_user_code(&self) -> bool {
        true
    }

    fn spout_options(&self) -> SpoutOptions {
        self.options.clone()
    }

    fn connect(&self, needs: SourceRequirements, mut host: ConnectContext) -> Result<Connection> {
        let reader = self.reader.lock().take().ok_or_else(|| {
            Error::fatal("the spout is already running, and cannot be started twice")
        })?;
        let store = (host.storage)()?;
        let folder = format!("{}/{}", needs.topology, self.name[0]);
        let storage = Arc::new(Storage::new(store.clone(), folder));
        let folder = dead_letters::folder(&needs.topology, &self.name[0]);
        let stored_dead_letters = StoredDeadLetters { store, folder, clock: host.context.clock() };
        host.context.notebook = Some(storage.notebook("notes").into());
        let offset_storage = match self.options.placement {
            _ if needs.is_transient => OffsetStorage::InMemory,
            Placement::FailsOver if host.context.has_servers() => OffsetStorage::Leased,
            _ => OffsetStorage::Stored,
        };
        let end_of_input = match host.until_end {
            false => EndOfInput::Never,
            true if self.options.placement == Placement::EveryWorker
                && self.options.uses_local_input =>
            {
                EndOfInput::AtOnce
            }
            true => EndOfInput::WhenEmpty,
        };
        let source = CustomSpoutSource::new(
            reader,
            (storage.clone(), offset_storage),
            host.context,
            host.spawn,
            end_of_input,
        );
        let dead_letters = if self.options.takes_rejects {
            erase_sink(source.rejects())
        } else {
            erase_sink(stored_dead_letters)
        };
        Ok(Connection { repartition: None, source, changelog: storage, dead_letters })
    }

    /// Checks nothing and reports no partitions, since opening the spout could consume messages.
    async fn check(&self, _needs: SourceRequirements) -> Result<BTreeMap<String, i32>> {
        Ok(BTreeMap::new())
    }
}
