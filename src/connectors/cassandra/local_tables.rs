//! The sink's tables in local mode and in the test driver. `bolt` passes each record here, and it goes
//! to the in-memory table of its topic, which `local` implements. A table is made on first use.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::Serialize;

use super::local::LocalTable;
use super::row::{Mapping, view};
use super::settings::Settings;
use super::table::TableName;
use crate::api::Context;
use crate::base::{Error, Result};
use crate::connectors::changes::no_row_error;
use crate::tuple::{Message, Record, Tuple};

/// The in-memory tables that one sink has used, by `TopicTables::key_of`.
pub(super) struct LocalTables {
    context: Context,
    tables: Mutex<BTreeMap<String, Arc<MappedTable>>>,
}

struct MappedTable {
    name: TableName,
    /// Without a schema file there is no mapping, and rows are not checked.
    mapping: Option<Mapping>,
    rows: Arc<LocalTable>,
}

impl LocalTables {
    pub fn open(settings: &Settings, context: &Context) -> Result<Self> {
        let tables = Self { context: context.clone(), tables: Mutex::default() };
        for key in settings.tables.known_keys() {
            tables.of_topic(&key, settings)?;
        }
        Ok(tables)
    }

    fn of_topic(&self, topic: &str, settings: &Settings) -> Result<Arc<MappedTable>> {
        let key = settings.tables.key_of(topic);
        let mut tables = self.tables.lock();
        if let Some(known) = tables.get(key) {
            return Ok(known.clone());
        }
        let name = settings.table_of(topic)?;
        let mapping = match settings.schema_of(topic) {
            Some(schema) => {
                Some(Mapping::new(name.clone(), schema.table(&name)?, settings, &self.context)?)
            }
            None => {
                self.context
                    .warn(format!("rows for {name} are not checked; set `schema` to a CQL file"));
                None
            }
        };
        let backends = self.context.local_backends();
        let backends = backends.ok_or_else(|| Error::fatal("this is not local mode"))?;
        let rows = backends.get_or_default(&name.to_string());
        let table = Arc::new(MappedTable { name, mapping, rows });
        tables.insert(key.to_owned(), table.clone());
        Ok(table)
    }

    pub fn write<T: Serialize + Record>(
        &self,
        tuple: Tuple<'_, T>,
        settings: &Settings,
    ) -> Result<()> {
        let table = self.of_topic(tuple.topic(), settings)?;
        if settings.changes.is_truncate(tuple) {
            if settings.changes.empties_table(tuple.topic(), &settings.tables)? {
                table.rows.truncate();
            }
            return Ok(());
        }
        let mut scratch = Vec::new();
        let record = view(tuple.record(), &mut scratch)?;
        let Some(mapping) = &table.mapping else {
            if tuple.message().is_tombstone() && settings.changes.change_of(tuple).is_some() {
                return Ok(());
            }
            return table.rows.write_unchecked(record.text.as_bytes());
        };
        let row = mapping.row(tuple, record)?;
        let change = settings.changes.change_of(tuple).filter(|_| !row.is_delete);
        if change.is_some_and(|change| mapping.lacks_values(change))
            && table.rows.lacks_row(&mapping.table, &row)
        {
            return Err(no_row_error());
        }
        match row.is_delete {
            true => table.rows.delete(&mapping.table, &row, tuple.element()),
            false => table.rows.write(&mapping.table, &row, tuple.element()),
        }
    }

    pub fn delete(&self, tombstone: Tuple<'_, Message>, settings: &Settings) -> Result<()> {
        let table = self.of_topic(tombstone.topic(), settings)?;
        let Some(mapping) = &table.mapping else { return Ok(()) };
        table.rows.delete(&mapping.table, &mapping.key(tombstone)?, None)
    }

    /// Writes each table to local mode's output folder, if there is one.
    pub fn save(&self) -> Result<()> {
        let Some(out) = self.context.local_dir() else { return Ok(()) };
        self.tables.lock().values().try_for_each(|table| table.rows.save(out, &table.name))
    }
}
