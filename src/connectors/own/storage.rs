//! The positions and the changelog of a spout or a replay, as numbered files that are never overwritten:
//! `positions/N` holds all positions, and `changelog/PARTITION/N` one message.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::component::source::{Changelog, GroupOffset};
use crate::component::store::Store;
use crate::component::versioned;
use crate::component::{Error, Notebook, Result};

const VERSION: u32 = 1;
const READS_AT_ONCE: usize = 16;

pub(crate) struct Storage {
    store: Arc<dyn Store>,
    folder: String,
    /// By partition, the first number that may be free.
    changelog_ends: Mutex<BTreeMap<i32, i64>>,
    /// Set in a worker that has to hold the lease to commit.
    pub(super) candidate: OnceLock<String>,
    turn: futures::lock::Mutex<()>,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Positions {
    version: u32,
    #[serde(default)]
    partitions: BTreeMap<i32, GroupOffset>,
    /// The worker that reads a spout which fails over.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub holder: Option<String>,
}

impl Positions {
    fn decode(path: &str, content: &[u8]) -> Result<Self> {
        versioned::decode(content, "version", VERSION)
            .map_err(|why| why.explain(format!("`worker.storage`: {path}"), "Restore it"))
    }
}

impl Storage {
    pub fn new(store: Arc<dyn Store>, folder: String) -> Self {
        Self {
            store,
            folder,
            changelog_ends: Mutex::default(),
            candidate: OnceLock::new(),
            turn: Default::default(),
        }
    }

    pub(super) fn notebook(&self, name: &str) -> Notebook {
        Notebook { store: self.store.clone(), folder: format!("{}/{name}", self.folder) }
    }

    fn changelog(&self, partition: i32) -> Notebook {
        self.notebook(&format!("changelog/{partition}"))
    }

    /// With the number that comes next.
    async fn newest(&self) -> Result<(Positions, i64)> {
        let all = self.notebook("positions");
        let Some(&last) = all.numbers().await?.last() else { return Ok(Default::default()) };
        let (path, content) = (all.path(last), all.read(last).await?);
        let content =
            content.ok_or_else(|| Error::unavailable(format!("{path} was just replaced")))?;
        Ok((Positions::decode(&path, &content)?, last + 1))
    }

    pub async fn positions(&self) -> Result<BTreeMap<i32, GroupOffset>> {
        Ok(self.newest().await?.0.partitions)
    }

    /// Stores the next version, if `edit` agrees. That is also told the version's number.
    pub(super) async fn rewrite(
        &self,
        edit: impl FnOnce(&mut Positions, i64) -> bool,
    ) -> Result<bool> {
        let _turn = self.turn.lock().await;
        let (all, (mut positions, number)) = (self.notebook("positions"), self.newest().await?);
        if !edit(&mut positions, number) {
            return Ok(false);
        }
        let content = serde_json::to_vec(&Positions { version: VERSION, ..positions });
        // To a worker that has slept, a number that was deleted looks free.
        if !all.create(number, content.map_err(Error::fatal)?).await?
            || all.delete_below(number).await?.last() != Some(&number)
        {
            return Err(Error::unavailable("another write of its positions came first"));
        }
        Ok(true)
    }

    pub async fn commit(&self, offsets: BTreeMap<i32, GroupOffset>) -> Result<()> {
        let edit = |positions: &mut Positions, _| {
            positions.partitions.extend(offsets);
            self.candidate.get().is_none_or(|own| positions.holder.as_ref() == Some(own))
        };
        self.rewrite(edit)
            .await?
            .then_some(())
            .ok_or_else(|| Error::unavailable("another worker reads it now"))
    }
}

#[async_trait]
impl Changelog for Storage {
    async fn prepare(&self, _topic: &str, _partitions: i32) -> Result<()> {
        Ok(())
    }

    async fn append(&self, _topic: &str, partition: i32, message: &[u8]) -> Result<i64> {
        let (log, known) =
            (self.changelog(partition), self.changelog_ends.lock().get(&partition).copied());
        // Another worker may have written and trimmed since.
        let mut number = match known.filter(|_| self.candidate.get().is_none()) {
            Some(end) => end,
            None => log.numbers().await?.last().map_or(0, |last| last + 1),
        };
        while !log.create(number, message).await? {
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
        let log = &self.changelog(partition);
        let mut numbers = log.numbers().await?;
        numbers.retain(|number| (first..=last).contains(number));
        let read = |number| async move {
            Ok::<_, Error>(log.read(number).await?.map(|message| (number, message.into())))
        };
        let reads = futures::stream::iter(numbers).map(read).buffered(READS_AT_ONCE);
        Ok(reads.try_collect::<Vec<_>>().await?.into_iter().flatten().collect())
    }

    async fn trim(&self, _topic: &str, partition: i32, before: i64) -> Result<()> {
        self.changelog(partition).delete_below(before).await.map(drop)
    }
}

#[test]
fn positions_of_format_1_open_whole() {
    versioned::check_fixture("positions-1.json", "version", |line| {
        Ok(serde_json::to_vec(&Positions::decode("it", line)?)?)
    });
}
