//! What a sink stores about each table that it writes to: its kind of types, and its columns. A table is the
//! folder above the first one whose name varies with the record.
//!
//! Each change is a new numbered file under `_columns`, which is created only if its number is free. So
//! of two workers that give a new column different types, one learns that it has lost before it commits.

use std::collections::BTreeMap;

use arrow_schema::Fields;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::columns::{Types, columns};
use super::names::{ColumnNames, partition_columns};
use crate::base::{Error, Result, versioned};
use crate::lake::encoders::format::PastFiles;
use crate::lake::sink::folders::escape;
use crate::records::avro::{AvroResult, Schema};
use crate::stores::{OpenStore, Store};

const VERSION: u32 = 1;
const FOLDER: &str = "_columns";

#[derive(Clone, Serialize, Deserialize)]
struct Stored {
    version: u32,
    /// What a sink without the setting `types` writes.
    types: Types,
    columns: ColumnNames,
}

/// A table as the files of one topic see it.
struct Table {
    types: Types,
    columns: ColumnNames,
    /// How many of `columns` are already saved under `_columns`.
    saved_columns: usize,
}

pub(crate) struct Tables {
    /// The sink's own URL and path. A replay writes elsewhere, and still gives its files the live columns.
    url: String,
    path: String,
    chosen_types: Option<Types>,
    by_topic: Mutex<BTreeMap<String, Table>>,
}

/// Where a table is, below its sink's URL.
struct TableLocation<'a> {
    /// Empty, or ending in a slash.
    folder: String,
    /// How the names in that folder begin.
    prefix: String,
    extension: &'a str,
}

impl Tables {
    pub fn new(url: &str, path: &str, chosen_types: Option<Types>) -> Self {
        Self {
            url: url.to_owned(),
            path: path.to_owned(),
            chosen_types,
            by_topic: Mutex::default(),
        }
    }

    pub fn types(&self, topic: &str) -> Types {
        self.chosen_types
            .or(self.by_topic.lock().get(topic).map(|table| table.types))
            .unwrap_or(Types::Portable)
    }

    /// The columns of a Parquet file with rows of `schema`.
    pub fn columns(&self, topic: &str, schema: &Schema) -> AvroResult<Fields> {
        let types = self.types(topic);
        let fields = columns(schema, types)?;
        if types != Types::Portable {
            return Ok(fields);
        }
        let mut by_topic = self.by_topic.lock();
        let table = by_topic.entry(topic.to_owned()).or_insert(Table {
            types,
            columns: ColumnNames::default(),
            saved_columns: 0,
        });
        Ok(table.columns.assign(&fields, &partition_columns(&self.path)))
    }

    fn location<'a>(&self, topic: &str, extension: &'a str) -> TableLocation<'a> {
        let mut fixed = String::new();
        for (index, part) in self.path.split("{topic}").enumerate() {
            if index > 0 {
                escape(topic, fixed.is_empty() || fixed.ends_with('/'), &mut fixed);
            }
            fixed.push_str(part);
        }
        let fixed =
            fixed.split_once('{').map_or(format!("{fixed}/"), |(before, _)| before.to_owned());
        let fixed = fixed.trim_start_matches('/');
        let (folder, prefix) = fixed.split_at(fixed.rfind('/').map_or(0, |slash| slash + 1));
        TableLocation { folder: folder.to_owned(), prefix: prefix.to_owned(), extension }
    }

    pub async fn load(
        &self,
        topic: &str,
        extension: &str,
        open: &OpenStore,
        ledger: &dyn PastFiles,
    ) -> Result<()> {
        let store = open(&self.url)?;
        let location = self.location(topic, extension);
        let stored = loop {
            if let Some((_, stored)) = location.read_newest(&*store).await? {
                break stored;
            }
            let has_files = location.has_file_in(&*store).await?
                || ledger.has(&self.url, &|name| location.holds(name)).await?;
            let types = if has_files {
                Types::Declared
            } else {
                self.chosen_types.unwrap_or(Types::Portable)
            };
            location
                .create(
                    &*store,
                    1,
                    &Stored { version: VERSION, types, columns: ColumnNames::default() },
                )
                .await?;
        };
        let table = Table {
            types: stored.types,
            saved_columns: stored.columns.len(),
            columns: stored.columns,
        };
        self.by_topic.lock().insert(topic.to_owned(), table);
        Ok(())
    }

    pub async fn save(&self, topic: &str, extension: &str, open: &OpenStore) -> Result<()> {
        let unsaved = |table: &Table| {
            (table.columns.len() > table.saved_columns).then(|| table.columns.clone())
        };
        let Some(own) = self.by_topic.lock().get(topic).and_then(unsaved) else { return Ok(()) };
        let store = open(&self.url)?;
        let location = self.location(topic, extension);
        loop {
            let deleted = || Error::unavailable(format!("`{FOLDER}` was deleted"));
            let (number, mut stored) = location.read_newest(&*store).await?.ok_or_else(deleted)?;
            let known = stored.columns.len();
            let taken = |column| {
                Error::unavailable(format!(
                    "another worker has just given the column `{column}` another type"
                ))
            };
            stored.columns.add(&own).map_err(taken)?;
            if stored.columns.len() == known
                || location.create(&*store, number + 1, &stored).await?
            {
                break;
            }
        }
        self.by_topic
            .lock()
            .entry(topic.to_owned())
            .and_modify(|table| table.saved_columns = own.len());
        Ok(())
    }
}

impl TableLocation<'_> {
    fn file(&self, number: u64) -> String {
        format!("{FOLDER}/{}{}-{number:010}.json", self.folder, self.extension)
    }

    async fn read_newest(&self, store: &dyn Store) -> Result<Option<(u64, Stored)>> {
        let number = |name: &String| {
            name.strip_prefix(self.extension)?
                .strip_prefix('-')?
                .strip_suffix(".json")?
                .parse::<u64>()
                .ok()
        };
        let names = store.list(format!("{FOLDER}/{}", self.folder).trim_end_matches('/')).await?;
        let Some(newest) = names.iter().filter_map(number).max() else { return Ok(None) };
        let path = self.file(newest);
        store.read(&path).await?.map(|json| Ok((newest, decode(&json, &path)?))).transpose()
    }

    /// Says whether the number was free.
    async fn create(&self, store: &dyn Store, number: u64, stored: &Stored) -> Result<bool> {
        store.create(&self.file(number), serde_json::to_vec(stored)?.into()).await
    }

    /// Whether the file with this path is one of the table's.
    fn holds(&self, path: &str) -> bool {
        let is_inside =
            path.strip_prefix(&self.folder).is_some_and(|rest| rest.starts_with(&self.prefix));
        is_inside && path.rsplit_once('.').is_some_and(|(_, own)| own == self.extension)
    }

    async fn has_file_in(&self, store: &dyn Store) -> Result<bool> {
        let mut folders = vec![self.folder.clone()];
        while let Some(folder) = folders.pop() {
            for entry in store.entries(folder.trim_end_matches('/')).await? {
                let path = format!("{folder}{}", entry.name);
                let is_inside = !entry.name.starts_with(['_', '.'])
                    && path[self.folder.len()..].starts_with(&self.prefix);
                match entry.size {
                    Some(_) if is_inside && self.holds(&path) => return Ok(true),
                    None if is_inside => folders.push(path + "/"),
                    _ => {}
                }
            }
        }
        Ok(false)
    }
}

fn decode(json: &[u8], path: &str) -> Result<Stored> {
    versioned::decode(json, "version", VERSION).map_err(|why| why.explain(path, "Restore it"))
}

#[test]
fn columns_of_format_1_open_whole() {
    versioned::check_fixture("columns-1.json", "version", |line| {
        Ok(serde_json::to_vec(&decode(line, "it")?)?)
    });
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::stores::disk::Disk;

    struct NoFiles;

    #[async_trait::async_trait]
    impl PastFiles for NoFiles {
        async fn has(&self, _: &str, _: &(dyn for<'n> Fn(&'n str) -> bool + Sync)) -> Result<bool> {
            Ok(false)
        }
    }

    #[tokio::test]
    async fn of_two_workers_that_give_a_new_column_different_types_the_second_writes_again() {
        let folder = tempfile::tempdir().unwrap();
        let store = Arc::new(Disk::new(folder.path().to_owned()));
        let open: OpenStore = Arc::new(move |_| Ok(store.clone()));
        let column = |worker: &Tables, name: &str, kind: &str| {
            let text = format!(
                r#"{{"type":"record","name":"R","fields":[{{"name":"{name}","type":"{kind}"}}]}}"#
            );
            worker.columns("t", &Schema::parse(&text).unwrap()).unwrap()[0].name().clone()
        };
        let [first, second] = [(); 2].map(|()| Tables::new("", "{topic}/dt={time:%F}", None));
        for (worker, kind) in [(&first, "long"), (&second, "double")] {
            worker.load("t", "parquet", &open, &NoFiles).await.unwrap();
            assert_eq!(column(worker, "Amount", kind), "Amount");
        }
        first.save("t", "parquet", &open).await.unwrap();
        assert!(second.save("t", "parquet", &open).await.unwrap_err().is_unavailable());
        second.load("t", "parquet", &open, &NoFiles).await.unwrap();
        assert_eq!(
            [column(&second, "Amount", "double"), column(&second, "amount", "int")],
            ["Amount_double", "Amount"]
        );
        second.save("t", "parquet", &open).await.unwrap();
    }
}
