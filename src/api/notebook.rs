use std::collections::BTreeSet;
use std::sync::Arc;

use crate::base::Result;
use crate::stores::Store;

/// Numbered notes that a spout keeps under `worker.storage`, such as what its offsets stand for.
/// [`Context::notebook`](crate::Context::notebook) gives it.
#[derive(Clone)]
pub struct Notebook {
    pub(crate) store: Arc<dyn Store>,
    pub(crate) folder: String,
}

impl Notebook {
    pub(crate) fn path(&self, number: i64) -> String {
        format!("{}/{number:020}", self.folder)
    }

    /// Those of all its notes.
    pub async fn numbers(&self) -> Result<BTreeSet<i64>> {
        Ok(self
            .store
            .list(&self.folder)
            .await?
            .iter()
            .filter_map(|name| name.parse().ok())
            .collect())
    }

    /// A note, if it is there.
    pub async fn read(&self, number: i64) -> Result<Option<Vec<u8>>> {
        Ok(self.store.read(&self.path(number)).await?.map(Vec::from))
    }

    /// Stores a note, whole and durable, unless its number is taken. Says whether it was free. After
    /// an error it may be there or not.
    pub async fn create(&self, number: i64, note: impl Into<Vec<u8>>) -> Result<bool> {
        self.store.create(&self.path(number), note.into().into()).await
    }

    /// Deletes the notes with lower numbers, and gives the numbers of the rest.
    pub async fn delete_below(&self, end: i64) -> Result<BTreeSet<i64>> {
        let mut numbers = self.numbers().await?;
        let rest = numbers.split_off(&end);
        for number in numbers {
            self.store.delete(&self.path(number)).await?;
        }
        Ok(rest)
    }
}
