//! Has the Parquet and Avro sinks of a topic load and save the columns of their tables.

use async_trait::async_trait;

use crate::base::Result;
use crate::lake::encoders::format::{FileFormat, PastFiles};
use crate::lake::encoders::rows::RowFiles;
use crate::lake::ledger::{History, LedgerLayout};
use crate::stores::OpenStore;
use crate::topology::{SpoutId, Topology};

pub(crate) struct TopicTables<'a> {
    pub topology: &'a Topology,
    pub open: &'a OpenStore,
    pub spout: SpoutId,
    pub topic: &'a str,
}

impl TopicTables<'_> {
    fn formats(&self) -> Vec<&RowFiles> {
        let topology = self.topology;
        let is_repartition = topology.repartition_into(self.spout).is_some();
        let takes_topic = |node| {
            topology.is_downstream(node, topology.spouts[self.spout].0)
                && (is_repartition || topology.nodes[node].takes_topic(self.topic))
        };
        let sinks = topology.file_sinks().filter(|&(node, _)| takes_topic(node));
        sinks
            .filter_map(|(_, spec)| {
                if let FileFormat::Rows(format) = &spec.format { Some(&**format) } else { None }
            })
            .collect()
    }

    pub async fn load(&self) -> Result<()> {
        for format in self.formats() {
            format.load_columns(self.topic, self.open, self).await?;
        }
        Ok(())
    }

    pub async fn save(&self) -> Result<()> {
        for format in self.formats() {
            format.save_columns(self.topic, self.open).await?;
        }
        Ok(())
    }
}

#[async_trait]
impl PastFiles for TopicTables<'_> {
    async fn has(
        &self,
        url: &str,
        is_wanted: &(dyn for<'n> Fn(&'n str) -> bool + Sync),
    ) -> Result<bool> {
        let Some(home) = self.topology.ledger_url() else { return Ok(false) };
        let mut history =
            History::new((self.open)(home)?, LedgerLayout::new(&self.topology.name, self.topic));
        while let Some(page) = history.next().await? {
            let mut files = page.entry.files().iter();
            if files.any(|file| file.url.as_deref().unwrap_or(home) == url && is_wanted(&file.name))
            {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
