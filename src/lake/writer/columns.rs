//! Loads and saves the columns of the tables that a topic's Parquet and Avro sinks write.
//!
//! The lake's committer loads them when it opens the topic, and saves new ones before each commit, so
//! that a new column is stored before the first file that has it is committed. `RowFiles` keeps the
//! columns and does the storing. This module finds the topic's sinks, and tells them whether the ledger
//! lists earlier files of a table.

use async_trait::async_trait;

use super::LakeTopic;
use crate::base::Result;
use crate::lake::encoders::format::{FileFormat, PastFiles};
use crate::lake::encoders::rows::RowFiles;
use crate::lake::ledger::{FileRecord, History};

/// The tables that one topic is written to.
pub(super) struct TopicTables<'a>(pub &'a LakeTopic);

impl TopicTables<'_> {
    pub async fn load(&self) -> Result<()> {
        let LakeTopic { lake, name, .. } = self.0;
        for format in self.row_formats() {
            format.load_columns(name, &lake.stores.open, self).await?;
        }
        Ok(())
    }

    pub async fn save(&self) -> Result<()> {
        let LakeTopic { lake, name, .. } = self.0;
        for format in self.row_formats() {
            format.save_columns(name, &lake.stores.open).await?;
        }
        Ok(())
    }

    fn row_formats(&self) -> Vec<&RowFiles> {
        let LakeTopic { lake, name, spout, .. } = self.0;
        let mut formats = Vec::new();
        for sink in lake.file_sinks.sinks_of(*spout, name) {
            if let FileFormat::Rows(format) = &sink.spec.format {
                formats.push(&**format);
            }
        }
        formats
    }
}

#[async_trait]
impl PastFiles for TopicTables<'_> {
    /// Searches the whole history of the topic's live ledger, even if this worker runs a replay.
    async fn has(
        &self,
        url: &str,
        is_wanted: &(dyn for<'n> Fn(&'n str) -> bool + Sync),
    ) -> Result<bool> {
        let LakeTopic { lake, name, .. } = self.0;
        let Some(home) = lake.file_sinks.ledger_url.as_deref() else { return Ok(false) };
        let is_match =
            |file: &FileRecord| file.url.as_deref().unwrap_or(home) == url && is_wanted(&file.name);

        let mut history = History::new((lake.stores.open)(home)?, lake.live_layout(name));
        while let Some(page) = history.next().await? {
            if page.entry.files().iter().any(is_match) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
