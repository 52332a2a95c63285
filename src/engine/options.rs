//! The settings of a worker: the `[worker]` section, and how the worker was started.
//!
//! `setup` fills them from the settings file, and commands such as `replay` change some of them. All
//! tasks read them through the [`Engine`](super::Engine).
//!
//! A *commit log* is where a two-phase sink stores offsets together with its output. The file sink's
//! commit log is its ledger.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use regex::Regex;

use crate::spi::changelog::Changelog;
use crate::spi::source::{RequiredDedup, Source, SourceRequirements};
use crate::spi::two_phase::WriterInfo;
use crate::state::local::LocalState;
use crate::topology::{DedupScope, NodeRole, SpoutId, Topology};
use crate::tracking::RejectLimit;

/// How a worker runs.
#[derive(Clone)]
pub(crate) struct WorkerOptions {
    /// The bytes for records in flight. See [`memory_quarter`](Self::memory_quarter).
    pub memory: usize,
    /// The bytes that state and dedup keys may take before they go to disk.
    pub state_memory: usize,
    /// Where state goes on disk. `None` means a temporary folder.
    pub state_dir: Option<PathBuf>,
    pub message_timeout: Duration,
    /// How often a record that fails at one node is replayed before it is rejected. Outages do not
    /// count.
    pub max_retries: u32,
    pub max_message_size: usize,
    /// The most messages per second, from all spouts together.
    pub max_rate: Option<u64>,
    /// Patterns of topics, the most urgent first.
    pub priority: Vec<Regex>,
    /// `None` means `NAME.dead-letters`.
    pub dead_letter_topic: Option<String>,
    /// The limit from `dead_letters.max_share`. A partition that exceeds it stops.
    pub reject_limit: Option<RejectLimit>,
    /// Whether to stop at the end offsets that the partitions have when the worker starts.
    pub until_end: bool,
    /// Whether someone may ask for the status, so that rates and lags must be kept fresh.
    pub is_watched: bool,
    /// Whether a supervisor would start the worker again as soon as it ends.
    pub is_supervised: bool,
    /// Whether the job was submitted with `--allow-orphans`, and so may change all its destinations.
    pub allows_orphans: bool,
    /// Whether the worker owns its process, and so may run a watchdog for hangs and crashes.
    pub is_guarded: bool,
    /// The versions of the program and the settings, which are stored with commits.
    pub writer_info: WriterInfo,
    /// Set if the worker runs a replay instead of the live topology.
    pub replay: Option<ReplayJob>,
    pub tuning: Tuning,
}

/// The run of the `replay` command that a worker carries out, which is unrelated to the replay of a
/// failed tuple tree. A replay has a commit log of its own, even without a two-phase sink.
#[derive(Clone)]
pub(crate) struct ReplayJob {
    /// The name that the replay's commit log is stored under.
    pub name: String,
    /// The id of the replay's plan.
    pub id: String,
    /// The URL under which the replay's commit log lives.
    pub home: String,
    pub keys: ReplayKeys,
}

/// The keys that a dedup compares the records of a replay with.
#[derive(Clone)]
pub(crate) enum ReplayKeys {
    /// The live topology's keys, to which the replay adds its own. Holds that topology's source and
    /// changelog for each spout.
    Live(Vec<(Arc<dyn Source>, Arc<dyn Changelog>)>),
    /// Only the keys of the replay itself.
    Private,
    /// No keys, since each record is known to have passed the dedup before.
    Unused,
}

/// Sizes that users need not know, and that simulations shrink to reach rare paths often.
#[derive(Clone, Debug)]
pub(crate) struct Tuning {
    /// How many threads run partition tasks.
    pub executors: usize,
    /// How many entries of a commit log are compacted at a time.
    pub commit_log_segment: u64,
    /// The most content in one changelog message, well below Kafka's default limit.
    pub changelog_part: usize,
    /// A changelog chain of fewer bytes than this is never replaced by a snapshot.
    pub shortest_chain: usize,
    /// For dedup, a partition's time is the median of this many records' timestamps.
    pub time_sample: usize,
    /// Whether dedup forgets keys whose window is over.
    pub keys_expire: bool,
}

impl Default for WorkerOptions {
    fn default() -> Self {
        Self {
            memory: 256 << 20,
            state_memory: 256 << 20,
            state_dir: None,
            message_timeout: Duration::from_secs(30),
            max_retries: 10,
            max_message_size: 64 << 20,
            max_rate: None,
            priority: Vec::new(),
            dead_letter_topic: None,
            reject_limit: None,
            until_end: false,
            is_watched: false,
            is_supervised: false,
            allows_orphans: false,
            is_guarded: false,
            writer_info: WriterInfo {
                program: env!("CARGO_PKG_VERSION").to_owned(),
                ..WriterInfo::default()
            },
            replay: None,
            tuning: Tuning {
                executors: std::thread::available_parallelism().map_or(1, usize::from).min(16),
                commit_log_segment: 64,
                changelog_part: 512 << 10,
                shortest_chain: 1 << 20,
                time_sample: 1024,
                keys_expire: true,
            },
        }
    }
}

impl WorkerOptions {
    /// `memory` is split into four equal parts: the sources' prefetch, tuples in flight, pending
    /// commits, and the two-phase sink's writes in flight.
    pub fn memory_quarter(&self) -> usize {
        self.memory / 4
    }

    /// Creates the worker's local store of state. Dedups and stateful bolts get half of
    /// `state_memory` each, if the topology has both.
    pub fn local_state(&self, topology: &Topology) -> Arc<LocalState> {
        let has_bolts = topology.stateful().any(|(_, node)| node.role == NodeRole::Keyed);
        let kinds = if has_bolts && topology.dedups().next().is_some() { 2 } else { 1 };
        // A private key log has the name of the live one, whose copy on disk it would discard.
        let is_private = |job: &ReplayJob| matches!(job.keys, ReplayKeys::Private);
        let directory = if self.replay.as_ref().is_some_and(is_private) {
            self.state_dir.as_ref().map(|directory| directory.join("replays"))
        } else {
            self.state_dir.clone()
        };
        LocalState::new(directory, self.state_memory / kinds)
    }

    /// What a spout's servers have to provide for this topology.
    pub fn needs(&self, topology: &Topology, spout: SpoutId) -> SourceRequirements {
        let default = || format!("{}.dead-letters", topology.name);
        let dedups = topology.dedups_of(spout).map(|(node, spec)| RequiredDedup {
            name: topology.nodes[node].name.clone(),
            is_global: spec.scope == DedupScope::Global,
            topics: topology.nodes[node].topics.clone(),
        });
        SourceRequirements {
            topology: topology.name.clone(),
            dead_letter_topic: self.dead_letter_topic.clone().unwrap_or_else(default),
            has_changelog: topology.has_changelog(spout),
            dedups: dedups.collect(),
            is_transient: topology.is_transient(spout),
            has_repartitions: !topology.repartitions.is_empty(),
            prefetch: self.memory_quarter() / topology.spouts.len(),
        }
    }
}
