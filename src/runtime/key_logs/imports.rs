//! The migration of dedup's keys from format 1, where they were in each partition's changelog.
//!
//! A checkpoint that has a chain and no key mark is of that format. Its keys are copied into the key
//! log before the first claim, and the next commit has a mark.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::FutureExt;
use xxhash_rust::xxh3::xxh3_64;

use crate::component::Result;
use crate::dedup::entry::{Source, Writer};
use crate::dedup::log::Import;
use crate::ledger::{Layout, Ledger, Stores};
use crate::runtime::lane::LaneStart;
use crate::runtime::{Engine, committed_position};
use crate::state::changelog::PartitionLog;
use crate::topology::dedup::DedupSpec;
use crate::topology::{DedupScope, SpoutId};
use crate::tracking::{NodeId, Position};

pub(super) struct Imports {
    engine: Arc<Engine>,
    stores: Option<Stores>,
    /// By topic, its partitions that had checkpoints of format 1 when this worker first looked.
    found: futures::lock::Mutex<BTreeMap<String, Vec<LaneStart>>>,
}

impl Imports {
    pub fn new(engine: Arc<Engine>, stores: Option<Stores>) -> Self {
        Self { engine, stores, found: Default::default() }
    }

    /// What has to be in a dedup's first key log before this lane's claims are.
    pub async fn for_lane(
        &self,
        lane: &LaneStart,
        writer: Writer,
        dedup: (NodeId, &DedupSpec),
    ) -> Result<Vec<Import>> {
        if lane.position.checkpoint.keys.is_some() {
            return Ok(Vec::new());
        }
        let mut imports = Vec::from_iter(self.import(lane, writer, dedup));
        let is_live_or_joins =
            self.engine.options.replay.is_none() || self.engine.joins_live_keys();
        let mut others = Vec::new();
        if dedup.1.scope == DedupScope::Global && is_live_or_joins {
            for spout in Vec::from_iter(self.engine.topology.spouts_of(dedup.0)) {
                for topic in self.engine.topics_of(spout).await? {
                    others.extend(self.live_partitions(spout, topic).await?);
                }
            }
        } else if self.engine.joins_live_keys() {
            others = self.live_partitions(lane.spout, lane.log.topic.to_string()).await?;
            others.retain(|live| live.log.partition == lane.log.partition);
        }
        imports.extend(others.iter().filter_map(|live| self.import(live, Writer::Live, dedup)));
        Ok(imports)
    }

    fn import(
        &self,
        LaneStart { topic_id, log, position, .. }: &LaneStart,
        writer: Writer,
        (dedup, spec): (NodeId, &DedupSpec),
    ) -> Option<Import> {
        let chain = position.checkpoint.changelog?;
        let source = Source::new(&log.topic, topic_id, log.partition);
        let token = xxh3_64(serde_json::json!([source, writer, chain]).to_string().as_bytes());
        let name = self.engine.topology.nodes[dedup].name.clone();
        let definition = spec.definition;
        let log = log.clone();
        let position = *position;
        let keys = async move {
            let mut keys = Vec::new();
            // A broken chain stops its own partition, and no other.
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

    /// The partitions of a live topic that have checkpoints of format 1.
    async fn live_partitions(&self, spout: SpoutId, topic: String) -> Result<Vec<LaneStart>> {
        let mut found = self.found.lock().await;
        if let Some(partitions) = found.get(&topic) {
            return Ok(partitions.clone());
        }
        let (topic_id, positions) = self.live_positions(spout, &topic).await?;
        let is_old = |(_, position): &(i32, Position)| {
            position.checkpoint.changelog.is_some() && position.checkpoint.keys.is_none()
        };
        let start = |(partition, position): (i32, Position)| LaneStart {
            committed_offset: position.offset,
            end: position.offset,
            spout,
            topic_id: topic_id.as_str().into(),
            log: PartitionLog {
                scheduler: self.engine.scheduler.clone(),
                changelog: self.engine.key_servers(spout).1.clone(),
                topic: topic.as_str().into(),
                partition,
                part_size: self.engine.options.tuning.changelog_part,
            },
            position,
        };
        let partitions = Vec::from_iter(positions.into_iter().filter(is_old).map(start));
        found.insert(topic, partitions.clone());
        Ok(partitions)
    }

    /// A topic's id, and its positions in the ledger or, where that has none, in the group.
    async fn live_positions(
        &self,
        spout: SpoutId,
        topic: &str,
    ) -> Result<(String, BTreeMap<i32, Position>)> {
        let Engine { topology, scheduler, options, .. } = &*self.engine;
        if let Some(stores) = self.stores.clone().filter(|_| topology.ledger_url().is_some()) {
            let layout = Layout::new(&topology.name, topic);
            let segment = options.tuning.ledger_segment;
            let ledger = Ledger::open(scheduler.clone(), stores, layout, segment).await?;
            if let Some(topic_id) = ledger.standing().topic_id.clone() {
                return Ok((topic_id, ledger.standing().positions.clone()));
            }
        }
        let (source, _) = self.engine.key_servers(spout);
        let Some(info) = source.describe(topic).await? else { return Ok(Default::default()) };
        let mut positions = BTreeMap::new();
        for (partition, stored) in (0..).zip(source.committed(topic, info.partitions).await?) {
            if let Some(stored) = stored {
                positions.insert(partition, committed_position(&stored, &topology.name)?);
            }
        }
        Ok((info.id, positions))
    }
}
