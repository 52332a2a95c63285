//! The positions and the changelog of a spout or a replay, as numbered files that are never overwritten:
//! `positions/N` holds all positions, and `changelog/PARTITION/N` one message.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::component::source::{Changelog, GroupOffset};
use crate::component::store::Store;
use crate::component::{Error, Result};

const VERSION: u32 = 1;
const READS_AT_ONCE: usize = 16;

pub(crate) struct Storage {
    store: Arc<dyn Store>,
    folder: String,
    /// By partition, the first number that may be free.
    changelog_ends: Mutex<BTreeMap<i32, i64>>,
}

#[derive(Serialize, Deserialize)]
struct Positions {
    version: u32,
    #[serde(default)]
    partitions: BTreeMap<i32, GroupOffset>,
}

fn numbered(folder: &str, number: i64) -> String {
    format!("{folder}/{number:020}")
}

impl Storage {
    pub fn new(store: Arc<dyn Store>, folder: String) -> Self {
        Self { store, folder, changelog_ends: Mutex::default() }
    }

    fn positions_folder(&self) -> String {
        format!("{}/positions", self.folder)
    }

    fn changelog_folder(&self, partition: i32) -> String {
        format!("{}/changelog/{partition}", self.folder)
    }

    async fn numbers(&self, folder: &str) -> Result<BTreeSet<i64>> {
        Ok(self.store.list(folder).await?.iter().filter_map(|name| name.parse().ok()).collect())
    }

    async fn delete_below(&self, folder: &str, end: i64) -> Result<()> {
        for &number in self.numbers(folder).await?.range(..end) {
            self.store.delete(&numbered(folder, number)).await?;
        }
        Ok(())
    }

    /// With the number that comes next.
    async fn newest(&self) -> Result<(BTreeMap<i32, GroupOffset>, i64)> {
        let folder = self.positions_folder();
        let Some(&last) = self.numbers(&folder).await?.last() else {
            return Ok(Default::default());
        };
        let path = numbered(&folder, last);
        let content = self.store.read(&path).await?;
        let content =
            content.ok_or_else(|| Error::unavailable(format!("{path} was just replaced")))?;
        let unreadable = |why: String| Error::fatal(format!("`worker.storage`: {path} {why}"));
        match serde_json::from_slice(&content) {
            Ok(Positions { version: ..=VERSION, partitions }) => Ok((partitions, last + 1)),
            Ok(Positions { version, .. }) => Err(unreadable(format!(
                "has format version {version}, which needs a newer program"
            ))),
            Err(error) => Err(unreadable(format!("is damaged ({error}); restore it"))),
        }
    }

    pub async fn positions(&self) -> Result<BTreeMap<i32, GroupOffset>> {
        Ok(self.newest().await?.0)
    }

    pub async fn commit(&self, offsets: BTreeMap<i32, GroupOffset>) -> Result<()> {
        let (folder, (mut partitions, number)) = (self.positions_folder(), self.newest().await?);
        partitions.extend(offsets);
        let content = serde_json::to_vec(&Positions { version: VERSION, partitions });
        if !self
            .store
            .create(&numbered(&folder, number), content.map_err(Error::fatal)?.into())
            .await?
        {
            return Err(Error::unavailable("another write of its positions came first"));
        }
        self.delete_below(&folder, number).await
    }
}

#[async_trait]
impl Changelog for Storage {
    async fn prepare(&self, _topic: &str, _partitions: i32) -> Result<()> {
        Ok(())
    }

    async fn append(&self, _topic: &str, partition: i32, message: &[u8]) -> Result<i64> {
        let (folder, message) = (self.changelog_folder(partition), Bytes::copy_from_slice(message));
        let known = self.changelog_ends.lock().get(&partition).copied();
        let mut number = match known {
            Some(end) => end,
            None => self.numbers(&folder).await?.last().map_or(0, |last| last + 1),
        };
        while !self.store.create(&numbered(&folder, number), message.clone()).await? {
            number += 1;
        }
        self.changelog_ends.lock().insert(partition, number + 1);
        Ok(number)
    }

    async fn read(
        &self,
        _topic: &str,
        partition: i32,
        first: i64,
        last: i64,
    ) -> Result<BTreeMap<i64, Bytes>> {
        let folder = &self.changelog_folder(partition);
        let mut numbers = self.numbers(folder).await?;
        numbers.retain(|number| (first..=last).contains(number));
        let read = |number| async move {
            let message = self.store.read(&numbered(folder, number)).await?;
            Ok::<_, Error>(message.map(|message| (number, message)))
        };
        let reads = futures::stream::iter(numbers).map(read).buffered(READS_AT_ONCE);
        Ok(reads.try_collect::<Vec<_>>().await?.into_iter().flatten().collect())
    }

    async fn trim(&self, _topic: &str, partition: i32, before: i64) -> Result<()> {
        self.delete_below(&self.changelog_folder(partition), before).await
    }
}
