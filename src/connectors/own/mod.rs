//! A spout of the user's own, as a source. It has no broker to keep positions, state and dead
//! letters, so those go to a store.

pub(crate) mod dead_letters;
mod reader;
mod source;
mod storage;

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;

use self::dead_letters::StoredLetters;
use self::reader::{Positioned, Queue, Reader};
use self::source::OwnSource;
pub(crate) use self::storage::Storage;
use crate::component::source::{
    Connection, Connector, Host, Needs, OnGap, Point, SpoutSpec, Start,
};
use crate::component::{Error, QueueSpout, Result, Spout, erase_sink};
use crate::topology::IntoSpout;

pub enum WithPositions {}
pub enum WithIds {}

impl<S: Spout> IntoSpout<WithPositions> for S {
    fn into_spec(self, name: &str) -> Result<SpoutSpec> {
        Ok(spec(name, Box::new(Positioned(self, Default::default())), true))
    }
}

impl<S: QueueSpout> IntoSpout<WithIds> for S {
    fn into_spec(self, name: &str) -> Result<SpoutSpec> {
        Ok(spec(name, Box::new(Queue::new(self)), false))
    }
}

fn spec(name: &str, reader: Box<dyn Reader>, has_positions: bool) -> SpoutSpec {
    let connector = Arc::new(Own { name: [name.to_owned()], reader: Mutex::new(Some(reader)) });
    SpoutSpec { start: Start::At(Point::Earliest), on_gap: OnGap::Stop, has_positions, connector }
}

struct Own {
    name: [String; 1],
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

    fn is_own(&self) -> bool {
        true
    }

    fn connect(&self, needs: Needs, host: Host) -> Result<Connection> {
        let reader = self.reader.lock().take().ok_or_else(|| Error::fatal("it is in use"))?;
        let (store, folder) = ((host.storage)()?, format!("{}/{}", needs.topology, self.name[0]));
        let storage = Arc::new(Storage::new(store.clone(), folder));
        let folder = dead_letters::folder(&needs.topology, &self.name[0]);
        let letters = StoredLetters { store, folder, clock: host.context.clock() };
        let source =
            OwnSource::new(reader, storage.clone(), host.context, host.spawn, host.until_end);
        Ok(Connection { hop: None, source, changelog: storage, dead_letters: erase_sink(letters) })
    }

    /// Opening it could take messages, so its partitions stay unknown.
    async fn check(&self, _needs: Needs) -> Result<BTreeMap<String, i32>> {
        Ok(BTreeMap::new())
    }
}
