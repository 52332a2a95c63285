//! Migrates dedup's keys from format 1, that of the first release, which stored them in each
//! partition's changelog.
//!
//! A checkpoint is of that format if it has a changelog chain but no key mark (the field that names
//! its dedup session). `KeyLogs::sessions` asks here for the keys to import. They are copied into the
//! key log before the first claim, and the partition's next commit has a mark. An import's token is
//! derived from what it copies, so a key log takes each import once, however many workers ask for it.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::FutureExt;
use xxhash_rust::xxh3::xxh3_64;

use super::positions::TopicPositions;
use crate::base::Result;
use crate::dedup::entry::{SessionWriter, SourcePartition};
use crate::dedup::log::Import;
use crate::engine::Engine;
use crate::engine::partition::PartitionStart;
use crate::state::changelog::PartitionChangelog;
use crate::topology::dedup::DedupSpec;
use crate::topology::{DedupScope, SpoutId};
use crate::tracking::{NodeId, Position};

/// Finds the changelogs whose keys must be imported.
pub(super) struct Imports {
    engine: Arc<Engine>,
    /// For each topic, the partitions that had no key mark when this worker first looked.
    found: futures::lock::Mutex<BTreeMap<String, Vec<UnmarkedPartition>>>,
}

/// A partition whose checkpoint has no key mark, so that its changelog may hold keys.
#[derive(Clone)]
struct UnmarkedPartition {
    topic_id: Arc<str>,
    log: PartitionChangelog,
    position: Position,
}

impl Imports {
    pub fn new(engine: Arc<Engine>) -> Self {
        Self { engine, found: Default::default() }
    }

    /// Returns the imports that must be in a dedup's first key log before this partition's claims.
    ///
    /// The imports cover the partition's own changelog. A global dedup also needs the keys of all
    /// other partitions, and a replay of dead letters needs the keys of the live partition.
    pub async fn for_partition(
        &self,
        start: &PartitionStart,
        writer: SessionWriter,
        dedup: (NodeId, &DedupSpec),
    ) -> Result<Vec<Import>> {
        if start.position.checkpoint.keys.is_some() {
            return Ok(Vec::new());
        }
        let own = UnmarkedPartition {
            topic_id: start.topic_id.clone(),
            log: start.log.clone(),
            position: start.position,
        };
        let mut imports = Vec::from_iter(self.import(own, writer, dedup));

        let is_live_or_joins =
            self.engine.options.replay.is_none() || self.engine.joins_live_keys();
        let mut others = Vec::new();
        if dedup.1.scope == DedupScope::Global && is_live_or_joins {
            for spout in Vec::from_iter(self.engine.topology.spouts_of(dedup.0)) {
                for topic in self.engine.topics_reaching(dedup.0, spout).await? {
                    others.extend(self.live_partitions(spout, topic).await?);
                }
            }
        } else if self.engine.joins_live_keys() {
            others = self.live_partitions(start.spout, start.log.topic.to_string()).await?;
            others.retain(|live| live.log.partition == start.log.partition);
        }

        imports.extend(
            others.into_iter().filter_map(|live| self.import(live, SessionWriter::Live, dedup)),
        );
        Ok(imports)
    }

    /// Prepares the import of one partition's keys. Returns `None` if the partition has no
    /// changelog.
    fn import(
        &self,
        UnmarkedPartition { topic_id, log, position }: UnmarkedPartition,
        writer: SessionWriter,
        (dedup, spec): (NodeId, &DedupSpec),
    ) -> Option<Import> {
        let chain = position.checkpoint.changelog?;
        let source = SourcePartition::new(&log.topic, &topic_id, log.partition);
        let token = xxh3_64(serde_json::json!([source, writer, chain]).to_string().as_bytes());
        let name = self.engine.topology.nodes[dedup].name.clone();
        let definition = spec.definition;
        let keys = async move {
            let mut keys = Vec::new();
            // A broken chain imports nothing here. It stops its own partition, and must not stop
            // others.
            let chain = log.find(position).await?.unwrap_or_default();
            log.load(chain, |bolt, changes| {
                if bolt == &*name {
                    keys.extend(
                        definition.adopt(changes).map_err(|e| e.context(format!("`{name}`")))?,
                    );
                }
                Ok(())
            })
            .await?;
            Ok(keys)
        };
        Some(Import { token, source, keys: keys.boxed() })
    }

    /// Returns the partitions of a topic whose live checkpoints have no key mark.
    async fn live_partitions(
        &self,
        spout: SpoutId,
        topic: String,
    ) -> Result<Vec<UnmarkedPartition>> {
        let mut found = self.found.lock().await;
        if let Some(partitions) = found.get(&topic) {
            return Ok(partitions.clone());
        }
        let TopicPositions { topic_id, by_partition } = self.live_positions(spout, &topic).await?;
        let topic_id: Arc<str> = topic_id.unwrap_or_default().into();
        let unmarked = by_partition.into_iter().filter(|(_, at)| at.checkpoint.keys.is_none());
        let partitions = Vec::from_iter(unmarked.map(|(partition, position)| UnmarkedPartition {
            topic_id: topic_id.clone(),
            log: PartitionChangelog {
                scheduler: self.engine.scheduler.clone(),
                changelog: self.engine.key_servers(spout).1.clone(),
                topic: topic.as_str().into(),
                partition,
                part_size: self.engine.options.tuning.changelog_part,
            },
            position,
        }));
        found.insert(topic, partitions.clone());
        Ok(partitions)
    }

    /// Returns a topic's positions from the two-phase sink's commit log, or from the consumer group
    /// if there is no such log.
    async fn live_positions(&self, spout: SpoutId, topic: &str) -> Result<TopicPositions> {
        let engine = &*self.engine;
        if let Some(sink) = &engine.two_phase_sink
            && let Some(log) = sink.read_live_log(topic).await?
            && log.topic().is_some()
        {
            return Ok(TopicPositions::in_commit_log(&*log));
        }
        TopicPositions::in_group(engine, &**engine.key_servers(spout).0, topic).await
    }
}
