//! A spout of the user's own, as a source. It has no broker to keep positions, state and dead
//! letters, so those go to a store.

pub(crate) mod dead_letters;
mod lease;
mod reader;
mod source;
mod storage;

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;

use self::dead_letters::StoredLetters;
use self::reader::{Positioned, Queue, Reader};
use self::source::{Ending, Keeping, OwnSource};
pub(crate) use self::storage::Storage;
use crate::api::{Placement, QueueSpout, Spout, SpoutOptions};
use crate::base::{Error, Result};
use crate::spi::erase_sink;
use crate::spi::source::{
    ConnectContext, Connection, Connector, LogPoint, OnGap, SourceRequirements, SpoutSpec, Start,
};
use crate::topology::IntoSpout;

pub enum WithPositions {}
pub enum WithIds {}

impl<S: Spout> IntoSpout<WithPositions> for S {
    fn into_spec(self, name: &str) -> Result<SpoutSpec> {
        let options = self.options();
        let has_positions = options.placement != Placement::EveryWorker;
        Ok(spec(name, Box::new(Positioned(self, Default::default())), options, has_positions))
    }
}

impl<S: QueueSpout> IntoSpout<WithIds> for S {
    fn into_spec(self, name: &str) -> Result<SpoutSpec> {
        let options = SpoutOptions { takes_rejects: false, ..self.options() };
        Ok(spec(name, Box::new(Queue::new(self)), options, false))
    }
}

fn spec(
    name: &str,
    reader: Box<dyn Reader>,
    options: SpoutOptions,
    has_positions: bool,
) -> SpoutSpec {
    let connector =
        Arc::new(Own { name: [name.to_owned()], options, reader: Mutex::new(Some(reader)) });
    SpoutSpec {
        start: Start::At(LogPoint::Earliest),
        on_gap: OnGap::Stop,
        has_positions,
        connector,
    }
}

struct Own {
    name: [String; 1],
    options: SpoutOptions,
    reader: Mutex<Option<Box<dyn Reader>>>,
}

#[async_trait]
impl Connector for Own {
    fn topics(&self) -> &[String] {
        &self.name
    }

    fn reads(&self, topic: &str) -> bool {
        topic == self.name[0]
    }

    fn is_user_code(&self) -> bool {
        true
    }

    fn spout_options(&self) -> SpoutOptions {
        self.options.clone()
    }

    fn connect(&self, needs: SourceRequirements, mut host: ConnectContext) -> Result<Connection> {
        let reader = self.reader.lock().take().ok_or_else(|| Error::fatal("it is in use"))?;
        let store = (host.storage)()?;
        let folder = format!("{}/{}", needs.topology, self.name[0]);
        let storage = Arc::new(Storage::new(store.clone(), folder));
        let folder = dead_letters::folder(&needs.topology, &self.name[0]);
        let letters = StoredLetters { store, folder, clock: host.context.clock() };
        host.context.notebook = Some(storage.notebook("notes").into());
        let keeping = match self.options.placement {
            _ if needs.is_transient => Keeping::Nowhere,
            Placement::FailsOver if host.context.has_servers() => Keeping::Leased,
            _ => Keeping::Stored,
        };
        let ending = match host.until_end {
            false => Ending::Never,
            true if self.options.placement == Placement::EveryWorker
                && self.options.uses_local_input =>
            {
                Ending::AtOnce
            }
            true => Ending::WhenEmpty,
        };
        let source =
            OwnSource::new(reader, (storage.clone(), keeping), host.context, host.spawn, ending);
        let dead_letters = if self.options.takes_rejects {
            erase_sink(source.rejects())
        } else {
            erase_sink(letters)
        };
        Ok(Connection { repartition: None, source, changelog: storage, dead_letters })
    }

    /// Opening it could take messages, so its partitions stay unknown.
    async fn check(&self, _needs: SourceRequirements) -> Result<BTreeMap<String, i32>> {
        Ok(BTreeMap::new())
    }
}
