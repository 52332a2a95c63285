use std::time::Duration;

use regex::Regex;

use crate::component::source::Needs;
use crate::ledger::Maker;
use crate::topology::{SpoutId, Topology};
use crate::tracking::RejectLimit;

/// How a worker runs.
#[derive(Clone, Debug)]
pub(crate) struct Options {
    pub memory: usize,
    pub message_timeout: Duration,
    pub max_retries: u32,
    pub max_message_size: usize,
    /// Messages a second, from all spouts together.
    pub max_rate: Option<u64>,
    /// Patterns of topics, the most urgent first.
    pub priority: Vec<Regex>,
    pub dead_letter_topic: Option<String>,
    pub reject_limit: Option<RejectLimit>,
    /// Stop at the offsets that are newest at the start.
    pub until_end: bool,
    /// Whether someone may ask for its status, so that rates and lags must be kept fresh.
    pub is_watched: bool,
    /// Whether something would start it again as soon as it ends.
    pub is_supervised: bool,
    /// Whether the process is this worker's, so that it may look out for hangs and crashes.
    pub is_guarded: bool,
    pub maker: Maker,
    pub replay: Option<ReplayJob>,
    pub tuning: Tuning,
}

/// A replay has a ledger of its own, even without a file sink.
#[derive(Clone, Debug)]
pub(crate) struct ReplayJob {
    pub name: String,
    pub id: String,
    /// The URL under which that lives.
    pub home: String,
}

/// Sizes that users need not know, and that simulations shrink to reach rare paths often.
#[derive(Clone, Debug)]
pub(crate) struct Tuning {
    pub executors: usize,
    /// How many ledger entries are archived at a time.
    pub ledger_segment: u64,
    /// The most content in one changelog message, well below Kafka's default limit.
    pub changelog_part: usize,
    /// A chain shorter than this is never replaced by a snapshot.
    pub shortest_chain: usize,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            memory: 256 << 20,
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
            is_guarded: false,
            maker: Maker { program: env!("CARGO_PKG_VERSION").to_owned(), ..Maker::default() },
            replay: None,
            tuning: Tuning {
                executors: std::thread::available_parallelism().map_or(1, usize::from).min(16),
                ledger_segment: 64,
                changelog_part: 512 << 10,
                shortest_chain: 1 << 20,
            },
        }
    }
}

impl Options {
    /// Memory is split four ways: prefetch, tuples, files' buffers, and uploads.
    pub fn memory_quarter(&self) -> usize {
        self.memory / 4
    }

    pub fn needs(&self, topology: &Topology, spout: SpoutId) -> Needs {
        let default = || format!("{}.dead-letters", topology.name);
        Needs {
            topology: topology.name.clone(),
            dead_letter_topic: self.dead_letter_topic.clone().unwrap_or_else(default),
            changelog: topology.has_state(spout),
            is_transient: topology.is_transient(spout),
            has_repartitions: !topology.repartitions.is_empty(),
            prefetch: self.memory_quarter() / topology.spouts.len(),
        }
    }
}
