//! Stores the type mapping and the columns of each table that a sink writes to, so that all workers
//! and later runs agree on them. A table's folder is the part of the sink's `path` that is the same
//! for all records of a topic. For `{topic}/dt={time:%F}`, that is each topic's folder. The writer
//! loads and saves through `RowFiles`.
//!
//! Each change is a new numbered file under `_columns`, which is created only if its number is free.
//! So if two workers give a new column different types, one of them finds out before it commits.
//! Columns are recorded only for Parquet files with portable types. For other tables, only the type
//! mapping is stored. Any table that takes JSON without a schema also stores which columns each field
//! of the JSON has.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow_schema::Fields;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::columns::{TypeMapping, columns};
use super::inferred::{InferredColumns, Sample};
use super::names::{ColumnNames, partition_columns};
use crate::base::{Error, Result, versioned};
use crate::lake::encoders::format::PastFiles;
use crate::lake::sink::folders::escape;
use crate::records::avro::{AvroResult, Schema};
use crate::stores::{OpenStore, Store};

const VERSION: u32 = 1;
/// The version of a file that has inferred columns.
const INFERRED_VERSION: u32 = 2;
const FOLDER: &str = "_columns";

/// The content of a file under `_columns`. Each file repeats all columns of the files before it.
#[derive(Clone, Serialize, Deserialize)]
struct ColumnsFile {
    version: u32,
    /// The mapping for sinks that do not have the setting `types`.
    types: TypeMapping,
    columns: ColumnNames,
    #[serde(default, skip_serializing_if = "InferredColumns::is_empty")]
    inferred: InferredColumns,
}

/// This worker's view of the table that one topic's files belong to.
struct TopicColumns {
    types: TypeMapping,
    columns: ColumnNames,
    /// How many of `columns` are already saved under `_columns`.
    saved_columns: usize,
    inferred: Arc<InferredColumns>,
    /// The state of `inferred` that is known to be saved.
    saved_inferred: Arc<InferredColumns>,
}

impl ColumnsFile {
    fn new(types: TypeMapping) -> Self {
        let columns = ColumnNames::default();
        Self { version: VERSION, types, columns, inferred: InferredColumns::default() }
    }
}

impl From<ColumnsFile> for TopicColumns {
    fn from(stored: ColumnsFile) -> Self {
        let inferred = Arc::new(stored.inferred);
        Self {
            types: stored.types,
            saved_columns: stored.columns.len(),
            columns: stored.columns,
            saved_inferred: inferred.clone(),
            inferred,
        }
    }
}

/// The columns of one sink's tables.
pub(crate) struct ColumnRegistry {
    /// The sink's own URL and path. A replay writes elsewhere, and still gives its files the live columns.
    url: String,
    path: String,
    /// The sink's `types` setting.
    chosen_types: Option<TypeMapping>,
    by_topic: Mutex<BTreeMap<String, TopicColumns>>,
}

/// Where a table is, below its sink's URL.
struct TableLocation<'a> {
    /// Empty, or ending in a slash.
    folder: String,
    /// The fixed start of the table's names in `folder`, such as `dt=`.
    prefix: String,
    extension: &'a str,
}

impl ColumnRegistry {
    pub fn new(url: &str, path: &str, chosen_types: Option<TypeMapping>) -> Self {
        Self {
            url: url.to_owned(),
            path: path.to_owned(),
            chosen_types,
            by_topic: Mutex::default(),
        }
    }

    /// Returns the type mapping for a topic's files: the sink's setting, or else the table's.
    pub fn types(&self, topic: &str) -> TypeMapping {
        self.chosen_types
            .or(self.by_topic.lock().get(topic).map(|table| table.types))
            .unwrap_or(TypeMapping::Portable)
    }

    /// Returns the columns of a Parquet file with rows of `schema`. With portable types, the columns
    /// get the table's names, and new ones are added to the table, to be saved before the commit.
    pub fn columns(&self, topic: &str, schema: &Schema) -> AvroResult<Fields> {
        let types = self.types(topic);
        let fields = columns(schema, types)?;
        if types != TypeMapping::Portable {
            return Ok(fields);
        }
        let mut by_topic = self.by_topic.lock();
        let table =
            by_topic.entry(topic.to_owned()).or_insert_with(|| ColumnsFile::new(types).into());
        Ok(table.columns.assign(&fields, &partition_columns(&self.path)))
    }

    /// Returns the inferred columns of the topic's table, after adding those that `sample` needs. The
    /// new ones are saved before the commit.
    pub fn infer(&self, topic: &str, sample: &Sample) -> Arc<InferredColumns> {
        let types = self.types(topic);
        let mut by_topic = self.by_topic.lock();
        let table =
            by_topic.entry(topic.to_owned()).or_insert_with(|| ColumnsFile::new(types).into());
        let reserved = partition_columns(&self.path);
        Arc::make_mut(&mut table.inferred).grow(sample, &table.columns, &reserved);
        table.inferred.clone()
    }

    /// Returns what [`infer`](Self::infer) would, and leaves the table as it is.
    pub fn preview(&self, topic: &str, sample: &Sample) -> InferredColumns {
        let (mut inferred, names) = match self.by_topic.lock().get(topic) {
            Some(table) => ((*table.inferred).clone(), table.columns.clone()),
            None => Default::default(),
        };
        inferred.grow(sample, &names, &partition_columns(&self.path));
        inferred
    }

    /// Returns the names and types that the topic's Parquet files have had.
    pub fn names(&self, topic: &str) -> ColumnNames {
        self.by_topic.lock().get(topic).map(|table| table.columns.clone()).unwrap_or_default()
    }

    /// Whether the files of two topics belong to one table.
    pub fn is_same_table(&self, one: &str, other: &str) -> bool {
        self.location(one, "").folder == self.location(other, "").folder
    }

    /// Finds a topic's table from the part of the sink's `path` that does not vary with the record.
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

    /// Reads the newest `_columns` file of the topic's table, and creates the first if there is none.
    /// A table that has data files but no `_columns` file was written with declared types, and keeps them.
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
                || ledger.has(&self.url, &|name| location.contains_file(name)).await?;
            let types = if has_files {
                TypeMapping::Declared
            } else {
                self.chosen_types.unwrap_or(TypeMapping::Portable)
            };
            // Whichever worker creates the file, the next round reads it.
            location.create(&*store, 1, &ColumnsFile::new(types)).await?;
        };
        self.by_topic.lock().insert(topic.to_owned(), stored.into());
        Ok(())
    }

    /// Like [`load`](Self::load), but creates no file.
    pub async fn peek(&self, topic: &str, extension: &str, open: &OpenStore) -> Result<()> {
        let store = open(&self.url)?;
        if let Some((_, stored)) = self.location(topic, extension).read_newest(&*store).await? {
            self.by_topic.lock().insert(topic.to_owned(), stored.into());
        }
        Ok(())
    }

    /// Merges this worker's new columns into the newest `_columns` file, and stores the result under
    /// the next number. Tries again if another worker takes that number first.
    pub async fn save(&self, topic: &str, extension: &str, open: &OpenStore) -> Result<()> {
        let unsaved = |table: &TopicColumns| {
            let has_grown =
                table.columns.len() > table.saved_columns || table.inferred != table.saved_inferred;
            has_grown.then(|| (table.columns.clone(), table.inferred.clone()))
        };
        let Some((local, local_inferred)) = self.by_topic.lock().get(topic).and_then(unsaved)
        else {
            return Ok(());
        };
        let store = open(&self.url)?;
        let location = self.location(topic, extension);
        let saved = loop {
            let deleted = || Error::unavailable(format!("`{FOLDER}` was deleted"));
            let (number, mut stored) = location.read_newest(&*store).await?.ok_or_else(deleted)?;
            let count_before = stored.columns.len();
            let type_conflict = |column| {
                Error::unavailable(format!(
                    "another worker has just given the column `{column}` another type"
                ))
            };
            stored.columns.add(&local).map_err(type_conflict)?;
            let inferred = stored.inferred.merged(&local_inferred).map_err(type_conflict)?;
            let is_unchanged = stored.columns.len() == count_before && inferred == stored.inferred;
            stored.inferred = inferred;
            if !stored.inferred.is_empty() {
                stored.version = INFERRED_VERSION;
            }
            if is_unchanged || location.create(&*store, number + 1, &stored).await? {
                break stored.inferred;
            }
        };
        if let Some(table) = self.by_topic.lock().get_mut(topic) {
            table.saved_columns = local.len();
            // Later files get the other workers' columns too. If this worker has meanwhile added one
            // that conflicts with those, the next save fails.
            if let Ok(inferred) = saved.merged(&table.inferred) {
                table.inferred = inferred.into();
            }
            table.saved_inferred = saved.into();
        }
        Ok(())
    }
}

impl TableLocation<'_> {
    /// Returns the path of the `_columns` file with this number.
    fn file(&self, number: u64) -> String {
        format!("{FOLDER}/{}{}-{number:010}.json", self.folder, self.extension)
    }

    /// Returns the highest number and its file.
    async fn read_newest(&self, store: &dyn Store) -> Result<Option<(u64, ColumnsFile)>> {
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
        let Some(json) = store.read(&path).await? else { return Ok(None) };
        Ok(Some((newest, decode(&json, &path)?)))
    }

    /// Stores a `_columns` file if its number is free, and returns whether it was.
    async fn create(&self, store: &dyn Store, number: u64, stored: &ColumnsFile) -> Result<bool> {
        store.create(&self.file(number), serde_json::to_vec(stored)?.into()).await
    }

    /// Returns whether the data file at `path` belongs to the table.
    fn contains_file(&self, path: &str) -> bool {
        let is_inside =
            path.strip_prefix(&self.folder).is_some_and(|rest| rest.starts_with(&self.prefix));
        is_inside && path.rsplit_once('.').is_some_and(|(_, extension)| extension == self.extension)
    }

    /// Returns whether the store has any data file of the table.
    async fn has_file_in(&self, store: &dyn Store) -> Result<bool> {
        let mut folders = vec![self.folder.clone()];
        while let Some(folder) = folders.pop() {
            for entry in store.entries(folder.trim_end_matches('/')).await? {
                let path = format!("{folder}{}", entry.name);
                let is_inside = !entry.name.starts_with(['_', '.'])
                    && path[self.folder.len()..].starts_with(&self.prefix);
                match entry.size {
                    Some(_) if is_inside && self.contains_file(&path) => return Ok(true),
                    None if is_inside => folders.push(path + "/"),
                    _ => {}
                }
            }
        }
        Ok(false)
    }
}

fn decode(json: &[u8], path: &str) -> Result<ColumnsFile> {
    versioned::decode(json, "version", INFERRED_VERSION)
        .map_err(|why| why.explain(path, "Restore it"))
}

#[test]
fn a_columns_file_of_each_format_is_read_without_loss() {
    for fixture in ["columns-1.json", "columns-2.json"] {
        versioned::check_fixture(fixture, "version", |line| {
            Ok(serde_json::to_vec(&decode(line, "it")?)?)
        });
    }
}

#[cfg(test)]
mod tests {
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
    async fn if_two_workers_give_a_new_column_different_types_the_second_must_write_again() {
        let folder = tempfile::tempdir().unwrap();
        let store = Arc::new(Disk::new(folder.path().to_owned()));
        let open: OpenStore = Arc::new(move |_| Ok(store.clone()));
        let column = |worker: &ColumnRegistry, name: &str, kind: &str| {
            let text = format!(
                r#"{{"type":"record","name":"R","fields":[{{"name":"{name}","type":"{kind}"}}]}}"#
            );
            worker.columns("t", &Schema::parse(&text).unwrap()).unwrap()[0].name().clone()
        };
        let [first, second] =
            [(); 2].map(|()| ColumnRegistry::new("", "{topic}/dt={time:%F}", None));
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
