//! Claims the keys of one partition's records for one dedup.
//!
//! A *claim* is a key's hash, appended to a *key log*, which is a log that several partitions may
//! share. A *session* is the stretch in which one partition task writes to that log. The log's order
//! decides between copies, and the log answers with a *verdict*: whether the record goes on. When the
//! record has been through its sinks, a *resolution* tells the log whether the record has kept its
//! key. `stateful` drives the [`KeyClaimer`], and [`Verdicts`] holds the tuples meanwhile.

use super::{PartitionEvent, PartitionHandle};
use crate::api::Context;
use crate::api::replay_hooks::ElementNumber;
use crate::base::{Error, Result};
use crate::dedup::entry::Claim;
use crate::dedup::key::{DedupKey, KeyHash};
use crate::dedup::log::{KeyLog, NewClaims, OpenSession, SessionEvent, SessionRequest};
use crate::dedup::time::{PartitionTime, record_time_ms};
use crate::dedup::verdicts::Verdicts;
use crate::topology::dedup::{DedupSpec, KeyHasher};
use crate::tracking::NodeId;
use crate::tuple::batch::{Batch, Block, Item};

/// One dedup in one partition task.
pub(super) struct KeyClaimer {
    node: NodeId,
    pub context: Context,
    hasher: Box<dyn KeyHasher>,
    window_ms: i64,
    /// The sessions that [`open`](Self::open) has yet to begin.
    requests: Vec<(KeyLog, SessionRequest)>,
    /// The open sessions, in the order of `Topology::key_logs`. Where there are two, the first log
    /// takes messages with a Kafka key, and the second takes messages without.
    logs: Vec<LogSession>,
    pub verdicts: Verdicts,
}

/// The partition's session in one key log.
struct LogSession {
    session: OpenSession,
    /// Whether the log's keys are loaded.
    is_open: bool,
    /// Whether the log has been told that the partition has caught up.
    has_caught_up: bool,
    /// When the partition last brought a key that belongs in this log.
    latest_arrival_ms: Option<i64>,
}

/// What claims need to know of their partition.
pub(super) struct ClaimContext<'a> {
    pub topic_id: &'a str,
    pub time: &'a PartitionTime,
    /// Whether the records are replayed dead letters.
    pub replays_dead_letters: bool,
}

/// A tuple whose key is to be claimed.
struct KeyedTuple<'a> {
    block: &'a Block,
    item: Item,
    /// The sequence number by which [`Verdicts`] knows the tuple.
    tuple_number: u64,
    hash: KeyHash,
    /// Whether the tuple is of a dead letter that passed this dedup before, and so may own the key.
    may_own_key: bool,
}

impl KeyClaimer {
    pub fn new(
        node: NodeId,
        spec: &DedupSpec,
        context: Context,
        requests: Vec<(KeyLog, SessionRequest)>,
    ) -> Self {
        Self {
            node,
            hasher: (spec.hasher)(context.clone()),
            context,
            window_ms: spec.window_ms,
            verdicts: Verdicts::new(requests.len()),
            requests,
            logs: Vec::new(),
        }
    }

    /// Begins a session in each key log. The logs send their notices to the task behind `handle`.
    pub fn open(&mut self, handle: &PartitionHandle) {
        let node = self.node;
        for (log, (key_log, request)) in self.requests.drain(..).enumerate() {
            let handle = handle.clone();
            let notify = move |event| handle.send(PartitionEvent::KeyLog { node, log, event });
            self.logs.push(LogSession {
                session: key_log.open(request, notify),
                is_open: false,
                has_caught_up: false,
                latest_arrival_ms: None,
            });
        }
    }

    /// Returns whether the keys of all logs are loaded.
    pub fn is_open(&self) -> bool {
        self.logs.iter().all(|log| log.is_open)
    }

    /// Tells each open log, once, that the partition has settled all that it had when the task began.
    pub fn note_caught_up(&mut self) {
        for log in self.logs.iter_mut().filter(|log| log.is_open && !log.has_caught_up) {
            log.has_caught_up = true;
            log.session.note_caught_up();
        }
    }

    /// Applies an event from the key log at index `log`. An error means that the session is over.
    pub fn handle_session_event(&mut self, log: usize, event: SessionEvent) -> Result<()> {
        match event {
            SessionEvent::Opened { latest_arrival_ms } => {
                self.logs[log].is_open = true;
                self.logs[log].latest_arrival_ms = latest_arrival_ms;
            }
            SessionEvent::Update(update) => self.verdicts.update(log, update),
            SessionEvent::Failed(error) => return Err(error),
        }
        Ok(())
    }

    /// Claims the keys of tuples of one block, in root order. Stops at the first root for which a key
    /// cannot be computed, and returns that root with its error. An element without a key does not
    /// stop its root, and is added to `rejected`.
    pub fn claim(
        &mut self,
        mut inputs: Vec<Batch>,
        partition: &ClaimContext<'_>,
        now_ms: i64,
        rejected: &mut Vec<(Item, Error)>,
    ) -> Option<(u32, Error)> {
        let replay_hooks = self.context.replay_hooks.clone();
        let node = self.node;
        // In a replay, the commit log may know whether a record passed this dedup the first time.
        let earlier_verdict = |block: &Block, item: Item| {
            replay_hooks.as_ref()?.passed(
                node,
                block.partition_offset(item.root),
                item.element_number(),
            )
        };

        let mut hashes = Vec::with_capacity(inputs.iter().map(|input| input.items.len()).sum());
        let failure = inputs.iter_mut().find_map(|input| {
            let block = input.block.clone();
            let has_verdict = |item| earlier_verdict(&block, item).is_some();
            self.hasher.hash(input, &has_verdict, &mut hashes, rejected)
        });
        if let Some((failed_root, _)) = failure {
            rejected.retain(|(item, _)| item.root < failed_root);
            for input in &mut inputs {
                input.items.truncate(input.span(0..failed_root).end);
            }
        }

        // A dead letter's key arrives now, however old its record is. The log caps this by its clock.
        let arrival_ms = match partition.replays_dead_letters {
            true => i64::MAX,
            false => partition.time.arrival_ms(),
        };
        let no_claims = || NewClaims {
            arrival_ms,
            claims: Vec::with_capacity(hashes.len()),
            markers: Vec::new(),
        };
        let mut claims_by_log = Vec::from_iter(self.logs.iter().map(|_| no_claims()));

        let mut numbered_hashes = (self.verdicts.next_tuple()..).zip(hashes);
        for input in &inputs {
            let block = &*input.block;
            for (&item, (tuple_number, hash)) in input.items.iter().zip(&mut numbered_hashes) {
                let passed = earlier_verdict(block, item);
                // A dead letter is checked against the keys that have come since it was rejected.
                // Other replays repeat the earlier verdict.
                let is_checked_again = partition.replays_dead_letters && hash.is_some();
                if !is_checked_again && let Some(passes) = passed {
                    self.verdicts.force(tuple_number, passes);
                }
                if let Some(hash) = hash
                    && passed != Some(false)
                {
                    let may_own_key = is_checked_again && passed.is_some();
                    let tuple = KeyedTuple { block, item, tuple_number, hash, may_own_key };
                    self.add_claims(tuple, partition, now_ms, &mut claims_by_log);
                }
            }
        }

        self.verdicts.add(inputs);
        for (log, claims) in self.logs.iter().zip(claims_by_log) {
            if !claims.claims.is_empty() {
                log.session.claim(claims);
            }
        }
        failure
    }

    /// Adds a tuple's claim for the log that the tuple belongs in. While the partition's other log
    /// has recent keys too, that log gets a secondary claim, so that copies with and without a Kafka
    /// key are compared.
    #[inline]
    fn add_claims(
        &mut self,
        tuple: KeyedTuple<'_>,
        partition: &ClaimContext<'_>,
        now_ms: i64,
        claims_by_log: &mut [NewClaims],
    ) {
        let KeyedTuple { block, item, tuple_number, hash, may_own_key } = tuple;
        let root = item.root;
        let message = &block.visible_messages()[root as usize];
        let key = DedupKey { hash, time_ms: record_time_ms(message, now_ms) };
        let primary_log =
            usize::from(self.logs.len() > 1 && !message.has_key() && block.tick.is_none());
        // The partition's time has been moved by all that is read, which may be far past this record.
        let time_ms = key.time_ms.min(partition.time.time_ms());

        for (index, (log, claims)) in self.logs.iter_mut().zip(claims_by_log).enumerate() {
            let is_secondary = index != primary_log;
            let is_recent = |arrival_ms: i64| time_ms.saturating_sub(arrival_ms) < self.window_ms;
            if !is_secondary {
                log.latest_arrival_ms = log.latest_arrival_ms.max(Some(claims.arrival_ms));
            } else if !log.latest_arrival_ms.is_some_and(is_recent) {
                continue;
            }
            if may_own_key {
                let marker =
                    dead_letter_marker(block, root, item.element_number(), partition.topic_id);
                claims.markers.push((claims.claims.len(), marker));
            }
            claims.claims.push(Claim { key, root: block.root(root), is_secondary });
            self.verdicts.note_claim(index, tuple_number);
        }
    }

    /// Sends each log the resolutions for the claims of finished roots.
    pub fn resolve(&mut self) {
        for (index, log) in self.logs.iter().enumerate() {
            while let Some(resolution) = self.verdicts.take_resolution(index) {
                log.session.resolve(resolution);
            }
        }
    }
}

/// Returns the marker that a key log keeps for a rejected root or element that has kept its key.
pub(super) fn dead_letter_marker(
    block: &Block,
    root: u32,
    element: ElementNumber,
    topic_id: &str,
) -> DedupKey {
    let time_ms = block.visible_messages()[root as usize].write_timestamp() / 1000;
    DedupKey::dead_letter_marker(
        &block.topic,
        topic_id,
        block.partition_offset(root),
        element,
        time_ms,
    )
}
