//! Connects a worker's partitions to dedup's key logs.
//!
//! A **key log** is a partition of an internal topic, to which source partitions append hashes of
//! their records' keys. The log's order decides which copy of a record is kept. A **session** is one
//! partition task's use of a key log, from the checkpoint that the task has resumed from.
//!
//! [`crate::dedup`] has the protocol, and knows nothing of topologies or consumer groups. This module
//! supplies what it needs from them. When the coordinator starts a partition, [`KeyLogs`] chooses the
//! partition's key logs, starts one shared task for each log, and prepares the sessions. The
//! partition task then opens those sessions.
//!
//! - [`progress`]: how far partitions are committed, which decides when keys expire.
//! - [`staleness`]: checks that a session began from the latest checkpoint.
//! - [`imports`]: migrates keys from changelogs of format 1.
//! - [`positions`]: reads the committed positions of a whole topic.

mod imports;
mod positions;
mod progress;
mod staleness;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use parking_lot::Mutex;
use xxhash_rust::xxh3::xxh3_64;

use self::imports::Imports;
use self::progress::ProgressWatch;
use self::staleness::StalenessCheck;
use super::partition::PartitionStart;
use super::worker::supervised;
use super::{Engine, ReplayKeys};
use crate::base::Result;
use crate::base::scheduler::Task;
use crate::dedup::entry::{self, Session, SessionWriter};
use crate::dedup::log::{KeyLog, KeyLogSpec, SessionRequest};
use crate::spi::changelog::Changelog;
use crate::spi::source::Source;
use crate::topology::dedup::{DedupSpec, KeyLogId};
use crate::topology::{NodeKind, SpoutId};
use crate::tracking::{KeyMark, NodeId};

/// How long a session waits for a running session, if the two could be waiting for each other.
const RESOLUTION_TIMEOUT: Duration = Duration::from_secs(60);
/// The most bytes that one claim takes in a message.
const CLAIM_BYTES: usize = 32;

/// The key logs that this worker has used, each with its task.
pub(crate) struct KeyLogs {
    engine: Arc<Engine>,
    logs: Mutex<BTreeMap<KeyLogId, (KeyLog, Task<()>)>>,
    progress: Arc<ProgressWatch>,
    imports: Imports,
    staleness: StalenessCheck,
}

/// The dedup sessions that one partition task must open. All of them have the same token.
#[derive(Default)]
pub(crate) struct PartitionSessions {
    /// Identifies the sessions in the partition's checkpoints. `None` if there are no sessions.
    pub mark: Option<KeyMark>,
    /// For each dedup node, its key logs with the request to send to each.
    pub by_dedup: BTreeMap<NodeId, Vec<(KeyLog, SessionRequest)>>,
}

impl Engine {
    fn replay_keys(&self) -> Option<&ReplayKeys> {
        self.options.replay.as_ref().map(|job| &job.keys)
    }

    /// Whether this is a replay of dead letters, whose keys go into the logs of the live topology.
    pub(crate) fn joins_live_keys(&self) -> bool {
        matches!(self.replay_keys(), Some(ReplayKeys::Live(_)))
    }

    /// Returns the source whose records a spout's key logs cover, and the changelog that stores
    /// those logs. For a replay of dead letters, both are the live topology's.
    fn key_servers(&self, spout: SpoutId) -> (&Arc<dyn Source>, &Arc<dyn Changelog>) {
        match self.replay_keys() {
            Some(ReplayKeys::Live(live)) => (&live[spout].0, &live[spout].1),
            _ => (&self.connections[spout].source, &self.connections[spout].changelog),
        }
    }

    /// Returns the topics of a spout whose records can reach `node`.
    async fn topics_reaching(&self, node: NodeId, spout: SpoutId) -> Result<Vec<String>> {
        let mut topics = self.topics_of(spout).await?;
        topics.retain(|topic| !self.topology.nodes[node].is_skipped_by(topic));
        Ok(topics)
    }

    /// Returns the topics that a spout reads. Uses the topics that the connector lists, if any, so
    /// that a user's spout need not be opened.
    async fn topics_of(&self, spout: SpoutId) -> Result<Vec<String>> {
        match self.topology.spouts[spout].1.connector.topics() {
            [] => self.key_servers(spout).0.topics().await,
            listed => Ok(listed.to_vec()),
        }
    }
}

impl KeyLogs {
    pub fn new(engine: Arc<Engine>) -> Self {
        Self {
            logs: Mutex::default(),
            progress: Arc::new(ProgressWatch::new(engine.clone())),
            staleness: StalenessCheck::new(engine.clone()),
            imports: Imports::new(engine.clone()),
            engine,
        }
    }

    fn dedups_of(&self, spout: SpoutId, topic: &str) -> impl Iterator<Item = (NodeId, &DedupSpec)> {
        let needs_keys = !matches!(self.engine.replay_keys(), Some(ReplayKeys::Unused));
        self.engine.topology.dedups_of_topic(spout, topic).filter(move |_| needs_keys)
    }

    /// Creates the key logs of a source topic, or adds partitions to them if the topic has grown.
    pub async fn prepare(&self, spout: SpoutId, topic: &Arc<str>, partitions: i32) -> Result<()> {
        let topology = &self.engine.topology;
        for dedup in Vec::from_iter(self.dedups_of(spout, topic)) {
            let last = &topology.key_logs(dedup, spout, topic, partitions - 1)[0];
            let (_, changelog) =
                self.engine.key_servers(topology.key_log_host(dedup.0, last, spout));
            changelog.prepare(&last.changelog, last.partition + 1).await?;
        }
        Ok(())
    }

    /// Prepares a partition's sessions, and starts the tasks of their key logs.
    pub async fn sessions(&self, start: &PartitionStart) -> Result<PartitionSessions> {
        let topology = &self.engine.topology;
        let PartitionStart { spout, log, position, .. } = start;
        let logs_of = |dedup| (dedup, topology.key_logs(dedup, *spout, &log.topic, log.partition));
        let dedups = Vec::from_iter(self.dedups_of(*spout, &log.topic).map(logs_of));
        if dedups.is_empty() {
            return Ok(PartitionSessions::default());
        }

        let name = |id: &KeyLogId| {
            format!("{}:{};", id.changelog.topic_name(&topology.name), id.partition)
        };
        let names = String::from_iter(dedups.iter().flat_map(|(_, ids)| ids).map(name));
        let session = self.new_session(start);
        let mark =
            KeyMark { session: session.token, roots: 0, logs: xxh3_64(names.as_bytes()) as u32 };
        // A replay may wait for a live partition that is stuck, and an operator is waiting for the
        // replay, so it needs a timeout too.
        let needs_timeout = topology.claims_may_deadlock() || self.engine.joins_live_keys();

        let mut by_dedup = BTreeMap::<NodeId, Vec<_>>::new();
        for (dedup, ids) in dedups {
            let mut imports = self.imports.for_partition(start, session.writer, dedup).await?;
            for id in ids {
                let request = SessionRequest {
                    session,
                    expects_history: position.checkpoint.keys.is_some_and(|k| k.logs == mark.logs),
                    resolution_timeout: needs_timeout.then_some(RESOLUTION_TIMEOUT),
                    imports: std::mem::take(&mut imports),
                    check_checkpoint: self.staleness.for_partition(start),
                    error_if_lost: log
                        .lost_messages_error(&id.changelog.topic_name(&topology.name)),
                };
                by_dedup.entry(dedup.0).or_default().push((self.log(dedup, *spout, id), request));
            }
        }
        Ok(PartitionSessions { mark: Some(mark), by_dedup })
    }

    /// Creates a session with a new token, which resumes from the partition's checkpoint.
    fn new_session(
        &self,
        PartitionStart { topic_id, log, position, .. }: &PartitionStart,
    ) -> Session {
        let checkpoint = position.checkpoint;
        // A seek back leaves a checkpoint with no state, until the next commit.
        let is_empty = checkpoint.keys.is_none() && checkpoint.changelog.is_none();
        let replay = self.engine.options.replay.as_ref().filter(|_| self.engine.joins_live_keys());
        let settings = &self.engine.options.writer_info.settings;
        Session {
            token: xxh3_64(self.engine.scheduler.unique_id().as_bytes()),
            start_offset: 0,
            source: entry::SourcePartition::new(&log.topic, topic_id, log.partition),
            writer: replay.map_or(SessionWriter::Live, |job| {
                SessionWriter::Replay(xxh3_64(format!("{}/{}", job.name, job.id).as_bytes()))
            }),
            resumes: checkpoint.keys.map(|mark| (mark.session, mark.roots)),
            emptied_by_seek: Some(checkpoint.seeks).filter(|&seeks| seeks > 0 && is_empty),
            settings_hash: xxh3_64(format!("{settings}/{}", checkpoint.seeks).as_bytes()) as u32,
        }
    }

    /// Returns a handle to a key log, and starts the log's task if it is not running.
    fn log(&self, dedup: (NodeId, &DedupSpec), spout: SpoutId, id: KeyLogId) -> KeyLog {
        let mut logs = self.logs.lock();
        let (log, _) = logs.entry(id).or_insert_with_key(|id| {
            let (log, task) = KeyLog::new(self.spec(dedup, spout, id));
            (log, self.engine.scheduler.spawn(supervised(self.engine.clone(), task)))
        });
        log.clone()
    }

    fn spec(
        &self,
        (dedup, spec): (NodeId, &DedupSpec),
        spout: SpoutId,
        id: &KeyLogId,
    ) -> KeyLogSpec {
        let engine = self.engine.clone();
        let (_, changelog) = engine.key_servers(engine.topology.key_log_host(dedup, id, spout));
        let may_expire = engine.options.replay.is_none() && engine.options.tuning.keys_expire;
        KeyLogSpec {
            changelog: changelog.clone(),
            id: id.changelog.clone(),
            partition: id.partition,
            is_shared: id.own_partition().is_none(),
            topic_name: id.changelog.topic_name(&engine.topology.name),
            window_ms: spec.window_ms,
            max_keys: match &engine.topology.nodes[dedup].kind {
                NodeKind::Stateful(node) => node.max_keys,
                _ => None,
            },
            claims_per_message: engine.options.tuning.changelog_part / CLAIM_BYTES,
            find_progress: may_expire.then(|| self.progress.finder(dedup, spout, id)),
            local: engine.local_state.clone(),
            scheduler: engine.scheduler.clone(),
            count_evictions: Box::new(move |keys| {
                if keys > 0 && engine.progress.note_evictions(keys) {
                    tracing::warn!(
                        "`{}` has evicted keys within their window, so their copies will pass. \
                         Raise or remove `max_keys`",
                        engine.name(dedup)
                    );
                }
            }),
        }
    }

    /// Runs an expiry pass in every key log, using the latest commits, and waits for all passes.
    pub async fn expire(&self) {
        self.progress.refresh();
        let done = Vec::from_iter(self.logs.lock().values().map(|(log, _)| log.expire()));
        join_all(done).await;
    }
}
